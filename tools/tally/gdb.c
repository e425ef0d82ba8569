#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "cli/clock.h"
#include "command.h"
#include "debug/connection.h"
#include "debug/counts.h"
#include "debug/hold.h"
#include "debug/kaslr.h"
#include "debug/server.h"
#include "session/kernels.h"
#include "tally/console.h"

/* A step is over at once, but each look costs a guest on the link's core an exit. */
#define LONGEST_LOOK_GAP_MS 100

static const char usage[] =
    "Usage: tally gdb [NAME] [OPTION...] TARGET\n"
    "Let gdb debug a VM. In gdb, type:  target remote | tally gdb NAME --port PORT\n"
    "A VM that runs is held, one that is off is started and held at its first instruction, and "
    "one\n"
    "that has failed is shown as it stood. `monitor help` lists what gdb can ask besides.\n"
    "\n" TARGET_HELP;

static const char monitor_help[] =
    "monitor counts     the guest's counters, since the last time and since attaching\n"
    "monitor kaslr      how far Linux has moved, and how to tell gdb\n"
    "monitor physical   take addresses as guest-physical from now on\n"
    "monitor virtual    take them as the current thread's again\n";

enum gdb_option {
    ARCH,
    SOCKET,
    RESTART,
    KASLR,
    EVENT
};

static const struct option_spec specs[] = {
    [ARCH] = {"arch", "NAME", "i386 or x86-64 (default: that of the kernel's file)"},
    [SOCKET] = {"socket", "PATH", "wait for `target remote PATH` at this local socket"},
    [RESTART] = {"restart", NULL, "restart the VM, even if it is running or has failed"},
    [KASLR] = {"kaslr", NULL, "do not add nokaslr to the command line when starting Linux"},
    [EVENT] = {"e,event", "EVENTS", "what `monitor counts` shows, such as cycles:u,instructions"},
};

struct stub {
    struct session session;
    struct kernels kernels;
    const char *socket;
    char *events;
    bool restarts, keeps_kaslr;

    struct text name;
    const struct kernel *kernel; /* if it is Linux */
    struct debug_counts counts;
    struct connection connection;
    struct server server;
};

static bool take_option(void *settings, unsigned index, const char *value, struct text *cause)
{
    struct stub *stub = settings;

    if (index == ARCH)
        return arch_read(value, &stub->server.arch, cause);
    if (index == SOCKET)
        stub->socket = g_str_has_prefix(value, "unix:") ? value + strlen("unix:") : value;
    if (index == EVENT)
        options_extend_list(&stub->events, value);
    stub->restarts |= index == RESTART;
    stub->keeps_kaslr |= index == KASLR;
    return true;
}

static struct stub *stub_of(struct server *server)
{
    return CONTAINER_OF(server, struct stub, server);
}

static const struct tally_vm *vm_of(const struct stub *stub)
{
    return &stub->session.info->vms[stub->session.choice.vm];
}

/* gdb passes our standard error on to its terminal. */
static void show_guest_line(void *context, const char *line)
{
    const struct stub *stub = context;

    if (stub->name.length && tally_line_kind(line, NULL) == TALLY_LINE_GUEST &&
        g_str_has_prefix(line, stub->name.chars) && line[stub->name.length] == '|')
        plain_show(stderr, "", line, strlen(line));
}

static void send_bytes(struct server *server, const char *bytes, size_t size)
{
    connection_send(&stub_of(server)->connection, bytes, size);
}

static void show_slide(const struct stub *stub, GString *output)
{
    uint64_t slide;

    if (!stub->kernel)
        g_string_append_printf(output, "This is no Linux that tally knows: %s\n",
                               stub->kernels.vms[stub->session.choice.vm].why_not.chars);
    else if (!kaslr_find(stub->server.debugger, stub->kernel, &slide))
        g_string_append(output, "It is too early to tell; let the kernel run a little longer.\n");
    else
        g_string_append_printf(output, "To load its symbols: symbol-file -o 0x%lx vmlinux\n",
                               slide);
}

