#include "session.h"

#include <errno.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

#include "cli/clock.h"
#include "cli/notes.h"
#include "cli/output.h"
#include "cli/progress.h"
#include "cli/say.h"
#include "cli/terminal.h"
#include "format/cell.h"
#include "tally/console.h"

#define TICK_MS   100
#define SETTLE_MS 20

/* A request costs the target exits, so we ask when a line hints at a change, or may be lost. */
#define REFRESH_MS (10 * SECOND_MS)

bool session_check(struct session *session, bool worked)
{
    if (worked || session->has_failed)
        return worked;
    if (session->before_message)
        session->before_message(session->context);
    terminal_restore();
    session->cut_short = say_error();
    session->has_failed = session->cut_short == STATUS_MACHINE_FAILED;
    return false;
}

bool session_lose_output(struct session *session)
{
    output_lose(errno ?: EIO);
    if (session->cut_short == STATUS_SIGNAL + SIGHUP || terminal_stop_signal() == SIGHUP) {
        session->cut_short = STATUS_SIGNAL + SIGHUP;
        return false;
    }
    if (session->before_message)
        session->before_message(session->context);
    session->cut_short = output_status();
    return false;
}

static bool is_from_own_guest(const struct session *session, const char *line)
{
    const struct text *name = &session->own_vm;

    return session->has_machine || (name->length && strncmp(line, name->chars, name->length) == 0 &&
                                    line[name->length] == '|');
}

static void take_line(void *context, const char *line)
{
    struct session *session = context;
    enum tally_line_kind kind = tally_line_kind(line, NULL);

    if (kind == TALLY_LINE_VM_STOPPED ||
        (kind == TALLY_LINE_NOTICE && session->follows_runs && strstr(line, "starts again")) ||
        (kind == TALLY_LINE_NOTICE && strstr(line, "halted for good"))) {
        session->refresh_at = 0;
    } else if (kind == TALLY_LINE_GUEST && is_from_own_guest(session, line) &&
               !session->target.arguments) {
        plain_write(&session->output, line, strlen(line));
        plain_write(&session->output, "\n", 1);
    } else if (kind == TALLY_LINE_BACKTRACE && session->has_machine) {
        target_show_backtrace(line);
    }
    if (session->on_line)
        session->on_line(session->context, line);
}

static void take_text(void *context, const char *bytes, size_t size)
{
    struct session *session = context;

    if (session->on_text)
        session->on_text(session->context, bytes, size);
}

static bool has_lost_guest_output(struct session *session)
{
    int cause = session->output.error ?: session->errors.error;

    if (!cause)
        return false;
    errno = cause;
    return !session_lose_output(session);
}

static bool is_cut_short(void *context)
{
    struct session *session = context;

    if (session->cut_short)
        return true;
    if (terminal_stop_signal())
        session->cut_short = STATUS_SIGNAL + terminal_stop_signal();
    else if (clock_ms() >= session->timeout_at)
        session->cut_short = STATUS_TIMEOUT;
    else if (has_lost_guest_output(session) && session->measures)
        say("the guest's output has nowhere to go, so the results cover only the run until now");
    return session->cut_short;
}

/* The hypervisor removes it when our session ends, even if we are killed. */
static bool send_guest(struct session *session)
{
    struct target *target = &session->target;
    struct text *name = &session->own_vm;

    if (session->choice.vm_name)
        return tally_fail(TALLY_ERROR_INVALID, "give either --vm or a guest to send, not both");
    text_add(name, "guest");
    for (unsigned number = 2; tally_find_vm(session->tally, name->chars) >= 0; number++)
        text_fail(name, "guest-%u", number);
    session->choice.vm_name = name->chars;
    return tally_vm_create(session->tally, name->chars,
                           TALLY_OPTIONS(tally_vm_options, .config = target->config,
                                         .flags = TALLY_VM_TEMPORARY, .on_progress = progress_show,
                                         .context = &(struct progress){0})) &&
           (!target->arguments || tally_program_serve(session->tally, name->chars, target->config,
                                                      program_options(session)));
}

