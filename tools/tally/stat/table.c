/* `tally stat` for people. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "format/cell.h"
#include "stat.h"

#define LEAST_NAME_WIDTH 24
#define COUNT_WIDTH      18
#define DEVIATION_WIDTH  11
#define REASON_WIDTH     16
#define EVENTS_PER_TABLE 4
#define BOUND_PREFIX     "error bound of "

struct table {
    const struct stat_job *job;
    const struct sheet *sheet;
    enum tally_side side_count;
    int name_width;
    FILE *out;
    int blanks; /* owed before the next cell, so that no line ends in spaces */
};

static void put(struct table *table, int width, const char *text)
{
    int padding = MAX(abs(width) - (int)strlen(text), 0);

    table->blanks += 1 + (width > 0 ? padding : 0);
    if (*text) {
        fprintf(table->out, "%*s%s", table->blanks, "", text);
        table->blanks = 0;
    }
    table->blanks += width < 0 ? padding : 0;
}

static void begin_row(struct table *table, int width, const char *name)
{
    table->blanks = 1;
    put(table, -width, name);
}

static void end_row(struct table *table)
{
    fputc('\n', table->out);
}

/* `series` may be NULL. */
static void put_side(struct table *table, const char *text, const struct series *series)
{
    struct cell deviation = {""};

    if (series && series->runs > 1)
        snprintf(deviation.chars, sizeof(deviation.chars), "+- %.2f%%", series_deviation(series));
    put(table, COUNT_WIDTH, text);
    if (table->sheet->runs > 1)
        put(table, -DEVIATION_WIDTH, deviation.chars);
}

static void put_series(struct table *table, const struct series *series)
{
    put_side(table, cell_count(true, series_mean(series)).chars, series);
}

static void put_seconds(struct table *table, const struct series *ticks)
{
    struct cell cell;

    snprintf(cell.chars, sizeof(cell.chars), "%.6f",
             ticks_to_ns(table->job->session.info, (double)ticks->mean) / 1e9);
    put_side(table, cell.chars, ticks);
}

static void put_share(struct table *table, const struct series *guest, const struct series *host)
{
    uint64_t whole = guest->runs && host->runs ? series_mean(guest) + series_mean(host) : 0;

    put(table, (int)strlen(" HOST share"), cell_share(series_mean(host), whole).chars);
}

static void print_event(struct table *table, unsigned index)
{
    const struct tally_event *event = &table->sheet->events->list[index];
    const struct figure *figures = table->sheet->figures[index];
    double coverage = 1;

    begin_row(table, table->name_width, event->name);
    for (enum tally_side side = 0; side < table->side_count; side++) {
        if (figures[side].series.runs)
            put_side(table, stat_cell(event, series_mean(&figures[side].series)).chars,
                     &figures[side].series);
        else
            put_side(table, event_has_side(event, side) ? stat_absence(event) : "-", NULL);
        if (figures[side].series.runs)
            coverage = MIN(coverage, figure_coverage(&figures[side]));
    }
    put_share(table, &figures[TALLY_GUEST].series, &figures[TALLY_HOST].series);
    if (stat_unit(event))
        fprintf(table->out, "  %s", stat_unit(event));
    if (coverage < 1)
        fprintf(table->out, "  (%.2f%%)", coverage_percent(coverage));
    end_row(table);
}

/* Each side has the same ratio as the first that has one, or none. */
static void print_ratio(struct table *table, unsigned event, bool *is_first)
{
    struct ratio ratios[TALLY_SIDE_COUNT];
    struct text name = {0};
    const char *per = NULL;

    for (enum tally_side side = 0; side < table->side_count; side++) {
        ratios[side] = sheet_ratio(table->sheet, event, side);
        per = per ?: ratios[side].per;
    }
    if (!per)
        return;
    if (*is_first)
        end_row(table);
    *is_first = false;
    text_add(&name, "%s per %s", table->sheet->events->list[event].name, per);
    begin_row(table, table->name_width, name.chars);
    for (enum tally_side side = 0; side < table->side_count; side++)
        put_side(table, cell_ratio(ratios[side].value, ratios[side].per == per).chars, NULL);
    end_row(table);
}

static struct text metric_label(const struct tally_metric *metric)
{
    struct text label = metric_title(metric);

    if (*metric->unit)
        text_add(&label, " (%s)", metric->unit);
    return label;
}

