/* What a machine's cores share. As with all of libtally, one thread at a time may use a machine. */
#pragma once

#include <stdbool.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

enum tally_level {
    TALLY_LEVEL_PHYSICAL_CORE,
    TALLY_LEVEL_SECOND_CACHE, /* which Linux calls a cluster */
    TALLY_LEVEL_LAST_CACHE,
    TALLY_LEVEL_DIE,
    TALLY_LEVEL_SOCKET,
    TALLY_LEVEL_NODE,
    TALLY_LEVEL_COUNT
};

struct tally;

/*
 * Gives each of tally_info's cores a number, so that cores with equal numbers share that level. A
 * node has the hypervisor's number, and the others count from 0 in the order of their first cores.
 * It fails with UNSUPPORTED if the hypervisor is too old.
 */
bool tally_read_topology(struct tally *tally, enum tally_level level, unsigned *numbers);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