static bool prepare_target(struct target *target, struct tally_options options)
{
    const char *unused_port = getenv("TALLY_PORT");

    if (!target->port && unused_port && *unused_port && !target->boot_option && !target->listen)
        say_remark("note: $TALLY_PORT is ignored, since the command names a guest to boot here%s",
                   target->file ? "" : "; --port sends a guest to a running machine");
    if (!target->port)
        return target_set_up(target, options);
    return target_check_port(target) && (!target_has_guest(target) || target_load(target));
}

static uint64_t timeout_from_now(const struct target *target)
{
    return target->timeout_ms ? clock_ms() + target->timeout_ms : NEVER;
}

bool session_open(struct session *session)
{
    struct target *target = &session->target;
    struct tally_options options = {
        .name = command_title.chars,
        .listen = target->listen,
        .baud = target->baud,
        .context = session,
        .on_text = take_text,
        .on_line = take_line,
        .gives_up = is_cut_short,
    };

    target->guest.own_regions = session->choice.regions;
    /* A deterministic run is for comparing, so the model's caches should have seen the boot. */
    target->guest.counts_from_marker =
        !target->port && !session->shows_report && !target->machine.deterministic;
    target->machine.program = program_options(session);
    if (!session_check(session, prepare_target(target, options)))
        return false;
    session->has_machine = !target->port;
    terminal_catch_signals(TARGET_STOP_SECONDS + 5);
    session->timeout_at = target->port ? NEVER : timeout_from_now(target);
    session->tally = target->port ? tally_connect_with_key(target->port, target->key, &options)
                                  : tally_emulator_boot(target->emulator);
    if (!session->tally)
        return !session->cut_short && session_check(session, false);
    /* A port's command may have taken long to connect, or waited for a password. */
    if (target->port)
        session->timeout_at = timeout_from_now(target);
    session->info = tally_info(session->tally);
    if (target->port && target_has_guest(target) && !send_guest(session))
        return !is_cut_short(session) && session_check(session, false);
    return session_check(session, choice_resolve(&session->choice, session->tally));
}

bool session_show(struct session *session, const char *command)
{
    const char *answer = tally_command(session->tally, command);

    if (answer)
        plain_write(&(struct plain){.file = stdout}, answer, strlen(answer));
    return session_check(session, answer);
}

static bool any_vm_is(const struct session *session, uint64_t states, bool only_followed)
{
    for (unsigned i = 0; i < session->info->vm_count; i++)
        if (states & BIT(session->info->vms[i].state) &&
            (!only_followed || choice_has_vm(&session->choice, i)))
            return true;
    return false;
}

/* Counts and samples go on across a restart, and must not pass for those of one run. */
static void note_restarts(struct session *session)
{
    for (unsigned i = 0; i < session->info->vm_count; i++) {
        const struct tally_vm *vm = &session->info->vms[i];
        unsigned known = MAX(session->known_runs[i], 1U);
        unsigned runs = vm->starts + (vm->state == TALLY_VM_STARTING);

        if (!session->follows_runs || !choice_has_vm(&session->choice, i) || runs <= known)
            continue;
        session->restarts[i] += runs - known;
        session->known_runs[i] = runs;
        say("warning: vm %s has restarted, so the results cover %u of its runs", vm->name,
            session->restarts[i] + 1);
    }
}

static bool refresh(struct session *session)
{
    session->refresh_at = clock_ms() + REFRESH_MS;
    if (!session_check(session, tally_refresh(session->tally)))
        return false;
    note_restarts(session);
    if (any_vm_is(session, BIT(TALLY_VM_ENDING), false))
        session->refresh_at = clock_ms() + TICK_MS;
    return true;
}

static bool any_followed_is_on(const struct session *session)
{
    return any_vm_is(session, ~BIT(TALLY_VM_OFF), true);
}

/* Whether the VM is one that tally_start_vms() starts. */
static bool autostarts(const struct session *session, unsigned index)
{
    const struct tally_config_vm *vm =
        session->has_machine ? tally_config_vm(session->target.config, index) : NULL;

    return vm && vm->autostart;
}

