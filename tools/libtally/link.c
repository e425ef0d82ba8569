#include "link.h"

#include <string.h>

#include "link_key.h"
#include "port.h"

/* The last takes whatever is left. */
static const struct link_type {
    const char *prefix;
    int (*open)(struct port *port);
    const struct link_ops *ops;
} types[] = {
    {"udp:", port_open_udp, &udp_link_ops},      {"tcp:", port_open_tcp, &serial_link_ops},
    {"unix:", port_open_unix, &serial_link_ops}, {"exec:", port_open_command, &serial_link_ops},
    {"", port_open_tty, &serial_link_ops},
};

int link_open(struct port *port, const char *key, struct link_setup *setup)
{
    const struct link_type *type = types;
    const char *name = port->name;

    while (strncasecmp(name, type->prefix, strlen(type->prefix)) != 0)
        type++;
    setup->ops = type->ops;
    setup->is_remote = type->ops == &udp_link_ops;
    if (key && !setup->is_remote) {
        tally_fail(TALLY_ERROR_INVALID, "a key is only for a port such as udp:HOST, not %s", name);
        return -1;
    }
    if (setup->is_remote && !link_key_read(key, setup->key))
        return -1;
    port->place = name + strlen(type->prefix);
    return type->open(port);
}
