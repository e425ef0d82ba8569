/*
 * What event names need to know about a CPU: a target's, or one that is only named. Any thread may
 * call this, on data of its own.
 */
#pragma once

#include "core/lib/text.h"
#include "pmu/events.h"
#include "pmu/selector.h"

#define NO_SUCH_EVENT "this CPU has no such event"
#define NO_UNCORE                                                                                  \
    "Tallyvisor has only the cores' counters, since those outside cannot tell VMs apart; "         \
    "cache-misses is the nearest for memory traffic"

struct encoding {
    bool available;
    uint64_t code;    /* a selector without levels or sides */
    struct text note; /* what it really counts, or why it is unavailable */
    uint64_t extra;   /* the value of its extra register, which the code implies; or 0 */
    uint8_t counters; /* the general counters that can count it, as bits; 0 if that is not known */
};

/* One kind of core. */
struct cpu_kind {
    bool present;
    struct cpu_model model;
    struct encoding defaults[REPORTED_EVENTS];
    bool lacks_extra_registers; /* it is emulated or nested, or its hypervisor is too old */
};

enum {
    CPU_USUAL_CORES,
    CPU_E_CORES,
    CPU_KINDS
};

struct cpu {
    struct cpu_kind kinds[CPU_KINDS];
    bool is_modelled;          /* its counters are the lab's */
    unsigned general_counters; /* the most that a core has, if it is a target's */
    unsigned threads, physical_cores, dies, packages; /* for metrics; 0 where it is not known */
};

/* libpfm4's name for the core's table of events, or NULL if it has none. */
const char *cpu_table(const struct cpu_model *model);

/* The other way round. It sets the error, with a list of the names. */
MUST_CHECK bool cpu_model_of_table(const char *name, struct cpu_model *model);

/* Whether a relative's table may serve it too, as it does wherever libpfm4 is too old for it. */
bool cpu_may_borrow_table(const struct cpu_model *model);

/*
 * Describes the CPU that libpfm4 or perf calls so, in a zeroed one. It fetches perf's tables if
 * libpfm4 does not know the name.
 */
MUST_CHECK bool cpu_describe_named(struct cpu *cpu, const char *name);

static inline struct cpu_kind *cpu_kind_of(struct cpu *cpu, enum core_type type)
{
    return &cpu->kinds[type == CORE_EFFICIENT ? CPU_E_CORES : CPU_USUAL_CORES];
}

/* Adds that kind of core to a zeroed CPU, with the default events that it ought to have. */
void cpu_describe(struct cpu *cpu, const struct cpu_model *model);
