#include "stops.h"

#include "server_io.h"

/* gdb's own numbers, whatever the host's are. */
#define SIGNAL_INT  2
#define SIGNAL_TRAP 5
#define SIGNAL_KILL 9
#define SIGNAL_SEGV 11

static void note_stop(struct server *server, unsigned vcpu, unsigned signal)
{
    server->vcpu = vcpu;
    g_string_printf(server->stop_reply, "T%02xthread:%x;", signal, vcpu + 1);
}

/* Where CS has a base, gdb cannot know the breakpoint by the vCPU's RIP, and would ignore it. */
static void note_point(struct server *server, unsigned vcpu, const struct point_request *point,
                       uint64_t address)
{
    const struct tally_registers *registers = server_registers(server, vcpu);

    note_stop(server, vcpu, SIGNAL_TRAP);
    if (point->type > POINT_HARDWARE)
        g_string_append_printf(server->stop_reply, "%s:%lx;",
                               point->type == POINT_WRITE ? "watch" : "awatch", address);
    else if (server->knows_stop_reasons && registers && registers->rip == address)
        g_string_append(server->stop_reply,
                        point->type == POINT_SOFTWARE ? "swbreak:;" : "hwbreak:;");
}

/* A point that gdb has removed meanwhile is forgotten. `actions` may be NULL, for all vCPUs. */
static bool note_pending_point(struct server *server, const enum tally_vcpu_action *actions)
{
    for (unsigned turn = 1; turn <= server->info->vcpu_count; turn++) {
        unsigned vcpu = (server->vcpu + turn) % server->info->vcpu_count;
        struct tally_vcpu_stop stop = server->vcpus[vcpu].pending;
        const struct point_request *point = points_find(&server->points, &stop);

        if (actions && actions[vcpu] == TALLY_VCPU_STAY)
            continue;
        server->vcpus[vcpu].pending.reason = TALLY_STOP_NONE;
        if (point) {
            note_point(server, vcpu, point, stop.address);
            return true;
        }
    }
    return false;
}

/* gdb hears of one vCPU at a time. A step comes first, since it cannot wait for a later resume. */
static void note_hold(struct server *server)
{
    int stepped = -1;

    for (unsigned vcpu = 0; vcpu < server->info->vcpu_count; vcpu++) {
        if (server->info->vcpus[vcpu].reason == TALLY_STOP_STEP)
            stepped = (int)vcpu;
        else if (server->info->vcpus[vcpu].reason != TALLY_STOP_NONE)
            server->vcpus[vcpu].pending = server->info->vcpus[vcpu];
    }
    if (stepped >= 0)
        note_stop(server, (unsigned)stepped, SIGNAL_TRAP);
    else if (server->was_interrupted || !note_pending_point(server, NULL))
        note_stop(server, server->vcpu, SIGNAL_INT);
}

static void note_culprit(struct server *server)
{
    for (unsigned vcpu = 0; vcpu < server->info->vcpu_count; vcpu++)
        if (server->info->vcpus[vcpu].reason == TALLY_STOP_END)
            server->vcpu = vcpu;
    note_stop(server, server->vcpu, SIGNAL_SEGV);
    server->has_shown_end = true;
}

/* An end that nobody asked for looks like a program's crash: a stop first, and then the exit. */
static void note_end(struct server *server)
{
    g_autoptr(GString) why = g_string_new("");
    enum tally_vm_outcome outcome = server->ops->explain_end(server, why);

    server_send_output(server, why->str);
    if (outcome != TALLY_VM_FINISHED && outcome != TALLY_VM_STOPPED && !server->has_shown_end) {
        note_culprit(server);
        return;
    }
    if (outcome == TALLY_VM_FINISHED)
        g_string_assign(server->stop_reply, "W00");
    else
        g_string_printf(server->stop_reply, "X%02x",
                        outcome == TALLY_VM_STOPPED ? SIGNAL_KILL : SIGNAL_SEGV);
    server->state = SERVER_EXITED;
}

static void send_notes(struct server *server)
{
    const struct tally_registers *registers =
        server->arch == ARCH_I386 ? server_registers(server, server->vcpu) : NULL;

    if (registers && registers->paging.efer & EFER_LMA && !server->has_noted_long_mode) {
        server_send_output(server,
                           "tally: the guest is in long mode; --arch x86-64 shows all of it\n");
        server->has_noted_long_mode = true;
    }
    if (server->info->has_lost_points && !server->has_noted_loss) {
        server_send_output(server,
                           "tally: hits may have been missed, since the debug registers did not "
                           "suffice for gdb, the guest and other tools\n");
        server->has_noted_loss = true;
    }
}

void server_poll(struct server *server)
{
    if (server->state != SERVER_WAITING)
        return;
    if (!(server->was_interrupted ? tally_debug_hold : tally_debug_poll)(server->debugger)) {
        server->state = SERVER_FAILED;
        return;
    }
    if (server->info->state == TALLY_DEBUG_RUNNING)
        return;
    server->state = SERVER_STOPPED;
    if (server->info->state == TALLY_DEBUG_HELD)
        note_hold(server);
    else
        note_end(server);
    server->was_interrupted = false;
    send_notes(server);
    server_send_packet(server, server->stop_reply);
}

static bool cannot_step(struct server *server, unsigned vcpu)
{
    const struct tally_registers *registers =
        server->info->vcpus[vcpu].activity == TALLY_VCPU_ACTIVE ? NULL
                                                                : server_registers(server, vcpu);

    return registers && !(registers->rflags & RFLAGS_IF);
}

void stops_resume(struct server *server, const enum tally_vcpu_action *actions)
{
    if (server->info->state == TALLY_DEBUG_HELD) {
        if (note_pending_point(server, actions)) {
            g_string_assign(server->reply, server->stop_reply->str);
            return;
        }
        for (unsigned vcpu = 0; vcpu < server->info->vcpu_count; vcpu++) {
            if (actions[vcpu] == TALLY_VCPU_STEP && cannot_step(server, vcpu))
                server_send_output(server,
                                   "tally: the vCPU is halted with interrupts off, or has not "
                                   "been started; Ctrl-C ends the wait\n");
            server->vcpus[vcpu].has_registers = false;
        }
        /* With STATE, someone has stopped it meanwhile, which the next poll shows. */
        if (!tally_debug_resume(server->debugger, actions, server->points.list,
                                server->points.count) &&
            tally_error_code() != TALLY_ERROR_STATE) {
            g_autofree char *line = g_strdup_printf("tally: %s\n", tally_error());

            server_send_output(server, line);
            note_stop(server, server->vcpu, 0);
            g_string_assign(server->reply, server->stop_reply->str);
            server_check(server, false);
            return;
        }
    }
    server->state = SERVER_WAITING;
}

void stops_note_first(struct server *server)
{
    if (server->info->state == TALLY_DEBUG_ENDED)
        note_culprit(server);
    else
        note_stop(server, 0, SIGNAL_TRAP);
}
