/*
 * Writes a perf.data, record by record. From the first commit on, the file is one that perf can
 * read, at whatever moment we are killed or the disk is full. For tally's main thread.
 */
#pragma once

#include <glib.h>
#include <stdio.h>

#include "format.h"
#include "symbols/build_id.h"

struct perf_event_spec {
    const char *name;
    uint64_t selector;          /* 0 for a timer, whose periods are nanoseconds */
    uint64_t period, frequency; /* one of them is 0 */
};

struct perf_file_id {
    const char *path; /* as its mappings have it */
    struct build_id id;
};

/* Set the first group of fields, and zero the rest. A file must be empty, and able to seek. */
struct perf_writer {
    FILE *file; /* unless it is a pipe, only its descriptor is used */
    const struct perf_event_spec *events;
    unsigned event_count;
    bool callchains, is_pipe;
    unsigned compression; /* zstd's level, or 0 */

    /* These may be set for each commit. */
    const struct perf_file_id *ids;
    unsigned id_count;
    const char *cpu; /* its description, or NULL */

    struct perf_file_header header; /* as the file has it */
    GByteArray *pending;            /* the records since the last commit */
    unsigned first_record;          /* where they begin in there */
    unsigned sent_ids;              /* into a pipe */
    uint64_t plain_bytes, packed_bytes;
};

void perf_write_begin(struct perf_writer *writer);
void perf_write_comm(struct perf_writer *writer, struct perf_comm comm, const char *name);
void perf_write_mmap(struct perf_writer *writer, struct perf_mmap map, const char *path);

/* For a TID that is used again. If it is the PID too, the process starts without mappings. */
void perf_write_fork(struct perf_writer *writer, struct perf_comm thread);

/* `addresses` are the sample's own and then its callers'. */
void perf_write_sample(struct perf_writer *writer, struct perf_sample sample,
                       const uint64_t *addresses, unsigned depth);
void perf_write_lost(struct perf_writer *writer, uint64_t samples);

/* Writes the pending records. If that fails, it leaves errno, and the earlier ones stay. */
MUST_CHECK bool perf_write_commit(struct perf_writer *writer);

void perf_write_release(struct perf_writer *writer);
