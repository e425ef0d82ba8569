#include "server.h"

#include <string.h>

#include "server_io.h"
#include "stops.h"

/* gdb gives these no meaning. They are EFAULT, EINVAL and ENOSPC, for people who read a log. */
#define ERROR_ADDRESS "E0e"
#define ERROR_INVALID "E16"
#define ERROR_NO_ROOM "E1c"

#define ALL_VCPUS (-1)

/* Linux's tables for user mode lie in the page after the kernel's. */
#define USER_ROOT_BIT BIT(12)

static void reply(struct server *server, const char *text)
{
    g_string_assign(server->reply, text);
}

/* ---- Resuming ---- */

/* -1 is all threads, and 0 any. */
static bool take_thread(const struct server *server, const char **at, int *vcpu)
{
    uint64_t thread = 0;

    if (!packet_take(at, "-1") &&
        (!packet_take_number(at, &thread) || thread > server->info->vcpu_count))
        return false;
    *vcpu = (int)thread - 1;
    return true;
}

/* A signal means nothing to a VM. */
static bool take_action(const char **at, enum tally_vcpu_action *action)
{
    *action = g_ascii_tolower(**at) == 's' ? TALLY_VCPU_STEP : TALLY_VCPU_RUN;
    if (packet_take(at, "c") || packet_take(at, "s"))
        return true;
    return (packet_take(at, "C") || packet_take(at, "S")) && packet_take_number(at, &(uint64_t){0});
}

/* For each thread, the first action that names it counts. */
static void resume_threads(struct server *server, const char *at)
{
    enum tally_vcpu_action actions[MAX_VM_VCPUS] = {0}, action;

    do {
        int named = ALL_VCPUS;

        if (!take_action(&at, &action) ||
            (packet_take(&at, ":") && !take_thread(server, &at, &named)))
            return;
        for (unsigned vcpu = 0; vcpu < server->info->vcpu_count; vcpu++)
            if (actions[vcpu] == TALLY_VCPU_STAY && (named == ALL_VCPUS || named == (int)vcpu))
                actions[vcpu] = action;
    } while (packet_take(&at, ";"));
    if (!*at)
        stops_resume(server, actions);
}

static void resume_plainly(struct server *server, const char *unused)
{
    enum tally_vcpu_action actions[MAX_VM_VCPUS] = {0}, action;
    const char *at = server->reader.data;
    bool is_for_all = server->resumed_vcpu == ALL_VCPUS;

    (void)unused;
    if (!take_action(&at, &action) || *at)
        return;
    for (unsigned vcpu = 0; is_for_all && vcpu < server->info->vcpu_count; vcpu++)
        actions[vcpu] = TALLY_VCPU_RUN;
    actions[is_for_all ? server->vcpu : (unsigned)server->resumed_vcpu] = action;
    stops_resume(server, actions);
}

static void change_point(struct server *server, const char *at)
{
    struct point_request request;
    uint64_t type;

    if (!packet_take_number(&at, &type) || !packet_take(&at, ",") ||
        !packet_take_number(&at, &request.address) || !packet_take(&at, ",") ||
        !packet_take_number(&at, &request.size) || *at)
        return;
    request.type = (enum point_type)type;
    reply(server, "OK");
    if (type == POINT_READ || type > POINT_ACCESS)
        reply(server, "");
    else if (*server->reader.data == 'z')
        points_remove(&server->points, request);
    else if (!points_insert(&server->points, request))
        reply(server, ERROR_NO_ROOM);
}

/* ---- Registers and memory ---- */

/* The packets g and G are about all registers, and p and P about the one that they name. */
static bool take_registers(struct server *server, const char **at, unsigned *first, unsigned *end)
{
    uint64_t number;

    *first = 0;
    *end = register_set_count(server->register_set);
    if (g_ascii_tolower(*server->reader.data) == 'p') {
        if (!packet_take_number(at, &number) || number >= *end)
            return false;
        *first = (unsigned)number;
        *end = *first + 1;
    }
    return server_registers(server, server->vcpu);
}

static void read_registers(struct server *server, const char *at)
{
    unsigned number, end;

    if (!take_registers(server, &at, &number, &end) || *at)
        return;
    reply(server, "");
    for (; number < end; number++)
        register_encode(server->register_set, number, &server->vcpus[server->vcpu].registers,
                        server->reply);
}

static void write_registers(struct server *server, const char *at)
{
    struct server_vcpu *own = &server->vcpus[server->vcpu];
    struct tally_registers wanted;
    unsigned number, end;

    if (!take_registers(server, &at, &number, &end) ||
        (*server->reader.data == 'P' && !packet_take(&at, "=")))
        return;
    for (wanted = own->registers; number < end; number++)
        if (!register_decode(server->register_set, number, &at, &wanted))
            return;
    if (*at ||
        !server_check(server, tally_debug_set_registers(server->debugger, server->vcpu, &wanted)))
        return;
    if (wanted.rip != own->registers.rip && own->pending.reason == TALLY_STOP_BREAKPOINT)
        own->pending.reason = TALLY_STOP_NONE;
    own->registers = wanted;
    reply(server, "OK");
}

