/* What else than the change under test may lie behind a difference. */
#include <math.h>
#include <string.h>

#include "compare.h"
#include "format/cell.h"

/* Each boot measures the rate anew. */
#define TSC_TOLERANCE 0.01

#define MACHINES "machines"
#define SETTINGS "settings"

static const struct setting {
    const char *name, *kind;
    bool is_per_vm; /* so that it may well have several values on one side */
} settings[] = {
    {"machine", MACHINES, false},
    {"cpu", MACHINES, false},
    {"vendor", MACHINES, false},
    {"family", MACHINES, false},
    {"model", MACHINES, false},
    {"stepping", MACHINES, false},
    {"modelled", MACHINES, false},
    {"nested", MACHINES, false},
    {"mitigations", SETTINGS, false},
    {"regions", SETTINGS, false},
    {"vm", SETTINGS, true},
    {"vcpus", SETTINGS, false},
    {"core", SETTINGS, true},
    {"memory", SETTINGS, true},
    {"telemetry", SETTINGS, true},
    {"intervals", SETTINGS, true},
    {"--per-reason", SETTINGS, false},
    {"--per-process", SETTINGS, false},
    {"--working-set", SETTINGS, false},
};

static PRINTF(2) void warn(struct comparison *comparison, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    g_ptr_array_add(comparison->warnings, g_strdup_vprintf(format, arguments));
    va_end(arguments);
}

static unsigned value_count(const struct measurement *measurement, const char *name)
{
    const GPtrArray *values = g_hash_table_lookup(measurement->settings, name);

    return values ? values->len : 0;
}

static void add_differences(const struct comparison *comparison, const char *kind, GString *list)
{
    for (const struct setting *it = settings; it < settings + ARRAY_SIZE(settings); it++) {
        g_autofree char *a = measurement_setting(&comparison->sides[0], it->name);
        g_autofree char *b = measurement_setting(&comparison->sides[1], it->name);

        if (strcmp(it->kind, kind) == 0 && a && b && strcmp(a, b) != 0)
            g_string_append_printf(list, "%s%s is %s in A and %s in B", list->len ? "; " : "",
                                   it->name, comparison_quote(comparison, a),
                                   comparison_quote(comparison, b));
    }
}

static void warn_of_differences(struct comparison *comparison)
{
    double a = comparison->sides[0].tsc_khz, b = comparison->sides[1].tsc_khz;
    g_autoptr(GString) machines = g_string_new(""), others = g_string_new("");

    add_differences(comparison, MACHINES, machines);
    if (a > 0 && b > 0 && fabs(b - a) > TSC_TOLERANCE * a)
        g_string_append_printf(machines, "%sthe TSC runs at %.0f MHz in A and %.0f MHz in B",
                               machines->len ? "; " : "", a / 1e3, b / 1e3);
    add_differences(comparison, SETTINGS, others);
    if (machines->len)
        warn(comparison, "The machines differ: %s.", machines->str);
    if (others->len)
        warn(comparison, "The settings differ: %s.", others->str);
}

static void warn_of_side(struct comparison *comparison, unsigned index)
{
    const struct measurement *side = &comparison->sides[index];
    char letter = side_letter(index);

    for (const struct setting *it = settings; it < settings + ARRAY_SIZE(settings); it++) {
        g_autofree char *values = measurement_setting(side, it->name);

        if (!it->is_per_vm && value_count(side, it->name) > 1)
            warn(comparison, "The runs of %c are not alike: %s is one of %s.", letter, it->name,
                 comparison_quote(comparison, values));
    }
    if (side->file_requests > 0)
        warn(comparison,
             "Files were fetched or written while %c was counted, in %.0f requests. --warmup 1 "
             "fetches them beforehand.",
             letter, side->file_requests);
    if (side->lacks_bounds)
        warn(comparison, "%c has no error bounds, so the intervals leave its own out.", letter);
    if (side->runs == 1 && comparison->sides[!index].runs > 1)
        warn(comparison, "%c has only one run, which is taken to vary as much as those of %c.",
             letter, side_letter(!index));
}

static bool is_counted_otherwise(const struct compared *row)
{
    return row->has_change && (row->of[0]->is_gated != row->of[1]->is_gated ||
                               row->of[0]->is_uncorrected != row->of[1]->is_uncorrected);
}

static bool lacks_runs(const struct compared *row)
{
    return row->has_change && row->of[0]->incomplete_runs + row->of[1]->incomplete_runs > 0;
}

static bool lacks_bound(const struct compared *row)
{
    return row->has_change && is_metric(row->of[0]);
}

static void warn_of_events(struct comparison *comparison, bool (*applies)(const struct compared *),
                           const char *sentence)
{
    g_autoptr(GHashTable) listed = g_hash_table_new(g_str_hash, g_str_equal);
    g_autoptr(GString) names = g_string_new("");

    for (unsigned i = 0; i < comparison->rows->len; i++) {
        const struct compared *row = &g_array_index(comparison->rows, struct compared, i);

        if (applies(row) && g_hash_table_add(listed, (char *)row->name))
            g_string_append_printf(names, "%s%s", names->len ? ", " : "",
                                   comparison_quote(comparison, row->name));
    }
    if (names->len)
        warn(comparison, "%s: %s.", sentence, names->str);
}

/* The two sides of an event have the same reason. */
static void warn_of_uncounted(struct comparison *comparison)
{
    g_autoptr(GHashTable) said = g_hash_table_new(g_str_hash, g_str_equal);

    for (unsigned i = 0; i < comparison->rows->len; i++) {
        const struct compared *row = &g_array_index(comparison->rows, struct compared, i);
        const struct quantity *it = row->of[!row->of[0] || is_counted(row->of[0])];

        if (it && !is_counted(it) && it->note && g_hash_table_add(said, it->key))
            warn(comparison, "%s was not counted: %s.", comparison_quote(comparison, row->name),
                 comparison_quote(comparison, it->note));
    }
}

static bool is_modelled(const struct measurement *measurement)
{
    g_autofree char *value = measurement_setting(measurement, "modelled");

    return value && strstr(value, "yes");
}

void comparison_warn(struct comparison *comparison)
{
    const struct measurement *a = &comparison->sides[0], *b = &comparison->sides[1];

    warn_of_differences(comparison);
    warn_of_events(
        comparison, is_counted_otherwise,
        "The settings differ: these were counted by another method, or corrected on one side only");
    warn_of_side(comparison, 0);
    warn_of_side(comparison, 1);
    if (a->runs == 1 && b->runs == 1)
        warn(comparison, "One run of each does not show how much runs vary, so there are no "
                         "intervals. -r 5 gives them.");
    warn_of_events(comparison, is_scaled,
                   "These took turns on the counters and are scaled, so they may be off by more "
                   "than their intervals show");
    warn_of_events(comparison, lacks_runs,
                   "Runs in which these were not counted throughout are left out");
    warn_of_events(comparison, lacks_bound,
                   "Metrics have no error bounds, so these intervals show only how runs vary");
    warn_of_uncounted(comparison);
    if (MAX(value_count(a, "vm"), value_count(b, "vm")) > 1)
        warn(comparison, "The counts of several VMs are added up. --vm NAME compares one.");
    if (is_modelled(a) || is_modelled(b))
        warn(comparison, MODEL_NOTE);
}
