#include "frame.h"

#include <math.h>
#include <string.h>

#include "cli/notes.h"
#include "format/cell.h"
#include "format/sheet.h"

#define SHOWN_REASONS 5
#define SHOWN_TASKS   20
#define RATES_FORMAT  " %9s %7s %8s %8s\n"

struct frame {
    FILE *out;
    const struct session *session;
    const struct tally_events *events;
    const struct tally_reading *delta;
};

/* What some vCPUs gained in a second. */
struct rates {
    double guest_tsc, host_tsc, waiting_tsc, exits, reasons[TALLY_EXIT_COUNT];
};

static const char *const state_names[] = {
    [TALLY_VM_OFF] = "off",       [TALLY_VM_STARTING] = "starting", [TALLY_VM_RUNNING] = "running",
    [TALLY_VM_PAUSED] = "paused", [TALLY_VM_ENDING] = "ending",
};

/* It lasts until the next call. */
static const struct sheet *add_up(const struct frame *frame, int vm, int core)
{
    static struct sheet sheet;

    memset(&sheet, 0, sizeof(sheet));
    sheet.scope = (struct scope){vm, core, NULL};
    sheet.events = frame->events;
    sheet_add(&sheet, frame->delta);
    return &sheet;
}

static double seconds_of(const struct frame *frame, uint64_t ticks)
{
    return ticks_to_ns(frame->session->info, (double)ticks) / 1e9;
}

/* The cores are read one after another, so each has an interval of its own. */
static double per_second(const struct frame *frame, unsigned core, uint64_t count)
{
    for (unsigned i = 0; i < frame->delta->core_count; i++) {
        const struct tally_core_row *row = &frame->delta->cores[i];

        if (row->core == core && row->elapsed_tsc)
            return (double)count / seconds_of(frame, row->elapsed_tsc);
    }
    return 0;
}

static struct rates rates_of(const struct frame *frame, const struct scope *scope)
{
    struct rates rates = {0};

    for (unsigned i = 0; i < frame->delta->vcpu_count; i++) {
        const struct tally_vcpu_row *row = &frame->delta->vcpus[i];

        if (!scope_has_vcpu(scope, row))
            continue;
        rates.guest_tsc += per_second(frame, row->core, row->guest_tsc);
        rates.host_tsc += per_second(frame, row->core, row->host_tsc);
        rates.waiting_tsc += per_second(frame, row->core, row->waiting_tsc);
        rates.exits += per_second(frame, row->core, row->exits);
        for (unsigned reason = 0; reason < TALLY_EXIT_COUNT; reason++)
            rates.reasons[reason] += per_second(frame, row->core, row->reasons[reason].exits);
    }
    return rates;
}

static void print_share(const struct frame *frame, double ticks_per_second)
{
    fprintf(frame->out, " %6.1f", 100 * ticks_to_ns(frame->session->info, ticks_per_second) / 1e9);
}

static struct cell rate_cell(const struct frame *frame, double rate)
{
    return cell_count(reading_elapsed_tsc(frame->delta), (uint64_t)round(rate));
}

/* With misses, as a percentage of the guest's loads. */
static struct cell ratio_cell(const struct sheet *sheet, const char *generic, const char *per)
{
    struct cell cell = {"-"};

    for (unsigned i = 0; i < sheet->events->count; i++) {
        const char *name = sheet->events->list[i].generic;
        struct ratio ratio = sheet_ratio(sheet, i, TALLY_GUEST);
        bool is_share = strcmp(per, "load") == 0;

        if (name && strcmp(name, generic) == 0 && ratio.per && strcmp(ratio.per, per) == 0)
            snprintf(cell.chars, sizeof(cell.chars), "%.2f%s", ratio.value * (is_share ? 100 : 1),
                     is_share ? "%" : "");
    }
    return cell;
}

static void print_rates(const struct frame *frame, const struct sheet *sheet, double exits)
{
    fprintf(frame->out, RATES_FORMAT, rate_cell(frame, exits).chars,
            ratio_cell(sheet, "cycles", "instruction").chars,
            ratio_cell(sheet, "cache-misses", "load").chars,
            ratio_cell(sheet, "tlb-misses", "load").chars);
}

static void print_vms(const struct frame *frame)
{
    const struct tally_info *info = frame->session->info;

    fprintf(frame->out, "\n%-13s %-8s %6s %6s %6s" RATES_FORMAT, "VM", "STATE", "GUEST%", "HOST%",
            "WAIT%", "EXITS/s", "CPI", "CACHE", "TLB");
    for (unsigned vm = 0; vm < info->vm_count; vm++) {
        const struct sheet *sheet = add_up(frame, (int)vm, SCOPE_ANY);
        struct rates rates = rates_of(frame, &sheet->scope);
        enum tally_vm_state state = info->vms[vm].state;

        if (!info->vms[vm].vcpu_count || !choice_has_vm(&frame->session->choice, vm))
            continue;
        fprintf(frame->out, "%-13s %-8s", info->vms[vm].name,
                tally_vm_is_halted(frame->session->tally, vm) ? "halted"
                : state < ARRAY_SIZE(state_names)             ? state_names[state]
                                                              : "?");
        print_share(frame, rates.guest_tsc);
        print_share(frame, rates.host_tsc);
        print_share(frame, rates.waiting_tsc);
        print_rates(frame, sheet, rates.exits);
    }
}

static int by_time(gconstpointer a, gconstpointer b)
{
    const struct task_counts *one = *(void *const *)a, *other = *(void *const *)b;

    return (one->row.guest_tsc < other->row.guest_tsc) -
           (one->row.guest_tsc > other->row.guest_tsc);
}

