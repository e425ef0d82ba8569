/* Why a guest left: one set of reasons for both vendors. New ones go at the end. */
#pragma once

#define TALLY_EXIT_REASONS(X)                                                                      \
    X(START) /* not an exit: a vCPU's first entry */                                               \
    X(CPUID)                                                                                       \
    X(IO)                                                                                          \
    X(MSR_READ)                                                                                    \
    X(MSR_WRITE)                                                                                   \
    X(MMIO)                                                                                        \
    X(HLT)                                                                                         \
    X(HYPERCALL)                                                                                   \
    X(XSETBV)                                                                                      \
    X(CR_ACCESS)                                                                                   \
    X(RDPMC)                                                                                       \
    X(CACHE_FLUSH)                                                                                 \
    X(EXCEPTION)                                                                                   \
    X(FORBIDDEN)                                                                                   \
    X(TIMER)                                                                                       \
    X(INTERRUPT)                                                                                   \
    X(INTERRUPT_WINDOW)                                                                            \
    X(NMI)                                                                                         \
    X(PREEMPT)                                                                                     \
    X(SERVICE)                                                                                     \
    X(SHUTDOWN)                                                                                    \
    X(OTHER)                                                                                       \
    X(TLB_FLUSH)

#define TALLY_EXIT_ENUMERATOR(name) TALLY_EXIT_##name,
enum tally_exit {
    TALLY_EXIT_REASONS(TALLY_EXIT_ENUMERATOR) TALLY_EXIT_COUNT
};

#define TALLY_EXIT_NAME(name) #name,
static inline const char *tally_exit_name(enum tally_exit reason)
{
    static const char *const names[] = {TALLY_EXIT_REASONS(TALLY_EXIT_NAME)};

    return reason < TALLY_EXIT_COUNT ? names[reason] : "?";
}
