/* Links: -Itools tools/libtally/description.c tools/libtally/errors.c tools/libtally/interval.c
 * tools/libtally/reading.c tools/libtally/rows.c core/lib/frame.c core/lib/schema.c core/lib/text.c
 */
#include <setjmp.h>
#include <stdlib.h>

#include "libtally/description.h"
#include "libtally/rows.h"

#include <cmocka.h>

#define ALL_FLAGS (TALLY_READ_REASONS | TALLY_READ_EXIT_TIMES)
#define PUT(out, ...)                                                                              \
    put_all(out, (uint64_t[]){__VA_ARGS__}, sizeof((uint64_t[]){__VA_ARGS__}) / sizeof(uint64_t))

static const unsigned core_0[] = {0};
static const struct tally_vm vms[] = {{.vcpu_count = 1, .cores = core_0},
                                      {.vcpu_count = 1, .cores = core_0}};
static const struct tally_info info = {.core_count = 1, .vm_count = 2, .vms = vms};

/* A snapshot event, then one that is gated on both sides. The second VM is not wanted. */
static const struct row_layout layout = {
    3, {{0, 0, .has_reasons = true}, {.guest = 1, .host = 2}}, 0, .info = &info};

static uint8_t bytes[1024];
static bool has_corrections; /* which the first release does not send */

static void put_all(struct wire_writer *out, const uint64_t *numbers, size_t count)
{
    for (size_t i = 0; i < count; i++)
        wire_put(out, numbers[i]);
}

/* After `n` like stretches, in which the first event had its counter for `counted` of the time. */
static size_t write_rows(uint64_t n, uint64_t counted)
{
    struct wire_writer out = {bytes, sizeof(bytes), 0, false};

    PUT(&out, TALLY_ROW_CORE, 0, 2000 * n, 300 * n, 700 * n);
    PUT(&out, 3, 7 * n, 999 * n, 2 * counted, 0, 50 * n, 2000 * n, 9 * n, 29 * n, 2000 * n);
    for (uint64_t vm = 0; vm < 2; vm++) {
        PUT(&out, TALLY_ROW_VCPU, 0, vm, 0, 5 * n, 4 * n, n, 800 * n, 200 * n, 0);
        PUT(&out, 3, 100 * n, 110 * n, 40 * n, counted);
        PUT(&out, 50 * n, 55 * n, 0, 1000 * n, 0, 0, 20 * n, 1000 * n);
        PUT(&out, 1, TALLY_EXIT_CPUID, 4 * n, 200 * n, 40 * n, 0, 0);
        PUT(&out, 1, TALLY_EXIT_CPUID, tally_bin_of(50), 4 * n);
        if (has_corrections)
            PUT(&out, TALLY_ROW_CORRECTION, TALLY_RDPMC_TRAPS, 900 * n, 8 * n, 3, 6 * n, 2 * n,
                5 * n, 0, 0, 0);
    }
    PUT(&out, TALLY_ROW_END, 0);
    return out.size;
}

/* NULL if the bytes are refused. */
static struct tally_reading *read_rows(size_t size)
{
    struct reading *reading = reading_create(2, 1, 1, ALL_FLAGS);
    struct wire_reader in = {bytes, size, 0, false};

    rows_read(reading, &layout, &in);
    if (!in.overrun)
        return &reading->public;
    tally_reading_free(&reading->public);
    return NULL;
}

static void scaling_is_exact_and_invents_nothing(void **state)
{
    (void)state;
    assert_int_equal(count_scale(UINT64_MAX, 0, 7, 7).value, UINT64_MAX);
    assert_int_equal(count_scale(BIT(60), 0, BIT(50), BIT(52)).value, BIT(62));
    assert_int_equal(count_scale(BIT(63), 0, 1, 4).value, UINT64_MAX);
    assert_int_equal(count_scale(1, 0, 3, 5).value, 2);
    assert_true(count_scale(1, 0, 1, 4).coverage == 0.25);
    assert_true(count_scale(0, 0, 0, 4).coverage == 0);
    assert_true(count_scale(0, 0, 0, 0).coverage == 1);
    assert_true(count_scale(9, 0, 5, 4).coverage == 1);
}

static void a_sum_scales_each_part_by_its_own_coverage(void **state)
{
    struct tally_count sum = {0}, parts[] = {count_scale(10, 11, 1, 4), count_scale(7, 7, 4, 4)};

    (void)state;
    tally_count_add(&sum, &parts[0]);
    tally_count_add(&sum, &parts[1]);
    assert_int_equal(sum.value, 47);
    assert_int_equal(sum.raw, 18);
    assert_true(sum.coverage == 0.625);
}

