/* Decides how each VM is sampled, and says so. */
#include "cli/notes.h"
#include "record.h"
#include "tally/script.h"

/* Below this share of chains that end early, there is nothing to be done about them. */
#define NOTABLE_PERCENT 5

void record_take_sample(void *context, const struct tally_sample *sample)
{
    struct record_job *job = context;

    if (sample->vm >= 0 && job->vms[sample->vm].guest)
        linux_guest_take(job->vms[sample->vm].guest, &job->samples, sample);
    else
        samples_take(&job->samples, sample);
    record_admit_sample(job);
}

static bool is_sampled(const struct record_job *job, unsigned vm)
{
    return job->session.info->vms[vm].vcpu_count && choice_has_vm(&job->session.choice, vm);
}

static char **split_pids(const char *pids)
{
    char **words = pids ? g_strsplit(pids, ",", -1) : NULL;

    for (char **word = words; word && *word; word++)
        g_strstrip(*word);
    return words;
}

static bool attach(struct record_job *job, unsigned vm, bool unwinds)
{
    struct sample_wishes wishes = {unwinds, job->options.stack_bytes};
    struct session *session = &job->session;
    struct record_vm *own = &job->vms[vm];
    g_auto(GStrv) chosen = NULL;
    const struct vm_kernel *found;
    struct linux_scripts *scripts;

    if (!tally_runs_scripts(session->tally)) {
        text_add(&own->why_not, "the target's hypervisor is too old");
        return true;
    }
    found = kernels_find(&job->kernels, session, vm);
    own->why_not = found->why_not;
    if (!found->kernel || !(scripts = linux_scripts_create(found->kernel, &wishes, &own->why_not)))
        return true;
    chosen = split_pids(job->options.pids);
    own->guest =
        linux_guest_create(found->kernel, scripts,
                           (struct file_sources){job->candidates, job->options.symfs, found->initrd,
                                                 kernel_vdso(found->kernel)},
                           unwinds, chosen);
    return session_check(session,
                         tally_stream_add_script(job->reader.stream, vm, linux_script(scripts)));
}

/* A guest that is no Linux is sampled without a word, unless an option has asked for more. */
static void say_why_not(const struct record_job *job, unsigned vm)
{
    const struct record_options *options = &job->options;
    bool is_asked = options->per_process || record_chooses_processes(options) ||
                    options->call_graph == CALL_GRAPH_DWARF;

    if (is_asked || job->kernels.vms[vm].kernel)
        say_remark("vm %s is sampled without its processes%s, since %s",
                   job->session.info->vms[vm].name,
                   options->call_graph ? " and by frame pointers" : "", job->vms[vm].why_not.chars);
}

bool record_attach_guests(struct record_job *job)
{
    struct session *session = &job->session;
    enum call_graph asked = job->options.call_graph;
    bool unwinds = asked == CALL_GRAPH_DWARF ||
                   (asked == CALL_GRAPH_BY_LINK && tally_link_is_fast(session->tally));
    bool knows_any = false;

    for (unsigned vm = 0; vm < session->info->vm_count; vm++) {
        if (!is_sampled(job, vm))
            continue;
        if (!attach(job, vm, unwinds))
            return false;
        knows_any |= job->vms[vm].guest != NULL;
        if (!job->vms[vm].guest)
            say_why_not(job, vm);
    }
    if (knows_any && session->target.arguments &&
        !session_check(session,
                       tally_program_take_jit_maps(session->tally, record_take_jit_map, job)))
        return false;
    if (record_chooses_processes(&job->options) && !knows_any)
        return session_check(session, tally_fail(TALLY_ERROR_UNSUPPORTED,
                                                 "-%c needs a Linux guest whose kernel has BTF",
                                                 job->options.pids   ? 'p'
                                                 : job->options.tids ? 't'
                                                                     : 'i'));
    if (asked == CALL_GRAPH_BY_LINK && knows_any && unwinds)
        say_usual(
            "call chains are unwound",
            "call chains come from unwind tables, as with --call-graph dwarf, since the link is "
            "fast");
    else if (asked == CALL_GRAPH_BY_LINK && knows_any)
        say_usual(
            "call chains follow frame pointers",
            "call chains come from frame pointers, since the link is a serial one; --call-graph "
            "dwarf gives whole ones, at a lower -F");
    return true;
}

static void say_how_chains_ended(const struct record_job *job, unsigned vm)
{
    const struct chain_counts *chains = &job->vms[vm].guest->chains;
    const struct {
        uint64_t count;
        const char *cause;
    } ends[] = {
        {chains->without_stack, "a buffer had no room for their stacks; lower the rate or raise "
                                "--buffer"},
        {chains->out_of_stack,
         "their stacks were deeper than the copy; see --call-graph dwarf,SIZE"},
        {chains->lost, "some code has neither frame pointers nor a file with unwind tables; see "
                       "--symfs"},
    };

    for (size_t i = 0; i < ARRAY_SIZE(ends); i++)
        if (ends[i].count * 100 > chains->all * NOTABLE_PERCENT)
            say_remark("%lu%% of the call chains in vm %s end early, since %s",
                       ends[i].count * 100 / chains->all, job->session.info->vms[vm].name,
                       ends[i].cause);
}

void record_finish_guests(struct record_job *job)
{
    bool has_threads = false;

    for (unsigned vm = 0; vm < MAX_VMS; vm++) {
        const struct linux_guest *guest = job->vms[vm].guest;

        if (!guest)
            continue;
        if (guest->kernel_differs)
            say_remark(
                "vm %s has run another kernel than %s, so its processes were not seen; --symbols "
                "takes the right one",
                job->session.info->vms[vm].name, kernel_path(guest->kernel));
        say_how_chains_ended(job, vm);
        has_threads |= g_hash_table_size(guest->threads) > 0;
    }
    if (job->options.pids && !job->sample_count)
        say_remark(
            "no process that -p names was sampled; --per-process without -p shows those that are");
    else if (job->options.tids && !job->sample_count)
        say_remark("no thread that -t names was sampled; 'perf report --sort pid' without -t shows "
                   "those that are");
    else if (has_threads && !job->options.per_process)
        say_usual(
            "--per-process would name the processes",
            "perf's Command column has the VM's name; with --per-process it has each process's");
}
