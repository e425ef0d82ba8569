/*
 * A set's counts: their memory, their scaling and their differences. Any thread may call this, on
 * data of its own.
 */
#pragma once

#include "core/lib/config.h"
#include "tally/tally.h"

#define NS_PER_MS 1000000

/* Beside each vCPU's row. */
struct correction_row {
    struct tally_correction public;
    bool is_known;
    uint64_t *unscaled_bounds;
};

/* The rows' constant pointers lead into the arrays here, which have room for the most rows. */
struct reading {
    struct tally_reading public;
    unsigned flags, most_cores, most_vcpus;
    struct tally_core_row *cores;
    struct tally_vcpu_row *vcpus;
    struct correction_row *corrections;
    struct tally_reason *reasons;
    struct tally_count *counts;
    uint64_t *numbers;
    unsigned vm_changes[MAX_VMS]; /* as in struct description */
    uint64_t durations, tsc_khz;  /* the first has a bit for each event that is duration_time */
    size_t counts_used, numbers_used;
};

/* Sets the error if it returns NULL. `flags` are those of SET_READ. */
struct reading *reading_create(unsigned events, unsigned most_cores, unsigned most_vcpus,
                               unsigned flags);

/* These add a zeroed row with all its arrays, or return NULL if there is no room. */
struct tally_core_row *reading_add_core(struct reading *reading);
struct tally_vcpu_row *reading_add_vcpu(struct reading *reading);

/* Gives the last vCPU's row its correction, once that row has its counts. */
void reading_add_correction(struct reading *reading, struct tally_correction correction,
                            const uint64_t *unscaled_bounds);

/* Once it has all its rows. The time that has passed is no row's own, so the first ones carry it.
 */
void reading_fill_durations(struct reading *reading);

/* A reason's histogram, which is made on first use. The flags must ask for histograms. */
uint64_t *reading_times(struct reading *reading, const struct tally_reason *reason);

/* For the arrays of a row that is being filled. */
#define WRITABLE(type, pointer) ((type *)(pointer))

struct tally_count count_scale(uint64_t count, uint64_t raw, uint64_t counted, uint64_t enabled);
