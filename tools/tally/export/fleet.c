/* Runs a collector for each machine, and writes the latest that they have said to the file. */
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cli/clock.h"
#include "cli/say.h"
#include "cli/terminal.h"
#include "export.h"

/* A machine is down once its figures are this much overdue. */
#define GRACE_MS (5 * SECOND_MS)
/* Before the first figures, its port may need to log in. */
#define FIRST_GRACE_MS (30 * SECOND_MS)

#define TICK_MS      100
#define REWRITE_MS   500 /* at the earliest, however many machines have news */
#define STOP_SECONDS 5
#define READ_BYTES   (64 * KIB)
#define FILE_MODE    0644

struct member {
    const struct export_machine *machine;
    pid_t collector; /* 0 while it has none */
    int pipe;        /* or -1 */
    GString *unread;
    char *samples; /* NULL until it is known to be up or down */
    char *trouble; /* why it is down, or NULL */
    bool was_up, is_refused;
    uint64_t overdue_at, restart_at;
};

struct fleet {
    const struct export_options *options;
    unsigned count;
    struct member *members;
    bool has_news, cannot_write;
    uint64_t written_at;
};

static void withdraw(struct fleet *fleet, struct member *member)
{
    g_autofree char *series = metric_series(METRIC_UP, member->machine->name, NULL);
    GString *samples = g_string_new("");

    sample_append(samples, series, 0);
    g_free(member->samples);
    member->samples = g_string_free(samples, false);
    member->overdue_at = NEVER;
    fleet->has_news = true;
}

static void take_down(struct fleet *fleet, struct member *member, const char *cause)
{
    if (g_strcmp0(cause, member->trouble) == 0)
        return;
    say("%s is down: %s", member->machine->name, cause);
    g_free(member->trouble);
    member->trouble = g_strdup(cause);
    withdraw(fleet, member);
}

static void take_news(struct fleet *fleet, struct member *member, const char *message)
{
    member->is_refused = *message == NEWS_REFUSED;
    if (*message != NEWS_SAMPLES) {
        take_down(fleet, member, message + 1);
        return;
    }
    if (member->trouble)
        say("%s is up", member->machine->name);
    g_clear_pointer(&member->trouble, g_free);
    g_free(member->samples);
    member->samples = g_strdup(message + 1);
    member->was_up = fleet->has_news = true;
    member->overdue_at = clock_ms() + fleet->options->interval_ms + GRACE_MS;
}

/* A collector that loses its parent ends as on a signal, so that its counters are freed. */
static void start_collector(struct fleet *fleet, struct member *member)
{
    pid_t parent = getpid(), child = -1;
    int ends[2] = {-1, -1};

    member->restart_at = clock_ms() + GRACE_MS;
    fflush(NULL);
    if (pipe2(ends, O_CLOEXEC) || (child = fork()) < 0) {
        take_down(fleet, member, strerror(errno));
        close(ends[0]);
        close(ends[1]);
        return;
    }
    if (!child) {
        close(ends[0]);
        for (unsigned i = 0; i < fleet->count; i++)
            close(fleet->members[i].pipe);
        if (prctl(PR_SET_PDEATHSIG, SIGTERM) == 0 && getppid() == parent)
            collector_run(fleet->options, member->machine, ends[1]);
        _exit(STATUS_OK);
    }
    close(ends[1]);
    member->collector = child;
    member->pipe = ends[0];
}

static void end_collector(struct member *member)
{
    kill(member->collector, SIGKILL);
    waitpid(member->collector, NULL, 0);
    close(member->pipe);
    member->collector = 0;
    member->pipe = -1;
    g_string_truncate(member->unread, 0);
}

static void hear(struct fleet *fleet, struct member *member, bool is_stopping)
{
    char bytes[READ_BYTES];
    ssize_t size = read(member->pipe, bytes, sizeof(bytes));
    GString *unread = member->unread;

    if (size <= 0) {
        end_collector(member);
        if (!is_stopping && !terminal_stop_signal())
            take_down(fleet, member, "the process that reads it has ended");
        return;
    }
    g_string_append_len(unread, bytes, size);
    while (!is_stopping && strlen(unread->str) < unread->len) {
        take_news(fleet, member, unread->str);
        g_string_erase(unread, 0, (gssize)strlen(unread->str) + 1);
    }
}

/* Waits a little. Returns whether any collector is left. */
static bool listen_to_all(struct fleet *fleet, bool is_stopping)
{
    struct pollfd watched[MAX_MACHINES];
    bool any = false;

    for (unsigned i = 0; i < fleet->count; i++)
        watched[i] = (struct pollfd){fleet->members[i].pipe, POLLIN, 0};
    poll(watched, fleet->count, TICK_MS);
    for (unsigned i = 0; i < fleet->count; i++) {
        if (watched[i].revents)
            hear(fleet, &fleet->members[i], is_stopping);
        any |= fleet->members[i].collector != 0;
    }
    return any;
}

