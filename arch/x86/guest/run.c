#include "arch/x86/guest/run.h"

#include "arch/x86/cpu/instructions.h"
#include "arch/x86/guest/breakpoints.h"
#include "arch/x86/guest/counters.h"
#include "arch/x86/guest/direct.h"
#include "arch/x86/guest/paravirt.h"
#include "arch/x86/guest/state.h"
#include "arch/x86/guest/vm.h"
#include "core/lib/ratio.h"
#include "core/vm/observer.h"
#include "core/vm/scheduler.h"
#include "drivers/clock.h"

#define SHORTEST_TIMER_PERIOD_US 100

/*
 * Where entries have proved slow, a guest's timers fire at most once in this many of its graces.
 * A handler takes several exits, and the code that it interrupts should get to run too.
 */
#define TIMER_GAP_IN_GRACES 4

void guest_power_on(struct vcpu *vcpu)
{
    static const uint64_t never = NEVER;
    /* The emulated timer takes turns with the real one, so it must be of the same kind. */
    bool may_be_direct = vcpu->vm->may_be_direct;
    uint64_t timer_rate = may_be_direct ? lapic_timer_rate() : VLAPIC_TSC_RATE;

    guest_of(vcpu)->run = (struct run_state){
        .activity = vcpu->index ? VCPU_WAIT_FOR_SIPI : VCPU_ACTIVE,
        .start = vcpu->index ? START_AT_VECTOR : START_AT_KERNEL,
        .retry_at = NEVER,
        .clock_lag = guest_vm_of(vcpu->vm)->board.clock_lag,
        .clock_stopped_at = vcpu->vm->config->has_own_clock
                                ? tsc_read() - guest_vm_of(vcpu->vm)->board.clock_lag
                                : 0,
        .board_deadline = vcpu->index ? &never : &guest_vm_of(vcpu->vm)->board.timer_deadline,
        .has_tsc_offset = guest_vm_of(vcpu->vm)->board.clock_lag != 0,
    };
    guest_of(vcpu)->direct = (struct direct){.is_possible = may_be_direct};
    vcpu_reset(vcpu);
    cpuid_table_set_timer(&guest_of(vcpu)->cpuid, (uint32_t)ratio_fixed(clock_khz(), timer_rate),
                          !may_be_direct || lapic_has_deadline_timer());
    vlapic_power_on(&guest_of(vcpu)->lapic, vcpu->index, timer_rate,
                    clock_ticks_for_us(SHORTEST_TIMER_PERIOD_US));
}

void guest_hold_clock_back(struct vm *vm, uint64_t ticks)
{
    struct vcpu *vcpu;

    guest_vm_of(vm)->board.clock_lag += ticks;
    for_each_vcpu (vcpu, vm) {
        guest_of(vcpu)->run.clock_lag += ticks;
        guest_of(vcpu)->run.has_tsc_offset = true;
    }
}

static uint64_t board_deadline(const struct vcpu *vcpu)
{
    return __atomic_load_n(guest_of(vcpu)->run.board_deadline, __ATOMIC_RELAXED);
}

/* Only the first vCPU is wired to the PIC. */
static bool pic_is_pending(const struct vcpu *vcpu)
{
    return __atomic_load_n(&guest_vm_of(vcpu->vm)->board.pic_output, __ATOMIC_RELAXED) &&
           !vcpu->index && vlapic_passes_extint(&guest_of(vcpu)->lapic);
}

/* In the guest's time. */
static uint64_t timers_deadline(const struct vcpu *vcpu)
{
    uint64_t board = board_deadline(vcpu);
    uint64_t timers = MIN(guest_of(vcpu)->lapic.timer_deadline, board);

    return MAX(timers, guest_of(vcpu)->run.timers_quiet_until);
}

static uint64_t guest_deadline(const struct vcpu *vcpu)
{
    uint64_t timers;

    if (__builtin_add_overflow(timers_deadline(vcpu), guest_of(vcpu)->run.clock_lag, &timers))
        timers = NEVER;
    return MIN(timers, guest_of(vcpu)->run.retry_at);
}