/* Returns how many bytes it could reach. */
static size_t copy_memory(struct server *server, uint64_t address, uint8_t *bytes, size_t size,
                          bool writes)
{
    const struct tally_registers *registers = server_registers(server, server->vcpu);
    struct tally_paging paging = {0};
    long done;

    if (!registers)
        return 0;
    if (!server->is_physical)
        paging = registers->paging;
    if (server->isolates_kernel && address >> 63)
        paging.cr3 &= ~USER_ROOT_BIT;
    done = writes ? tally_debug_write(server->debugger, &paging, address, bytes, size)
                  : tally_debug_read(server->debugger, &paging, address, bytes, size);
    return server_check(server, done >= 0) ? (size_t)done : 0;
}

static bool take_range(const char **at, uint64_t *start, uint64_t *size)
{
    return packet_take_number(at, start) && packet_take(at, ",") && packet_take_number(at, size);
}

static void read_memory(struct server *server, const char *at)
{
    uint8_t bytes[PACKET_MAX_BYTES / 2];
    uint64_t address, size;

    if (!take_range(&at, &address, &size) || *at)
        return;
    size = copy_memory(server, address, bytes, MIN(size, sizeof(bytes)), false);
    reply(server, size ? "" : ERROR_ADDRESS);
    packet_add_hex(server->reply, bytes, size);
}

static void write_memory(struct server *server, const char *at)
{
    const char *end = server->reader.data + server->reader.size;
    uint8_t bytes[PACKET_MAX_BYTES];
    uint64_t address, size;

    if (!take_range(&at, &address, &size) || !packet_take(&at, ":") || size > sizeof(bytes))
        return;
    if (*server->reader.data == 'X' && size == (size_t)(end - at))
        memcpy(bytes, at, size);
    else if (*server->reader.data == 'X' || !packet_take_hex(&at, bytes, size) || at != end)
        return;
    reply(server, copy_memory(server, address, bytes, size, true) == size ? "OK" : ERROR_ADDRESS);
}

/* ---- Threads and queries ---- */

static void choose_thread(struct server *server, const char *at)
{
    bool is_for_resume = packet_take(&at, "c");
    int vcpu;

    if ((!is_for_resume && !packet_take(&at, "g")) || !take_thread(server, &at, &vcpu) || *at)
        return;
    if (is_for_resume)
        server->resumed_vcpu = vcpu;
    else if (vcpu != ALL_VCPUS)
        server->vcpu = (unsigned)vcpu;
    reply(server, "OK");
}

static void check_thread(struct server *server, const char *at)
{
    int vcpu;

    if (take_thread(server, &at, &vcpu) && vcpu != ALL_VCPUS && !*at)
        reply(server, "OK");
}

static void list_threads(struct server *server, const char *at)
{
    (void)at;
    reply(server, "m1");
    for (unsigned vcpu = 1; vcpu < server->info->vcpu_count; vcpu++)
        g_string_append_printf(server->reply, ",%x", vcpu + 1);
}

static void describe_thread(struct server *server, const char *at)
{
    static const char *const activities[] = {"", ", halted", ", waiting to be started"};
    struct text text = {0};
    int vcpu;

    if (!take_thread(server, &at, &vcpu) || vcpu == ALL_VCPUS)
        return;
    text_add(&text, "vCPU %d%s", vcpu, activities[server->info->vcpus[vcpu].activity]);
    packet_add_hex(g_string_truncate(server->reply, 0), text.chars, text.length);
}

static void name_thread(struct server *server, const char *at)
{
    (void)at;
    g_string_printf(server->reply, "QC%x", server->vcpu + 1);
}

static void repeat_stop(struct server *server, const char *at)
{
    (void)at;
    reply(server, server->stop_reply->str);
}

static void agree_on_features(struct server *server, const char *at)
{
    server->knows_stop_reasons = strstr(at, "swbreak+") && strstr(at, "hwbreak+");
    g_string_printf(server->reply,
                    "PacketSize=%x;QStartNoAckMode+;qXfer:features:read+;swbreak+;hwbreak+;"
                    "vContSupported+",
                    PACKET_MAX_BYTES);
}

static void end_acks(struct server *server, const char *at)
{
    (void)at;
    server->sends_no_acks = true;
    reply(server, "OK");
}

static void read_description(struct server *server, const char *at)
{
    const char *xml = register_set_description(server->register_set);
    uint64_t offset, size;

    if (!packet_take(&at, "target.xml:") || !take_range(&at, &offset, &size) ||
        offset > strlen(xml))
        return;
    size = strnlen(xml + offset, MIN(size, PACKET_MAX_BYTES / 2));
    reply(server, xml[offset + size] ? "m" : "l");
    g_string_append_len(server->reply, xml + offset, (gssize)size);
}

