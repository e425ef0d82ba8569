/*
 * What becomes of perf's options, where a command has no option of that name. docs/perf.md shows
 * the same table, and a test holds the two together.
 */
#pragma once

enum perf_treatment {
    PERF_SAME_AS,  /* `text` is our option, as "name" or "name=value" */
    PERF_NEEDLESS, /* it is accepted, and `text` says why it changes nothing */
    PERF_REFUSED,  /* `text` gives the reason and the nearest equivalent */
};

struct perf_options {
    const char *commands; /* with blanks between them */
    /* The same, each as in an option_spec. It ends in = if it takes a value, and in ? if it may. */
    const char *names;
    enum perf_treatment treatment;
    const char *text;
};

/* Up to one without commands. */
extern const struct perf_options perf_options[];
