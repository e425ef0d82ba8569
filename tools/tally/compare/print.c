/* A comparison as a table, as Markdown, or as JSON. */
#include <jansson.h>
#include <math.h>
#include <string.h>

#include "compare.h"
#include "format/cell.h"
#include "format/sheet.h"

#define JSON_FLAGS (JSON_ENSURE_ASCII | JSON_REAL_PRECISION(15))

/* Below this many percent, two decimal places would hide a change. */
#define SMALL_PERCENT 0.1
/* And below this count, rounding a mean would. */
#define SMALL_COUNT  100
#define SMALL_METRIC 1000

enum column {
    EVENT,
    SIDE,
    MEAN_A,
    MEAN_B,
    CHANGE,
    INTERVAL,
    VERDICT,
    COLUMNS
};

static const char *const verdict_names[] = {
    [VERDICT_SAME] = "same",   [VERDICT_NOISE] = "noise",     [VERDICT_HIGHER] = "higher",
    [VERDICT_LOWER] = "lower", [VERDICT_ONE_RUN] = "one run",
};

static const char *const outcome_names[] = {
    [GATE_PASSED] = "passed",
    [GATE_UNDECIDED] = "undecided",
    [GATE_FAILED] = "failed",
    [GATE_NOT_COUNTED] = "error",
};

struct text change_format(double percent)
{
    struct text text = {0};
    int places =
        percent == 0 || fabs(percent) >= SMALL_PERCENT ? 2 : 1 - (int)floor(log10(fabs(percent)));
    g_autofree char *digits = g_strdup_printf(percent == 0 ? "%.*f" : "%+.*f", places, percent);

    text_add(&text, "%s%%", digits);
    return text;
}

static const char *verdict_of(const struct compared *row)
{
    return row->has_change ? verdict_names[row->change.verdict] : "not compared";
}

static char *mean_cell(const struct quantity *quantity)
{
    if (!is_counted(quantity))
        return g_strdup(quantity ? "not counted" : "-");
    if (strcmp(quantity->key, SECONDS_NAME) == 0)
        return g_strdup_printf("%.6f", quantity->estimate.mean);
    if (is_metric(quantity) && quantity->estimate.mean < SMALL_METRIC)
        return g_strdup_printf("%.4g", quantity->estimate.mean);
    if (quantity->estimate.mean < SMALL_COUNT &&
        quantity->estimate.mean != round(quantity->estimate.mean))
        return g_strdup_printf("%.1f", quantity->estimate.mean);
    if (quantity->estimate.mean >= (double)INT64_MAX)
        return g_strdup_printf("%.4g", quantity->estimate.mean);
    return g_strdup(cell_count(true, (uint64_t)round(quantity->estimate.mean)).chars);
}

/* Even in a code span, a bar would end a cell of Markdown. */
static char *name_cell(const struct comparison *comparison, const char *name)
{
    g_auto(GStrv) parts = g_strsplit(comparison_quote(comparison, name), "|", -1);

    return g_strjoinv("\\x7c", parts);
}

static char **cells_of(const struct comparison *comparison, const struct compared *row)
{
    const struct change *change = &row->change;
    char **cells = g_new0(char *, COLUMNS + 1);

    cells[EVENT] = name_cell(comparison, row->name);
    cells[SIDE] = g_strdup(row->side == NO_SIDE ? "-" : side_names[row->side]);
    cells[MEAN_A] = mean_cell(row->of[0]);
    cells[MEAN_B] = mean_cell(row->of[1]);
    cells[CHANGE] = g_strdup(row->has_change ? change_format(change->percent).chars : "-");
    cells[INTERVAL] = row->has_change && change->has_spread
                          ? g_strdup_printf("%s to %s", change_format(change->low).chars,
                                            change_format(change->high).chars)
                          : g_strdup("-");
    cells[VERDICT] = g_strconcat(verdict_of(row), is_scaled(row) ? " (scaled)" : "", NULL);
    return cells;
}

static GPtrArray *make_table(const struct comparison *comparison)
{
    GPtrArray *table = g_ptr_array_new_with_free_func((GDestroyNotify)g_strfreev);
    g_autofree char *heading =
        g_strdup_printf("event,side,A,B,change,%g%% interval,verdict", comparison->confidence);

    g_ptr_array_add(table, g_strsplit(heading, ",", -1));
    for (unsigned i = 0; i < comparison->rows->len; i++)
        g_ptr_array_add(table,
                        cells_of(comparison, &g_array_index(comparison->rows, struct compared, i)));
    return table;
}

