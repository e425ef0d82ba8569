#include "process.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#define POLL_MS 5

static bool redirect(int file, int to)
{
    if (file == PROCESS_NO_FILE)
        file = open("/dev/null", O_RDWR | O_CLOEXEC);
    return dup2(file, to) == to;
}

/* In the child. Returns only on failure. */
static void become(const struct process_spec *spec, pid_t parent, bool own_session)
{
    sigset_t blocked;

    sigemptyset(&blocked);
    if (spec->is_shielded) {
        sigaddset(&blocked, SIGTERM);
        sigaddset(&blocked, SIGHUP);
    }
    sigprocmask(SIG_SETMASK, &blocked, NULL);
    signal(SIGPIPE, SIG_DFL);
    if (spec->is_job) {
        signal(SIGINT, SIG_DFL);
        signal(SIGTTIN, SIG_DFL);
        signal(SIGTTOU, SIG_DFL);
    }
    if (spec->is_job ? setpgid(0, 0) : own_session && setsid() < 0)
        return;
    /* No signal comes if the parent has died already. */
    if (!spec->outlives_us &&
        (prctl(PR_SET_PDEATHSIG, spec->is_job ? SIGINT : SIGKILL) || getppid() != parent))
        return;
    if (spec->inherited && fcntl(spec->inherited, F_SETFD, 0))
        return;
    if (redirect(spec->input, STDIN_FILENO) && redirect(spec->output, STDOUT_FILENO) &&
        (spec->is_job || redirect(spec->output, STDERR_FILENO)) &&
        (!spec->folder || chdir(spec->folder) == 0))
        execvp(spec->arguments[0], (char *const *)spec->arguments);
}

/* A pipe that exec closes brings back the child's errno, or nothing if all went well. */
static bool spawn(const struct process_spec *spec, bool own_session, pid_t *pid)
{
    pid_t parent = getpid();
    int ends[2], cause;

    if (pipe2(ends, O_CLOEXEC))
        return error_from_errno("make a pipe");
    *pid = fork();
    if (*pid == 0) {
        become(spec, parent, own_session);
        _exit(write(ends[1], &errno, sizeof(errno)) < 0);
    }
    cause = *pid < 0 ? errno : 0;
    close(ends[1]);
    if (TEMP_FAILURE_RETRY(read(ends[0], &cause, sizeof(cause))) > 0)
        process_wait(*pid);
    close(ends[0]);
    if (!cause)
        return true;
    *pid = 0;
    return tally_fail(TALLY_ERROR_SYSTEM, "cannot run %s: %s", spec->arguments[0], strerror(cause));
}

bool process_start(const struct process_spec *spec, pid_t *pid)
{
    return spawn(spec, true, pid);
}

int process_wait(pid_t pid)
{
    int status = 0;

    TEMP_FAILURE_RETRY(waitpid(pid, &status, 0));
    return WIFSIGNALED(status) ? PROCESS_SIGNAL_STATUS + WTERMSIG(status) : WEXITSTATUS(status);
}

int process_kill(pid_t pid)
{
    kill(-pid, SIGKILL);
    return process_wait(pid);
}

bool process_has_ended(pid_t pid)
{
    siginfo_t child = {0};

    return waitid(P_PID, (id_t)pid, &child, WEXITED | WNOHANG | WNOWAIT) || child.si_pid;
}

int process_await_end(pid_t pid, unsigned ms)
{
    siginfo_t child = {0};

    for (unsigned waited = 0; waited < ms && !process_has_ended(pid); waited += POLL_MS)
        poll(NULL, 0, POLL_MS);
    if (waitid(P_PID, (id_t)pid, &child, WEXITED | WNOHANG | WNOWAIT) || !child.si_pid)
        return -1;
    return child.si_status + (child.si_code == CLD_EXITED ? 0 : PROCESS_SIGNAL_STATUS);
}

bool process_run(const struct process_spec *spec, int *status)
{
    pid_t pid = 0;

    if (!spawn(spec, false, &pid))
        return false;
    *status = process_wait(pid);
    return true;
}
