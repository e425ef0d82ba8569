/* Finds the option that a letter, a name or its abbreviation means. For options.c alone. */
#pragma once

#include <glib.h>

#include "options.h"
#include "perf_options.h"

enum option_value {
    VALUE_NONE,
    VALUE_OPTIONAL, /* only if it is in the same word */
    VALUE_NEEDED,
    VALUE_TWO,
};

/* One of a command's own options, or one of perf's. */
struct known_option {
    char letter;      /* or 0 */
    const char *name; /* or "" */
    enum option_value value;
    const struct option_group *group; /* NULL for one of perf's */
    unsigned index;
    const struct perf_options *perf;
    bool is_released;
};

struct option_match {
    const struct known_option *option; /* NULL if there is none, or several */
    bool is_opposite;                  /* --no-NAME for NAME, or --NAME for no-NAME */
};

/* Of struct known_option. The command's own come first, and win. */
GArray *option_names_list(const char *command, const struct option_group *groups,
                          unsigned group_count);

struct option_match option_names_find_letter(const GArray *known, char letter);

/* If several fit, `choices` gets their names. */
struct option_match option_names_find(const GArray *known, const char *name, struct text *choices);

/* Among the command's own, by its whole name. */
struct option_match option_names_find_own(const GArray *known, const char *name);
