/*
 * A session with the hypervisor: calls of tally/schema.def's operations, and the console's text
 * between them. One thread at a time may use it. What fails here sets the error.
 */
#pragma once

#include "console.h"
#include "console_state.h"
#include "core/lib/schema.h"
#include "hub.h"
#include "tally/tally.h"

/* Work that the hypervisor asks for by a notice. rpc_wait() does it, and rpc_close() ends it. */
struct rpc_service {
    bool (*serve)(struct rpc_service *service, bool file_is_ready);
    void (*take_line)(struct rpc_service *service, const char *line);
    void (*release)(struct rpc_service *service);
    int file; /* that it waits for too, or -1 */
    bool is_due;
};

/* Set the first group and zero the rest. */
struct rpc {
    int file;                                  /* ours from rpc_open() on, even if that fails */
    struct link_setup link;                    /* the same for its adapter */
    bool emulated;                             /* and booted here */
    bool has_command;                          /* which may take its time to connect */
    struct text (*explain_end)(void *context); /* of an emulator, with the options' context */
    struct tally_options options;
    struct text port; /* or the lab machine's name */

    struct hub *hub;
    struct rpc_service *service;
    struct frame_decoder decoder;
    struct console console;
    struct tally_console_state state;
    struct text lab; /* the machine's name, if a hub has given one */
    struct text last_line;
    struct text last_words; /* a line that says that the hypervisor has died, until it answers */
    bool heard_text, saw_vm_stop;
    struct text breakage; /* why no call can work any more, if that is so */
    enum tally_error_code breakage_code;

    uint32_t session; /* 0 if there is none */
    uint64_t version, sequence, piece_limit, store_window, round_trip_ms, answered_at;
    struct transfer *transfer; /* that is under way */
    struct wire_error error;   /* of the last call; zeroed unless the hypervisor refused it */
    uint8_t arguments[TALLY_MAX_ARGUMENT_BYTES], result[TALLY_MAX_RESULT_BYTES + 1];
};

MUST_CHECK bool rpc_open(struct rpc *rpc);
void rpc_close(struct rpc *rpc);

/* Opens the session if need be, in the newest version that both ends speak. */
MUST_CHECK bool rpc_hello(struct rpc *rpc, struct wire_hello_result *result);

/* Ends the session, and leaves the link open. */
void rpc_bye(struct rpc *rpc);

/* `result` may be NULL. Its lists and bytes last until the next call, and a NUL follows a REST. */
MUST_CHECK bool rpc_call(struct rpc *rpc, unsigned number, const void *request, void *result);

/* The same by the operation's name, with the request's initialisers after the result. */
#define RPC_CALL(rpc, name, result, ...)                                                           \
    rpc_call(rpc, OP_##name, &(struct wire_##name##_request){__VA_ARGS__},                         \
             (struct wire_##name##_result *){result})

/* For a result that has been decoded, but may hold something impossible. */
static inline bool rpc_check_result(bool is_sound)
{
    return is_sound || tally_fail(TALLY_ERROR_PROTOCOL, "the target's answer is malformed");
}

/* As tally_wait(), until clock_ms() reaches `until`. */
enum tally_wake rpc_wait(struct rpc *rpc, int file, uint64_t until);
