/* What a reader must know to trust the numbers. */
#include "cli/notes.h"
#include "stat.h"

#include "format/bound.h"

/* Notes stand under a table, but stay out of what programs read. */
static PRINTF(2) void note(const struct stat_job *job, const char *format, ...)
{
    struct text text = {0};
    va_list arguments;

    va_start(arguments, format);
    text_add_list(&text, format, arguments);
    va_end(arguments);
    if (stat_prints_tables(job))
        fprintf(job->out, "%s\n", text.chars);
    else
        say_remark("note: %s", text.chars);
}

/* -d adds events that nobody has named, so those that are missing for one reason share a line. */
static void note_unavailable(const struct stat_job *job, unsigned first, bool *is_noted)
{
    const struct tally_events *events = job->counters.info->events;
    struct text names = {0};
    unsigned count = 0;

    for (unsigned i = first; job->options.detail && i < events->count; i++) {
        if (event_is_available(&events->list[i]) ||
            g_strcmp0(events->list[i].note, events->list[first].note) != 0)
            continue;
        text_add(&names, "%s%s", count++ ? ", " : "", events->list[i].name);
        is_noted[i] = true;
    }
    if (count > 1)
        note(job, "%s are unavailable: %s.", names.chars, events->list[first].note);
    else
        note(job, "%s", event_describe(&events->list[first]).chars);
}

static void note_plainly(const struct stat_job *job, const char *text)
{
    note(job, "%s", text);
}

static void note_events(const struct stat_job *job)
{
    const struct tally_events *events = job->counters.info->events;
    bool names_substitutes = usual_note_is_wanted(events_count_substitutes(events).chars);
    bool is_noted[TALLY_MAX_SET_EVENTS] = {0};
    struct text uncorrected = {0}, brief = {0};
    unsigned count = 0;

    for (unsigned i = 0; i < events->count; i++) {
        const struct tally_event *event = &events->list[i];

        if (event->note && event_is_available(event) && names_substitutes)
            note(job, "%s", event_describe(event).chars);
        if (event->note && !event_is_available(event) && !is_noted[i])
            note_unavailable(job, i, is_noted);
        if (event_is_available(event) && !job->counters.info->corrected[i])
            text_add(&uncorrected, "%s%s", count++ ? ", " : "", event->name);
    }
    if (events_precision_note(events))
        note(job, "%s", events_precision_note(events));
    if (count > 1)
        text_add(&brief, "%u events are uncorrected", count);
    else
        text_add(&brief, "%s is uncorrected", uncorrected.chars);
    if (count && !job->options.raw && usual_note_is_wanted(brief.chars))
        note(job, "Uncorrected, so GUEST includes a share of each VM entry and exit: %s.",
             uncorrected.chars);
}

void stat_gather_caveats(struct stat_job *job, const struct sheet *sheet)
{
    struct stat_caveats *caveats = &job->caveats;

    caveats->notes |= sheet->notes;
    caveats->has_bounds |= sheet->tsc_bound.runs > 0;
    caveats->wide_ticks |=
        bound_of_ticks_matters(job->session.info->lab) &&
        bound_is_wide(series_mean(&sheet->tsc_bound), series_mean(&sheet->tsc[TALLY_GUEST]));
    for (unsigned i = 0; i < sheet->events->count; i++)
        caveats->wide[i] |= stat_has_bound(job, sheet, i) &&
                            bound_is_wide(series_mean(&sheet->bounds[i]),
                                          series_mean(&sheet->figures[i][TALLY_GUEST].series));
}

static void note_caveats(const struct stat_job *job)
{
    const struct tally_events *events = job->counters.info->events;
    const struct stat_caveats *caveats = &job->caveats;
    struct text wide = {0};

    for (unsigned i = 0; i < events->count; i++)
        if (caveats->wide[i])
            text_add(&wide, "%s%s", wide.length ? ", " : "", events->list[i].name);
    if (caveats->wide_ticks)
        text_add(&wide, "%sseconds", wide.length ? ", " : "");
    if (wide.length)
        note(job, "Warning: %s.", bound_warning(wide.chars).chars);
    if (caveats->has_bounds && usual_note_is_wanted(NULL))
        note(job, BOUND_NOTE);
    if (caveats->notes & TALLY_RDPMC_TRAPS)
        note(job, "RDPMC traps to the outer hypervisor, so each event slows every exit. Name only "
                  "those that you need with -e.");
    if (caveats->notes & TALLY_COUNTER_DIED)
        note(job, "Warning: a counter has stopped counting. What it counted last is left out, and "
                  "its event has moved to another or takes turns.");
}

static void note_method(const struct stat_job *job)
{
    if (job->counters.info->note)
        note(job, "Fallback: %s.", job->counters.info->note);
    else if (job->options.gated && usual_note_is_wanted("the method is gated"))
        note(job, "Counted by the gated method%s.",
             job->options.per_reason ? ", which gives no events per exit reason" : "");
    if (job->counters.info->multiplexed)
        note(job, "Events took turns on the counters. Counts with a coverage under 100%% are %s.",
             job->options.raw || job->options.unscaled ? "incomplete" : "scaled up");
    if (job->working_sets.wanted && usual_note_is_wanted("the working set adds page walks"))
        note(job, "Watching a working set adds nested page walks to GUEST's cycles and misses.");
    if (job->working_sets.wanted && session_uses_regions(&job->session) &&
        usual_note_is_wanted("the working set ignores regions"))
        note(job, "The working set also covers the time outside regions, such as a guest's boot.");
    if (!job->caveats.was_ever_on)
        note(job, "The run ended before --delay let counting begin.");
    else if (session_uses_regions(&job->session) && !job->has_activity)
        note(job, "No region was open, so nothing was counted.");
}

/* The session has said so on standard error, but a table in a file must speak for itself. */
static void note_restarts(const struct stat_job *job)
{
    const struct session *session = &job->session;

    for (unsigned vm = 0; vm < session->info->vm_count; vm++)
        if (session->restarts[vm] && stat_prints_tables(job) && job->out != stderr)
            note(job, "Warning: vm %s has restarted, so the counts cover %u of its runs.",
                 session->info->vms[vm].name, session->restarts[vm] + 1);
}

void stat_print_notes(const struct stat_job *job)
{
    struct text of_program[] = {program_note_on_fetches(&job->session),
                                program_note_on_writes(&job->session)};
    struct text usual;
    g_auto(GStrv) of_processes = processes_notes(&job->processes);

    if (stat_prints_tables(job))
        fputc('\n', job->out);
    stat_print_metric_notes(job, note_plainly);
    note_restarts(job);
    note_events(job);
    note_caveats(job);
    note_method(job);
    for (char **text = of_processes; *text; text++)
        note(job, "%s", *text);
    for (size_t i = 0; i < ARRAY_SIZE(of_program); i++)
        if (of_program[i].length)
            note(job, "%s", of_program[i].chars);
    if (session_caveat(&job->session) && usual_note_is_wanted(session_brief_caveat(&job->session)))
        note(job, "%s", session_caveat(&job->session));
    usual = usual_notes_take();
    if (usual.length)
        note(job, "%s%s", stat_prints_tables(job) ? "Note: " : "", usual.chars);
}
