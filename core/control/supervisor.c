/* Sees each VM from its start to its final report, and shares the console among the VMs. */
#include "core/control/control.h"

#include "arch/x86/guest/ending.h"
#include "arch/x86/guest/state.h"
#include "arch/x86/loader/loader.h"
#include "arch/x86/vdev/network.h"
#include "core/control/drops.h"
#include "core/control/interrupts.h"
#include "core/control/lifecycle.h"
#include "core/observe/report.h"
#include "drivers/clock.h"
#include "telemetry/guest_text.h"
#include "telemetry/serial.h"

/* An unfinished line, such as a prompt, goes out when the guest has been silent for this long. */
#define PROMPT_DELAY_US 250000
#define PROMPT_LOOKS    8 /* the fewest that can add up to it */

/* A guest that has panicked has said all that it will after this much silence. */
#define PANIC_SILENCE_US (2 * PROMPT_DELAY_US)

/* See look_for_hidden_halt(). */
#define HIDDEN_HALT_US 2000000

static struct vm_record {
    uint64_t announced_starts;
    unsigned logged_unhandled;
    uint32_t console_at_start, console_seen;
    uint64_t console_seen_at, console_silence;
    uint64_t announced_drops; /* bytes of its console's output */

    gpa_t kernel_base;
    bool has_panicked, announced_own_panic;
    uint64_t halt_look_at;

    uint64_t report_number, skipped_reports, report_at;
    bool report_wanted;
    unsigned unsent_vcpus; /* of the report that is going out */
    bool report_is_final, report_is_of_halt;
    struct text reported_state;

    bool restart, fresh, was_stopped;
} records[MAX_VMS];

static uint64_t interval_ticks;
static unsigned next_speaker;
static bool any_was_on, all_were_halted;

static struct vm_record *record_of(const struct vm *vm)
{
    return &records[vm->index];
}

void supervisor_init(const struct config *config)
{
    struct pcpu *pcpu;
    struct vm *vm;

    for_each_pcpu (pcpu)
        report_reset(pcpu); /* start-up is nobody's cost */
    files_init();
    interval_ticks = config->interval_ms * clock_khz();
    for_each_vm (vm) {
        record_of(vm)->report_at = NEVER;
        if (vm->config->autostart)
            supervisor_start(vm, true);
    }
}

struct vm *supervisor_create(const struct config_vm *config, const struct vm_files *files,
                             struct vm_error *error)
{
    struct vm *vm = vm_create(config, files, error);

    if (vm) {
        *record_of(vm) = (struct vm_record){.report_at = NEVER};
        interrupts_add_vm(vm);
    }
    return vm;
}

bool supervisor_is_done_with(const struct vm *vm, struct text *why_not)
{
    const struct vm_record *record = record_of(vm);

    if (vm_state(vm) != VM_OFF || record->restart)
        return text_fail(why_not, "vm %s has not stopped", vm->config->name);
    if (record->unsent_vcpus || record->report_wanted)
        return text_fail(why_not, "vm %s's report is still being sent", vm->config->name);
    return true;
}

void supervisor_destroy(struct vm *vm)
{
    interrupts_note_vm(vm, false);
    vm_destroy(vm);
}

/* Its record stays, so that its reports' numbers go on. */
struct vm *supervisor_rebuild(struct vm *vm, const struct config_vm *config,
                              const struct vm_files *files, struct vm_error *error)
{
    interrupts_note_vm(vm, false);
    vm = vm_rebuild(vm, config, files, error);
    if (vm)
        interrupts_add_vm(vm);
    return vm;
}

void supervisor_start(struct vm *vm, bool fresh)
{
    struct vm_record *record = record_of(vm);

    record->logged_unhandled = 0;
    record->console_at_start = vm->console_output.written;
    record->skipped_reports = 0;
    record->announced_drops = 0;
    record->restart = record->was_stopped = false;
    record->has_panicked = record->announced_own_panic = false;
    any_was_on = true;
    interrupts_note_vm(vm, true);
    vm_start(vm, fresh);
}

void supervisor_stop(struct vm *vm)
{
    record_of(vm)->restart = false;
    record_of(vm)->was_stopped = true;
    vm_end(vm, TALLY_VM_STOPPED, NULL, "on request");
}

