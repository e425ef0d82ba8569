#include "output.h"

#include <errno.h>
#include <fcntl.h>
#include <glib.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "say.h"
#include "terminal.h"

#define UNNAMED "the output"

struct output {
    FILE *stream;
    int descriptor;
    char *name;
};

static GSList *outputs;

static struct {
    int cause;
    char *name;
    bool was_said;
} loss;

/* A closed pipe is the lesser loss, and must not hide another. */
static void lose(const char *name, int cause)
{
    if (loss.cause && loss.cause != EPIPE)
        return;
    loss.cause = cause;
    g_free(loss.name);
    loss.name = g_strdup(name);
}

void output_lose(int cause)
{
    if (!loss.cause)
        lose(UNNAMED, cause);
}

/* Whoever shares a pipe with us may have set it not to block. */
static ssize_t write_all(void *cookie, const char *bytes, size_t size)
{
    const struct output *output = cookie;
    size_t done = 0;

    while (done < size) {
        ssize_t written = write(output->descriptor, bytes + done, size - done);
        int cause = errno;

        if (written >= 0) {
            done += (size_t)written;
        } else if (cause == EAGAIN) {
            poll(&(struct pollfd){.fd = output->descriptor, .events = POLLOUT}, 1, -1);
        } else if (cause != EINTR) {
            lose(output->name, cause);
            errno = cause;
            break;
        }
    }
    return (ssize_t)done;
}

/* NFS may report a full disk or quota only when a descriptor is closed. A copy will do for that. */
static int finish_writing(const struct output *output)
{
    int copy = fcntl(output->descriptor, F_DUPFD_CLOEXEC, 0);

    if (copy < 0 || close(copy) == 0)
        return 0;
    lose(output->name, errno);
    return -1;
}

static int close_output(void *cookie)
{
    struct output *output = cookie;
    int result = finish_writing(output);

    close(output->descriptor);
    outputs = g_slist_remove(outputs, output);
    g_free(output->name);
    g_free(output);
    return result;
}

static FILE *watch(int descriptor, const char *name)
{
    struct output *output = g_new(struct output, 1);

    *output = (struct output){
        fopencookie(output, "w",
                    (cookie_io_functions_t){.write = write_all, .close = close_output}),
        descriptor, g_strdup(name)};
    need_memory(output->stream);
    outputs = g_slist_prepend(outputs, output);
    return output->stream;
}

void output_refuse(const char *path)
{
    if (errno == ENOSPC || errno == EDQUOT || errno == EIO) {
        lose(path, errno);
        output_status();
    } else {
        say("cannot write %s: %s", path, strerror(errno));
    }
}

FILE *output_open(const char *path, int flags)
{
    int descriptor = open(path, O_WRONLY | O_CREAT | O_CLOEXEC | flags, DEFFILEMODE);

    if (descriptor >= 0)
        return watch(descriptor, path);
    output_refuse(path);
    return NULL;
}

int output_descriptor(FILE *out)
{
    for (const GSList *at = outputs; at; at = at->next) {
        const struct output *output = at->data;

        if (output->stream == out)
            return output->descriptor;
    }
    return fileno(out);
}

bool output_flush(FILE *out)
{
    if (fflush(out) == 0 && !ferror(out))
        return true;
    if (fileno(out) >= 0)
        output_lose(errno ?: EIO);
    return false;
}

int output_status(void)
{
    if (!loss.cause)
        return STATUS_OK;
    if (loss.cause == EPIPE)
        return STATUS_SIGNAL + SIGPIPE;
    if (!loss.was_said) {
        loss.was_said = true;
        terminal_restore();
        say("cannot write %s: %s", loss.name, strerror(loss.cause));
    }
    return STATUS_MACHINE_FAILED;
}

/* A terminal that has hung up takes nothing more, and SIGHUP's status says so best. */
static void judge_at_exit(int status, void *unused)
{
    int lost;

    (void)unused;
    output_flush(stdout);
    fflush(NULL);
    for (const GSList *at = outputs; at; at = at->next)
        finish_writing(at->data);
    if (status == STATUS_SIGNAL + SIGHUP && loss.cause == EIO && strcmp(loss.name, UNNAMED) == 0)
        return;
    lost = output_status();
    if (lost != status && (lost == STATUS_MACHINE_FAILED || (lost && !status)))
        _exit(lost);
}

void output_watch(void)
{
    signal(SIGXFSZ, SIG_IGN); /* so that the write fails instead */
    if (!isatty(STDOUT_FILENO))
        stdout = watch(STDOUT_FILENO, UNNAMED);
    on_exit(judge_at_exit, NULL);
}