/* Out of line, so that the exits that need no device save no registers for it. */
static NOINLINE void poll_board(struct vm *vm, void (*operation)(struct board *))
{
    vm_lock(vm);
    operation(&guest_vm_of(vm)->board);
    vm_unlock(vm);
}

static void receive_init(struct vcpu *vcpu)
{
    if (!vcpu->index) {
        vm_end_by_reboot(vcpu->vm, vcpu, "reset by INIT");
        return;
    }
    vlapic_receive_init(&guest_of(vcpu)->lapic);
    guest_of(vcpu)->run.activity = VCPU_WAIT_FOR_SIPI;
    guest_of(vcpu)->run.nmi_pending = false;
}

static NOINLINE void serve_requests(struct vcpu *vcpu)
{
    uint32_t requests = vcpu_take_requests(vcpu);
    struct run_state *run = &guest_of(vcpu)->run;

    if (requests & REQUEST_INIT)
        receive_init(vcpu);
    if (requests & REQUEST_STARTUP && run->activity == VCPU_WAIT_FOR_SIPI) {
        run->activity = VCPU_ACTIVE;
        run->start = START_AT_VECTOR;
    }
    if (requests & REQUEST_NMI && run->activity != VCPU_WAIT_FOR_SIPI)
        run->nmi_pending = true;
    if (requests & REQUEST_INPUT)
        poll_board(vcpu->vm, board_poll_input);
    if (requests & REQUEST_RESUMED)
        paravirt_note_pause(vcpu);
}

static bool interrupt_is_pending(const struct vcpu *vcpu)
{
    return pic_is_pending(vcpu) || vlapic_pending(&guest_of(vcpu)->lapic) >= 0;
}

static bool wakes(const struct vcpu *vcpu)
{
    unsigned blocks = guest_of(vcpu)->run.halt_blocks;

    return (guest_of(vcpu)->run.nmi_pending && !(blocks & BLOCKS_NMI)) ||
           (!(blocks & BLOCKS_INTERRUPTS) && interrupt_is_pending(vcpu));
}

/* Whoever changes what we look at here sets `attention` afterwards, so we clear it first. */
static void clear_attention(struct vcpu *vcpu)
{
    __atomic_store_n(&vcpu->attention, false, __ATOMIC_SEQ_CST);
}

static void expire_timers(struct vcpu *vcpu, uint64_t now)
{
    if (now < guest_of(vcpu)->run.timers_quiet_until)
        return;
    guest_of(vcpu)->run.timers_quiet_until = now + TIMER_GAP_IN_GRACES * vcpu->sched.progress.grace;
    if (now >= guest_of(vcpu)->lapic.timer_deadline)
        vlapic_timer_expire(&guest_of(vcpu)->lapic, now);
    if (now >= board_deadline(vcpu))
        poll_board(vcpu->vm, board_run_timers);
}

static void poll(struct vcpu *vcpu, uint64_t now)
{
    now -= guest_of(vcpu)->run.clock_lag;
    guest_of(vcpu)->run.retry_at = NEVER;
    paravirt_settle_eoi(vcpu);
    if (__atomic_load_n(&vcpu->mail.requests, __ATOMIC_RELAXED))
        serve_requests(vcpu);
    if (now >= guest_of(vcpu)->lapic.timer_deadline || now >= board_deadline(vcpu))
        expire_timers(vcpu, now);
    if (guest_of(vcpu)->run.activity == VCPU_HALTED && wakes(vcpu))
        guest_of(vcpu)->run.activity = VCPU_ACTIVE;
}

/*
 * With `clock = vm`, the guest's time passes only in its run loop and while it halts. So nothing
 * that it can see depends on when a tool speaks, or on how long the tool takes to answer it.
 */