void supervisor_restart(struct vm *vm, bool fresh)
{
    supervisor_stop(vm);
    record_of(vm)->restart = true;
    record_of(vm)->fresh = fresh;
}

static bool is_rebooting(const struct vm *vm)
{
    return vm_state(vm) == VM_ENDED && vm->has_rebooted &&
           vm->config->on_reboot == ACTION_RESTART && !record_of(vm)->was_stopped;
}

bool supervisor_will_start(const struct vm *vm)
{
    return record_of(vm)->restart || is_rebooting(vm);
}

uint64_t supervisor_interval_ms(void)
{
    return interval_ticks / clock_khz();
}

void supervisor_request_report(struct vm *vm)
{
    record_of(vm)->report_wanted = true;
}

void supervisor_describe(const struct vm *vm, struct text *text)
{
    static const char *const outcomes[] = {"finished", "stopped", "failed"};
    enum vm_state state = vm_state(vm);

    if (state == VM_ENDED || (state == VM_OFF && vm->ending.length))
        text_add(text, "%s: %s", outcomes[vm->outcome], vm->ending.chars);
    else if (state == VM_OFF)
        text_add(text, "not started");
    else if (state == VM_PAUSED)
        text_add(text, "paused");
    else
        text_add(text, vm->is_halted_for_good ? "halted for good" : "running");
}

void supervisor_send_registers(struct vcpu *vcpu)
{
    struct guest_dump dump = {.vcpu = vcpu};

    work_call(vcpu->pcpu, guest_dump, &dump);
    for (size_t i = 0; i < GUEST_DUMP_LINES && dump.lines[i].length; i++)
        serial_say("vm %s: vCPU %u: %s", vcpu->vm->config->name, vcpu->index, dump.lines[i].chars);
}

static void log_unhandled(const struct vm *vm, struct vm_record *record)
{
    static const char *const kinds[] = {
        [UNHANDLED_RDMSR] = "refused a read of MSR",
        [UNHANDLED_WRMSR] = "refused a write to MSR",
        [UNHANDLED_PORT] = "no device at port",
        [UNHANDLED_ADDRESS] = "no memory or device at",
        [UNHANDLED_BIOS_RESET] = "there is no BIOS; the machine is reset for the jump to",
    };

    while (record->logged_unhandled < __atomic_load_n(&vm->unhandled_count, __ATOMIC_ACQUIRE)) {
        const struct unhandled_access *access = &vm->unhandled[record->logged_unhandled++];
        struct text what = {0};

        if (access->kind == UNHANDLED_BIOS_CALL)
            text_add(&what, "there is no BIOS to answer INT 0x%lx with AH=0x%02lx",
                     access->what >> 8, access->what & UINT8_MAX);
        else
            text_add(&what, "%s 0x%lx", kinds[access->kind], access->what);
        serial_say("vm %s: %s (rip 0x%lx)%s", vm->config->name, what.chars, access->rip,
                   record->logged_unhandled == MAX_UNHANDLED ? "; no more of these are logged"
                                                             : "");
    }
}

/* Takes the snapshots now. The lines follow as the serial line has room. */
static void begin_report(struct vm *vm, struct vm_record *record, bool final)
{
    struct vcpu *vcpu;

    text_clear(&record->reported_state);
    /* Released tools take any state but `running` and `paused` for a VM's end. */
    record->report_is_of_halt = !final && vm->is_halted_for_good;
    if (final || vm_state(vm) == VM_OFF || vm_state(vm) == VM_PAUSED)
        supervisor_describe(vm, &record->reported_state);
    else
        text_add(&record->reported_state, "running");
    for_each_vcpu (vcpu, vm)
        report_publish(vcpu);
    record->unsent_vcpus = vm->vcpu_count;
    record->report_is_final = final;
    record->report_wanted = false;
}

uint64_t supervisor_skipped_reports(const struct vm *vm)
{
    return record_of(vm)->skipped_reports;
}

static void send_frame_counts(const struct vm *vm, const struct report_label *label)
{
    static const char *const names[NETWORK_COUNTS] = {
        "TX_FRAMES", "RX_FRAMES", "TX_FULL", "TX_LENGTH", "RX_FULL", "RX_LENGTH", "RX_STALE"};
    struct network_status status;

    if (!network_get_status(vm->index, &status))
        return;
    for (unsigned i = 0; i < NETWORK_COUNTS; i++)
        if (i < NETWORK_TX_FULL || status.counts[i])
            report_send_line(label, i < NETWORK_TX_FULL ? "NETWORK" : "DROPPED", names[i], "%lu",
                             status.counts[i]);
}

