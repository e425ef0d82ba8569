/* `tally stat -x`, in the columns of perf's. */
#include <string.h>

#include "format/cell.h"
#include "stat.h"

#define MODIFIERS "ukGHpPSDWIeb"

struct row {
    const char *reason, *unit, *name;
    const char *absence; /* stands in for a value that is missing */
    struct figure figure;
    struct ratio ratio;
};

static void put(const struct stat_job *job, const char *field, const char *end)
{
    const char *quote = strstr(field, job->options.separator) ? "\"" : "";

    fprintf(job->out, "%s%s%s%s", quote, field, quote, end);
}

static PRINTF(2) void put_field(const struct stat_job *job, const char *format, ...)
{
    char field[TEXT_CAPACITY];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(field, sizeof(field), format, arguments);
    va_end(arguments);
    put(job, field, job->options.separator);
}

static void put_keys(const struct stat_job *job, const struct section *section, const char *reason)
{
    const struct stat_options *options = &job->options;

    if (options->interval_ms)
        put_field(job, "%.9f", stat_seconds(job, job->to_tsc));
    if (job->summary.is_shown && !options->bare_summary)
        put_field(job, "summary");
    if (processes_are_listed(&job->processes) || job->section_count > 1 || options->per_core ||
        options->per_vm || options->level)
        put_field(job, "%s", section->label.chars);
    if (options->level)
        put_field(job, "%u", section->group ? section->group->count : 0);
    if (options->per_reason)
        put_field(job, "%s", reason ?: "all");
}

static void print_row(const struct stat_job *job, const struct section *section,
                      const struct row *row)
{
    const struct figure *figure = &row->figure;
    struct text per = {0};

    put_keys(job, section, row->reason);
    if (figure->series.runs && row->unit && strcmp(row->unit, "msec") == 0)
        put_field(job, "%s", cell_milliseconds(series_mean(&figure->series)).chars);
    else if (figure->series.runs)
        put_field(job, "%lu", series_mean(&figure->series));
    else
        put_field(job, "%s", row->absence);
    put_field(job, "%s", row->unit ?: "");
    put_field(job, "%s", row->name);
    if (job->options.runs > 1)
        put_field(job, "%.2f%%", series_deviation(&figure->series));
    put_field(job, "%.0f",
              ticks_to_ns(job->session.info, (double)figure->counted) / section->sheet.runs);
    put_field(job, "%.2f", figure->series.runs ? coverage_percent(figure_coverage(figure)) : 0);
    put_field(job, "%s", row->ratio.per ? cell_ratio(row->ratio.value, 1).chars : "");
    if (row->ratio.per)
        text_add(&per, "per %s", row->ratio.per);
    put(job, per.chars, "\n");
}

/* Whether the name ends in modifiers, and one of them is among `letters`. */
static bool has_modifier(const char *name, const char *letters)
{
    char *rest = strdupa(name), *slash = strrchr(rest, '/');

    if (slash)
        return strpbrk(slash, letters);
    for (char *colon; (colon = strrchr(rest, ':')) && !colon[1 + strspn(colon + 1, MODIFIERS)];
         *colon = '\0')
        if (strpbrk(colon, letters))
            return true;
    return false;
}

/* It can be given to -e again. A lone :e, :I or :S may be libpfm4's, so no letter joins those. */
static struct text name_with_side(const struct tally_event *event, enum tally_side side)
{
    bool needs_colon = !strchr(event->name, '/') && !has_modifier(event->name, "ukp");
    struct text name = {0};

    text_add(&name, "%s", event->name);
    if (event->guest && event->host && !has_modifier(event->name, "GH"))
        text_add(&name, "%s%c", needs_colon ? ":" : "", *side_names[side]);
    return name;
}

static void print_event(const struct stat_job *job, const struct section *section, unsigned index)
{
    const struct sheet *sheet = &section->sheet;
    const struct tally_event *event = &sheet->events->list[index];
    struct row row = {
        .unit = stat_unit(event), .name = event->name, .absence = stat_absence(event)};

    if (event->guest && event->host && has_modifier(event->name, "GH")) {
        row.figure = sheet->both_sides[index];
        print_row(job, section, &row);
        return;
    }
    for (enum tally_side side = TALLY_GUEST; side <= TALLY_HOST; side++) {
        struct text name = name_with_side(event, side);

        row.name = name.chars;
        row.figure = sheet->figures[index][side];
        row.ratio = sheet_ratio(sheet, index, side);
        if (event_has_side(event, side))
            print_row(job, section, &row);
    }
}