static void rows_become_scaled_counts(void **state)
{
    struct tally_reading *reading = read_rows(write_rows(1, 250));
    const struct tally_reason *cpuid = &reading->vcpus[0].reasons[TALLY_EXIT_CPUID];

    (void)state;
    assert_int_equal(reading->vcpu_count, 1);
    assert_int_equal(tally_total(reading, 0, TALLY_GUEST).value, 400);
    assert_int_equal(tally_total(reading, 0, TALLY_GUEST).raw, 110);
    assert_int_equal(tally_total(reading, 0, TALLY_HOST).value, 160);
    assert_int_equal(tally_total(reading, 0, TALLY_HOST).raw, 30);
    assert_int_equal(tally_total(reading, 0, TALLY_SELF).value, 28);
    assert_int_equal(cpuid->host[0].value, 160);
    assert_int_equal(cpuid->times[tally_bin_of(50)], 4);
    assert_null(reading->vcpus[0].reasons[TALLY_EXIT_IO].times);

    assert_int_equal(tally_total(reading, 1, TALLY_GUEST).value, 50);
    assert_int_equal(tally_total(reading, 1, TALLY_HOST).value, 20);
    assert_int_equal(tally_total(reading, 1, TALLY_SELF).value, 9);
    assert_int_equal(reading->cores[0].whole[1], 79);
    assert_true(cpuid->host[1].coverage == 0);
    tally_reading_free(reading);
}

static void an_interval_is_scaled_by_its_own_coverage(void **state)
{
    struct tally_reading *earlier = read_rows(write_rows(1, 1000));
    struct tally_reading *later = read_rows(write_rows(3, 1500));
    struct tally_reading *between = tally_reading_between(earlier, later);
    const struct tally_reason *cpuid = &between->vcpus[0].reasons[TALLY_EXIT_CPUID];

    (void)state;
    assert_int_equal(tally_total(between, 0, TALLY_GUEST).value, 800);
    assert_true(tally_total(between, 0, TALLY_GUEST).coverage == 0.25);
    assert_int_equal(between->cores[0].idle_tsc, 1400);
    assert_int_equal(between->vcpus[0].exits, 8);
    assert_int_equal(cpuid->host[0].value, 320);
    assert_int_equal(cpuid->times[tally_bin_of(50)], 8);
    tally_reading_free(earlier);
    tally_reading_free(later);
    tally_reading_free(between);
}

static void an_interval_leaves_out_a_vm_that_has_come_or_gone(void **state)
{
    struct tally_reading *with = read_rows(write_rows(1, 1000)),
                         *without = read_rows(write_rows(3, 1500));
    struct tally_reading *const pairs[][2] = {{with, without}, {without, with}};

    (void)state;
    without->vcpu_count = 0;
    assert_null(tally_reading_between(with, without));
    assert_null(tally_reading_between(without, with));
    ((struct reading *)without)->vm_changes[with->vcpus[0].vm]++;
    for (unsigned i = 0; i < 4; i++) {
        struct tally_reading *between;

        without->vcpu_count = i / 2; /* with 1, another VM has taken the place */
        between = tally_reading_between(pairs[i % 2][0], pairs[i % 2][1]);
        assert_true(between->core_count == 1 && between->vcpu_count == 0);
        tally_reading_free(between);
    }
    tally_reading_free(with);
    tally_reading_free(without);
}

static void bounds_are_scaled_and_subtracted_as_their_counts_are(void **state)
{
    struct tally_reading *old = read_rows(write_rows(1, 250)), *earlier, *later, *between;
    const struct tally_correction *correction;

    (void)state;
    assert_null(tally_reading_correction(old, 0));
    has_corrections = true;
    earlier = read_rows(write_rows(1, 1000));
    later = read_rows(write_rows(3, 1500));
    between = tally_reading_between(earlier, later);
    assert_int_equal(tally_reading_correction(later, 0)->bounds[0], 36);
    assert_null(tally_reading_correction(later, 1));
    correction = tally_reading_correction(between, 0);
    assert_int_equal(correction->bounds[0], 48);
    assert_int_equal(correction->bounds[1], 10);
    assert_int_equal(correction->tsc_bound, 16);
    assert_int_equal(correction->raw_guest_tsc, 1800);
    assert_int_equal(correction->notes, TALLY_RDPMC_TRAPS);

    /* Of the 10 that were taken from GUEST, 2 went to SELF. */
    assert_int_equal(tally_total(earlier, 0, TALLY_HOST).raw, 40 - 8);
    assert_int_equal(tally_total(earlier, 0, TALLY_SELF).raw, 7 - 2);
    tally_reading_free(old);
    tally_reading_free(earlier);
    tally_reading_free(later);
    tally_reading_free(between);
}

