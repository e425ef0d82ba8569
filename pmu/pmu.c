#include "pmu/pmu.h"

/* Counters start this far below their wrap, so that code which mishandles it cannot go unseen. */
#define WRAPS_AFTER 1000000

void pmu_init(struct pmu *pmu, const struct cpu_model *cpu)
{
    pmu->cpu = *cpu;
    pmu->driver = cpu->vendor == VENDOR_INTEL ? &pmu_intel : &pmu_amd;
    pmu->driver->discover(pmu);
    pmu_test(pmu);
}

void pmu_apply(struct pmu *pmu, const struct plan *plan)
{
    struct meter *meter = &pmu->meter;
    struct bucket meaningless = {0};

    for (unsigned i = 0; i < pmu->plan.count; i++)
        pmu->driver->program(pmu, pmu->plan.slots[i].counter, 0, 0);
    pmu->plan = *plan;
    for (unsigned i = 0; i < plan->count; i++) {
        struct slot *slot = &pmu->plan.slots[i];

        slot->mask = pmu_counter_mask(pmu, slot->counter);
        pmu->driver->program(pmu, slot->counter, slot->claim.selector, slot->mask - WRAPS_AFTER);
        meter->rdpmc_index[i] = pmu_rdpmc_index(slot->counter);
    }
    meter->slots = (uint8_t)plan->count;
    meter->snapshot_slots = (uint8_t)plan->snapshot_count;
    meter_charge(meter, &meaningless);
    meter->self.tsc += meaningless.tsc;
}
