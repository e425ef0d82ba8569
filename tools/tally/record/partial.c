/*
 * FILE.partial, a perf.data of the samples so far, for when tally is killed or the disk is full.
 * Each batch gets the names that are known when it comes. The final file is made anew from the
 * spool, since by then there are more: a JIT's map, for one, is fetched only at the end.
 */
#include <errno.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cli/clock.h"
#include "cli/notes.h"
#include "record.h"

#define CHECKPOINT_MS      SECOND_MS
#define CHECKPOINT_SAMPLES 16384
#define MENTION_AFTER_MS   (10 * SECOND_MS)

/* Half of the IDs above PERF_HOST_PID. The rest are for the processes' threads. */
#define MAX_PROCESSES ((PERF_IDS_PER_VM - PERF_HOST_PID) / 2)

/* A file that is being written is locked. */
static void mention_if_left_over(const char *path)
{
    int file = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);

    if (file < 0)
        return;
    if (flock(file, LOCK_SH | LOCK_NB) == 0)
        say("%s is left from a recording that did not end; 'perf report -i %s' reads it", path,
            path);
    close(file);
}

static int compare_spaces(const void *a, const void *b, void *unused)
{
    (void)unused;
    return space_compare(a, b);
}

/* It never takes the place of an earlier one. */
static bool open_partial(struct record_job *job)
{
    struct partial *partial = &job->partial;
    char *path = g_strconcat(job->options.path, PERF_PARTIAL_SUFFIX, NULL);
    int file;

    for (unsigned number = 2;
         (file = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, S_IRUSR | S_IWUSR)) < 0 &&
         errno == EEXIST;
         number++) {
        mention_if_left_over(path);
        g_free(path);
        path = g_strdup_printf("%s" PERF_PARTIAL_SUFFIX ".%u", job->options.path, number);
    }
    if (file < 0) {
        g_free(path);
        return false;
    }
    flock(file, LOCK_EX);
    partial->path = path;
    need_memory((partial->file = fdopen(file, "w")));
    partial->exporter = exporter_open(job, partial->file, MAX_PROCESSES);
    partial->numbers = g_tree_new_full(compare_spaces, NULL, g_free, NULL);
    return true;
}

/* Each batch has a layout of its own, but an address space should keep its ID. */
static void number_by_space(GTree *numbers, const GPtrArray *processes)
{
    for (unsigned i = 0; i < processes->len; i++) {
        struct process *process = processes->pdata[i];
        void *number;

        if (!g_tree_lookup_extended(numbers, &process->space, NULL, &number)) {
            number = GINT_TO_POINTER(g_tree_nnodes(numbers) % MAX_PROCESSES);
            g_tree_insert(numbers, g_memdup2(&process->space, sizeof(process->space)), number);
        }
        process->number = GPOINTER_TO_UINT(number);
    }
}

static bool add_batch(struct record_job *job)
{
    struct partial *partial = &job->partial;
    g_autoptr(GArray) candidates = NULL;
    struct layout layout;
    struct stat facts;

    record_prepare_names(job);
    candidates = g_array_copy(job->candidates); /* whose uses only the final layout counts */
    layout = layout_begin(candidates);
    record_filter(job);
    samples_sort_by_time(&job->samples);
    layout_add(&layout, &job->samples);
    layout_finish(&layout);
    number_by_space(partial->numbers, layout.processes);
    record_keep_binaries(job);
    exporter_add_batch(partial->exporter);
    layout_release(&layout);
    if (!exporter_commit(partial->exporter))
        return false;
    partial->samples += job->samples.list->len;
    if (fstat(fileno(partial->file), &facts) == 0)
        partial->bytes = (uint64_t)facts.st_size;
    return true;
}

bool record_checkpoint(struct record_job *job)
{
    g_autofree char *stand_in = g_build_filename(g_get_tmp_dir(), "tally", NULL);
    bool is_piped = record_goes_to_pipe(&job->options);

    if (job->cannot_write || !job->samples.list->len)
        return !job->cannot_write;
    /* A pipe has no file to put anything beside. */
    job->spool.beside = is_piped ? g_intern_string(stand_in) : job->options.path;
    job->cannot_write =
        !spool_add(&job->spool, &job->samples) ||
        (!is_piped && ((!job->partial.path && !open_partial(job)) || !add_batch(job)));
    if (job->cannot_write) {
        say("cannot write %s: %s", job->spool.beside, strerror(errno));
        job->session.cut_short = STATUS_MACHINE_FAILED;
    }
    samples_clear(&job->samples);
    return !job->cannot_write;
}

bool record_checkpoint_if_due(void *context)
{
    struct record_job *job = context;
    struct partial *partial = &job->partial;
    uint64_t now = clock_ms();

    partial->began_at = partial->began_at ?: now;
    if (now < MAX(partial->began_at, partial->written_at) + CHECKPOINT_MS &&
        job->samples.list->len < CHECKPOINT_SAMPLES)
        return true;
    partial->written_at = now;
    if (!record_checkpoint(job))
        return false;
    if (partial->path && !partial->was_mentioned && now >= partial->began_at + MENTION_AFTER_MS) {
        say_remark("if tally is killed, 'perf report -i %s' reads the samples so far",
                   partial->path);
        partial->was_mentioned = true;
    }
    return true;
}

void record_close_partial(struct record_job *job, bool is_saved)
{
    struct partial *partial = &job->partial;

    spool_close(&job->spool);
    if (!partial->path)
        return;
    if (is_saved || !partial->samples)
        unlink(partial->path);
    else
        say("the first %lu samples are kept; 'perf report -i %s' reads them", partial->samples,
            partial->path);
    exporter_free(partial->exporter);
    g_tree_unref(partial->numbers);
    fclose(partial->file);
    g_clear_pointer(&partial->path, g_free);
}
