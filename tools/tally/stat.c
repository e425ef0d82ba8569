#include "stat/stat.h"

#include "cli/clock.h"
#include "command.h"
#include "session/results.h"

#define FETCH_TASKS_MS (2 * SECOND_MS)

static bool open_counters(struct stat_job *job)
{
    const struct stat_options *options = &job->options;

    return counter_set_open(&job->counters, &job->session, options->events,
                            (session_uses_regions(&job->session) ? TALLY_SET_REGIONS : 0) |
                                (options->per_reason ? TALLY_SET_EXIT_TIMES : 0) |
                                (options->gated ? TALLY_SET_GATED : 0)) &&
           (!processes_are_wanted(&job->processes) ||
            processes_attach(&job->processes, &job->counters));
}

static const struct tally_reading *read_delta(struct stat_job *job)
{
    const struct tally_reading *delta =
        counter_set_read(&job->counters, job->options.per_reason ? TALLY_READ_EXIT_TIMES : 0);

    if (!delta || !working_sets_read(&job->working_sets, &job->session))
        return NULL;
    if (!job->options.interval_ms)
        counter_set_time_program(&job->counters, delta);
    job->from_tsc = job->to_tsc;
    job->to_tsc += reading_elapsed_tsc(delta);
    for (unsigned i = 0; i < delta->vcpu_count; i++)
        job->has_activity |= delta->vcpus[i].entries > 0;
    return delta;
}

static bool take_delta(struct stat_job *job, bool is_last)
{
    const struct tally_reading *delta = read_delta(job);
    g_autoptr(GPtrArray) tasks = NULL;

    if (delta && processes_are_wanted(&job->processes) &&
        !(tasks = processes_read(&job->processes)))
        return false;
    /* The intervals in which a PROGRAM's guest is still booting would all be empty. */
    if (delta && (is_last || job->has_activity || !job->session.target.arguments)) {
        plain_finish(&job->session.output);
        plain_finish(&job->session.errors);
        if (!job->taken++)
            results_replace(job->out);
        working_sets_keep(&job->working_sets);
        if (tasks)
            stat_take_tasks(job, delta, tasks);
        else if (job->options.json)
            stat_print_json(job, delta);
        for (unsigned i = 0; !tasks && i < job->section_count; i++)
            sheet_add(&job->sections[i].sheet, delta);
    }
    return delta;
}

static bool print_sections(struct stat_job *job)
{
    for (unsigned i = 0; i < job->section_count && job->sections[i].sheet.runs; i++) {
        stat_gather_caveats(job, &job->sections[i].sheet);
        if (stat_prints_tables(job))
            stat_print_table(job, &job->sections[i]);
        else if (job->options.separator && !processes_are_listed(&job->processes))
            stat_print_csv(job, &job->sections[i]);
    }
    stat_print_tasks(job);
    if (job->options.separator)
        stat_print_csv_working_sets(job);
    if (stat_prints_tables(job))
        working_sets_print(&job->working_sets, job->session.info, job->out);
    working_sets_forget(&job->working_sets);
    stat_make_sections(job);
    return results_flush(&job->session, job->out);
}

/* The hypervisor has room for only so many tasks. */
static enum session_wake wait_until(struct stat_job *job, uint64_t due)
{
    for (;;) {
        uint64_t fetch_at =
            processes_are_wanted(&job->processes) ? clock_ms() + FETCH_TASKS_MS : NEVER;
        enum session_wake wake = session_wait(&job->session, -1, MIN(due, fetch_at));

        if (wake != SESSION_TIME || due <= fetch_at)
            return wake;
        if (!processes_fetch(&job->processes))
            return SESSION_FAILED;
    }
}

/* Returns SESSION_TIME once --interval-count is reached. */
static enum session_wake follow_run(struct stat_job *job)
{
    const struct stat_options *options = &job->options;
    uint64_t due = options->interval_ms ? clock_ms() + options->interval_ms : NEVER;
    enum session_wake wake;

    while ((wake = wait_until(job, due)) == SESSION_TIME) {
        if (!take_delta(job, false) || !print_sections(job))
            return SESSION_FAILED;
        if (options->interval_count && job->taken == options->interval_count)
            break;
        due = MAX(due + options->interval_ms, clock_ms() + 1);
    }
    return wake;
}

/* Returns whether the VMs ran to their end. */
static bool count_run(struct stat_job *job)
{
    struct session *session = &job->session;
    bool restarts = job->run > 1 || (job->options.runs && !session_has_own_vms(session));
    enum session_wake wake;

    if (!working_sets_read(&job->working_sets, session) || !counter_set_start(&job->counters) ||
        !(restarts ? session_restart(session) : session_start(session)))
        return false;
    wake = follow_run(job);
    if (wake == SESSION_FAILED || wake == SESSION_TIME || !counter_set_stop(&job->counters))
        return false;
    if (wake == SESSION_CUT_SHORT && job->options.runs) {
        say("run %u of %u was cut short%s", job->run, job->options.runs,
            job->taken ? ", and is left out" : "");
        session->status = session->cut_short;
        if (job->taken)
            return false;
    }
    return take_delta(job, true) && wake == SESSION_STOPPED;
}

static void count(struct stat_job *job)
{
    unsigned runs = MAX(job->options.runs, 1);

    if (job->options.runs && !session_has_own_vms(&job->session) &&
        !session_stop_for_restart(&job->session))
        return;
    stat_make_sections(job);
    for (job->run = 1; count_run(job) && stat_compare_goes_on(job) && job->run < runs; job->run++)
        continue;
    if (stat_compares(job)) {
        stat_compare_end(job);
    } else if (job->taken && print_sections(job)) {
        stat_print_notes(job);
        results_flush(&job->session, job->out);
    }
}

static int stat_main(int argc, char **argv)
{
    static struct stat_job job;

    stat_parse(&job, argc, argv);
    job.session.repeats = job.options.runs > 1;
    job.out = results_open(&job.session, job.options.path, stderr);
    if (!job.out)
        return STATUS_BAD_INPUT;
    if (session_open(&job.session) && open_counters(&job) && stat_compare_begin(&job))
        count(&job);
    counter_set_close(&job.counters);
    processes_release(&job.processes);
    return session_close(&job.session);
}

const struct command stat_command = {"stat", "count events, for guests and for the hypervisor",
                                     stat_main};
