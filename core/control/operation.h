/*
 * What the operations of tally/schema.def are written with. They run one at a time on the link's
 * core, as its own work, so nothing here is locked.
 */
#pragma once

#include "core/control/control.h"
#include "core/control/session.h"
#include "tally/error.h"

struct call {
    struct session *session;  /* NULL for someone at the console */
    struct vm *vm;            /* that the request's VM, VMS or ANY_VM names */
    struct wire_writer store; /* for the lists and bytes that the result points to */
    struct wire_error error;
    uint64_t needed_bytes; /* with NO_MEMORY: how much must be free, if that is known */
};

/*
 * This begins the definition of an operation, which gets a zeroed result and returns true, or
 * call_fail(). What a command says with serial_say() is its result. One that fails with NO_MEMORY
 * is tried again as long as unused files can be freed.
 */
#define MAYBE_UNUSED __attribute__((unused))
#define DEFINE_OPERATION(name)                                                                     \
    bool op_##name(struct call *call MAYBE_UNUSED,                                                 \
                   const struct wire_##name##_request *request MAYBE_UNUSED,                       \
                   struct wire_##name##_result *result MAYBE_UNUSED)

#define OPERATION(number, name, in, out) DEFINE_OPERATION(name);
#include "core/lib/schema_expand.h"

union request {
#define OPERATION(number, name, in, out) struct wire_##name##_request name;
#include "core/lib/schema_expand.h"
};

/* Both leave any error in the call. The first is for a tool, the second for a typed command. */
void operation_serve(struct call *call, const struct operation *operation, struct blob arguments,
                     struct wire_writer *out);
bool operation_run_command(struct call *call, const struct operation *operation,
                           const union request *request);

/* Returns false. */
bool call_fail(struct call *call, enum tally_error_code code, const char *format, ...) PRINTF(3);

/* An empty list chooses all. */
MUST_CHECK bool call_choose_cores(struct call *call, const struct wire_cores *cores,
                                  bool chosen[MAX_CORES]);

/* The first fills in a script and checks it, or zeroes it. The second makes one in its VM's place.
 */
struct script;
MUST_CHECK bool call_copy_script(struct call *call, const struct wire_script *given,
                                 struct script *script);
MUST_CHECK bool call_take_script(struct call *call, const struct wire_script *given,
                                 struct script *scripts[MAX_VMS]);

/* NULL if there is none. */
struct vm *vm_named(const char *name);

/*
 * A session is told only of the VMs that its last HELLO listed, so that its tool can name every
 * one. The first brings that list up to date. The second gives the VM in a place of it, or NULL if
 * that has been destroyed, and the third a bit for each place whose VM has come or gone since.
 */
void session_update_vms(struct session *session);
struct vm *session_vm(const struct session *session, uint64_t index);
uint64_t session_changed_vms(const struct session *session);
void sessions_note_vm(unsigned index); /* after a VM has come to that place, or gone from it */

/* Something that a session holds, such as a counter set. It is closed with the session. */
struct handle {
    const struct handle_type *type; /* NULL if this one is free */
    const struct session *session;
    struct vm *vm; /* that cannot be destroyed meanwhile, or NULL */
    void *object;  /* zeroed at first */
};

struct handle_type {
    const char *name;
    unsigned limit;
    size_t object_bytes;
    void (*release)(const struct handle *handle);
};

/* The first two give NULL after call_fail(). */
struct handle *handle_open(struct call *call, const struct handle_type *type, uint64_t *number);
struct handle *handle_get(struct call *call, const struct handle_type *type, uint64_t number);
struct handle *handle_find(const struct handle_type *type,
                           const struct vm *vm);       /* NULL: any type */
bool handles_of_others(const struct session *session); /* whether there are any */
void handle_close(struct handle *handle);
void handles_close_all(const struct session *session); /* and abandons its temporary VMs */

#define MAX_OPEN_FILES (MAX_VM_FILES + 3 * TALLY_MAX_SESSIONS)

/* The bytes behind a file's handle, once they have all arrived. */
MUST_CHECK bool file_get(struct call *call, uint64_t number, struct blob *bytes);

/* Initializes a pair of struct event_needs from a request that adds an event. */
/* clang-format off */
#define EVENT_NEEDS(request) \
    {{(request)->extra, (request)->counters}, \
     {(request)->efficient_extra, (request)->efficient_counters}}
/* clang-format on */