static uint64_t start_clock(struct vcpu *vcpu)
{
    struct run_state *run = &guest_of(vcpu)->run;
    uint64_t now = tsc_read();

    run->clock_lag = guest_vm_of(vcpu->vm)->board.clock_lag = now - run->clock_stopped_at;
    return now;
}

static void stop_clock(struct vcpu *vcpu)
{
    guest_of(vcpu)->run.clock_stopped_at = guest_now(vcpu);
}

/* However late the core comes to look, a halt ends at the very time of the timer that ends it. */
static NOINLINE bool is_ready_by_own_clock(struct vcpu *vcpu, uint64_t now)
{
    struct run_state *run = &guest_of(vcpu)->run;
    uint64_t time = now - run->clock_lag, due = timers_deadline(vcpu);

    if (host_channel_waits(&vcpu->vm->channel)) {
        start_clock(vcpu);
        return false;
    }
    if (run->activity == VCPU_ACTIVE)
        return true;
    if (!wakes(vcpu)) {
        if (time < due && !__atomic_load_n(&vcpu->mail.requests, __ATOMIC_RELAXED))
            return false;
        run->clock_stopped_at = MAX(run->clock_stopped_at, MIN(time, due));
    }
    poll(vcpu, start_clock(vcpu));
    stop_clock(vcpu);
    return run->activity == VCPU_ACTIVE;
}

static bool guest_is_ready(struct vcpu *vcpu, uint64_t now)
{
    if (UNLIKELY(vcpu->vm->config->has_own_clock))
        return is_ready_by_own_clock(vcpu, now);
    /* Input is taken in a run, so that it costs the vCPU's own slice and counts as its HOST. */
    if (__atomic_load_n(&vcpu->mail.requests, __ATOMIC_RELAXED) & REQUEST_INPUT)
        return true;
    if (guest_of(vcpu)->run.activity != VCPU_ACTIVE)
        poll(vcpu, now);
    return guest_of(vcpu)->run.activity == VCPU_ACTIVE;
}

static void inject_event(struct vcpu *vcpu, uint32_t event)
{
    TRACE(vcpu, IRQ, [TALLY_FIELD_VECTOR] = event & INJECT_VECTOR,
          [TALLY_FIELD_RIP] = backend->get(vcpu, GUEST_RIP));
    backend->inject(vcpu, event, 0);
}

/* The PIC's interrupt, unless another vCPU has masked it meanwhile. */
static NOINLINE void inject_from_pic(struct vcpu *vcpu)
{
    struct board *board = &guest_vm_of(vcpu->vm)->board;
    int vector = -1;

    vm_lock(vcpu->vm);
    if (board->pic_output)
        vector = board_acknowledge_pic(board);
    vm_unlock(vcpu->vm);
    if (vector >= 0)
        inject_event(vcpu, INJECT_INTERRUPT | (uint32_t)vector);
}

/* Injects what the guest can take now. Returns what must wait. */
static unsigned inject(struct vcpu *vcpu)
{
    struct guest_vcpu *guest = guest_of(vcpu);
    int vector = vlapic_pending(&guest->lapic);
    bool from_pic = pic_is_pending(vcpu);
    unsigned waiting = vector >= 0 || from_pic ? BLOCKS_INTERRUPTS : 0, blocks;

    if (!waiting && !guest->run.nmi_pending)
        return 0;
    if (UNLIKELY(guest->run.breakpoints.may_hold_interrupts) && breakpoints_hold_interrupts(vcpu))
        return BLOCKS_BY_STEP;
    blocks = backend->blocks(vcpu);
    if (UNLIKELY(guest->run.nmi_pending) && !(blocks & BLOCKS_NMI)) {
        guest->run.nmi_pending = false;
        inject_event(vcpu, INJECT_NMI | VECTOR_NMI);
    } else if (UNLIKELY(from_pic) && !(blocks & BLOCKS_INTERRUPTS)) {
        inject_from_pic(vcpu);
        waiting = interrupt_is_pending(vcpu) ? BLOCKS_INTERRUPTS : 0;
    } else if (vector >= 0 && !(blocks & BLOCKS_INTERRUPTS)) {
        vlapic_acknowledge(&guest->lapic, (uint8_t)vector);
        /* A traced IPI needs its EOI to exit. */
        if (is_traced(vcpu, TALLY_POINT_IPI))
            TRACE(vcpu, IPI, [TALLY_FIELD_STEP] = TALLY_STEP_DELIVER,
                  [TALLY_FIELD_VECTOR] = (uint8_t)vector);
        else if (vlapic_eoi_can_wait(&guest->lapic))
            paravirt_offer_eoi(vcpu);
        inject_event(vcpu, INJECT_INTERRUPT | (uint32_t)vector);
        /* It was the highest, so the rest wait for its EOI. A newer one has set `attention`. */
        waiting = 0;
    }
    return waiting | (guest->run.nmi_pending ? BLOCKS_NMI : 0);
}

