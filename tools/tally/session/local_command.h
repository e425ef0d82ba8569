/*
 * Commands that run on this computer while a session measures: the one that sets how long a running
 * machine is measured, and those of --pre and --post. What fails has said why. For tally's main
 * thread.
 */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

struct session;

/* Start with a zeroed one. */
struct local_command {
    char **words; /* NULL if there is none */
    pid_t pid;    /* 0 unless it runs */
};

/*
 * After target_parse(). perf's `-a sleep 1` measures something else for as long as its command
 * runs. So on a running machine the PROGRAM runs here, and not in a new guest, if --vm has already
 * said what to measure, or if it is `sleep` beside -a, -C or a choice of processes.
 */
void local_command_choose(struct session *session, bool has_chosen_processes);

bool local_command_start(struct session *session);

/* Once it has, the session has its status. */
bool local_command_has_ended(struct session *session);

/* Ends it, if it still runs. */
void local_command_stop(struct session *session);

/* Runs the line of that option, which may be NULL, by the shell. The session need not be open. */
bool local_command_run_hook(struct session *session, const char *option, const char *line);
