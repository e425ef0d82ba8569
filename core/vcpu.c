#include "core/vcpu.h"

#include "core/memory.h"

struct vcpu *vcpu_create(struct vm *vm, unsigned index, struct core *core)
{
    struct vcpu *vcpu = memory_allocate(sizeof(*vcpu), core->node);

    if (!vcpu || !context_create(&vcpu->context, core->node))
        return NULL;
    vcpu->vm = vm;
    vcpu->index = index;
    vcpu->core = core;
    vcpu->meter = &core->pmu.meter;
    vcpu->place = core->vcpu_count;
    vcpu->tlb_tag = core->vcpu_count + 1;
    return vcpu;
}

void vcpu_poke(struct vcpu *vcpu)
{
    struct core *core = vcpu->core;
    const struct core *here = core_here();

    vcpu->attention = true;
    if (here->running == vcpu)
        return;
    if (core->vcpu_count > 1 || core == here) {
        __atomic_store_n(&core->mail.reschedule, true, __ATOMIC_SEQ_CST);
        if (core == here && core->running)
            core->running->attention = true;
    }
    core_kick(core);
}

void vcpu_request(struct vcpu *vcpu, enum vcpu_request request)
{
    /* A start-up IPI counts only if it comes after the INIT. */
    if (request == REQUEST_INIT)
        __atomic_and_fetch(&vcpu->mail.requests, ~(uint32_t)REQUEST_STARTUP, __ATOMIC_SEQ_CST);
    __atomic_or_fetch(&vcpu->mail.requests, request, __ATOMIC_SEQ_CST);
    vcpu_poke(vcpu);
}
