#include "pmu/plan.h"

#define NO_SLOT (-1)

static int plan_search(const struct plan *plan, const struct event_request *request)
{
    for (unsigned i = 0; request->counters && i < plan->count; i++)
        if (requests_are_alike(&plan->slots[i].request, request))
            return (int)i;
    return NO_SLOT;
}

int plan_find(const struct plan *plan, const struct event_request *request)
{
    int slot = request->withheld ? NO_SLOT : plan_search(plan, request);

    return slot == NO_SLOT || plan->slots[slot].dead ? NO_SLOT : slot;
}

static int slot_of_counter(const struct plan *plan, unsigned counter)
{
    for (unsigned i = 0; i < plan->count; i++)
        if (plan->slots[i].counter == counter)
            return (int)i;
    return NO_SLOT;
}

unsigned plan_preferred(counter_mask counters)
{
    counter_mask fixed = counters & ~GENERAL_COUNTERS;

    return (unsigned)__builtin_ctz(fixed ? fixed : counters);
}

/*
 * One step of a bipartite matching: takes a free counter, or one whose holder can move. Nothing
 * changes unless it succeeds. It recurses at most once for each counter.
 */
/* NOLINTNEXTLINE(misc-no-recursion) */
static bool assign_counter(struct plan *plan, struct slot *slot, counter_mask *tried)
{
    counter_mask free = slot->request.counters;

    for (unsigned i = 0; i < plan->count; i++)
        free &= ~BIT(plan->slots[i].counter);
    if (free) {
        slot->counter = plan_preferred(free);
        return true;
    }
    for_each_bit (counter, slot->request.counters) {
        if (*tried & BIT(counter))
            continue;
        *tried |= BIT(counter);
        if (assign_counter(plan, &plan->slots[slot_of_counter(plan, (unsigned)counter)], tried)) {
            slot->counter = (unsigned)counter;
            return true;
        }
    }
    return false;
}

static bool extra_msr_is_taken(const struct plan *plan, const struct event_request *request)
{
    for (unsigned i = 0; request->extra_msr && i < plan->count; i++)
        if (plan->slots[i].request.extra_msr == request->extra_msr &&
            plan->slots[i].request.extra != request->extra)
            return true;
    return false;
}

bool plan_add(struct plan *plan, const struct event_request *request)
{
    bool snapshot = request_needs_snapshots(request);
    unsigned at = request->owned ? plan->count : snapshot ? plan->snapshot_count : plan->read_count;
    struct slot slot = {.request = *request};
    counter_mask tried = 0;

    if (plan_search(plan, request) != NO_SLOT)
        return true;
    if (extra_msr_is_taken(plan, request) || !assign_counter(plan, &slot, &tried))
        return false;
    for (unsigned i = plan->count++; i > at; i--)
        plan->slots[i] = plan->slots[i - 1];
    plan->slots[at] = slot;
    plan->snapshot_count += snapshot;
    plan->read_count += !request->owned;
    return true;
}
