/*
 * What lies behind a struct tally_metrics. metric_choose.c fills in the metrics, metric_plan.c
 * their events, and metrics.c computes. One thread at a time may use it.
 */
#pragma once

#include "core/lib/config.h"
#include "metric_book.h"

#define NO_PLACE (-1)

struct chosen_metric {
    struct tally_metric public;
    struct definition *definition;
    const struct node *threshold; /* or NULL */
    struct text name, modifiers;  /* the second is empty, or begins with its colon */

    /* The formula's events, and where the set has each. */
    unsigned event_count;
    struct {
        unsigned input;
        int place;
    } events[TALLY_MAX_SET_EVENTS];
};

struct tally_metrics {
    struct metric_book *book;
    bool is_e_core[MAX_CORES];
    unsigned count;
    struct chosen_metric *list[MAX_METRICS];

    unsigned event_count;
    struct text event_names[TALLY_MAX_SET_EVENTS];
    char *events;
};

MUST_CHECK bool metrics_choose(struct tally_metrics *metrics, const char *names);
MUST_CHECK bool metrics_plan(struct tally_metrics *metrics,
                             const struct tally_metric_options *options);

/* Where the set has that input with the metric's modifiers, or NO_PLACE. */
int metrics_find_place(const struct tally_metrics *metrics, const struct chosen_metric *metric,
                       unsigned input);
