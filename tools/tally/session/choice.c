#include "choice.h"

#include "core/lib/config_value.h"

enum choice_option {
    VM,
    CORES,
    ALL_CORES,
    REGIONS
};

static const struct option_spec specs[] = {
    [VM] = {"vm", "NAME", "only this VM, wherever it runs, until it stops"},
    [CORES] = {"C,cpu", "CORES", "all that runs on these cores, such as 0,2-3"},
    [ALL_CORES] = {"a,all-cpus", NULL, "all that runs on every core"},
    [REGIONS] = {"regions", NULL, "only between the guest's own markers (tally/guest.h)"},
};

static bool take_cores(struct choice *choice, const char *value, struct text *cause)
{
    struct config_vm list = {0};

    if (choice->core_list)
        return text_fail(cause, "give all the cores in one list");
    if (!config_read_cores(value, &list, cause))
        return false;
    for (unsigned i = 0; i < list.vcpu_count; i++)
        choice->cores[list.cores[i]] = true;
    choice->core_list = value;
    return true;
}

static bool take_option(void *settings, unsigned index, const char *value, struct text *cause)
{
    struct choice *choice = settings;

    if (index == CORES)
        return take_cores(choice, value, cause);
    if (index == VM && choice->vm_name)
        return text_fail(cause, "only one VM can be chosen");
    if (index == VM)
        choice->vm_name = value;
    choice->all_cores |= index == ALL_CORES;
    choice->regions |= index == REGIONS;
    return true;
}

struct option_group choice_options(struct choice *choice)
{
    return (struct option_group){"What to measure", specs, ARRAY_SIZE(specs), take_option, choice};
}

bool choice_take_level(unsigned *flags, bool is_user, struct text *cause)
{
    *flags |= is_user ? TALLY_SET_ALL_USER : TALLY_SET_ALL_KERNEL;
    return !(*flags & (is_user ? TALLY_SET_ALL_KERNEL : TALLY_SET_ALL_USER)) ||
           text_fail(cause, "give either --all-user or --all-kernel");
}

bool choice_resolve(struct choice *choice, const struct tally *tally)
{
    unsigned core_count = tally_info(tally)->core_count;
    int vm = choice->vm_name ? tally_find_vm(tally, choice->vm_name) : 0;

    if (vm < 0)
        return false;
    choice->vm = (unsigned)vm;
    for (unsigned core = 0; core < MAX_CORES; core++) {
        if (choice->cores[core] && core >= core_count)
            return tally_fail(TALLY_ERROR_NOT_FOUND,
                              "-C %s: there is no core %u; the machine's highest is %u",
                              choice->core_list, core, core_count - 1);
        choice->cores[core] |= choice->all_cores && !choice->core_list && core < core_count;
    }
    return true;
}

static bool runs_on(const struct tally_vm *vm, unsigned core)
{
    for (unsigned i = 0; i < vm->vcpu_count; i++)
        if (vm->cores[i] == core)
            return true;
    return false;
}

unsigned choice_list_cores(const struct choice *choice, const struct tally_info *info,
                           unsigned cores[MAX_CORES])
{
    unsigned count = 0;

    for (unsigned core = 0; core < info->core_count; core++)
        if (choice->cores[core] || (choice->vm_name ? runs_on(&info->vms[choice->vm], core)
                                                    : !choice_is_system_wide(choice)))
            cores[count++] = core;
    return count;
}
