/*
 * Other programs, run without a shell. Any thread may call this, but only the one that has started
 * a process keeps it alive.
 */
#pragma once

#include <sys/types.h>

#include "errors.h"

#define PROCESS_NO_FILE       (-1)
#define PROCESS_SIGNAL_STATUS 128

struct process_spec {
    const char *const *arguments; /* ends with NULL; the first is looked up in PATH */
    const char *folder;           /* NULL: ours */
    int input, output;            /* or PROCESS_NO_FILE; `output` also takes the errors */
    int inherited;                /* a descriptor that it keeps, under the same number; or 0 */
    bool outlives_us;             /* otherwise it is killed when the calling thread ends */
    /*
     * SIGTERM and SIGHUP do not reach it. systemd sends them to all of a service's processes at
     * once, and we still need this one while we end.
     */
    bool is_shielded;
    /*
     * As a shell's background job: a process group in our session, which may be given the
     * terminal. It keeps our standard error, and gets SIGINT in place of being killed.
     */
    bool is_job;
};

/* Unless it is a job, it gets a session of its own. Either way the terminal's keys miss it. */
MUST_CHECK bool process_start(const struct process_spec *spec, pid_t *pid);

/* Returns what a shell would: the exit status, or 128 plus the signal. */
int process_wait(pid_t pid);

/* Kills the process and all that it started, then is process_wait(). */
int process_kill(pid_t pid);

/* Does not collect the process, so that its number stays ours. */
bool process_has_ended(pid_t pid);

/* Gives it that long to end. Returns process_wait()'s status without collecting it, or else -1. */
int process_await_end(pid_t pid, unsigned ms);

/* Runs it to its end, within our session, and gives its status. */
MUST_CHECK bool process_run(const struct process_spec *spec, int *status);
