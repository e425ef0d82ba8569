/*
 * A link moves frames and console text between the hub and a machine; nothing above it knows how. A
 * new one is a file that defines its operations, and a line in link.c's table. Once the hub has a
 * link, only the hub's thread touches it.
 */
#pragma once

#include "channel.h"
#include "link_setup.h"
#include "port.h"

struct link_receiver {
    void (*take_frame)(void *context, struct blob payload);
    void (*take_damage)(void *context); /* a frame has come, but not whole */
    void (*take_text)(void *context, const uint8_t *bytes, size_t size);
    void *context;
};

struct link {
    const struct link_ops *ops;
    struct channel channel; /* closed if it has only datagrams */
    int datagrams;          /* a socket, or -1 */
    unsigned baud;
    const char *lab; /* the name of a lab machine that is about to boot, or NULL */

    /* The serial link's. */
    size_t prefix_seen;   /* of the hypervisor's first line */
    uint64_t awake_until; /* by clock_ms() */

    struct ethernet *ethernet;
    size_t unsent_text; /* that waits there, and not in the channel */
};

struct link_ops {
    /* Either may drop what it cannot send. */
    void (*send_frame)(struct link *link, struct blob payload, uint64_t now);
    void (*send_text)(struct link *link, const uint8_t *bytes, size_t size);

    /* Takes what one read of the channel has brought. */
    void (*receive)(struct link *link, const uint8_t *bytes, size_t size,
                    const struct link_receiver *receiver);

    /* The rest are NULL in a link without datagrams. close() follows even a failed open(). */
    bool (*open)(struct link *link, struct link_setup *setup);
    void (*receive_datagrams)(struct link *link, const struct link_receiver *receiver,
                              uint64_t now);
    uint64_t (*keep_time)(struct link *link, uint64_t now); /* returns when to be called again */
    void (*close)(struct link *link);
};

/* The last is for a lab machine with both a serial port and an adapter. */
extern const struct link_ops serial_link_ops, udp_link_ops, lab_link_ops;

static inline bool link_has_ended(const struct link *link)
{
    return link->channel.file < 0 && link->ops != &udp_link_ops;
}

/*
 * Opens a port, by the prefix of its name. Returns a descriptor that does not block, or -1 with an
 * error. `key` is as for tally_connect_with_key(). It fills in the port's `place` and `command`.
 */
int link_open(struct port *port, const char *key, struct link_setup *setup);
