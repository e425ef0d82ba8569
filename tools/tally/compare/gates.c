/* The limits of --fail-above. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "compare.h"
#include "format/sheet.h"

#define EXAMPLE "expected EVENT=PERCENT%%, such as instructions=1%% or cycles:H=5%%,exits=10%%"

/* Without a side it is GUEST's: that is the work of the program, and varies least. */
static void add_gate(GArray *gates, const char *event)
{
    struct event_name name = event_name_parse(event);
    bool is_exits = strcmp(name.key, EXITS_NAME) == 0;
    struct gate gate = {g_intern_string(name.shown), g_intern_string(name.key),
                        is_exits ? NO_SIDE : TALLY_GUEST, 0};

    if (is_exits || name.guest || !name.host)
        g_array_append_val(gates, gate);
    gate.side = TALLY_HOST;
    if (!is_exits && name.host)
        g_array_append_val(gates, gate);
    g_free(name.shown);
    g_free(name.key);
}

/* An event such as cpu/event=0x3c,umask=0/ has both separators within it. */
static size_t event_length(const char *at)
{
    bool in_terms = false;
    size_t length = 0;

    for (; at[length] && (in_terms || !strchr(",=", at[length])); length++)
        in_terms ^= at[length] == '/';
    return length;
}

/* Events that have no limit of their own take the next, as in instructions,cycles=1%. */
bool gates_parse(GArray **gates, const char *list, struct text *cause)
{
    unsigned limited;

    *gates = *gates ?: g_array_new(false, false, sizeof(struct gate));
    limited = (*gates)->len;
    for (const char *at = list;; at++) {
        size_t length = event_length(at);
        g_autofree char *event = g_strstrip(g_strndup(at, length));
        double percent;
        char *end;

        at += length;
        if (!*event || !*at)
            return text_fail(cause, EXAMPLE);
        add_gate(*gates, event);
        if (*at == ',')
            continue;
        percent = strtod(at + 1, &end);
        if (end == at + 1 || end[strspn(end, " ")] != '%' || !isfinite(percent))
            return text_fail(cause, EXAMPLE);
        if (percent < 0)
            return text_fail(cause, "a limit cannot be below 0%%");
        while (limited < (*gates)->len)
            g_array_index(*gates, struct gate, limited++).percent = percent;
        at = strchr(end, '%') + 1;
        at += strspn(at, " ");
        if (*at != ',')
            return !*at || text_fail(cause, EXAMPLE);
    }
}

/* Where an event and a metric have the same name, it means the event. */
static const struct quantity *find_gated(const struct measurement *side, const struct gate *gate)
{
    g_autofree char *metric = g_strconcat(METRIC_KEY, gate->key, NULL);

    return measurement_find(side, gate->key, gate->side)
               ?: measurement_find(side, metric, gate->side);
}

static void explain_absence(const struct comparison *comparison, const struct gate *gate,
                            GString *sentence)
{
    const struct quantity *a = find_gated(&comparison->sides[0], gate);
    const struct quantity *b = find_gated(&comparison->sides[1], gate);
    const struct quantity *absent = is_counted(a) ? b : a;

    g_string_append_printf(sentence, "was not counted in %s",
                           is_counted(a)   ? "B"
                           : is_counted(b) ? "A"
                                           : "A or B");
    if (absent && absent->note)
        g_string_append_printf(sentence, " (%s)", comparison_quote(comparison, absent->note));
    g_string_append(sentence, ", so its limit cannot be checked.");
}

static enum gate_outcome explain(const struct compared *row, double limit, GString *sentence)
{
    const struct change *change = &row->change;
    bool is_above = change->percent > limit;

    g_string_append_printf(sentence, "changed by %s, which is %s the limit of %g%%",
                           change_format(change->percent).chars, is_above ? "above" : "within",
                           limit);
    if (is_above && change->low <= 0)
        g_string_append(sentence, ", but may be noise");
    else if (!is_above && change->high > limit)
        g_string_append_printf(sentence, ", but it may be as much as %s",
                               change_format(change->high).chars);
    g_string_append(sentence, change->has_spread ? "." : ". There was only one run of each.");
    if (is_scaled(row))
        g_string_append(sentence, " The counts are scaled.");
    return is_above && change->low > 0        ? GATE_FAILED
           : is_above || change->high > limit ? GATE_UNDECIDED
                                              : GATE_PASSED;
}

static const struct compared *row_of(const struct comparison *comparison, const struct gate *gate)
{
    const struct quantity *a = find_gated(&comparison->sides[0], gate);

    for (unsigned i = 0; i < comparison->rows->len; i++) {
        const struct compared *row = &g_array_index(comparison->rows, struct compared, i);

        if (row->has_change && row->of[0] == a)
            return row;
    }
    return NULL;
}

void comparison_judge(struct comparison *comparison)
{
    const GArray *gates = comparison->options->gates;

    for (unsigned i = 0; gates && i < gates->len; i++) {
        const struct gate *gate = &g_array_index(gates, struct gate, i);
        const struct compared *row = row_of(comparison, gate);
        struct judgement judgement = {.gate = gate, .outcome = GATE_NOT_COUNTED};
        GString *sentence = g_string_new(comparison_quote(comparison, gate->name));

        g_string_append_c(sentence, ' ');
        if (gate->side != NO_SIDE)
            g_string_append_printf(sentence, "of %s ", side_names[gate->side]);
        if (row)
            judgement.outcome = explain(row, gate->percent, sentence);
        else
            explain_absence(comparison, gate, sentence);
        judgement.sentence = g_string_free(sentence, false);
        g_array_append_val(comparison->judgements, judgement);
    }
}