static void print_text_table(const GPtrArray *table, FILE *out)
{
    int widths[COLUMNS] = {0};

    for (unsigned i = 0; i < table->len; i++)
        for (unsigned column = 0; column < COLUMNS; column++)
            widths[column] = MAX(widths[column], (int)strlen(((char **)table->pdata[i])[column]));
    for (unsigned i = 0; i < table->len; i++) {
        char **cells = table->pdata[i];

        if (i > 1 && strcmp(cells[SIDE], ((char **)table->pdata[i - 1])[SIDE]) != 0)
            fputc('\n', out);
        for (unsigned column = 0; column < VERDICT; column++)
            fprintf(out, "  %*s", column < MEAN_A ? -widths[column] : widths[column],
                    cells[column]);
        fprintf(out, "  %s\n", cells[VERDICT]);
    }
}

static void print_markdown_table(const GPtrArray *table, FILE *out)
{
    for (unsigned i = 0; i < table->len; i++) {
        g_autofree char *line = g_strjoinv(" | ", table->pdata[i]);

        fprintf(out, "| %s |\n%s", line, i ? "" : "|---|---|--:|--:|--:|--:|---|\n");
    }
}

static void print_for_people(const struct comparison *comparison, FILE *out)
{
    bool is_markdown = comparison->options->format == COMPARE_MARKDOWN;
    const char *bullet = is_markdown ? "- " : "", *bold = is_markdown ? "**" : "";
    g_autoptr(GPtrArray) table = make_table(comparison);

    for (unsigned i = 0; i < 2; i++) {
        const struct measurement *side = &comparison->sides[i];

        fprintf(out, "%s%c: %s (%u run%s)\n", bullet, side_letter(i),
                comparison_quote(comparison, side->title), side->runs, plural(side->runs));
    }
    fputc('\n', out);
    (is_markdown ? print_markdown_table : print_text_table)(table, out);
    for (unsigned i = 0; i < comparison->warnings->len; i++)
        fprintf(out, "%s%sWarning: %s\n", i ? "" : "\n", bullet,
                (const char *)comparison->warnings->pdata[i]);
    for (unsigned i = 0; i < comparison->judgements->len; i++) {
        const struct judgement *it = &g_array_index(comparison->judgements, struct judgement, i);
        const char *outcome = outcome_names[it->outcome];

        fprintf(out, "%s%s%c%s%s: %s\n", i && !is_markdown ? "" : "\n", bold,
                g_ascii_toupper(*outcome), outcome + 1, bold, it->sentence);
    }
}

/* JSON has no infinity. */
static json_t *real(bool is_known, double number)
{
    return is_known && isfinite(number) ? json_real(number) : json_null();
}

static json_t *side_name(enum tally_side side)
{
    return side == NO_SIDE ? json_null() : json_string(side_names[side]);
}

static json_t *row_object(const struct compared *row)
{
    const struct change *change = &row->change;
    json_t *means[2];

    for (unsigned i = 0; i < 2; i++)
        means[i] = is_counted(row->of[i]) ? json_real(row->of[i]->estimate.mean) : json_null();
    return json_pack(
        "{ss so so so so so so ss sb}", "event", row->name, "side", side_name(row->side), "a",
        means[0], "b", means[1], "change", real(row->has_change, change->percent), "low",
        real(change->has_spread, change->low), "high", real(change->has_spread, change->high),
        "verdict", verdict_of(row), "scaled", is_scaled(row));
}

static json_t *side_object(const struct comparison *comparison, unsigned index)
{
    const struct measurement *side = &comparison->sides[index];

    return json_pack("{ss si}", "name", comparison_quote(comparison, side->title), "runs",
                     (int)side->runs);
}

static void print_json(const struct comparison *comparison, FILE *out)
{
    json_t *rows = json_array(), *warnings = json_array(), *gates = json_array();
    json_auto_t *whole = json_pack("{so so sf so so so}", "a", side_object(comparison, 0), "b",
                                   side_object(comparison, 1), "confidence", comparison->confidence,
                                   "rows", rows, "warnings", warnings, "limits", gates);

    need_memory(whole);
    for (unsigned i = 0; i < comparison->rows->len; i++)
        json_array_append_new(rows,
                              row_object(&g_array_index(comparison->rows, struct compared, i)));
    for (unsigned i = 0; i < comparison->warnings->len; i++)
        json_array_append_new(warnings, json_string(comparison->warnings->pdata[i]));
    for (unsigned i = 0; i < comparison->judgements->len; i++) {
        const struct judgement *it = &g_array_index(comparison->judgements, struct judgement, i);

        json_array_append_new(
            gates, json_pack("{ss so sf ss}", "event", comparison_quote(comparison, it->gate->name),
                             "side", side_name(it->gate->side), "limit", it->gate->percent,
                             "outcome", outcome_names[it->outcome]));
    }
    json_dumpf(whole, out, JSON_FLAGS);
    fputc('\n', out);
}

void comparison_print(const struct comparison *comparison, FILE *out)
{
    if (comparison->options->format == COMPARE_JSON)
        print_json(comparison, out);
    else
        print_for_people(comparison, out);
}
