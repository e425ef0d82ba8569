#include "rpc.h"

#include <errno.h>
#include <poll.h>
#include <string.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <unistd.h>

#include "clock.h"
#include "protocol1.h"
#include "relay.h"

#define LEASE_MS       (10 * SECOND_MS)
#define CHECK_AFTER_MS 2500 /* of waiting, that the link still works */
#define MAX_NAME_BYTES 63
#define READ_BYTES     (32 * KIB)

/* How long a request may go unanswered. */
#define EMULATED_PATIENCE_MS (90 * SECOND_MS)
#define COMMAND_PATIENCE_MS  (15 * SECOND_MS) /* for the first, as with `ssh HOST ipmitool ...` */
#define BYE_PATIENCE_MS      SECOND_MS

#define EMULATED_KVM_BAUD 600

static bool rpc_break(struct rpc *rpc, enum tally_error_code code, const char *format, ...)
    PRINTF(3);

/* Only the first cause counts. */
static bool rpc_break(struct rpc *rpc, enum tally_error_code code, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    if (!rpc->breakage.length) {
        rpc->breakage_code = code;
        text_add_list(&rpc->breakage, format, arguments);
    }
    va_end(arguments);
    return tally_fail(rpc->breakage_code, "%s", rpc->breakage.chars);
}

static ssize_t pass_text(void *context, const char *bytes, size_t size)
{
    const struct rpc *rpc = context;

    if (rpc->options.on_text)
        rpc->options.on_text(rpc->options.context, bytes, size);
    return (ssize_t)size;
}

static void take_text(struct rpc *rpc, uint8_t byte)
{
    const char *line = console_take(&rpc->console, (char)byte);
    enum tally_line_kind kind;

    rpc->heard_text = true;
    if (!line)
        return;
    fflush(rpc->console.out);
    kind = console_state_update(&rpc->state, line);
    if (kind == TALLY_LINE_ERROR || kind == TALLY_LINE_FATAL || kind == TALLY_LINE_PANIC)
        text_fail(&rpc->last_words, "%s", line + strlen(TALLY_LINE_PREFIX));
    rpc->saw_vm_stop |= kind == TALLY_LINE_VM_STOPPED;
    if (*line)
        text_fail(&rpc->last_line, "%s", line);
    if (rpc->service)
        rpc->service->take_line(rpc->service, line);
    if (rpc->options.on_line)
        rpc->options.on_line(rpc->options.context, line);
}

/* On kvm-intel and kvm-amd each byte is an exit to an emulated QEMU, whatever the UART's rate. */
static unsigned real_baud(const struct rpc *rpc)
{
    return strncmp(rpc->lab.chars, "kvm-", strlen("kvm-")) == 0 ? EMULATED_KVM_BAUD
                                                                : rpc->options.baud;
}

static void take_frame(struct rpc *rpc, struct transfer *transfer, bool whole)
{
    struct blob payload = {rpc->decoder.payload, rpc->decoder.size};
    struct message reply;

    if (!whole) {
        transfer_note_damage(transfer, clock_ms());
    } else if (payload.size && payload.data[0] == RECEIPT_VERSION) {
        text_clear(&rpc->lab);
        text_add(&rpc->lab, "%.*s", (int)payload.size - 1, (const char *)payload.data + 1);
        transfer->patience_ms = EMULATED_PATIENCE_MS;
        transfer->baud = real_baud(rpc);
    } else if (message_decode(&reply, payload)) {
        transfer_take(transfer, &reply, clock_ms());
    }
}

static bool is_notice(const struct rpc *rpc)
{
    struct message reply;

    return rpc->service &&
           message_decode(&reply, (struct blob){rpc->decoder.payload, rpc->decoder.size}) &&
           reply.number == TALLY_REPLY && reply.session == rpc->session &&
           reply.status == TALLY_NOTICE;
}

