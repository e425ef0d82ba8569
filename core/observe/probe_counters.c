/*
 * The guest's counters as a probe sees them. They are GUEST as the totals will have it, so no exit
 * adds to them, and the probe's own no more than any other.
 */
#include "core/observe/counts.h"
#include "core/observe/probe_part.h"

const char *probe_take_counters(struct probe_part *part)
{
    const struct probe *probe = part->probe;
    struct pmu *pmu = part->pcpu->pmu;
    const char *error;

    for (unsigned i = 0; i < probe->counter_count; i++) {
        const struct sample_event *event = &probe->counters[i];
        uint64_t selector =
            pmu->cpu.type == CORE_EFFICIENT ? event->efficient_selector : event->selector;

        if (!selector)
            return "it cannot count one of the events";
        if ((error = pmu_request_event(pmu, selector, event->needs, &part->requests[i])))
            return error;
        if (selector & EVTSEL_SIDES)
            return "a probe's counters cannot be gated";
        if ((selector & EVTSEL_LEVELS) != EVTSEL_LEVELS)
            part->observer.needs |= NEEDS_LEVELS;
    }
    part->client = (struct client){.name = probe->owner,
                                   .requests = part->requests,
                                   .request_count = probe->counter_count,
                                   .needs_all = true};
    if ((error = arbiter_add_client(&pmu->arbiter, &part->client)))
        part->client.request_count = 0;
    return error;
}

void probe_return_counters(struct probe_part *part)
{
    if (part->client.request_count)
        arbiter_remove_client(&part->pcpu->pmu->arbiter, &part->client);
    part->client.request_count = 0;
}

void probe_flush_counters(struct observer *observer, const struct vcpu *vcpu)
{
    struct probe_part *part = part_of(observer);

    for (unsigned i = 0; vcpu == part->vcpu && i < part->client.request_count; i++) {
        int slot = plan_find(&vcpu->pcpu->pmu->plan, &part->requests[i]);

        part->flushed[i] += slot < 0 ? 0 : vcpu->pending.guest.events[slot];
    }
}

/* A counter that has stopped has no slot, and is a fault. */
static uint64_t vcpu_count(struct probe_part *part, unsigned counter)
{
    const struct pmu *pmu = part->pcpu->pmu;
    int slot =
        counter < part->client.request_count ? plan_find(&pmu->plan, &part->requests[counter]) : -1;
    uint64_t unread = 0;

    if (slot < 0) {
        part->counts[TALLY_PROBE_FAULTS]++;
        return 0;
    }
    if ((unsigned)slot >= pmu->plan.snapshot_count)
        unread = pmu_read(pmu->plan.slots[slot].counter) - pmu->reader.last.events[slot];
    return part->flushed[counter] + pending_guest_count(&part->vcpu->pending, &pmu->plan,
                                                        &pmu->overheads, (unsigned)slot, unread);
}

/* A thread is followed from the start of the turn in which it first reads a counter. */
uint64_t probe_read_counter(struct probe_part *part, unsigned counter)
{
    uint64_t count = vcpu_count(part, counter), thread;
    const uint64_t *earlier;

    if (!part->probe->follows_threads || counter >= part->client.request_count)
        return count;
    thread = probe_thread(part);
    probe_lock(part);
    if ((earlier = map_insert(&part->probe->threads, &thread)))
        return earlier[counter] + count - part->at_switch[counter];
    part->counts[TALLY_PROBE_LOST_THREADS]++;
    return count;
}

void probe_switch_threads(struct probe_part *part)
{
    uint64_t thread = probe_thread(part), *totals;

    probe_lock(part);
    totals = map_find(&part->probe->threads, &thread);
    for (unsigned i = 0; i < part->client.request_count; i++) {
        uint64_t count = vcpu_count(part, i);

        if (totals)
            totals[i] += count - part->at_switch[i];
        part->at_switch[i] = count;
    }
    probe_unlock(part);
}
