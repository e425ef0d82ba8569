/*
 * A machine of the lab that runs the hypervisor, from its set-up to its end. One thread at a time
 * may use one, and the emulator is killed if the thread that has booted it ends.
 */
#pragma once

#include <stdio.h>

#include "kvm.h"
#include "path.h"
#include "plan.h"
#include "scratch.h"

enum machine_kind {
    MACHINE_AUTO,
    MACHINE_KVM,
    MACHINE_QEMU_AMD,
    MACHINE_BOCHS_INTEL,
    MACHINE_BOCHS_AMD,
    MACHINE_KVM_INTEL, /* real KVM, in a Linux on an emulator */
    MACHINE_KVM_AMD,
    MACHINE_KIND_COUNT
};

extern const char *const machine_names[MACHINE_KIND_COUNT];

/* Takes one of those names, in any letter case, or NULL for auto. */
MUST_CHECK bool machine_read_kind(const char *name, enum machine_kind *kind);

struct machine_options {
    const char *home; /* the folder of tally.efi, tally.so and lab/ */
    enum machine_kind kind;
    unsigned cores;           /* 0: as many as the plan names */
    uint64_t memory;          /* 0: enough for the plan */
    uint64_t memory_per_core; /* beyond what is enough, for a tool's buffers */
    bool deterministic;
};

struct machine {
    struct machine_options options; /* with every choice made */
    bool is_automatic;              /* the kind was left to us */
    bool is_memory_chosen;          /* by the user */
    uint64_t oom_kills;             /* on this computer, before the emulator started */
    struct kvm_offer kvm;           /* if the kind was MACHINE_AUTO or MACHINE_KVM */
    uint64_t file_bytes;            /* that the firmware must read */
    struct scratch scratch;
    pid_t emulator;  /* 0 if none runs */
    int serial;      /* COM1, a socket that does not block */
    int adapter;     /* the same for its Ethernet frames, if the plan has a key; or -1 */
    struct path log; /* of what the emulator has printed; empty until it is started */
};

/* Settles what `options` leave open, and refuses what cannot work. machine_close() undoes it. */
MUST_CHECK bool machine_choose(struct machine *machine, const struct machine_options *options,
                               const struct plan *plan);

/* What the user should know about the choice. Empty if they made it, and it lacks nothing. */
struct text machine_explain_choice(const struct machine *machine);

/*
 * Takes minutes on a machine's first use, and shows its progress on standard error. Where qemu-amd
 * was our choice and cannot be had, it says so there, and changes the kind to bochs-amd.
 */
MUST_CHECK bool machine_set_up(struct machine *machine);

/* Whether it can have an Ethernet adapter. */
bool machine_takes_adapter(const struct machine *machine);

/* Returns once `serial` is connected. */
MUST_CHECK bool machine_boot(struct machine *machine, const struct plan *plan);

/* How long the hypervisor's banner may take after that. */
uint64_t machine_boot_timeout_ms(const struct machine *machine);

/* Ends the emulator, if it has not ended. Returns its status, as process_wait() does. */
int machine_stop(struct machine *machine);

void machine_close(struct machine *machine);
