/*
 * TARGET: the options that name a running machine, or the guests to boot and on what. For tally's
 * main thread.
 */
#pragma once

#include "cli/options.h"
#include "tally/lab.h"

#define MAX_OVERRIDES  32
#define MAX_WORDS      256
#define MAX_OWN_GROUPS 16

/* How long the hypervisor gets for its final reports once it has been told to stop. */
#define TARGET_STOP_SECONDS 30

#define TARGET_HELP                                                                                \
    "TARGET is a running machine (--port PORT or $TALLY_PORT), or guests to boot: FILE.conf,\n"    \
    "--kernel FILE, or [--] PROGRAM [ARGUMENT...], which comes last and runs in a Linux guest.\n"  \
    "With --port too, that guest is sent to the running machine, and removed afterwards.\n"

struct word_list {
    unsigned count;
    const char *words[MAX_WORDS + 1]; /* up to a NULL */
};

/* Start with a zeroed one. */
struct target {
    const char *(*respell)(char **first, char **word); /* for target_parse(), as in option_habits */

    const char *port; /* NULL if the machine is to be booted */
    const char *listen, *key;
    uint32_t baud;
    uint64_t timeout_ms; /* 0: none */

    const char *file;
    char **arguments;                  /* of a PROGRAM */
    struct tally_config_options guest; /* target_load() adds the two above and the lists */
    unsigned override_count;
    const char *overrides[MAX_OVERRIDES + 1];
    struct word_list files; /* KEY=VALUE for those that have no field in `guest` */
    struct word_list extras, writable, environment;
    struct tally_emulator_options machine;
    bool verbose;
    const char *guest_option, *program_option,
        *boot_option; /* any one of each kind that was given */
    bool has_dashes;  /* `--` stood before the PROGRAM */

    struct tally_config *config;
    struct tally_emulator *emulator;
};

/* What a subcommand takes besides a TARGET. */
struct target_usage {
    const char *text;
    unsigned most_words; /* of operands */
    struct option_group groups[MAX_OWN_GROUPS];
};

/* As options_split(). Returns the operands that are the subcommand's own. */
struct operands target_parse(struct target *target, int argc, char **argv,
                             const struct target_usage *usage);

struct option_group target_guest_options(struct target *target);
struct option_group target_options_without_program(struct target *target);

/* Whether the options describe one guest. Beside a port, that becomes a VM for this command. */
static inline bool target_has_guest(const struct target *target)
{
    return target->arguments || target->guest.kernel;
}

/* Refuses what makes no sense beside a port. */
MUST_CHECK bool target_check_port(const struct target *target);

/* Makes and checks `config`, for a machine to boot or a guest to send. */
MUST_CHECK bool target_load(struct target *target);

/* The same, and then chooses the machine, says which, and sets `emulator` up. */
MUST_CHECK bool target_set_up(struct target *target, struct tally_options options);

/* Undoes both. The emulator's messages are shown if the machine failed, or on --verbose. */
void target_close(struct target *target, bool machine_failed);

/* Whether someone could still look at a VM that has halted for good. If not, the second says why we
 * end. */
bool target_is_attended(const struct target *target);
void target_explain_halt(void);

/* For a panic of a machine that was booted here. */
void target_show_backtrace(const char *line);