static void monitor(struct server *server, const char *command, GString *output)
{
    struct stub *stub = stub_of(server);
    g_autofree char *word = g_strstrip(g_strdup(command));

    if (strcmp(word, "counts") == 0) {
        debug_counts_show(&stub->counts, &stub->session, output);
    } else if (strcmp(word, "kaslr") == 0) {
        kernels_find(&stub->kernels, &stub->session, stub->session.choice.vm);
        show_slide(stub, output);
    } else if (strcmp(word, "physical") == 0 || strcmp(word, "virtual") == 0) {
        server->is_physical = *word == 'p';
        g_string_append_printf(output, "Addresses are %s now.\n", word);
    } else {
        g_string_append(output, monitor_help);
    }
}

/* The guest's last words come before its final report. */
static enum tally_vm_outcome explain_end(struct server *server, GString *output)
{
    struct stub *stub = stub_of(server);

    tally_wait_for_vm(stub->session.tally, stub->name.chars, TARGET_STOP_SECONDS * SECOND_MS);
    g_string_append_printf(output, "tally: vm %s %s\n", stub->name.chars, vm_of(stub)->description);
    return vm_of(stub)->outcome;
}

static bool choose_vm(struct stub *stub)
{
    struct session *session = &stub->session;

    if (!session->choice.vm_name && count_vms(session->info) != 1)
        return tally_fail(TALLY_ERROR_INVALID,
                          "the machine has %u VMs; give the name of the one to debug",
                          count_vms(session->info));
    while (!vm_of(stub)->vcpu_count)
        session->choice.vm++;
    text_add(&stub->name, "%s", vm_of(stub)->name);
    session->choice.vm_name = stub->name.chars;
    return true;
}

/* An end that neither the guest nor a user has asked for is worth a look. */
static bool needs_start(const struct stub *stub)
{
    enum tally_debug_state state = tally_debug_info(stub->server.debugger)->state;
    enum tally_vm_outcome outcome = vm_of(stub)->outcome;

    return stub->restarts || state == TALLY_DEBUG_OFF ||
           (state == TALLY_DEBUG_ENDED &&
            (outcome == TALLY_VM_FINISHED || outcome == TALLY_VM_STOPPED));
}

static void meet_linux(struct stub *stub, bool is_at_start)
{
    struct server *server = &stub->server;
    uint64_t slide, text;

    if (is_at_start && arch_kernel_is_bzimage(tally_debug_info(server->debugger))) {
        if (stub->keeps_kaslr)
            say("Linux will move; once it runs, `monitor kaslr` says where to");
        else if (kaslr_prevent(server->debugger))
            say("added nokaslr to this run's command line, so that gdb's symbols fit");
    }
    stub->kernels.skips_initrds = true;
    stub->kernel = kernels_find(&stub->kernels, &stub->session, stub->session.choice.vm)->kernel;
    if (!stub->kernel) {
        if (!is_at_start && arch_kernel_is_bzimage(tally_debug_info(server->debugger)))
            say("it is not known where KASLR has put this Linux: %s",
                stub->kernels.vms[stub->session.choice.vm].why_not.chars);
        return;
    }
    server->isolates_kernel = kernel_symbol(stub->kernel, "pti_init", &(uint64_t){0}, NULL);
    if (kaslr_find(server->debugger, stub->kernel, &slide) && slide &&
        kernel_section(stub->kernel, ".text", &text).size) {
        server->text_address = text + slide;
        say("KASLR has moved Linux by 0x%lx; symbols that gdb has loaded move with it", slide);
    }
}

