#include "write.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>
#include <zstd.h>

/* Even if it grows, this much fits in one record. */
#define PACKED_CHUNK_BYTES (60 * KIB)

#define PUT(writer, value) put(writer, &(value), sizeof(value))

static void put(struct perf_writer *writer, const void *bytes, size_t size)
{
    g_byte_array_append(writer->pending, bytes, (unsigned)size);
}

/* Where the next byte will lie in the file. */
static uint64_t position(const struct perf_writer *writer)
{
    return writer->header.data.offset + writer->header.data.size + writer->pending->len;
}

static size_t padded_size(const char *name)
{
    return ALIGN_UP(strlen(name) + 1, PERF_RECORD_ALIGNMENT);
}

static void put_name(struct perf_writer *writer, const char *name)
{
    static const char zeros[PERF_RECORD_ALIGNMENT];

    put(writer, name, strlen(name));
    put(writer, zeros, padded_size(name) - strlen(name));
}

static void put_head(struct perf_writer *writer, uint32_t type, uint16_t mode, size_t body_size)
{
    struct perf_event_header head = {type, mode, (uint16_t)(sizeof(head) + body_size)};

    PUT(writer, head);
}

static struct perf_attribute attribute_of(const struct perf_writer *writer, unsigned index)
{
    const struct perf_event_spec *event = &writer->events[index];
    struct perf_event_attr whole = {
        .type = event->selector ? PERF_TYPE_RAW : PERF_TYPE_SOFTWARE,
        .size = PERF_ATTR_SIZE_VER0,
        .config = event->selector
                      ? event->selector & ~(TALLY_SELECT_USER | TALLY_SELECT_KERNEL |
                                            TALLY_SELECT_GUEST_ONLY | TALLY_SELECT_HOST_ONLY)
                      : PERF_COUNT_SW_CPU_CLOCK,
        .sample_period = event->frequency ?: event->period,
        .sample_type = PERF_FLAT_SAMPLE_TYPE | (writer->callchains ? PERF_SAMPLE_CALLCHAIN : 0),
        .freq = event->frequency != 0,
    };
    struct perf_attribute attribute;

    memcpy(&attribute, &whole, sizeof(attribute));
    return attribute;
}

/* Without one, perf warns that the kernel's addresses were hidden. No sample falls in it. */
static void put_empty_kernel(struct perf_writer *writer)
{
    static const char name[] = "[kernel.kallsyms]_text";
    struct perf_mmap map = {.pid = UINT32_MAX, .address = BIT(63), .size = 1, .offset = BIT(63)};

    put_head(writer, PERF_RECORD_MMAP, PERF_RECORD_MISC_KERNEL, sizeof(map) + padded_size(name));
    PUT(writer, map);
    put_name(writer, name);
}

static void begin_pipe(struct perf_writer *writer)
{
    writer->header.size = PERF_PIPE_HEADER_BYTES;
    put(writer, &writer->header, PERF_PIPE_HEADER_BYTES);
    for (uint64_t id = 1; id <= writer->event_count; id++) {
        struct perf_attribute attribute = attribute_of(writer, (unsigned)id - 1);
        const uint64_t update[] = {PERF_EVENT_UPDATE_NAME, id};
        const char *name = writer->events[id - 1].name;

        put_head(writer, PERF_RECORD_HEADER_ATTR, 0, sizeof(attribute) + sizeof(id));
        PUT(writer, attribute);
        PUT(writer, id);
        put_head(writer, PERF_RECORD_EVENT_UPDATE, 0, sizeof(update) + padded_size(name));
        PUT(writer, update);
        put_name(writer, name);
    }
}

static void begin_file(struct perf_writer *writer)
{
    struct perf_file_header *header = &writer->header;

    PUT(writer, *header);
    for (uint64_t id = 1; id <= writer->event_count; id++)
        PUT(writer, id);
    header->attributes =
        (struct perf_section){position(writer), writer->event_count * header->attribute_size};
    for (unsigned i = 0; i < writer->event_count; i++) {
        struct perf_file_attribute entry = {
            attribute_of(writer, i), {sizeof(*header) + i * sizeof(uint64_t), sizeof(uint64_t)}};

        PUT(writer, entry);
    }
}

void perf_write_begin(struct perf_writer *writer)
{
    struct perf_file_header *header = &writer->header;

    *header = (struct perf_file_header){.size = sizeof(*header),
                                        .attribute_size = sizeof(struct perf_file_attribute)};
    writer->pending = g_byte_array_new();
    memcpy(header->magic, PERF_FILE_MAGIC, sizeof(header->magic));
    (writer->is_pipe ? begin_pipe : begin_file)(writer);
    writer->first_record = writer->pending->len;
    put_empty_kernel(writer);
}

