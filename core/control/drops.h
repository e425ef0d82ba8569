/* The counts that call_drops.c gives to tools. Only the link's core touches them, as its own work.
 */
#pragma once

#include "tally/drops.h"

#define MACHINE_DROP_KINDS TALLY_DROP_CONSOLE_BYTES

struct vm;

/* Since the machine was booted. Whoever drops something adds to it. */
extern uint64_t machine_drops[MACHINE_DROP_KINDS];

/* supervisor.c: since the VM's last start. */
uint64_t supervisor_skipped_reports(const struct vm *vm);