static void send_report_end(struct vm *vm, struct vm_record *record)
{
    struct report_label label = {vm->config->name, record->report_number++, 0,
                                 vm->vcpus[0]->pcpu->number};

    send_frame_counts(vm, &label);
    if (vm->console_output.dropped)
        report_send_line(&label, "DROPPED", "CONSOLE_BYTES", "%lu", vm->console_output.dropped);
    if (record->skipped_reports)
        report_send_line(&label, "DROPPED", "REPORTS", "%lu", record->skipped_reports);
    if (record->report_is_of_halt)
        report_send_line(&label, "HALTED", "VCPUS", "%u", vm->vcpu_count);
    report_send_line(&label, "STATE", "VM", "%s", record->reported_state.chars);
    if (record->report_is_final) {
        vm_change_state(vm, VM_ENDED, VM_OFF);
        vm->off_since = tsc_read();
        interrupts_note_vm(vm, record->restart);
    }
}

static void send_report_part(struct vm *vm, struct vm_record *record)
{
    const struct vcpu *vcpu = vm->vcpus[vm->vcpu_count - record->unsent_vcpus--];

    report_send(report_of(vcpu), &(struct report_label){vm->config->name, record->report_number,
                                                        vcpu->index, vcpu->pcpu->number});
    if (!record->unsent_vcpus)
        send_report_end(vm, record);
}

static void announce_drops(const struct vm *vm, struct vm_record *record, uint64_t dropped)
{
    if (dropped <= record->announced_drops)
        return;
    serial_say(
        "vm %s: %lu bytes of its output were dropped here; console = lossless would keep them",
        vm->config->name, dropped - record->announced_drops);
    record->announced_drops = dropped;
}

/* A gap that no byte has followed yet is in no ring. The count is read first, so it is that gap's.
 */
static void announce_last_drops(const struct vm *vm, struct vm_record *record)
{
    uint64_t dropped = __atomic_load_n(&vm->console_output.dropped, __ATOMIC_ACQUIRE);

    if (!ring_used(&vm->console_output))
        announce_drops(vm, record, dropped);
}

/* A guest that has panicked may go on to reboot or to halt, but the panic is what has ended it. */
static void blame_any_panic(struct vm *vm, struct vm_record *record)
{
    struct text message = {0};

    if (vm->outcome == TALLY_VM_STOPPED || !guest_has_panicked(vm, &record->kernel_base, &message))
        return;
    vm->outcome = TALLY_VM_FAILED;
    vm->has_rebooted = false;
    text_fail(&vm->ending, "kernel panic%s", message.chars);
}

/* A guest that has sent nothing to its serial port may have had its say on the screen. */
static void say_screen_of_silent(const struct vm *vm, const struct vm_record *record)
{
    if (vm->console_output.written == record->console_at_start)
        screen_say(vm);
}

/* The guest's last words come first, then why it failed, then the final report. */
static void follow_ending(struct vm *vm, struct vm_record *record)
{
    record->report_at = NEVER;
    if (record->unsent_vcpus || ring_used(&vm->console_output))
        return;
    vm_stop(vm);
    if (ring_used(&vm->console_output))
        return;
    announce_last_drops(vm, record);
    if (vm->outcome != TALLY_VM_STOPPED)
        say_screen_of_silent(vm, record);
    blame_any_panic(vm, record);
    if (is_rebooting(vm) && !record->restart) {
        serial_say("vm %s: the guest has rebooted, and starts again", vm->config->name);
        supervisor_restart(vm, false);
    }
    if (vm->outcome == TALLY_VM_FAILED) {
        serial_say("vm %s: failed: %s", vm->config->name, vm->ending.chars);
        if (vm->culprit)
            supervisor_send_registers(vm->culprit);
    }
    begin_report(vm, record, true);
}

static void follow_interval(const struct vm *vm, struct vm_record *record, uint64_t now)
{
    if (now < record->report_at)
        return;
    record->report_at += interval_ticks;
    if (record->report_at <= now)
        record->report_at = now + interval_ticks;
    /* Reports would tear up the screen of someone who is working in a guest. */
    if (record->unsent_vcpus || record->report_wanted || console_attached())
        record->skipped_reports++;
    else if (vm_state(vm) == VM_RUNNING)
        record->report_wanted = true;
}

