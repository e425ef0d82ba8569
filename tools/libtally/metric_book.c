#include "metric_book.h"

#include <stdlib.h>
#include <string.h>

#include "perf_table.h"

static const struct tally_metric own_metrics[] = {
    {"IPC", "Instructions per cycle", .formula = "instructions / cycles"},
    {"CPI", "Cycles per instruction", .formula = "cycles / instructions"},
};

struct definition *book_add(struct metric_book *book, const struct tally_metric *metric,
                            unsigned kind)
{
    struct definition *added = &book->metrics[book->count];
    struct tally_metric *copy = &added->public;

    if (book->count == MAX_METRICS) {
        tally_fail(TALLY_ERROR_LIMIT, "the limit is %u metrics", MAX_METRICS);
        return NULL;
    }
    book->count++;
    *added = (struct definition){.public = *metric, .kind = kind, .scale = 1};
    copy->description = copy->description ?: "";
    copy->long_description = copy->long_description ?: "";
    copy->groups = copy->groups ?: "";
    copy->threshold = copy->threshold ?: "";
    copy->unit = copy->unit ?: "";
    copy->guest = copy->host = true;
    if (kind != ALL_KINDS)
        copy->core_type = core_type_name(book->cpu.kinds[kind].model.type);
    return added;
}

struct metric_book *book_open(const struct cpu *cpu, uint64_t tsc_khz)
{
    struct metric_book *book = error_calloc(sizeof(*book));

    if (!book)
        return NULL;
    book->cpu = *cpu;
    book->tsc_khz = tsc_khz;
    for (size_t i = 0; i < ARRAY_SIZE(own_metrics); i++)
        book_add(book, &own_metrics[i], ALL_KINDS);
    return book;
}

void book_close(struct metric_book *book)
{
    if (!book)
        return;
    for (struct formula *formula = book->formulas, *next; formula; formula = next) {
        next = formula->next;
        free(formula);
    }
    for (unsigned i = 0; i < book->input_count; i++)
        free(book->inputs[i]);
    free(book);
}

struct definition *book_find(struct metric_book *book, const char *name, unsigned kind)
{
    for (struct definition *metric = book->metrics; metric < book->metrics + book->count; metric++)
        if ((metric->kind == kind || metric->kind == ALL_KINDS) &&
            strcasecmp(metric->public.name, name) == 0)
            return metric;
    return NULL;
}

static bool add_row(struct metric_book *book, const json_t *row, unsigned kind)
{
    const char *constraint = row_text(row, "MetricConstraint") ?: "";
    const char *unit = row_text(row, "ScaleUnit") ?: "1"; /* such as "100%" */
    double scale = formula_read_number(unit, &unit);
    struct tally_metric metric = {.name = row_text(row, "MetricName"),
                                  .description = row_text(row, "BriefDescription"),
                                  .long_description = row_text(row, "PublicDescription"),
                                  .groups = row_text(row, "MetricGroup"),
                                  .formula = row_text(row, "MetricExpr"),
                                  .threshold = row_text(row, "MetricThreshold"),
                                  .unit = unit};
    struct definition *added;

    if (!metric.name || !metric.formula || book_find(book, metric.name, kind))
        return true;
    if (!(added = book_add(book, &metric, kind)))
        return false;
    added->scale = scale;
    added->avoids_group = strcmp(constraint, "NO_GROUP_EVENTS") == 0;
    return true;
}

bool book_add_tables(struct metric_book *book)
{
    for (unsigned kind = 0; kind < CPU_KINDS; kind++) {
        const struct cpu_model *model = &book->cpu.kinds[kind].model;
        const struct perf_table *table;
        const json_t *row;
        size_t index;

        if (!book->cpu.kinds[kind].present)
            continue;
        if (!(table = perf_table_of(model)))
            return false;
        book->table = table->name;
        json_array_foreach (table->rows, index, row)
            if (row_is_for(row, model->type) &&
                !add_row(book, row, row_has_core_type(row) ? kind : ALL_KINDS))
                return false;
    }
    return true;
}
