#include "console_loop.h"

#include <fnmatch.h>
#include <glib.h>
#include <signal.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cli/clock.h"
#include "cli/output.h"
#include "cli/plain.h"
#include "cli/say.h"
#include "cli/terminal.h"

#define TICK_MS              50
#define BACKTRACE_TIMEOUT_MS (5 * SECOND_MS)
/* Commands that came before the end of the input have had their effect after this much silence. */
#define SETTLE_MS (3 * SECOND_MS)

static void finish_line(struct console_loop *loop)
{
    if (loop->mid_line)
        putchar('\n');
    loop->mid_line = false;
}

static void fail_machine(struct console_loop *loop, const char *cause)
{
    finish_line(loop);
    say("%s", cause);
    loop->machine_failed = loop->over = true;
}

static void stop_guests(struct console_loop *loop, int status)
{
    loop->cut_short = status;
    loop->timeout_at = NEVER;
    loop->over = !loop->state->ready || loop->state->idle;
    loop->give_up_at = clock_ms() + TARGET_STOP_SECONDS * SECOND_MS;
    tally_console_stop_vms(loop->console);
}

/* The cause of a failed run should be seen even if the console goes to a file. */
static void repeat_on_stderr(const char *text)
{
    struct stat output, errors;

    if (fstat(STDOUT_FILENO, &output) == 0 && fstat(STDERR_FILENO, &errors) == 0 &&
        (output.st_dev != errors.st_dev || output.st_ino != errors.st_ino))
        say("%s", text);
}

static void follow_halts(struct console_loop *loop, const char *notice)
{
    if (strcmp(notice, "all VMs that are on have halted for good") == 0) {
        loop->halted_at = clock_ms();
        if (loop->has_keyboard)
            say("the machine stays on until Ctrl-C, so that `vm regs NAME` can show where");
    } else if (!fnmatch("vm * started", notice, 0) || !fnmatch("vm * has woken", notice, 0) ||
               !fnmatch("vm * paused", notice, 0)) {
        loop->halted_at = 0;
    }
}

static void show(struct console_loop *loop, const char *bytes, size_t size)
{
    loop->last_traffic_at = clock_ms();
    loop->mid_line = bytes[size - 1] != '\n';
    fwrite(bytes, 1, size, stdout);
    if (output_flush(stdout))
        return;
    loop->cut_short = terminal_stop_signal() == SIGHUP ? STATUS_SIGNAL + SIGHUP : output_status();
    loop->over = true;
}

/*
 * Until the banner, text is shown by the line. So an error can cite the user's option, in place of
 * a line in a file that they have never seen.
 */
static void show_early_line(struct console_loop *loop, const char *line, const char *better_error)
{
    g_autofree char *text = g_strconcat(better_error ? TALLY_LINE_PREFIX "error: " : "",
                                        better_error ?: line, "\n", NULL);

    show(loop, text, strlen(text));
}

static void take_line(void *context, const char *line)
{
    struct console_loop *loop = context;
    const char *text, *failure = tally_emulator_info(loop->target->emulator)->failure;
    enum tally_line_kind kind = tally_line_kind(line, &text);
    bool is_reworded =
        failure && kind == TALLY_LINE_ERROR && !loop->target->file && !loop->saw_banner;

    if (loop->over)
        return;
    if (!loop->saw_banner)
        show_early_line(loop, line, is_reworded ? failure : NULL);
    switch (kind) {
    case TALLY_LINE_BANNER:
        if (loop->saw_banner)
            break;
        loop->saw_banner = true;
        loop->has_counters = loop->state->has_counters;
        loop->give_up_at = NEVER;
        loop->input_open = !terminal_is_in_background();
        loop->has_keyboard = loop->input_open && terminal_make_raw();
        break;
    case TALLY_LINE_NOTICE:
        follow_halts(loop, text);
        break;
    case TALLY_LINE_ALL_STOPPED:
        loop->halted_at = 0;
        loop->over = loop->cut_short || !loop->state->left_to_user;
        if (!loop->over && loop->has_keyboard)
            say("the machine stays on until Ctrl-C");
        break;
    case TALLY_LINE_ERROR:
    case TALLY_LINE_FATAL:
        if (failure && !is_reworded)
            say("%s", failure);
        else
            repeat_on_stderr(failure ?: text);
        loop->over = true;
        break;
    case TALLY_LINE_PANIC:
        repeat_on_stderr(text);
        loop->give_up_at = MIN(loop->give_up_at, clock_ms() + BACKTRACE_TIMEOUT_MS);
        break;
    case TALLY_LINE_BACKTRACE:
        target_show_backtrace(line);
        loop->over = true;
        break;
    default:
        break;
    }
    loop->on_line(loop->context, line);
}

static void take_text(void *context, const char *bytes, size_t size)
{
    struct console_loop *loop = context;

    if (loop->saw_banner && !loop->over && size)
        show(loop, bytes, size);
}

