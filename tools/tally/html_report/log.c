/* A capture of the serial line: its reports become figures, and its other lines stay text. */
#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

#include "format/cell.h"
#include "format/summary.h"
#include "log_line.h"
#include "readers.h"
#include "tally/console.h"

#define SHOWN_LINES 2000
#define MAX_NAMES   1024

/* The lines that a sound report has once for each vCPU. */
enum tallied_line {
    GUEST_TIME_LINES,
    HOST_TIME_LINES,
    TOTAL_LINES,
    TALLIED_LINES
};

struct moment {
    uint64_t elapsed; /* TSC ticks, on the first vCPU's core */
    struct summary_counts guest, host;
    bool is_final;
};

struct log_vm {
    struct arriving {
        unsigned number, lines[TALLIED_LINES], guest_lines, host_lines;
        uint64_t elapsed;
        bool has_begun, is_damaged;
    } arriving;
    struct summary_report last; /* that was sound */
    bool has_lost_last;         /* a later one was not */
    GArray *moments;
};

struct log {
    struct page *page;
    struct summary summary;
    struct log_vm vms[MAX_VMS]; /* in the summary's order */
    uint64_t tsc_khz, damaged_reports, line_count;
    GQueue lines;
    GPtrArray *names; /* of the VMs that have started or reported */
    char *quoter;     /* the first guest whose console has a report line, or NULL */
};

static bool same(const char *a, const char *b)
{
    return strcmp(a, b) == 0;
}

static bool has_only_figures(const char *value)
{
    size_t digits;

    while ((digits = strspn(value, "0123456789")) && value[digits] == ' ') {
        value += digits + 1;
        value += strspn(value, "abcdefghijklmnopqrstuvwxyz_");
        value += *value == '=';
    }
    return digits && !value[digits];
}

static void tally_line(struct arriving *arriving, const struct tally_report_line *line,
                       const char *text)
{
    bool is_guest = same(line->side, "GUEST"), is_host = same(line->side, "HOST");
    bool is_total = same(line->side, "CORE") && same(line->name, "TOTAL");

    arriving->number = line->number;
    arriving->has_begun = true;
    arriving->guest_lines += is_guest;
    arriving->host_lines += is_host;
    arriving->lines[GUEST_TIME_LINES] += same(line->name, "GUEST_TSC");
    arriving->lines[HOST_TIME_LINES] += same(line->name, "HOST_TSC");
    arriving->lines[TOTAL_LINES] += is_total;
    if (is_guest || is_host || is_total || same(line->side, "EXIT") || same(line->side, "TIME"))
        arriving->is_damaged |= !has_only_figures(line->value);
    if (is_total && strstr(text, ">CORE:0:"))
        arriving->is_damaged |= !tally_report_event(line, "tsc", &arriving->elapsed);
}

/* Text has no checksum, but a report's parts must agree. A changed digit in GUEST would pass. */
static bool is_sound(const struct arriving *arriving, const struct summary_report *report)
{
    bool agrees = !arriving->is_damaged && arriving->elapsed &&
                  arriving->guest_lines == arriving->host_lines &&
                  arriving->lines[GUEST_TIME_LINES] == arriving->lines[TOTAL_LINES] &&
                  arriving->lines[HOST_TIME_LINES] == arriving->lines[TOTAL_LINES];

    for (unsigned row = 0; row < ROW_COUNT; row++) {
        uint64_t sum = 0;

        for (unsigned i = 0; i < report->reason_count; i++)
            sum += report->reasons[i].cost.value[row];
        agrees &=
            sum == report->host.value[row] && report->guest.known[row] == report->host.known[row];
    }
    return agrees;
}

static void leave_report_out(struct log *log, struct log_vm *vm)
{
    log->damaged_reports++;
    vm->has_lost_last = true;
    vm->arriving = (struct arriving){0};
}

static void end_report(struct log *log, struct log_vm *vm, const struct summary_report *report)
{
    struct moment moment = {vm->arriving.elapsed, report->guest, report->host,
                            !same(report->state.chars, "running") &&
                                !same(report->state.chars, "paused")};

    if (!is_sound(&vm->arriving, report)) {
        leave_report_out(log, vm);
        return;
    }
    vm->moments = vm->moments ?: g_array_new(false, false, sizeof(moment));
    g_array_append_val(vm->moments, moment);
    vm->last = *report;
    vm->has_lost_last = false;
    vm->arriving = (struct arriving){0};
}

static void note_name(struct log *log, const char *name)
{
    if (log->names->len < MAX_NAMES &&
        !g_ptr_array_find_with_equal_func(log->names, name, g_str_equal, NULL))
        g_ptr_array_add(log->names, g_strdup(name));
}

/*
 * A logger's number may run into the VM's name, as in the "12-web" of grep's context lines. That
 * shows only if the name is known.
 */
