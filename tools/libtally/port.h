/* The ways to reach a machine. Any thread may call these. What fails sets the error. */
#pragma once

#include <sys/types.h>
#include <sys/un.h>

#include "errors.h"

#define PORT_DEFAULT_BAUD  115200U
#define PORT_BITS_PER_BYTE 10 /* with the start and stop bits */

/* The process behind an exec: port. */
struct port_command {
    pid_t pid; /* 0 if there is none */
    int file;  /* our own copy of the port's descriptor */
};

struct port {
    const char *name, *place; /* the second is what follows the first's prefix */
    unsigned baud;
    bool (*gives_up)(void *context); /* asked while a command connects; it may be NULL */
    void *context;
    struct port_command command; /* that opening it has started, even if that has failed */
};

/* Each returns a descriptor that does not block, or -1. */
int port_open_tty(struct port *port);
int port_open_tcp(struct port *port);
int port_open_udp(struct port *port);
int port_open_unix(struct port *port);
/* port_command.c. It returns once the command reads its input, or has ended. */
int port_open_command(struct port *port);

/* Gives a socket room for several tools' bursts. */
void port_widen(int file);

/* Lets the command close its own connection, and insists only if it does not. It keeps the error.
 */
void port_end_command(const struct port_command *command);

/* Takes unix:PATH. */
MUST_CHECK bool port_unix_address(const char *name, struct sockaddr_un *address);

/* Returns a listening socket that only this user can reach, or -1. */
int port_listen(const struct sockaddr_un *address);
