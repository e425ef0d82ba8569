#include "pmu/pmu.h"

/* Counters start this far below their wrap, so that code which mishandles it cannot go unseen. */
#define WRAPS_AFTER 1000000

/* Event, umask, edge, invert and threshold. */
#define EVTSEL_CODE_BITS (BITS(15, 0) | BIT(18) | BITS(35, 23))

void pmu_init(struct pmu *pmu, const struct cpu_model *cpu)
{
    pmu->cpu = *cpu;
    pmu->driver = cpu->vendor == VENDOR_INTEL ? &pmu_intel : &pmu_amd;
    pmu->driver->discover(pmu);
    pmu_test(pmu);
}

/* Gives the plan's extra registers their values, or clears them. */
static void set_extras(const struct pmu *pmu, bool on)
{
    for (const struct slot *slot = pmu->plan.slots; slot < pmu->plan.slots + pmu->plan.count;
         slot++)
        if (slot->request.extra_msr)
            pmu->driver->set_extra(slot->request.extra_msr, on ? slot->request.extra : 0);
}

/* The code chooses the register, so a tool can write no other. Only the CPU can judge the value. */
static const char *request_extra(const struct pmu *pmu, struct event_request *request)
{
    uint16_t msr = request->extra_msr = event_extra_msr(&pmu->cpu, request->selector);
    const char *error = msr ? event_check_extra_msr(&pmu->cpu, msr) : NULL;
    bool sticks;

    if (!msr)
        return request->extra ? "it has no extra register that Tallyvisor knows" : NULL;
    if (error || !request->extra)
        return error ?: "it needs a value for its extra register";
    sticks = pmu->driver->set_extra(msr, request->extra);
    pmu->driver->set_extra(msr, 0);
    set_extras(pmu, true);
    return sticks ? NULL : "its extra register is missing, or does not take that value";
}

/*
 * A driver that has no special word on an event allows it at least the first four counters. A
 * tool's table then knows better, and otherwise it can only narrow the choice.
 */
static void take_listed_counters(const struct pmu *pmu, struct event_request *request,
                                 uint8_t listed)
{
    counter_mask own = pmu->driver->candidates(pmu, request->selector) & GENERAL_COUNTERS;
    counter_mask general = pmu->usable & (FIELD(~own, 3, 0) ? listed & own : listed);

    if (general != (request->counters & GENERAL_COUNTERS))
        request->listed = listed;
    request->counters = (request->counters & ~GENERAL_COUNTERS) | general;
}

const char *pmu_request_event(const struct pmu *pmu, uint64_t selector,
                              const struct event_needs needs[static 2],
                              struct event_request *request)
{
    const struct event_needs *own = &needs[pmu->cpu.type == CORE_EFFICIENT];
    uint64_t code = selector & ~(EVTSEL_LEVELS | EVTSEL_SIDES);
    const char *error = pmu->driver->check_event(pmu, code);

    if (code & ~EVTSEL_CODE_BITS || !(selector & EVTSEL_LEVELS) ||
        (selector & EVTSEL_SIDES) == EVTSEL_SIDES)
        return "its selector has a bit that tools may not set, no privilege level or both sides";
    if (!pmu->usable)
        return pmu->event_error[EVENT_INSTRUCTIONS];
    if (error || pmu->is_given_away)
        return error ?: PMU_GIVEN_AWAY;
    request->selector = selector;
    request->extra = own->extra;
    request->listed = 0;
    if ((error = request_extra(pmu, request)))
        return error;
    request->counters = pmu->driver->candidates(pmu, code) & pmu->usable;
    /* For the events that the self-test has tried, its word counts. */
    for (enum default_event event = 0; code && event < DEFAULT_EVENTS; event++) {
        if (event_define(&pmu->cpu, event).code != code)
            continue;
        request->counters = pmu->defaults[event].counters;
        return pmu->event_error[event];
    }
    if (own->counters)
        take_listed_counters(pmu, request, (uint8_t)own->counters);
    return request->counters ? NULL : "no usable counter can count it";
}

/* A guest that borrows counters reads the real global status, so ours must not wrap there. */
void pmu_start_slot(struct pmu *pmu, const struct slot *slot)
{
    pmu->driver->program(pmu, slot->counter, slot->request.selector,
                         pmu->lendable ? 0 : slot->mask - WRAPS_AFTER);
}

void pmu_apply(struct pmu *pmu, const struct plan *plan)
{
    struct pmc_reader *reader = &pmu->reader;
    struct bucket discarded = {0};

    for (unsigned i = 0; i < pmu->plan.read_count; i++)
        pmu->driver->program(pmu, pmu->plan.slots[i].counter, 0, 0);
    set_extras(pmu, false);
    pmu->plan = *plan;
    set_extras(pmu, true);
    for (unsigned i = 0; i < plan->read_count; i++) {
        struct slot *slot = &pmu->plan.slots[i];

        slot->mask = pmu_width_mask(pmu, slot->counter);
        pmu_start_slot(pmu, slot);
        reader->rdpmc_index[i] = pmu_rdpmc_index(slot->counter);
    }
    reader->slots = (uint8_t)plan->read_count;
    reader->snapshot_slots = (uint8_t)plan->snapshot_count;
    pmu->nmi = pmu->observer = (struct aside){.reader.slots = reader->snapshot_slots};
    for (unsigned i = 0; i < reader->snapshot_slots; i++)
        pmu->nmi.reader.rdpmc_index[i] = pmu->observer.reader.rdpmc_index[i] =
            reader->rdpmc_index[i];
    pmc_reader_charge(reader, &discarded);
    reader->self.tsc += discarded.tsc;
}

uint64_t pmu_read(unsigned counter)
{
    return __builtin_ia32_rdpmc((int)pmu_rdpmc_index(counter));
}
