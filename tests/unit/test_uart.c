/* Links: drivers/uart.c */
#include "drivers/uart.h"
#include "guest_test.h"

enum {
    DATA = 0,
    LINE_CONTROL = 3,
    LINE_STATUS = 5
};

/* Memory stands in for the registers. It has no divisor latch, so DATA shows the low byte. */
static uint32_t storage[8];

static uint8_t *at(const struct config_serial *place, size_t number)
{
    return (uint8_t *)storage + number * place->width;
}

static struct config_serial idle_uart(uint8_t width, uint32_t clock_hz)
{
    struct config_serial place = {(hpa_t)storage, clock_hz, width, false};

    memset(storage, 0, sizeof(storage));
    *at(&place, LINE_STATUS) = 0x60;
    return place;
}

static void registers_lie_as_far_apart_as_they_are_wide(void **state)
{
    (void)state;
    for (uint8_t width = 1; width <= 4; width *= 2) {
        struct config_serial place = idle_uart(width, 0);

        assert_true(uart_answers(&place) && uart_open(&place, 9600));
        assert_true(*at(&place, DATA) == 12 && *at(&place, LINE_CONTROL) == 3);
        uart_send_now("x", 1);
        assert_int_equal(uart_receive(), -1);
        *at(&place, LINE_STATUS) |= 1;
        assert_int_equal(uart_receive(), 'x');
    }
}

static void the_divisor_follows_the_clock_or_stays(void **state)
{
    struct config_serial place = idle_uart(4, 48000000);

    (void)state;
    assert_true(uart_open(&place, 115200));
    assert_true(uart_open(&place, 0));
    assert_int_equal(*at(&place, DATA), 26);
    place.clock_hz = 2500000;
    assert_false(uart_open(&place, 115200));
}

static void a_uart_that_has_gone_gives_no_input_and_holds_nobody_up(void **state)
{
    struct config_serial place = idle_uart(1, 0);

    (void)state;
    assert_true(uart_open(&place, 115200));
    memset(storage, 0xff, sizeof(storage));
    assert_int_equal(uart_receive(), -1);
    assert_int_not_equal(uart_room(), 0);
    assert_int_equal(uart_overruns(), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(registers_lie_as_far_apart_as_they_are_wide),
        cmocka_unit_test(the_divisor_follows_the_clock_or_stays),
        cmocka_unit_test(a_uart_that_has_gone_gives_no_input_and_holds_nobody_up),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
