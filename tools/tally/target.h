/* TARGET: the options by which every subcommand is told which guests to run, and on what. */
#pragma once

#include "libtally/machine.h"
#include "options.h"

#define MAX_OVERRIDES 32

/* Start with a zeroed one. It is too large for the stack. */
struct target {
    struct plan_guest guest;
    const char *guest_option; /* any one that was given */
    unsigned override_count;
    const char *overrides[MAX_OVERRIDES];
    bool overrides_serial;
    struct machine_options machine_options;
    uint64_t timeout_ms; /* 0: none */
    bool verbose;

    struct plan plan;
    struct machine machine;
    char home[PATH_MAX];
};

struct option_group target_guest_options(struct target *target);
struct option_group target_machine_options(struct target *target);

/* Makes and checks the plan, from the file if there is one and otherwise from the options. */
MUST_CHECK bool target_plan(struct target *target, const char *file, struct failure *failure);

/* Chooses the machine, says which, and sets it up. machine_boot() comes next. */
MUST_CHECK bool target_set_up(struct target *target, struct failure *failure);

/* Ends the machine. The emulator's messages are shown if the machine failed, or on --verbose. */
void target_close(struct target *target, bool machine_failed);
