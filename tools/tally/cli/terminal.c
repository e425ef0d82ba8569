#include "terminal.h"

#include <signal.h>
#include <termios.h>
#include <unistd.h>

#include "core/lib/base.h"

static const int fatal_signals[] = {SIGQUIT, SIGILL,  SIGTRAP, SIGABRT, SIGBUS, SIGFPE,
                                    SIGUSR1, SIGSEGV, SIGUSR2, SIGALRM, SIGXCPU};

static struct termios original;
static volatile sig_atomic_t is_changed, stop_signal, was_stopped;
static unsigned timeout;

void terminal_restore(void)
{
    if (is_changed)
        tcsetattr(STDIN_FILENO, TCSANOW, &original);
    is_changed = false;
}

static void die(int number)
{
    if (number == SIGALRM && stop_signal)
        number = stop_signal;
    terminal_restore();
    signal(number, SIG_DFL);
    raise(number);
}

/*
 * Repeats are ignored: timeout(1) signals both the process and its group. A hang-up may come from
 * the kernel, the shell and systemd in turn, and never means that someone is impatient.
 */
static void ask_to_stop(int number)
{
    if (stop_signal || (number == SIGHUP && was_stopped))
        return;
    stop_signal = number;
    was_stopped = true;
    alarm(timeout);
}

void terminal_catch_signals(unsigned timeout_seconds)
{
    timeout = timeout_seconds;
    signal(SIGINT, ask_to_stop);
    signal(SIGTERM, ask_to_stop);
    if (signal(SIGHUP, ask_to_stop) == SIG_IGN) /* as under nohup */
        signal(SIGHUP, SIG_IGN);
    signal(SIGPIPE, SIG_IGN);
    for (size_t i = 0; i < ARRAY_SIZE(fatal_signals); i++)
        if (signal(fatal_signals[i], die) == SIG_IGN)
            signal(fatal_signals[i], SIG_IGN);
}

int terminal_stop_signal(void)
{
    return stop_signal;
}

void terminal_allow_any_time(void)
{
    timeout = 0;
    alarm(0);
}

void terminal_forget_stop_signal(void)
{
    alarm(0);
    stop_signal = 0;
}

bool terminal_is_in_background(void)
{
    pid_t owner = tcgetpgrp(STDIN_FILENO);

    return owner > 0 && owner != getpgrp();
}

bool terminal_remember(void)
{
    is_changed = tcgetattr(STDIN_FILENO, &original) == 0;
    return is_changed;
}

bool terminal_make_raw(void)
{
    struct termios raw;

    if (!terminal_remember())
        return false;
    raw = original;
    cfmakeraw(&raw);
    raw.c_oflag = original.c_oflag; /* our lines end in a bare line feed */
    return tcsetattr(STDIN_FILENO, TCSANOW, &raw) == 0;
}
