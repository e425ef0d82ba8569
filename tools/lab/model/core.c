#include "core.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

/* A hypervisor's tests at start-up take fewer entries than this. */
#define QUIET_ENTRIES 1000
/* Enough for one NMI to have been handled before the next. */
#define ENTRIES_BETWEEN_NMIS 4
/* Each comes one instruction later after its entry than the last, up to this many. */
#define LATEST_NMI 1021

void core_init(struct core *core, const struct pmu_vendor *vendor, const struct settings *settings,
               unsigned index, uint32_t signature, struct shared_cache *shared)
{
    memset(core, 0, sizeof *core);
    pmu_init(&core->pmu, vendor, settings, index, signature);
    core->memory.shared = shared;
    core->memory.activity = &core->pending;
}

static void plan_nmi(struct core *core)
{
    if (core->nmis_sent < core->pmu.settings->foreign_nmis && !core->instructions_to_nmi &&
        core->entries >= QUIET_ENTRIES &&
        core->entries >= core->last_nmi_entry + ENTRIES_BETWEEN_NMIS)
        core->instructions_to_nmi = core->nmis_sent % LATEST_NMI + 1;
}

static void approach_nmi(struct core *core, uint64_t instructions)
{
    if (instructions < core->instructions_to_nmi) {
        core->instructions_to_nmi -= instructions;
    } else if (core->instructions_to_nmi) {
        core->instructions_to_nmi = 0;
        core->nmi_pending = true;
        core->nmis_sent++;
        core->last_nmi_entry = core->entries;
    }
}

uint64_t core_headroom(const struct core *core)
{
    uint64_t cycles = pmu_headroom(&core->pmu, core->context);

    if (core->pmu.interrupt_pending || core->nmi_pending)
        return 0;
    return core->instructions_to_nmi && core->instructions_to_nmi < cycles
               ? core->instructions_to_nmi
               : cycles;
}

void core_commit(struct core *core)
{
    uint64_t *events = core->pending.events;
    uint64_t *totals = core->totals[core_in_guest(core)][core->context & CONTEXT_USER];

    events[EVENT_REFERENCE_CYCLES] = events[EVENT_INSTRUCTIONS] + core->pending.stall_cycles;
    events[EVENT_CYCLES] = events[EVENT_REFERENCE_CYCLES] * core->pmu.settings->cycle_scale;
    pmu_count(&core->pmu, core->context, events);
    approach_nmi(core, events[EVENT_INSTRUCTIONS]);
    for (unsigned event = 0; event < EVENT_COUNT; event++)
        totals[event] += events[event];
    memset(&core->pending, 0, sizeof core->pending);
}

void core_switch(struct core *core, unsigned context)
{
    core_commit(core);
    core->context = context;
}

void core_enter_guest(struct core *core, uint64_t control_block, bool flush_tlb)
{
    if (flush_tlb || control_block != core->last_guest)
        memory_flush_tlb(&core->memory, true);
    core->last_guest = control_block;
    core->entries++;
    plan_nmi(core);
}

void core_vmrun(struct core *core, uint64_t vmcb, unsigned cpl, bool flush_tlb)
{
    core_enter_guest(core, vmcb, flush_tlb);
    core_switch(core, CONTEXT_SVME | CONTEXT_GUEST | (cpl ? CONTEXT_USER : 0));
    core->pending.events[EVENT_INSTRUCTIONS]++;
    core->pending.events[EVENT_BRANCHES]++;
    core_commit(core);
}

void core_audit(struct core *core, enum action action)
{
    if (action == ACTION_MARK) {
        core_commit(core);
        core_print_audit(core);
    } else if (!core_in_guest(core)) {
        core->host_actions[action]++;
    }
}

static void print_host_actions(const struct core *core)
{
    static const char *const names[ACTION_MARK] = {
        [ACTION_RDPMC] = "rdpmc",   [ACTION_RDMSR] = "rdmsr",     [ACTION_WRMSR] = "wrmsr",
        [ACTION_VMREAD] = "vmread", [ACTION_VMWRITE] = "vmwrite", [ACTION_VMLOAD] = "vmload",
        [ACTION_VMSAVE] = "vmsave"};

    fprintf(stderr, "lab: audit: core=%u side=host", core->pmu.core);
    for (enum action action = ACTION_RDPMC; action < ACTION_MARK; action++)
        fprintf(stderr, " %s=%" PRIu64, names[action], core->host_actions[action]);
    fputc('\n', stderr);
}

void core_print_audit(const struct core *core)
{
    for (unsigned guest = 0; guest < 2; guest++) {
        for (unsigned user = 0; user < 2; user++) {
            fprintf(stderr, "lab: audit: core=%u side=%s level=%s entries=%" PRIu64, core->pmu.core,
                    guest ? "guest" : "host", user ? "user" : "kernel", core->entries);
            for (enum event event = 0; event < EVENT_COUNT; event++)
                fprintf(stderr, " %s=%" PRIu64, event_name(event),
                        core->totals[guest][user][event]);
            fputc('\n', stderr);
        }
    }
    print_host_actions(core);
}
