/*
 * Messages that are no errors, and -v and -q, which choose how many of them appear. Notes that are
 * the same in every run share one line, so that a warning about this run stands out. For tally's
 * main thread.
 */
#pragma once

#include "options.h"

enum verbosity {
    VERBOSITY_QUIET = -1,
    VERBOSITY_USUAL,
    VERBOSITY_FULL,
};

extern enum verbosity verbosity;

struct option_group verbosity_options(void);

/* As say(), unless -q was given. */
void say_remark(const char *format, ...) PRINTF(1);

/* A note that is the same in every run. -v says it at once. Otherwise `brief`, which may be NULL or
 * empty, is kept. */
void say_usual(const char *brief, const char *format, ...) PRINTF(2);

/* For a note that goes elsewhere than to standard error. True if the caller is to print it whole.
 */
bool usual_note_is_wanted(const char *brief);

/* The line of what has been kept since the last call. It is empty if there is nothing to tell. */
struct text usual_notes_take(void);

/* Says that line. main() does so in the end, for a command that has found no better time. */
void say_usual_notes(void);
