/*
 * The table that --summary makes of each VM's last whole report, with its vCPUs added up. For
 * tally's main thread.
 */
#pragma once

#include <stdio.h>

#include "core/lib/config.h"
#include "tally/console.h"

#define SUMMARY_MAX_REASONS 48
#define SUMMARY_MAX_NOTES   12

enum summary_row {
    ROW_INSTRUCTIONS,
    ROW_CYCLES,
    ROW_LOADS,
    ROW_STORES,
    ROW_CACHE_MISSES,
    ROW_TLB_MISSES,
    ROW_TSC,
    ROW_COUNT
};

struct summary_counts {
    uint64_t value[ROW_COUNT];
    bool known[ROW_COUNT];
};

struct summary_reason {
    char name[TALLY_REPORT_MAX_WORD + 1];
    uint64_t exits;
    struct summary_counts cost;
};

struct summary_report {
    unsigned number, reason_count, note_count;
    struct summary_counts guest, host, bounds;
    struct summary_reason reasons[SUMMARY_MAX_REASONS];
    struct text notes[SUMMARY_MAX_NOTES], state;
};

struct summary_vm {
    char name[MAX_VM_NAME + 1];
    struct summary_report arriving, whole;
};

/* Empty when zeroed. */
struct summary {
    unsigned vm_count;
    struct summary_vm vms[MAX_VMS];
};

const char *summary_row_title(enum summary_row row);

/* Puts the most expensive exit reasons first. Returns what their cost is measured in. */
enum summary_row summary_rank_reasons(struct summary_report *report);

/* Takes any line of the console. */
void summary_take_line(struct summary *summary, const char *text);

/* Returns whether there was anything to print. `lab` is as in tally_info. */
/* Unless `has_substitutes` is NULL, the notes that never change are left out, and it may be set. */
bool summary_print(const struct summary *summary, const char *lab, FILE *out,
                   bool *has_substitutes);
