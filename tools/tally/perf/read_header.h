/* What a perf.data says around its records. For read.c, on tally's main thread. */
#pragma once

#include <glib.h>
#include <string.h>

#include "core/lib/text.h"
#include "format.h"
#include "symbols/build_id.h"

#define PERF_READ_MAX_EVENTS 256

struct header_event {
    struct perf_event_attr attribute; /* only the first version's fields */
    const char *name;
};

/* Its strings lie in the file. So does `data`, unless that was compressed. */
struct header {
    struct header_event events[PERF_READ_MAX_EVENTS];
    unsigned event_count;
    GHashTable *event_ids; /* gives a struct header_event */
    GHashTable *build_ids; /* in hexadecimal, by path */
    const char *cpu;       /* or NULL */
    struct blob data;
    GByteArray *unpacked; /* or NULL */
};

/* Release it even if this fails. */
MUST_CHECK bool header_read(struct header *header, struct blob file, struct text *cause);
void header_release(struct header *header);

/* Free it with g_free(). */
char *header_spell_build_id(const uint8_t bytes[BUILD_ID_BYTES], unsigned size);

/* These two take from the front of `from`, and fail if it is too short. */
static inline bool blob_split(struct blob *from, uint64_t size, struct blob *front)
{
    if (size > from->size)
        return false;
    *front = (struct blob){from->data, size};
    *from = (struct blob){from->data + size, from->size - size};
    return true;
}

static inline bool blob_take(struct blob *from, void *to, size_t size)
{
    struct blob bytes;

    return blob_split(from, size, &bytes) && memcpy(to, bytes.data, size);
}

/* NULL unless it ends within the bytes. */
static inline const char *blob_string(struct blob bytes)
{
    return bytes.size && memchr(bytes.data, '\0', bytes.size) ? (const char *)bytes.data : NULL;
}

static inline bool blob_take_record(struct blob *from, struct perf_event_header *head,
                                    struct blob *body)
{
    return blob_take(from, head, sizeof(*head)) &&
           blob_split(from, head->size - sizeof(*head), body);
}
