/* Links: core/lib/text.c */
#include <limits.h>
#include <setjmp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "core/lib/text.h"

#include <cmocka.h>

static PRINTF(1) void assert_like_printf(const char *format, ...)
{
    char expected[TEXT_CAPACITY];
    struct text text = {0};
    va_list arguments;

    va_start(arguments, format);
    text_add_list(&text, format, arguments);
    vsnprintf(expected, sizeof(expected), format, arguments);
    va_end(arguments);
    assert_string_equal(text.chars, expected);
    assert_int_equal(text.length, strlen(expected));
}

static void conversions_match_printf(void **state)
{
    static const char unterminated[] = {'a', 'b'};

    (void)state;
    assert_like_printf("plain, 100%% %c%s", 'x', "yz");
    assert_like_printf("%d %d %d %ld %ld", 0, INT_MIN, INT_MAX, LONG_MIN, LONG_MAX);
    assert_like_printf("%u %lu %zu %x %lx", UINT_MAX, ULONG_MAX, SIZE_MAX, UINT_MAX, ULONG_MAX);
    assert_like_printf("[%6s] [%-6s] [%1s]", "abc", "abc", "abc");
    assert_like_printf("[%.*s] [%.*s] [%-4.*s]", 2, unterminated, 9, "abc", 0, "abc");
}

static void random_numbers_match_printf(void **state)
{
    unsigned seed = 1;

    (void)state;
    for (unsigned round = 0; round < 5000; round++) {
        uint64_t high = (uint64_t)rand_r(&seed) << 33;
        uint64_t value = (high ^ (uint64_t)rand_r(&seed)) >> (round % 64);

        assert_like_printf("%lu %12lu %-12lu| %016lx %02x %ld %8d", value, value, value, value,
                           (unsigned)value, (long)value, (int)value);
    }
}

static void excess_is_cut_off(void **state)
{
    struct text text = {0};

    (void)state;
    text_add(&text, "%397s", "");
    text_add(&text, "%u", 12345);
    text_add(&text, "more");
    assert_int_equal(text.length, TEXT_CAPACITY - 1);
    assert_string_equal(text.chars + 396, " 12");
}

static void failing_replaces_the_text(void **state)
{
    struct text text = {0};

    (void)state;
    text_add(&text, "something long");
    assert_false(text_fail(&text, "no %s", "luck"));
    assert_string_equal(text.chars, "no luck");
    text_clear(&text);
    assert_string_equal(text.chars, "");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(conversions_match_printf),
        cmocka_unit_test(random_numbers_match_printf),
        cmocka_unit_test(excess_is_cut_off),
        cmocka_unit_test(failing_replaces_the_text),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
