/*
 * libtally, the client of a machine that runs Tallyvisor. See docs/libraries.md. This header has
 * machines and counts; config.h, lab.h, record.h, catalog.h and console.h have the rest.
 *
 * A call that fails returns false or NULL, and leaves a code and a message (error.h). One thread at
 * a time may use a machine and what was made from it. The library takes no lock for you.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "error.h"
#include "exits.h"
#include "wire.h"

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

/*
 * A structure of options that begins with `size` may gain fields in later versions. This makes one,
 * in which the fields that are left out have their defaults. NULL stands for all the defaults:
 *
 *     tally_config_open(TALLY_OPTIONS(tally_config_options, .kernel = "bzImage", .vcpus = 2))
 */
#define TALLY_OPTIONS(type, ...) (&(struct type){.size = sizeof(struct type), __VA_ARGS__})

/* ---- Machines ---- */

struct tally;

/* Any field may be 0 or NULL, as may the whole. Callbacks run inside calls, and must make none. */
struct tally_options {
    const char *name;   /* what the list of counter owners calls this program */
    const char *listen; /* unix:PATH, where other tools can share the line */
    unsigned baud;      /* of a tty; 115200 by default */
    void *context;
    void (*on_text)(void *context, const char *bytes, size_t size); /* the console, as it comes */
    void (*on_line)(void *context, const char *line);               /* the same, line by line */
    bool (*gives_up)(void *context); /* asked often during a boot, or an exec: port's start */
};

/* A machine of the lab, as for `tally run`: give a `config` or a `kernel`. lab.h can do more. */
struct tally_lab {
    const char *config;
    const char *kernel, *initrd, *append, *disk;
    uint64_t memory; /* bytes */
    unsigned vcpus;
    const char *const *settings; /* KEY=VALUE for [hypervisor], up to a NULL */
    const char *machine;         /* such as "qemu-amd"; NULL for "auto" */
    unsigned host_cores;
    bool deterministic;
};

/* `port` is a tty, udp:HOST[:PORT], tcp:HOST:PORT, unix:PATH or exec:COMMAND; NULL, $TALLY_PORT. */
struct tally *tally_connect(const char *port, const struct tally_options *options);

/*
 * The same, with the key that a udp: port needs: its 64 hexadecimal digits, or the name of a file
 * that holds them or is the machine's tally.conf. NULL means $TALLY_KEY, which takes the same.
 */
struct tally *tally_connect_with_key(const char *port, const char *key,
                                     const struct tally_options *options);

/* No VM runs until tally_start_vms(), so counting can begin before the first instruction. */
struct tally *tally_boot(const struct tally_lab *lab, const struct tally_options *options);

/* Frees the machine's counters, and ends it if it was booted. Close its sets first. */
void tally_close(struct tally *tally);
/*
 * For a program that only shares the link by `listen`: it then costs the target nothing, and
 * outlasts its resets. Only tally_wait() and tally_close() may follow.
 */
void tally_end_session(struct tally *tally);

enum tally_core_type {
    TALLY_ONLY_CORE_TYPE = 0,
    TALLY_E_CORE = 0x20,
    TALLY_P_CORE = 0x40
};

struct tally_core {
    enum tally_core_type type;
    unsigned general_counters, fixed_counters; /* that are usable */
    bool can_gate;
};

/* A VM keeps its place in the list. One that has been destroyed leaves a place with no vCPUs. */
struct tally_vm {
    const char *name;
    uint64_t memory;
    bool telemetry;
    unsigned vcpu_count;
    const unsigned *cores; /* of each vCPU */

    /* As of the last tally_refresh(). */
    enum tally_vm_state state;
    enum tally_vm_outcome outcome;
    unsigned starts;
    const char *description;
};

struct tally_info {
    enum tally_vendor vendor;
    unsigned family, model, stepping;
    const char *brand, *mitigations;
    const char *lab; /* the machine's name if tally or libtally booted it, else NULL */
    bool nested;
    uint64_t tsc_khz, interval_ms;
    uint64_t tsc; /* as of the last tally_refresh() */
    unsigned core_count, vm_count;
    const struct tally_core *cores;
    const struct tally_vm *vms;
};

