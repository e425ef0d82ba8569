/* What the files of tally record share. For tally's main thread. */
#pragma once

#include <string.h>

#include "layout.h"
#include "linux_guest.h"
#include "perf/write.h"
#include "session/kernels.h"
#include "session/stream_reader.h"
#include "spool.h"

enum call_graph {
    CALL_GRAPH_NONE,
    CALL_GRAPH_BY_LINK, /* whichever the link can carry */
    CALL_GRAPH_FP,
    CALL_GRAPH_DWARF,
};

struct record_options {
    char *events; /* NULL for the default */
    unsigned period, frequency;
    enum call_graph call_graph;
    unsigned stack_bytes; /* 0 for the default */
    bool per_process, skips_perf_cache;
    char *pids;        /* every -p, joined; or NULL */
    const char *symfs; /* or NULL */
    const char *path;

    unsigned flags; /* of the sampler */
    bool is_strict, is_dry_run, omits_build_ids;
    unsigned compression; /* zstd's level, or 0 */

    /* For filter.c. */
    char *tids; /* as `pids` */
    bool skips_children, chooses_program, keeps_nothing, drops_user_frames, drops_kernel_frames;
    unsigned max_frames; /* or 0 */
    uint64_t max_bytes;  /* or 0 */
    bool overwrites;

    /* For parts.c. */
    bool stamps_name, switches_on_signal;
    uint64_t switch_bytes, switch_ms; /* or 0 */
    unsigned max_files;               /* or 0 */
};

static inline bool record_chooses_processes(const struct record_options *options)
{
    return options->pids || options->tids || options->chooses_program;
}

static inline bool record_goes_to_pipe(const struct record_options *options)
{
    return strcmp(options->path, "-") == 0;
}

struct record_job {
    struct session session;
    struct record_options options;
    struct stream_reader reader;
    struct samples samples; /* the batch that has just come, or is being read again */
    struct spool spool;
    struct partial {
        char *path; /* NULL unless the file is there */
        struct exporter *exporter;
        FILE *file;
        GTree *numbers; /* of the processes, by their spaces */
        uint64_t samples, bytes, began_at, written_at;
        bool was_mentioned;
    } partial;
    bool cannot_write, has_ended;
    uint64_t sample_count, throttled_count; /* from record_find_names() on */
    time_t began;
    uint64_t delay_tsc; /* from which --delay counts, or 0 */
    struct part {
        uint64_t bytes;    /* of its samples, as the file will have them */
        uint64_t began_at; /* by clock_ms() */
        uint64_t lost;     /* before it began */
        GQueue paths;      /* of the parts so far */
    } part;

    struct kernels kernels;
    struct record_vm {
        struct linux_guest *guest; /* NULL unless its processes can be seen */
        struct text why_not;
        struct binary *boot_code; /* the kernel's functions that it frees after its boot, or NULL */
    } vms[MAX_VMS];
    GHashTable *jit_maps; /* of GByteArray, by PID */
    uint64_t jit_bytes;   /* that a guest has sent */

    GArray *candidates;
    struct binary *hypervisor;   /* NULL unless tally.so is the one that runs */
    struct binary *placeholders; /* names for the samples that have no address */
    struct layout layout;        /* from record_find_names() on */
};

/* options.c. It exits on bad usage. */
void record_parse(struct record_job *job, int argc, char **argv);

/* guests.c: the sampler's `on_sample`, what comes before the stream's start, and after its end. */
void record_take_sample(void *context, const struct tally_sample *sample);
MUST_CHECK bool record_attach_guests(struct record_job *job);
void record_finish_guests(struct record_job *job);

/* filter.c. The first follows the taking of each sample, and may take it out of the batch again. */
void record_admit_sample(struct record_job *job);

/* Drops from the batch what the options do not ask for. That may change until the run has ended. */
void record_filter(struct record_job *job);

/* For --overwrite: drops the oldest samples, if there are more than `slack` times too many. */
void record_drop_oldest(struct record_job *job, unsigned slack);

/* parts.c. The first comes once the session is open, and the second after each read. */
void record_begin_parts(struct record_job *job);
bool record_part_is_due(const struct record_job *job);

/* The name for what has been sampled since the last part. It lasts until the next call. */
const char *record_name_part(struct record_job *job);

/* Once a part has been saved. The first removes the oldest ones, if there are too many. */
void record_limit_parts(struct record_job *job);
void record_begin_next_part(struct record_job *job);

/* jit.c: the first takes a value of --symbols, if it is a perf-PID.map. */
bool record_add_jit_map(struct record_job *job, const char *path);
void record_take_jit_map(void *context, unsigned pid, const char *bytes, size_t size);
struct binary *record_jit_map(const struct record_job *job, struct guest_process *process);

/* names.c: the first takes the value of --symbols, and the third follows the run. */
MUST_CHECK bool record_add_symbols(struct record_job *job, const char *value, struct text *cause);
MUST_CHECK bool record_check_symbols(const struct record_job *job);
void record_find_names(struct record_job *job);

/* The first gathers the files for a layout, once. The second copies those that the batch needs. */
void record_prepare_names(struct record_job *job);
void record_keep_binaries(const struct record_job *job);

/* A pass over all the samples, from record_find_names() on. */
void record_rewind(struct record_job *job);
bool record_next_batch(struct record_job *job);

/* Where `placeholders` has them. No code can, since these addresses are not canonical. */
#define RECORD_SWITCH_ADDRESS BIT(62)
#define RECORD_HOST_ADDRESS   (RECORD_SWITCH_ADDRESS + 1)

/* What lies at and around one address of a sample. */
struct place {
    uint64_t address;
    uint64_t start, end, offset;
    struct binary *binary;       /* NULL if no file names it */
    uint64_t linked;             /* the address as that file has it */
    bool is_changed;             /* a file lies there, but the page differs from it */
    const struct region *region; /* or NULL */
};

/* places.c. A sample without an address has one frame too. */
struct place record_locate(const struct record_job *job, const struct taken_sample *sample,
                           unsigned frame);

/* nameless.c */
void record_say_what_is_nameless(struct record_job *job);

/* file.c. An earlier file stays as it is until the second has a whole one to replace it. */
MUST_CHECK bool record_check_file(const char *path);
MUST_CHECK bool record_save_file(struct record_job *job, const char *path);

/*
 * partial.c. The first is the reader's `after_read`, and the second does at once what that does
 * now and then. They have said why if they fail. The last keeps the file unless the recording was
 * saved.
 */
bool record_checkpoint_if_due(void *context);
MUST_CHECK bool record_checkpoint(struct record_job *job);
void record_close_partial(struct record_job *job, bool is_saved);

/* export.c. Processes' numbers are below `process_count`. The file must be empty. */
struct exporter *exporter_open(const struct record_job *job, FILE *file, unsigned process_count);
void exporter_add_batch(struct exporter *out);
/* Makes the file whole, with all that was added. False, with errno, if a write failed. */
MUST_CHECK bool exporter_commit(struct exporter *out);
void exporter_free(struct exporter *out);

static inline bool record_has_several_vms(const struct record_job *job)
{
    return !job->session.choice.vm_name && count_vms(job->session.info) > 1;
}
