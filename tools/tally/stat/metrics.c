#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "core/lib/config_value.h"
#include "stat.h"

#define MOST_TOPDOWN_LEVELS 6
#define MOST_NAMES_IN_NOTE  4

enum metric_option {
    METRICS,
    TOPDOWN,
    LEVEL,
    ONLY,
    NO_GROUP,
    NO_MERGE,
    NO_THRESHOLD
};

static const struct option_spec specs[] = {
    [METRICS] = {"M,metrics", "NAMES",
                 "metrics or groups of them, such as IPC; see 'tally list metric'"},
    [TOPDOWN] = {"topdown", NULL, "show what the pipeline's slots were spent on"},
    [LEVEL] = {"td-level", "N", "take --topdown down to this level (default: 1)"},
    [ONLY] = {"metric-only", NULL, "show the metrics without the counts of their events"},
    [NO_GROUP] = {"metric-no-group", NULL, "let a metric's events be counted at different times"},
    [NO_MERGE] = {"metric-no-merge", NULL, "count an event again for each metric that needs it"},
    [NO_THRESHOLD] = {"metric-no-threshold", NULL,
                      "do not mark metrics that are past their threshold"},
};

static bool take_option(void *settings, unsigned index, const char *value, struct text *cause)
{
    struct stat_metrics *metrics = settings;
    bool *flags[] = {[TOPDOWN] = &metrics->topdown,   [LEVEL] = &metrics->topdown,
                     [ONLY] = &metrics->only,         [NO_GROUP] = &metrics->no_group,
                     [NO_MERGE] = &metrics->no_merge, [NO_THRESHOLD] = &metrics->no_threshold};

    if (index == METRICS)
        options_extend_list(&metrics->names, value);
    else
        *flags[index] = true;
    return index != LEVEL ||
           config_read_number(value, 0, MOST_TOPDOWN_LEVELS, &metrics->topdown_level, cause);
}

struct option_group stat_metric_options(struct stat_metrics *metrics)
{
    return (struct option_group){"Metrics", specs, ARRAY_SIZE(specs), take_option, metrics};
}

bool stat_open_metrics(struct stat_job *job)
{
    struct stat_metrics *metrics = &job->metrics;
    const char *events;

    metrics->only |= metrics->topdown && !metrics->names && !job->options.events;
    metrics->only &= !stat_compares(job); /* which compares the counts */
    for (unsigned level = 1; metrics->topdown && level <= MAX(metrics->topdown_level, 1); level++) {
        g_autofree char *group = g_strdup_printf("TopdownL%u", level);

        options_extend_list(&metrics->names, group);
    }
    if (!metrics->names && !metrics->only)
        return true;
    metrics->list = tally_metrics_open(
        job->session.tally,
        TALLY_OPTIONS(tally_metric_options, .names = metrics->names ?: "IPC",
                      .events = job->options.events, .gated = job->options.gated,
                      .no_group = metrics->no_group, .no_merge = metrics->no_merge));
    if (!session_check(&job->session, metrics->list))
        return false;
    while (tally_metric(metrics->list, metrics->count))
        metrics->count++;
    events = tally_metrics_events(metrics->list);
    job->options.events = NULL;
    if (events)
        options_extend_list(&job->options.events, events);
    return true;
}

/* Outside regions nothing is counted, so the time that passed there must not dilute a rate. */
static uint64_t duration_tsc(const struct stat_job *job, const struct tally_reading *reading)
{
    uint64_t longest = 0;

    if (!session_uses_regions(&job->session))
        return reading_elapsed_tsc(reading);
    if (job->session.target.arguments && !job->options.interval_ms && !stat_is_switched(job))
        return (uint64_t)((double)job->session.program.last_elapsed_ns *
                          (double)job->session.info->tsc_khz / 1e6);
    for (unsigned i = 0; i < reading->vcpu_count; i++) {
        const struct tally_vcpu_row *row = &reading->vcpus[i];

        longest = MAX(longest, row->guest_tsc + row->host_tsc + row->waiting_tsc);
    }
    return longest;
}

