/* What happens to a vCPU between an exit and the next entry: timers, interrupts and start-up. */
#pragma once

#include "core/vcpu.h"

/* On the vCPU's own core, once. */
void guest_prepare(struct vcpu *vcpu);

/* From any core, while the VM is not running. */
void guest_power_on(struct vcpu *vcpu);

/* Whether it has something to run, its due timers considered. Needs no context. */
bool guest_is_ready(struct vcpu *vcpu, uint64_t now);

/* When its next timer is due, or NEVER. */
uint64_t guest_deadline(const struct vcpu *vcpu);

/* Runs it until it halts or the core is wanted. */
void guest_run(struct vcpu *vcpu);

/* The back ends call this after an exit, if it has `alerts`. False means that the run ends here. */
MUST_CHECK bool guest_heed_alerts(struct vcpu *vcpu);

/* And this for every exit, with the RIP at which it happened. */
static ALWAYS_INLINE void guest_count_exit(struct vcpu *vcpu, enum tally_exit reason, uint64_t rip)
{
    uint32_t at = vcpu->life.exit_count++ % REMEMBERED_EXITS;

    vcpu->life.last_reasons[at] = (uint8_t)reason;
    vcpu->life.last_rips[at] = rip;
    vcpu->open_bucket = &vcpu->ledger.exits[reason];
    vcpu->open_bucket->count++;
}
