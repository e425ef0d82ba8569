#include "sheet.h"

#include <math.h>
#include <string.h>

#include "core/lib/base.h"

#define BOTH_LEVELS (TALLY_SELECT_USER | TALLY_SELECT_KERNEL)

const char *const side_names[TALLY_SIDE_COUNT] = {"GUEST", "HOST", "SELF"};

/* The first that fits is taken. With no `above`, it fits any event that has no generic name. */
static const struct {
    const char *above, *below, *per;
    double factor;
} relations[] = {
    {"cycles", "task-clock", "ns (GHz)", 1},
    {"cycles", "instructions", "instruction", 1},
    {"instructions", "cycles", "cycle", 1},
    {"stalled-cycles-frontend", "cycles", "cycle", 1},
    {"stalled-cycles-backend", "cycles", "cycle", 1},
    {"branch-misses", "branches", "branch", 1},
    {"cache-misses", "cache-references", "cache reference", 1},
    {"cache-misses", "loads", "load", 1},
    {"cache-misses", "instructions", "1,000 instructions", 1000},
    {"tlb-misses", "loads", "load", 1},
    {"tlb-misses", "dTLB-loads", "load", 1},
    {"tlb-misses", "instructions", "1,000 instructions", 1000},
    {"L1-dcache-load-misses", "loads", "load", 1},
    {"L1-icache-load-misses", "L1-icache-loads", "fetch", 1},
    {"LLC-load-misses", "LLC-loads", "LLC load", 1},
    {"iTLB-load-misses", "iTLB-loads", "iTLB load", 1},
    {NULL, "instructions", "1,000 instructions", 1000},
};

bool scope_has_core(const struct scope *scope, unsigned core)
{
    return (scope->core == SCOPE_ANY || scope->core == (int)core) &&
           (!scope->cores || scope->cores[core]);
}

bool scope_has_vcpu(const struct scope *scope, const struct tally_vcpu_row *row)
{
    return (scope->vm == SCOPE_ANY || scope->vm == (int)row->vm) &&
           scope_has_core(scope, row->core);
}

static uint64_t selector_of(const struct tally_event *event)
{
    return event->selector[0] ?: event->selector[1];
}

bool event_is_available(const struct tally_event *event)
{
    return tally_event_is_available(event);
}

bool event_has_side(const struct tally_event *event, enum tally_side side)
{
    return side == TALLY_GUEST ? event->guest : event->host;
}

const char *events_precision_note(const struct tally_events *events)
{
    for (unsigned i = 0; i < events->count; i++)
        if (events->list[i].asks_precision)
            return "Nothing precise is behind :p and :P, since Tallyvisor uses neither PEBS nor "
                   "IBS.";
    return NULL;
}

struct text event_describe(const struct tally_event *event)
{
    struct text text = {0};

    text_add(&text, "%s %s %s.", event->name,
             event_is_available(event) ? "counts" : "is unavailable:", event->note);
    return text;
}

struct text events_count_substitutes(const struct tally_events *events)
{
    struct text text = {0};
    unsigned count = 0;

    for (unsigned i = 0; i < events->count; i++)
        if (events->list[i].note && event_is_available(&events->list[i]) && !count++)
            text_add(&text, "%s is a substitute", events->list[i].name);
    if (count > 1)
        text_fail(&text, "%u events are substitutes", count);
    return text;
}

uint64_t reading_side_tsc(const struct tally_reading *reading, unsigned row, enum tally_side side,
                          bool raw)
{
    const struct tally_correction *correction = tally_reading_correction(reading, row);
    const struct tally_vcpu_row *vcpu = &reading->vcpus[row];
    uint64_t guest = raw && correction ? correction->raw_guest_tsc : vcpu->guest_tsc;
    uint64_t both = vcpu->guest_tsc + vcpu->host_tsc;

    return side == TALLY_GUEST ? guest : both - MIN(guest, both);
}

uint64_t reading_elapsed_tsc(const struct tally_reading *reading)
{
    return reading->core_count ? reading->cores[0].elapsed_tsc : 0;
}

double ticks_to_ns(const struct tally_info *info, double ticks)
{
    return ticks * 1e6 / (double)info->tsc_khz;
}

double reason_mean_ns(const struct tally_info *info, uint64_t tsc, uint64_t exits)
{
    return exits ? ticks_to_ns(info, (double)tsc / (double)exits) : 0;
}

/* Welford's method. A long double holds any count exactly. */
void series_add(struct series *series, long double value)
{
    long double distance = value - series->mean;

    series->mean += distance / ++series->runs;
    series->squares += distance * (value - series->mean);
}

uint64_t series_mean(const struct series *series)
{
    return (uint64_t)roundl(series->mean);
}

double series_deviation(const struct series *series)
{
    if (series->runs < 2 || series->mean <= 0)
        return 0;
    return (double)(100 * sqrtl(series->squares / (series->runs - 1) / series->runs) /
                    series->mean);
}

