/* Links: arch/x86/guest/run.c arch/x86/guest/exit_apic.c
 * arch/x86/vdev/vlapic.c arch/x86/vdev/vlapic_registers.c
 * arch/x86/vdev/vlapic_timer.c core/vm/vcpu.c -include tests/unit/trace_test.h */
/*
 * The part of the run loop that both vendors share: what goes into the guest before an entry, and
 * what halts, wakes and starts a vCPU. test_scheduler.c has its timing.
 */
#include "trace_test.h"

#include "arch/x86/cpu/msr.h"
#include "arch/x86/guest/exits.h"
#include "arch/x86/guest/paravirt.h"
#include "arch/x86/guest/run.h"
#include "arch/x86/guest/state.h"
#include "arch/x86/guest/vm.h"
#include "core/vm/backend.h"
#include "core/vm/scheduler.h"
#include "guest_test.h"

#define PIC_VECTOR 0x21
#define APIC_SVR   0xf0
#define APIC_LVT0  0x350
#define EXTINT     0x700

_Thread_local struct descriptors *thread_descriptors;
uint64_t test_tsc;

static struct pcpu pcpu;
static struct config_vm config;
static struct guest_vm machine;
static struct guest_vcpu guest;
static struct vcpu *const subject = &guest.vcpu;

static struct seen {
    unsigned blocks, windows, runs, board_timers, level_eois;
    uint32_t injected;
    int started_at;
    uint64_t armed_for, tsc_offset, run_ticks, vmcs_load_ticks;
    bool must_leave, has_rebooted;
} seen;

static unsigned blocks(struct vcpu *vcpu)
{
    (void)vcpu;
    return seen.blocks;
}

static void inject(struct vcpu *vcpu, uint32_t event, uint32_t error_code)
{
    (void)vcpu, (void)error_code;
    assert_int_equal(seen.injected, 0);
    seen.injected = event;
}

static void await_windows(struct vcpu *vcpu, unsigned windows)
{
    (void)vcpu;
    seen.windows = windows;
}

static void run(struct vcpu *vcpu)
{
    (void)vcpu;
    seen.runs++;
    test_tsc += seen.run_ticks;
}

static void set_tsc_offset(struct vcpu *vcpu, uint64_t offset)
{
    (void)vcpu;
    seen.tsc_offset = offset;
    test_tsc += seen.vmcs_load_ticks;
    seen.vmcs_load_ticks = 0;
}

const struct backend *backend = &(struct backend){.blocks = blocks,
                                                  .inject = inject,
                                                  .await_windows = await_windows,
                                                  .run = run,
                                                  .set_tsc_offset = set_tsc_offset};

static void send_ipi(struct vlapic *sender, const struct irq_message *message)
{
    vlapic_request(sender, message->vector, false);
    subject->attention = true;
}

static void level_eoi(struct vlapic *lapic, uint8_t vector)
{
    (void)lapic;
    seen.level_eois += vector;
}

const struct vlapic_owner_ops vlapic_owner = {send_ipi, level_eoi};

bool scheduler_allows(const struct vcpu *vcpu, uint64_t now)
{
    (void)vcpu, (void)now;
    return !seen.must_leave;
}

void scheduler_arm(struct vcpu *vcpu, uint64_t now, uint64_t guest_deadline)
{
    (void)vcpu, (void)now;
    seen.armed_for = guest_deadline;
}

uint8_t board_acknowledge_pic(struct board *board)
{
    board->pic_output = false;
    return PIC_VECTOR;
}

void board_run_timers(struct board *board)
{
    seen.board_timers++;
    board->timer_deadline += 1000;
}

void guest_reset_at_vector(struct vcpu *vcpu, uint8_t vector)
{
    (void)vcpu;
    seen.started_at = vector;
}

void vm_end_by_reboot(struct vm *vm, struct vcpu *culprit, const char *how)
{
    (void)vm, (void)culprit, (void)how;
    seen.has_rebooted = true;
}

DO_NOTHING(
    "clock_khz, cpuid_table_set_timer, direct_attend, direct_begin, direct_end, direct_link_is_due,"
    "direct_suits, breakpoints_begin_run, breakpoints_finish_exit, breakpoints_settle,"
    "breakpoints_arm, breakpoints_hold_interrupts, observe_leave,"
    "lapic_has_deadline_timer, lapic_timer_rate, scheduler_interrupted,"
    "board_poll_input, clock_ticks_for_us, context_switch, context_switch_to_new,"
    "counters_finish_exit, counters_load, counters_unload, guest_reset_at_kernel,"
    "guest_vm_load_step, observe_book_measurement, observe_exit, observe_point,"
    "paravirt_note_pause, pcpu_kick, scheduler_begin, scheduler_reset_vcpu, test_pause,"
    "scheduler_defer_service, scheduler_begin_whole, scheduler_resume_service,"
    "tlb_flush_own, counters_reset, vpmu_msr_write");