static void print_plain(const struct stat_job *job, const struct section *section, struct row *row,
                        const char *name, bool known, double value)
{
    row->name = name;
    row->figure = (struct figure){.series = {.runs = known, .mean = value}};
    print_row(job, section, row);
}

static void print_reason(const struct stat_job *job, const struct section *section,
                         enum tally_exit index)
{
    const struct tally_info *info = job->session.info;
    const struct sheet *sheet = &section->sheet;
    const struct sheet_reason *reason = &sheet->reasons[index];
    struct row row = {.reason = tally_exit_name(index), .absence = "<not counted>"};

    print_plain(job, section, &row, "exits", true, (double)reason->exits / sheet->runs);
    row.unit = "ns";
    print_plain(job, section, &row, "mean", reason->exits,
                reason_mean_ns(info, reason->tsc, reason->exits));
    for (size_t i = 0; i < PERCENTILE_COUNT; i++) {
        double ticks = 0;
        bool known = times_percentile(reason->times, percentiles[i].percent, &ticks);

        print_plain(job, section, &row, percentiles[i].name, known, ticks_to_ns(info, ticks));
    }
    for (unsigned event = 0; event < sheet->events->count; event++) {
        struct text name = name_with_side(&sheet->events->list[event], TALLY_HOST);

        if (stat_has_reasons(job, event))
            print_row(job, section,
                      &(struct row){row.reason, stat_unit(&sheet->events->list[event]), name.chars,
                                    stat_absence(&sheet->events->list[event]),
                                    .figure = reason->events[event]});
    }
}

/* As in perf, a metric's row has no count, and its name follows its unit in the last column. */
static void print_metric(const struct stat_job *job, const struct section *section, unsigned index,
                         enum tally_side side)
{
    const struct tally_metric *metric = tally_metric(job->metrics.list, index);
    const struct metric_figure *figure = &section->metrics[index][side];
    struct text name = {0};

    put_keys(job, section, NULL);
    for (unsigned column = 0; column < 3; column++)
        put_field(job, "%s", "");
    if (job->options.runs > 1)
        put_field(job, "%.2f%%", series_deviation(&figure->series));
    put_field(job, "%s", "");
    put_field(job, "%.2f", figure->series.runs ? coverage_percent(figure->coverage) : 0);
    put_field(job, "%s", metric_text(figure).chars);
    text_add(&name, "%s%s%s", metric->unit, *metric->unit ? "  " : "", metric->name);
    if (!has_modifier(metric->name, "GH") || (metric->guest && metric->host))
        text_add(&name, "%s%c", has_modifier(metric->name, "uk") ? "" : ":", *side_names[side]);
    if (metric->core_type)
        text_add(&name, " [%s]", metric->core_type);
    put(job, name.chars, "\n");
}

void stat_print_csv(const struct stat_job *job, const struct section *section)
{
    enum tally_exit order[TALLY_EXIT_COUNT];
    unsigned count = sheet_rank_reasons(&section->sheet, order);

    for (unsigned event = 0; event < section->sheet.events->count && !job->metrics.only; event++)
        print_event(job, section, event);
    for (unsigned i = 0; i < job->metrics.count; i++)
        for (enum tally_side side = TALLY_GUEST; side <= TALLY_HOST; side++)
            if (metric_has_side(tally_metric(job->metrics.list, i), side))
                print_metric(job, section, i, side);
    for (unsigned i = 0; i < count; i++)
        print_reason(job, section, order[i]);
}

void stat_print_csv_working_sets(const struct stat_job *job)
{
    static struct section section = {.sheet.runs = 1};

    for (unsigned vm = 0; vm < job->session.info->vm_count; vm++) {
        struct text name = {0};
        struct row row = {.unit = "B", .name = name.chars};

        text_clear(&section.label);
        text_add(&section.label, "%s", job->session.info->vms[vm].name);
        text_add(&name, "working-set/%s", section.label.chars);
        row.figure.series = job->working_sets.vms[vm].series;
        if (row.figure.series.runs)
            print_row(job, &section, &row);
    }
}
