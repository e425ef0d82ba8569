#include "lab_events.h"

#include <string.h>

#include "lab/model/repertoire.h"

#define CODE_INTEL_BUS_CYCLES 0x013c

bool tally_machine_is_modelled(const char *machine)
{
    return machine && strcmp(machine, "kvm") != 0;
}

void lab_describe(struct cpu *cpu, const struct tally_info *info)
{
    cpu->is_modelled = tally_machine_is_modelled(info->lab);
    for (unsigned kind = 0; kind < CPU_KINDS; kind++)
        cpu->kinds[kind].lacks_extra_registers = cpu->is_modelled || info->nested;
    for (unsigned i = 0; i < info->core_count; i++)
        if (info->cores[i].general_counters > cpu->general_counters)
            cpu->general_counters = info->cores[i].general_counters;
}

bool lab_lacks(const struct cpu *cpu, const struct cpu_kind *kind, uint64_t selector)
{
    const struct cpu_model *model = &kind->model;
    struct presented_core core = {model->vendor == VENDOR_INTEL, model->type == CORE_EFFICIENT,
                                  model->family, model->model};
    uint64_t code = selector & ~EVTSEL_LEVELS;

    /* The model has one event for the fixed reference counter and for the bus clock. */
    if (core.is_intel && code == CODE_INTEL_REF_CYCLES)
        code = CODE_INTEL_BUS_CYCLES;
    return cpu->is_modelled && !repertoire_has(core, code);
}

bool lab_leaves_to_hypervisor(const struct cpu *cpu, const struct tally_event *group,
                              unsigned count)
{
    bool is_intel = cpu->kinds[CPU_USUAL_CORES].model.vendor == VENDOR_INTEL;
    unsigned general = 0;

    for (unsigned i = 0; i < count; i++) {
        uint64_t selector = group[i].selector[CPU_USUAL_CORES], code = selector & ~EVTSEL_LEVELS;
        bool fits_elsewhere = is_intel && (code == CODE_INSTRUCTIONS || code == CODE_INTEL_CYCLES ||
                                           code == CODE_INTEL_REF_CYCLES);

        for (unsigned earlier = 0; earlier < i; earlier++)
            fits_elsewhere |= group[earlier].selector[CPU_USUAL_CORES] == selector;
        general += selector && !fits_elsewhere;
    }
    return general > cpu->general_counters;
}