static void power_on(unsigned index)
{
    static struct runqueue runqueue = {.running = &guest.vcpu};

    thread_descriptors = &pcpu.descriptors;
    seen = (struct seen){.started_at = -1};
    test_tsc = 0;
    machine = (struct guest_vm){.vm.config = &config, .board.timer_deadline = NEVER};
    guest = (struct guest_vcpu){
        .vcpu = {.vm = &machine.vm, .pcpu = &pcpu, .index = index, .sched = {&runqueue}}};
    guest_power_on(subject);
}

static int run_first_vcpu(void **state)
{
    (void)state;
    config.has_own_clock = false;
    power_on(0);
    guest_ops.run(subject);
    assert_int_equal(seen.runs, 1);
    vlapic_mmio_write(&guest.lapic, APIC_SVR, 0x1ff, 0);
    vlapic_mmio_write(&guest.lapic, APIC_LVT0, EXTINT, 0);
    return 0;
}

/* What the next entry injects. */
static uint32_t next_entry(void)
{
    seen.injected = 0;
    subject->attention = true;
    assert_true(guest_heed_alerts(subject));
    assert_false(subject->attention);
    return seen.injected;
}

static void an_nmi_comes_first_then_the_pic_then_the_highest_vector(void **state)
{
    (void)state;
    vlapic_request(&guest.lapic, 0x40, false);
    vlapic_request(&guest.lapic, 0x90, false);
    machine.board.pic_output = true;
    vcpu_request(subject, REQUEST_NMI);
    assert_int_equal(next_entry(), INJECT_NMI | VECTOR_NMI);
    assert_int_equal(seen.windows, BLOCKS_INTERRUPTS);
    assert_int_equal(next_entry(), PIC_VECTOR);
    assert_int_equal(seen.windows, BLOCKS_INTERRUPTS);
    assert_int_equal(next_entry(), 0x90);
    assert_int_equal(seen.windows, 0);
    assert_int_equal(next_entry(), 0);
    vlapic_end_of_interrupt(&guest.lapic);
    assert_int_equal(next_entry(), 0x40);
}

static void whatever_is_blocked_has_its_window_and_nothing_is_lost(void **state)
{
    unsigned requested = 0, taken = 0;

    (void)state;
    for (unsigned step = 0; step < 5000; step++) {
        uint8_t vector = (uint8_t)(32 + random_below(224));
        uint32_t event;

        if (step < 4000 && !(guest.lapic.irr[vector / 64] & BIT(vector % 64)) && random_below(2)) {
            vlapic_request(&guest.lapic, vector, false);
            requested++;
        }
        if (!random_below(8))
            vcpu_request(subject, REQUEST_NMI);
        if (random_below(4))
            vlapic_end_of_interrupt(&guest.lapic);
        seen.blocks = random_below(2) ? random_below(4) : 0;
        event = next_entry();
        taken += event && (event & INJECT_TYPE) == INJECT_INTERRUPT;
        assert_false(event && seen.blocks & (event & INJECT_NMI ? BLOCKS_NMI : BLOCKS_INTERRUPTS));
        assert_int_equal(seen.windows, (vlapic_pending(&guest.lapic) >= 0 ? BLOCKS_INTERRUPTS : 0) |
                                           (guest.run.nmi_pending ? BLOCKS_NMI : 0));
    }
    assert_int_equal(taken, requested);
}

static void the_paravirtual_eoi_is_done_before_the_next_interrupt_is_chosen(void **state)
{
    volatile uint8_t flag = 0;

    (void)state;
    guest.run.eoi_flag = &flag;
    vlapic_request(&guest.lapic, 0x50, false);
    assert_int_equal(next_entry(), 0x50);
    assert_int_equal(flag, 1);
    flag = 0;
    vlapic_request(&guest.lapic, 0x40, false);
    assert_int_equal(next_entry(), 0x40);

    /* The guest has not used this offer, so it is taken back and the vector stays in service. */
    vlapic_request(&guest.lapic, 0x30, false);
    assert_int_equal(next_entry(), 0);
    assert_int_equal(flag, 0);
    guest.run.eoi_flag = NULL;
}

