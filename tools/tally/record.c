#include "record/record.h"

#include <signal.h>

#include "cli/notes.h"
#include "cli/output.h"
#include "cli/terminal.h"
#include "command.h"

static bool start(struct record_job *job)
{
    const struct record_options *options = &job->options;
    struct stream_reader *reader = &job->reader;
    struct tally_stream *stream =
        tally_sampler_open(job->session.tally, stream_reader_options(reader, job),
                           TALLY_OPTIONS(tally_sampler_options, .events = options->events,
                                         .period = options->period, .frequency = options->frequency,
                                         .callchains = options->call_graph != CALL_GRAPH_NONE,
                                         .self = choice_is_system_wide(&job->session.choice),
                                         .on_sample = record_take_sample,
                                         .flags = options->flags | TALLY_SET_KEEP_UNAVAILABLE));

    if (!stream_reader_adopt(reader, stream) || !record_attach_guests(job) ||
        !session_check(&job->session, tally_stream_start(stream)))
        return false;
    for (const char *line = reader->info->left_out; line && *line; line = strchr(line, '\n') + 1)
        say_remark("%.*s; it is left out", (int)strcspn(line, "\n"), line);
    if (events_precision_note(reader->info->events))
        say_remark("%s", events_precision_note(reader->info->events));
    if (reader->info->timer_cause)
        say_remark("sampling by timer, as " TALLY_TIMER_EVENT
                   ", since cycles cannot be sampled: %s",
                   reader->info->timer_cause);
    return true;
}

static void say_notes(const struct record_job *job)
{
    const struct tally_stream_info *info = job->reader.info;
    const char *caveat = session_caveat(&job->session);

    if (info->note)
        say_remark("%s", info->note);
    for (unsigned i = 0; i < info->events->count; i++)
        if (info->events->list[i].note &&
            usual_note_is_wanted(events_count_substitutes(info->events).chars))
            say_remark("%s: %s", info->events->list[i].name, info->events->list[i].note);
    program_say_notes(&job->session);
    if (!info->by_timer && caveat)
        say_usual(session_brief_caveat(&job->session), "%s", caveat);
}

static void say_outcome(const struct record_job *job, const char *path)
{
    const struct tally_stream_info *stream = job->reader.info;

    if (job->throttled_count)
        say_remark("%lu samples were throttled: each stands for more events than were asked for",
                   job->throttled_count);
    if (stream->lost > job->part.lost)
        say_remark(
            "%lu samples were lost, since a buffer was full; lower the rate or raise --buffer",
            stream->lost - job->part.lost);
    if (stream->waiting_bytes && job->has_ended)
        say_remark("the last %lu bytes of samples were left on the target", stream->waiting_bytes);
    say_usual_notes();
    say_remark("wrote %lu samples to %s; %lu bytes crossed the line", job->sample_count,
               record_goes_to_pipe(&job->options) ? "standard output" : path, stream->read_bytes);
}

static bool save(struct record_job *job)
{
    const char *path = record_name_part(job);

    if (!record_save_file(job, path)) {
        job->session.cut_short = output_status() ?: STATUS_MACHINE_FAILED;
        return false;
    }
    say_outcome(job, path);
    record_limit_parts(job);
    return true;
}

/* With --overwrite, nothing goes to disk before its part is due. */
static bool after_read(void *context)
{
    struct record_job *job = context;
    bool is_due = record_part_is_due(job);

    record_drop_oldest(job, is_due ? 0 : 2);
    if (!is_due)
        return job->options.overwrites || record_checkpoint_if_due(job);
    if (!record_checkpoint(job))
        return false;
    record_find_names(job);
    job->cannot_write = !save(job);
    if (!job->cannot_write)
        record_begin_next_part(job);
    return !job->cannot_write;
}

/* What has come is worth keeping, even if the machine then failed. */
static void record(struct record_job *job)
{
    struct session *session = &job->session;
    bool is_whole, is_saved = false;

    if (!record_check_symbols(job)) {
        session->status = STATUS_BAD_INPUT;
        return;
    }
    if (!start(job))
        return;
    job->reader.after_read = after_read;
    record_begin_parts(job);
    is_whole = stream_reader_run(&job->reader);
    terminal_allow_any_time();
    record_drop_oldest(job, 0);
    if (record_checkpoint(job) && (is_whole || job->spool.core_count)) {
        job->has_ended = true;
        record_find_names(job);
        say_notes(job);
        record_finish_guests(job);
        record_say_what_is_nameless(job);
        is_saved = save(job);
    }
    record_close_partial(job, is_saved);
}

static int record_main(int argc, char **argv)
{
    static struct record_job job = {.reader.control = CONTROL_INIT};

    job.candidates = g_array_new(false, false, sizeof(struct candidate));
    job.jit_maps = g_hash_table_new(NULL, NULL);
    job.began = time(NULL);
    samples_init(&job.samples);
    record_parse(&job, argc, argv);
    if (!record_check_file(job.options.path))
        return STATUS_BAD_INPUT;
    if (job.options.is_dry_run)
        return STATUS_OK;
    if (job.options.switches_on_signal)
        signal(SIGUSR2, SIG_IGN); /* until there is a part to end */
    job.session.output.file = record_goes_to_pipe(&job.options) ? stderr : stdout;
    job.session.errors.file = stderr;
    stream_reader_prepare(&job.reader, &job.session);
    if (session_open(&job.session))
        record(&job);
    tally_stream_close(job.reader.stream);
    return session_close(&job.session);
}

const struct command record_command = {"record", "sample where the time goes, for perf report",
                                       record_main};
