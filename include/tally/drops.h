/*
 * What a machine has had to drop, for lack of room or time. See docs/fleets.md. As with all of
 * libtally, one thread at a time may use a machine.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

/* These are the numbers on the wire, so new ones go at the end. */
#define TALLY_DROPS(X)                                                                             \
    /* Of the machine, since it was booted. */                                                     \
    X(OUTPUT_BYTES)   /* that the serial line's queue had no room for */                           \
    X(INPUT_BYTES)    /* typed to a guest that did not read them */                                \
    X(INPUT_OVERRUNS) /* times that typing came too fast for the UART */                           \
    X(RECORDS)        /* samples and trace records, of the streams that have been closed */        \
    X(PROBE_LINES)    /* of the probes that have been closed, as the next */                       \
    X(PROBE_UPDATES)  /* for which a map had no room */                                            \
    /* Of a VM, since its last start. */                                                           \
    X(CONSOLE_BYTES)                                                                               \
    X(REPORTS)                                                                                     \
    /* Frames of a VM that is on a network. docs/network.md explains the causes. */                \
    X(TX_FULL)                                                                                     \
    X(TX_LENGTH)                                                                                   \
    X(RX_FULL)                                                                                     \
    X(RX_LENGTH)                                                                                   \
    X(RX_STALE)

#define TALLY_DROP_ENUMERATOR(name) TALLY_DROP_##name,
enum tally_drop_kind {
    TALLY_DROPS(TALLY_DROP_ENUMERATOR) TALLY_DROP_KINDS
};

struct tally;

struct tally_drop {
    enum tally_drop_kind kind;
    const char *name; /* of the kind, such as "TX_FULL" */
    int vm;           /* its place in tally_info's list, or -1 for the machine */
    uint64_t count;
};

/*
 * Calls `take` for each count that the machine keeps, also for those that are 0. `take` must not
 * use the machine. It fails with UNSUPPORTED if the hypervisor is too old.
 */
bool tally_read_drops(struct tally *tally,
                      void (*take)(void *context, const struct tally_drop *drop), void *context);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
