/* All the user space of a program guest: runs the one program, relays its output, and stops. */
#include "init.h"

#include <argz.h>
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/io.h>
#include <sys/mman.h>
#include <sys/pidfd.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "libtally/fuse_server.h"
#include "relay.h"
#include "tally/error.h"
#include "tally/guest.h"

#define EXIT_PORT      0xf4
#define LEGACY_PORTS   0x400
#define PROGRAM_REGION 0
#define NS_PER_SECOND  1000000000UL

/* As a shell has them. */
#define STATUS_CANNOT_RUN 126
#define STATUS_NOT_FOUND  127
#define STATUS_SIGNAL     128

enum {
    WATCH_OUTPUT,
    WATCH_ERRORS,
    WATCH_END,
    WATCH_INPUT,
    WATCH_COUNT = WATCH_INPUT + INPUT_WATCHES
};

static const enum record_kind kinds[] = {RECORD_OUTPUT, RECORD_ERRORS};
static char **command, **other_command, **environment; /* the other is empty, or runs next */
static struct host_files host;
static int pipes[ARRAY_SIZE(kinds)][2];
static uint64_t *began_at; /* shared with the child */

void need(bool worked, const char *what)
{
    if (!worked)
        err(EXIT_FAILURE, "%s", what);
}

char **read_strings(const char *path)
{
    int file = open(path, O_RDONLY | O_CLOEXEC);
    size_t size = (size_t)lseek(file, 0, SEEK_END);
    char *bytes = size ? mmap(NULL, size, PROT_READ, MAP_PRIVATE | MAP_POPULATE, file, 0) : NULL;
    char **strings;

    need(bytes != MAP_FAILED, path);
    close(file);
    strings = calloc(argz_count(bytes, size) + 1, sizeof(*strings));
    need(strings, path);
    argz_extract(bytes, size, strings);
    return strings;
}

static uint64_t now_ns(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * NS_PER_SECOND + (uint64_t)now.tv_nsec;
}

static NORETURN void become_program(int input, bool marks_region)
{
    sigset_t none;

    need(dup2(input, STDIN_FILENO) >= 0 && dup2(pipes[0][1], STDOUT_FILENO) >= 0 &&
             dup2(pipes[1][1], STDERR_FILENO) >= 0,
         "dup2");
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    setsid();
    *began_at = now_ns();
    if (marks_region)
        tally_region_begin(PROGRAM_REGION);
    execvpe(command[1], command + 2, environment);
    err(errno == ENOENT ? STATUS_NOT_FOUND : STATUS_CANNOT_RUN, "cannot run %s", command[1]);
}

static void relay_until_end(struct pollfd watched[WATCH_COUNT])
{
    for (;;) {
        int patience = relay_send();

        for (size_t i = 0; i < ARRAY_SIZE(kinds); i++)
            watched[i] = (struct pollfd){pipes[i][0], relay_is_full() ? 0 : POLLIN, 0};
        need(poll(watched, WATCH_COUNT, patience) >= 0, "poll");
        for (size_t i = 0; i < ARRAY_SIZE(kinds); i++)
            if (watched[i].revents)
                relay_take(watched[i].fd, kinds[i]);
        if (watched[WATCH_END].revents)
            return;
        for (size_t i = WATCH_INPUT; i < WATCH_COUNT; i++)
            if (watched[i].revents)
                input_serve(watched + WATCH_INPUT);
    }
}

static void take_turns(void)
{
    char **last = command;

    if (!*other_command)
        return;
    command = other_command;
    other_command = last;
}

static struct handover_news run_program(bool marks_region)
{
    struct handover_news news = {.has_ended = true};
    struct pollfd watched[WATCH_COUNT] = {0};
    int input = input_begin_run(), status;
    pid_t program;

    input_serve(watched + WATCH_INPUT);
    need(chdir(command[0]) == 0, command[0]);
    program = fork();
    need(program >= 0, "fork");
    if (program == 0)
        become_program(input, marks_region);
    watched[WATCH_END] = (struct pollfd){.fd = pidfd_open(program, 0), .events = POLLIN};
    need(watched[WATCH_END].fd >= 0, "pidfd_open");
    relay_until_end(watched);
    if (marks_region)
        tally_region_end(PROGRAM_REGION);
    news.elapsed_ns = now_ns() - *began_at;

