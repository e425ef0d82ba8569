#include "core/observe/counter_set.h"

#include "core/memory/allocator.h"
#include "core/observe/counts.h"
#include "core/vm/scheduler.h"
#include "core/vm/vm.h"

#define NO_MEMORY "the target has no memory left for the counts"

/* Fills in the part's requests and its observer's needs. NULL, or why an event cannot be counted.
 */
static const char *request_events(struct set_part *part, unsigned *needs)
{
    const struct pmu *pmu = part->pcpu->pmu;

    *needs = NEEDS_COUNTERS | (part->set->flags & TALLY_SET_EXIT_TIMES ? NEEDS_EXITS : 0);
    for (unsigned i = 0; i < part->set->event_count; i++) {
        const struct set_event *event = &part->set->events[i];
        uint64_t selector =
            pmu->cpu.type == CORE_EFFICIENT ? event->efficient_selector : event->selector;
        struct event_request *request = &part->requests[i];
        const char *error;

        *request =
            (struct event_request){.joins_group = event->joins_group, .pinned = event->pinned};
        if (selector & EVTSEL_SIDES && !pmu->can_gate) {
            selector &= ~EVTSEL_SIDES;
            part->set->fell_back = true;
        }
        if (selector && (error = pmu_request_event(pmu, selector, event->needs, request))) {
            part->bad_event = i + 1;
            return error;
        }
        if (request_needs_snapshots(request))
            *needs |= NEEDS_SNAPSHOTS;
        /* A transition's cycles count at the guest's level, so that must be known. */
        if ((request->selector & EVTSEL_LEVELS) != EVTSEL_LEVELS &&
            event_counts_cycles(pmu->cpu.vendor, request->selector))
            *needs |= NEEDS_LEVELS;
    }
    return NULL;
}

static void part_detach(void *argument)
{
    struct set_part *part = argument;

    totals_detach(&part->totals);
    for (unsigned i = 0; i < MAX_VMS; i++)
        tasks_detach(part->tasks[i]);
}

/* The totals stay attached while the set is stopped, so as to follow the core's vCPUs. */
static void part_attach(void *argument)
{
    struct set_part *part = argument;
    bool attached = totals_attach(&part->totals, part->pcpu);
    struct vcpu *vcpu;

    for_each_vcpu_on (vcpu, part->pcpu) {
        const struct script *script = part->set->scripts[vcpu->vm->index];

        if (attached && script && script->entries[TALLY_HOOK_TASK])
            attached = (part->tasks[vcpu->vm->index] = tasks_attach(&part->totals, script, vcpu));
    }
    if (attached)
        return;
    part_detach(part);
    part->error = NO_MEMORY;
}

static void replan(struct set_part *part)
{
    for (unsigned i = 0; i < MAX_VMS; i++)
        if (part->tasks[i])
            tasks_update(part->tasks[i]);
    counts_replan(part->pcpu);
}

static void part_start(void *argument)
{
    struct set_part *part = argument;
    unsigned needs;

    flush_counts(part->pcpu);
    part->bad_event = 0;
    part->error = request_events(part, &needs);
    if (part->error || (part->error = arbiter_add_client(&part->pcpu->pmu->arbiter, &part->client)))
        return;
    part->client.can_wait = part->set->flags & TALLY_SET_REGIONS;
    part->totals.counting = true;
    part->totals.observer.needs = needs;
    replan(part);
}

static void part_stop(void *argument)
{
    struct set_part *part = argument;

    if (!part->totals.counting)
        return;
    flush_counts(part->pcpu);
    part->totals.counting = false;
    part->totals.observer.needs = 0;
    arbiter_remove_client(&part->pcpu->pmu->arbiter, &part->client);
    replan(part);
}

static struct set_part *part_create(struct counter_set *set, struct pcpu *pcpu)
{
    struct set_part *part = memory_allocate(sizeof(*part), pcpu->node);

    if (!part)
        return NULL;
    part->set = set;
    part->pcpu = pcpu;
    part->client = (struct client){
        .name = set->owner, .requests = part->requests, .request_count = set->event_count};
    part->totals.client = &part->client;
    part->totals.flags = set->flags;
    work_call(pcpu, part_attach, part);
    if (!part->error)
        return part;
    memory_release(part, sizeof(*part));
    return NULL;
}

static bool start_on(struct counter_set *set, struct pcpu *pcpu, struct text *why_not)
{
    struct set_part *part = set->parts[pcpu->number] ?: part_create(set, pcpu);

    set->parts[pcpu->number] = part;
    if (!part)
        return text_fail(why_not, NO_MEMORY);
    work_call(pcpu, part_start, part);
    if (part->bad_event)
        return text_fail(why_not, "event %u on core %u: %s", part->bad_event, pcpu->number,
                         part->error);
    return !part->error || text_fail(why_not, "core %u: %s", pcpu->number, part->error);
}

bool counter_set_start(struct counter_set *set, struct text *why_not)
{
    struct pcpu *pcpu;

    if (set->running)
        return true;
    set->running = true;
    if (set->flags & TALLY_SET_REGIONS)
        counts_use_regions(true);
    for_each_pcpu (pcpu) {
        if (set->cores[pcpu->number] && !start_on(set, pcpu, why_not)) {
            counter_set_stop(set);
            return false;
        }
    }
    return true;
}

void counter_set_stop(struct counter_set *set)
{
    if (!set->running)
        return;
    for (unsigned i = 0; i < pcpu_count; i++)
        if (set->parts[i])
            work_call(pcpus[i], part_stop, set->parts[i]);
    if (set->flags & TALLY_SET_REGIONS)
        counts_use_regions(false);
    set->running = false;
}

void counter_set_release(struct counter_set *set)
{
    counter_set_stop(set);
    for (unsigned i = 0; i < pcpu_count; i++) {
        if (set->parts[i])
            work_call(pcpus[i], part_detach, set->parts[i]);
        memory_release(set->parts[i], sizeof(struct set_part));
    }
    for (unsigned i = 0; i < MAX_VMS; i++)
        memory_release(set->scripts[i], sizeof(struct script));
}
