/* A recording in several files, for --switch-output, and the names that have the time in them. */
#include <signal.h>
#include <unistd.h>

#include "cli/clock.h"
#include "record.h"

#define US_PER_HUNDREDTH 10000

static volatile sig_atomic_t was_asked;

static void note_request(int number)
{
    (void)number;
    was_asked = true;
}

void record_begin_parts(struct record_job *job)
{
    job->part.began_at = clock_ms();
    if (job->options.switches_on_signal)
        sigaction(SIGUSR2, &(struct sigaction){.sa_handler = note_request, .sa_flags = SA_RESTART},
                  NULL);
}

/* A request is forgotten before its part is written, so that one that comes meanwhile counts. */
bool record_part_is_due(const struct record_job *job)
{
    const struct record_options *options = &job->options;

    if (was_asked) {
        was_asked = false;
        return true;
    }
    return (options->switch_bytes && job->part.bytes >= options->switch_bytes) ||
           (options->switch_ms && clock_ms() >= job->part.began_at + options->switch_ms);
}

/* As in perf, the time ends in hundredths of a second. */
const char *record_name_part(struct record_job *job)
{
    while (job->options.stamps_name) {
        g_autoptr(GDateTime) now = g_date_time_new_now_local();
        g_autofree char *seconds = g_date_time_format(now, "%Y%m%d%H%M%S");
        char *path = g_strdup_printf("%s.%s%02d", job->options.path, seconds,
                                     g_date_time_get_microsecond(now) / US_PER_HUNDREDTH);

        if (access(path, F_OK)) {
            g_queue_push_tail(&job->part.paths, path);
            return path;
        }
        g_free(path);
        g_usleep(US_PER_HUNDREDTH);
    }
    return job->options.path;
}

void record_limit_parts(struct record_job *job)
{
    while (job->options.max_files && job->part.paths.length > job->options.max_files) {
        g_autofree char *oldest = g_queue_pop_head(&job->part.paths);

        unlink(oldest);
    }
}

void record_begin_next_part(struct record_job *job)
{
    record_close_partial(job, true);
    layout_release(&job->layout);
    samples_clear(&job->samples);
    job->partial = (struct partial){.was_mentioned = true};
    job->sample_count = job->throttled_count = job->part.bytes = 0;
    job->part.lost = job->reader.info->lost;
    job->part.began_at = clock_ms();
}
