#include "trace/trace.h"

#include <sys/stat.h>

#include "cli/home.h"
#include "cli/notes.h"
#include "cli/output.h"
#include "cli/terminal.h"
#include "command.h"
#include "format/cell.h"
#include "session/results.h"

static bool add_points(struct trace_job *job)
{
    for_each_bit (point, job->options.points) {
        struct view view = trace_view_of(&job->options, point);
        struct tally_aggregation table = {.size = sizeof(table),
                                          .key_count = (view.keys[0] != NO_FIELD) +
                                                       (view.keys[1] != NO_FIELD),
                                          .keys = {view.keys[0], view.keys[1]},
                                          .value = view.value,
                                          .sum = view.value != NO_FIELD,
                                          .histogram = view.histogram};

        if (!session_check(&job->session,
                           tally_tracer_add(job->reader.stream, point,
                                            job->options.aggregated ? &table : NULL)))
            return false;
    }
    return true;
}

static bool traces(const struct trace_job *job, enum tally_point point)
{
    return job->options.points & BIT(point);
}

/* A VM's flushes are also asked for on cores where it does not run. */
static bool open_stream(struct trace_job *job)
{
    struct choice *choice = &job->session.choice;

    for (unsigned core = 0; core < job->session.info->core_count; core++)
        choice->cores[core] |= !choice->core_list && traces(job, TALLY_POINT_TLB);
    return stream_reader_adopt(&job->reader,
                               tally_tracer_open(job->session.tally,
                                                 stream_reader_options(&job->reader, job),
                                                 trace_take_record)) &&
           add_points(job) && trace_meet_guests(job);
}

void trace_note(struct trace_job *job, bool is_warning, const char *format, ...)
{
    va_list arguments;
    char *text;

    va_start(arguments, format);
    text = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    g_ptr_array_add(job->notes, text);
    if (is_warning || (job->options.aggregated && job->options.json))
        say_remark("%s: %s", is_warning ? "warning" : "note", text);
}

/* A trace in JSON keeps all its notes, where they are in nobody's way. */
static void note_usual(struct trace_job *job, const char *brief, const char *text)
{
    if ((job->options.json && !job->options.aggregated) || usual_note_is_wanted(brief))
        trace_note(job, false, "%s", text);
}

static void note_losses(struct trace_job *job, bool is_whole)
{
    if (job->reader.info->lost)
        trace_note(job, true,
                   "%s records were lost: a core's %s was full, and --buffer enlarges it.",
                   cell_count(true, job->reader.info->lost).chars,
                   job->options.aggregated ? "table" : "buffer");
    if (job->surplus)
        trace_note(job, true,
                   "The last %s records were lost: a trace holds %s, but a table has no limit.",
                   cell_count(true, job->surplus).chars, cell_count(true, job->places->len).chars);
    if (!is_whole || job->reader.info->waiting_bytes)
        trace_note(job, true,
                   "The trace is incomplete: the target's last records were not fetched.");
}

static void load_symbols(struct trace_job *job)
{
    job->symbols = symbols_open(home_symbols(), job->reader.stream);
    if (!job->symbols)
        trace_note(job, false, "Call sites are addresses: this tally.so is not the target's.");
}

static void note_method(struct trace_job *job)
{
    const char *targets = job->reader.info->note;

    if (targets)
        trace_note(job, false, "%c%s.", g_ascii_toupper(*targets), targets + 1);
    if (traces(job, TALLY_POINT_TLB) && job->session.info->vendor == TALLY_AMD)
        note_usual(job, NULL,
                   "On AMD a flush is complete once ordered; the next VM entry does it.");
    if (traces(job, TALLY_POINT_TLB) && job->session.choice.core_list)
        trace_note(job, false, "The steps of flushes on cores outside -C are missing.");
    if (session_is_modelled(&job->session))
        note_usual(job, "times come from an emulator",
                   "Times come from an emulator, not from hardware.");
    else if (job->session.info->nested)
        note_usual(job, session_brief_caveat(&job->session),
                   "Under another hypervisor, times say little about bare metal.");
}

static void present(struct trace_job *job, bool is_whole)
{
    json_auto_t *rows = NULL;
    struct stat facts;
    struct text usual;

    job->notes = g_ptr_array_new_with_free_func(g_free);
    note_losses(job, is_whole);
    if (traces(job, TALLY_POINT_TLB))
        load_symbols(job);
    trace_name_guests(job, is_whole);
    note_method(job);
    usual = usual_notes_take();
    if (usual.length && job->options.json)
        say("note: %s", usual.chars);
    else if (usual.length)
        trace_note(job, false, "%s", usual.chars);
    program_say_notes(&job->session);
    if (job->options.aggregated && !(is_whole && (rows = trace_fetch_table(job))))
        return;
    results_replace(job->out);
    if (fstat(output_descriptor(job->out), &facts) == 0 && S_ISREG(facts.st_mode))
        terminal_allow_any_time();
    if (rows)
        trace_print_table(job, rows);
    else
        trace_print_records(job);
    results_flush(&job->session, job->out);
}

static int trace_main(int argc, char **argv)
{
    static struct trace_job job = {.reader.control = CONTROL_INIT};

    trace_parse(&job, argc, argv);
    job.out = results_open(&job.session, job.options.path, stdout);
    if (!job.out)
        return STATUS_BAD_INPUT;
    stream_reader_prepare(&job.reader, &job.session);
    if (session_open(&job.session) && open_stream(&job)) {
        bool is_whole = stream_reader_run(&job.reader);

        if (is_whole || job.places)
            present(&job, is_whole);
    }
    symbols_close(job.symbols);
    trace_release_guests(&job);
    tally_stream_close(job.reader.stream);
    return session_close(&job.session);
}

const struct command trace_command = {"trace", "trace exits, interrupts and TLB flushes",
                                      trace_main};
