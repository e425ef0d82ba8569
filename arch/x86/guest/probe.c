#include "arch/x86/guest/probe.h"

#include "arch/x86/guest/state.h"
#include "core/lib/string.h"
#include "core/vm.h"

#define WARM_UP_ENTRIES  1
#define MEASURED_ENTRIES 3
#define TRIES            3

/* Its code is some NOPs and then a CPUID. It uses none of the state of a vCPU's context. */
#define NOP       0x90
#define NOPS      16
#define CPUID_RIP NOPS

/* It is never running, so each run of one of its vCPUs ends at the first exit. */
static struct vm *probe_vm;

static bool vm_make(void)
{
    static const struct config_vm config = {.name = "(probe)"};
    static const uint8_t cpuid[] = {0x0f, 0xa2};
    uint8_t *page = memory_allocate(PAGE_BYTES, 0);

    probe_vm = memory_allocate(sizeof(*probe_vm), 0);
    if (!page || !probe_vm)
        return false;
    memset(page, NOP, NOPS);
    memcpy(page + CPUID_RIP, cpuid, sizeof(cpuid));
    probe_vm->config = &config;
    probe_vm->memory = guest_memory_layout(page, PAGE_BYTES);
    probe_vm->nested = backend_nested_table(0);
    return page_table_map(&probe_vm->nested, 0, (hpa_t)page, PAGE_BYTES, backend->nested_ram);
}

bool probe_create(struct core *core)
{
    if (!probe_vm && !vm_make())
        return false;
    core->probe = vcpu_create(probe_vm, 0, core);
    return core->probe;
}

/* What one entry, the code from `rip` on and the exit put on the guest's side. */
static void enter_once(struct vcpu *probe, uint64_t rip, uint64_t counts[PMU_COUNTERS])
{
    const struct plan *plan = &probe->core->pmu.plan;
    struct bucket *guest = &probe->ledger.guest, rest = {0};

    *guest = rest;
    backend->set(probe, GUEST_RIP, rip);
    probe->attention = true;
    probe->open_bucket = &rest;
    meter_start(probe->meter, true);
    backend->run(probe);
    meter_stop(probe->meter, &rest);
    for (unsigned i = 0; i < plan->metered_count; i++)
        counts[i] = (i < plan->snapshot_count ? guest : &rest)->events[i] & plan->slots[i].mask;
    bucket_add(&probe->meter->self, guest);
    bucket_add(&probe->meter->self, &rest);
}

/* A gated counter must see the guest's few instructions and none of the stubs'. */
void probe_start(struct core *core)
{
    struct claim claim = core->pmu.defaults[EVENT_INSTRUCTIONS];
    uint64_t counts[PMU_COUNTERS] = {0};
    struct plan plan = {0};

    guest_reset_flat(core->probe);
    claim.selector |= SELECT_GUEST_ONLY;
    if (!plan_add(&plan, &claim))
        return;
    pmu_apply(&core->pmu, &plan);
    for (unsigned i = 0; i < MEASURED_ENTRIES && !core->pmu.can_gate; i++) {
        enter_once(core->probe, 0, counts);
        core->pmu.can_gate = counts[0] >= NOPS && counts[0] < 2UL * NOPS;
        core->pmu.entry_is_charged = counts[0] > NOPS;
    }
}

/* Returns the slots whose overhead did not repeat. */
static counter_set calibrate_level(struct core *core, enum level level)
{
    struct plan *plan = &core->pmu.plan;
    uint64_t counts[PMU_COUNTERS] = {0};
    counter_set uneven = 0;

    guest_set_flat_level(core->probe, level == LEVEL_USER ? 3 : 0);
    for (unsigned entry = 0; entry < WARM_UP_ENTRIES + MEASURED_ENTRIES; entry++) {
        enter_once(core->probe, CPUID_RIP, counts);
        for (unsigned i = 0; i < plan->metered_count; i++) {
            if (entry > WARM_UP_ENTRIES && counts[i] != plan->slots[i].overhead[level])
                uneven |= BIT(i);
            plan->slots[i].overhead[level] = counts[i];
        }
    }
    return uneven;
}

void probe_calibrate(struct core *core)
{
    struct plan *plan = &core->pmu.plan;
    counter_set exact = 0, uneven = 0;

    for (unsigned i = 0; i < plan->metered_count; i++) {
        uint64_t selector = plan->slots[i].claim.selector;

        if (event_is_repeatable(core->cpu.vendor, selector) && !(selector & SELECT_HOST_ONLY))
            exact |= BIT(i);
    }
    /* An NMI or an SMI can spoil a try. */
    for (unsigned try = 0; try < TRIES && exact && (!try || uneven); try++) {
        uneven = calibrate_level(core, LEVEL_KERNEL);
        uneven = (uneven | calibrate_level(core, LEVEL_USER)) & exact;
    }
    core->pmu.has_uneven_overhead |= uneven != 0;
    for (unsigned i = 0; i < plan->metered_count; i++) {
        plan->slots[i].corrected = exact & ~uneven & BIT(i);
        if (!plan->slots[i].corrected)
            memset(plan->slots[i].overhead, 0, sizeof(plan->slots[i].overhead));
    }
}
