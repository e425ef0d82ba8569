/*
 * A tool's list of events, and their totals on each core that it has chosen. The link's core owns a
 * set, and has each part's core do that part's work.
 */
#pragma once

#include "core/observe/tasks.h"
#include "pmu/pmu.h"
#include "tally/wire.h"

/* One core's share of a set. Only that core touches it, or the link's core while it waits. */
struct set_part {
    struct counter_set *set;
    struct pcpu *pcpu;
    const char *error;
    unsigned bad_event; /* counted from 1, if one is to blame */
    struct totals totals;
    struct tasks *tasks[MAX_VMS]; /* for the VMs that have a script */
    struct client client;
    struct event_request requests[TALLY_MAX_SET_EVENTS];
};

struct set_event {
    uint64_t selector, efficient_selector;
    bool joins_group, pinned;
    struct event_needs needs[2];
};

/* The link's core's. */
struct counter_set {
    const char *owner;
    unsigned flags;
    bool running, fell_back;
    bool cores[MAX_CORES];
    unsigned event_count;
    struct set_event events[TALLY_MAX_SET_EVENTS];
    struct script *scripts[MAX_VMS];   /* by VM, to count by task. The set frees them */
    struct set_part *parts[MAX_CORES]; /* from the first start on */
};

/* For the link's core. Releasing also stops it. */
MUST_CHECK bool counter_set_start(struct counter_set *set, struct text *why_not);
void counter_set_stop(struct counter_set *set);
void counter_set_release(struct counter_set *set);