void perf_write_comm(struct perf_writer *writer, struct perf_comm comm, const char *name)
{
    put_head(writer, PERF_RECORD_COMM, 0, sizeof(comm) + padded_size(name));
    PUT(writer, comm);
    put_name(writer, name);
}

void perf_write_mmap(struct perf_writer *writer, struct perf_mmap map, const char *path)
{
    put_head(writer, PERF_RECORD_MMAP, PERF_RECORD_MISC_USER, sizeof(map) + padded_size(path));
    PUT(writer, map);
    put_name(writer, path);
}

void perf_write_fork(struct perf_writer *writer, struct perf_comm thread)
{
    uint32_t parent = thread.pid == thread.tid ? PERF_HOST_PID : thread.pid;
    struct perf_fork fork = {thread.pid, parent, thread.tid, parent, 0};

    put_head(writer, PERF_RECORD_FORK, PERF_RECORD_MISC_FORK_EXEC, sizeof(fork));
    PUT(writer, fork);
}

void perf_write_sample(struct perf_writer *writer, struct perf_sample sample,
                       const uint64_t *addresses, unsigned depth)
{
    uint64_t chain[2 + PERF_MAX_FRAMES] = {0, PERF_CONTEXT_USER};
    size_t words = 2;

    /* The highest addresses would be taken for markers. */
    for (unsigned i = 0; i < depth && addresses[i] < PERF_CONTEXT_MAX; i++)
        chain[words++] = addresses[i];
    chain[0] = words - 1;
    words = writer->callchains ? words : 0;
    sample.ip = addresses[0];
    put_head(writer, PERF_RECORD_SAMPLE, PERF_RECORD_MISC_USER,
             sizeof(sample) + words * sizeof(*chain));
    PUT(writer, sample);
    put(writer, chain, words * sizeof(*chain));
}

void perf_write_lost(struct perf_writer *writer, uint64_t samples)
{
    put_head(writer, PERF_RECORD_LOST_SAMPLES, 0, sizeof(samples));
    PUT(writer, samples);
}

static void put_descriptions(struct perf_writer *writer)
{
    uint32_t counts[] = {writer->event_count, sizeof(struct perf_attribute)};

    PUT(writer, counts);
    for (uint64_t id = 1; id <= writer->event_count; id++) {
        const char *name = writer->events[id - 1].name;
        struct perf_event_description description = {attribute_of(writer, (unsigned)id - 1), 1,
                                                     (uint32_t)padded_size(name)};

        PUT(writer, description);
        put_name(writer, name);
        PUT(writer, id);
    }
}

static void put_build_ids(struct perf_writer *writer)
{
    for (const struct perf_file_id *file = writer->ids; file < writer->ids + writer->id_count;
         file++) {
        struct perf_build_id entry = {.machine = -1, .size = file->id.size};

        memcpy(entry.bytes, file->id.bytes, sizeof(entry.bytes));
        put_head(writer, writer->is_pipe ? PERF_RECORD_HEADER_BUILD_ID : 0,
                 PERF_RECORD_MISC_USER | PERF_MISC_BUILD_ID_SIZE,
                 sizeof(entry) + padded_size(file->path));
        PUT(writer, entry);
        put_name(writer, file->path);
    }
}

static void put_cpu(struct perf_writer *writer)
{
    uint32_t size = (uint32_t)padded_size(writer->cpu);

    PUT(writer, size);
    put_name(writer, writer->cpu);
}

static void put_compression(struct perf_writer *writer)
{
    struct perf_compression compression = {
        0, PERF_COMPRESSION_ZSTD, writer->compression,
        (uint32_t)(writer->plain_bytes / MAX(writer->packed_bytes, 1)), 2 * PACKED_CHUNK_BYTES};

    PUT(writer, compression);
}

/* A table of their sections follows the data, in the order of their bits. Returns those. */
static uint64_t put_features(struct perf_writer *writer)
{
    const struct {
        unsigned bit;
        void (*put)(struct perf_writer *writer);
    } features[] = {{PERF_FEATURE_BUILD_ID, writer->id_count ? put_build_ids : NULL},
                    {PERF_FEATURE_CPUDESC, writer->cpu ? put_cpu : NULL},
                    {PERF_FEATURE_EVENT_DESC, put_descriptions},
                    {PERF_FEATURE_COMPRESSED, writer->compression ? put_compression : NULL}};
    struct perf_section section = {0};
    size_t entry = writer->pending->len;
    uint64_t bits = 0;

    for (size_t i = 0; i < ARRAY_SIZE(features); i++)
        if (features[i].put)
            PUT(writer, section);
    for (size_t i = 0; i < ARRAY_SIZE(features); i++) {
        if (!features[i].put)
            continue;
        section.offset = position(writer);
        features[i].put(writer);
        section.size = position(writer) - section.offset;
        memcpy(writer->pending->data + entry, &section, sizeof(section));
        entry += sizeof(section);
        bits |= BIT(features[i].bit);
    }
    return bits;
}

