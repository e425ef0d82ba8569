#include "stat/stat.h"

#include <unistd.h>

#include "cli/clock.h"
#include "cli/notes.h"
#include "command.h"
#include "session/results.h"

#define FETCH_TASKS_MS (2 * SECOND_MS)
#define CLEAR_SCREEN   "\033[H\033[2J"

static bool open_counters(struct stat_job *job)
{
    const struct stat_options *options = &job->options;

    return counter_set_open(&job->counters, &job->session, options->events,
                            (session_uses_regions(&job->session) ? TALLY_SET_REGIONS : 0) |
                                (options->per_reason ? TALLY_SET_EXIT_TIMES : 0) |
                                (options->gated ? TALLY_SET_GATED : 0) | options->set_flags) &&
           (!processes_are_wanted(&job->processes) ||
            processes_attach(&job->processes, &job->counters));
}

static const struct tally_reading *read_delta(struct stat_job *job)
{
    const struct tally_reading *delta = counter_set_read(&job->counters, stat_read_flags(job));

    if (!delta || !working_sets_read(&job->working_sets, &job->session))
        return NULL;
    if (!job->options.interval_ms && !stat_is_switched(job))
        counter_set_time_program(&job->counters, delta);
    job->from_tsc = job->to_tsc;
    job->to_tsc += reading_elapsed_tsc(delta);
    /* A reading leaves out the time for which the counters were off. */
    if (job->counting.began_tsc) {
        if (!session_check(&job->session, tally_refresh(job->session.tally)))
            return NULL;
        job->to_tsc = job->session.info->tsc - job->counting.began_tsc;
    }
    for (unsigned i = 0; i < delta->vcpu_count; i++)
        job->has_activity |= delta->vcpus[i].entries > 0;
    return delta;
}

/* `tasks` is NULL unless processes are wanted. */
static void take_reading(struct stat_job *job, const struct tally_reading *reading,
                         const GPtrArray *tasks)
{
    for (unsigned i = 0; i < job->section_count; i++)
        job->sections[i].sheet.is_off = !job->counting.was_on;
    if (tasks)
        stat_take_tasks(job, reading, tasks);
    else if (job->options.json)
        stat_print_json(job, reading);
    for (unsigned i = 0; !tasks && i < job->section_count; i++) {
        sheet_add(&job->sections[i].sheet, reading);
        stat_add_metrics(job, &job->sections[i], reading, reading->vcpus, reading->vcpu_count);
    }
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
        if (!job->taken++ && !job->options.appends)
            results_replace(job->out);
        if (job->options.clears_screen && job->options.interval_ms && stat_prints_tables(job))
            fputs(CLEAR_SCREEN, job->out);
        working_sets_keep(&job->working_sets);
        take_reading(job, delta, tasks);
        if (tasks && job->summary.tasks)
            processes_keep(job->summary.tasks, tasks, delta->event_count);
    }
    job->summary.was_on |= job->counting.was_on;
    job->caveats.was_ever_on |= job->counting.was_on;
    job->counting.was_on = job->counting.is_on;
    return delta;
}

