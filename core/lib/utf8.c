#include "core/lib/utf8.h"

#define FIRST_SURROGATE 0xd800
#define LAST_SURROGATE  0xdfff
#define LAST_CODE_POINT 0x10ffff

static enum utf8_result utf8_begin(struct utf8_decoder *decoder, uint8_t byte)
{
    if (byte < 0x80)
        *decoder = (struct utf8_decoder){byte, 0, 0};
    else if ((byte & 0xe0) == 0xc0)
        *decoder = (struct utf8_decoder){byte & 0x1fU, 0x80, 1};
    else if ((byte & 0xf0) == 0xe0)
        *decoder = (struct utf8_decoder){byte & 0x0fU, 0x800, 2};
    else if ((byte & 0xf8) == 0xf0)
        *decoder = (struct utf8_decoder){byte & 0x07U, 0x10000, 3};
    else
        return UTF8_INVALID;
    return decoder->missing ? UTF8_PARTIAL : UTF8_COMPLETE;
}

enum utf8_result utf8_decode(struct utf8_decoder *decoder, uint8_t byte)
{
    uint32_t code_point = decoder->code_point << 6 | (byte & 0x3fU);

    if (!decoder->missing)
        return utf8_begin(decoder, byte);
    if ((byte & 0xc0) != 0x80) {
        decoder->missing = 0;
        return UTF8_INVALID;
    }
    decoder->code_point = code_point;
    if (--decoder->missing)
        return UTF8_PARTIAL;
    if (code_point < decoder->smallest || code_point > LAST_CODE_POINT ||
        (code_point >= FIRST_SURROGATE && code_point <= LAST_SURROGATE))
        return UTF8_INVALID;
    return UTF8_COMPLETE;
}

bool utf8_is_printable(uint32_t code_point)
{
    static const struct {
        uint32_t first, last;
    } hidden[] = {{0, 0x1f}, {0x7f, 0x9f}, {0x200e, 0x200f}, {0x2028, 0x202e}, {0x2066, 0x2069}};

    for (size_t i = 0; i < ARRAY_SIZE(hidden); i++)
        if (code_point >= hidden[i].first && code_point <= hidden[i].last)
            return false;
    return true;
}