static void only_what_it_could_take_ends_a_halt(void **state)
{
    (void)state;
    guest.run.activity = VCPU_HALTED;
    guest.run.halt_blocks = BLOCKS_INTERRUPTS;
    vlapic_request(&guest.lapic, 0x40, false);
    subject->attention = true;
    assert_false(guest_heed_alerts(subject));
    assert_false(guest_ops.is_ready(subject, 0));
    assert_true(guest_ops.is_halted(subject));
    vcpu_request(subject, REQUEST_NMI);
    assert_true(guest_ops.is_ready(subject, 0));
}

static void the_boards_timers_run_when_due_and_set_the_next_deadline(void **state)
{
    (void)state;
    machine.board.timer_deadline = 500;
    test_tsc = 499;
    next_entry();
    assert_int_equal(seen.armed_for, 500);
    test_tsc = 500;
    next_entry();
    assert_int_equal(seen.board_timers, 1);
    assert_int_equal(seen.armed_for, 1500);
}

static void a_vcpu_that_must_leave_is_given_nothing(void **state)
{
    (void)state;
    vlapic_request(&guest.lapic, 0x40, false);
    seen.must_leave = true;
    subject->attention = true;
    assert_false(guest_heed_alerts(subject));
    assert_int_equal(seen.injected, 0);
    assert_int_equal(vlapic_pending(&guest.lapic), 0x40);
}

static void another_vcpu_starts_by_a_sipi_that_follows_its_init(void **state)
{
    (void)state;
    power_on(1);
    machine.board.timer_deadline = 0; /* the first vCPU's business */
    vcpu_request_startup(subject, 7);
    vcpu_request(subject, REQUEST_INIT);
    vcpu_request(subject, REQUEST_NMI);
    assert_false(guest_ops.is_ready(subject, 0));
    vcpu_request_startup(subject, 8);
    assert_true(guest_ops.is_ready(subject, 0));
    guest_ops.run(subject);
    assert_int_equal(seen.started_at, 8);
    assert_int_equal(seen.injected + seen.board_timers, 0);

    /* The second of the usual two. */
    vcpu_request_startup(subject, 9);
    guest_ops.run(subject);
    assert_int_equal(seen.runs, 2);
    assert_int_equal(seen.started_at, 8);
}

static void an_init_of_the_first_vcpu_ends_the_vm(void **state)
{
    (void)state;
    vcpu_request(subject, REQUEST_INIT);
    next_entry();
    assert_true(seen.has_rebooted);
}

static uint32_t eoi_flag;

/* An exit: a WRMSR, or with MSR 0 the host's interrupt. Returns whether it took the shortcut. */
static bool handle(uint32_t msr, uint64_t value, bool may_cut_short)
{
    bool can_take = !seen.blocks;
    enum tally_exit reason;
    int vector = NO_SHORTCUT;

    seen.injected = 0;
    subject->gprs[RCX] = msr;
    subject->gprs[RDX] = value >> 32;
    if (may_cut_short)
        vector = msr ? exit_apic_write(subject, (uint32_t)value, can_take)
                     : exit_interrupt(subject, 0, can_take, &reason);
    if (vector == NO_SHORTCUT) {
        paravirt_settle_eoi(subject);
        if (msr && !vlapic_msr_write(&guest.lapic, msr, value, test_tsc))
            seen.has_rebooted = true;
        subject->attention = true;
    } else if (vector != NO_VECTOR) {
        seen.injected = (uint32_t)vector;
        seen.blocks = BLOCKS_INTERRUPTS | BLOCKS_NMI;
    }
    if (!subject->attention)
        return true;
    assert_true(guest_heed_alerts(subject));
    return false;
}

static void choose_exit(uint32_t *msr, uint64_t *value)
{
    uint64_t vector = 0x40 + 0x10 * random_below(3);
    const uint64_t writes[][2] = {
        {0, 0},
        {0, 0},
        {MSR_X2APIC_EOI, !random_below(20)},
        {MSR_X2APIC_EOI, 0},
        {MSR_X2APIC_EOI, 0},
        {MSR_X2APIC_SELF_IPI, random_below(20) ? vector : random_below(2) * 0x140UL},
        {MSR_X2APIC_ICR, 0x40000 | vector | BIT(random_below(4) ? 14 : 12 + random_below(28))},
        {MSR_IA32_TSC_DEADLINE, test_tsc + random_below(100) - 10},
        {MSR_X2APIC_INITIAL_COUNT, random_below(20) ? random_below(50) : BIT(32)},
        {MSR_X2APIC_FIRST + 0x32, vector | (uint64_t)random_below(5) << 16},
        {MSR_X2APIC_TPR, random_below(4) ? 0 : vector},
    };
    const uint64_t *write = writes[random_below(ARRAY_SIZE(writes))];

    *msr = (uint32_t)write[0];
    *value = write[1];
}

