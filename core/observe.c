#include "core/observe.h"

#include "core/event_set.h"
#include "core/measure.h"
#include "core/vm.h"

void observe_finish(struct vcpu *vcpu)
{
    struct open_exit *exit = &vcpu->open_exit;
    uint64_t ticks;

    if (exit->reason == TALLY_EXIT_START)
        return;
    ticks = vcpu->ledger.exits[exit->reason].tsc - exit->ticks_before;
    for (struct set_part *part = vcpu->core->sets; part; part = part->next)
        if (part->exit_times.capacity && set_part_counts(part, vcpu))
            table_add(&part->exit_times, exit->reason,
                      EXIT_TIME_TAG(vcpu->place, tally_bin_of(ticks)), ticks);
    exit->reason = TALLY_EXIT_START;
}

void observe_exit(struct vcpu *vcpu)
{
    observe_finish(vcpu);
    vcpu->open_exit = (struct open_exit){
        .reason = (enum tally_exit)(vcpu->open_bucket - vcpu->ledger.exits),
        .ticks_before = vcpu->open_bucket->tsc,
    };
}

static void fold_here(void *unused)
{
    (void)unused;
    measure_fold(core_here());
}

/* A fold is where a vCPU learns of the change, and the marking vCPU waits until all have. */
static void spread_marker(void *vm)
{
    const struct vcpu *vcpu;

    for_each_vcpu (vcpu, (struct vm *)vm)
        work_call(vcpu->core, fold_here, NULL);
}

void observe_marker(struct vcpu *vcpu, bool begin, uint32_t region)
{
    struct vm *vm = vcpu->vm;
    bool was_open, changed;

    (void)region;
    vm_lock(vm);
    was_open = vm->open_regions;
    if (begin || was_open)
        __atomic_add_fetch(&vm->open_regions, begin ? 1 : -1, __ATOMIC_SEQ_CST);
    changed = was_open != (vm->open_regions > 0);
    vm_unlock(vm);
    if (changed && event_sets_watch_regions()) {
        vcpu->marker_work = (struct work){.run = spread_marker, .argument = vm};
        work_schedule(vcpu->core, &vcpu->marker_work);
    }
}