static bool explain_end(struct rpc *rpc)
{
    if (rpc->last_words.length)
        return rpc_break(rpc, TALLY_ERROR_HYPERVISOR, "%s", rpc->last_words.chars);
    if (rpc->explain_end && !rpc->breakage.length)
        return rpc_break(rpc, TALLY_ERROR_LINK, "%s", rpc->explain_end(rpc->options.context).chars);
    if (!rpc->answered_at && rpc->last_line.length)
        return rpc_break(rpc, TALLY_ERROR_LINK, "%s closed after saying: %s", rpc->port.chars,
                         rpc->last_line.chars);
    return rpc_break(rpc, TALLY_ERROR_LINK, "the link to %s was closed or unplugged",
                     rpc->port.chars);
}

/* The time that callbacks take does not count against a reply. */
static bool receive(struct rpc *rpc)
{
    uint8_t bytes[READ_BYTES];
    ssize_t size = read(rpc->file, bytes, sizeof(bytes));
    bool ended = size == 0 || (size < 0 && errno != EAGAIN);
    uint64_t began_at = clock_ms();

    for (ssize_t i = 0; i < size; i++) {
        enum frame_result result = frame_decode(&rpc->decoder, bytes[i]);

        if (result == FRAME_TEXT)
            take_text(rpc, bytes[i]);
        else if (result == FRAME_COMPLETE && is_notice(rpc))
            rpc->service->is_due = true;
        else if (result != FRAME_PARTIAL && rpc->transfer && !rpc->transfer->is_done)
            take_frame(rpc, rpc->transfer, result == FRAME_COMPLETE);
    }
    fflush(rpc->console.out);
    if (rpc->transfer && rpc->transfer->progress_at <= began_at)
        rpc->transfer->progress_at += clock_ms() - began_at;
    else if (rpc->transfer)
        rpc->transfer->progress_at = clock_ms();
    return !ended || explain_end(rpc);
}

/* If the hub is so far behind that the socket is full, the frame is lost and will be repeated. */
static void send_request(void *context, const struct message *request)
{
    const struct rpc *rpc = context;
    uint8_t bytes[TALLY_MAX_REPLY_BYTES];
    char chars[FRAME_CHARS(TALLY_MAX_REPLY_BYTES)];
    struct blob payload = message_encode(request, bytes);

    send(rpc->file, chars, frame_encode(payload.data, payload.size, chars), MSG_NOSIGNAL);
}

static bool explain_silence(struct rpc *rpc, const struct transfer *transfer)
{
    if (rpc->last_words.length)
        return rpc_break(rpc, TALLY_ERROR_HYPERVISOR, "%s", rpc->last_words.chars);
    if (transfer->is_noisy)
        return rpc_break(rpc, TALLY_ERROR_LINK,
                         "the link to %s is too noisy: no answer came through whole",
                         rpc->port.chars);
    if (rpc->answered_at)
        return rpc_break(rpc, TALLY_ERROR_LINK, "%s has stopped answering", rpc->port.chars);
    if (rpc->link.is_remote)
        return rpc_break(rpc, TALLY_ERROR_LINK,
                         "no answer from %s: check that Tallyvisor runs there, and that the key is "
                         "its link_key",
                         rpc->port.chars);
    return rpc_break(rpc, TALLY_ERROR_LINK,
                     "no answer from %s: check the cable, the baud rate and that Tallyvisor runs",
                     rpc->port.chars);
}

static struct transfer transfer_of(struct rpc *rpc, uint64_t number, struct blob arguments)
{
    return (struct transfer){
        .request = {rpc->version, number, rpc->session, number == TALLY_BYE ? 0 : ++rpc->sequence,
                    .rest = arguments},
        .is_storing =
            arguments.size > (rpc->store_window ? TALLY_MAX_PIECE_BYTES : REQUEST_ARGUMENT_BYTES),
        .window_pieces = TALLY_WINDOW_PIECES,
        .piece_limit = rpc->piece_limit,
        .baud = real_baud(rpc),
        .store_window = rpc->store_window,
        .round_trip_ms = rpc->round_trip_ms,
        .is_emulated = rpc->lab.length,
        .result = rpc->result,
        .send = send_request,
        .context = rpc};
}

