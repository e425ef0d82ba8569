/*
 * Which event is on which counter. A plan is a plain value, and its functions touch nothing else.
 *
 * The plan in force is in `struct pmu`, where only pmu_apply() replaces it. The index of a slot is
 * also that of its count in every bucket.
 */
#pragma once

#include "pmu/pmc_reader.h"
#include "pmu/selector.h"

/* Counters as bits of a mask. */
typedef uint16_t counter_mask;
#define FIXED_COUNTER(n) (PMU_GENERAL_COUNTERS + (n))
#define GENERAL_COUNTERS ((counter_mask)BITS(PMU_GENERAL_COUNTERS - 1, 0))

/* A client's request to count one event. */
struct event_request {
    uint64_t selector;
    counter_mask counters; /* those that can count it; none if it is unavailable */
    bool joins_group;      /* it is counted only together with the request before it */
    bool owned;            /* its owner programs and reads the counter; the PMC reader does not */
    bool withheld;         /* the arbiter's: it has no counter in this slice */
    bool pinned;           /* if its client is multiplexed, its group comes first in every slice */
    uint8_t listed;        /* its tool's choice of general counters, if not the driver's; or 0 */
    uint16_t extra_msr;    /* or 0. All the slots that use one agree on its value... */
    uint64_t extra;        /* ...which is this */
};

/* Whether one counter can serve both. */
static inline bool requests_are_alike(const struct event_request *a, const struct event_request *b)
{
    return a->selector == b->selector && a->owned == b->owned && a->extra == b->extra &&
           a->listed == b->listed;
}

/* The host never runs in user mode, so an event of that level alone is as good as gated. */
static inline bool selector_is_guest_only(uint64_t selector)
{
    return !(selector & EVTSEL_HOST_ONLY) &&
           (selector & EVTSEL_GUEST_ONLY || !(selector & EVTSEL_OS));
}

/* Whether only a reading at every entry and exit can split its count between the sides. */
static inline bool request_needs_snapshots(const struct event_request *request)
{
    return !request->owned && request->selector & EVTSEL_OS && !(request->selector & EVTSEL_SIDES);
}

enum level {
    LEVEL_KERNEL,
    LEVEL_USER,
    LEVEL_COUNT
};

struct slot {
    struct event_request request;
    unsigned counter;
    uint64_t mask; /* the counter's width */
    bool dead;     /* the counter has stopped since the last flush, so its counts are void */
};

/* Empty when zeroed. The slots that need a reading at every exit come first, the owned last. */
struct plan {
    unsigned count, snapshot_count, read_count;
    struct slot slots[PMU_COUNTERS];
};

static inline uint64_t plan_column_mask(const struct plan *plan, unsigned column)
{
    return column == BUCKET_TSC_COLUMN ? UINT64_MAX : plan->slots[column].mask;
}

/* A fixed counter if there is one, since nothing else could use it; otherwise the lowest. */
unsigned plan_preferred(counter_mask counters);

/*
 * Finds the request a counter, and moves others if that helps. Requests for the same event share a
 * counter, so owners must keep their selectors apart. It fails if there is no counter, or if
 * another slot has a different value in its extra register. The plan is then unchanged.
 */
bool plan_add(struct plan *plan, const struct event_request *request);

/* The slot that counts the request's event, or -1. */
int plan_find(const struct plan *plan, const struct event_request *request);