static const char *find_known_name(const struct log *log, const char *text)
{
    size_t length = strcspn(text, ":"), most = strspn(text, "0123456789-.TZ");

    for (size_t skipped = 0; most && skipped <= most; skipped++) {
        for (unsigned i = 0; i < log->names->len; i++) {
            const char *name = log->names->pdata[i];

            if (strlen(name) + skipped == length && g_str_has_prefix(text + skipped, name))
                return text + skipped;
        }
    }
    return text;
}

static void take_report_line(struct log *log, const struct tally_report_line *line,
                             const char *text)
{
    note_name(log, line->vm);
    summary_take_line(&log->summary, text);
    if (same(line->side, "COVERAGE"))
        page_note(log->page, page_text("%s: %s was scaled, having given its counter up for a time.",
                                       line->vm, line->name));
    for (unsigned i = 0; i < log->summary.vm_count; i++) {
        if (!same(log->summary.vms[i].name, line->vm))
            continue;
        if (log->vms[i].arriving.has_begun && log->vms[i].arriving.number != line->number)
            leave_report_out(log, &log->vms[i]);
        tally_line(&log->vms[i].arriving, line, text);
        if (same(line->side, "STATE"))
            end_report(log, &log->vms[i], &log->summary.vms[i].whole);
    }
}

static void take_banner_line(struct log *log, const char *words)
{
    char name[MAX_VM_NAME + 1];

    if (fnmatch("vm * started", words, 0) == 0 && sscanf(words, "vm %31s", name) == 1)
        note_name(log, name);
    else if (g_str_has_prefix(words, "TSC at "))
        log->tsc_khz = strtoull(words + strlen("TSC at "), NULL, 10);
    else if (fnmatch("* (family 0x*", words, 0) == 0)
        page_describe(log->page, page_text("A serial log from %.*s",
                                           (int)(strstr(words, " (family") - words), words));
    else if (g_str_has_prefix(words, "nested under"))
        page_note(log->page, page_text("It ran %s.", words));
    else if (g_str_has_suffix(words, MODEL_NOTE) || strstr(words, BRIEF_MODEL_NOTE))
        page_note(log->page, page_text(MODEL_NOTE));
}

static void take_line(void *context, enum log_speaker speaker, const char *text)
{
    struct log *log = context;
    struct tally_report_line line;

    if (speaker == LOG_REPORT && tally_report_parse(text = find_known_name(log, text), &line)) {
        take_report_line(log, &line, text);
        return;
    }
    if (speaker == LOG_HYPERVISOR && g_str_has_prefix(text, TALLY_LINE_PREFIX))
        take_banner_line(log, text + strlen(TALLY_LINE_PREFIX));
    if (speaker == LOG_GUEST && !log->quoter && strstr(text, LOG_REPORT_MARK) &&
        strstr(text, LOG_GUEST_MARK))
        log->quoter = g_strndup(text, MIN(strcspn(text, "|"), MAX_VM_NAME));
    g_queue_push_tail(&log->lines, page_text("%s", text));
    if (log->line_count++ >= SHOWN_LINES)
        json_decref(g_queue_pop_head(&log->lines));
}

/* Scaled counts may fall a little from one report to the next. */
static double gain(uint64_t before, uint64_t after)
{
    return (double)(after - MIN(before, after));
}

/* Totals start again with each run of the VM. After `reset` or a reboot, so does the clock. */
static GArray *windows_of(const GArray *moments, enum summary_row row, double ticks_per_unit)
{
    static const struct moment nothing;
    GArray *windows = g_array_new(false, false, sizeof(struct window));
    const struct moment *before = &nothing;
    struct window window = {0};

    for (unsigned i = 0; i < moments->len; i++) {
        const struct moment *now = &g_array_index(moments, struct moment, i);

        if (now->elapsed < before->elapsed)
            before = &nothing;
        window.from = window.to;
        window.to += gain(before->elapsed, now->elapsed) / ticks_per_unit;
        if (before->is_final || now->guest.value[ROW_TSC] < before->guest.value[ROW_TSC])
            before = &nothing;
        window.guest = gain(before->guest.value[row], now->guest.value[row]);
        window.host = gain(before->host.value[row], now->host.value[row]);
        if (now->guest.known[row] && (before == &nothing || before->guest.known[row]))
            g_array_append_val(windows, window);
        before = now;
    }
    return windows;
}

static void add_timeline(struct log *log, const char *name, const struct log_vm *vm)
{
    json_t *timeline =
        page_add_timeline(log->page, page_text("%s: GUEST against HOST over time", name),
                          log->tsc_khz ? "s" : "billion TSC ticks");

    for (enum summary_row row = 0; row < ROW_COUNT; row++) {
        g_autoptr(GArray) windows =
            windows_of(vm->moments, row, log->tsc_khz ? (double)log->tsc_khz * 1e3 : 1e9);

        page_add_measure(timeline, json_string(summary_row_title(row)), windows);
    }
}

