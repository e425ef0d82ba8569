/* What lies behind tally.h's machine. One thread at a time may use it. */
#pragma once

#include "description.h"
#include "port.h"
#include "rpc.h"

struct tally {
    struct rpc rpc;
    struct description description;
    const char *output; /* of the last operation on a VM */
    struct text kept_output;
    struct port_command command;   /* of an exec: port */
    bool held_back[MAX_VMS];       /* until tally_start_vms() */
    void (*on_close)(void *owner); /* ends a machine that tally_boot() has made */
    void *owner;
};

/* Sets the error if it returns NULL. It has no file yet. */
struct tally *client_create(const struct tally_options *options, const char *port);

/* Opens the session on an open link, and learns about the machine. */
MUST_CHECK bool client_greet(struct tally *tally);
