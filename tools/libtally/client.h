/* What lies behind tally.h's machine. Any message can be sent with link_call(&tally->link, ...). */
#pragma once

#include "description.h"
#include "link.h"
#include "machine.h"

struct tally {
    struct link link;
    struct description description;
    pid_t command;               /* of an exec: port, or 0 */
    bool held_back[MAX_VMS];     /* until tally_start_vms() */
    struct machine *own_machine; /* if it ends with tally_close() */
};

/* Sets failure_last() if it returns NULL. The link has no file yet. */
struct tally *client_create(const struct tally_options *options, const char *port);

/* Opens the session on an open link, and learns about the machine. */
MUST_CHECK bool client_greet(struct tally *tally);

/* tally_boot() for a machine that has been set up. The caller closes it after tally_close(). */
struct tally *client_boot(struct machine *machine, const struct plan *plan,
                          const struct tally_options *options);
