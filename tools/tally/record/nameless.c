/* Says why samples have no names, and what would name them. */
#include "cli/notes.h"
#include "record.h"

#define MOST_CAUSES 3

/* Without its processes, a guest always has some code that cannot be told. */
#define NOTABLE_PERCENT           1
#define NOTABLE_PERCENT_BY_LAYOUT 10

struct cause {
    struct place place; /* of one of its samples */
    uint32_t pid;
    uint64_t count;
};

/* perf makes up names for the stubs in a PLT. */
static bool has_name(const struct place *place)
{
    const struct binary *binary = place->binary;

    if (!binary || !place->region)
        return binary && binary->functions.list->len;
    return functions_find(&binary->functions, place->linked) ||
           place->linked - binary->plt.address < binary->plt.size;
}

static const void *key_of(const struct place *place, const struct taken_sample *sample)
{
    const struct region *region = place->region;

    if (!region)
        return NULL;
    if (region->kind == REGION_ANONYMOUS)
        return sample->thread->process;
    return region->file ?: region->module ? (const void *)region->module : region;
}

static void explain_file(GString *line, const struct guest_file *file)
{
    if (strcmp(file->path, "[vdso]") == 0)
        g_string_append(line, "the vDSO, whose inner functions have no symbols");
    else if (file->differs)
        g_string_append_printf(line, "%s, which differs from its copy here (--symfs DIR)",
                               file->path);
    else if (!file->binary)
        g_string_append_printf(line, "%s, which was not found (--symfs DIR)", file->path);
    else
        g_string_append_printf(line, "%s, which is stripped (--symbols DEBUG-FILE)",
                               basename(file->path));
}

static void explain(GString *line, const struct cause *cause)
{
    const struct region *region = cause->place.region;

    if (!region)
        g_string_append(line, "code that no known mapping holds (--symbols FILE)");
    else if (region->kind == REGION_FILE)
        explain_file(line, region->file);
    else if (region->kind == REGION_ANONYMOUS)
        g_string_append_printf(line, "code that was made at run time (--symbols perf-%u.map)",
                               cause->pid);
    else if (region->kind == REGION_MODULE)
        g_string_append_printf(line, "the module %s, as %s (--symfs DIR)", region->module->name,
                               region->module->binary ? "it lacks symbols"
                                                      : region->module->why_not.chars);
    else
        g_string_append(line, "code that the kernel has made, such as BPF's (--symbols KALLSYMS)");
}

static int by_count(gconstpointer a, gconstpointer b)
{
    const struct cause *one = a, *other = b;

    return (one->count < other->count) - (one->count > other->count);
}

static void say_causes(const char *vm, GHashTable *causes, uint64_t nameless, uint64_t all)
{
    g_autoptr(GList) sorted = g_list_sort(g_hash_table_get_values(causes), by_count);
    g_autoptr(GString) line = g_string_new("");
    unsigned said = 0;

    for (const GList *at = sorted; at && said < MOST_CAUSES; at = at->next, said++) {
        const struct cause *cause = at->data;
        uint64_t percent = cause->count * 100 / all;

        if (said && !percent)
            break;
        g_string_append_printf(line, "%s%lu%% in ", said ? "; " : "", MAX(percent, 1));
        explain(line, cause);
    }
    say_remark("%lu%% of the samples in vm %s have no names: %s", nameless * 100 / all, vm,
               line->str);
}

struct vm_causes {
    GHashTable *causes;
    uint64_t all, nameless;
};

static void add_sample(const struct record_job *job, struct vm_causes *vm,
                       const struct taken_sample *sample)
{
    struct place place = record_locate(job, sample, 0);
    struct cause *cause;

    vm->all++;
    if (has_name(&place))
        return;
    vm->nameless++;
    vm->causes = vm->causes ?: g_hash_table_new_full(NULL, NULL, NULL, g_free);
    if (!(cause = g_hash_table_lookup(vm->causes, key_of(&place, sample)))) {
        cause = g_new(struct cause, 1);
        *cause = (struct cause){place, sample->thread ? sample->thread->process->pid : 0, 0};
        g_hash_table_insert(vm->causes, (void *)key_of(&place, sample), cause);
    }
    cause->count++;
}

static void say_for_vm(const struct record_job *job, unsigned index, const struct vm_causes *vm)
{
    const char *name = job->session.info->vms[index].name;

    if (job->vms[index].guest && vm->nameless * 100 >= vm->all * NOTABLE_PERCENT)
        say_causes(name, vm->causes, vm->nameless, vm->all);
    else if (vm->nameless * 100 > vm->all * NOTABLE_PERCENT_BY_LAYOUT)
        say_remark("%lu%% of the samples in vm %s have no names; --symbols gives more",
                   vm->nameless * 100 / vm->all, name);
}

void record_say_what_is_nameless(struct record_job *job)
{
    struct vm_causes vms[MAX_VMS] = {0};

    for (unsigned i = 0; i < job->candidates->len; i++) {
        const struct candidate *candidate = &g_array_index(job->candidates, struct candidate, i);

        if (candidate->is_chosen && !candidate->uses)
            say_remark("%s is not used: it does not match the code that was sampled",
                       candidate->binary->path);
    }
    for (record_rewind(job); record_next_batch(job);) {
        for (unsigned i = 0; i < job->samples.list->len; i++) {
            const struct taken_sample *sample = samples_at(&job->samples, i);

            if (sample->process && sample->depth && sample->space.vm)
                add_sample(job, &vms[sample->space.vm - 1], sample);
        }
    }
    for (unsigned vm = 0; vm < MAX_VMS; vm++) {
        if (!vms[vm].causes)
            continue;
        if (vm < job->session.info->vm_count)
            say_for_vm(job, vm, &vms[vm]);
        g_hash_table_unref(vms[vm].causes);
    }
}
