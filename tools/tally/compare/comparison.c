/* Pairs the quantities of two measurements, and turns the gates' outcomes into a status. */
#include <string.h>

#include "compare.h"
#include "symbols/printable.h"

/* A code span, since Markdown's backslashes do not keep a forge from linking @names and addresses.
 */
static char *code_span(const char *text)
{
    size_t longest = 0;
    g_autofree char *fence = NULL;
    const char *space;

    for (const char *at = text; (at = strchr(at, '`')); at += strspn(at, "`"))
        longest = MAX(longest, strspn(at, "`"));
    fence = g_strnfill(longest + 1, '`');
    space = longest || !*text || *text == ' ' ? " " : "";
    return g_strconcat(fence, space, text, space, fence, NULL);
}

const char *comparison_quote(const struct comparison *comparison, const char *text)
{
    g_autofree char *printable = printable_copy(text);
    g_autofree char *span =
        comparison->options->format == COMPARE_MARKDOWN ? code_span(printable) : NULL;

    return g_string_chunk_insert(comparison->quotes, span ?: printable);
}

static void add_row(struct comparison *comparison, const struct quantity *a,
                    const struct quantity *b)
{
    struct compared row = {.name = (a ?: b)->name,
                           .side = (a ?: b)->side,
                           .of = {a, b},
                           .has_change = is_counted(a) && is_counted(b)};

    if (row.has_change)
        row.change = change_between(&a->estimate, &b->estimate, comparison->confidence);
    g_array_append_val(comparison->rows, row);
}

static void add_rows_of(struct comparison *comparison, enum tally_side side)
{
    const struct measurement *a = &comparison->sides[0], *b = &comparison->sides[1];

    for (unsigned i = 0; i < a->quantities->len; i++) {
        const struct quantity *it = a->quantities->pdata[i];

        if (it->side == side)
            add_row(comparison, it, measurement_find(b, it->key, side));
    }
    for (unsigned i = 0; i < b->quantities->len; i++) {
        const struct quantity *it = b->quantities->pdata[i];

        if (it->side == side && !measurement_find(a, it->key, side))
            add_row(comparison, NULL, it);
    }
}

/* A log shows standard error even if the comparison went to a file. */
static int conclude(const struct comparison *comparison, const FILE *out)
{
    bool any_failed = false, any_uncounted = false;

    for (unsigned i = 0; i < comparison->judgements->len; i++) {
        const struct judgement *it = &g_array_index(comparison->judgements, struct judgement, i);

        any_failed |= it->outcome == GATE_FAILED;
        any_uncounted |= it->outcome == GATE_NOT_COUNTED;
        if (it->outcome >= GATE_FAILED && out != stderr)
            say("%s", it->sentence);
        g_free(it->sentence);
    }
    return any_uncounted ? STATUS_BAD_INPUT : any_failed ? STATUS_ABOVE_LIMIT : STATUS_OK;
}

int compare(const struct measurement sides[2], const struct compare_options *options, FILE *out)
{
    struct comparison comparison = {
        .options = options,
        .sides = sides,
        .confidence = options->confidence > 0 ? options->confidence : USUAL_CONFIDENCE,
        .rows = g_array_new(false, false, sizeof(struct compared)),
        .judgements = g_array_new(false, false, sizeof(struct judgement)),
        .warnings = g_ptr_array_new_with_free_func(g_free),
        .quotes = g_string_chunk_new(TEXT_CAPACITY),
    };
    int status;

    for (enum tally_side side = 0; side <= NO_SIDE; side++)
        add_rows_of(&comparison, side);
    comparison_warn(&comparison);
    comparison_judge(&comparison);
    comparison_print(&comparison, out);
    status = conclude(&comparison, out);
    g_array_unref(comparison.rows);
    g_array_unref(comparison.judgements);
    g_ptr_array_unref(comparison.warnings);
    g_string_chunk_free(comparison.quotes);
    return status;
}
