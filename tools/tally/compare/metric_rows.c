/* A metric cannot be added up, so each VM or core that has its own is a quantity of its own. */
#include <string.h>

#include "row.h"

char *metric_row_scope(const json_t *row)
{
    static const char *const keys[] = {"core", "cache", "cluster", "die", "socket", "node"};
    GString *scope = g_string_new("");

    if (string_of(row, "vm"))
        g_string_append_printf(scope, " [vm %s]", string_of(row, "vm"));
    for (size_t i = 0; i < ARRAY_SIZE(keys); i++)
        if (json_is_number(json_object_get(row, keys[i])))
            g_string_append_printf(scope, " [%s %g]", keys[i], number_of(row, keys[i]));
    return g_string_free(scope, false);
}

/* For g_free(). */
static char *key_of(const char *name)
{
    struct event_name parsed = event_name_parse(name);
    char *key = g_strconcat(METRIC_KEY, parsed.key, NULL);

    g_free(parsed.shown);
    g_free(parsed.key);
    return key;
}

/* NULL if it can be compared. */
static const char *why_left_out(const json_t *row)
{
    if (json_object_get(row, "interval") && !is_summary(row))
        return "a metric's intervals cannot be added up, so -I needs --summary";
    if (!json_is_number(json_object_get(row, "metric_value")))
        return string_of(row, "note") ?: "it has no value";
    return is_comparable(number_of(row, "metric_value")) ? NULL : "it is negative or out of range";
}

void metric_row_take(struct measurement *measurement, const json_t *row, enum tally_side side)
{
    struct event_name plain = event_name_parse(string_of(row, "metric"));
    const char *type = string_of(row, "core_type"), *why = why_left_out(row);
    g_autofree char *scope = metric_row_scope(row);
    g_autofree char *name = type ? g_strconcat(plain.shown, " [", type, "]", scope, NULL)
                                 : g_strconcat(plain.shown, scope, NULL);
    g_autofree char *key = key_of(name);
    struct quantity *quantity = measurement_get(measurement, name, key, side);
    double value = number_of(row, "metric_value"), coverage = coverage_of(row);

    g_free(plain.shown);
    g_free(plain.key);
    g_clear_pointer(&quantity->note, g_free);
    if (why) {
        quantity->sum = (struct run_sum){.is_incomplete = true};
        quantity->note = g_strdup(why);
        return;
    }
    quantity->sum =
        (struct run_sum){.has_rows = true, .value = value, .scaled = value * (1 - coverage)};
    quantity->least_coverage = MIN(quantity->least_coverage, coverage);
}

void metric_rows_forget_scope(struct measurement *measurement, const char *scope)
{
    for (unsigned i = 0; i < measurement->quantities->len; i++) {
        struct quantity *quantity = measurement->quantities->pdata[i];

        if (!is_metric(quantity) || !g_str_has_suffix(quantity->name, scope))
            continue;
        g_hash_table_remove(measurement->index, quantity);
        quantity->name[strlen(quantity->name) - strlen(scope)] = '\0';
        g_free(quantity->key);
        quantity->key = key_of(quantity->name);
        g_hash_table_add(measurement->index, quantity);
    }
}