/* The board's timers need the core's, and the PIC's interrupts must be injected. */
static NOINLINE bool suits_direct(struct vcpu *vcpu)
{
    return direct_suits(vcpu, board_deadline(vcpu) == NEVER && !pic_is_pending(vcpu));
}

/* Returns whether to enter the guest. */
static bool guest_attend(struct vcpu *vcpu, uint64_t now)
{
    unsigned waiting;

    clear_attention(vcpu);
    if (UNLIKELY(guest_of(vcpu)->direct.is_on))
        pcpu_rearm_nmi_kick(vcpu->pcpu);
    if (!scheduler_allows(vcpu, now))
        return false;
    poll(vcpu, now);
    if (guest_of(vcpu)->run.activity != VCPU_ACTIVE || guest_of(vcpu)->run.start != START_NONE)
        return false;
    if (UNLIKELY(guest_of(vcpu)->direct.is_possible) && !direct_attend(vcpu, suits_direct(vcpu)))
        return false;
    waiting = inject(vcpu);
    if (waiting || guest_of(vcpu)->run.windows)
        backend->await_windows(vcpu, waiting);
    guest_of(vcpu)->run.windows = waiting;
    scheduler_arm(vcpu, now, guest_deadline(vcpu));
    return true;
}

static bool needs_attending(struct vcpu *vcpu)
{
    return vcpu->attention || (vcpu->polls && direct_link_is_due(vcpu));
}

static ALWAYS_INLINE bool attend_with_breakpoints(struct vcpu *vcpu)
{
    do {
        breakpoints_settle(vcpu);
        if (needs_attending(vcpu) && !guest_attend(vcpu, tsc_read())) {
            breakpoints_end_run(vcpu);
            return false;
        }
    } while (!breakpoints_arm(vcpu));
    return true;
}

static ALWAYS_INLINE bool heed(struct vcpu *vcpu, bool has_breakpoints)
{
    if (has_breakpoints)
        breakpoints_finish_exit(vcpu);
    if (vcpu->measuring)
        observe_book_measurement(vcpu);
    if (vcpu->observed)
        observe_exit(vcpu);
    if (vcpu->counting)
        counters_finish_exit(vcpu);
    if (has_breakpoints ? attend_with_breakpoints(vcpu)
                        : !needs_attending(vcpu) || guest_attend(vcpu, tsc_read()))
        return true;
    if (vcpu->counting)
        counters_unload(vcpu);
    if (vcpu->observed)
        observe_leave(vcpu);
    return false;
}

static NOINLINE bool heed_extras(struct vcpu *vcpu)
{
    return heed(vcpu, false);
}

static NOINLINE bool heed_breakpoints(struct vcpu *vcpu)
{
    return heed(vcpu, true);
}

bool guest_heed_alerts(struct vcpu *vcpu)
{
    if (UNLIKELY(vcpu->extras))
        return !vcpu->observation.table ? heed_extras(vcpu)
                                        : breakpoints_are_calm(vcpu) || heed_breakpoints(vcpu);
    return !needs_attending(vcpu) || guest_attend(vcpu, tsc_read());
}