/* Returns whether the key was meant for tally itself. */
static bool take_key(struct console_loop *loop, char key)
{
    const struct tally_console_state *state = loop->state;

    if ((state->attached && !loop->cut_short) ||
        (key != KEY_INTERRUPT && (key != KEY_NO_MORE || !state->idle)))
        return false;
    if (state->idle || loop->cut_short)
        loop->over = true;
    else
        stop_guests(loop, STATUS_SIGNAL + SIGINT);
    return true;
}

static void read_input(struct console_loop *loop)
{
    char bytes[PAGE_BYTES];
    ssize_t size = read(STDIN_FILENO, bytes, MIN(sizeof(bytes), loop->state->room));

    if (size == 0 || (size < 0 && errno != EAGAIN))
        loop->input_open = false;
    for (ssize_t i = 0; i < size; i++)
        if (!(loop->has_keyboard && take_key(loop, bytes[i])) && !loop->cut_short)
            tally_console_send(loop->console, &bytes[i], 1);
}

static void exchange(struct console_loop *loop)
{
    const struct tally_console_state *state = loop->state;
    bool wants_input = loop->input_open && state->room && (loop->has_keyboard || !loop->cut_short);
    enum tally_wake wake =
        tally_console_wait(loop->console, wants_input ? STDIN_FILENO : -1, TICK_MS);

    if (wake == TALLY_WAKE_FAILED && (state->rebooting || state->error))
        loop->over = true;
    else if (wake == TALLY_WAKE_FAILED)
        fail_machine(loop, tally_error());
    else if (wake == TALLY_WAKE_FILE && !loop->over)
        read_input(loop);
    if (state->unsent)
        loop->last_traffic_at = loop->last_input_at = clock_ms();
}

static void give_up(struct console_loop *loop)
{
    loop->over = true;
    if (loop->state->error)
        return;
    if (!loop->state->ready) {
        fail_machine(loop, "the hypervisor did not start");
    } else {
        finish_line(loop);
        say("the final reports did not come within %u seconds", TARGET_STOP_SECONDS);
    }
}

/* A command may still come, or be on its way. Reports go on, so silence is no sign here. */
static bool waits_in_vain(const struct console_loop *loop, uint64_t now)
{
    return loop->halted_at && !loop->cut_short && !target_is_attended(loop->target) &&
           now >= MAX(loop->halted_at, loop->last_input_at) +
                      (loop->input_open || loop->last_input_at ? SETTLE_MS : 0);
}

static void keep_time(struct console_loop *loop)
{
    uint64_t now = clock_ms();

    if (terminal_stop_signal() && !loop->cut_short)
        stop_guests(loop, STATUS_SIGNAL + terminal_stop_signal());
    else if (now >= loop->timeout_at)
        stop_guests(loop, STATUS_TIMEOUT);
    else if (now >= loop->give_up_at)
        give_up(loop);
    else if (waits_in_vain(loop, now))
        stop_guests(loop, STATUS_GUEST_FAILED);
    else if (loop->state->ready && loop->state->idle && !loop->input_open &&
             now >= loop->last_traffic_at + SETTLE_MS)
        loop->over = true;
}

static int follow(struct console_loop *loop)
{
    const struct tally_console_state *state = loop->state = tally_console_state(loop->console);
    const struct target *target = loop->target;
    bool timed_out;

    loop->timeout_at = target->timeout_ms ? clock_ms() + target->timeout_ms : NEVER;
    loop->give_up_at = clock_ms() + tally_emulator_info(target->emulator)->boot_timeout_ms;
    while (!loop->over) {
        exchange(loop);
        if (!loop->over)
            keep_time(loop);
    }

    terminal_restore();
    finish_line(loop);
    timed_out = loop->cut_short == STATUS_TIMEOUT;
    if (timed_out)
        say("timed out%s", state->has_spoken ? "" : " before the hypervisor had started");
    if (loop->cut_short == STATUS_GUEST_FAILED)
        target_explain_halt();
    if (!state->has_spoken && (timed_out || loop->machine_failed))
        plain_show(stderr, "  firmware: ", state->firmware, state->firmware_size);
    if (loop->machine_failed || state->error)
        return loop->machine_failed ? STATUS_MACHINE_FAILED : tally_error_status(state->error);
    return loop->cut_short ?: state->vm_failed ? STATUS_GUEST_FAILED : STATUS_OK;
}

int console_loop_run(struct console_loop *loop)
{
    struct target *target = loop->target;
    int status;

    if (!target_set_up(target, (struct tally_options){
                                   .context = loop, .on_text = take_text, .on_line = take_line})) {
        target_close(target, false);
        return say_error();
    }
    loop->machine = tally_emulator_info(target->emulator)->machine;
    terminal_catch_signals(TARGET_STOP_SECONDS + 5);
    loop->console = tally_emulator_boot_console(target->emulator);
    if (loop->console)
        status = follow(loop);
    else
        status = terminal_stop_signal() ? STATUS_SIGNAL + terminal_stop_signal() : say_error();
    target_close(target, !loop->console || loop->machine_failed);
    return status;
}
