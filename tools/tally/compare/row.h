/* One object of `tally stat --json`, for the files that read them. For any thread. */
#pragma once

#include <jansson.h>

#include "measurement.h"

/* Between these, no square or ratio overflows. */
#define LEAST_FIGURE 1e-20
#define MOST_FIGURE  1e20

static inline double number_of(const json_t *row, const char *key)
{
    return json_number_value(json_object_get(row, key));
}

static inline const char *string_of(const json_t *row, const char *key)
{
    return json_string_value(json_object_get(row, key));
}

static inline double coverage_of(const json_t *row)
{
    return json_object_get(row, "coverage") ? MIN(number_of(row, "coverage"), 1) : 1;
}

static inline bool is_comparable(double number)
{
    return number == 0 || (number >= LEAST_FIGURE && number <= MOST_FIGURE);
}

static inline bool is_summary(const json_t *row)
{
    return json_is_true(json_object_get(row, "summary"));
}

static inline bool is_metric_row(const json_t *row)
{
    return string_of(row, "metric") && json_object_get(row, "metric_value");
}

/* metric_rows.c. For g_free(): what the row covers, as in " [vm web]". It is empty for all. */
char *metric_row_scope(const json_t *row);

/* The first takes it as the figure of the run. The second is for a scope that all rows had. */
void metric_row_take(struct measurement *measurement, const json_t *row, enum tally_side side);
void metric_rows_forget_scope(struct measurement *measurement, const char *scope);
