#include "telemetry/account.h"

uint64_t sum_over_exits(const uint64_t values[TALLY_EXIT_COUNT])
{
    uint64_t sum = 0;

    for (size_t reason = 0; reason < TALLY_EXIT_COUNT; reason++)
        sum += values[reason];
    return sum;
}

/* Counters take rings 1 to 3 for user mode. */
static uint64_t user_entries(const struct ledger *ledger)
{
    return ledger->entries[1] + ledger->entries[2] + ledger->entries[3];
}

void activity_add(struct activity *activity, const struct ledger *ledger)
{
    activity->entries += ledger->entries[0] + user_entries(ledger);
    activity->emulated += ledger->emulated;
    activity->wait_tsc += ledger->wait_tsc;
    activity->guest_tsc += ledger->guest.tsc;
    for (size_t reason = 0; reason < TALLY_EXIT_COUNT; reason++) {
        activity->exits[reason] += ledger->exits[reason].count;
        activity->host_tsc[reason] += ledger->exits[reason].tsc;
    }
}

/*
 * The stubs' events lie in the guest's bucket. Each reason gets the part that all entries have, and
 * START the part that depends on the level entered.
 */
static void move_overhead(struct event_totals *totals, const struct ledger *ledger,
                          const struct slot *slot, uint64_t raw)
{
    uint64_t common = LESSER(slot->overhead[LEVEL_KERNEL], slot->overhead[LEVEL_USER]);
    uint64_t left = ledger->entries[0] * slot->overhead[LEVEL_KERNEL] +
                    user_entries(ledger) * slot->overhead[LEVEL_USER];

    left = LESSER(left, raw);
    totals->raw_guest += raw;
    totals->guest += raw - left;
    for (size_t reason = 0; reason < TALLY_EXIT_COUNT; reason++) {
        uint64_t share = LESSER(left, ledger->exits[reason].count * common);

        totals->host[reason] += share;
        left -= share;
    }
    totals->host[TALLY_EXIT_START] += left;
}

void event_totals_add(struct event_totals *totals, const struct ledger *ledger,
                      const struct plan *plan, const struct claim *claim, bool split)
{
    int index = plan_find(plan, claim);
    bool guest_only = selector_is_guest_only(claim->selector);
    const struct slot *slot;
    uint64_t raw;

    if (index < 0)
        return;
    slot = &plan->slots[index];
    raw = ledger->guest.events[index] & slot->mask;
    totals->counted_tsc += ledger->guest.tsc;
    for (size_t reason = 0; reason < TALLY_EXIT_COUNT; reason++) {
        uint64_t events = ledger->exits[reason].events[index] & slot->mask;

        /* A slot that the stubs do not read was charged when the vCPU gave up the core. */
        *(guest_only ? &raw : &totals->host[reason]) += events;
        totals->counted_tsc += ledger->exits[reason].tsc;
    }
    if (split || guest_only)
        move_overhead(totals, ledger, slot, raw);
}

void core_activity_add(struct core_activity *activity, const struct meter *meter,
                       const struct bucket *first)
{
    activity->self_count += meter->self.count;
    activity->self_tsc += meter->self.tsc;
    activity->idle_tsc += meter->idle.tsc;
    activity->total_tsc += meter->last.tsc - first->tsc;
}

void core_event_totals_add(struct core_event_totals *totals, const struct meter *meter,
                           const struct bucket *first, const struct plan *plan,
                           const struct claim *claim)
{
    int index = plan_find(plan, claim);

    if (index < 0)
        return;
    totals->self +=
        (meter->self.events[index] + meter->idle.events[index]) & plan->slots[index].mask;
    totals->total += (meter->last.events[index] - first->events[index]) & plan->slots[index].mask;
    totals->counted_tsc += meter->last.tsc - first->tsc;
}
