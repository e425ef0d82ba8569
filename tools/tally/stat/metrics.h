/* `tally stat -M` and `--topdown`. For tally's main thread. */
#pragma once

#include "cli/options.h"
#include "format/sheet.h"
#include "tally/metric.h"

/* Zeroed, it asks for none. */
struct stat_metrics {
    char *names; /* every -M, joined */
    unsigned topdown_level;
    bool topdown, only, no_group, no_merge, no_threshold;

    struct tally_metrics *list;
    unsigned count;
    char **notes; /* for each, or NULL */
};

/* One metric on one side, over a section's runs. */
struct metric_figure {
    struct series series; /* of the runs in which it had a value */
    struct tally_metric_value last;
    double coverage;         /* the least */
    unsigned past_threshold; /* in so many runs */
};

struct stat_job;
struct section;

struct option_group stat_metric_options(struct stat_metrics *metrics);

/* Adds the events that they need to the job's. It has said why if it fails. */
MUST_CHECK bool stat_open_metrics(struct stat_job *job);

/* Takes a run or an interval, from those of `rows` that are in the section. It prints any JSON. */
void stat_add_metrics(const struct stat_job *job, struct section *section,
                      const struct tally_reading *reading, const struct tally_vcpu_row *rows,
                      unsigned count);

/* With its type of core, if it has one. */
struct text metric_title(const struct tally_metric *metric);

/* Its mean, or perf's words for why it has none. */
struct text metric_text(const struct metric_figure *figure);

static inline bool metric_has_side(const struct tally_metric *metric, enum tally_side side)
{
    return side == TALLY_GUEST ? metric->guest : side == TALLY_HOST && metric->host;
}

/* Why some have no value, and how others differ from perf's. */
void stat_gather_metric_notes(struct stat_job *job, const struct section *section);
void stat_print_metric_notes(const struct stat_job *job,
                             void (*print)(const struct stat_job *job, const char *note));
