/* Which tables the options ask for. */
#include <stdlib.h>
#include <string.h>

#include "cli/say.h"
#include "stat.h"

static void name_section(const struct stat_job *job, struct section *section)
{
    const struct scope *scope = &section->sheet.scope;
    const char *list = job->session.choice.core_list;
    struct text *title = &section->title, *label = &section->label;
    bool has_vm = scope->vm != SCOPE_ANY;

    if (has_vm) {
        text_add(title, "vm %s", job->session.info->vms[scope->vm].name);
        text_add(label, "%s", job->session.info->vms[scope->vm].name);
    }
    if (has_vm && scope->core == SCOPE_ANY && !scope->cores)
        return;
    text_add(title, "%s", has_vm ? " on " : "");
    text_add(label, "%s", has_vm ? "/" : "");
    if (section->group) {
        text_add(title, "%s", section->group->title.chars);
        text_add(label, "%s", section->group->label.chars);
    } else if (scope->core != SCOPE_ANY) {
        text_add(title, "core %d", scope->core);
        text_add(label, "CPU%d", scope->core);
    } else if (list) {
        text_add(title, "core%s %s", strpbrk(list, ",-") ? "s" : "", list);
        text_add(label, "CPU%s", list);
    } else {
        text_add(title, "all %s", scope->cores ? "cores" : "VMs");
        text_add(label, "all");
    }
}

static bool has_vcpus(const struct tally_info *info, const struct scope *scope)
{
    const struct tally_vm *vm = &info->vms[scope->vm];

    for (unsigned i = 0; i < vm->vcpu_count; i++)
        if (scope_has_core(scope, vm->cores[i]))
            return true;
    return false;
}

/* While there is no room for sections, it only counts them. */
static void add_section(struct stat_job *job, struct scope scope, const struct core_group *group)
{
    struct section *section;

    if (scope.vm != SCOPE_ANY && !has_vcpus(job->session.info, &scope))
        return;
    job->section_count++;
    if (!job->sections)
        return;
    section = &job->sections[job->section_count - 1];
    section->has_self = scope.vm == SCOPE_ANY && stat_shows_self(job);
    section->sheet.scope = scope;
    section->sheet.events = job->counters.info->events;
    section->sheet.raw = job->options.raw;
    section->sheet.unscaled = job->options.unscaled;
    section->group = group;
    name_section(job, section);
}

static void add_by_core(struct stat_job *job, int vm, const bool *cores)
{
    for (unsigned i = 0; job->groups && i < job->groups->len; i++) {
        const struct core_group *group = &g_array_index(job->groups, struct core_group, i);

        add_section(job, (struct scope){vm, SCOPE_ANY, group->cores}, group);
    }
    if (!job->options.per_core && !job->groups)
        add_section(job, (struct scope){vm, SCOPE_ANY, cores}, NULL);
    for (int core = 0; job->options.per_core && core < (int)job->session.info->core_count; core++)
        if (!cores || cores[core])
            add_section(job, (struct scope){vm, core, cores}, NULL);
}

static void add_all(struct stat_job *job)
{
    const struct choice *choice = &job->session.choice;
    const bool *cores = choice_is_system_wide(choice) ? choice->cores : NULL;
    int vm_count = (int)job->session.info->vm_count;

    job->section_count = 0;
    if (choice->vm_name)
        add_by_core(job, (int)choice->vm, NULL);
    if (choice->vm_name && !cores)
        return;
    if (job->options.per_vm ||
        (!cores && count_vms(job->session.info) == 1 && !job->options.per_core && !job->groups))
        for (int vm = 0; vm < vm_count; vm++)
            add_by_core(job, vm, cores);
    else
        add_by_core(job, SCOPE_ANY, cores);
}

void stat_make_sections(struct stat_job *job)
{
    for (unsigned i = 0; i < job->section_count; i++)
        g_free(job->sections[i].metrics);
    free(job->sections);
    job->sections = NULL;
    add_all(job);
    job->sections = calloc(job->section_count + 1, sizeof(*job->sections));
    need_memory(job->sections);
    add_all(job);
}