/* What the guest could tell, once it has used any offer of a paravirtual EOI. */
static void settle(struct seen *result, struct vlapic *lapic)
{
    eoi_flag = 0;
    paravirt_settle_eoi(subject);
    *result = seen;
    *lapic = guest.lapic;
}

static void a_shortcut_does_what_the_long_way_would(void **state)
{
    unsigned shortcuts = 0, injections = 0;

    (void)state;
    test_tsc = 1000;
    guest.run.eoi_flag = (uint8_t *)&eoi_flag;
    handle(MSR_IA32_APIC_BASE, GUEST_LAPIC_BASE | BITS(11, 10), false);
    for (unsigned step = 0; step < 20000; step++, test_tsc += random_below(20)) {
        static struct guest_vcpu before;
        struct vlapic lapics[2];
        struct seen results[2], seen_before;
        uint64_t value;
        uint32_t msr;

        choose_exit(&msr, &value);
        /* The host's timer would have fired. */
        msr = test_tsc >= seen.armed_for ? 0 : msr;
        if (!random_below(30)) {
            vlapic_request(&guest.lapic, 0x40, true);
            subject->attention = true;
        }
        seen.blocks = random_below(4) ? 0 : BLOCKS_INTERRUPTS;
        seen.has_rebooted = false;
        before = guest;
        seen_before = seen;
        for (unsigned way = 0; way < 2; way++) {
            guest = before;
            seen = seen_before;
            if (handle(msr, value, way))
                shortcuts++, injections += seen.injected != 0;
            settle(&results[way], &lapics[way]);
        }
        assert_int_equal(results[1].injected, results[0].injected);
        assert_int_equal(results[1].windows, results[0].windows);
        assert_int_equal(results[1].armed_for, results[0].armed_for);
        assert_int_equal(results[1].level_eois, results[0].level_eois);
        assert_int_equal(results[1].has_rebooted, results[0].has_rebooted);
        assert_memory_equal(&lapics[1], &lapics[0], sizeof(*lapics));
        /* A guest that has used the offer causes no exit, so here one stands in for its next. */
        seen.blocks = BLOCKS_INTERRUPTS;
        handle(0, 0, false);
    }
    assert_true(shortcuts > 3000 && injections > 300);
    guest.run.eoi_flag = NULL;
}

/* Lets the host's time pass, runs the guest for 100 ticks, and gives the TSC that it began with. */
static uint64_t run_after(uint64_t ticks)
{
    test_tsc += ticks;
    seen.run_ticks = 100;
    assert_true(guest_ops.is_ready(subject, test_tsc));
    guest_ops.run(subject);
    return test_tsc - seen.run_ticks + seen.tsc_offset;
}

static void a_clock_of_its_own_runs_only_in_the_guest_and_in_its_halts(void **state)
{
    (void)state;
    config.has_own_clock = true;
    assert_int_equal(run_after(5000), 0);
    seen.vmcs_load_ticks = 4; /* as after calibration */
    assert_int_equal(run_after(777), 100);

    machine.vm.channel.requests.written++;
    assert_false(guest_ops.is_ready(subject, test_tsc += 9999));
    machine.vm.channel.answered++;
    assert_int_equal(run_after(1), 200);

    /* The core looks late, and the halt still ends on time. */
    guest.run.activity = VCPU_HALTED;
    machine.board.timer_deadline = 1000;
    assert_int_equal(guest_ops.deadline(subject), test_tsc + 700);
    assert_false(guest_ops.is_ready(subject, test_tsc += 699));
    assert_int_equal(seen.board_timers, 0);
    assert_false(guest_ops.is_ready(subject, test_tsc += 12345));
    assert_int_equal(seen.board_timers, 1);
    guest.run.nmi_pending = true;
    assert_int_equal(run_after(50), 1000);
}

#define TEST(name) cmocka_unit_test_setup(name, run_first_vcpu)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(an_nmi_comes_first_then_the_pic_then_the_highest_vector),
        TEST(whatever_is_blocked_has_its_window_and_nothing_is_lost),
        TEST(the_paravirtual_eoi_is_done_before_the_next_interrupt_is_chosen),
        TEST(only_what_it_could_take_ends_a_halt),
        TEST(the_boards_timers_run_when_due_and_set_the_next_deadline),
        TEST(a_vcpu_that_must_leave_is_given_nothing),
        TEST(another_vcpu_starts_by_a_sipi_that_follows_its_init),
        TEST(an_init_of_the_first_vcpu_ends_the_vm),
        TEST(a_clock_of_its_own_runs_only_in_the_guest_and_in_its_halts),
        TEST(a_shortcut_does_what_the_long_way_would),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