static void announce_start(const struct vm *vm, struct vm_record *record)
{
    if (record->announced_starts == __atomic_load_n(&vm->starts, __ATOMIC_ACQUIRE))
        return;
    record->announced_starts++;
    record->report_at = interval_ticks ? vm->started_at + interval_ticks : NEVER;
    record->halt_look_at = vm->started_at + clock_ticks_for_us(HIDDEN_HALT_US);
    all_were_halted = false;
    serial_say("vm %s started", vm->config->name);
}

static bool is_waiting_for_a_core(const struct vm *vm)
{
    const struct vcpu *vcpu;

    for_each_vcpu (vcpu, vm)
        if (__atomic_load_n(&vcpu->sched.waiting_since, __ATOMIC_RELAXED))
            return true;
    return false;
}

/*
 * A guest that is waiting for its core may be in the middle of a word, so that time is no silence.
 * Nor is most of a long gap between two looks, in which it may not have run at all.
 */
static bool has_fallen_silent(const struct vm *vm, struct vm_record *record, uint64_t now)
{
    uint32_t written = __atomic_load_n(&vm->console_output.written, __ATOMIC_ACQUIRE);
    uint64_t delay = clock_ticks_for_us(PROMPT_DELAY_US);

    if (written != record->console_seen)
        record->console_silence = 0;
    else if (!is_waiting_for_a_core(vm))
        record->console_silence += MIN(now - record->console_seen_at, delay / PROMPT_LOOKS);
    record->console_seen = written;
    record->console_seen_at = now;
    return record->console_silence >= delay || vm_state(vm) != VM_RUNNING;
}

/*
 * With direct interrupts, a HLT exits only if the APIC's timer is masked, as Linux's is when it
 * halts for good. Any other kernel's core is interrupted now and then, which shows whether it is
 * halted.
 */
static void look_for_hidden_halt(const struct vm *vm, struct vm_record *record, uint64_t now)
{
    const struct vcpu *vcpu;

    if (!vm->is_direct || vm->is_halted_for_good || now < record->halt_look_at)
        return;
    record->halt_look_at = now + clock_ticks_for_us(HIDDEN_HALT_US);
    if (!loader_is_linux(vm->files->kernel))
        for_each_vcpu (vcpu, vm)
            pcpu_request_service(vcpu->pcpu);
}

static void follow_halt(struct vm *vm, struct vm_record *record)
{
    enum config_action action = vm->config->on_halt;
    bool was = vm->is_halted_for_good;

    /* Its last words come first. */
    vm->is_halted_for_good =
        (was || !ring_used(&vm->console_output)) && guest_is_halted_for_good(vm, was);
    if (was && !vm->is_halted_for_good)
        serial_say("vm %s has woken", vm->config->name);
    if (was || !vm->is_halted_for_good)
        return;
    if (action != ACTION_STAY) {
        vm_end(vm, action == ACTION_FINISH ? TALLY_VM_FINISHED : TALLY_VM_FAILED, vm->vcpus[0],
               "halted for good");
        return;
    }
    say_screen_of_silent(vm, record);
    serial_say("vm %s has halted for good: no vCPU can take an interrupt", vm->config->name);
    record->report_wanted = true;
}

/* follow_ending() fetches the panic's message, which the guest may not have written yet. */
static void follow_running(struct vm *vm, struct vm_record *record, uint64_t now)
{
    if (record->has_panicked) {
        if (has_fallen_silent(vm, record, now) &&
            record->console_silence >= clock_ticks_for_us(PANIC_SILENCE_US))
            vm_end(vm, TALLY_VM_FAILED, NULL, "kernel panic");
    } else if (vm->config->panic_watch.mark_at &&
               guest_has_panicked(vm, &record->kernel_base, &(struct text){0})) {
        record->has_panicked = true;
        record->console_silence = 0;
    } else {
        look_for_hidden_halt(vm, record, now);
        follow_halt(vm, record);
    }
}

static void announce_own_panic(const struct vm *vm, struct vm_record *record)
{
    if (__atomic_load_n(&vm->handles_own_panic, __ATOMIC_RELAXED) && !record->announced_own_panic) {
        serial_say("vm %s: the guest told pvpanic of a panic that it handles itself",
                   vm->config->name);
        record->announced_own_panic = true;
    }
}

