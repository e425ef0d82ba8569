/* What a trace knows of its guests: their tasks, and the names of their code. */
#include <string.h>

#include "linux/task_name.h"
#include "trace.h"

static bool is_traced(const struct trace_job *job, unsigned vm)
{
    const struct tally_vm *it = &job->session.info->vms[vm];

    for (unsigned i = 0; choice_has_vm(&job->session.choice, vm) && i < it->vcpu_count; i++)
        if (!job->session.choice.core_list || job->session.choice.cores[it->cores[i]])
            return true;
    return false;
}

/* Those that the output will show. */
static unsigned shown_fields(const struct trace_options *options)
{
    unsigned fields = 0;

    for_each_bit (point, options->points) {
        struct view view = trace_view_of(options, point);

        if (options->aggregated)
            fields |= BIT(view.keys[0]) | BIT(view.keys[1]);
        else if (point != TALLY_POINT_TLB)
            fields |= tally_point_fields(point) | TALLY_TASK_FIELDS;
    }
    return fields;
}

static bool add_script(struct trace_job *job, unsigned vm)
{
    struct traced_guest *guest = &job->guests[vm];

    if (!guest->found->kernel) {
        guest->why_no_tasks = guest->found->why_not;
        return true;
    }
    if (!tally_runs_scripts(job->session.tally)) {
        text_fail(&guest->why_no_tasks, "the target's hypervisor is too old");
        return true;
    }
    guest->scripts = linux_scripts_create(guest->found->kernel, NULL, &guest->why_no_tasks);
    return !guest->scripts ||
           tally_stream_add_script(job->reader.stream, vm, linux_script(guest->scripts));
}

bool trace_meet_guests(struct trace_job *job)
{
    const struct tally_info *info = job->session.info;
    unsigned fields = shown_fields(&job->options);
    bool needs_tasks = job->options.pids || (job->options.aggregated && fields & TALLY_TASK_FIELDS);
    const char *why_not = "no VM is traced";

    job->kernels.skips_initrds = true;
    if (!(fields & (TALLY_TASK_FIELDS | TALLY_HAS(RIP) | TALLY_HAS(VECTOR))) && !needs_tasks)
        return true;
    for (unsigned vm = 0; vm < info->vm_count; vm++) {
        struct traced_guest *guest = &job->guests[vm];

        if (!is_traced(job, vm))
            continue;
        guest->found = kernels_find(&job->kernels, &job->session, vm);
        guest->ended_runs = info->vms[vm].starts - (info->vms[vm].state != TALLY_VM_OFF);
        if (fields & TALLY_TASK_FIELDS && !session_check(&job->session, add_script(job, vm)))
            return false;
        needs_tasks &= !guest->scripts;
        why_not = guest->why_no_tasks.chars;
    }
    return session_check(
        &job->session, !needs_tasks || tally_fail(TALLY_ERROR_INVALID,
                                                  "the trace can have no processes: %s", why_not));
}

/* Each boot puts Linux somewhere else, and only the last place can be asked for. */
static void open_names(struct trace_job *job, unsigned vm, bool machine_answers)
{
    struct traced_guest *guest = &job->guests[vm];
    struct tally *tally = job->session.tally;
    const struct tally_vm *it = &job->session.info->vms[vm];
    bool has_registers = guest->found->kernel && machine_answers && it->vcpu_count &&
                         it->starts - guest->ended_runs == 1 &&
                         tally_vm_show_registers(tally, it->name);

    code_names_open(&guest->names, guest->found, has_registers ? tally_vm_output(tally) : NULL);
}

void trace_name_guests(struct trace_job *job, bool machine_answers)
{
    bool shows_code = shown_fields(&job->options) & TALLY_HAS(RIP), has_linux = false;

    machine_answers = machine_answers && tally_refresh(job->session.tally);
    for (unsigned vm = 0; vm < job->session.info->vm_count; vm++) {
        const struct traced_guest *guest = &job->guests[vm];
        const char *name = job->session.info->vms[vm].name;

        if (!guest->found || job->session.info->vms[vm].starts == guest->ended_runs)
            continue;
        if (shows_code)
            open_names(job, vm, machine_answers);
        if (guest->found->kernel && guest->why_no_tasks.length)
            trace_note(job, false, "The records of vm %s have no processes: %s.", name,
                       guest->why_no_tasks.chars);
        if (guest->names.why_not.length)
            trace_note(job, false, "The addresses of vm %s have no names: %s.", name,
                       guest->names.why_not.chars);
        has_linux |= guest->names.kernel != NULL;
    }
    if (job->options.aggregated && shows_code && !trace_only_guest(job) &&
        !(shown_fields(&job->options) & TALLY_HAS(VM)))
        trace_note(job, false,
                   "Addresses of several VMs have no names; --vm or --by rip,vm adds them.");
    else if (has_linux)
        trace_note(job, false,
                   "Addresses in programs and modules have no names; `tally record` has them.");
}

const struct traced_guest *trace_only_guest(const struct trace_job *job)
{
    const struct traced_guest *only = NULL;

    for (const struct traced_guest *guest = job->guests; guest < job->guests + MAX_VMS; guest++) {
        if (guest->found && only)
            return NULL;
        only = guest->found ? guest : only;
    }
    return only;
}

/* Linux keeps the first 15 bytes of a name. */
bool trace_wants(const struct trace_options *options, const struct tally_trace_record *event)
{
    char comm[COMM_BYTES + 1] = "";

    if (!options->pids)
        return true;
    if (!trace_has_task(event))
        return false;
    memcpy(comm, &event->fields[TALLY_FIELD_COMM], COMM_BYTES);
    return task_is_among(options->pids, event->fields[TALLY_FIELD_PID], comm);
}

void trace_release_guests(struct trace_job *job)
{
    for (struct traced_guest *guest = job->guests; guest < job->guests + MAX_VMS; guest++) {
        code_names_close(&guest->names);
        if (guest->scripts)
            linux_scripts_free(guest->scripts);
    }
    kernels_release(&job->kernels);
}
