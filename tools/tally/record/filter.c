/* Which samples a recording keeps, and how much of their call chains. */
#include "cli/notes.h"
#include "linux/task_name.h"
#include "record.h"

/* What perf_write_sample() makes of it. */
static uint64_t bytes_in_file(const struct record_job *job, const struct taken_sample *sample)
{
    return sizeof(struct perf_event_header) + sizeof(struct perf_sample) +
           (job->options.call_graph ? (2 + MAX(sample->depth, 1)) * sizeof(uint64_t) : 0);
}

static bool is_in_time(const struct record_job *job, const struct taken_sample *sample)
{
    const struct control *control = &job->reader.control;
    uint64_t ms = (sample->tsc - MIN(job->delay_tsc, sample->tsc)) / job->session.info->tsc_khz;
    bool is_within = !control->range_count;

    for (unsigned i = 0; i < control->range_count; i++)
        is_within |= ms >= control->ranges[i].from_ms && ms < control->ranges[i].to_ms;
    return is_within && stream_reader_was_enabled(&job->reader, sample->tsc);
}

static bool is_chosen(const struct record_options *options, const struct guest_thread *thread)
{
    const struct guest_process *process = thread->process;

    /* A PROGRAM is the only child of its guest's init. */
    if (options->chooses_program)
        return process->parent && process->parent->pid == 1;
    return (options->skips_children ? process->is_named : guest_process_is_chosen(process)) ||
           (options->tids && task_is_in_list(options->tids, thread->tid, thread->comm));
}

static bool is_wanted(const struct record_options *options, const struct taken_sample *sample)
{
    return !record_chooses_processes(options) ||
           (sample->thread && is_chosen(options, sample->thread));
}

/* A PROGRAM is sampled only while it runs, so its first sample stands for its start. */
void record_admit_sample(struct record_job *job)
{
    const struct record_options *options = &job->options;
    const struct taken_sample *sample = samples_at(&job->samples, job->samples.list->len - 1);

    if (!job->delay_tsc)
        job->delay_tsc = job->session.target.arguments ? sample->tsc : job->reader.info->start_tsc;
    if (options->keeps_nothing || !is_in_time(job, sample) ||
        (options->max_bytes && job->reader.is_done && job->part.bytes >= options->max_bytes)) {
        samples_drop_last(&job->samples);
        return;
    }
    if (is_wanted(options, sample))
        job->part.bytes += bytes_in_file(job, sample);
    if (options->max_bytes && job->part.bytes >= options->max_bytes) {
        say_remark("the samples have reached --max-size, so the recording ends");
        job->reader.is_done = true;
    }
}

/* Only a Linux guest's chains go on from the kernel into a process. */
static unsigned count_kernel_frames(const struct samples *samples,
                                    const struct taken_sample *sample)
{
    const uint64_t *addresses = samples_addresses(samples, sample);
    unsigned count = 0;

    if (!sample->thread || sample_is_in_host(sample))
        return sample->place == TALLY_IN_GUEST_USER ? 0 : sample->depth;
    while (count < sample->depth && (int64_t)addresses[count] < 0)
        count++;
    return count;
}

/* The sample's own address always stays. */
static void trim_chain(struct record_job *job, struct taken_sample *sample)
{
    const struct record_options *options = &job->options;
    struct samples *samples = &job->samples;
    unsigned callers = MAX(count_kernel_frames(samples, sample), 1) - 1; /* in the kernel */

    if (options->drops_user_frames)
        sample->depth = (uint16_t)MIN(sample->depth, 1 + callers);
    if (options->drops_kernel_frames && callers) {
        size_t from = sample->first_address, to = from + callers;

        g_array_index(samples->addresses, uint64_t, to) = *samples_addresses(samples, sample);
        samples->regions->pdata[to] = samples->regions->pdata[from];
        sample->first_address = to;
        sample->depth = (uint16_t)(sample->depth - callers);
    }
    if (options->max_frames)
        sample->depth = (uint16_t)MIN(sample->depth, options->max_frames);
}

void record_filter(struct record_job *job)
{
    struct samples *samples = &job->samples;
    unsigned kept = 0;

    for (unsigned i = 0; i < samples->list->len; i++) {
        if (!is_wanted(&job->options, samples_at(samples, i)))
            continue;
        *samples_at(samples, kept) = *samples_at(samples, i);
        trim_chain(job, samples_at(samples, kept++));
    }
    g_array_set_size(samples->list, kept);
}

void record_drop_oldest(struct record_job *job, unsigned slack)
{
    struct samples *samples = &job->samples;
    uint64_t room = job->reader.options.buffer_bytes ?: TALLY_DEFAULT_STREAM_BYTES, bytes = 0;
    unsigned first = samples->list->len, addresses;

    if (!job->options.overwrites || samples->list->len * sizeof(struct perf_sample) < room * slack)
        return;
    while (first && (bytes += bytes_in_file(job, samples_at(samples, first - 1))) <= room)
        first--;
    if (first == samples->list->len)
        return;
    addresses = (unsigned)samples_at(samples, first)->first_address;
    g_array_remove_range(samples->list, 0, first);
    g_array_remove_range(samples->addresses, 0, addresses);
    if (addresses)
        g_ptr_array_remove_range(samples->regions, 0, addresses);
    for (unsigned i = 0; i < samples->list->len; i++)
        samples_at(samples, i)->first_address -= addresses;
}