    close(watched[WATCH_END].fd);
    need(waitpid(program, &status, 0) == program, "waitpid");
    kill(-1, SIGKILL);
    while (wait(NULL) > 0)
        continue;
    for (size_t i = 0; i < ARRAY_SIZE(kinds); i++)
        while (relay_take(pipes[i][0], kinds[i]))
            continue;
    news.status = WIFSIGNALED(status) ? STATUS_SIGNAL + WTERMSIG(status) : WEXITSTATUS(status);
    news.input_offset = input_end_run();
    relay_flush();
    sync(); /* for the writable paths */
    take_turns();
    return news;
}

static struct handover_order take_order(void)
{
    struct handover_order order = {.input_kind = FUSE_INPUT_EMPTY, .runs = 1};

    need(host.control < 0 || read(host.control, &order, sizeof(order)) == sizeof(order), "control");
    return order;
}

static void tell(struct handover_news news)
{
    if (host.control >= 0)
        need(write(host.control, &news, sizeof(news)) == sizeof(news), "control");
    else if (news.has_ended)
        relay_finish(news.status, news.elapsed_ns);
}

static unsigned number_in(const char *variable)
{
    const char *value = getenv(variable);

    return value ? (unsigned)strtoul(value, NULL, 10) : 0;
}

static void prepare(void)
{
    struct sched_param priority = {.sched_priority = 1};

    need(ioperm(0, LEGACY_PORTS, true) == 0, "ioperm");
    /* Being woken at each write keeps the two streams in their order. */
    need(sched_setscheduler(0, SCHED_FIFO | SCHED_RESET_ON_FORK, &priority) == 0, "priority");
    command = read_strings(HANDOVER_COMMAND);
    other_command = read_strings(HANDOVER_SECOND_COMMAND);
    environment = read_strings(HANDOVER_ENVIRONMENT);
    began_at =
        mmap(NULL, sizeof(*began_at), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    need(began_at != MAP_FAILED, "mmap");
    /* The writing ends stay open here too, so a pipe is only ever ready when it holds something. */
    for (size_t i = 0; i < ARRAY_SIZE(kinds); i++)
        need(pipe2(pipes[i], O_CLOEXEC) == 0 && fcntl(pipes[i][0], F_SETFL, O_NONBLOCK) == 0,
             "pipe");
    host = files_mount();
    /* This ends no region, but starts the counters. An emulator is much slower from then on. */
    tally_region_end(PROGRAM_REGION);
    relay_init(number_in(HANDOVER_BAUD), host.output, host.errors);
}

int main(void)
{
    unsigned warmups = number_in(HANDOVER_WARMUPS);
    struct handover_order order;

    /* Elsewhere, it would kill every process. */
    if (getpid() != 1 || !number_in(HANDOVER_BAUD))
        errx(TALLY_BAD_INPUT, "this runs only as the init of a guest that tally has booted");
    prepare();
    order = take_order();
    /* The board's clock may be far behind the dates of the host's files. */
    if (order.unix_ns)
        clock_settime(CLOCK_REALTIME, &(struct timespec){(time_t)(order.unix_ns / NS_PER_SECOND),
                                                         (long)(order.unix_ns % NS_PER_SECOND)});
    input_init(host.input, order.input_kind, warmups || *other_command);
    if (*other_command)
        warmups *= 2;
    /* A program's own markers must not count in a warm-up either. */
    for (unsigned i = 0; i < warmups; i++)
        run_program(false);
    do {
        struct handover_news news = {0};

        tell(news);
        news = run_program(getenv(HANDOVER_MARKS));
        if (order.wants_jit_maps)
            files_send_jit_maps(host.control);
        tell(news);
    } while (host.control >= 0 && take_order().runs);
    outb(0, EXIT_PORT);
    return EXIT_FAILURE;
}
