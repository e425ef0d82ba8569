/* The host's NMIs: counter overflows, and whatever else the machine sends. None reaches a guest. */
#pragma once

#include "core/core.h"

/* For VECTOR_NMI and VECTOR_NMI_DRILL. */
void nmi_handle(struct trap_frame *frame);

/* At start-up, while no counter is in use: finds out whether an overflow interrupts. */
void nmi_test(struct core *core);

/* After the counters have been given out: measures what of an NMI its own readings miss. */
void nmi_calibrate(struct core *core);