bool session_start(struct session *session)
{
    const struct choice *choice = &session->choice;
    bool any_starts = session_has_own_vms(session) && choice->vm_name;

    if (!refresh(session))
        return false;
    for (unsigned i = 0; i < session->info->vm_count; i++) {
        const struct tally_vm *vm = &session->info->vms[i];

        session->earlier_runs[i] =
            vm->starts - (vm->state != TALLY_VM_OFF && vm->state != TALLY_VM_STARTING);
        session->known_runs[i] = session->earlier_runs[i] + 1;
        any_starts |= autostarts(session, i);
    }
    session->follows_runs = session->measures;
    if (session->local.words)
        return local_command_start(session);
    if (!any_starts && !any_followed_is_on(session) && !session->is_passive)
        say_remark("waiting for %s to be started", session->choice.vm_name ? "the VM" : "a VM");
    if (!session_has_own_vms(session))
        return true;
    if (session->has_machine && !session_check(session, tally_start_vms(session->tally)))
        return false;
    return !choice->vm_name || autostarts(session, choice->vm) ||
           session_check(session,
                         tally_vm_start(session->tally, session->info->vms[choice->vm].name, 0));
}

/* A running machine's disks may hold what its user wants to keep. */
bool session_restart(struct session *session)
{
    if (session->local.words)
        return local_command_start(session);
    if (tally_program_waits(session->tally))
        return session_check(session, tally_program_go_on(session->tally, true));
    session->has_restarted = true;
    session->follows_runs = session->measures;
    for (unsigned i = 0; i < session->info->vm_count; i++) {
        const struct tally_vm *vm = &session->info->vms[i];
        bool is_meant = !session->has_machine || session->choice.vm_name || autostarts(session, i);

        session->earlier_runs[i] = vm->starts;
        session->known_runs[i] = vm->starts + 1;
        if (is_meant && vm->vcpu_count && choice_has_vm(&session->choice, i) &&
            !session_check(session,
                           tally_vm_start(session->tally, vm->name,
                                          session_has_own_vms(session) ? TALLY_VM_FRESH_DISK : 0)))
            return false;
    }
    return true;
}

static bool has_run(const struct session *session, unsigned vm)
{
    return choice_has_vm(&session->choice, vm) &&
           session->info->vms[vm].starts > session->earlier_runs[vm];
}

static bool have_stopped(const struct session *session)
{
    for (unsigned i = 0; i < session->info->vm_count; i++)
        if (has_run(session, i))
            return !any_followed_is_on(session);
    return false;
}

/* The VMs that it has started have halted for good, but for any that are off. */
static bool have_halted(const struct session *session)
{
    bool any = false;

    for (unsigned i = 0; i < session->info->vm_count; i++) {
        if (!choice_has_vm(&session->choice, i) || session->info->vms[i].state == TALLY_VM_OFF)
            continue;
        if (!tally_vm_is_halted(session->tally, i))
            return false;
        any = true;
    }
    return any && (session_has_own_vms(session) || session->has_restarted) &&
           !session->ignores_halts;
}

static void report_outcome(struct session *session)
{
    if (session->before_message)
        session->before_message(session->context);
    plain_finish(&session->output);
    plain_finish(&session->errors);
    if (session->target.arguments)
        program_take_result(session);
    for (unsigned i = 0; i < session->info->vm_count; i++) {
        const struct tally_vm *vm = &session->info->vms[i];

        if (has_run(session, i) && vm->outcome == TALLY_VM_FAILED) {
            say("vm %s %s", vm->name, vm->description);
            session->status = MAX(session->status, STATUS_GUEST_FAILED);
        }
    }
}

/* A command that draws the screen shows the state there. */
static bool gives_up_on_halt(struct session *session)
{
    if (target_is_attended(&session->target)) {
        if (!session->has_told_of_halt && !session->before_message)
            say("the guest has halted for good, and stays so until Ctrl-C; see on_halt = finish");
        session->has_told_of_halt = true;
        return false;
    }
    report_outcome(session);
    target_explain_halt();
    session->cut_short = STATUS_GUEST_FAILED;
    return true;
}