static void print_metric(struct table *table, const struct tally_metric *metric,
                         const struct metric_figure *figures)
{
    struct text past = {0};
    double coverage = 1;

    begin_row(table, table->name_width, metric_label(metric).chars);
    for (enum tally_side side = TALLY_GUEST; side <= TALLY_HOST; side++) {
        const struct metric_figure *figure = &figures[side];

        put_side(table, metric_has_side(metric, side) ? metric_text(figure).chars : "-",
                 &figure->series);
        coverage = figure->series.runs ? MIN(coverage, figure->coverage) : coverage;
        if (2 * figure->past_threshold > figure->series.runs)
            text_add(&past, "%s%s", past.length ? " and " : "", side_names[side]);
    }
    if (coverage < 1)
        fprintf(table->out, "  (%.2f%%)", coverage_percent(coverage));
    if (past.length)
        fprintf(table->out, "  past its threshold in %s", past.chars);
    end_row(table);
}

static void print_single(struct table *table, const char *name, const struct series *series,
                         void (*put_it)(struct table *, const struct series *))
{
    begin_row(table, table->name_width, name);
    put_it(table, series);
    end_row(table);
}

static void print_activity(struct table *table)
{
    const struct sheet *sheet = table->sheet;

    end_row(table);
    begin_row(table, table->name_width, "seconds");
    for (enum tally_side side = 0; side < table->side_count; side++)
        put_seconds(table, &sheet->tsc[side]);
    put_share(table, &sheet->tsc[TALLY_GUEST], &sheet->tsc[TALLY_HOST]);
    end_row(table);
    print_single(table, "exits", &sheet->exits, put_series);
    print_single(table, "emulated instructions", &sheet->emulated, put_series);
    if (stat_elapsed_tsc(table->job, sheet))
        print_single(table, "seconds elapsed", stat_elapsed_tsc(table->job, sheet), put_seconds);
}

/* A bound of 0 gets no row. */
static void print_bound(struct table *table, const char *figure, const struct series *bound,
                        const struct series *guest, bool *is_first,
                        void (*put_it)(struct table *, const struct series *))
{
    struct text name = {0};

    if (!series_mean(bound))
        return;
    if (*is_first)
        end_row(table);
    *is_first = false;
    text_add(&name, BOUND_PREFIX "%s", figure);
    begin_row(table, table->name_width, name.chars);
    put_it(table, &(struct series){.runs = 1, .mean = bound->mean});
    if (series_mean(guest))
        fprintf(table->out, "  (%s)", cell_share(series_mean(bound), series_mean(guest)).chars);
    end_row(table);
}

static void print_bounds(struct table *table)
{
    const struct sheet *sheet = table->sheet;
    bool is_first = true;

    if (!sheet->tsc_bound.runs)
        return;
    for (unsigned i = 0; i < sheet->events->count; i++)
        if (stat_has_bound(table->job, sheet, i))
            print_bound(table, sheet->events->list[i].name, &sheet->bounds[i],
                        &sheet->figures[i][TALLY_GUEST].series, &is_first, put_series);
    print_bound(table, "seconds", &sheet->tsc_bound, &sheet->tsc[TALLY_GUEST], &is_first,
                put_seconds);
}

static void put_ns(struct table *table, bool known, double ns)
{
    put(table, 10, cell_count(known, (uint64_t)round(ns)).chars);
}

static void print_reason_time(struct table *table, enum tally_exit index)
{
    const struct tally_info *info = table->job->session.info;
    const struct sheet *sheet = table->sheet;
    const struct sheet_reason *reason = &sheet->reasons[index];

    begin_row(table, REASON_WIDTH, tally_exit_name(index));
    put(table, 13, cell_count(true, (reason->exits + sheet->runs / 2) / sheet->runs).chars);
    put(table, 8,
        cell_share(reason->tsc / sheet->runs, series_mean(&sheet->tsc[TALLY_HOST])).chars);
    put_ns(table, reason->exits, reason_mean_ns(info, reason->tsc, reason->exits));
    for (size_t i = 0; i < PERCENTILE_COUNT; i++) {
        double ticks = 0;
        bool known = times_percentile(reason->times, percentiles[i].percent, &ticks);

        put_ns(table, known, ticks_to_ns(info, ticks));
    }
    end_row(table);
}

