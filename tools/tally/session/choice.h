/*
 * The options that choose what to measure: a VM, cores, and marked regions. For tally's main
 * thread.
 */
#pragma once

#include "cli/options.h"
#include "core/lib/config.h"
#include "tally/tally.h"

/* Zeroed, it is everything. */
struct choice {
    const char *vm_name, *core_list; /* as typed, or NULL */
    bool all_cores, regions;

    unsigned vm;
    bool cores[MAX_CORES];
};

struct option_group choice_options(struct choice *choice);

/* For --all-user and --all-kernel. `flags` are those of a set or a sampler. */
MUST_CHECK bool choice_take_level(unsigned *flags, bool is_user, struct text *cause);

/* Finds the VM and the cores on the machine. */
MUST_CHECK bool choice_resolve(struct choice *choice, const struct tally *tally);

/* Leaves out the places of VMs that have been destroyed. */
static inline unsigned count_vms(const struct tally_info *info)
{
    unsigned count = 0;

    for (unsigned i = 0; i < info->vm_count; i++)
        count += info->vms[i].vcpu_count > 0;
    return count;
}

static inline bool choice_has_vm(const struct choice *choice, unsigned vm)
{
    return !choice->vm_name || vm == choice->vm;
}

static inline bool choice_is_system_wide(const struct choice *choice)
{
    return choice->core_list || choice->all_cores;
}

/* Lists the chosen cores and those of the chosen VM, or all if neither is. Returns how many. */
unsigned choice_list_cores(const struct choice *choice, const struct tally_info *info,
                           unsigned cores[MAX_CORES]);