double figure_coverage(const struct figure *figure)
{
    return figure->enabled ? (double)figure->counted / (double)figure->enabled : 1;
}

double coverage_percent(double coverage)
{
    return coverage < 1 ? MIN(100 * coverage, 99.99) : 100;
}

static void figure_add(struct figure *figure, const struct tally_count *count,
                       const struct sheet *sheet)
{
    figure->counted += count->counted;
    figure->enabled += count->enabled;
    if ((count->counted || !count->enabled) && !sheet->is_off)
        series_add(&figure->series, sheet->raw        ? count->raw
                                    : sheet->unscaled ? count->count
                                                      : count->value);
}

static void add_event(struct sheet *sheet, const struct tally_reading *reading, unsigned event)
{
    struct tally_count sides[TALLY_SIDE_COUNT] = {0}, reasons[TALLY_EXIT_COUNT] = {0};

    for (unsigned i = 0; i < reading->vcpu_count; i++) {
        const struct tally_vcpu_row *row = &reading->vcpus[i];

        if (!scope_has_vcpu(&sheet->scope, row))
            continue;
        tally_count_add(&sides[TALLY_GUEST], &row->guest[event]);
        tally_count_add(&sides[TALLY_HOST], &row->host[event]);
        for (unsigned reason = 0; row->reasons && reason < TALLY_EXIT_COUNT; reason++)
            tally_count_add(&reasons[reason], &row->reasons[reason].host[event]);
    }
    for (unsigned i = 0; i < reading->core_count; i++)
        if (scope_has_core(&sheet->scope, reading->cores[i].core))
            tally_count_add(&sides[TALLY_SELF], &reading->cores[i].self[event]);
    if (sheet->events->list[event].source == TALLY_FROM_DURATION && reading->core_count)
        sides[TALLY_GUEST] = reading->cores[0].self[event]; /* it is the same for every scope */
    for (enum tally_side side = 0; side < TALLY_SIDE_COUNT; side++)
        if (event_has_side(&sheet->events->list[event], side))
            figure_add(&sheet->figures[event][side], &sides[side], sheet);
    for (unsigned reason = 0; reason < TALLY_EXIT_COUNT; reason++)
        figure_add(&sheet->reasons[reason].events[event], &reasons[reason], sheet);
    sides[TALLY_GUEST].value += sides[TALLY_HOST].value;
    sides[TALLY_GUEST].count += sides[TALLY_HOST].count;
    sides[TALLY_GUEST].raw += sides[TALLY_HOST].raw;
    figure_add(&sheet->both_sides[event], &sides[TALLY_GUEST], sheet);
}

static void add_reason(struct sheet_reason *sum, const struct tally_reason *reason)
{
    sum->exits += reason->exits;
    sum->tsc += reason->tsc;
    for (unsigned bin = 0; reason->times && bin < TALLY_TIME_BINS; bin++)
        sum->times[bin] += reason->times[bin];
}

static void add_vcpus(struct sheet *sheet, const struct tally_reading *reading)
{
    struct tally_vcpu_row sum = {0};

    for (unsigned i = 0; i < reading->vcpu_count; i++) {
        const struct tally_vcpu_row *row = &reading->vcpus[i];

        if (!scope_has_vcpu(&sheet->scope, row))
            continue;
        sum.exits += row->exits;
        sum.emulated += row->emulated;
        sum.guest_tsc +=
            sheet->raw ? reading_side_tsc(reading, i, TALLY_GUEST, true) : row->guest_tsc;
        sum.host_tsc += sheet->raw ? reading_side_tsc(reading, i, TALLY_HOST, true) : row->host_tsc;
        for (unsigned reason = 0; row->reasons && reason < TALLY_EXIT_COUNT; reason++)
            add_reason(&sheet->reasons[reason], &row->reasons[reason]);
    }
    series_add(&sheet->exits, sum.exits);
    series_add(&sheet->emulated, sum.emulated);
    series_add(&sheet->tsc[TALLY_GUEST], sum.guest_tsc);
    series_add(&sheet->tsc[TALLY_HOST], sum.host_tsc);
}

static void add_bounds(struct sheet *sheet, const struct tally_reading *reading)
{
    uint64_t bounds[TALLY_MAX_SET_EVENTS] = {0}, tsc_bound = 0;
    bool known = false;

    for (unsigned i = 0; i < reading->vcpu_count; i++) {
        const struct tally_correction *correction = tally_reading_correction(reading, i);

        if (!correction || !scope_has_vcpu(&sheet->scope, &reading->vcpus[i]))
            continue;
        known = !sheet->raw;
        sheet->notes |= correction->notes;
        tsc_bound += correction->tsc_bound;
        for (unsigned event = 0; event < reading->event_count; event++)
            bounds[event] += correction->bounds[event];
    }
    for (unsigned event = 0; known && event < reading->event_count; event++)
        series_add(&sheet->bounds[event], bounds[event]);
    if (known)
        series_add(&sheet->tsc_bound, tsc_bound);
}

