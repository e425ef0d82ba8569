/*
 * perf's names for a CPU's own events, from its JSON tables. Any thread may call this. A table is
 * read once, and it and its strings last as long as the process.
 */
#pragma once

#include "cpu.h"
#include "nearest.h"

struct named_event {
    const char *name, *description, *long_description;
    const char *topic; /* its file's name, such as "cache" */
    const char
        *uncore;   /* the unit outside the cores that counts it, or NULL. It has no code then */
    uint64_t code; /* a selector without levels; catalog_check_code() has yet to see it */
    uint32_t extra_msr; /* 0, or the extra register that goes with `code`, such as 0x1a6 */
    uint64_t extra_value;
    uint32_t counters; /* a bit for each general counter that can count it; 0 if it does not say */
    double typical_latency; /* in cycles, as its maker measured it; or 0 */
    bool deprecated;
};

struct named_events {
    const char *table; /* perf's name for the CPU, such as "amdzen5"; NULL if it has none */
    unsigned count;
    const struct named_event *list;
};

/* Those of that type of core. Fetches the tables if need be. NULL, with an error, if it cannot. */
const struct named_events *perf_events_of(const struct cpu_model *model);

/*
 * Looks up a whole name, such as "mem_load_retired.l1_miss", in any letter case. *event is NULL if
 * there is none. It fails only if the tables are needed and cannot be had, so ask it last. They are
 * not fetched for a word with neither a dot nor an underscore, since all their names have one.
 */
MUST_CHECK bool perf_events_find(const struct cpu_model *model, const char *name,
                                 const struct named_event **event);

/* Whether no call here would have to download anything. */
bool perf_events_at_hand(void);

/* Offers every name, if the tables are at hand. It never fetches them. */
void perf_events_offer(const struct cpu_model *model, struct nearest *nearest);
