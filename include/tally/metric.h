/*
 * perf's metrics, such as IPC or the group TopdownL1, for the target's CPU. See docs/metrics.md.
 * One thread at a time may use a list of metrics.
 *
 *     metrics = tally_metrics_open(tally, TALLY_OPTIONS(tally_metric_options, .names = "IPC"));
 *     set = tally_set_open(tally, tally_metrics_events(metrics), TALLY_SET_KEEP_UNAVAILABLE);
 *     ...
 *     value = tally_metric_compute(metrics, 0, tally_set_info(set)->events, reading, TALLY_GUEST);
 */
#pragma once

#include "tally.h"

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

struct tally_metrics;

struct tally_metric_options {
    size_t size;
    const char *names;  /* of metrics and groups, with commas; each may end in :u, :k, :G or :H */
    const char *events; /* that the set is to have too, or NULL. They come first in it */
    bool gated;         /* the set is to be, so that it has room for half as many */
    bool no_group;      /* a metric's events need not be counted at the same time */
    bool no_merge;      /* an event is counted once for each metric that needs it */
};

/*
 * An unknown name is an error, but a metric that cannot be counted is not. Any name but IPC and CPI
 * needs perf's tables, which it downloads if they are missing. It says so on standard error.
 */
struct tally_metrics *tally_metrics_open(struct tally *tally,
                                         const struct tally_metric_options *options);
void tally_metrics_close(struct tally_metrics *metrics); /* which may be NULL */

/* The list for tally_set_open(). NULL if there is nothing to count. */
const char *tally_metrics_events(const struct tally_metrics *metrics);

/* No string is NULL but the last two. */
struct tally_metric {
    const char *name, *description, *long_description;
    const char *groups; /* with semicolons between them */
    const char *formula, *threshold;
    const char *unit;      /* such as "%" */
    const char *core_type; /* "P-core" or "E-core" if it covers only those of a hybrid CPU */
    const char *note;      /* why it is unavailable, or else how it differs from perf's */
    bool available;
    bool guest, host; /* the sides that it has */
};

/* NULL after the last. It lasts as long as `metrics`. */
const struct tally_metric *tally_metric(const struct tally_metrics *metrics, unsigned index);

struct tally_metric_value {
    double value;     /* in the metric's unit, if `known` */
    double coverage;  /* the least of its events' */
    const char *note; /* why there is no value; it lasts as long as the metrics and the set */
    bool available;   /* the metric is, and the set has found a counter for each of its events */
    bool known;
    bool has_threshold, past_threshold; /* the first needs all that the threshold refers to */
};

/*
 * For GUEST or HOST, over all vCPUs of a reading. For only some, pass a copy of the structure that
 * has only their rows. `events` are the set's.
 */
struct tally_metric_value tally_metric_compute(const struct tally_metrics *metrics, unsigned index,
                                               const struct tally_events *events,
                                               const struct tally_reading *reading,
                                               enum tally_side side);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
