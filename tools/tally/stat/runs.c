/* `tally stat --table`: how long each run took. */
#include <math.h>

#include "stat.h"

#define BAR "####################"

void stat_note_run(struct stat_job *job)
{
    double seconds = job->session.target.arguments
                         ? (double)job->session.program.last_elapsed_ns / 1e9
                         : stat_seconds(job, job->to_tsc - job->from_tsc);

    job->run_seconds = job->run_seconds ?: g_array_new(false, false, sizeof(double));
    g_array_append_val(job->run_seconds, seconds);
}

/* The bar shows how far a run is from the mean, and is whole at half of that. */
void stat_print_runs(const struct stat_job *job)
{
    unsigned count = job->run_seconds ? job->run_seconds->len : 0;
    const double *seconds = count ? (const double *)job->run_seconds->data : NULL;
    double mean = 0;

    for (unsigned i = 0; i < count; i++)
        mean += seconds[i] / count;
    if (count)
        fprintf(job->out, "\n  %5s %15s %15s\n", "run", "seconds elapsed", "from the mean");
    for (unsigned i = 0; i < count; i++) {
        double share = mean > 0 ? MIN(2 * fabs(seconds[i] - mean) / mean, 1) : 0;

        fprintf(job->out, "  %5u %15.6f %+15.6f  #%.*s\n", i + 1, seconds[i], seconds[i] - mean,
                (int)(share * (double)strlen(BAR)), BAR);
    }
}
