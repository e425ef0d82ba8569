/* Command lines. One table per group of options serves both getopt_long() and --help. */
#pragma once

#include "core/lib/text.h"
#include "libtally/failure.h"

struct option_spec {
    const char *name;
    const char *argument; /* its name in the help; NULL if the option takes none */
    const char *help;
};

struct option_group {
    const char *title;
    const struct option_spec *specs;
    unsigned count;
    /* Takes the option that has this place in `specs`. */
    bool (*take)(void *settings, unsigned index, const char *value, struct text *cause);
    void *settings;
};

/*
 * Gives each option to its group, and returns the one operand or NULL. Exits after --help, and
 * with a message on bad usage.
 */
const char *options_parse(int argc, char **argv, const char *usage,
                          const struct option_group *groups, unsigned group_count);
