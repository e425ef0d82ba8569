#include "message.h"

#include <string.h>

#define RECEIPT_VERSION 0

bool message_decode(struct message *message, const struct frame_decoder *decoder)
{
    struct wire_reader in = {decoder->payload, decoder->size, 0, false};

    *message = (struct message){.version = wire_get(&in)};
    message->number = wire_get(&in);
    message->session = wire_get(&in);
    message->sequence = wire_get(&in);
    if (message->number == TALLY_REPLY) {
        message->status = wire_get(&in);
        message->total = wire_get(&in);
        message->offset = wire_get(&in);
    } else {
        message->piece_limit = wire_get(&in);
    }
    message->rest = wire_get_rest(&in);
    return !in.overrun && message->session;
}

struct frame message_encode(const struct message *message)
{
    uint8_t payload[TALLY_MAX_REPLY_BYTES];
    struct wire_writer out = {payload, sizeof(payload), 0, false};
    struct frame frame;

    wire_put(&out, message->version);
    wire_put(&out, message->number);
    wire_put(&out, message->session);
    wire_put(&out, message->sequence);
    if (message->number == TALLY_REPLY) {
        wire_put(&out, message->status);
        wire_put(&out, message->total);
        wire_put(&out, message->offset);
    } else {
        wire_put(&out, message->piece_limit);
    }
    wire_put_raw(&out, message->rest.data, message->rest.size);
    frame.size = frame_encode(payload, out.size, frame.chars);
    return frame;
}

struct frame receipt_encode(const char *lab)
{
    uint8_t payload[TEXT_CAPACITY + 1];
    struct wire_writer out = {payload, sizeof(payload), 0, false};
    struct frame frame;

    wire_put(&out, RECEIPT_VERSION);
    wire_put_raw(&out, lab, strlen(lab));
    frame.size = frame_encode(payload, out.size, frame.chars);
    return frame;
}

bool receipt_decode(struct text *lab, const struct frame_decoder *decoder)
{
    if (!decoder->size || decoder->payload[0] != RECEIPT_VERSION)
        return false;
    text_clear(lab);
    text_add(lab, "%.*s", (int)decoder->size - 1, (const char *)decoder->payload + 1);
    return true;
}