static void print_tasks(const struct frame *frame, const struct processes *processes,
                        const GPtrArray *tasks)
{
    static struct sheet sheet;
    g_autoptr(GPtrArray) sums = g_ptr_array_new_with_free_func(g_free);
    g_auto(GStrv) notes = processes_notes(processes);

    processes_add_up(sums, tasks, frame->events->count);
    g_ptr_array_sort(sums, by_time);
    fprintf(frame->out, "\n%7s %-21s %6s %6s" RATES_FORMAT, processes->per_thread ? "TID" : "PID",
            "COMMAND", "GUEST%", "HOST%", "EXITS/s", "CPI", "CACHE", "TLB");
    for (unsigned i = 0; i < MIN(sums->len, SHOWN_TASKS); i++) {
        const struct task_counts *task = sums->pdata[i];
        const struct tally_vcpu_row *row = &task->row;
        struct text id = {0};

        memset(&sheet, 0, sizeof(sheet));
        sheet.scope = (struct scope){SCOPE_ANY, SCOPE_ANY, NULL};
        sheet.events = frame->events;
        sheet_add_rows(&sheet, NULL, row, 1);
        text_add(&id, "%u", task->tid);
        fprintf(frame->out, "%7s %-21s", task->has_pid ? id.chars : "-",
                task_title(task, frame->session).chars);
        print_share(frame, per_second(frame, row->core, row->guest_tsc));
        print_share(frame, per_second(frame, row->core, row->host_tsc));
        print_rates(frame, &sheet, per_second(frame, row->core, row->exits));
    }
    for (char **note = notes; *note; note++)
        fprintf(frame->out, "%s\n", *note);
}

static void print_cores(const struct frame *frame)
{
    fprintf(frame->out, "\n%-15s %6s %6s %6s %6s" RATES_FORMAT, "CORE", "IDLE%", "GUEST%", "HOST%",
            "SELF%", "EXITS/s", "CPI", "CACHE", "TLB");
    for (unsigned i = 0; i < frame->delta->core_count; i++) {
        const struct tally_core_row *row = &frame->delta->cores[i];
        const struct sheet *sheet = add_up(frame, SCOPE_ANY, (int)row->core);
        struct rates rates = rates_of(frame, &sheet->scope);

        fprintf(frame->out, "%-15u", row->core);
        print_share(frame, per_second(frame, row->core, row->idle_tsc));
        print_share(frame, rates.guest_tsc);
        print_share(frame, rates.host_tsc);
        print_share(frame, per_second(frame, row->core, row->work_tsc));
        print_rates(frame, sheet, rates.exits);
    }
}

static void print_reasons(const struct frame *frame)
{
    const struct choice *choice = &frame->session->choice;
    const struct sheet *sheet =
        add_up(frame, choice->vm_name ? (int)choice->vm : SCOPE_ANY, SCOPE_ANY);
    struct rates rates = rates_of(frame, &sheet->scope);
    enum tally_exit order[TALLY_EXIT_COUNT];
    unsigned count = sheet_rank_reasons(sheet, order);

    fprintf(frame->out, "\n%-28s %14s %9s %16s\n", "MOST EXPENSIVE EXIT REASONS", "OF HOST",
            "EXITS/s", "MEAN ns");
    for (unsigned i = 0; i < MIN(count, SHOWN_REASONS); i++) {
        const struct sheet_reason *reason = &sheet->reasons[order[i]];

        fprintf(frame->out, "%-28s %14s %9s %16s\n", tally_exit_name(order[i]),
                cell_share(reason->tsc, series_mean(&sheet->tsc[TALLY_HOST])).chars,
                rate_cell(frame, rates.reasons[order[i]]).chars,
                cell_count(reason->exits, (uint64_t)round(reason_mean_ns(
                                              frame->session->info, reason->tsc, reason->exits)))
                    .chars);
    }
}

static void print_notes(const struct frame *frame)
{
    const struct sheet *sheet = add_up(frame, SCOPE_ANY, SCOPE_ANY);
    const char *caveat = session_caveat(frame->session);
    bool names_substitutes = usual_note_is_wanted(events_count_substitutes(frame->events).chars);
    double coverage = 1;
    struct text usual;

    fputs("\nCPI is the guest's. CACHE and TLB are its misses per load.\n", frame->out);
    for (unsigned i = 0; i < frame->events->count; i++) {
        const struct tally_event *event = &frame->events->list[i];

        if (event->note && (names_substitutes || !event_is_available(event)))
            fprintf(frame->out, "%s\n", event_describe(event).chars);
        coverage = MIN(coverage, figure_coverage(&sheet->figures[i][TALLY_GUEST]));
    }
    if (coverage < 1)
        fprintf(frame->out, "Events take turns on the counters; the least coverage is %.2f%%.\n",
                coverage_percent(coverage));
    if (caveat && usual_note_is_wanted(session_brief_caveat(frame->session)))
        fprintf(frame->out, "%s\n", caveat);
    usual = usual_notes_take();
    if (usual.length)
        fprintf(frame->out, "Note: %s\n", usual.chars);
}

void top_print_frame(FILE *out, const struct session *session, const struct tally_events *events,
                     const struct tally_reading *delta, const struct working_sets *working_sets,
                     const struct processes *processes, const GPtrArray *tasks)
{
    struct frame frame = {out, session, events, delta};

    fprintf(out, "%s, over the last %.2f s\n", session->info->brand,
            seconds_of(&frame, reading_elapsed_tsc(delta)));
    print_vms(&frame);
    if (tasks)
        print_tasks(&frame, processes, tasks);
    working_sets_print(working_sets, session->info, out);
    print_reasons(&frame);
    print_cores(&frame);
    print_notes(&frame);
}