static bool take_vm(struct stub *stub)
{
    struct session *session = &stub->session;
    struct server *server = &stub->server;
    bool starts;

    if (!session_check(session, choose_vm(stub) && (server->debugger = tally_debug_attach(
                                                        session->tally, stub->name.chars, 0))) ||
        !hold_still(session, server->debugger))
        return false;
    starts = needs_start(stub);
    if (session_has_own_vms(session)
            ? !session_start(session)
            : starts &&
                  !session_check(session, tally_vm_restart(session->tally, stub->name.chars, 0)))
        return false;
    if (!hold_still(session, server->debugger))
        return false;
    if (tally_debug_info(server->debugger)->state != TALLY_DEBUG_HELD)
        say("vm %s %s", stub->name.chars, vm_of(stub)->description);
    server->arch = server->arch ?: arch_of_kernel(tally_debug_info(server->debugger));
    meet_linux(stub, starts);
    return debug_counts_start(&stub->counts, session->tally, stub->name.chars, stub->events) ||
           !stub->events || session_check(session, false);
}

static bool await_gdb(struct stub *stub)
{
    if (!stub->socket)
        return true;
    say("vm %s is held; in gdb, type: target remote %s", stub->name.chars, stub->socket);
    return hold_wait(&stub->session, stub->connection.listener, NEVER) == SESSION_FILE &&
           session_check(&stub->session, connection_accept(&stub->connection));
}

/* Returns false at the end of the input. */
static bool take_input(struct stub *stub)
{
    char bytes[PACKET_MAX_BYTES];
    ssize_t size = read(stub->connection.input, bytes, sizeof(bytes));

    if (size <= 0)
        return size < 0 && (errno == EINTR || errno == EAGAIN);
    connection_set_busy(&stub->connection, true);
    server_take(&stub->server, bytes, (size_t)size);
    return true;
}

static void serve(struct stub *stub)
{
    struct session *session = &stub->session;
    struct server *server = &stub->server;
    uint64_t gap = 0;

    server_open(server);
    while (!server_is_done(server)) {
        enum session_wake wake;

        connection_set_busy(&stub->connection, false);
        wake = hold_wait(session, stub->connection.input,
                         server->state == SERVER_WAITING ? clock_ms() + gap : NEVER);
        if (wake == SESSION_FILE ? !take_input(stub) : wake != SESSION_TIME)
            break;
        gap = wake == SESSION_FILE ? 1 : MIN(2 * gap, LONGEST_LOOK_GAP_MS);
        server_poll(server);
    }
    connection_set_busy(&stub->connection, false);
    session_check(session, server->state != SERVER_FAILED);
    if (server->state == SERVER_KILLED && server->info->state == TALLY_DEBUG_HELD)
        tally_vm_stop(session->tally, stub->name.chars);
    server_close(server);
}

static int gdb_main(int argc, char **argv)
{
    static const struct server_ops ops = {send_bytes, monitor, explain_end};
    static struct stub stub = {.server.ops = &ops};
    struct session *session = &stub.session;
    struct operands operands = target_parse(
        &session->target, argc, argv,
        &(struct target_usage){usage,
                               1,
                               {{"Debugging", specs, ARRAY_SIZE(specs), take_option, &stub},
                                kernels_options(&stub.kernels)}});

    if (!stub.socket && isatty(STDOUT_FILENO)) {
        say("gdb runs this command, by `target remote | tally gdb ...`; or else give --socket "
            "PATH");
        return STATUS_BAD_INPUT;
    }
    if (session->target.arguments) {
        say("a PROGRAM cannot be given; start it with `tally run --listen`, and use --port");
        return STATUS_BAD_INPUT;
    }
    session->choice.vm_name = operands.count ? operands.words[0] : NULL;
    session->is_passive = true;
    session->context = &stub;
    session->on_line = show_guest_line;
    if (session_check(session, connection_open(&stub.connection, stub.socket)) &&
        session_open(session) && take_vm(&stub) && await_gdb(&stub))
        serve(&stub);
    connection_close(&stub.connection);
    debug_counts_close(&stub.counts);
    tally_debug_detach(stub.server.debugger);
    /* The VM would end with us, and gdb waits for nothing at a socket. */
    if (stub.socket && stub.server.state == SERVER_DETACHED && session_has_own_vms(session))
        session_wait(session, -1, NEVER);
    kernels_release(&stub.kernels);
    g_free(stub.events);
    return session_close(session);
}

const struct command gdb_command = {"gdb", "let gdb debug a VM", gdb_main};
