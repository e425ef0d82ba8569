/* `tally stat` by process and by thread. */
#include <string.h>

#include "format/cell.h"
#include "stat.h"

#define COUNT_WIDTH 15

static bool is_in_a_section(const struct stat_job *job, const struct task_counts *task)
{
    for (unsigned i = 0; i < job->section_count; i++)
        if (scope_has_vcpu(&job->sections[i].sheet.scope, &task->row))
            return true;
    return false;
}

void stat_take_tasks(struct stat_job *job, const struct tally_reading *reading,
                     const GPtrArray *tasks)
{
    struct tally_vcpu_row *rows = g_new(struct tally_vcpu_row, tasks->len + 1);
    g_autoptr(GPtrArray) shown = g_ptr_array_new();

    for (unsigned i = 0; i < tasks->len; i++) {
        rows[i] = ((const struct task_counts *)tasks->pdata[i])->row;
        if (is_in_a_section(job, tasks->pdata[i]))
            g_ptr_array_add(shown, tasks->pdata[i]);
    }
    if (job->options.json)
        stat_print_json_of_tasks(job, reading, shown);
    for (unsigned i = 0; i < job->section_count; i++) {
        struct section *section = &job->sections[i];

        if (processes_are_chosen(&job->processes)) {
            sheet_add_rows(&section->sheet, reading, rows, tasks->len);
            stat_add_metrics(job, section, reading, rows, tasks->len);
        } else {
            sheet_add(&section->sheet, reading);
            stat_add_metrics(job, section, reading, reading->vcpus, reading->vcpu_count);
        }
    }
    g_free(rows);
    job->task_sums = job->task_sums ?: g_ptr_array_new_with_free_func(g_free);
    processes_add_up(job->task_sums, shown, reading->event_count);
}

static void divide(struct task_counts *task, unsigned event_count, unsigned runs)
{
    task->row.exits /= runs;
    task->row.guest_tsc /= runs;
    for (unsigned i = 0; i < 2 * event_count; i++) {
        task->counts[i].value /= runs;
        task->counts[i].count /= runs;
        task->counts[i].counted /= runs;
        task->counts[i].enabled /= runs;
    }
}

/* As perf has it. A spreadsheet would take some first characters for a formula's. */
static void print_csv(const struct stat_job *job, const struct task_counts *task)
{
    static struct section section;
    struct text title = task_title(task, &job->session);
    bool is_formula = title.length && strchr("=+-@", *title.chars);

    memset(&section, 0, sizeof(section));
    if (is_formula)
        text_add(&section.label, "\\x%02x", *title.chars);
    text_add(&section.label, "%s", title.chars + is_formula);
    if (task->has_pid)
        text_add(&section.label, "-%u", task->tid);
    section.sheet.scope = (struct scope){SCOPE_ANY, SCOPE_ANY, NULL};
    section.sheet.events = job->counters.info->events;
    section.sheet.unscaled = job->options.unscaled;
    sheet_add_rows(&section.sheet, NULL, &task->row, 1);
    stat_add_metrics(job, &section, NULL, &task->row, 1);
    stat_print_csv(job, &section);
    g_free(section.metrics);
}

static int width_of(const struct tally_event *event)
{
    return MAX((int)strlen(event->name), COUNT_WIDTH);
}

static void print_heading(const struct stat_job *job)
{
    const struct tally_events *events = job->counters.info->events;

    fprintf(job->out, "\nGUEST's counts by %s:\n\n ",
            job->processes.per_thread ? "thread" : "process");
    for (unsigned i = 0; i < events->count; i++)
        fprintf(job->out, " %*s", width_of(&events->list[i]), events->list[i].name);
    fprintf(job->out, " %11s %10s %7s%s  command\n", "seconds", "exits", "PID",
            job->processes.per_thread ? "     TID" : "");
}

/* An event that was asked for on the host's side alone shows that side. */
static void print_row(const struct stat_job *job, const struct task_counts *task)
{
    const struct tally_events *events = job->counters.info->events;

    fputc(' ', job->out);
    for (unsigned i = 0; i < events->count; i++) {
        const struct tally_event *event = &events->list[i];
        const struct tally_count *count = &(event->guest ? task->row.guest : task->row.host)[i];
        bool is_known = event_is_available(event) && (count->counted || !count->enabled);

        fprintf(job->out, " %*s", width_of(event),
                is_known
                    ? stat_cell(event, job->options.unscaled ? count->count : count->value).chars
                    : stat_absence(event));
    }
    fprintf(job->out, " %11.6f %10s", stat_seconds(job, task->row.guest_tsc),
            cell_count(true, task->row.exits).chars);
    for (unsigned i = 0; i <= job->processes.per_thread; i++) {
        if (task->has_pid)
            fprintf(job->out, " %7u", i ? task->tid : task->pid);
        else
            fprintf(job->out, " %7s", "-");
    }
    fprintf(job->out, "  %s\n", task_title(task, &job->session).chars);
}

void stat_print_tasks(struct stat_job *job)
{
    g_autoptr(GPtrArray) tasks = g_steal_pointer(&job->task_sums);

    if (!tasks || !processes_are_listed(&job->processes) || job->options.json)
        return;
    if (stat_prints_tables(job))
        print_heading(job);
    for (unsigned i = 0; i < tasks->len; i++) {
        divide(tasks->pdata[i], job->counters.info->events->count,
               MAX(job->sections->sheet.runs, 1));
        (job->options.separator ? print_csv : print_row)(job, tasks->pdata[i]);
    }
}
