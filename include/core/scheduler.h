/* Shares a core among its vCPUs, its SELF work and idling. */
#pragma once

#include "core/vcpu.h"

NORETURN void scheduler_run(struct core *core);

/* For the exit path: whether the running vCPU may keep the core. */
bool scheduler_allows(const struct vcpu *vcpu, uint64_t now);

/* What an interrupt that has just ended the vCPU's run was for. */
enum tally_exit scheduler_explain_interrupt(const struct vcpu *vcpu, uint64_t now);