static void stop_collectors(struct fleet *fleet)
{
    uint64_t deadline = clock_ms() + STOP_SECONDS * SECOND_MS;

    for (unsigned i = 0; i < fleet->count; i++)
        if (fleet->members[i].collector)
            kill(fleet->members[i].collector, SIGTERM);
    while (listen_to_all(fleet, true) && clock_ms() < deadline)
        continue;
    for (unsigned i = 0; i < fleet->count; i++)
        if (fleet->members[i].collector)
            end_collector(&fleet->members[i]);
}

/* node_exporter runs as another user, so our umask must not keep it out. */
static bool replace_file(const char *path, const char *text, GError **error)
{
    mode_t mask = umask(0);
    bool worked =
        g_file_set_contents_full(path, text, -1, G_FILE_SET_CONTENTS_CONSISTENT, FILE_MODE, error);

    umask(mask);
    return worked;
}

/* A file that cannot be kept up to date is removed, since its figures would pass for new ones. */
static void write_file(struct fleet *fleet)
{
    g_autofree const char **samples = g_new(const char *, fleet->count);
    const char *path = fleet->options->path;
    g_autoptr(GError) error = NULL;
    g_autofree char *text = NULL;

    for (unsigned i = 0; i < fleet->count; i++)
        samples[i] = fleet->members[i].samples ?: "";
    text = metrics_merge(samples, fleet->count);
    if (!path) {
        fputs(text, stdout);
    } else if (!replace_file(path, text, &error) && !fleet->cannot_write) {
        say("cannot write %s: %s", path, error->message);
        unlink(path);
    }
    fleet->cannot_write = error;
    fleet->has_news = false;
    fleet->written_at = clock_ms();
}

static void tend(struct fleet *fleet)
{
    for (struct member *it = fleet->members; it < fleet->members + fleet->count; it++)
        if (!it->collector && clock_ms() >= it->restart_at)
            start_collector(fleet, it);
    listen_to_all(fleet, false);
    for (struct member *it = fleet->members; it < fleet->members + fleet->count; it++)
        if (clock_ms() >= it->overdue_at)
            take_down(fleet, it, "its figures are overdue");
}

struct census {
    unsigned known, down, hopeless;
};

static struct census take_census(const struct fleet *fleet)
{
    struct census census = {0};

    for (const struct member *it = fleet->members; it < fleet->members + fleet->count; it++) {
        census.known += it->samples != NULL;
        census.down += it->trouble != NULL;
        census.hopeless += it->is_refused && !it->was_up;
    }
    return census;
}

static int keep_up_to_date(struct fleet *fleet)
{
    const struct export_options *options = fleet->options;
    uint64_t end_at = options->timeout_ms ? clock_ms() + options->timeout_ms : NEVER;

    while (!terminal_stop_signal() && clock_ms() < end_at) {
        struct census census;

        tend(fleet);
        census = take_census(fleet);
        if (census.hopeless == fleet->count)
            return STATUS_BAD_INPUT;
        if (options->once && census.known == fleet->count)
            return census.down ? STATUS_MACHINE_FAILED : STATUS_OK;
        if (!options->once &&
            clock_ms() >= fleet->written_at + (fleet->has_news
                                                   ? MIN(REWRITE_MS, options->interval_ms)
                                                   : options->interval_ms + REWRITE_MS))
            write_file(fleet);
    }
    return terminal_stop_signal() ? STATUS_SIGNAL + terminal_stop_signal()
           : options->once        ? STATUS_TIMEOUT
                                  : STATUS_OK;
}

int fleet_export(const struct export_options *options)
{
    struct fleet fleet = {.options = options, .count = options->machines->len};
    int status = STATUS_BAD_INPUT;

    fleet.members = g_new(struct member, fleet.count);
    for (unsigned i = 0; i < fleet.count; i++)
        fleet.members[i] =
            (struct member){.machine = &g_array_index(options->machines, struct export_machine, i),
                            .pipe = -1,
                            .unread = g_string_new(""),
                            .overdue_at = clock_ms() + FIRST_GRACE_MS};
    terminal_catch_signals(2 * STOP_SECONDS);
    /* That removes an earlier exporter's figures, and shows at once whether the file can be made.
     */
    if (options->path)
        write_file(&fleet);
    if (!fleet.cannot_write) {
        status = keep_up_to_date(&fleet);
        for (unsigned i = 0; i < fleet.count; i++)
            if (!options->once || !fleet.members[i].samples)
                withdraw(&fleet, &fleet.members[i]);
        write_file(&fleet);
        stop_collectors(&fleet);
        status = fleet.cannot_write ? STATUS_MACHINE_FAILED : status;
    }
    for (unsigned i = 0; i < fleet.count; i++) {
        g_string_free(fleet.members[i].unread, true);
        g_free(fleet.members[i].samples);
        g_free(fleet.members[i].trouble);
    }
    g_free(fleet.members);
    return status;
}
