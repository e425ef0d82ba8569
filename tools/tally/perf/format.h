/*
 * The part of perf.data that tally writes: Linux's
 * tools/perf/Documentation/perf.data-file-format.txt. Guests and the hypervisor appear as user
 * processes, since only those does perf name unasked.
 */
#pragma once

#include <linux/perf_event.h>

#include "core/lib/base.h"
#include "tally/stream.h"
#include "tally/wire.h"

#define PERF_FILE_MAGIC "PERFILE2"

/* Added to a recording's name while it is being made. */
#define PERF_PARTIAL_SUFFIX ".partial"

#define PERF_FEATURE_BUILD_ID   2
#define PERF_FEATURE_CPUDESC    8
#define PERF_FEATURE_EVENT_DESC 12
#define PERF_FEATURE_COMPRESSED 27
#define PERF_RECORD_ALIGNMENT   8
#define PERF_MAX_FRAMES         512

/* Above Linux's highest, or perf would look for files in the namespaces of this host's processes.
 */
#define PERF_HOST_PID 5000000

/* perf knows a thread by its TID alone, so with several VMs each has a range of its own. */
#define PERF_IDS_PER_VM 10000000

/* Ends the CPU's description where the events come from the lab's model. */
#define PERF_MODELLED_MARK " (modelled)"

#define PERF_FLAT_SAMPLE_TYPE                                                                      \
    (PERF_SAMPLE_IDENTIFIER | PERF_SAMPLE_IP | PERF_SAMPLE_TID | PERF_SAMPLE_TIME |                \
     PERF_SAMPLE_CPU | PERF_SAMPLE_PERIOD)

struct perf_section {
    uint64_t offset, size;
};

struct perf_file_header {
    char magic[8];
    uint64_t size, attribute_size;
    struct perf_section attributes, data, event_types;
    uint64_t features[4];
};

/* In a pipe, the header ends before `attribute_size`. These records say the rest. */
#define PERF_PIPE_HEADER_BYTES      16
#define PERF_RECORD_HEADER_ATTR     64 /* an attribute, and its IDs */
#define PERF_RECORD_HEADER_BUILD_ID 67 /* as in that feature */
#define PERF_RECORD_EVENT_UPDATE    78 /* a kind and an event's ID, and then the value */
#define PERF_EVENT_UPDATE_NAME      2
#define PERF_RECORD_HEADER_FEATURE  80 /* the feature's bit in 8 bytes, and its section */

/* The bodies of these records are one stream of zstd, which holds other records. */
#define PERF_RECORD_COMPRESSED 81
#define PERF_COMPRESSION_ZSTD  1

struct perf_compression {
    uint32_t version, type, level, ratio;
    uint32_t room; /* for what one record holds */
};

/* The first version's fields, which every perf knows. */
struct perf_attribute {
    uint8_t bytes[PERF_ATTR_SIZE_VER0];
};

struct perf_file_attribute {
    struct perf_attribute attribute;
    struct perf_section ids;
};

/* In the feature EVENT_DESC, after their count and the attributes' size. The name and ID follow. */
struct perf_event_description {
    struct perf_attribute attribute;
    uint32_t id_count, name_size;
};

/* In the feature BUILD_ID, each after the head of a record. The file's path follows. */
struct perf_build_id {
    int32_t machine; /* -1 for this computer */
    uint8_t bytes[20], size, reserved[3];
};

#define PERF_MISC_BUILD_ID_SIZE BIT(15) /* in that head: `size` is valid */

/* The bodies of records. A name follows the first two. */
struct perf_comm {
    uint32_t pid, tid;
};

struct perf_mmap {
    uint32_t pid, tid;
    uint64_t address, size, offset;
};

struct perf_fork {
    uint32_t pid, parent_pid, tid, parent_tid;
    uint64_t time;
};

/* With PERF_SAMPLE_CALLCHAIN there follow a count, a marker, and the addresses from `ip` on. */
struct perf_sample {
    uint64_t id, ip; /* an event's ID is its place, counted from 1 */
    uint32_t pid, tid;
    uint64_t time;
    uint32_t cpu, reserved;
    uint64_t period;
};
