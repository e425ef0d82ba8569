/*
 * Says why a machine of the lab has failed in terms of what its user has typed, who has seen
 * neither the emulator's command line nor a tally.conf that was made from options. It has the rules
 * of machine.h.
 */
#pragma once

#include "machine.h"

/* Refuses, without a boot, a machine that is plainly too small for a guest made from options. */
MUST_CHECK bool machine_check_size(const struct machine *machine, const struct plan *plan);

/* Takes a line of the hypervisor's. Empty unless that refuses to start, and can be said better. */
struct text machine_explain_refusal(const struct machine *machine, const struct plan *plan,
                                    const char *line);

/* For when the serial line has closed. */
struct text machine_explain_end(const struct machine *machine);

/* For when it has never opened. It sets the error and returns false. */
bool machine_explain_no_start(const struct machine *machine);

/* How many processes Linux has killed for lack of memory since its boot. */
uint64_t machine_count_oom_kills(void);
