/*
 * A set of events on the cores of a session's choice, read in steps. What fails has said why. For
 * tally's main thread.
 */
#pragma once

#include "session.h"

/* Start with a zeroed one. */
struct counter_set {
    struct session *session;
    struct tally_set *set;
    const struct tally_set_info *info;
    struct tally_reading *total, *step;
    unsigned vm_changes[MAX_VMS]; /* as of the last reading */
    bool had_vm[MAX_VMS];
};

/* `events` and `flags` are as for tally_set_open(). */
MUST_CHECK bool counter_set_open(struct counter_set *counters, struct session *session,
                                 const char *events, unsigned flags);
MUST_CHECK bool counter_set_start(struct counter_set *counters);
MUST_CHECK bool counter_set_stop(struct counter_set *counters);

/* What was counted since the last call, or NULL. It lasts until the next. */
const struct tally_reading *counter_set_read(struct counter_set *counters, unsigned flags);

/* Whether the VM of --vm is another by now, whose cores the set may not have. */
bool counter_set_has_lost_vm(const struct counter_set *counters);

/*
 * For the reading of a whole run of a PROGRAM: duration_time becomes the program's, without its
 * guest's boot, and is not counted if the program did not end.
 */
void counter_set_time_program(const struct counter_set *counters, const struct tally_reading *run);

void counter_set_close(struct counter_set *counters);