/* Returns whether an answer has come, of whatever kind. */
static bool complete(struct rpc *rpc, struct transfer *transfer)
{
    uint64_t began_at = clock_ms();
    bool works = true;

    if (rpc->breakage.length)
        return explain_end(rpc);
    rpc->transfer = transfer;
    transfer_start(transfer, clock_ms());
    if (rpc->has_command && !rpc->answered_at)
        transfer->patience_ms = COMMAND_PATIENCE_MS;
    while (works && !transfer->is_done) {
        struct pollfd waiting = {.fd = rpc->file, .events = POLLIN};
        uint64_t deadline =
            transfer->progress_at + (transfer->request.number == TALLY_BYE ? BYE_PATIENCE_MS
                                     : rpc->last_words.length              ? SILENT_PATIENCE_MS
                                                                           : transfer->patience_ms);

        if (clock_ms() >= deadline) {
            works = explain_silence(rpc, transfer);
            break;
        }
        if (clock_ms() >= transfer->resend_at)
            transfer_resend(transfer, clock_ms());
        poll(&waiting, 1, clock_ms_until(MIN(deadline, transfer->resend_at)));
        works = receive(rpc);
    }
    rpc->transfer = NULL;
    rpc->piece_limit = transfer->piece_limit;
    rpc->store_window = transfer->store_window;
    if (works) {
        uint64_t now = clock_ms();

        if (!rpc->answered_at || now - began_at < rpc->round_trip_ms)
            rpc->round_trip_ms = now - began_at;
        rpc->answered_at = now;
        text_clear(&rpc->last_words);
    }
    return works;
}

static bool fail_as_refused(struct rpc *rpc, struct wire_reader *result)
{
    struct wire_error *error = &rpc->error;

    if (rpc->version == TALLY_WIRE_VERSION)
        *error = protocol1_read_error((const char *)result->bytes);
    else
        WIRE_GET(result, error, error);
    if (!rpc_check_result(!result->overrun))
        return false;
    /* A newer hypervisor may have codes that we do not know. */
    if (error->code > UINT8_MAX ||
        tally_error_status((enum tally_error_code)error->code) != TALLY_BAD_INPUT)
        error->code = TALLY_ERROR_REFUSED;
    if (error->event)
        return tally_fail((enum tally_error_code)error->code, "event %lu %s", error->event,
                          error->message.chars);
    return tally_fail((enum tally_error_code)error->code, "%s", error->message.chars);
}

/* Leaves the result's bytes in `rpc`, and the reply's header in `reply`. */
static bool exchange(struct rpc *rpc, const struct operation *operation, const void *request,
                     struct message *reply)
{
    struct wire_writer out = {rpc->arguments, sizeof(rpc->arguments), 0, false};
    struct transfer transfer;

    wire_encode(&out, operation->request, request);
    if (out.overrun)
        return tally_fail(TALLY_ERROR_LIMIT, "a request has room for only %zu bytes", out.capacity);
    transfer = transfer_of(rpc, operation->number, (struct blob){out.bytes, out.size});
    if (rpc->version == TALLY_WIRE_VERSION &&
        !protocol1_adapt_request(&transfer, operation, request, &out))
        return false;
    if (!complete(rpc, &transfer))
        return false;
    *reply = transfer.reply;
    return true;
}

bool rpc_call(struct rpc *rpc, unsigned number, const void *request, void *result)
{
    const struct operation *operation = operation_find(number);
    struct message reply = {0};
    struct wire_reader in;

    rpc->error = (struct wire_error){0};
    if (!exchange(rpc, operation, request, &reply))
        return false;
    if (reply.status == TALLY_OTHER_VERSION && reply.version == TALLY_WIRE_VERSION &&
        number == OP_hello) {
        rpc->version = TALLY_WIRE_VERSION;
        if (!exchange(rpc, operation, request, &reply))
            return false;
    }
    if (reply.status == TALLY_NO_SESSION)
        return rpc_break(rpc, TALLY_ERROR_SESSION_LOST,
                         "the counts are lost: the target was reset, or did not hear from "
                         "this tool for too long");
    if (reply.status > TALLY_REFUSED)
        return rpc_break(rpc, TALLY_ERROR_PROTOCOL,
                         "the target speaks version %lu of the protocol, and this tool %lu",
                         reply.version, rpc->version);
    rpc->result[reply.total] = '\0';
    in = (struct wire_reader){rpc->result, reply.total, 0, false};
    if (reply.status == TALLY_REFUSED)
        return fail_as_refused(rpc, &in);
    wire_decode(&in, operation->result, result);
    return rpc_check_result(!in.overrun);
}

