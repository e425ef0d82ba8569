#include "measurement.h"

#include <string.h>

/* Enough to show that a setting varies. */
#define MAX_SETTING_VALUES 64

static void quantity_free(void *data)
{
    struct quantity *quantity = data;

    g_free(quantity->name);
    g_free(quantity->key);
    g_free(quantity->note);
    g_free(quantity);
}

static unsigned quantity_hash(const void *data)
{
    const struct quantity *quantity = data;

    return g_str_hash(quantity->key) + quantity->side;
}

static int quantity_equal(const void *one, const void *other)
{
    const struct quantity *a = one, *b = other;

    return a->side == b->side && strcmp(a->key, b->key) == 0;
}

void measurement_init(struct measurement *measurement)
{
    *measurement = (struct measurement){
        .title = measurement->title,
        .quantities = g_ptr_array_new_with_free_func(quantity_free),
        .index = g_hash_table_new(quantity_hash, quantity_equal),
        .settings = g_hash_table_new_full(g_str_hash, g_str_equal, g_free,
                                          (GDestroyNotify)g_ptr_array_unref),
    };
}

void measurement_release(struct measurement *measurement)
{
    g_clear_pointer(&measurement->index, g_hash_table_unref);
    g_clear_pointer(&measurement->settings, g_hash_table_unref);
    g_clear_pointer(&measurement->quantities, g_ptr_array_unref);
}

struct quantity *measurement_find(const struct measurement *measurement, const char *key,
                                  enum tally_side side)
{
    return g_hash_table_lookup(measurement->index,
                               &(struct quantity){.key = (char *)key, .side = side});
}

struct quantity *measurement_get(struct measurement *measurement, const char *name, const char *key,
                                 enum tally_side side)
{
    struct quantity *quantity = measurement_find(measurement, key, side);

    if (quantity)
        return quantity;
    quantity = g_new(struct quantity, 1);
    *quantity = (struct quantity){g_strdup(name), g_strdup(key), side, .least_coverage = 1};
    g_ptr_array_add(measurement->quantities, quantity);
    g_hash_table_add(measurement->index, quantity);
    return quantity;
}

void measurement_note_setting(struct measurement *measurement, const char *name, const char *value)
{
    GPtrArray *values = g_hash_table_lookup(measurement->settings, name);
    unsigned at = 0;

    if (!values) {
        values = g_ptr_array_new_with_free_func(g_free);
        g_hash_table_insert(measurement->settings, g_strdup(name), values);
    }
    while (at < values->len && strcmp(values->pdata[at], value) < 0)
        at++;
    if (values->len < MAX_SETTING_VALUES &&
        (at == values->len || strcmp(values->pdata[at], value) != 0))
        g_ptr_array_insert(values, (int)at, g_strdup(value));
}

char *measurement_setting(const struct measurement *measurement, const char *name)
{
    const GPtrArray *values = g_hash_table_lookup(measurement->settings, name);
    GString *text;

    if (!values)
        return NULL;
    text = g_string_new("");
    for (unsigned i = 0; i < values->len; i++)
        g_string_append_printf(text, "%s%s", i ? ", " : "", (const char *)values->pdata[i]);
    return g_string_free(text, false);
}

void measurement_end_run(struct measurement *measurement)
{
    measurement->runs++;
    for (unsigned i = 0; i < measurement->quantities->len; i++) {
        struct quantity *quantity = measurement->quantities->pdata[i];
        const struct run_sum *sum = &quantity->sum;

        if (sum->is_incomplete)
            quantity->incomplete_runs++;
        else if (sum->has_rows)
            estimate_add(&quantity->estimate, sum->value, sum->bound, sum->scaled);
        quantity->sum = (struct run_sum){0};
    }
}
