/* Turns the buckets that the exit path fills into 64-bit totals for GUEST, HOST and SELF. */
#pragma once

#include "pmu/plan.h"
#include "tally/exits.h"

#define PRIVILEGE_LEVELS 4

/* What a vCPU has done since it was last folded into totals. */
struct ledger {
    uint64_t entries[PRIVILEGE_LEVELS];
    uint64_t emulated, wait_tsc;
    struct bucket guest, exits[TALLY_EXIT_COUNT];
};

/* How time passed for a vCPU, or for all that ran on a core. */
struct activity {
    uint64_t entries, emulated, guest_tsc, wait_tsc;
    uint64_t exits[TALLY_EXIT_COUNT], host_tsc[TALLY_EXIT_COUNT];
};

/* One event's part in that. */
struct event_totals {
    uint64_t guest, raw_guest, host[TALLY_EXIT_COUNT];
    uint64_t counted_tsc; /* the part of the activity's time in which it had a counter */
};

/* What a core did for no vCPU, and all that it did by its first and last readings. */
struct core_activity {
    uint64_t self_count, self_tsc, idle_tsc, total_tsc;
};

struct core_event_totals {
    uint64_t self, total, counted_tsc;
};

void activity_add(struct activity *activity, const struct ledger *ledger);

/* `split` says whether the vCPU's exits read the counters. */
void event_totals_add(struct event_totals *totals, const struct ledger *ledger,
                      const struct plan *plan, const struct claim *claim, bool split);

/* `first` holds the meter's readings from when its buckets were last emptied. */
void core_activity_add(struct core_activity *activity, const struct meter *meter,
                       const struct bucket *first);
void core_event_totals_add(struct core_event_totals *totals, const struct meter *meter,
                           const struct bucket *first, const struct plan *plan,
                           const struct claim *claim);

uint64_t sum_over_exits(const uint64_t values[TALLY_EXIT_COUNT]);

static inline uint64_t activity_tsc(const struct activity *activity)
{
    return activity->guest_tsc + sum_over_exits(activity->host_tsc);
}
