/*
 * Compares two measurements, for `tally compare` and `tally stat --compare`. See docs/compare.md.
 * For tally's main thread.
 */
#pragma once

#include <stdio.h>

#include "cli/options.h"
#include "measurement.h"

/* A limit of --fail-above was passed. No error gives this status. */
#define STATUS_ABOVE_LIMIT 4

#define USUAL_CONFIDENCE 95

enum compare_format {
    COMPARE_TEXT,
    COMPARE_MARKDOWN,
    COMPARE_JSON
};

/* One limit of --fail-above. */
struct gate {
    const char *name, *key;
    enum tally_side side;
    double percent;
};

/* Start with a zeroed one. */
struct compare_options {
    GArray *gates;     /* or NULL */
    double confidence; /* in percent; 0 for the usual one */
    enum compare_format format;
    const char *given; /* the name of any one of the group's options that was */
};

/* One event and side. */
struct compared {
    const char *name;
    enum tally_side side;
    const struct quantity *of[2]; /* one may be NULL */
    bool has_change;
    struct change change;
};

enum gate_outcome {
    GATE_PASSED,
    GATE_UNDECIDED, /* it passes, though the interval reaches above the limit */
    GATE_FAILED,
    GATE_NOT_COUNTED,
};

struct judgement {
    const struct gate *gate;
    enum gate_outcome outcome;
    char *sentence;
};

/* The sentences are ready to be printed: what users wrote is in them by comparison_quote(). */
struct comparison {
    const struct compare_options *options;
    const struct measurement *sides; /* A and B */
    double confidence;
    GArray *rows, *judgements;
    GPtrArray *warnings;
    GStringChunk *quotes;
};

/* options.c */
struct option_group compare_option_group(struct compare_options *options);

/* comparison.c. Prints it, and returns the exit status. It says why a gate could not be judged. */
int compare(const struct measurement sides[2], const struct compare_options *options, FILE *out);

/* Makes a text harmless for the format. The result lasts as long as the comparison. */
const char *comparison_quote(const struct comparison *comparison, const char *text);

/* warnings.c */
void comparison_warn(struct comparison *comparison);

/* gates.c. The first adds a list such as instructions=1%,cycles:H=5%. */
MUST_CHECK bool gates_parse(GArray **gates, const char *list, struct text *cause);
void comparison_judge(struct comparison *comparison);

/* print.c */
void comparison_print(const struct comparison *comparison, FILE *out);

/* Such as +1.25%. */
struct text change_format(double percent);

static inline char side_letter(unsigned index)
{
    return index ? 'B' : 'A';
}

static inline bool is_counted(const struct quantity *quantity)
{
    return quantity && quantity->estimate.runs;
}

/* Whether it took turns on the counters, on either side. */
static inline bool is_scaled(const struct compared *row)
{
    return row->has_change && MIN(row->of[0]->least_coverage, row->of[1]->least_coverage) < 1;
}