void stat_add_metrics(const struct stat_job *job, struct section *section,
                      const struct tally_reading *reading, const struct tally_vcpu_row *rows,
                      unsigned count)
{
    const struct tally_events *events = job->counters.info->events;
    struct tally_vcpu_row *own = g_new(struct tally_vcpu_row, count + 1);
    struct tally_core_row core = {.elapsed_tsc = reading ? duration_tsc(job, reading) : 0};
    struct tally_reading part = {events->count, 1, 0, &core, own};

    for (unsigned i = 0; i < count; i++)
        if (scope_has_vcpu(&section->sheet.scope, &rows[i]))
            own[part.vcpu_count++] = rows[i];
    if (!section->metrics)
        section->metrics = g_malloc0_n(job->metrics.count, sizeof(*section->metrics));
    for (unsigned i = 0; i < job->metrics.count; i++) {
        for (enum tally_side side = TALLY_GUEST; side <= TALLY_HOST; side++) {
            struct metric_figure *figure = &section->metrics[i][side];

            figure->last = tally_metric_compute(job->metrics.list, i, events, &part, side);
            figure->last.has_threshold &= !job->metrics.no_threshold;
            if (figure->last.known) {
                figure->coverage =
                    fmin(figure->series.runs ? figure->coverage : 1, figure->last.coverage);
                series_add(&figure->series, figure->last.value);
                figure->past_threshold += figure->last.has_threshold && figure->last.past_threshold;
            }
            if (job->options.json && metric_has_side(tally_metric(job->metrics.list, i), side))
                stat_print_json_of_metric(job, section, i, side);
        }
    }
    g_free(own);
}

struct text metric_title(const struct tally_metric *metric)
{
    struct text title = {0};

    text_add(&title, "%s", metric->name);
    if (metric->core_type)
        text_add(&title, " [%s]", metric->core_type);
    return title;
}

struct text metric_text(const struct metric_figure *figure)
{
    struct text text = {0};
    double mean = (double)figure->series.mean;
    /* Small rates, such as misses per instruction, keep three digits. */
    int places = fabs(mean) >= 0.1 || fabs(mean) < 1e-9 ? 3 : 2 - (int)floor(log10(fabs(mean)));

    if (figure->series.runs)
        text.length = (size_t)snprintf(text.chars, sizeof(text.chars), "%.*f", places, mean);
    else
        text_add(&text, "%s", figure->last.available ? "<not counted>" : "<not supported>");
    return text;
}

void stat_gather_metric_notes(struct stat_job *job, const struct section *section)
{
    struct stat_metrics *metrics = &job->metrics;

    if (!metrics->notes)
        metrics->notes = g_new0(char *, metrics->count);
    for (unsigned i = 0; section->metrics && i < metrics->count; i++) {
        const struct tally_metric *metric = tally_metric(metrics->list, i);
        const struct metric_figure *figure = &section->metrics[i][!metric->guest];

        if (metrics->notes[i])
            continue;
        if (!figure->last.available)
            metrics->notes[i] = g_strconcat("not supported: ", figure->last.note, NULL);
        else if (metric->note)
            metrics->notes[i] = g_strconcat("estimated: ", metric->note, NULL);
    }
}

/* Many metrics of a group often have the same note. */
void stat_print_metric_notes(const struct stat_job *job,
                             void (*print)(const struct stat_job *job, const char *note))
{
    const struct stat_metrics *metrics = &job->metrics;

    for (unsigned i = 0; metrics->notes && i < metrics->count; i++) {
        g_autoptr(GString) line = g_string_new(NULL);
        unsigned count = 0, first = 0;

        while (g_strcmp0(metrics->notes[first], metrics->notes[i]) != 0)
            first++;
        if (!metrics->notes[i] || first < i)
            continue;
        for (unsigned other = i; other < metrics->count; other++)
            if (g_strcmp0(metrics->notes[other], metrics->notes[i]) == 0 &&
                count++ < MOST_NAMES_IN_NOTE)
                g_string_append_printf(line, "%s%s", count > 1 ? ", " : "",
                                       metric_title(tally_metric(metrics->list, other)).chars);
        if (count > MOST_NAMES_IN_NOTE)
            g_string_append_printf(line, " and %u more", count - MOST_NAMES_IN_NOTE);
        g_string_append_printf(line, " %s %s.", count > 1 ? "are" : "is", metrics->notes[i]);
        print(job, line->str);
    }
}
