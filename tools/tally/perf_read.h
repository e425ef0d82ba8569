/* Reads back the perf.data files that tally record writes, with names for their addresses. */
#pragma once

#include "libtally/failure.h"

#define PERF_FILE_MAGIC "PERFILE2"

/* The strings last until perf_read() returns. They are the user's text, and may hold anything. */
struct named_sample {
    const char *event, *command; /* the second is the VM's name, or "tallyvisor" */
    bool in_host;
    unsigned core;
    uint64_t time_ns, period;
    unsigned depth;            /* at least 1 */
    const char *const *frames; /* innermost first; "[unknown]" where there is no name */
};

/* Passes on each sample, and counts those that were lost. It refuses what another tool wrote. */
MUST_CHECK bool perf_read(const char *path, void (*take)(void *, const struct named_sample *),
                          void *context, uint64_t *lost, struct failure *failure);