/* It lasts as long as `tally`. */
const struct tally_info *tally_info(const struct tally *tally);
bool tally_refresh(struct tally *tally);

/* Whether it is reached over Ethernet, and not by a serial port alone. */
bool tally_link_is_fast(const struct tally *tally);

/* The VM's place in tally_info's list, or -1 with an error that lists the names. */
int tally_find_vm(const struct tally *tally, const char *name);

/* Starts the VMs that tally_boot() held back: those with `autostart`. */
bool tally_start_vms(struct tally *tally);

/* Runs a console command. Returns the lines that it printed, which last until the next call. */
const char *tally_command(struct tally *tally, const char *command);

/* For the guest that the command `console NAME` attached to. Returns how many it took, or -1. */
long tally_input(struct tally *tally, const void *bytes, size_t size);

enum tally_wake {
    TALLY_WAKE_FAILED,
    TALLY_WAKE_TIME,
    TALLY_WAKE_TEXT, /* some went to the callbacks */
    TALLY_WAKE_FILE,
    TALLY_WAKE_SIGNAL,
};

/* Waits for the console, or for `file` to be readable. Either argument may be -1, for none. */
enum tally_wake tally_wait(struct tally *tally, int file, int timeout_ms);

/* Waits until that VM is off, or all are if it is NULL. The time-out may be -1. */
bool tally_wait_for_vm(struct tally *tally, const char *name, int timeout_ms);

/* ---- Events. See docs/events.md. ---- */

enum tally_side {
    TALLY_GUEST,
    TALLY_HOST,
    TALLY_SELF,
    TALLY_SIDE_COUNT
};

/* Where an event's values come from. All but the first are times, which are in nanoseconds. */
enum tally_source {
    TALLY_FROM_COUNTER,
    TALLY_FROM_TASK_CLOCK,  /* the time of each side; SELF's is the core's own work */
    TALLY_FROM_CPU_CLOCK,   /* the same, but SELF's includes the time that the core was idle */
    TALLY_FROM_USER_TIME,   /* GUEST's time, times the share of its cycles in rings 1 to 3... */
    TALLY_FROM_SYSTEM_TIME, /* ...or in ring 0 */
    TALLY_FROM_DURATION,    /* the time that passed. It is GUEST's in a reading's first vCPU row */
};

struct tally_event {
    const char *name;     /* as it was written, with its group's modifiers added */
    const char *generic;  /* "cycles", "loads" and so on if it is that event, however spelt */
    const char *note;     /* what a substitute really counts, or why it is unavailable; or NULL */
    uint64_t selector[2]; /* the second is for E-cores; 0 where it is unavailable */
    bool guest, host;     /* the sides that it asks for: both, unless it has :G or :H */
    bool joins_group;     /* of the event before it */
    uint8_t source;       /* enum tally_source. A time that needs no counter has no selector */
    bool asks_precision;  /* it has :p or :P, which changes nothing */
};

static inline bool tally_event_is_available(const struct tally_event *event)
{
    return event->selector[0] || event->selector[1] || event->source != TALLY_FROM_COUNTER;
}

/* Whether perf shows it in milliseconds, as it does task-clock and cpu-clock. */
static inline bool tally_event_is_clock(const struct tally_event *event)
{
    return event->source == TALLY_FROM_TASK_CLOCK || event->source == TALLY_FROM_CPU_CLOCK;
}

struct tally_events {
    unsigned count;
    const struct tally_event *list;
};

/*
 * Takes a list such as "cycles:u,{r00c0,branches}:G". NULL means the six default events, and only
 * then are unavailable ones kept rather than refused. One that a lab machine does not model is
 * always kept, as unavailable.
 */
struct tally_events *tally_events_parse(const struct tally *tally, const char *list);
void tally_events_free(struct tally_events *events);

/* ---- Counting ---- */

struct tally_set;

/* For tally_set_open(), beside TALLY_SET_REGIONS and TALLY_SET_EXIT_TIMES. */
#define TALLY_SET_GATED 0x100 /* in place of the snapshot method */
/*
 * An event that cannot be counted is then no error, and the others are counted. It stays in the
 * set's list as unavailable, with the reason in its note. The first start may find more of them.
 */