static void print_reason_events(struct table *table, const enum tally_exit *order, unsigned count,
                                const unsigned *events, unsigned event_count)
{
    const struct tally_event *list = table->sheet->events->list;

    end_row(table);
    begin_row(table, REASON_WIDTH, "HOST's events");
    for (unsigned i = 0; i < event_count; i++)
        put(table, REASON_WIDTH, list[events[i]].name);
    end_row(table);
    for (const enum tally_exit *reason = order; reason < order + count; reason++) {
        begin_row(table, REASON_WIDTH, tally_exit_name(*reason));
        for (unsigned i = 0; i < event_count; i++) {
            const struct series *series = &table->sheet->reasons[*reason].events[events[i]].series;

            put(table, MAX(REASON_WIDTH, (int)strlen(list[events[i]].name)),
                series->runs ? stat_cell(&list[events[i]], series_mean(series)).chars : "-");
        }
        end_row(table);
    }
}

static void print_reasons(struct table *table)
{
    enum tally_exit order[TALLY_EXIT_COUNT];
    unsigned count = sheet_rank_reasons(table->sheet, order);
    unsigned events[TALLY_MAX_SET_EVENTS], event_count = 0;

    fprintf(table->out, "\n  %-*s %13s %8s %10s", REASON_WIDTH, "exit reason", "exits", "of HOST",
            "mean ns");
    for (size_t i = 0; i < PERCENTILE_COUNT; i++)
        fprintf(table->out, " %10s", percentiles[i].name);
    end_row(table);
    for (unsigned i = 0; i < count; i++)
        print_reason_time(table, order[i]);
    for (unsigned event = 0; event < table->sheet->events->count; event++)
        if (stat_has_reasons(table->job, event))
            events[event_count++] = event;
    for (unsigned first = 0; first < event_count; first += EVENTS_PER_TABLE)
        print_reason_events(table, order, count, events + first,
                            MIN(event_count - first, EVENTS_PER_TABLE));
}

static void print_heading(struct table *table, const struct section *section)
{
    const struct stat_job *job = table->job;

    fprintf(table->out, "\n%s for %s", job->options.raw ? "Raw counts" : "Counts",
            section->title.chars);
    if (processes_are_chosen(&job->processes))
        fputs(", in the chosen processes", table->out);
    if (session_uses_regions(&job->session))
        fputs(job->session.choice.regions ? ", in its regions" : ", while the program ran",
              table->out);
    if (job->summary.is_shown)
        fputs(", in all intervals", table->out);
    if (table->sheet->runs > 1)
        fprintf(table->out, " (mean of %u runs)", table->sheet->runs);
    if (job->options.interval_ms)
        fprintf(table->out, ", from %.3f to %.3f s", stat_seconds(job, job->from_tsc),
                stat_seconds(job, job->to_tsc));
    fputs(":\n\n", table->out);
    begin_row(table, table->name_width, "");
    for (enum tally_side side = 0; side < table->side_count; side++)
        put_side(table, side_names[side], NULL);
    put(table, 0, " HOST share");
    end_row(table);
}

void stat_print_table(const struct stat_job *job, const struct section *section)
{
    const struct tally_events *events = section->sheet.events;
    struct table table = {job, &section->sheet, section->has_self ? TALLY_SIDE_COUNT : TALLY_SELF,
                          .out = job->out};
    bool is_first = true;

    for (unsigned i = 0; i < events->count; i++) {
        const char *per = sheet_ratio(table.sheet, i, !events->list[i].guest).per;
        size_t width = strlen(events->list[i].name) + (per ? strlen(" per ") + strlen(per) : 0);

        if (stat_has_bound(job, table.sheet, i))
            width = MAX(width, strlen(BOUND_PREFIX) + strlen(events->list[i].name));
        table.name_width = MAX(MAX(table.name_width, LEAST_NAME_WIDTH), (int)width);
    }
    for (unsigned i = 0; i < job->metrics.count; i++)
        table.name_width =
            MAX(table.name_width, (int)metric_label(tally_metric(job->metrics.list, i)).length);
    print_heading(&table, section);
    for (unsigned i = 0; i < events->count && !job->metrics.only; i++)
        print_event(&table, i);
    for (unsigned i = 0; i < events->count && !job->metrics.only; i++)
        print_ratio(&table, i, &is_first);
    if (job->metrics.count && !job->metrics.only)
        end_row(&table);
    for (unsigned i = 0; i < job->metrics.count; i++)
        print_metric(&table, tally_metric(job->metrics.list, i), section->metrics[i]);
    print_activity(&table);
    if (!job->metrics.only)
        print_bounds(&table);
    if (job->options.per_reason)
        print_reasons(&table);
}