/* Its two counters gate nothing there, and so have both seen all. */
static void a_gated_event_counts_once_on_a_core_without_guests(void **state)
{
    static const struct tally_info spare = {.core_count = 2, .vm_count = 2, .vms = vms};
    struct wire_writer out = {bytes, sizeof(bytes), 0, false};
    struct reading *reading = reading_create(2, 1, 0, 0);
    struct row_layout with_spare = layout;

    (void)state;
    with_spare.info = &spare;
    PUT(&out, TALLY_ROW_CORE, 1, 2000, 300, 1700, 3, 7, 7, 2000, 9, 9, 2000, 9, 9, 2000);
    PUT(&out, TALLY_ROW_END, 0);
    rows_read(reading, &with_spare, &(struct wire_reader){bytes, out.size, 0, false});
    assert_int_equal(reading->cores[0].self[1].value, 9);
    assert_int_equal(reading->cores[0].whole[1], 9);
    tally_reading_free(&reading->public);
}

static void short_or_garbled_rows_stay_within_bounds(void **state)
{
    unsigned seed = 1, refused = 0;

    (void)state;
    has_corrections = true;
    for (size_t size = write_rows(1, 250); size--;)
        assert_null(read_rows(size));
    for (unsigned round = 0; round < 2000; round++) {
        size_t size = write_rows(1, 250);
        struct tally_reading *reading;

        bytes[(size_t)rand_r(&seed) % size] = (uint8_t)rand_r(&seed);
        reading = read_rows(size);
        refused += !reading;
        assert_true(!reading || !reading->vcpu_count || reading->vcpus[0].core == 0);
        tally_reading_free(reading);
    }
    assert_in_range(refused, 500, 1900);
}

static size_t write_hello(void)
{
    struct wire_writer out = {bytes, sizeof(bytes), 0, false};

    PUT(&out, 2000000, TALLY_INTEL, 6, 0x97, 2, 1, 'B', 0, 0, 5000);
    PUT(&out, 2, TALLY_P_CORE, 0x7ff, 1, TALLY_E_CORE, 0x33f, 0);
    PUT(&out, 2, TALLY_P_CORE, 1, 0, 0x300c0, 0, TALLY_E_CORE, 1, 0, 0, 2, 'n', 'o');
    PUT(&out, 1, 1, 'w', 2 * MIB, 1, 2, 1, 0);
    return out.size;
}

static bool take_hello(struct description *description, size_t size)
{
    struct wire_reader in = {bytes, size, 0, false};
    struct wire_hello_result hello;

    WIRE_GET(&in, hello_result, &hello);
    return !in.overrun && description_take_hello(description, &hello);
}

static void the_machine_is_described(void **state)
{
    static struct description description;
    const struct cpu_kind *kinds = description.cpu.kinds;
    size_t size = write_hello();

    (void)state;
    assert_true(take_hello(&description, size));
    assert_string_equal(description.info.brand, "B");
    assert_int_equal(description.info.cores[1].general_counters, 6);
    assert_int_equal(description.info.cores[1].fixed_counters, 2);
    assert_int_equal(description.info.vms[0].cores[0], 1);
    assert_int_equal(kinds[CPU_USUAL_CORES].defaults[0].code, 0xc0);
    assert_false(kinds[CPU_E_CORES].defaults[0].available);
    assert_string_equal(kinds[CPU_E_CORES].defaults[0].note.chars, "no");
    while (size--)
        assert_false(take_hello(&description, size));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(scaling_is_exact_and_invents_nothing),
        cmocka_unit_test(a_sum_scales_each_part_by_its_own_coverage),
        cmocka_unit_test(rows_become_scaled_counts),
        cmocka_unit_test(an_interval_is_scaled_by_its_own_coverage),
        cmocka_unit_test(an_interval_leaves_out_a_vm_that_has_come_or_gone),
        cmocka_unit_test(bounds_are_scaled_and_subtracted_as_their_counts_are),
        cmocka_unit_test(a_gated_event_counts_once_on_a_core_without_guests),
        cmocka_unit_test(short_or_garbled_rows_stay_within_bounds),
        cmocka_unit_test(the_machine_is_described),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