#define TALLY_SET_KEEP_UNAVAILABLE 0x200
/* Every event counts in those rings alone, whatever its modifiers say. Give one at most. */
#define TALLY_SET_ALL_USER   0x400
#define TALLY_SET_ALL_KERNEL 0x800

/* `events` is as for tally_events_parse(). The set covers the whole machine unless attached. */
struct tally_set *tally_set_open(struct tally *tally, const char *events, unsigned flags);

/* Before the first start. With both, it counts that VM on those cores. */
bool tally_set_attach_vm(struct tally_set *set, const char *name);
bool tally_set_attach_cores(struct tally_set *set, const unsigned *cores, unsigned count);

/* Counts add up over all the times that it has been started. */
bool tally_set_start(struct tally_set *set);
bool tally_set_stop(struct tally_set *set);
void tally_set_close(struct tally_set *set);

struct tally_set_info {
    const struct tally_events *events;

    /* From the last start. */
    bool multiplexed;
    const char *note;              /* such as the name of a fallback; NULL if there is none */
    const bool *gated, *corrected; /* for each event; corrected means for VM entries */
};

const struct tally_set_info *tally_set_info(const struct tally_set *set);

struct tally_count {
    uint64_t value;   /* `count`, scaled up to the whole time */
    uint64_t count;   /* what was counted, corrected for entries */
    uint64_t raw;     /* the same, uncorrected */
    uint64_t counted; /* TSC ticks during which it had a counter... */
    uint64_t enabled; /* ...out of these */
    double coverage;  /* their ratio. At 0 it was not counted, and `value` means nothing */
};

#define TALLY_TIME_BINS 976 /* all that tally_bin_of() can give */

struct tally_reason {
    uint64_t exits, tsc;
    const struct tally_count *host; /* for each event; gated ones are not counted */
    const uint64_t *times;          /* exits in each of TALLY_TIME_BINS, or NULL if none */
};

/* tally_exit_name() for bindings that cannot read headers. NULL after the last. */
const char *tally_reason_name(unsigned reason);

struct tally_vcpu_row {
    unsigned core, vm, vcpu;
    uint64_t entries, exits, emulated;
    uint64_t guest_tsc, host_tsc, waiting_tsc;
    const struct tally_count *guest, *host; /* for each event */
    const struct tally_reason *reasons;     /* TALLY_EXIT_COUNT of them, or NULL if not asked for */
};

struct tally_core_row {
    unsigned core;
    uint64_t elapsed_tsc, work_tsc, idle_tsc; /* the last two are SELF's */
    const struct tally_count *self;           /* for each event */
    const uint64_t *whole;                    /* for each: the counter's last reading less first */
};

/* A set that is attached to a VM has only that VM's vCPUs, and the cores that they run on. */
struct tally_reading {
    unsigned event_count, core_count, vcpu_count;
    const struct tally_core_row *cores;
    const struct tally_vcpu_row *vcpus;
};

/* `flags` are TALLY_READ_REASONS and TALLY_READ_EXIT_TIMES, which implies it. */
struct tally_reading *tally_set_read(struct tally_set *set, unsigned flags);

/* What happened between two readings of one set, scaled by the coverage of that time. */
struct tally_reading *tally_reading_between(const struct tally_reading *earlier,
                                            const struct tally_reading *later);
void tally_reading_free(struct tally_reading *reading);

/* One event and side, over all rows. */
struct tally_count tally_total(const struct tally_reading *reading, unsigned event,
                               enum tally_side side);

/* How the guest's figures in one vCPU's row were corrected for entries. See docs/report.md. */
struct tally_correction {
    uint64_t raw_guest_tsc;
    uint64_t tsc_bound;     /* GUEST's ticks are off by no more than this, and HOST's likewise */
    const uint64_t *bounds; /* the same for each event's `value`; 0 for one that is not corrected */
    unsigned notes;         /* TALLY_RDPMC_TRAPS and TALLY_COUNTER_DIED */
};

/* For that place in `vcpus`. NULL if the hypervisor is too old to say. It lasts as the reading. */
const struct tally_correction *tally_reading_correction(const struct tally_reading *reading,
                                                        unsigned vcpu_row);

/* For other sums. Start from a zeroed one. */
void tally_count_add(struct tally_count *sum, const struct tally_count *count);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
