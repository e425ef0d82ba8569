/* Readings added up over some VMs and cores, and averaged over runs. For tally's main thread. */
#pragma once

#include "core/lib/text.h"
#include "tally/tally.h"

#define SCOPE_ANY (-1)

/* The rows of a reading that pass all three. */
struct scope {
    int vm, core;      /* or SCOPE_ANY */
    const bool *cores; /* or NULL */
};

/* A quantity over several runs. */
struct series {
    unsigned runs;
    long double mean, squares; /* the second sums the squared distances from the first */
};

struct figure {
    struct series series; /* of the runs in which it was counted */
    uint64_t counted, enabled;
};

/* Sums over all runs. */
struct sheet_reason {
    uint64_t exits, tsc;
    uint64_t times[TALLY_TIME_BINS];
    struct figure events[TALLY_MAX_SET_EVENTS];
};

/* Set the first three fields and zero the rest. It is too large for the stack. */
struct sheet {
    struct scope scope;
    const struct tally_events *events;
    bool raw; /* neither scaled nor corrected */

    bool unscaled;
    double elapsed_ns; /* the mean of the runs, for the ratio of a clock; or 0 */
    bool is_off;       /* the counters were not on during the next reading, so it has no counts */

    unsigned runs;
    struct figure figures[TALLY_MAX_SET_EVENTS][TALLY_SIDE_COUNT];
    struct figure both_sides[TALLY_MAX_SET_EVENTS]; /* GUEST and HOST */
    struct series tsc[TALLY_SIDE_COUNT], elapsed_tsc, exits, emulated;
    struct series bounds[TALLY_MAX_SET_EVENTS], tsc_bound; /* GUEST's; no runs where unknown */
    unsigned notes;                                        /* as in tally_correction */
    struct sheet_reason reasons[TALLY_EXIT_COUNT];
};

/* A derived figure, such as "cycles" per "instruction". */
struct ratio {
    const char *per; /* NULL if there is none */
    double value;
};

#define PERCENTILE_COUNT 4

struct percentile {
    const char *name;
    unsigned percent;
};

static const struct percentile percentiles[PERCENTILE_COUNT] = {
    {"p50", 50}, {"p90", 90}, {"p99", 99}, {"max", 100}};

extern const char *const side_names[TALLY_SIDE_COUNT];

bool scope_has_core(const struct scope *scope, unsigned core);
bool scope_has_vcpu(const struct scope *scope, const struct tally_vcpu_row *row);

bool event_is_available(const struct tally_event *event);
bool event_has_side(const struct tally_event *event, enum tally_side side);

/* One note for all those that have :p or :P, or NULL if none has. */
const char *events_precision_note(const struct tally_events *events);

/* A sentence about an event that has a note. */
struct text event_describe(const struct tally_event *event);

/* Such as "3 events are substitutes", or empty. */
struct text events_count_substitutes(const struct tally_events *events);

/* The time of that side of a vCPU's row, corrected or as it was read. */
uint64_t reading_side_tsc(const struct tally_reading *reading, unsigned row, enum tally_side side,
                          bool raw);

/* The machine's own time that the reading covers. */
uint64_t reading_elapsed_tsc(const struct tally_reading *reading);
double ticks_to_ns(const struct tally_info *info, double ticks);
double reason_mean_ns(const struct tally_info *info, uint64_t tsc, uint64_t exits);

void series_add(struct series *series, long double value);
uint64_t series_mean(const struct series *series);

/* As perf gives it: the standard deviation of the mean, in percent of the mean. */
double series_deviation(const struct series *series);

/* From 0 to 1. Where no time has passed, nothing was missed. */
double figure_coverage(const struct figure *figure);

/* To two places, it never makes a scaled count seem to have been counted all the time. */
double coverage_percent(double coverage);

/* Takes one run. */
void sheet_add(struct sheet *sheet, const struct tally_reading *reading);

/* The same with some tasks' rows in place of the vCPUs'. It cannot be raw. `reading` may be NULL.
 */
void sheet_add_rows(struct sheet *sheet, const struct tally_reading *reading,
                    const struct tally_vcpu_row *rows, unsigned count);

/* Relates an event to a fitting one of the same side and privilege levels. */
struct ratio sheet_ratio(const struct sheet *sheet, unsigned event, enum tally_side side);

/* Lists the reasons that occurred, the most expensive in time first. Returns how many. */
unsigned sheet_rank_reasons(const struct sheet *sheet, enum tally_exit order[TALLY_EXIT_COUNT]);

/* The ticks that this share of a histogram's exits did not exceed. False if it is empty. */
bool times_percentile(const uint64_t times[TALLY_TIME_BINS], unsigned percent, double *ticks);
