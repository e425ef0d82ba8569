/* Which event is on which counter. */
#pragma once

#include "pmu/meter.h"

/* An event is a selector: the bits of an event-select register that say what to count. */
#define SELECT_CODE(event, umask)                                                                  \
    (((uint64_t)(event)&0xff) | (uint64_t)(umask) << 8 | ((uint64_t)(event) >> 8) << 32)
#define SELECT_USER      BIT(16)
#define SELECT_KERNEL    BIT(17)
#define SELECT_LEVELS    (SELECT_USER | SELECT_KERNEL)
#define SELECT_INTERRUPT BIT(20)
#define SELECT_ENABLE    BIT(22)

/* Counters as bits of a mask. */
typedef uint16_t counter_set;
#define FIXED_COUNTER(n) (PMU_GENERAL_COUNTERS + (n))
#define GENERAL_COUNTERS ((counter_set)BITS(PMU_GENERAL_COUNTERS - 1, 0))

/* Someone's wish to count an event. */
struct claim {
    uint64_t selector;
    counter_set counters; /* those that can count it; none if it is unavailable */
};

/* The host never runs in user mode, so such an event is the guest's without any reading. */
static inline bool selector_is_guest_only(uint64_t selector)
{
    return !(selector & SELECT_KERNEL);
}

enum level {
    LEVEL_KERNEL,
    LEVEL_USER,
    LEVEL_COUNT
};

struct slot {
    struct claim claim;
    unsigned counter;
    uint64_t mask; /* the counter's width */

    /* What an entry at that level and its exit add to the guest's side, if that repeats exactly. */
    uint64_t overhead[LEVEL_COUNT];
    bool corrected;
};

/* Empty when zeroed. The slots that need a reading at every exit come first. */
struct plan {
    unsigned count, snapshot_count;
    struct slot slots[PMU_COUNTERS];
};

/* Finds the claim a counter, moving others if that helps. An equal event's counter is shared. */
bool plan_add(struct plan *plan, const struct claim *claim);

/* The slot that counts the claim's event, or -1. */
int plan_find(const struct plan *plan, const struct claim *claim);
