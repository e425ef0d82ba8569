/* From the firmware's hands to running guests. */
#pragma once

#include "boot/machine.h"

NORETURN void hypervisor_start(const struct machine *machine);

/* Describes the machine, once every core is ready. */
void banner_send(const struct machine *machine);
