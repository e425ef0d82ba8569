/*
 * The few events that the hypervisor itself knows. The tools know all the others.
 *
 * These are pure functions of the CPU's model, for any core. libtally links them too.
 */
#pragma once

#include "arch/x86/cpu/cpu.h"

enum default_event {
    EVENT_INSTRUCTIONS,
    EVENT_CYCLES,
    EVENT_LOADS,
    EVENT_STORES,
    EVENT_CACHE_MISSES,
    EVENT_TLB_MISSES,
    REPORTED_EVENTS,
    EVENT_USER_CLOCK = REPORTED_EVENTS, /* splits mpstat's guest time, if a counter is left */
    DEFAULT_EVENTS
};

#define CODE_INSTRUCTIONS         0x00c0
#define CODE_AMD_CYCLES           0x0076
#define CODE_INTEL_CYCLES         0x003c
#define CODE_INTEL_REF_CYCLES     0x0300 /* stands for fixed counter 2, which ticks with the TSC */
#define CODE_INTEL_INST_PREC_DIST 0x01c0
#define CODE_INTEL_LLC_MISSES     0x412e

struct event_definition {
    uint64_t code;       /* a selector without levels; 0 if the CPU has no such event */
    const char *meaning; /* what it really counts, if its name does not say; else NULL */
};

struct event_definition event_define(const struct cpu_model *cpu, enum default_event event);

/* The families of Intel's cores that differ in which counter may count what. */
enum intel_core {
    INTEL_OTHER_CORE,  /* an older or an unknown one */
    INTEL_GOLDEN_COVE, /* with Raptor and Redwood Cove */
    INTEL_LION_COVE,   /* with Cougar Cove */
    INTEL_ATOM,        /* the E-cores, from Gracemont on */
};

enum intel_core event_intel_core(const struct cpu_model *cpu);

/* Some of Intel's events say the rest of what they count in one of these (SDM vol. 4). */
#define MSR_OFFCORE_RSP_0 0x1a6
#define MSR_OFFCORE_RSP_1 0x1a7
#define MSR_PEBS_LD_LAT   0x3f6
#define MSR_PEBS_FRONTEND 0x3f7

/* The event's extra register, or 0 if it has none. */
uint16_t event_extra_msr(const struct cpu_model *cpu, uint64_t selector);

/* Why that register cannot be used on this CPU, or NULL. */
const char *event_check_extra_msr(const struct cpu_model *cpu, uint16_t msr);

/* The definition's meaning, or a warning where an erratum makes the event suspect. */
const char *event_meaning(const struct cpu_model *cpu, bool has_sibling, enum default_event event);
const char *event_name(enum default_event event);

/* Core cycles or reference cycles. */
bool event_counts_cycles(enum cpu_vendor vendor, uint64_t selector);

/*
 * Whether an empty guest shows what an entry adds to the event: to cycles, and to instructions of
 * some kind. Misses depend on what the real guest has left in the caches.
 */
bool event_is_calibrated(enum cpu_vendor vendor, uint64_t selector);
