#include "arch/x86/guest/probe.h"

#include "arch/x86/guest/state.h"
#include "core/lib/string.h"
#include "core/vm.h"

#define WARM_UP_ENTRIES  1
#define MEASURED_ENTRIES 4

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
    memcpy(page, cpuid, sizeof(cpuid));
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

static void bucket_add(struct bucket *to, const struct bucket *from)
{
    to->tsc += from->tsc;
    for (size_t i = 0; i < PMU_COUNTERS; i++)
        to->events[i] += from->events[i];
}

/* What one entry and exit, with no guest instruction between them, put on the guest's side. */
static void enter_once(struct vcpu *probe, uint64_t counts[PMU_COUNTERS])
{
    const struct plan *plan = &probe->core->pmu.plan;
    struct bucket *guest = &probe->ledger.guest, rest = {0};

    *guest = rest;
    backend->set(probe, GUEST_RIP, 0);
    probe->attention = true;
    probe->open_bucket = &rest;
    meter_start(probe->meter, true);
    backend->run(probe);
    meter_stop(probe->meter, &rest);
    for (unsigned i = 0; i < plan->count; i++)
        counts[i] = (i < plan->snapshot_count ? guest : &rest)->events[i] & plan->slots[i].mask;
    bucket_add(&probe->meter->self, guest);
    bucket_add(&probe->meter->self, &rest);
}

static void calibrate_level(struct core *core, enum level level)
{
    struct plan *plan = &core->pmu.plan;
    uint64_t first[PMU_COUNTERS], next[PMU_COUNTERS];

    guest_reset_flat(core->probe, level == LEVEL_USER ? 3 : 0);
    for (unsigned i = 0; i <= WARM_UP_ENTRIES; i++)
        enter_once(core->probe, first);
    for (unsigned i = 0; i < plan->count; i++) {
        bool repeatable = event_is_repeatable(core->cpu.vendor, plan->slots[i].claim.selector);

        plan->slots[i].overhead[level] = repeatable ? first[i] : 0;
        plan->slots[i].corrected &= repeatable;
    }
    for (unsigned entry = 1; entry < MEASURED_ENTRIES; entry++) {
        enter_once(core->probe, next);
        for (unsigned i = 0; i < plan->count; i++)
            plan->slots[i].corrected &= next[i] == first[i];
    }
}

void probe_calibrate(struct core *core)
{
    struct plan *plan = &core->pmu.plan;

    context_switch_to_new(core->probe);
    for (unsigned i = 0; i < plan->count; i++)
        plan->slots[i].corrected = true;
    calibrate_level(core, LEVEL_KERNEL);
    calibrate_level(core, LEVEL_USER);
    for (unsigned i = 0; i < plan->count; i++)
        if (!plan->slots[i].corrected)
            memset(plan->slots[i].overhead, 0, sizeof(plan->slots[i].overhead));
}
