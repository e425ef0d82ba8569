/* Links: pmu/meter.c */
#include "meter_test.h"

static struct meter meter;
static struct bucket last_exit;

/* Takes the steps, of which s is start, n entry, x exit and p stop. */
static bool panics(const char *steps)
{
    meter = (struct meter){.slots = 2, .snapshot_slots = 1};
    if (setjmp(after_panic))
        return true;
    for (const char *step = steps; *step; step++) {
        if (*step == 's')
            meter_start(&meter, true);
        else if (*step == 'n')
            meter_entry(&meter);
        else if (*step == 'x')
            meter_exit(&meter);
        else
            meter_stop(&meter, &last_exit);
    }
    return false;
}

static void every_wrong_order_panics(void **state)
{
    static const char *const may_follow[] = {
        ['\0'] = "s", ['s'] = "np", ['n'] = "x", ['x'] = "np", ['p'] = "s"};

    (void)state;
    for (unsigned choices = 0; choices < BIT(12); choices++) {
        char steps[7] = {0};
        bool wrong = false;

        for (unsigned i = 0; i < 6 && !wrong; i++) {
            steps[i] = "snxp"[choices >> 2 * i & 3];
            wrong = !strchr(may_follow[i ? steps[i - 1] : 0], steps[i]);
            assert_int_equal(panics(steps), wrong);
        }
    }
}

static void time_before_a_start_is_self_and_before_a_stop_the_vcpus(void **state)
{
    (void)state;
    assert_false(panics("s"));
    assert_ptr_equal(charged, &meter.self);
    assert_ptr_equal(meter.exit_reader, read_slots);
    assert_false(panics("snxp"));
    assert_ptr_equal(charged, &last_exit);
    meter_start(&meter, false);
    assert_ptr_equal(meter.exit_reader, read_only_the_tsc);
    assert_int_equal(meter.self.events[0], 2); /* start and stop read the counters even so */
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_wrong_order_panics),
        cmocka_unit_test(time_before_a_start_is_self_and_before_a_stop_the_vcpus),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
