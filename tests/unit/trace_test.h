/* Included before the code under test, so that one thread can play two cores and their clock. */
#pragma once

#include "work_test.h"

extern uint64_t test_tsc;

/* Lets the other core do its work. */
void test_pause(void);

#undef spin_pause
#define spin_pause() test_pause()
#define tsc_read()   test_tsc
