#include "metrics.h"

#include <math.h>
#include <string.h>

#define METRIC_ROW(id, name, help) {"tally_" name, help},

static const struct {
    const char *name, *help;
} metrics[] = {METRICS(METRIC_ROW)};

static void append_label(GString *series, const char *name, const char *value)
{
    g_autofree char *valid = g_utf8_make_valid(value, -1);

    g_string_append_printf(series, "%s=\"", name);
    for (const char *at = valid; *at; at++) {
        if (strchr("\\\"\n", *at))
            g_string_append_c(series, '\\');
        g_string_append_c(series, *at == '\n' ? 'n' : *at);
    }
    g_string_append_c(series, '"');
}

char *metric_series(enum metric metric, const char *machine, const char *const *labels)
{
    GString *series = g_string_new(metrics[metric].name);

    g_string_append_c(series, '{');
    append_label(series, "machine", machine);
    for (; labels && *labels; labels += 2) {
        g_string_append_c(series, ',');
        append_label(series, labels[0], labels[1]);
    }
    g_string_append_c(series, '}');
    return g_string_free(series, false);
}

void sample_append(GString *samples, const char *series, double value)
{
    g_string_append_printf(samples, value == floor(value) ? "%s %.0f\n" : "%s %.9f\n", series,
                           value);
}

static void append_samples(GString *file, const char *name, const char *samples)
{
    size_t length = strlen(name);

    for (const char *end; (end = strchr(samples, '\n')); samples = end + 1)
        if (strncmp(samples, name, length) == 0 && samples[length] == '{')
            g_string_append_len(file, samples, end + 1 - samples);
}

char *metrics_merge(const char *const *samples, unsigned count)
{
    GString *file = g_string_new("");

    for (enum metric metric = 0; metric < METRIC_COUNT; metric++) {
        const char *name = metrics[metric].name;
        g_autoptr(GString) lines = g_string_new("");

        for (unsigned i = 0; i < count; i++)
            append_samples(lines, name, samples[i]);
        if (lines->len)
            g_string_append_printf(
                file, "# HELP %s %s\n# TYPE %s %s\n%s", name, metrics[metric].help, name,
                g_str_has_suffix(name, "_total") ? "counter" : "gauge", lines->str);
    }
    return g_string_free(file, false);
}
