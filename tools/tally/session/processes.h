/*
 * Counts by process and by thread, and the options that ask for them. What fails has said why. For
 * tally's main thread.
 */
#pragma once

#include "counter_set.h"
#include "kernels.h"
#include "linux/guest_state.h"

/* What one task has counted on one vCPU, or some of those together. */
struct task_counts {
    struct tally_vcpu_row row; /* its counts point into `counts` */
    uint64_t key, process;
    bool has_pid; /* early boot and address spaces have none */
    uint32_t pid, tid;
    char comm[2 * COMM_BYTES]; /* it may hold any bytes */
    struct tally_count counts[];
};

/* Start with a zeroed one. */
struct processes {
    bool per_process, per_thread;
    char *pids, *tids; /* every -p and every -t, joined; or NULL */
    bool skips_children;
    bool chooses_program; /* the PROGRAM's own process. Set it after the options */
    struct kernels kernels;

    struct counter_set *counters;
    struct linux_scripts *scripts[MAX_VMS];
    struct text notes[MAX_VMS]; /* why a VM is counted by address space */
    bool missed_switches, has_others, has_matched;
    GHashTable *names; /* of every task and process so far */
    GPtrArray *unread; /* of struct task_counts */
};

struct option_group processes_options(struct processes *processes);

static inline bool processes_are_listed(const struct processes *processes)
{
    return processes->per_process || processes->per_thread;
}

static inline bool processes_are_chosen(const struct processes *processes)
{
    return processes->pids || processes->tids || processes->chooses_program;
}

static inline bool processes_are_wanted(const struct processes *processes)
{
    return processes_are_listed(processes) || processes_are_chosen(processes);
}

/* Before the set's first start. */
MUST_CHECK bool processes_attach(struct processes *processes, struct counter_set *counters);

/* Makes room in the hypervisor's tables. Call it every few seconds. */
MUST_CHECK bool processes_fetch(struct processes *processes);

/*
 * After counter_set_read(): what the chosen processes, or threads, have counted on each vCPU since
 * the last call, under the names that they had last. The caller frees the array, or gets NULL.
 */
GPtrArray *processes_read(struct processes *processes);

/* Adds to `sums` by VM, PID, TID and name, and puts the largest count of the first event first. */
void processes_add_up(GPtrArray *sums, const GPtrArray *tasks, unsigned event_count);

/* The same, but each task keeps a row for each vCPU. */
void processes_keep(GPtrArray *sums, const GPtrArray *tasks, unsigned event_count);

/* A zeroed one, for g_free(). */
struct task_counts *task_counts_create(unsigned event_count);
void task_counts_add(struct task_counts *sum, const struct task_counts *more, unsigned event_count);

/* As a terminal can show it, after the VM's name if the machine has several. */
struct text task_title(const struct task_counts *task, const struct session *session);

/* What a reader must know, as sentences up to a NULL, for g_strfreev(). */
char **processes_notes(const struct processes *processes);

void processes_release(struct processes *processes);
