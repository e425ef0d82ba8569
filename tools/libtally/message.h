/* Requests and replies, as a tool sees them. See docs/protocol.md. */
#pragma once

#include "core/lib/frame.h"
#include "core/lib/text.h"

/* The most that the fields before a request's arguments take. */
#define REQUEST_HEADER_BYTES   24
#define REQUEST_ARGUMENT_BYTES (TALLY_MAX_REQUEST_BYTES - REQUEST_HEADER_BYTES)

struct message {
    uint64_t version, number, session, sequence;
    uint64_t piece_limit;           /* a request's */
    uint64_t status, total, offset; /* a reply's */
    struct blob rest;               /* the arguments, or the piece */
};

/* `rest` points into the decoder. */
MUST_CHECK bool message_decode(struct message *message, const struct frame_decoder *decoder);

struct frame {
    size_t size;
    char chars[FRAME_CHARS(TALLY_MAX_REPLY_BYTES)];
};

struct frame message_encode(const struct message *message);

/* A hub's word that a request has reached a lab machine of that name, which may be slow. */
struct frame receipt_encode(const char *lab);
MUST_CHECK bool receipt_decode(struct text *lab, const struct frame_decoder *decoder);

/* A number of a result that must be below the limit. Any other is an overrun, and gives 0. */
static inline unsigned wire_get_below(struct wire_reader *reader, uint64_t limit)
{
    uint64_t number = wire_get(reader);

    reader->overrun |= number >= limit;
    return number < limit ? (unsigned)number : 0;
}
