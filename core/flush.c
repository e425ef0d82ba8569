#include "core/flush.h"

#include "arch/x86/backend.h"
#include "arch/x86/host_map.h"
#include "arch/x86/instructions.h"
#include "core/trace.h"
#include "core/vm.h"

/* Within the call instruction, as an address in tally.so. */
#define CALL_SITE ((uint64_t)__builtin_return_address(0) - 1 - (uint64_t)image_start)

static struct flush flush_describe(struct vcpu *vcpu, enum tally_kind kind, uint64_t site)
{
    static uint64_t last_id;

    return (struct flush){
        .vcpu = vcpu,
        .kind = kind,
        .from = core_here()->number,
        .id = __atomic_add_fetch(&last_id, 1, __ATOMIC_RELAXED),
        .site = site,
        .scheduled_at = tsc_read(),
    };
}

/* Neither vendor can flush less than all of a guest's physical addresses. */
static void trace_step(const struct flush *flush, enum tally_step step, uint64_t ticks)
{
    const struct guest_memory *memory = &flush->vcpu->vm->memory;

    TRACE(
        core_here(), flush->vcpu, TLB, [TALLY_FIELD_STEP] = step, [TALLY_FIELD_KIND] = flush->kind,
        [TALLY_FIELD_ID] = flush->id, [TALLY_FIELD_SITE] = flush->site,
        [TALLY_FIELD_FROM] = flush->from, [TALLY_FIELD_TO] = flush->vcpu->core->number,
        [TALLY_FIELD_SIZE] = memory->high_end > GUEST_HOLE_END ? memory->high_end : memory->low_end,
        [TALLY_FIELD_TICKS] = ticks);
}

static void flush_do(void *argument)
{
    const struct flush *flush = argument;
    uint64_t began = tsc_read();

    /* This core's TSC may be a little behind that of the one that asked. */
    trace_step(flush, TALLY_STEP_BEGIN, began - LESSER(began, flush->scheduled_at));
    began = tsc_read();
    backend->flush_tlb(flush->vcpu);
    trace_step(flush, TALLY_STEP_COMPLETE, tsc_read() - began);
}

NOINLINE void flush_own(struct vcpu *vcpu)
{
    struct flush flush = flush_describe(vcpu, TALLY_KIND_OWN, CALL_SITE);

    work_do_here(&(struct work){.run = flush_do, .argument = &flush});
}

static void flush_mail_do(void *argument)
{
    struct flush_mail *mail = argument;
    struct flush flush = mail->flush;

    /* From here on, a new request needs a flush of its own. */
    __atomic_store_n(&mail->waiting_id, 0, __ATOMIC_SEQ_CST);
    flush_do(&flush);
}

NOINLINE void flush_async(struct vm *vm)
{
    struct vcpu *vcpu;

    for_each_vcpu (vcpu, vm) {
        struct flush_mail *mail = &vcpu->mail.flush;
        struct flush flush = flush_describe(vcpu, TALLY_KIND_ASYNC, CALL_SITE);
        uint64_t waiting_id = 0;

        if (!__atomic_compare_exchange_n(&mail->waiting_id, &waiting_id, flush.id, false,
                                         __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST)) {
            flush.id = waiting_id;
            trace_step(&flush, TALLY_STEP_COALESCE, 0);
            continue;
        }
        mail->flush = flush;
        mail->work.run = flush_mail_do;
        mail->work.argument = mail;
        trace_step(&flush, TALLY_STEP_SCHEDULE, 0);
        work_schedule(vcpu->core, &mail->work);
    }
}

NOINLINE void flush_sync(struct vm *vm)
{
    struct vcpu *vcpu;

    for_each_vcpu (vcpu, vm) {
        bool own = vcpu->core == core_here();
        struct flush flush =
            flush_describe(vcpu, own ? TALLY_KIND_OWN : TALLY_KIND_SYNC, CALL_SITE);

        if (!own)
            trace_step(&flush, TALLY_STEP_SCHEDULE, 0);
        work_call(vcpu->core, flush_do, &flush);
    }
}
