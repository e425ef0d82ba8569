/*
 * Works out which files lie where in the guests. A file is placed only where the guest's own bytes
 * match it, so that no address gets a wrong name. For tally's main thread.
 */
#pragma once

#include "samples.h"
#include "symbols/binary.h"

struct candidate {
    struct binary *binary;
    unsigned vm;    /* counted from 1, or 0 for any */
    bool is_chosen; /* by the user, so it comes before the others */
    bool is_fixed;  /* it can only have that shift */
    uint64_t shift; /* from the addresses that it was linked for */
    unsigned uses;  /* set by layout_finish() */
};

struct placement {
    struct candidate *candidate;
    uint64_t shift;
};

/* A guest's kernel, or one address space for as long as the same program seems to have it. */
struct process {
    struct space space;
    unsigned number;
    uint64_t first_sample; /* its place among all that were given to layout_add() */
    GArray *placements;
    GArray *holes; /* the addresses of pages that differ from the file that lies there */
    GHashTable *all_code_bytes;
};

struct layout {
    GArray *candidates;
    GPtrArray *processes;
    GTree *current;        /* each space's latest process */
    uint64_t sample_count; /* so far in this pass */
    unsigned next_process; /* that layout_recall() will meet */
};

struct layout layout_begin(GArray *candidates);
void layout_release(struct layout *layout);

/* Takes batches of samples in the order of their times, and gives each of a guest's its process. */
void layout_add(struct layout *layout, struct samples *samples);

/* Drops the files that too little of the code has matched. */
void layout_finish(struct layout *layout);

/* For another pass over the same samples, which get the same processes again. */
void layout_rewind(struct layout *layout);
void layout_recall(struct layout *layout, struct samples *samples);

bool layout_is_hole(const struct process *process, uint64_t address);

/* NULL if no file lies there, or if its page is a hole. */
const struct placement *layout_find(const struct process *process, uint64_t address);

static inline const struct placement *layout_placement(const struct process *process,
                                                       unsigned index)
{
    return &g_array_index(process->placements, struct placement, index);
}
