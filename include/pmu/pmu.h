/*
 * A core's performance counters, and the two vendors' drivers behind them.
 *
 * Only that core may call these functions, so there is no lock. They are for start-up and the
 * core's own work. The exit path and an NMI's handler use only pmu_read(), the inline functions,
 * and the driver's `write`, `reload` and `select`.
 */
#pragma once

#include "pmu/arbiter.h"
#include "pmu/events.h"
#include "pmu/overhead.h"

/*
 * IA32_PERF_GLOBAL_CTRL for each side, which VMX loads at every exit and entry. That is how Intel's
 * counters are gated to one side. Both are 0 while nothing is gated.
 */
struct gates {
    uint64_t host, guest;
};

struct pmu {
    struct pmc_reader reader;
    struct aside nmi, observer;
    struct overheads overheads;
    struct overhead_cache overhead_cache;
    struct plan plan;
    struct arbiter arbiter;
    struct gates gates;
    counter_mask guest_only, host_only;

    const struct pmu_driver *driver;
    struct cpu_model cpu;
    unsigned version; /* Intel's architectural one; on AMD, 2 for PerfMonV2 */
    unsigned general_width, fixed_width;
    bool full_width_writes;
    bool can_gate;            /* as the calibration guest has found, with the next */
    bool entry_is_charged;    /* to the guest, as an instruction and a branch */
    bool can_interrupt;       /* on overflow, as nmi_test() has found */
    bool rdpmc_traps;         /* to an outer hypervisor, so that each costs an exit of its own */
    bool firmware_has_others; /* that a guest's RDPMC would reach, beyond those `present` */
    counter_mask present, usable;
    counter_mask died;     /* those that passed the tests at start-up, and stopped later */
    counter_mask lendable; /* lending.c's: kept for this core's guests, from every other owner */
    bool is_given_away;    /* lending.c's: a guest has them all, or will when it first starts */
    const char *counter_error[PMU_COUNTERS]; /* why one that is present is not usable */

    struct event_request defaults[DEFAULT_EVENTS];
    const char *event_error[DEFAULT_EVENTS]; /* why one has no counters to run on */
};

#define PMU_GIVEN_AWAY "a VM with `counters = all` owns the core's counters until it stops"

struct pmu_driver {
    /* Fills in what is present, and an error for each counter that the firmware uses. */
    void (*discover)(struct pmu *pmu);

    /* The counters that the event may run on, by the manuals. */
    counter_mask (*candidates)(const struct pmu *pmu, uint64_t selector);

    /* Why this CPU would count the event wrongly with a selector alone, or NULL. */
    const char *(*check_event)(const struct pmu *pmu, uint64_t selector);

    /* Starts a counter at `value`, or stops it if `selector` is 0. False if that did not stick. */
    bool (*program)(struct pmu *pmu, unsigned counter, uint64_t selector, uint64_t value);

    /* Give a running counter a new value. The second also forgets its overflow, as an NMI may. */
    void (*write)(const struct pmu *pmu, unsigned counter, uint64_t value);
    void (*reload)(const struct pmu *pmu, unsigned counter, uint64_t value);

    /* Quickly changes what a counter counts. It stays on the side that it was given. */
    void (*select)(const struct pmu *pmu, unsigned counter, uint64_t selector);

    /* Writes a register that event_extra_msr() has named. False if that did not stick. */
    bool (*set_extra)(uint32_t msr, uint64_t value);
};

extern const struct pmu_driver pmu_amd, pmu_intel;

/* Finds the counters, and tests them and the default events. */
void pmu_init(struct pmu *pmu, const struct cpu_model *cpu);
void pmu_test(struct pmu *pmu);

/*
 * Right after a charge, with the reader stopped: makes sure that the plan's counters still count.
 * Each that does not is taken out of use and its slot marked dead, and then a new plan is due. The
 * check may restart a counter; it then shifts the reader's last reading and `first` alike.
 */
MUST_CHECK bool pmu_check(struct pmu *pmu, struct bucket *first);

/* What a tool's tables say of an event, beside its selector. Each may be 0. */
struct event_needs {
    uint64_t extra;    /* the value of its extra register */
    uint64_t counters; /* the general counters that can count it */
};

/*
 * Fills in the request for a tool's selector. The second of `needs` is for E-cores. NULL, or why it
 * cannot be counted here.
 */
MUST_CHECK const char *pmu_request_event(const struct pmu *pmu, uint64_t selector,
                                         const struct event_needs needs[static 2],
                                         struct event_request *request);

/* Sets the counters to work. The buckets must be empty, since their slots change meaning. */
void pmu_apply(struct pmu *pmu, const struct plan *plan);

static inline uint64_t pmu_width_mask(const struct pmu *pmu, unsigned counter)
{
    unsigned width = counter < PMU_GENERAL_COUNTERS ? pmu->general_width : pmu->fixed_width;

    return BITS(width - 1, 0);
}

/* RDPMC's ECX, in which bit 30 selects Intel's fixed counters. */
static inline uint32_t pmu_rdpmc_index(unsigned counter)
{
    return counter < PMU_GENERAL_COUNTERS ? counter : BIT(30) | (counter - PMU_GENERAL_COUNTERS);
}

/* Starts the counter of one of the plan's slots. */
void pmu_start_slot(struct pmu *pmu, const struct slot *slot);

uint64_t pmu_read(unsigned counter);

/* The value from which it overflows after that many events, at most 2^31 - 1. */
static inline uint64_t pmu_before_overflow(const struct pmu *pmu, unsigned counter, uint64_t events)
{
    return -events & pmu_width_mask(pmu, counter);
}

/* For a counter that started from such a value. Older AMD CPUs have no status to ask. */
static inline bool pmu_has_overflowed(const struct pmu *pmu, unsigned counter)
{
    return pmu_read(counter) <= pmu_width_mask(pmu, counter) / 2;
}
