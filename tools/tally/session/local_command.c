#include <glib.h>
#include <signal.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cli/say.h"
#include "session.h"

#define LOOK_EVERY_MS 10

void local_command_choose(struct session *session, bool has_chosen_processes)
{
    struct target *target = &session->target;
    const struct choice *choice = &session->choice;
    const char *port = target->port ?: getenv("TALLY_PORT");
    bool only_waits = target->arguments && strcmp(basename(*target->arguments), "sleep") == 0;

    if (!target->arguments || !port || !*port || target->file || target->guest.kernel ||
        (!target->port && target->boot_option))
        return;
    /* In the first release, this has booted a machine, on which the PROGRAM's VM is `guest`. */
    if (!target->port && target->has_dashes &&
        (!choice->vm_name || strcmp(choice->vm_name, "guest") == 0))
        return;
    if (choice->vm_name ||
        (only_waits && (choice_is_system_wide(choice) || has_chosen_processes))) {
        session->local.words = g_steal_pointer(&target->arguments);
        target->port = port;
    }
}

/*
 * As in perf, the command inherits the user's descriptors, such as those of --control. Like a
 * guest's, its output stays out of results that go to standard output.
 */
static bool spawn(struct session *session, char **words, pid_t *pid)
{
    int output = session->output.file == stderr ? STDERR_FILENO : -1;
    g_autoptr(GError) error = NULL;

    fflush(NULL);
    return g_spawn_async_with_fds(NULL, words, NULL,
                                  G_SPAWN_SEARCH_PATH | G_SPAWN_DO_NOT_REAP_CHILD |
                                      G_SPAWN_CHILD_INHERITS_STDIN | G_SPAWN_LEAVE_DESCRIPTORS_OPEN,
                                  NULL, NULL, pid, -1, output, -1, &error) ||
           session_check(session, tally_fail(TALLY_ERROR_FILE, "%s", error->message));
}

/* The status is as a shell gives it. */
static bool reap(pid_t *pid, int flags, int *status)
{
    int outcome;

    if (waitpid(*pid, &outcome, flags) <= 0)
        return false;
    *pid = 0;
    *status = WIFSIGNALED(outcome) ? STATUS_SIGNAL + WTERMSIG(outcome) : WEXITSTATUS(outcome);
    return true;
}

bool local_command_start(struct session *session)
{
    return spawn(session, session->local.words, &session->local.pid);
}

bool local_command_has_ended(struct session *session)
{
    int status = 0;

    if (session->local.pid && !reap(&session->local.pid, WNOHANG, &status))
        return false;
    session->status = session->status ?: status;
    return true;
}

void local_command_stop(struct session *session)
{
    if (session->local.pid)
        kill(session->local.pid, SIGTERM);
}

bool local_command_run_hook(struct session *session, const char *option, const char *line)
{
    int status = 0;
    pid_t pid;

    if (!line)
        return true;
    if (!spawn(session, (char *[]){(char[]){"/bin/sh"}, (char[]){"-c"}, (char *)line, NULL}, &pid))
        return false;
    /* Waiting in the library keeps the session's lease. */
    while (!reap(&pid, session->tally ? WNOHANG : 0, &status))
        if (session->tally &&
            !session_check(session,
                           tally_wait(session->tally, -1, LOOK_EVERY_MS) != TALLY_WAKE_FAILED))
            return false;
    if (status) {
        say("the command of %s ended with status %d", option, status);
        session->status = status;
    }
    return !status;
}