static NOINLINE void begin(struct vcpu *vcpu)
{
    context_switch_to_new(vcpu);
    if (guest_of(vcpu)->run.start == START_AT_KERNEL) {
        guest_reset_at_kernel(vcpu);
    } else {
        guest_reset_at_vector(vcpu, vcpu->mail.startup_vector);
        tlb_flush_own(vcpu); /* INIT empties the TLB */
    }
    guest_of(vcpu)->run.start = START_NONE;
    vcpu->intercepts = INTERCEPTS_OUTDATED;
    counters_reset(vcpu);
}

static ALWAYS_INLINE void load_context(struct vcpu *vcpu)
{
    if (guest_of(vcpu)->run.start != START_NONE)
        begin(vcpu);
    context_switch(vcpu);
}

bool guest_load_state(struct vcpu *vcpu)
{
    if (guest_of(vcpu)->run.activity == VCPU_WAIT_FOR_SIPI)
        return false;
    load_context(vcpu);
    return true;
}

static NOINLINE bool attend_with_extras(struct vcpu *vcpu, uint64_t now)
{
    breakpoints_begin_run(vcpu,
                          (is_traced(vcpu, TALLY_POINT_EXCEPTION) ? INTERCEPT_EXCEPTIONS : 0) |
                              (is_traced(vcpu, TALLY_POINT_GUEST_TLB) ? INTERCEPT_TLB_FLUSHES : 0) |
                              (vcpu->observation.watches_root ? INTERCEPT_CR3_WRITES : 0));
    vcpu->attention = true;
    if (vcpu->observation.table ? !attend_with_breakpoints(vcpu) : !guest_attend(vcpu, now))
        return false;
    if (vcpu->counting)
        counters_load(vcpu);
    return true;
}

static ALWAYS_INLINE void enter(struct vcpu *vcpu, uint64_t now)
{
    if (UNLIKELY(vcpu->extras) ? attend_with_extras(vcpu, now) : guest_attend(vcpu, now))
        backend->run(vcpu);
}

static NOINLINE void run_by_own_clock(struct vcpu *vcpu)
{
    uint64_t service_at = scheduler_defer_service(vcpu), now;

    /*
     * Calibration may have left another VMCS current, at a time that the guest must not see. So
     * the first access, which then takes longer, comes before the clock starts.
     */
    backend->set_tsc_offset(vcpu, guest_tsc_offset(vcpu));
    now = start_clock(vcpu);
    backend->set_tsc_offset(vcpu, guest_tsc_offset(vcpu));
    scheduler_begin_whole(vcpu, now);
    enter(vcpu, now);
    stop_clock(vcpu);
    scheduler_resume_service(vcpu, service_at);
}

static void guest_run(struct vcpu *vcpu)
{
    uint64_t now;

    load_context(vcpu);
    if (UNLIKELY(vcpu->vm->config->has_own_clock)) {
        run_by_own_clock(vcpu);
        return;
    }
    if (UNLIKELY(guest_of(vcpu)->run.has_tsc_offset))
        backend->set_tsc_offset(vcpu, guest_tsc_offset(vcpu));
    if (UNLIKELY(guest_of(vcpu)->direct.is_possible)) {
        poll(vcpu, tsc_read());
        if (suits_direct(vcpu))
            direct_begin(vcpu);
    }
    now = tsc_read();
    scheduler_begin(vcpu, now);
    enter(vcpu, now);
    if (UNLIKELY(guest_of(vcpu)->direct.is_on))
        direct_end(vcpu);
}

static bool guest_is_halted(const struct vcpu *vcpu)
{
    return guest_of(vcpu)->run.activity != VCPU_ACTIVE;
}

const struct guest_ops guest_ops = {
    .is_ready = guest_is_ready,
    .is_halted = guest_is_halted,
    .deadline = guest_deadline,
    .run = guest_run,
    .load_step = guest_vm_load_step,
};
