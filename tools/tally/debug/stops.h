/*
 * Follows the VM from stop to stop, and tells gdb of one vCPU's at a time. server_poll() is here
 * too. For tally's main thread.
 */
#pragma once

#include "server.h"

/* Makes the stop reply for the state in which gdb finds the VM. */
void stops_note_first(struct server *server);

/* Lets the VM run, or else replies with a stop that gdb has yet to hear of. */
void stops_resume(struct server *server, const enum tally_vcpu_action *actions);
