/* Links: core/lib/frame.c -lz */
#include <zlib.h>

#include "core/lib/frame.h"
#include "guest_test.h"

#define BASE64URL "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_"

static struct frame_decoder decoder;
static uint8_t payload[TALLY_MAX_REPLY_BYTES + 1];
static char chars[FRAME_CHARS(sizeof(payload))];

static size_t encode_random(size_t size)
{
    for (size_t i = 0; i < size; i++)
        payload[i] = (uint8_t)random_word();
    return frame_encode(payload, size, chars);
}

/* The result for the last character. */
static enum frame_result feed(const char *text, size_t length)
{
    enum frame_result result = FRAME_TEXT;

    for (size_t i = 0; i < length; i++)
        result = frame_decode(&decoder, (uint8_t)text[i]);
    return result;
}

static void assert_arrives(size_t length, size_t size)
{
    assert_int_equal(feed(chars, length), FRAME_COMPLETE);
    assert_int_equal(decoder.size, size);
    assert_memory_equal(decoder.payload, payload, size);
}

/* Reads the characters a bit at a time, as RFC 4648 describes them. */
static void assert_is_base64_with_crc(size_t length, size_t size)
{
    uint8_t bytes[FRAME_MAX_BYTES + 1] = {0};
    uint32_t crc = (uint32_t)crc32(0, payload, (unsigned)size);

    for (size_t bit = 0; bit < (length - 2) * 6; bit++) {
        const char *digit = strchr(BASE64URL, chars[1 + bit / 6]);

        assert_non_null(digit);
        bytes[bit / 8] |= ((64 - strlen(digit)) >> (5 - bit % 6) & 1) << (7 - bit % 8);
    }
    assert_memory_equal(bytes, payload, size);
    assert_memory_equal(bytes + size, &crc, sizeof(crc));
}

static void every_size_is_encoded_as_documented_and_comes_back(void **state)
{
    (void)state;
    for (size_t size = 0; size <= TALLY_MAX_REPLY_BYTES; size += size < 48 ? 1 : 7) {
        size_t length = encode_random(size);

        assert_int_equal(length, FRAME_CHARS(size));
        assert_int_equal(chars[0], 0x1f);
        assert_int_equal(chars[length - 1], '.');
        assert_is_base64_with_crc(length, size);
        assert_arrives(length, size);
    }
}

static void a_frame_beyond_the_limit_is_not_taken(void **state)
{
    (void)state;
    assert_arrives(encode_random(TALLY_MAX_REPLY_BYTES), TALLY_MAX_REPLY_BYTES);
    assert_int_not_equal(feed(chars, encode_random(sizeof(payload))), FRAME_COMPLETE);
    assert_int_equal(feed("a", 1), FRAME_TEXT);
}

static void text_passes_and_a_line_end_abandons_a_frame(void **state)
{
    size_t length = encode_random(10);

    (void)state;
    assert_int_equal(feed("\x1f.", 2), FRAME_DAMAGED);
    assert_int_equal(feed(".", 1), FRAME_TEXT);
    assert_int_equal(feed(chars, length - 1), FRAME_PARTIAL);
    assert_int_equal(feed("\n", 1), FRAME_TEXT);
    assert_int_equal(feed(".", 1), FRAME_TEXT);
}

static void flow_control_bytes_inside_a_frame_do_no_harm(void **state)
{
    size_t length = encode_random(20);

    (void)state;
    feed(chars, 9);
    assert_int_equal(feed("\x13\x11\xff", 4), FRAME_PARTIAL);
    assert_int_equal(feed(chars + 9, length - 9), FRAME_COMPLETE);
}

static void damage_is_noticed_and_the_next_frame_arrives(void **state)
{
    (void)state;
    for (unsigned round = 0; round < 2000; round++) {
        size_t size = 1 + random_below(60), length = encode_random(size);
        size_t at = random_below(length - 2); /* the last digit has spare bits */

        chars[at] = (char)(chars[at] ^ (1 + random_below(UINT8_MAX)));
        assert_int_not_equal(feed(chars, length), FRAME_COMPLETE);
        for (unsigned noise = random_below(50); noise; noise--)
            frame_decode(&decoder, (uint8_t)random_word());
        assert_arrives(encode_random(size), size);
    }
}

static void numbers_are_leb128(void **state)
{
    uint8_t bytes[16];
    struct wire_writer writer = {.bytes = bytes, .capacity = sizeof(bytes)};

    (void)state;
    wire_put(&writer, 127);
    wire_put(&writer, 128);
    wire_put(&writer, 624485);
    wire_put_string(&writer, "hi");
    wire_put_string(&writer, NULL);
    assert_int_equal(writer.size, 10);
    assert_memory_equal(bytes, "\x7f\x80\x01\xe5\x8e\x26\x02hi", 10);
    assert_int_equal(wire_fold_sign(-1), 1);
    assert_int_equal(wire_fold_sign(1), 2);
    assert_int_equal(wire_fold_sign(INT64_MIN), UINT64_MAX);
}

static void values_come_back_and_a_short_buffer_is_an_overrun(void **state)
{
    (void)state;
    for (unsigned round = 0; round < 5000; round++) {
        int64_t number = (int64_t)random_word() >> round % 64;
        size_t capacity = 1 + random_below(20);
        struct wire_writer writer = {.bytes = malloc(capacity), .capacity = capacity};
        struct wire_reader reader = {.bytes = writer.bytes};
        char string[6];
        int64_t got;

        wire_put(&writer, wire_fold_sign(number));
        wire_put_string(&writer, "tally");
        reader.size = writer.size;
        got = wire_unfold_sign(wire_get(&reader));
        wire_get_string(&reader, string, sizeof(string));
        assert_int_equal(reader.overrun, writer.overrun);
        assert_string_equal(string, writer.overrun ? "" : "tally");
        assert_true(writer.overrun || (got == number && !wire_get_rest(&reader).size));
        assert_true(!writer.overrun || capacity < 16);
        free(writer.bytes);
    }
}

static void endless_numbers_and_long_strings_are_overruns(void **state)
{
    struct wire_reader endless = {.bytes = memset(payload, UINT8_MAX, 20), .size = 20};
    struct wire_reader too_long = {.bytes = (const uint8_t *)"\x04long", .size = 5};
    char string[4];

    (void)state;
    assert_int_equal(wire_get(&endless), 0);
    assert_true(endless.overrun);
    wire_get_string(&too_long, string, sizeof(string));
    assert_string_equal(string, "");
    assert_true(too_long.overrun);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_size_is_encoded_as_documented_and_comes_back),
        cmocka_unit_test(a_frame_beyond_the_limit_is_not_taken),
        cmocka_unit_test(text_passes_and_a_line_end_abandons_a_frame),
        cmocka_unit_test(flow_control_bytes_inside_a_frame_do_no_harm),
        cmocka_unit_test(damage_is_noticed_and_the_next_frame_arrives),
        cmocka_unit_test(numbers_are_leb128),
        cmocka_unit_test(values_come_back_and_a_short_buffer_is_an_overrun),
        cmocka_unit_test(endless_numbers_and_long_strings_are_overruns),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
