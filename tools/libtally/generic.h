/*
 * The events that have one name on every CPU: perf's hardware, cache, software and tool events, and
 * a few of ours. Any thread may call this, on data of its own.
 */
#pragma once

#include "cpu.h"
#include "tally/tally.h"

struct generic {
    const char *name, *alias;
    const char *category; /* "hardware", "cache", "software" or "tool", as in perf */
    const char *description;
    enum tally_source source;
    const char *absence; /* why a CPU that has no code for it lacks it, and what is nearest */
};

/* The first REPORTED_EVENTS are the target's own. The last has no name. */
extern const struct generic generics[];

/* Such a time has the selector of cycles in its rings, and is counted with those of all rings. */
static inline bool time_needs_cycles(enum tally_source source)
{
    return source == TALLY_FROM_USER_TIME || source == TALLY_FROM_SYSTEM_TIME;
}

/* In any letter case, with _ for -, and in all of perf's spellings. NULL if there is none. */
const struct generic *generic_find(const char *name);

/* A time that needs no counter is available, with the code 0. This may fetch perf's tables. */
struct encoding generic_encode(const struct generic *generic, const struct cpu_kind *kind);

/* The first that has this code on that core, or NULL. It never reads perf's tables. */
const struct generic *generic_recognise(const struct cpu_kind *kind, uint64_t code);
