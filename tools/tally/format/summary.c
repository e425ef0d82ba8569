#include "summary.h"

#include <stdlib.h>
#include <string.h>

#include "bound.h"
#include "cell.h"

#define SHOWN_REASONS 5

static const struct {
    const char *title;
    const char *name;  /* in GUEST and HOST lines */
    const char *event; /* in EXIT lines */
} rows[ROW_COUNT] = {
    [ROW_INSTRUCTIONS] = {"instructions", "V3_PMON_RETIRED_INST_COUNT", "instructions"},
    [ROW_CYCLES] = {"cycles", "V3_PMON_CLOCK_COUNT", "cycles"},
    [ROW_LOADS] = {"loads", "V3_PMON_MEM_LOAD_COUNT", "loads"},
    [ROW_STORES] = {"stores", "V3_PMON_MEM_STORE_COUNT", "stores"},
    [ROW_CACHE_MISSES] = {"cache misses", "V3_PMON_CACHE_MISS_COUNT", "cache_misses"},
    [ROW_TLB_MISSES] = {"TLB misses", "V3_PMON_TLB_MISS_COUNT", "tlb_misses"},
    [ROW_TSC] = {"TSC ticks", "", "tsc"},
};

const char *summary_row_title(enum summary_row row)
{
    return rows[row].title;
}

static bool same(const char *a, const char *b)
{
    return strcmp(a, b) == 0;
}

static void counts_add(struct summary_counts *counts, enum summary_row row, uint64_t value)
{
    counts->value[row] += value;
    counts->known[row] = true;
}

static void add_total(struct summary_report *report, const struct tally_report_line *line)
{
    uint64_t value = strtoull(line->value, NULL, 10);

    if (same(line->name, "GUEST_TSC"))
        counts_add(&report->guest, ROW_TSC, value);
    if (same(line->name, "HOST_TSC"))
        counts_add(&report->host, ROW_TSC, value);
    for (unsigned row = 0; row < ROW_COUNT; row++)
        if (same(line->name, rows[row].name))
            counts_add(same(line->side, "GUEST") ? &report->guest : &report->host, row, value);
}

static void add_events(struct summary_counts *counts, const struct tally_report_line *line)
{
    uint64_t value;

    for (unsigned row = 0; row < ROW_COUNT; row++)
        if (tally_report_event(line, rows[row].event, &value))
            counts_add(counts, row, value);
}

static void add_exits(struct summary_report *report, const struct tally_report_line *line)
{
    struct summary_reason *reason = report->reasons;

    while (reason < report->reasons + report->reason_count && !same(reason->name, line->name))
        reason++;
    if (reason == report->reasons + SUMMARY_MAX_REASONS)
        return;
    report->reason_count += reason == report->reasons + report->reason_count;
    memcpy(reason->name, line->name, sizeof(reason->name));
    reason->exits += strtoull(line->value, NULL, 10);
    add_events(&reason->cost, line);
}

/* Every vCPU repeats the notes, and one of each is enough. */
static void add_note(struct summary_report *report, const struct tally_report_line *line)
{
    const char *title = line->name;
    struct text note = {0};

    for (unsigned row = 0; row < ROW_COUNT; row++)
        if (same(line->name, rows[row].name) || same(line->name, rows[row].event))
            title = rows[row].title;
    text_add(&note, "%s: %s", title, line->value);
    for (unsigned i = 0; i < report->note_count; i++)
        if (same(report->notes[i].chars, note.chars))
            return;
    if (report->note_count < SUMMARY_MAX_NOTES)
        report->notes[report->note_count++] = note;
}

static struct summary_vm *find_vm(struct summary *summary, const struct tally_report_line *line)
{
    struct summary_vm *vm = summary->vms;

    for (; vm < summary->vms + summary->vm_count; vm++)
        if (same(vm->name, line->vm))
            return vm;
    if (summary->vm_count == MAX_VMS)
        return NULL;
    summary->vm_count++;
    memcpy(vm->name, line->vm, sizeof(vm->name));
    return vm;
}

void summary_take_line(struct summary *summary, const char *text)
{
    struct tally_report_line line;
    struct summary_vm *vm = tally_report_parse(text, &line) ? find_vm(summary, &line) : NULL;

    if (!vm)
        return;
    if (vm->arriving.number != line.number)
        vm->arriving = (struct summary_report){.number = line.number};
    if (same(line.side, "GUEST") || same(line.side, "HOST") || same(line.side, "TIME")) {
        add_total(&vm->arriving, &line);
    } else if (same(line.side, "EXIT")) {
        add_exits(&vm->arriving, &line);
    } else if (same(line.side, "BOUND")) {
        add_events(&vm->arriving.bounds, &line);
    } else if (same(line.side, "NOTE")) {
        add_note(&vm->arriving, &line);
    } else if (same(line.side, "STATE")) {
        text_add(&vm->arriving.state, "%s", line.value);
        vm->whole = vm->arriving;
        vm->arriving = (struct summary_report){0};
    }
}

