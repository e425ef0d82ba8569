/*
 * A subcommand's session with its TARGET, whether that is running already or has to be booted:
 *
 *     target_parse(), session_open(), set up what is to be measured, session_start(),
 *     session_wait() until it is over, read the results, and return session_close().
 *
 * What fails here has said why, and has set the status that session_close() returns.
 * For tally's main thread.
 */
#pragma once

#include "choice.h"
#include "cli/plain.h"
#include "local_command.h"
#include "program.h"
#include "tally/tally.h"
#include "tally/vm.h"
#include "target/target.h"

/* Start with a zeroed one, and set any of the first group. */
struct session {
    struct target target;
    struct choice choice;        /* with --vm, the session follows that VM alone */
    struct plain output, errors; /* a PROGRAM's streams; `output` also gets booted guests' lines */
    bool is_passive;             /* it neither waits for a running machine's VMs nor judges them */
    bool shows_report;           /* the built-in one, which must then count a PROGRAM's boot too */
    bool repeats;                /* session_restart() will follow a run */
    bool ignores_halts;          /* a VM that has halted for good does not end it */
    bool measures;               /* it sums the run up, so it says what makes that misleading */
    struct local_command local;  /* if there is one, a run lasts as long as it does */
    void *context;
    void (*on_text)(void *context, const char *bytes, size_t size);
    void (*on_line)(void *context, const char *line);
    void (*before_message)(void *context); /* about a failure, or how the VMs stopped */

    struct tally *tally;
    const struct tally_info *info;
    bool has_machine; /* set up here */
    bool has_failed;  /* the machine or the link has */
    bool has_restarted, has_told_of_halt;
    struct text own_vm; /* the name of a guest that was sent to a running machine, or empty */
    struct tally_program_options program_options;
    struct program_runs program;
    int status;    /* of the guests or the PROGRAM */
    int cut_short; /* the status for a time-out, a signal, a halt or a failure, or 0 */
    uint64_t timeout_at, refresh_at;
    unsigned earlier_runs[MAX_VMS]; /* that had ended at session_start() */
    bool follows_runs;              /* it measures, and the VMs have not stopped yet */
    unsigned known_runs[MAX_VMS];   /* up to the one that is being measured */
    unsigned restarts[MAX_VMS];     /* that it has not asked for */
};

enum session_wake {
    SESSION_TIME,
    SESSION_FILE,
    SESSION_STOPPED,   /* the VMs that it follows have run and are off, or the PROGRAM has */
    SESSION_CUT_SHORT, /* by the time-out, a signal or a halt; the machine still answers */
    SESSION_FAILED,
};

/* Connects, or boots with the VMs held back. From here on, a stop signal cuts it short. */
MUST_CHECK bool session_open(struct session *session);

/* Starts the VMs of a booted machine, and begins to follow them on any. */
MUST_CHECK bool session_start(struct session *session);

/* Until clock_ms() reaches `until`, which may be NEVER, or `file`, which may be -1, is readable. */
enum session_wake session_wait(struct session *session, int file, uint64_t until);

/* Stops the VMs of a booted machine, or those that it follows on another, and waits for them. */
bool session_stop(struct session *session);

/* The same, but on a running machine it refuses to guess which of several VMs is meant. */
MUST_CHECK bool session_stop_for_restart(struct session *session);

/* In place of session_start(), once the VMs that it follows are off. */
MUST_CHECK bool session_restart(struct session *session);

/* Waits until no VM is between on and off. */
bool session_settle(struct session *session);

/* Runs a console command, with the answer on standard output. */
bool session_show(struct session *session, const char *command);

/* Passes on the outcome of a call to libtally. */
bool session_check(struct session *session, bool worked);

/* After a write of results has failed, with errno. Returns false. */
bool session_lose_output(struct session *session);

/* Whether it has made the VMs that it follows, so that it starts them, and they end with it. */
static inline bool session_has_own_vms(const struct session *session)
{
    return session->has_machine || session->own_vm.length;
}

/* A PROGRAM's run is a region, unless it marks its own. */
static inline bool session_uses_regions(const struct session *session)
{
    return session->choice.regions || session->target.arguments;
}

/* Why cycles and misses say little about hardware, or NULL. */
const char *session_caveat(const struct session *session);

/* The same in a few words, for say_usual(). */
const char *session_brief_caveat(const struct session *session);

/* Whether cycles and misses come from the lab's model. */
bool session_is_modelled(const struct session *session);

/* Returns tally's exit status. On a running machine, the time-out is an ordinary end. */
int session_close(struct session *session);
