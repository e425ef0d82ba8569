/* Included before the hypervisor's core, so that one thread can play its cores and counters. */
#pragma once

#include "../unit/trace_test.h"

#define __builtin_ia32_rdpmc(index)                                                                \
    (test_tsc + (index)) /* NOLINT(*-reserved-identifier,cert-dcl*) */
