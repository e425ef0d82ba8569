/* The layout is in Linux's tools/perf/Documentation/perf.data-file-format.txt. */
#include "read_header.h"

#include <zstd.h>

#define MAX_UNPACKED_BYTES (2 * GIB)

static bool find_section(struct blob file, struct perf_section section, struct blob *bytes)
{
    return blob_split(&file, section.offset, bytes) && blob_split(&file, section.size, bytes);
}

static bool take_string(struct blob *from, const char **string)
{
    struct blob bytes;
    uint32_t size;

    return blob_take(from, &size, sizeof(size)) && blob_split(from, size, &bytes) &&
           (*string = blob_string(bytes));
}

char *header_spell_build_id(const uint8_t bytes[BUILD_ID_BYTES], unsigned size)
{
    struct build_id id = build_id_make(bytes, size);

    return g_strdup(build_id_text(&id).chars);
}

static bool read_events(struct header *header, struct blob file, const struct perf_file_header *top)
{
    struct blob list, entry, ids;
    struct perf_section place;

    if (top->attribute_size < PERF_ATTR_SIZE_VER0 + sizeof(place) ||
        !find_section(file, top->attributes, &list))
        return false;
    while (blob_split(&list, top->attribute_size - sizeof(place), &entry)) {
        struct header_event *event = &header->events[header->event_count++];

        memcpy(&event->attribute, entry.data, PERF_ATTR_SIZE_VER0);
        event->name = "events";
        if (!blob_take(&list, &place, sizeof(place)) || !find_section(file, place, &ids))
            return false;
        for (uint64_t id; blob_take(&ids, &id, sizeof(id));)
            g_hash_table_insert(header->event_ids, (void *)id, event);
    }
    return header->event_count;
}

/* They come in the order of the attributes. */
static bool read_event_names(struct header *header, struct blob from)
{
    uint32_t count, attribute_size, id_count;
    struct blob skipped;

    if (!blob_take(&from, &count, sizeof(count)) || count > header->event_count ||
        !blob_take(&from, &attribute_size, sizeof(attribute_size)))
        return false;
    for (unsigned i = 0; i < count; i++)
        if (!blob_split(&from, attribute_size, &skipped) ||
            !blob_take(&from, &id_count, sizeof(id_count)) ||
            !take_string(&from, &header->events[i].name) ||
            !blob_split(&from, id_count * sizeof(uint64_t), &skipped))
            return false;
    return true;
}

static bool read_build_ids(struct header *header, struct blob from)
{
    struct perf_event_header head;
    struct perf_build_id entry;
    struct blob body;

    while (from.size) {
        if (!blob_take_record(&from, &head, &body) || !blob_take(&body, &entry, sizeof(entry)) ||
            !blob_string(body))
            return false;
        g_hash_table_insert(header->build_ids, (char *)body.data,
                            header_spell_build_id(entry.bytes, head.misc & PERF_MISC_BUILD_ID_SIZE
                                                                   ? entry.size
                                                                   : BUILD_ID_BYTES));
    }
    return true;
}

static bool read_feature(struct header *header, uint64_t bit, struct blob bytes)
{
    if (bit == PERF_FEATURE_BUILD_ID)
        return read_build_ids(header, bytes);
    if (bit == PERF_FEATURE_CPUDESC)
        return take_string(&bytes, &header->cpu);
    if (bit == PERF_FEATURE_COMPRESSED)
        header->unpacked = header->unpacked ?: g_byte_array_new();
    return bit != PERF_FEATURE_EVENT_DESC || read_event_names(header, bytes);
}

/* After the data comes the place of each feature whose bit is set. */
static bool read_features(struct header *header, struct blob file,
                          const struct perf_file_header *top)
{
    struct blob places = file, bytes;
    struct perf_section place;
    bool is_whole = blob_split(&places, top->data.offset + top->data.size, &bytes);

    for (unsigned bit = 0; is_whole && bit < 64; bit++) {
        if (!(top->features[0] & BIT(bit)))
            continue;
        is_whole = blob_take(&places, &place, sizeof(place)) && find_section(file, place, &bytes) &&
                   read_feature(header, bit, bytes);
    }
    return is_whole;
}

