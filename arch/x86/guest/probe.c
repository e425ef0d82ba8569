#include "arch/x86/guest/probe.h"

#include "arch/x86/guest/state.h"
#include "core/lib/string.h"
#include "core/vm.h"
#include "drivers/clock.h"

#define WARM_UP_ENTRIES  1
#define MEASURED_ENTRIES 3
#define TRIES            3

#define PLAIN_ROUNDS     100000
#define EXITING_ROUNDS   1000
#define INTERRUPTS       100
#define INTERRUPT_GAP_US 100
#define MOST_ROUNDS      BIT(28) /* in case the timer never fires */

#define PROBE_BYTES (2 * PAGE_BYTES)

/* In probe_code.asm. It uses none of the state of a vCPU's context. */
extern const char probe_code[], probe_nops[], probe_cpuid[], probe_plain_loop[],
    probe_exiting_loop[], probe_code_end[];

/* It is never running, so a run of one of its vCPUs ends at the first exit that wants attention. */
static struct vm *probe_vm;

static uint64_t rip_of(const char *label)
{
    return (uint64_t)label - (uint64_t)probe_code;
}

static bool vm_make(void)
{
    static const struct config_vm config = {.name = "(probe)"};
    uint8_t *pages = memory_allocate(PROBE_BYTES, 0);

    probe_vm = memory_allocate(sizeof(*probe_vm), 0);
    if (!pages || !probe_vm)
        return false;
    memcpy(pages, probe_code, rip_of(probe_code_end));
    probe_vm->config = &config;
    probe_vm->memory = guest_memory_layout(pages, PROBE_BYTES);
    probe_vm->nested = backend_nested_table(0);
    return page_table_map(&probe_vm->nested, 0, (hpa_t)pages, PROBE_BYTES, backend->nested_ram);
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
        enter_once(core->probe, rip_of(probe_nops), counts);
        core->pmu.can_gate = counts[0] >= PROBE_NOPS && counts[0] < 2UL * PROBE_NOPS;
        core->pmu.entry_is_charged = counts[0] > PROBE_NOPS;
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
        enter_once(core->probe, rip_of(probe_cpuid), counts);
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

bool probe_add(struct core *core)
{
    if (!probe_create(core))
        return false;
    guest_reset_flat(core->probe);
    return true;
}

/* Runs it until it halts or an interrupt comes. Returns whether it has halted. */
static bool run_on(struct vcpu *probe)
{
    probe->attention = false;
    meter_start(probe->meter, true);
    backend->run(probe);
    meter_stop(probe->meter, probe->open_bucket);
    return probe->ledger.exits[TALLY_EXIT_HLT].count;
}

/* No number of rounds would suit every CPU, so the loop is cut short after the last interrupt. */
static void run_interrupted(struct vcpu *probe, struct probe_result *result)
{
    for (result->occasions = 0; result->occasions < INTERRUPTS; result->occasions++) {
        core_set_timer(probe->core, clock_after_us(INTERRUPT_GAP_US));
        if (run_on(probe))
            return;
    }
    if (probe->gprs[RSI]) {
        result->rounds -= probe->gprs[RSI] - 1;
        probe->gprs[RSI] = 1;
    }
}

static void account(struct vcpu *probe, struct probe_result *result)
{
    const struct pmu *pmu = &probe->core->pmu;
    const struct ledger *ledger = &probe->ledger;
    struct activity activity = {0};

    activity_add(&activity, ledger);
    result->tsc = activity_tsc(&activity);
    for (enum default_event event = 0; event < REPORTED_EVENTS; event++) {
        struct event_totals totals = {0};

        event_totals_add(&totals, ledger, &pmu->plan, &pmu->defaults[event], true);
        result->guest[event] = totals.guest;
        result->counted |= totals.counted_tsc ? BIT(event) : 0;
    }
    bucket_add(&probe->meter->self, &ledger->guest);
    for (size_t reason = 0; reason < TALLY_EXIT_COUNT; reason++)
        bucket_add(&probe->meter->self, &ledger->exits[reason]);
}

void probe_run(struct core *core, enum probe_guest guest, struct probe_result *result)
{
    static const uint64_t rounds[PROBE_GUEST_COUNT] = {PLAIN_ROUNDS, EXITING_ROUNDS, MOST_ROUNDS};
    struct vcpu *probe = core->probe;
    bool exits = guest == PROBE_EXITS;

    *result =
        (struct probe_result){.rounds = rounds[guest], .occasions = exits ? rounds[guest] : 1};
    memset(&probe->ledger, 0, sizeof(probe->ledger));
    probe->open_bucket = &probe->ledger.exits[TALLY_EXIT_START];
    probe->gprs[RSI] = result->rounds;
    guest_set_flat_level(probe, 0);
    backend->set(probe, GUEST_RIP, rip_of(exits ? probe_exiting_loop : probe_plain_loop));
    if (guest == PROBE_INTERRUPTED)
        run_interrupted(probe, result);
    while (!probe->ledger.exits[TALLY_EXIT_HLT].count)
        run_on(probe);
    account(probe, result);
}