static void add_totals(struct page *page, const char *name, const struct summary_report *report)
{
    json_t *rows = page_add_table(page, page_text("%s: totals (%s)", name, report->state.chars),
                                  json_pack("[ssss]", "event", "GUEST", "HOST", "HOST share"));

    for (enum summary_row row = 0; row < ROW_COUNT; row++) {
        uint64_t guest = report->guest.value[row], host = report->host.value[row];

        if (report->guest.known[row])
            json_array_append_new(
                rows, json_pack("[ssssf]", summary_row_title(row), cell_count(true, guest).chars,
                                cell_count(true, host).chars, cell_share(host, guest + host).chars,
                                (double)host / (double)MAX(guest + host, 1)));
    }
}

static void add_reasons(struct page *page, const char *name, struct summary_report *report)
{
    enum summary_row row = summary_rank_reasons(report);
    json_t *rows = page_add_table(
        page, page_text("%s: cost by exit reason", name),
        json_pack("[sssss]", "reason", "exits", summary_row_title(row), "each", "of HOST"));

    for (unsigned i = 0; i < report->reason_count; i++) {
        const struct summary_reason *reason = &report->reasons[i];

        json_array_append_new(rows,
                              page_cost_row(reason->name, reason->exits, reason->cost.value[row],
                                            report->host.value[row]));
    }
}

static void add_vm(struct log *log, const char *name, struct log_vm *vm)
{
    add_timeline(log, name, vm);
    add_totals(log->page, name, &vm->last);
    add_reasons(log->page, name, &vm->last);
    for (unsigned i = 0; i < vm->last.note_count; i++)
        page_note(log->page, page_text("%s: %s.", name, vm->last.notes[i].chars));
    g_array_unref(vm->moments);
}

static void add_console(struct log *log)
{
    json_t *lines = json_array();

    while (log->lines.length)
        json_array_append_new(lines, g_queue_pop_head(&log->lines));
    page_add_console(log->page,
                     log->line_count > SHOWN_LINES
                         ? page_text("The console's last %u lines", SHOWN_LINES)
                         : page_text("The console"),
                     lines);
}

static const struct log_vm *find_vm(const struct log *log, const char *name)
{
    for (unsigned i = 0; i < log->summary.vm_count; i++)
        if (same(log->summary.vms[i].name, name))
            return &log->vms[i];
    return NULL;
}

static void note_omissions(struct log *log)
{
    for (unsigned i = 0; i < log->summary.vm_count; i++)
        if (log->vms[i].arriving.has_begun)
            leave_report_out(log, &log->vms[i]);
    if (log->damaged_reports)
        page_note_omission(log->page,
                           page_text("Damaged or incomplete reports that were left out: %lu.",
                                     log->damaged_reports));
    for (unsigned i = 0; i < log->names->len; i++) {
        const char *name = log->names->pdata[i];
        const struct log_vm *vm = find_vm(log, name);

        if (!vm && log->summary.vm_count == MAX_VMS)
            page_note_omission(
                log->page,
                page_text("vm %s is left out: a page has room for %u VMs.", name, MAX_VMS));
        else if (!vm)
            page_note_omission(
                log->page, page_text("vm %s has started, but the log has no report of it.", name));
        else if (!vm->moments)
            page_note_omission(log->page,
                               page_text("vm %s is left out: none of its reports is whole.", name));
        else if (vm->has_lost_last)
            page_note_omission(log->page,
                               page_text("The last report of vm %s is left out, so its totals are "
                                         "those of report %u.",
                                         name, vm->last.number));
    }
}

static bool explain_lack_of_reports(const struct log *log, struct text *cause)
{
    if (log->summary.vm_count)
        return text_fail(cause, "none of its reports is whole");
    if (log->quoter)
        return text_fail(cause,
                         "its report lines all follow '%s| ', as a guest's own text does; if a "
                         "logger wrote that, remove it with sed",
                         log->quoter);
    return text_fail(cause, "it is no recording or trace of tally's, and has no report lines");
}

bool page_read_log(struct page *page, struct blob file, struct text *cause)
{
    g_autofree struct log *log = g_new0(struct log, 1);
    g_autoptr(GPtrArray) names = g_ptr_array_new_with_free_func(g_free);
    bool has_reports;

    log->page = page;
    log->names = names;
    page_describe(page, page_text("A serial log"));
    log_read_lines(file, take_line, log);
    note_omissions(log);
    for (unsigned i = 0; i < log->summary.vm_count; i++)
        if (log->vms[i].moments)
            add_vm(log, log->summary.vms[i].name, &log->vms[i]);
    has_reports = !page_is_empty(page) || explain_lack_of_reports(log, cause);
    add_console(log);
    g_free(log->quoter);
    return has_reports;
}