static bool read_piped_event(struct header *header, struct blob body)
{
    struct header_event *event = &header->events[header->event_count];
    struct blob start = body;

    if (header->event_count == PERF_READ_MAX_EVENTS - 1 ||
        !blob_take(&start, &event->attribute, PERF_ATTR_SIZE_VER0) ||
        !blob_split(&body, event->attribute.size, &start))
        return false;
    header->event_count++;
    event->name = "events";
    for (uint64_t id; blob_take(&body, &id, sizeof(id));)
        g_hash_table_insert(header->event_ids, (void *)id, event);
    return true;
}

/* What a file has in its header, a pipe has in records among the others. */
static bool read_pipe(struct header *header, struct blob file)
{
    struct perf_event_header head;
    struct blob body;
    bool is_whole = blob_split(&file, PERF_PIPE_HEADER_BYTES, &body);
    uint64_t bit;

    for (header->data = file; is_whole && file.size;) {
        const uint8_t *start = file.data;

        if (!blob_take_record(&file, &head, &body))
            return false;
        if (head.type == PERF_RECORD_HEADER_ATTR)
            is_whole = read_piped_event(header, body);
        else if (head.type == PERF_RECORD_HEADER_BUILD_ID)
            is_whole = read_build_ids(header, (struct blob){start, head.size});
        else if (head.type == PERF_RECORD_HEADER_FEATURE && blob_take(&body, &bit, sizeof(bit)))
            is_whole = read_feature(header, bit, body);
    }
    return is_whole && header->event_count;
}

static bool unpack_record(ZSTD_DStream *stream, struct blob body, GByteArray *records)
{
    uint8_t block[64 * KIB];
    ZSTD_inBuffer in = {body.data, body.size, 0};
    ZSTD_outBuffer out;

    do {
        out = (ZSTD_outBuffer){block, sizeof(block), 0};
        if (ZSTD_isError(ZSTD_decompressStream(stream, &out, &in)) ||
            records->len > MAX_UNPACKED_BYTES)
            return false;
        g_byte_array_append(records, block, (unsigned)out.pos);
    } while (in.pos < in.size || out.pos == out.size);
    return true;
}

/* A record may be split between two compressed ones, so those that are not compressed go first. */
static bool unpack(struct header *header)
{
    ZSTD_DStream *stream = ZSTD_createDStream();
    struct perf_event_header head;
    struct blob body;
    bool is_whole = stream;

    for (unsigned takes_packed = 0; takes_packed < 2; takes_packed++) {
        for (struct blob data = header->data; is_whole && data.size;) {
            const uint8_t *start = data.data;

            is_whole = blob_take_record(&data, &head, &body);
            if (is_whole && head.type == PERF_RECORD_COMPRESSED && takes_packed)
                is_whole = unpack_record(stream, body, header->unpacked);
            else if (is_whole && head.type != PERF_RECORD_COMPRESSED && !takes_packed)
                g_byte_array_append(header->unpacked, start, head.size);
        }
    }
    ZSTD_freeDStream(stream);
    header->data = (struct blob){header->unpacked->data, header->unpacked->len};
    return is_whole;
}

bool header_read(struct header *header, struct blob file, struct text *cause)
{
    struct perf_file_header top = {0};
    struct blob start = file;
    bool is_whole = blob_take(&start, &top, sizeof(top));

    *header =
        (struct header){.event_ids = g_hash_table_new(NULL, NULL),
                        .build_ids = g_hash_table_new_full(g_str_hash, g_str_equal, NULL, g_free)};
    if (top.size == PERF_PIPE_HEADER_BYTES)
        is_whole = read_pipe(header, file);
    else if (top.attribute_size && top.attributes.size / top.attribute_size >= PERF_READ_MAX_EVENTS)
        return text_fail(cause, "it has more than %u events", PERF_READ_MAX_EVENTS - 1);
    else
        is_whole = is_whole && find_section(file, top.data, &header->data) &&
                   read_events(header, file, &top) && read_features(header, file, &top);
    if (is_whole && header->unpacked && !unpack(header))
        return text_fail(cause, "its compressed records are damaged, or hold more than 2 GiB");
    return is_whole || text_fail(cause, "the recording is damaged or cut short");
}

void header_release(struct header *header)
{
    g_hash_table_unref(header->event_ids);
    g_hash_table_unref(header->build_ids);
    if (header->unpacked)
        g_byte_array_unref(header->unpacked);
}
