/* A batch of samples, and the code that all so far have brought. For tally's main thread. */
#pragma once

#include <glib.h>

#include "core/lib/config.h"
#include "tally/record.h"

/* Some bytes of a guest's code, which stand for their page. */
struct code_bytes {
    uint64_t address;
    unsigned size;
    uint8_t bytes[TALLY_CODE_BYTES];
};

/* One address space in one run of a VM. */
struct space {
    uint64_t vm, run; /* the first is counted from 1, and is 0 for a core's own work */
    uint64_t root;    /* of its page tables in user mode, else 0 */
};

struct taken_sample {
    uint64_t tsc, period;
    struct space space;
    uint64_t lstar;
    const struct code_bytes *code_bytes; /* of a guest's page, or NULL */
    const struct process *process;       /* see layout.h */
    const struct guest_thread *thread;   /* see linux_guest.h; or NULL */
    size_t first_address;
    uint16_t depth; /* how many addresses it has, the callers included */
    uint8_t place, event, vcpu;
    uint16_t core;
    bool throttled;
};

struct samples {
    GArray *list;       /* of struct taken_sample */
    GArray *addresses;  /* of uint64_t */
    GPtrArray *regions; /* for each of those; NULL without a thread, or if nothing lay there */
    GHashTable *all_code_bytes; /* each once, so that they do not grow with the samples */
    GTree *pages;               /* the last code that each core has sent from each */
};

/* Takes a zeroed one. */
void samples_init(struct samples *samples);
void samples_release(struct samples *samples);

/* It can be a sampler's `on_sample`. The context is the samples. */
void samples_take(void *context, const struct tally_sample *sample);

void samples_sort_by_time(struct samples *samples);

/* Takes back the sample that was taken last, with its call chain. */
void samples_drop_last(struct samples *samples);

/* Begins the next batch. */
void samples_clear(struct samples *samples);

static inline struct taken_sample *samples_at(const struct samples *samples, unsigned index)
{
    return &g_array_index(samples->list, struct taken_sample, index);
}

static inline const uint64_t *samples_addresses(const struct samples *samples,
                                                const struct taken_sample *sample)
{
    return sample->depth ? &g_array_index(samples->addresses, uint64_t, sample->first_address)
                         : NULL;
}

static inline const struct region *samples_region(const struct samples *samples,
                                                  const struct taken_sample *sample, unsigned frame)
{
    return samples->regions->pdata[sample->first_address + frame];
}

static inline bool sample_is_in_host(const struct taken_sample *sample)
{
    return sample->place == TALLY_IN_HOST || sample->place == TALLY_IN_HOST_SWITCH;
}

/* Orders spaces, and the keys of trees that begin with one. */
int space_compare(const struct space *a, const struct space *b);
