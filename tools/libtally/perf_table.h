/*
 * One CPU's folder of perf's JSON tables. Any thread may call this. A folder is read once, and then
 * lasts unchanged as long as the process.
 */
#pragma once

#include <jansson.h>

#include "cpu.h"

struct perf_table {
    const char *name; /* such as "amdzen5"; NULL if perf does not know the CPU */
    json_t *rows;     /* its events and metrics. Each has its file's name as "Topic" */
    json_t *groups;   /* the descriptions of groups of metrics, by name */
    bool is_hybrid;
};

/* Fetches the tables if need be. NULL, with an error, if it cannot. */
const struct perf_table *perf_table_of(const struct cpu_model *model);

/* NULL if the row has no such string. */
static inline const char *row_text(const json_t *row, const char *key)
{
    return json_string_value(json_object_get(row, key));
}

/* Whether its unit is some type of core's. Such a row is only for the cores of that type. */
bool row_has_core_type(const json_t *row);
bool row_is_for(const json_t *row, enum core_type type);
