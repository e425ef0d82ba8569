/* The gdb server's two ends: packets to gdb, and calls of the machine. For tally's main thread. */
#pragma once

#include "server.h"

void server_send_packet(struct server *server, const GString *data);

/* gdb takes it only while it waits for a stop, or for the end of a `monitor` command. */
void server_send_output(struct server *server, const char *text);

/*
 * Takes and returns the result of a call of the machine. A refusal is only an error for gdb, but
 * without the machine there is no going on.
 */
bool server_check(struct server *server, bool worked);

/* They are read once for each stop. NULL if they cannot be. */
const struct tally_registers *server_registers(struct server *server, unsigned vcpu);