static bool follow_vm(struct vm *vm, uint64_t now)
{
    struct vm_record *record = record_of(vm);
    enum vm_state state = vm_state(vm);

    announce_start(vm, record);
    log_unhandled(vm, record);
    announce_own_panic(vm, record);
    if (vm->console_output.dropped != record->announced_drops)
        announce_last_drops(vm, record);
    if (vm->console_backlog.bytes)
        console_pass_backlog(vm);
    if (state == VM_RUNNING)
        follow_running(vm, record, now);
    follow_interval(vm, record, now);
    if (state == VM_ENDED)
        follow_ending(vm, record);
    else if (record->report_wanted && !record->unsent_vcpus)
        begin_report(vm, record, false);
    else if (state == VM_OFF && record->restart && !record->unsent_vcpus &&
             vm_can_start(vm, &(struct text){0}))
        supervisor_start(vm, record->fresh);
    return state == VM_ENDED || record->unsent_vcpus || record->restart;
}

bool supervisor_watch(uint64_t now)
{
    bool busy = false, any_is_on = false, any_goes_on = false;

    for_each_bit (index, vm_indexes) {
        struct vm *vm = vms[index];

        if (vm->is_abandoned)
            supervisor_stop(vm);
        busy |= follow_vm(vm, now);
        any_is_on |= vm_state(vm) != VM_OFF || record_of(vm)->restart;
        any_goes_on |=
            (vm_state(vm) != VM_OFF && !vm_is_halted_for_good(vm)) || record_of(vm)->restart;
        if (vm->is_abandoned)
            vm_remove_abandoned(vm);
    }
    if (any_was_on && !any_is_on)
        serial_say("all VMs have stopped");
    if (any_is_on && !any_goes_on && !all_were_halted)
        serial_say("all VMs that are on have halted for good");
    all_were_halted = any_is_on && !any_goes_on;
    any_was_on = any_is_on;
    return busy;
}

/* Returns how many bytes come before the next gap, once it has said any gap that is here. */
static uint32_t pass_gap(struct vm *vm, struct vm_record *record)
{
    while (ring_used(&vm->console_gaps)) {
        const struct console_gap *gap =
            &vm->gaps[vm->console_gaps.read / sizeof(*gap) % CONSOLE_GAPS];

        if (gap->position != vm->console_output.read)
            return (uint32_t)gap->position - vm->console_output.read;
        announce_drops(vm, record, gap->dropped);
        ring_skip(&vm->console_gaps, sizeof(*gap));
    }
    return UINT32_MAX;
}

static bool feed_console(struct vm *vm, struct vm_record *record, uint64_t now)
{
    bool attached = console_attached() == vm, has_sent;
    struct vcpu *vcpu;

    if (!ring_used(&vm->console_output))
        return false;
    announce_start(vm, record);
    has_sent = guest_text_send(&vm->console_output, pass_gap(vm, record), vm->config->name,
                               attached || has_fallen_silent(vm, record, now), attached);
    if (ring_room(&vm->console_output) >= CONSOLE_RESUME_ROOM)
        for_each_vcpu (vcpu, vm)
            if (__atomic_load_n(&vcpu->sched.awaits_console, __ATOMIC_RELAXED))
                vcpu_poke(vcpu);
    return has_sent;
}

/* The VMs take turns, each with one vCPU's part of a report and a piece of its console. */
bool supervisor_feed_serial(uint64_t now)
{
    struct vm *first = vm_next(next_speaker) ?: vm_next(0), *next = first;

    for (struct vm *vm; (vm = next); next = next == first ? NULL : next) {
        struct vm_record *record = record_of(vm);
        bool reporting = record->unsent_vcpus;

        next_speaker = vm->index + 1;
        next = vm_next(next_speaker) ?: vm_next(0);
        if (reporting)
            send_report_part(vm, record);
        if (feed_console(vm, record, now) || reporting)
            return true;
    }
    return false;
}

uint64_t supervisor_next_report(void)
{
    uint64_t soonest = NEVER;
    const struct vm *vm;

    for_each_vm (vm)
        soonest = MIN(soonest, record_of(vm)->report_at);
    return soonest;
}
