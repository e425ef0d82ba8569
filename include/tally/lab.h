/*
 * Machines of the lab, which are booted on this computer. See docs/lab.md.
 *
 *     tally_config_open(), tally_emulator_open(), tally_emulator_boot(), measure,
 *     and close the three in the opposite order.
 *
 * One thread at a time may use an emulator. It is killed if the thread that has booted it ends.
 */
#pragma once

#include "config.h"
#include "console.h"
#include "program.h"

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

struct tally_emulator;

/* The name as the lab spells it, such as "qemu-amd" or "auto". NULL with an error that lists them.
 */
const char *tally_find_machine(const char *name);
/* Whether that machine's cycles and misses come from a model. It takes tally_info's `lab`. */
bool tally_machine_is_modelled(const char *name);

/* Make it with TALLY_OPTIONS(). The callback gets the `context` of tally_options. */
struct tally_emulator_options {
    size_t size;
    const char *machine;   /* NULL for "auto" */
    unsigned cores;        /* 0 for as many as the VMs name */
    uint64_t memory;       /* bytes; 0 for enough */
    uint64_t buffer_bytes; /* that a stream will need on each core, if `memory` is 0 */
    bool deterministic;    /* one core, and one TSC tick for each instruction */
    /* What the user should know, such as why "auto" has chosen as it did. */
    void (*on_note)(void *context, const char *note);
    /* For the configuration's program, if it has one. It may be NULL, and is copied. */
    const struct tally_program_options *program;
};

/*
 * Chooses the machine and sets it up. The first use of each takes minutes, and shows its progress
 * on standard error. The configuration must outlast it.
 */
struct tally_emulator *tally_emulator_open(const struct tally_config *config,
                                           const struct tally_emulator_options *options,
                                           const struct tally_options *link_options);

/* Boots it, once. No VM runs until tally_start_vms(). */
struct tally *tally_emulator_boot(struct tally_emulator *emulator);

/*
 * Or boots it with a plain console and no session. The VMs start by themselves, and even a failure
 * of the boot itself is seen. It returns when the firmware starts, and lasts as the emulator does.
 */
struct tally_console *tally_emulator_boot_console(struct tally_emulator *emulator);

struct tally_emulator_info {
    const char *machine;      /* that was chosen */
    uint64_t boot_timeout_ms; /* after which a hypervisor that has not spoken never will */
    const char *log;          /* the path of the emulator's own messages; NULL until it is booted */
    /*
     * NULL, unless the hypervisor has refused to start and its line speaks of a tally.conf that
     * was made from options, or of the machine's size. Then the cause, in terms of those options.
     */
    const char *failure;
};

const struct tally_emulator_info *tally_emulator_info(const struct tally_emulator *emulator);

/* Ends the machine, so that its log is whole. */
void tally_emulator_stop(struct tally_emulator *emulator);
/* Also removes its files. It may be NULL. */
void tally_emulator_close(struct tally_emulator *emulator);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
