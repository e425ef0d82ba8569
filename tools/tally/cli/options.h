/*
 * Command lines, read as perf reads them: with joined letters, unique abbreviations and --no-
 * forms. One table per group of options serves both that and --help. For tally's main thread.
 */
#pragma once

#include "core/lib/text.h"
#include "say.h"

/* An option that takes a FILE, PATH, DIR or FOLDER is refused a second one, unless its help says
 * this. */
#define MAY_BE_REPEATED "may be repeated"

struct option_spec {
    const char *name; /* "event", or "e,event" if it has a letter too */
    /*
     * Its name in the help, as "[=N]" if it is optional, or NULL if the option takes none. With two
     * names it takes two words. `take` then gets each in turn, or NULL for a second that is
     * missing.
     */
    const char *argument;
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

/* A `take` for options without values. The settings are an array of bool, one for each. */
bool options_take_flag(void *settings, unsigned index, const char *value, struct text *cause);

/* For an option that may be repeated: adds to a list with commas, which starts as NULL. */
void options_extend_list(char **list, const char *value);

/* A number of seconds, or a duration with its unit. */
bool options_read_seconds(const char *value, uint64_t *ms, struct text *cause);

#define MAX_OPERANDS 16

struct operands {
    unsigned count;
    const char *words[MAX_OPERANDS];
    char **program; /* what follows "--", up to a NULL; NULL if nothing does */
};

/* Gives each option to its group. Exits after --help, and with a message on bad usage. */
struct operands options_split(int argc, char **argv, const char *usage,
                              const struct option_group *groups, unsigned group_count);

/* Either may be NULL. */
struct option_habits {
    bool (*begins_program)(const char *operand);       /* though no "--" came before it */
    const char *(*respell)(char **first, char **word); /* what that word stands for */
};

struct operands options_split_by_habits(char **argv, const char *usage,
                                        const struct option_group *groups, unsigned group_count,
                                        const struct option_habits *habits);

/* As options_split(), for a command that takes at most one operand. Returns it, or NULL. */
const char *options_parse(int argc, char **argv, const char *usage,
                          const struct option_group *groups, unsigned group_count);

/* Says "FAULT 'WORD'", points to the command's help, and exits. */
NORETURN void usage_error(const char *command, const char *fault, const char *word);
