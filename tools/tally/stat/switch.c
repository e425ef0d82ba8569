/* Turns the counters on and off, as --delay and --control say. */
#include "cli/clock.h"
#include "stat.h"

#define LOOK_FOR_PROGRAM_MS 20

bool stat_switch(struct stat_job *job, bool on)
{
    struct stat_switch *counting = &job->counting;

    counting->on_at = NEVER;
    counting->was_on |= on;
    if (on == counting->is_on)
        return true;
    counting->is_on = on;
    return (on ? counter_set_start : counter_set_stop)(&job->counters);
}

bool stat_restart_summary(struct stat_job *job)
{
    struct stat_summary *summary = &job->summary;

    if (!job->options.summary)
        return true;
    if (summary->tasks)
        g_ptr_array_set_size(summary->tasks, 0);
    else if (processes_are_wanted(&job->processes))
        summary->tasks = g_ptr_array_new_with_free_func(g_free);
    if (!job->counters.total)
        return true;
    tally_reading_free(summary->start);
    summary->start = tally_set_read(job->counters.set, stat_read_flags(job));
    return session_check(&job->session, summary->start);
}

/* What has been counted so far is no part of the results. */
static bool switch_off_and_discard(struct stat_job *job)
{
    if (!stat_switch(job, false) || !counter_set_read(&job->counters, stat_read_flags(job)))
        return false;
    if (processes_are_wanted(&job->processes)) {
        g_autoptr(GPtrArray) tasks = processes_read(&job->processes);

        if (!tasks)
            return false;
    }
    job->counting.was_on = job->counting.awaits_program = false;
    return stat_restart_summary(job);
}

/* The counters are always started first, so that what cannot be counted shows before the run. */
bool stat_switch_prepare(struct stat_job *job)
{
    struct session *session = &job->session;

    if (stat_is_switched(job) && !job->counting.began_tsc) {
        if (!session_check(session, tally_refresh(session->tally)))
            return false;
        job->counting.began_tsc = session->info->tsc;
    }
    if (!stat_switch(job, true))
        return false;
    job->counting.awaits_program = job->control.range_count && session->target.arguments;
    return !control_is_delayed(&job->control) || job->counting.awaits_program ||
           switch_off_and_discard(job);
}

void stat_switch_begin(struct stat_job *job)
{
    if (job->control.range_count && !job->counting.awaits_program)
        job->counting.on_at = clock_ms() + job->control.ranges->from_ms;
}

/* Only a PROGRAM's own run is counted, so the first counts show that it has begun. */
static bool look_for_program(struct stat_job *job)
{
    const struct tally_reading *step = counter_set_read(&job->counters, stat_read_flags(job));
    bool has_begun = false;

    for (unsigned i = 0; step && i < step->vcpu_count; i++)
        has_begun |= step->vcpus[i].entries || step->vcpus[i].guest_tsc;
    if (!step || !has_begun)
        return step;
    if (!switch_off_and_discard(job))
        return false;
    stat_switch_begin(job);
    return true;
}

static bool obey(struct stat_job *job)
{
    enum control_command command = control_read(&job->control);

    if (command == CONTROL_ENABLE || command == CONTROL_DISABLE)
        if ((job->counting.awaits_program && !switch_off_and_discard(job)) ||
            !stat_switch(job, command == CONTROL_ENABLE))
            return false;
    job->was_stopped |= command == CONTROL_STOP;
    if (command != CONTROL_NONE)
        control_answer(&job->control);
    return true;
}

enum session_wake stat_switch_wait(struct stat_job *job, uint64_t until)
{
    struct stat_switch *counting = &job->counting;

    while (!job->was_stopped) {
        uint64_t due = counting->awaits_program ? clock_ms() + LOOK_FOR_PROGRAM_MS
                                                : MIN(until, counting->on_at);
        enum session_wake wake = session_wait(&job->session, job->control.commands, due);
        bool worked;

        if (wake == SESSION_FILE)
            worked = obey(job);
        else if (wake == SESSION_TIME && counting->awaits_program)
            worked = look_for_program(job);
        else if (wake == SESSION_TIME && due == counting->on_at)
            worked = stat_switch(job, true);
        else if (wake != SESSION_FAILED && counting->awaits_program)
            return switch_off_and_discard(job) ? wake : SESSION_FAILED;
        else
            return wake;
        if (!worked)
            return SESSION_FAILED;
    }
    return !counting->awaits_program || switch_off_and_discard(job) ? SESSION_STOPPED
                                                                    : SESSION_FAILED;
}