static void end_run(struct session *session)
{
    if (session_has_own_vms(session) || !session->is_passive)
        report_outcome(session);
    for (unsigned i = 0; i < session->info->vm_count; i++)
        session->earlier_runs[i] = session->info->vms[i].starts;
    session->follows_runs = false;
}

enum session_wake session_wait(struct session *session, int file, uint64_t until)
{
    for (uint64_t now = clock_ms(); !is_cut_short(session); now = clock_ms()) {
        enum tally_wake wake;

        if (now >= session->refresh_at && !refresh(session))
            return SESSION_FAILED;
        if (tally_program_waits(session->tally)) {
            report_outcome(session);
            return SESSION_STOPPED;
        }
        if (session->local.words && local_command_has_ended(session))
            return SESSION_STOPPED;
        if (!session->local.words && have_stopped(session)) {
            end_run(session);
            return SESSION_STOPPED;
        }
        if (have_halted(session) && gives_up_on_halt(session))
            break;
        if (now >= until)
            return SESSION_TIME;
        wake = tally_wait(session->tally, file,
                          (int)MIN(until - now, session->local.words ? SETTLE_MS : TICK_MS));
        if (!session_check(session, wake != TALLY_WAKE_FAILED))
            return SESSION_FAILED;
        if (wake == TALLY_WAKE_FILE)
            return SESSION_FILE;
    }
    plain_finish(&session->output);
    return SESSION_CUT_SHORT;
}

bool session_settle(struct session *session)
{
    uint64_t deadline = clock_ms() + TARGET_STOP_SECONDS * SECOND_MS;

    while (refresh(session)) {
        if (!any_vm_is(session, BIT(TALLY_VM_STARTING) | BIT(TALLY_VM_ENDING), false))
            return true;
        if (clock_ms() > deadline) {
            return session_check(session,
                                 tally_fail(TALLY_ERROR_HYPERVISOR,
                                            "a VM has not started or stopped within %u seconds",
                                            TARGET_STOP_SECONDS));
        }
        tally_wait(session->tally, -1, SETTLE_MS);
    }
    return false;
}

bool session_stop(struct session *session)
{
    if (!refresh(session))
        return false;
    for (unsigned i = 0; i < session->info->vm_count; i++) {
        const struct tally_vm *vm = &session->info->vms[i];

        /* One that has just stopped by itself refuses. A dead link shows in what follows. */
        if (vm->state != TALLY_VM_OFF &&
            (session->has_machine || choice_has_vm(&session->choice, i)))
            tally_vm_stop(session->tally, vm->name);
    }
    return session_settle(session);
}

bool session_stop_for_restart(struct session *session)
{
    if (session->local.words)
        return true;
    if (session->choice.vm_name || count_vms(session->info) == 1)
        return session_stop(session);
    return session_check(
        session,
        tally_fail(TALLY_ERROR_INVALID, "the machine has several VMs; --vm says which to restart"));
}

const char *session_caveat(const struct session *session)
{
    if (session_is_modelled(session))
        return MODEL_NOTE;
    return session->info->nested
               ? "Under another hypervisor, cycles and misses say little about bare metal."
               : NULL;
}

const char *session_brief_caveat(const struct session *session)
{
    return session_is_modelled(session) ? BRIEF_MODEL_NOTE : "this runs under another hypervisor";
}

bool session_is_modelled(const struct session *session)
{
    return tally_machine_is_modelled(session->info->lab);
}

int session_close(struct session *session)
{
    /* A restart that no line has told of may have come since the last look. */
    if (session->follows_runs && !session->has_machine && !session->has_failed &&
        tally_refresh(session->tally))
        note_restarts(session);
    if (!session->cut_short)
        has_lost_guest_output(session);
    terminal_restore();
    if (session->cut_short == STATUS_TIMEOUT && session_has_own_vms(session))
        say("timed out%s", session->tally ? "" : " before the hypervisor had started");
    if (session->cut_short == STATUS_TIMEOUT && !session_has_own_vms(session) && session->tally)
        session->cut_short = 0;
    local_command_stop(session);
    tally_close(session->tally);
    g_free(session->program.example);
    target_close(&session->target, session->has_failed);
    return session->cut_short ? session->cut_short : session->status;
}
