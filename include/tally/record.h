/*
 * Samples, traces and working sets. See docs/record.md and docs/trace.md.
 *
 * The target's cores keep a stream's records in buffers until they are read, so no guest waits for
 * the link. What does not fit is counted as lost. Each core's records come in the order in which
 * they were made; sort by `tsc` to merge them. Callbacks run inside calls and must make none, and
 * what they get lasts until they return. One thread at a time may use a machine and its streams.
 */
#pragma once

#include "stream.h"
#include "tally.h"

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

struct tally_stream;

#define TALLY_DEFAULT_STREAM_BYTES (4UL << 20)

/* Make it with TALLY_OPTIONS(). */
struct tally_stream_options {
    size_t size;
    const char *vm;        /* NULL for all */
    const unsigned *cores; /* by default all, but a sampler of one VM takes only that VM's */
    unsigned core_count;
    bool regions;          /* only while the VM has a region open */
    uint64_t buffer_bytes; /* on each core; it is rounded up to a power of two */
    void *context;         /* for the callbacks */
};

/* ---- Samples ---- */

#define TALLY_TIMER_EVENT       "cpu-clock" /* needs no counter, and counts nanoseconds */
#define TALLY_DEFAULT_FREQUENCY 1000        /* about what 115200 baud carries for one core */

struct tally_sample {
    uint64_t tsc;
    uint64_t period;         /* how many events it stands for */
    enum tally_record place; /* one of TALLY_IN_GUEST_KERNEL to TALLY_IN_HOST_SWITCH */
    unsigned event;          /* its place in the stream's list */
    unsigned core;
    int vm; /* its place in tally_info's list, or -1 for a core's own work */
    unsigned vcpu;
    unsigned run;              /* tells the runs of that VM apart */
    bool throttled;            /* the period was lengthened, so that the guest gets on */
    unsigned depth;            /* 0 within a world switch */
    const uint64_t *addresses; /* the instruction's, and then its callers' */
    uint64_t page_table;       /* the root of the address space, in the guest's user mode */
    uint64_t lstar; /* in the guest's kernel: its system-call entry, which shows where it lies */
    /* The guest's code at the first address. Not every sample has it, but each page's first does.
     */
    unsigned code_size;
    const uint8_t *code;
    /* What the VM's script has emitted for it. If the script was ended early, it is cut short. */
    const uint8_t *data;
    size_t data_size;
    bool data_is_cut;
};

/* Give a `period` or a `frequency`, or neither. Make it with TALLY_OPTIONS(). */
struct tally_sampler_options {
    size_t size;
    /* As for tally_events_parse(), or TALLY_TIMER_EVENT. NULL means cycles, or failing that the
     * timer. */
    const char *events;
    uint64_t period;    /* events between two samples */
    unsigned frequency; /* samples a second, on each core */
    bool callchains;    /* by frame pointers */
    bool self;          /* also sample the cores' own work, which is for no VM */
    void (*on_sample)(void *context, const struct tally_sample *sample);
    /*
     * TALLY_SET_ALL_USER or TALLY_SET_ALL_KERNEL, and TALLY_SET_KEEP_UNAVAILABLE. With the last,
     * events that cannot be sampled are left out as long as one remains; see `left_out` below.
     */
    uint64_t flags;
};

struct tally_stream *tally_sampler_open(struct tally *tally,
                                        const struct tally_stream_options *options,
                                        const struct tally_sampler_options *sampling);

/* ---- Traces. stream.h lists the points and their fields. ---- */

struct tally_trace_record {
    uint64_t tsc;
    unsigned core;
    enum tally_point point;
    unsigned field_mask;    /* TALLY_HAS() of each field that the point has */
    const uint64_t *fields; /* by enum tally_field */
};

/* `on_record` may be NULL for a table. Only one tracer at a time can run on a core. */
struct tally_stream *
tally_tracer_open(struct tally *tally, const struct tally_stream_options *options,
                  void (*on_record)(void *context, const struct tally_trace_record *record));

#define TALLY_MAX_KEYS 2

/* Has the hypervisor count a point's records in a table. Make it with TALLY_OPTIONS(). */
struct tally_aggregation {
    size_t size;
    unsigned key_count;                    /* a row for each value of these fields */
    enum tally_field keys[TALLY_MAX_KEYS]; /* only the first may be RIP or ADDRESS */
    enum tally_field value;                /* TICKS or SIZE, for the next two */
    bool sum, histogram;                   /* the second implies the first */
};

/*
 * Before the start. With no `aggregation`, the point's records themselves are sent. One stream has
 * either records or a table, so all its points are aggregated or none is.
 */
bool tally_tracer_add(struct tally_stream *stream, enum tally_point point,
                      const struct tally_aggregation *aggregation);

struct tally_table_row {
    enum tally_point point;
    const uint64_t *keys; /* TALLY_MAX_KEYS of them, of which the unused ones are 0 */
    uint64_t count, sum;
    const uint64_t *bins; /* records in each of TALLY_TIME_BINS, or NULL without a histogram */
};

/* Once it has stopped: the rows, added up over all cores, in the order of their points and keys. */
bool tally_tracer_read_table(struct tally_stream *stream,
                             void (*on_row)(void *context, const struct tally_table_row *row));

/* Such as "exit" and "rip". NULL after the last. Any thread may call these three. */
const char *tally_point_name(unsigned point);
const char *tally_field_name(unsigned field);
/* The name of a REASON, STEP or KIND. NULL for other fields, and for a value that has none. */
const char *tally_value_name(unsigned field, uint64_t value);

/* ---- Both kinds of stream ---- */

bool tally_stream_start(struct tally_stream *stream);
bool tally_stream_stop(struct tally_stream *stream);
/*
 * Passes what one request brings to the callback, so it never takes long. Call it at once while
 * bytes are waiting, and otherwise a few times a second: each request costs the target some exits.
 */
bool tally_stream_read(struct tally_stream *stream);
/* Stops it, and reads until nothing is waiting. */
bool tally_stream_finish(struct tally_stream *stream);
/* It may be NULL. Close a machine's streams before the machine. */
void tally_stream_close(struct tally_stream *stream);

struct tally_stream_info {
    uint64_t start_tsc; /* 0 until it has been started */
    const char *note;   /* from the start, such as the name of a fallback; or NULL */
    /* As of the last read. */
    uint64_t lost; /* records for which a buffer or a table had no room */
    uint64_t waiting_bytes, read_bytes;
    /* A sampler's. They can change at its first start. */
    const struct tally_events *events;
    bool by_timer;
    const char *timer_cause; /* why the timer stands in for cycles, or NULL */
    uint64_t code_address;   /* where the hypervisor's code begins, in its file tally.so */
    const char *left_out; /* a line for each event that is not sampled, with the reason; or NULL */
};

/* It lasts as long as the stream, and the calls above keep it up to date. */
const struct tally_stream_info *tally_stream_info(const struct tally_stream *stream);

/*
 * Whether a tally.so is the one that the target runs, and so can name the hypervisor's addresses.
 * `code` is what the file holds from `code_address` to the end of its code. It sets no error.
 */
bool tally_stream_runs_code(const struct tally_stream *stream, const void *code, size_t size);

/* ---- Working sets ---- */

/*
 * How much of its memory a VM has touched since the last call. The first call begins to track that,
 * until the machine is closed. `page_bytes` is 4 KiB or 2 MiB, or 0 to choose by the VM's size. It
 * gets the size that was used, since a CPU or a mitigation may allow only small pages.
 */
bool tally_working_set(struct tally *tally, const char *vm, uint64_t *page_bytes, uint64_t *bytes);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
