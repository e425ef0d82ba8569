#include "client.h"

#include <stdlib.h>
#include <string.h>

#include "clock.h"
#include "events.h"
#include "lab_events.h"
#include "link.h"
#include "port.h"
#include "process.h"

/* A request costs the target exits, so we ask when a line hints at a change, or may be lost. */
#define VM_POLL_MS        (2 * SECOND_MS)
#define VM_ENDING_POLL_MS 50

#define COMMAND_END_MS 200 /* from the end of its output to its own */

struct tally *client_create(const struct tally_options *options, const char *port)
{
    struct tally *tally = error_calloc(sizeof(*tally));

    if (!tally)
        return NULL;
    tally->rpc.file = -1;
    if (options)
        tally->rpc.options = *options;
    if (!tally->rpc.options.baud)
        tally->rpc.options.baud = PORT_DEFAULT_BAUD;
    text_add(&tally->rpc.port, "%.*s", TEXT_CAPACITY / 2, port);
    return tally;
}

static bool describe(struct tally *tally)
{
    struct description *description = &tally->description;
    struct wire_hello_result result;

    if (!rpc_hello(&tally->rpc, &result) ||
        !rpc_check_result(description_take_hello(description, &result)))
        return false;
    description->info.lab = tally->rpc.lab.length ? tally->rpc.lab.chars : NULL;
    lab_describe(&description->cpu, &description->info);
    for (unsigned kind = 0; kind < CPU_KINDS; kind++)
        description->cpu.kinds[kind].lacks_extra_registers |=
            tally->rpc.version < TALLY_WIRE_VERSION_2;
    return true;
}

bool client_greet(struct tally *tally)
{
    return describe(tally) && tally_refresh(tally);
}

struct tally *tally_connect(const char *port, const struct tally_options *options)
{
    return tally_connect_with_key(port, NULL, options);
}

struct tally *tally_connect_with_key(const char *port, const char *key,
                                     const struct tally_options *options)
{
    struct tally *tally;
    struct port opened;
    int status;

    port = port ? port : getenv("TALLY_PORT");
    if (!port || !*port) {
        tally_fail(TALLY_ERROR_INVALID, "no port was given, and TALLY_PORT is not set");
        return NULL;
    }
    tally = client_create(options, port);
    if (!tally)
        return NULL;
    opened = (struct port){.name = port,
                           .baud = tally->rpc.options.baud,
                           .gives_up = tally->rpc.options.gives_up,
                           .context = tally->rpc.options.context};
    tally->rpc.file = link_open(&opened, key, &tally->rpc.link);
    tally->command = opened.command;
    tally->rpc.has_command = opened.command.pid;
    if (tally->rpc.file >= 0 && rpc_open(&tally->rpc) && client_greet(tally))
        return tally;
    if (tally->command.pid && tally_error_code() == TALLY_ERROR_LINK &&
        (status = process_await_end(tally->command.pid, COMMAND_END_MS)) > 0)
        tally_fail(TALLY_ERROR_LINK, "%s; its command ended with status %d", tally_error(), status);
    tally_close(tally);
    return NULL;
}

void tally_close(struct tally *tally)
{
    if (!tally)
        return;
    rpc_close(&tally->rpc);
    if (tally->command.pid)
        port_end_command(&tally->command);
    if (tally->on_close)
        tally->on_close(tally->owner);
    free(tally);
}

void tally_end_session(struct tally *tally)
{
    rpc_bye(&tally->rpc);
}

const struct tally_info *tally_info(const struct tally *tally)
{
    return &tally->description.info;
}

/* The hypervisor speaks only of the VMs that its last HELLO listed, so the two always agree. */
bool tally_refresh(struct tally *tally)
{
    struct wire_status_result result;

    if (!RPC_CALL(&tally->rpc, status, &result))
        return false;
    for_each_bit (vm, result.changed_vms)
        tally->description.vm_changes[vm]++;
    if (result.changed_vms && (!describe(tally) || !RPC_CALL(&tally->rpc, status, &result)))
        return false;
    return rpc_check_result(description_take_status(&tally->description, &result));
}