static bool print_sections(struct stat_job *job)
{
    for (unsigned i = 0; i < job->section_count && job->sections[i].sheet.runs; i++) {
        const struct series *elapsed = stat_elapsed_tsc(job, &job->sections[i].sheet);

        job->sections[i].sheet.elapsed_ns =
            elapsed ? ticks_to_ns(job->session.info, (double)elapsed->mean) : 0;
        stat_gather_caveats(job, &job->sections[i].sheet);
        stat_gather_metric_notes(job, &job->sections[i]);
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
        enum session_wake wake = stat_switch_wait(job, MIN(due, fetch_at));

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

static bool print_summary(struct stat_job *job)
{
    struct stat_summary *summary = &job->summary;
    const struct tally_reading *start = summary->start;
    struct tally_reading *whole = start ? tally_reading_between(start, job->counters.total) : NULL;
    unsigned interval_ms = job->options.interval_ms;
    bool worked;

    if (!session_check(&job->session, whole || !start))
        return false;
    job->options.interval_ms = 0;
    job->counting.was_on = summary->was_on;
    summary->is_shown = true;
    take_reading(job, whole ?: job->counters.total, summary->tasks);
    worked = print_sections(job);
    summary->is_shown = summary->was_on = job->counting.was_on = false;
    job->options.interval_ms = interval_ms;
    tally_reading_free(whole);
    return worked;
}

/* The first --pre has come before the session, since it may make the files that the guest needs. */
static bool begin_run(struct stat_job *job)
{
    struct session *session = &job->session;
    bool restarts = job->run > 1 ||
                    (job->options.runs && !session_has_own_vms(session) && !session->local.words);

    if (job->run > 1 && !local_command_run_hook(session, "--pre", job->options.pre))
        return false;
    if (job->options.syncs)
        sync();
    if (!working_sets_read(&job->working_sets, session) || !stat_restart_summary(job) ||
        !stat_switch_prepare(job) ||
        !(restarts ? session_restart(session) : session_start(session)))
        return false;
    stat_switch_begin(job);
    return true;
}

/* Returns whether the VMs ran to their end. */
static bool count_run(struct stat_job *job)
{
    const struct stat_options *options = &job->options;
    struct session *session = &job->session;
    enum session_wake wake = begin_run(job) ? follow_run(job) : SESSION_FAILED;

    if (wake == SESSION_FAILED || (wake != SESSION_TIME && !stat_switch(job, false)))
        return false;
    if (wake == SESSION_CUT_SHORT && options->runs) {
        if (!options->repeats_for_ever)
            say("run %u of %u was cut short%s", job->run, options->runs,
                job->taken && !options->interval_ms ? ", and is left out" : "");
        session->status = session->cut_short;
        if (job->taken && !options->interval_ms)
            return false;
    }
    if (wake != SESSION_TIME && !take_delta(job, true))
        return false;
    if (wake == SESSION_STOPPED && options->lists_runs)
        stat_note_run(job);
    if ((options->interval_ms || options->repeats_for_ever) && !print_sections(job))
        return false;
    if (options->repeats_for_ever)
        session->program.elapsed_tsc = (struct series){0};
    return (!options->summary || print_summary(job)) &&
           local_command_run_hook(session, "--post", options->post) && wake == SESSION_STOPPED &&
           !job->was_stopped;
}

static void count(struct stat_job *job)
{
    unsigned runs = job->options.repeats_for_ever ? UINT_MAX : MAX(job->options.runs, 1);

    if (job->options.runs && !session_has_own_vms(&job->session) &&
        !session_stop_for_restart(&job->session))
        return;
    stat_make_sections(job);
    for (job->run = 1; count_run(job) && stat_compare_goes_on(job) && job->run < runs; job->run++)
        continue;
    if (stat_compares(job)) {
        stat_compare_end(job);
    } else if (job->taken && print_sections(job)) {
        stat_print_runs(job);
        stat_print_notes(job);
        results_flush(&job->session, job->out);
    }
}

/* As in perf, -q shows no counts either. They still go to a file that was asked for. */
static FILE *open_output(struct stat_job *job)
{
    const struct stat_options *options = &job->options;
    bool is_silent = verbosity == VERBOSITY_QUIET && !options->log && !stat_compares(job);

    return results_open(&job->session,
                        options->path
                            ?: is_silent ? "/dev/null"
                                         : NULL,
                        options->log ?: stderr);
}

static int stat_main(int argc, char **argv)
{
    static struct stat_job job = {.control = CONTROL_INIT};

    stat_parse(&job, argc, argv);
    job.session.repeats = job.options.runs > 1 || job.options.repeats_for_ever;
    job.out = open_output(&job);
    if (!job.out)
        return STATUS_BAD_INPUT;
    if (local_command_run_hook(&job.session, "--pre", job.options.pre) &&
        session_open(&job.session) && stat_group_cores(&job) && stat_open_metrics(&job) &&
        open_counters(&job) && stat_compare_begin(&job))
        count(&job);
    tally_reading_free(job.summary.start);
    counter_set_close(&job.counters);
    processes_release(&job.processes);
    return session_close(&job.session);
}

const struct command stat_command = {"stat", "count events, for guests and for the hypervisor",
                                     stat_main};
