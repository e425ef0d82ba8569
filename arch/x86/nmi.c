/*
 * An NMI can land between the readings that enclose the guest, where it would count as GUEST. So
 * the handler measures itself, and moves its cost to HOST.
 */
#include "arch/x86/nmi.h"

#include "arch/x86/instructions.h"
#include "core/lib/string.h"
#include "core/sampler.h"
#include "drivers/lapic.h"

#define TEST_PERIOD 1000
#define TEST_ROUNDS 100000
#define DRILL_TRIES 8

static void dispatch(struct core *core, const struct trap_frame *frame)
{
    enum nmi_origin origin = core->nmi_origin;
    bool explained = core->sampling && sampler_handle_nmi(core->sampling, frame, origin);

    explained |= core->running && vpmu_has_overflowed(&core->running->vpmu);
    /* One that follows at once has been held back by this one. */
    if (origin == NMI_FROM_GUEST)
        core->nmi_origin = NMI_FROM_SWITCH;
    core->nmis++;
    core->unexplained_nmis += !explained;
    /* Intel masks it at each overflow, and wants it unmasked last. */
    if (core->cpu.vendor == VENDOR_INTEL)
        lapic_unmask_counters();
}

static unsigned reading_in_flight(uint64_t rip)
{
    unsigned slot = 0;

    while (slot < METER_NO_READING &&
           (rip < meter_flights[slot][0] || rip > meter_flights[slot][1]))
        slot++;
    return slot;
}

/* All that follows the second reading runs the same instructions every time. */
static NOINLINE void handle_metered(struct core *core, struct trap_frame *frame)
{
    struct meter *meter = &core->pmu.meter, *own = &core->pmu.nmi_meter;
    struct bucket before, cost, *payer = &meter->self;
    unsigned slots = own->slots, interrupted;

    meter_charge(own, &before);
    cost = core->pmu.nmi_unseen;
    if (frame->vector == VECTOR_NMI)
        dispatch(core, frame);
    if (core->running)
        payer = &core->running->ledger.exits[TALLY_EXIT_NMI];
    interrupted = reading_in_flight(frame->rip);
    meter_charge(own, &cost);

    /* A reading that the interrupted code holds in RAX must seem to have come after us. */
    frame->rax += cost.events[interrupted % PMU_COUNTERS] * (interrupted < PMU_COUNTERS) +
                  cost.tsc * (interrupted == METER_TSC_READING);
    for (unsigned i = 0; i < slots; i++) {
        meter->last.events[i] += cost.events[i];
        payer->events[i] += cost.events[i];
    }
    meter->last.tsc += cost.tsc;
    payer->tsc += cost.tsc;
}

void nmi_handle(struct trap_frame *frame)
{
    struct core *core = core_here();

    if (core->pmu.meter.state == METER_IN_GUEST)
        handle_metered(core, frame);
    else
        dispatch(core, frame);
}

void nmi_test(struct core *core)
{
    struct pmu *pmu = &core->pmu;
    const struct claim *claim = &pmu->defaults[EVENT_INSTRUCTIONS];
    unsigned counter;

    if (!claim->counters)
        return;
    counter = (unsigned)__builtin_ctz(claim->counters);
    lapic_unmask_counters();
    pmu->driver->program(pmu, counter, claim->selector | SELECT_INTERRUPT,
                         pmu_before_overflow(pmu, counter, TEST_PERIOD));
    for (unsigned i = 0; i < TEST_ROUNDS && !pmu->can_interrupt; i++)
        pmu->can_interrupt = __atomic_load_n(&core->nmis, __ATOMIC_RELAXED);
    pmu->driver->program(pmu, counter, 0, 0);
    pmu->driver->reload(pmu, counter, 0);
    core->nmis = core->unexplained_nmis = 0;
}

/* In traps.asm. They differ in one instruction: an INT, or a jump to the next. */
void nmi_drill(void);
void nmi_no_drill(void);

/* What is left of the call once the handler has moved what it sees of itself. */
static NOINLINE struct bucket drill_cost(struct meter *meter, void (*drill)(void))
{
    struct bucket cost = {0};

    meter_charge(meter, &meter->self);
    meter->state = METER_IN_GUEST;
    drill();
    meter->state = METER_STOPPED;
    meter_charge(meter, &cost);
    bucket_add(&meter->self, &cost);
    return cost;
}

void nmi_calibrate(struct core *core)
{
    struct pmu *pmu = &core->pmu;
    struct bucket unseen = {0};
    bool repeats = false;

    pmu->nmi_unseen = unseen;
    /* A real NMI can spoil a try. */
    for (unsigned try = 0; try < DRILL_TRIES && !repeats; try++) {
        struct bucket with = drill_cost(&pmu->meter, nmi_drill);
        struct bucket without = drill_cost(&pmu->meter, nmi_no_drill);

        repeats = true;
        for (unsigned i = 0; i < pmu->plan.snapshot_count; i++) {
            const struct slot *slot = &pmu->plan.slots[i];
            uint64_t events =
                slot->corrected ? (with.events[i] - without.events[i]) & slot->mask : 0;

            repeats &= events == unseen.events[i];
            unseen.events[i] = events;
        }
    }
    if (repeats)
        pmu->nmi_unseen = unseen;
}
