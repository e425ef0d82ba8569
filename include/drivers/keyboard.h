/* A PS/2 keyboard with the US layout, polled: the console's input where there is no UART. */
#pragma once

#include "core/lib/base.h"

/* Does nothing if there is no controller. Needs the clock. */
void keyboard_open(void);

/* What a terminal would send for the next key, or -1. */
int keyboard_receive(void);