static bool write_at(const struct perf_writer *writer, uint64_t at, const void *bytes, size_t size)
{
    for (size_t done = 0; done < size;) {
        ssize_t written = pwrite(fileno(writer->file), (const uint8_t *)bytes + done, size - done,
                                 (off_t)(at + done));

        if (written < 0)
            return false;
        done += (size_t)written;
    }
    return true;
}

/*
 * New records take the place of the features. So the header first disowns those, and only in the
 * end takes in what was written. Without its features a file lacks no more than its events' names.
 */
static bool append(struct perf_writer *writer)
{
    struct perf_file_header *old = &writer->header, new = *old;
    uint64_t at = old->data.offset + old->data.size;
    bool worked;

    new.data.offset = old->attributes.offset + old->attributes.size;
    new.data.size = position(writer) - new.data.offset;
    new.features[0] = put_features(writer);
    old->features[0] = 0;
    worked = (!at || write_at(writer, 0, old, sizeof(*old))) &&
             write_at(writer, at, writer->pending->data, writer->pending->len) &&
             write_at(writer, 0, &new, sizeof(new));
    g_byte_array_set_size(writer->pending, 0);
    if (worked)
        *old = new;
    return worked;
}

/* Takes the pending records out, and leaves what comes before them. */
static GByteArray *take_records(struct perf_writer *writer)
{
    GByteArray *records =
        g_byte_array_append(g_byte_array_new(), writer->pending->data + writer->first_record,
                            writer->pending->len - writer->first_record);

    g_byte_array_set_size(writer->pending, writer->first_record);
    return records;
}

static bool compress_records(struct perf_writer *writer)
{
    g_autoptr(GByteArray) records = take_records(writer);
    uint8_t packed[ZSTD_COMPRESSBOUND(PACKED_CHUNK_BYTES)];

    for (size_t at = 0; at < records->len; at += PACKED_CHUNK_BYTES) {
        size_t size =
            ZSTD_compress(packed, sizeof(packed), records->data + at,
                          MIN(records->len - at, PACKED_CHUNK_BYTES), (int)writer->compression);

        if (ZSTD_isError(size)) {
            errno = ENOMEM;
            return false;
        }
        put_head(writer, PERF_RECORD_COMPRESSED, 0, size);
        put(writer, packed, size);
        writer->packed_bytes += size;
    }
    writer->plain_bytes += records->len;
    return true;
}

static void put_feature_record(struct perf_writer *writer, uint64_t bit,
                               void (*put_section)(struct perf_writer *writer))
{
    unsigned start = writer->pending->len;
    uint16_t size;

    put_head(writer, PERF_RECORD_HEADER_FEATURE, 0, 0);
    PUT(writer, bit);
    put_section(writer);
    size = (uint16_t)(writer->pending->len - start);
    memcpy(writer->pending->data + start + offsetof(struct perf_event_header, size), &size,
           sizeof(size));
}

/* A reader of a pipe must have the features and the build IDs before the records that need them. */
static bool send_down_pipe(struct perf_writer *writer)
{
    g_autoptr(GByteArray) records = take_records(writer);
    bool worked;

    if (writer->first_record) {
        put_feature_record(writer, PERF_FEATURE_EVENT_DESC, put_descriptions);
        if (writer->cpu)
            put_feature_record(writer, PERF_FEATURE_CPUDESC, put_cpu);
        if (writer->compression)
            put_feature_record(writer, PERF_FEATURE_COMPRESSED, put_compression);
    }
    if (writer->id_count != writer->sent_ids)
        put_build_ids(writer);
    writer->sent_ids = writer->id_count;
    put(writer, records->data, records->len);
    worked = fwrite(writer->pending->data, 1, writer->pending->len, writer->file) ==
                 writer->pending->len &&
             fflush(writer->file) == 0;
    g_byte_array_set_size(writer->pending, writer->first_record = 0);
    return worked;
}

/* On a full disk there is still room for the features where they were. */
bool perf_write_commit(struct perf_writer *writer)
{
    int cause;

    if (writer->compression && !compress_records(writer))
        return false;
    if (writer->is_pipe)
        return send_down_pipe(writer);
    writer->first_record = 0;
    if (append(writer))
        return true;
    cause = errno;
    if (writer->header.data.size)
        append(writer);
    errno = cause;
    return false;
}

void perf_write_release(struct perf_writer *writer)
{
    g_byte_array_unref(writer->pending);
}