bool tally_link_is_fast(const struct tally *tally)
{
    return tally->rpc.store_window;
}

int tally_find_vm(const struct tally *tally, const char *name)
{
    const struct tally_info *info = tally_info(tally);
    unsigned listed = 0;

    for (unsigned i = 0; i < info->vm_count; i++)
        if (info->vms[i].vcpu_count && strcasecmp(info->vms[i].name, name) == 0)
            return (int)i;
    tally_fail(TALLY_ERROR_NOT_FOUND, "there is no vm '%s'; the target has", name);
    for (unsigned i = 0; i < info->vm_count; i++)
        if (info->vms[i].vcpu_count)
            tally_fail(TALLY_ERROR_NOT_FOUND, "%s%s %s", tally_error(), listed++ ? "," : "",
                       info->vms[i].name);
    if (!listed)
        tally_fail(TALLY_ERROR_NOT_FOUND, "%s none", tally_error());
    return -1;
}

const char *tally_command(struct tally *tally, const char *command)
{
    struct wire_command_result result;

    return RPC_CALL(&tally->rpc, command, &result, .line = wire_text(command))
               ? (const char *)result.output.data
               : NULL;
}

/* No more than a piece, since what the guest has no room for must be sent again. */
long tally_input(struct tally *tally, const void *bytes, size_t size)
{
    struct wire_input_result result;

    size = MIN(size, tally->rpc.piece_limit);
    return RPC_CALL(&tally->rpc, input, &result, .bytes = {bytes, size}) &&
                   rpc_check_result(result.taken <= size)
               ? (long)result.taken
               : -1;
}

static uint64_t deadline_after(int timeout_ms)
{
    return timeout_ms < 0 ? NEVER : clock_ms() + (uint64_t)timeout_ms;
}

enum tally_wake tally_wait(struct tally *tally, int file, int timeout_ms)
{
    return rpc_wait(&tally->rpc, file, deadline_after(timeout_ms));
}

/* A bit for each state that the VM, or any if it is -1, is in. */
static uint64_t states_of(const struct tally_info *info, int vm)
{
    uint64_t states = BIT(TALLY_VM_OFF);

    for (int i = 0; i < (int)info->vm_count; i++)
        if (vm < 0 || vm == i)
            states |= BIT(info->vms[i].state);
    return states;
}

static bool await_change(struct rpc *rpc, uint64_t until)
{
    while (!rpc->saw_vm_stop && clock_ms() < until)
        if (rpc_wait(rpc, -1, until) == TALLY_WAKE_FAILED)
            return false;
    rpc->saw_vm_stop = false;
    return true;
}

bool tally_wait_for_vm(struct tally *tally, const char *name, int timeout_ms)
{
    uint64_t deadline = deadline_after(timeout_ms);

    for (bool is_first = true; tally_refresh(tally); is_first = false) {
        int vm = name ? tally_find_vm(tally, name) : -1;
        uint64_t states = states_of(tally_info(tally), vm), now = clock_ms();
        uint64_t next = now + (states & BIT(TALLY_VM_ENDING) ? VM_ENDING_POLL_MS : VM_POLL_MS);

        /* One that has been destroyed meanwhile was off. */
        if (name && vm < 0)
            return !is_first;
        if (states == BIT(TALLY_VM_OFF))
            return true;
        if (now >= deadline)
            return tally_fail(TALLY_ERROR_TIMED_OUT, "timed out while %s was still on",
                              name ? name : "a VM");
        if (!await_change(&tally->rpc, MIN(next, deadline)))
            break;
    }
    return false;
}

struct tally_events *tally_events_parse(const struct tally *tally, const char *list)
{
    return events_parse(&tally->description.cpu, list);
}