static struct cell ratio_cell(const struct summary_counts *counts, enum summary_row above,
                              enum summary_row below)
{
    return cell_ratio((double)counts->value[above],
                      counts->known[above] ? (double)counts->value[below] : 0);
}

static void print_ratio(FILE *out, const struct summary_report *report, const char *title,
                        enum summary_row above, enum summary_row below)
{
    if (report->guest.known[above] && report->guest.known[below])
        fprintf(out, "  %-24s %18s %18s\n", title, ratio_cell(&report->guest, above, below).chars,
                ratio_cell(&report->host, above, below).chars);
}

static void print_totals(FILE *out, const struct summary_report *report)
{
    const struct summary_counts *guest = &report->guest, *host = &report->host;

    fprintf(out, "  %-24s %18s %18s %12s\n", "", "GUEST", "HOST", "HOST share");
    for (unsigned row = 0; row < ROW_COUNT; row++)
        if (guest->known[row] && host->known[row])
            fprintf(out, "  %-24s %18s %18s %12s\n", rows[row].title,
                    cell_count(true, guest->value[row]).chars,
                    cell_count(true, host->value[row]).chars,
                    cell_share(host->value[row], guest->value[row] + host->value[row]).chars);
    print_ratio(out, report, "cycles per instruction", ROW_CYCLES, ROW_INSTRUCTIONS);
    print_ratio(out, report, "cache misses per load", ROW_CACHE_MISSES, ROW_LOADS);
}

static void print_bounds(FILE *out, const struct summary_report *report, const char *lab)
{
    const struct summary_counts *bounds = &report->bounds;
    struct text wide = {0};

    fputc('\n', out);
    for (unsigned row = 0; row < ROW_COUNT; row++) {
        uint64_t bound = bounds->value[row], guest = report->guest.value[row];

        if (!bounds->known[row])
            continue;
        fprintf(out, "  error bound of %-12s %15s", rows[row].title, cell_count(true, bound).chars);
        if (bound && guest)
            fprintf(out, "  (%s)", cell_share(bound, guest).chars);
        fputc('\n', out);
        if (bound_is_wide(bound, guest) && (row != ROW_TSC || bound_of_ticks_matters(lab)))
            text_add(&wide, "%s%s", wide.length ? ", " : "", rows[row].title);
    }
    if (wide.length)
        fprintf(out, "  Warning: %s.\n", bound_warning(wide.chars).chars);
}

static int compare_cost(const void *a, const void *b, void *measure)
{
    enum summary_row row = *(const enum summary_row *)measure;
    uint64_t left = ((const struct summary_reason *)a)->cost.value[row];
    uint64_t right = ((const struct summary_reason *)b)->cost.value[row];

    return (left < right) - (left > right);
}

enum summary_row summary_rank_reasons(struct summary_report *report)
{
    enum summary_row row = report->host.known[ROW_CYCLES] ? ROW_CYCLES : ROW_TSC;

    qsort_r(report->reasons, report->reason_count, sizeof(report->reasons[0]), compare_cost, &row);
    return row;
}

static void print_reasons(FILE *out, const struct summary_report *report)
{
    struct summary_report sorted = *report;
    enum summary_row row = summary_rank_reasons(&sorted);
    struct text each = {0};

    text_add(&each, "%s each", rows[row].title);
    fprintf(out, "\n  %-24s %18s %18s %12s\n", "most expensive exits", "exits", each.chars,
            "of HOST");
    for (unsigned i = 0; i < MIN(report->reason_count, SHOWN_REASONS); i++) {
        const struct summary_reason *reason = &sorted.reasons[i];
        uint64_t cost = reason->cost.value[row];
        bool known = reason->cost.known[row];

        fprintf(out, "  %-24s %18s %18s %12s\n", reason->name,
                cell_count(true, reason->exits).chars,
                cell_count(known && reason->exits, cost / MAX(reason->exits, 1)).chars,
                cell_share(cost, known ? report->host.value[row] : 0).chars);
    }
}

static void print_notes(FILE *out, const struct summary_report *report, bool *has_substitutes)
{
    const char *gap = "\n";

    for (unsigned i = 0; i < report->note_count; i++) {
        if (has_substitutes && strstr(report->notes[i].chars, ": counts ")) {
            *has_substitutes = true;
            continue;
        }
        fprintf(out, "%s  %s\n", gap, report->notes[i].chars);
        gap = "";
    }
}

bool summary_print(const struct summary *summary, const char *lab, FILE *out, bool *has_substitutes)
{
    bool printed = false;

    for (const struct summary_vm *vm = summary->vms; vm < summary->vms + summary->vm_count; vm++) {
        const struct summary_report *report = &vm->whole;

        if (!report->state.length)
            continue;
        fprintf(out, "\nSummary of vm %s (%s)\n\n", vm->name, report->state.chars);
        print_totals(out, report);
        if (report->bounds.known[ROW_TSC])
            print_bounds(out, report, lab);
        if (report->bounds.known[ROW_TSC] && !has_substitutes)
            fprintf(out, "  %s\n", BOUND_NOTE);
        if (report->reason_count)
            print_reasons(out, report);
        print_notes(out, report, has_substitutes);
        printed = true;
    }
    return printed;
}
