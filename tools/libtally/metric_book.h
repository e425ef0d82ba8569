/*
 * All the metrics of one CPU, and what each needs counted there. Any thread may call this, on data
 * of its own.
 */
#pragma once

#include "cpu.h"
#include "formula.h"
#include "tally/metric.h"

#define MAX_METRICS 2048
#define MAX_INPUTS  2048
#define ALL_KINDS   CPU_KINDS /* in place of one kind of core */

/* Something that formulas refer to, and that is not known before counting. */
struct input {
    enum input_kind {
        INPUT_EVENT,
        INPUT_TICKS,       /* the TSC's, while that side ran */
        INPUT_NANOSECONDS, /* the same time */
        INPUT_SECONDS,     /* that passed */
        INPUT_CONSTANT,    /* that stands in for a measurement */
        INPUT_MISSING,
    } kind;
    const char *source; /* the formulas' name for it */
    unsigned core_kind;
    struct text name; /* an event's is as -e takes it */
    struct text note; /* why it is missing, or what it really is */
    double constant;
};

struct definition {
    struct tally_metric public;
    unsigned kind; /* of core */
    double scale;
    bool avoids_group;
    bool is_binding;
    struct node *root; /* once it is bound */
    struct text note;
};

struct metric_book {
    struct cpu cpu;
    uint64_t tsc_khz;
    const char *table;        /* perf's name for the CPU, or NULL */
    struct formula *formulas; /* a list of all that it has parsed */
    unsigned count, input_count, depth;
    struct input *inputs[MAX_INPUTS];
    struct definition metrics[MAX_METRICS];
};

/* It has IPC and CPI, which need no table. */
struct metric_book *book_open(const struct cpu *cpu, uint64_t tsc_khz);
void book_close(struct metric_book *book); /* which may be NULL */

/* Adds those of perf's tables, which it fetches if need be. */
MUST_CHECK bool book_add_tables(struct metric_book *book);

/* Adds a copy. NULL, with an error, if there is no room. */
struct definition *book_add(struct metric_book *book, const struct tally_metric *metric,
                            unsigned kind);

/* In any letter case. NULL if that kind of core has none. */
struct definition *book_find(struct metric_book *book, const char *name, unsigned kind);

/* metric_bind.c. Binds its formula, and sets `available` and `note`. */
void book_bind(struct metric_book *book, struct definition *metric);

/* NULL if it has none, or none that makes sense. */
const struct node *book_bind_threshold(struct metric_book *book, struct definition *metric);