bool rpc_hello(struct rpc *rpc, struct wire_hello_result *result)
{
    struct text name = wire_text(rpc->options.name);

    while (!rpc->session)
        if (getrandom(&rpc->session, sizeof(rpc->session), 0) < 0)
            return error_from_errno("pick a session number");
    if (!rpc->options.name)
        text_add(&name, "%s (pid %d)", program_invocation_short_name, getpid());
    name.chars[MAX_NAME_BYTES] = '\0';
    if (!RPC_CALL(rpc, hello, result, .lease_ms = LEASE_MS, .name = name))
        return false;
    rpc->store_window = result->store_window;
    return true;
}

/* If it is lost, the lease ends the session. So it leaves no error behind. */
void rpc_bye(struct rpc *rpc)
{
    struct error earlier = error_save();
    struct transfer bye = transfer_of(rpc, TALLY_BYE, (struct blob){0});

    if (rpc->session)
        complete(rpc, &bye);
    rpc->session = 0;
    error_restore(&earlier);
}

/* A machine that was booted here shows its end by itself, and is spared the exits. */
static uint64_t next_check(const struct rpc *rpc)
{
    if (!rpc->session)
        return NEVER;
    if (rpc->last_words.length)
        return 0;
    return rpc->emulated ? NEVER : rpc->answered_at + CHECK_AFTER_MS;
}

enum tally_wake rpc_wait(struct rpc *rpc, int file, uint64_t until)
{
    struct rpc_service *service = rpc->service;

    rpc->heard_text = false;
    do {
        struct pollfd files[] = {{.fd = rpc->file, .events = POLLIN},
                                 {.fd = file, .events = POLLIN},
                                 {.fd = service ? service->file : -1, .events = POLLIN}};
        uint64_t wake_at = service && service->is_due ? 0 : MIN(until, next_check(rpc));

        if (rpc->breakage.length && !explain_end(rpc))
            return TALLY_WAKE_FAILED;
        if (poll(files, ARRAY_SIZE(files), clock_ms_until(wake_at)) < 0)
            return TALLY_WAKE_SIGNAL;
        if (files[0].revents && !receive(rpc))
            return TALLY_WAKE_FAILED;
        if (service && (service->is_due || files[2].revents) &&
            !service->serve(service, files[2].revents))
            return TALLY_WAKE_FAILED;
        if (clock_ms() >= next_check(rpc) && !RPC_CALL(rpc, status, NULL))
            return TALLY_WAKE_FAILED;
        if (files[1].revents)
            return TALLY_WAKE_FILE;
    } while (!rpc->heard_text && clock_ms() < until);
    return rpc->heard_text ? TALLY_WAKE_TEXT : TALLY_WAKE_TIME;
}

bool rpc_open(struct rpc *rpc)
{
    struct hub_options hub = {&rpc->link, &rpc->file, rpc->options.listen,
                              rpc->emulated ? rpc->port.chars : NULL, rpc->options.baud};

    rpc->version = TALLY_WIRE_VERSION_2;
    rpc->piece_limit = TALLY_MAX_PIECE_BYTES;
    rpc->console.has_spoken = !rpc->emulated;
    rpc->console.out = fopencookie(rpc, "w", (cookie_io_functions_t){.write = pass_text});
    if (!rpc->console.out)
        return error_from_errno("allocate memory");
    rpc->hub = hub_start(&hub);
    return rpc->hub;
}

void rpc_close(struct rpc *rpc)
{
    rpc_bye(rpc);
    if (rpc->service)
        rpc->service->release(rpc->service);
    if (rpc->hub)
        hub_stop(rpc->hub);
    if (rpc->console.out)
        fclose(rpc->console.out);
    if (rpc->file >= 0)
        close(rpc->file);
}
