/* An empty guest, with which each core measures what an entry and an exit add to GUEST. */
#pragma once

#include "core/core.h"

/* Before the core's other vCPUs are created. False if memory has run out. */
MUST_CHECK bool probe_create(struct core *core);

/* On that core, before any guest has run. It also finds out whether gating works. */
void probe_start(struct core *core);

/* On that core: fills in the overheads of its plan. All that it does is SELF. */
void probe_calibrate(struct core *core);