static void give_offsets(struct server *server, const char *at)
{
    (void)at;
    reply(server, "");
    if (server->text_address)
        g_string_printf(server->reply, "TextSeg=%lx", server->text_address);
}

static void run_monitor(struct server *server, const char *at)
{
    g_autofree char *command = g_malloc0(strlen(at) / 2 + 1);
    g_autoptr(GString) output = g_string_new("");

    if (!packet_take_hex(&at, command, strlen(at) / 2) || *at)
        return;
    server->ops->monitor(server, command, output);
    server_send_output(server, output->str);
    reply(server, "OK");
}

static void leave(struct server *server, const char *at)
{
    (void)at;
    server->state = *server->reader.data == 'D' ? SERVER_DETACHED : SERVER_KILLED;
    reply(server, "OK");
}

/*
 * A name that ends in $ must be all of the packet. Each has a fixed answer or a function, which
 * leaves the reply as it is if the packet is malformed.
 */
static const struct handler {
    const char *name;
    void (*answer)(struct server *server, const char *rest);
    const char *fixed;
} handlers[] = {
    {"?$", repeat_stop, NULL},
    {"c", resume_plainly, NULL},
    {"C", resume_plainly, NULL},
    {"D", leave, NULL},
    {"g", read_registers, NULL},
    {"G", write_registers, NULL},
    {"H", choose_thread, NULL},
    {"k$", leave, NULL},
    {"m", read_memory, NULL},
    {"M", write_memory, NULL},
    {"p", read_registers, NULL},
    {"P", write_registers, NULL},
    {"qAttached", NULL, "1"},
    {"qC$", name_thread, NULL},
    {"qfThreadInfo$", list_threads, NULL},
    {"qOffsets$", give_offsets, NULL},
    {"qRcmd,", run_monitor, NULL},
    {"qsThreadInfo$", NULL, "l"},
    {"qSupported", agree_on_features, NULL},
    {"qThreadExtraInfo,", describe_thread, NULL},
    {"qXfer:features:read:", read_description, NULL},
    {"QStartNoAckMode$", end_acks, NULL},
    {"s", resume_plainly, NULL},
    {"S", resume_plainly, NULL},
    {"T", check_thread, NULL},
    {"vCont?$", NULL, "vCont;c;C;s;S"},
    {"vCont;", resume_threads, NULL},
    {"vKill;", leave, NULL},
    {"X", write_memory, NULL},
    {"z", change_point, NULL},
    {"Z", change_point, NULL},
};

/* An empty reply says that we do not know the packet. */
static void answer(struct server *server)
{
    const char *data = server->reader.data;

    reply(server, "");
    for (const struct handler *it = handlers; it < handlers + ARRAY_SIZE(handlers); it++) {
        size_t length = strcspn(it->name, "$");

        if (strncmp(data, it->name, length) != 0 || (it->name[length] && data[length]))
            continue;
        reply(server, it->fixed ?: ERROR_INVALID);
        if (it->answer)
            it->answer(server, data + length);
        break;
    }
    if (server->state != SERVER_WAITING && *data != 'k')
        server_send_packet(server, server->reply);
}

void server_take(struct server *server, const void *bytes, size_t size)
{
    for (const uint8_t *at = bytes; size-- && !server_is_done(server); at++) {
        enum packet_event event = packet_read(&server->reader, *at);

        if (event == PACKET_NONE)
            continue;
        if (event == PACKET_INTERRUPT) {
            /* One that comes just after a stop counts for the next resume. */
            server->was_interrupted = true;
        } else if (event == PACKET_REPEAT) {
            if (!server->sends_no_acks)
                server->ops->send(server, server->last_sent->str, server->last_sent->len);
        } else if (!server->sends_no_acks) {
            server->ops->send(server, event == PACKET_DAMAGED ? "-" : "+", 1);
        }
        /* In all-stop mode, gdb has nothing to ask while the VM runs. */
        if (server->state == SERVER_STOPPED && event == PACKET_WHOLE)
            answer(server);
        else if (server->state == SERVER_STOPPED && event == PACKET_TOO_LONG)
            server_send_packet(server, g_string_assign(server->reply, ERROR_INVALID));
    }
}

void server_open(struct server *server)
{
    server->info = tally_debug_info(server->debugger);
    server->register_set = register_set_create(server->arch);
    server->reply = g_string_new("");
    server->last_sent = g_string_new("");
    server->stop_reply = g_string_new("");
    server->resumed_vcpu = ALL_VCPUS;
    stops_note_first(server);
}

void server_close(struct server *server)
{
    register_set_free(server->register_set);
    g_string_free(server->reply, true);
    g_string_free(server->last_sent, true);
    g_string_free(server->stop_reply, true);
}