static void add_cores(struct sheet *sheet, const struct tally_reading *reading)
{
    struct tally_core_row sum = {0};

    for (unsigned i = 0; i < reading->core_count; i++) {
        const struct tally_core_row *row = &reading->cores[i];

        if (!scope_has_core(&sheet->scope, row->core))
            continue;
        sum.elapsed_tsc = MAX(sum.elapsed_tsc, row->elapsed_tsc);
        sum.work_tsc += row->work_tsc;
    }
    series_add(&sheet->elapsed_tsc, sum.elapsed_tsc);
    series_add(&sheet->tsc[TALLY_SELF], sum.work_tsc);
}

static void add_counts(struct sheet *sheet, const struct tally_reading *reading)
{
    sheet->runs++;
    for (unsigned event = 0; event < sheet->events->count; event++)
        if (event_is_available(&sheet->events->list[event]))
            add_event(sheet, reading, event);
    add_vcpus(sheet, reading);
    add_cores(sheet, reading);
}

void sheet_add(struct sheet *sheet, const struct tally_reading *reading)
{
    add_counts(sheet, reading);
    add_bounds(sheet, reading);
}

/* The whole's error bounds hold for any part. */
void sheet_add_rows(struct sheet *sheet, const struct tally_reading *reading,
                    const struct tally_vcpu_row *rows, unsigned count)
{
    struct tally_reading part = reading ? *reading : (struct tally_reading){0};

    part.vcpus = rows;
    part.vcpu_count = count;
    add_counts(sheet, &part);
    if (reading)
        add_bounds(sheet, reading);
}

static bool is_generic(const struct tally_event *event, const char *name)
{
    return event->generic && name ? strcmp(event->generic, name) == 0 : event->generic == name;
}

/* Returns 0 if there is no such event. */
static long double find_mean(const struct sheet *sheet, const char *generic, uint64_t levels,
                             enum tally_side side)
{
    for (unsigned i = 0; i < sheet->events->count; i++) {
        const struct tally_event *event = &sheet->events->list[i];

        if (is_generic(event, generic) &&
            (tally_event_is_clock(event) ? BOTH_LEVELS : selector_of(event) & BOTH_LEVELS) ==
                levels &&
            sheet->figures[i][side].series.runs)
            return sheet->figures[i][side].series.mean;
    }
    return 0;
}

struct ratio sheet_ratio(const struct sheet *sheet, unsigned event, enum tally_side side)
{
    const struct tally_event *above = &sheet->events->list[event];
    const struct series *series = &sheet->figures[event][side].series;
    long double clock_ns;

    /* Unscaled counts may cover different times. */
    for (size_t i = 0; series->runs && !sheet->raw && !sheet->unscaled && i < ARRAY_SIZE(relations);
         i++) {
        long double below =
            find_mean(sheet, relations[i].below, selector_of(above) & BOTH_LEVELS, side);

        if (is_generic(above, relations[i].above) && below > 0)
            return (struct ratio){relations[i].per,
                                  relations[i].factor * (double)(series->mean / below)};
    }
    if (!series->runs || sheet->raw || sheet->unscaled)
        return (struct ratio){0};
    if (tally_event_is_clock(above) && sheet->elapsed_ns > 0)
        return (struct ratio){"time elapsed (CPUs utilized)",
                              (double)series->mean / sheet->elapsed_ns};
    clock_ns = find_mean(sheet, "task-clock", BOTH_LEVELS, side);
    if (above->source == TALLY_FROM_COUNTER && clock_ns > 0)
        return (struct ratio){"us (M/sec)", (double)(1000 * series->mean / clock_ns)};
    return (struct ratio){0};
}

unsigned sheet_rank_reasons(const struct sheet *sheet, enum tally_exit order[TALLY_EXIT_COUNT])
{
    unsigned count = 0;

    for (enum tally_exit reason = 0; reason < TALLY_EXIT_COUNT; reason++) {
        uint64_t tsc = sheet->reasons[reason].tsc;
        unsigned at = count;

        if (!tsc && !sheet->reasons[reason].exits)
            continue;
        for (count++; at && sheet->reasons[order[at - 1]].tsc < tsc; at--)
            order[at] = order[at - 1];
        order[at] = reason;
    }
    return count;
}

bool times_percentile(const uint64_t times[TALLY_TIME_BINS], unsigned percent, double *ticks)
{
    uint64_t total = 0, seen = 0;

    for (unsigned bin = 0; times && bin < TALLY_TIME_BINS; bin++)
        total += times[bin];
    for (unsigned bin = 0; total; bin++) {
        seen += times[bin];
        if (seen * 100 >= total * percent) {
            *ticks = ((double)tally_bin_start(bin) + (double)(tally_bin_start(bin + 1) - 1)) / 2;
            return true;
        }
    }
    return false;
}
