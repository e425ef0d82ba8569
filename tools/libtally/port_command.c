/*
 * exec: ports. The command is usually ipmitool or ssh. Those take seconds to connect, may ask for a
 * password on /dev/tty, and must be let to close their session: a BMC has only one for its serial
 * port, and refuses the next while that is open.
 */
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <termios.h>
#include <unistd.h>

#include "clock.h"
#include "core/lib/base.h"
#include "port.h"
#include "process.h"
#include "tally/wire.h"

#define CONNECT_SECONDS 60
#define POLL_MS         10

/* The terminal, while the command has it. */
struct loan {
    int terminal; /* or -1 */
    struct termios mode;
};

/* A job that touches the terminal is stopped by the kernel. */
static bool wants_terminal(pid_t pid)
{
    siginfo_t child = {0};

    return waitid(P_PID, (id_t)pid, &child, WSTOPPED | WNOHANG) == 0 && child.si_pid &&
           (child.si_status == SIGTTIN || child.si_status == SIGTTOU);
}

/* If we are in the background ourselves, tcsetpgrp() stops us until the user's `fg`. */
static bool lend_terminal(struct loan *loan, const struct port *port)
{
    int terminal = open("/dev/tty", O_RDWR | O_CLOEXEC);

    if (terminal >= 0 && tcgetpgrp(terminal) != getpgrp())
        fprintf(stderr, "tally: the port's command needs the terminal; `fg` gives it\n");
    if (terminal >= 0 && !tcsetpgrp(terminal, port->command.pid) &&
        !tcgetattr(terminal, &loan->mode)) {
        loan->terminal = terminal;
        return true;
    }
    if (terminal >= 0)
        close(terminal);
    return tally_fail(TALLY_ERROR_LINK,
                      "cannot open %s: the command needs the terminal, which another job has",
                      port->name);
}

/* A command that was interrupted at its prompt leaves the echo off. */
static void take_terminal_back(const struct loan *loan)
{
    sigset_t stop, before;

    if (loan->terminal < 0)
        return;
    sigemptyset(&stop);
    sigaddset(&stop, SIGTTOU);
    pthread_sigmask(SIG_BLOCK, &stop, &before);
    tcsetpgrp(loan->terminal, getpgrp());
    tcsetattr(loan->terminal, TCSANOW, &loan->mode);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    close(loan->terminal);
}

static bool waits_for_password(const struct loan *loan)
{
    struct termios mode;

    return loan->terminal >= 0 && !tcgetattr(loan->terminal, &mode) && !(mode.c_lflag & ECHO);
}

/* Such commands read their input only once they are connected. `input` is the command's end. */
static bool await_connection(const struct port *port, int input, struct loan *loan)
{
    uint64_t since = clock_ms();
    pid_t pid = port->command.pid;

    while (poll(&(struct pollfd){.fd = input, .events = POLLIN}, 1, 0) && !process_has_ended(pid)) {
        if (wants_terminal(pid) && loan->terminal < 0) {
            if (!lend_terminal(loan, port))
                return false;
            since = clock_ms();
        }
        /* ssh catches the signal, and stops itself a moment later. */
        if (loan->terminal >= 0)
            kill(-pid, SIGCONT);
        if (waits_for_password(loan))
            since = clock_ms();
        if (port->gives_up && port->gives_up(port->context))
            return tally_fail(TALLY_ERROR_CANCELLED, "gave up before %s had connected", port->name);
        if (clock_ms() >= since + CONNECT_SECONDS * SECOND_MS)
            return tally_fail(TALLY_ERROR_LINK,
                              "cannot open %s: the command has not read its input for %u seconds",
                              port->name, CONNECT_SECONDS);
        poll(NULL, 0, POLL_MS);
    }
    return true;
}

static bool connect_command(struct port *port, int input)
{
    struct loan loan = {.terminal = -1};
    /* It is no more than the first of a frame's spare starts. */
    bool worked = send(port->command.file, &(char){TALLY_FRAME_START}, 1, MSG_NOSIGNAL) == 1
                      ? await_connection(port, input, &loan)
                      : error_from_errno("write to the port's command");

    take_terminal_back(&loan);
    /* Ctrl-C went to the command alone, but was meant for us too. */
    if (loan.terminal >= 0 &&
        process_await_end(port->command.pid, 0) == PROCESS_SIGNAL_STATUS + SIGINT) {
        kill(getpid(), SIGINT);
        if (port->gives_up)
            port->gives_up(port->context);
        return tally_fail(TALLY_ERROR_CANCELLED, "%s was interrupted", port->name);
    }
    return worked;
}

int port_open_command(struct port *port)
{
    const char *arguments[] = {"/bin/sh", "-c", port->place, NULL};
    struct process_spec spec = {.arguments = arguments, .is_job = true};
    int ends[2], file = -1;

    if (!*port->place) {
        tally_fail(TALLY_ERROR_INVALID, "cannot open %s: expected exec:COMMAND", port->name);
        return -1;
    }
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends)) {
        error_from_errno("make a socket");
        return -1;
    }
    fcntl(ends[0], F_SETFL, O_NONBLOCK);
    port->command.file = ends[0];
    spec.input = spec.output = ends[1];
    if (!process_start(&spec, &port->command.pid))
        close(ends[0]);
    else if (connect_command(port, ends[1]) && (file = fcntl(ends[0], F_DUPFD_CLOEXEC, 0)) < 0)
        error_from_errno("make a socket");
    close(ends[1]);
    return file;
}

/*
 * Its output is read meanwhile, or writing would block or kill it. A shell may end before the
 * command that it runs, so the output's end counts too.
 */
static bool ends_within(const struct port_command *command, uint64_t ms)
{
    uint64_t deadline = clock_ms() + ms;
    char bytes[PAGE_BYTES];

    while (clock_ms() < deadline) {
        ssize_t size = read(command->file, bytes, sizeof(bytes));

        if ((size == 0 || (size < 0 && errno != EAGAIN)) && process_has_ended(command->pid))
            return true;
        if (size <= 0)
            poll(NULL, 0, POLL_MS);
    }
    return false;
}

/* ipmitool closes its session at the end of its input and on SIGINT, but not on SIGTERM. */
void port_end_command(const struct port_command *command)
{
    static const struct {
        int signal;
        uint64_t patience_ms;
    } steps[] = {{SIGCONT, 2 * SECOND_MS}, {SIGINT, 5 * SECOND_MS}, {SIGTERM, SECOND_MS}};

    shutdown(command->file, SHUT_WR);
    for (size_t i = 0; i < ARRAY_SIZE(steps); i++) {
        kill(-command->pid, steps[i].signal);
        if (ends_within(command, steps[i].patience_ms))
            break;
    }
    process_kill(command->pid);
    close(command->file);
}
