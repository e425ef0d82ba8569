/* Links: -Itools -Itools/tally tools/tally/html_report/page.c tools/tally/html_report/profile.c
 * tools/tally/perf/read.c tools/tally/perf/read_header.c tools/tally/symbols/demangle.c
 * tools/tally/format/cell.c core/lib/text.c core/lib/utf8.c -lglib-2.0 -ljansson -liberty -lm
 * -lzstd */
#include "guest_test.h"
#include "recording_test.h"
#include "symbols/demangle.h"

#define CHAIN(...) (uint64_t[]){__VA_ARGS__}, ARRAY_SIZE(((uint64_t[]){__VA_ARGS__}))
#define USUAL_TYPE (PERF_SAMPLE_IDENTIFIER | PERF_SAMPLE_CALLCHAIN)

static void describe(void *text, const struct named_sample *sample)
{
    g_string_append_printf(text, "%s %s/%s %lu", sample->event, sample->process, sample->thread,
                           sample->period);
    for (unsigned i = 0; i < sample->depth; i++)
        g_string_append_printf(text, " %s:%s", sample->places[i]->object,
                               sample->places[i]->frames->function);
    g_string_append_c(text, ';');
}

/* No part of the file may pass for the whole. */
static void expect_samples(struct recording *recording, const char *expected)
{
    g_autoptr(GByteArray) file = recording_finish(recording);
    g_autoptr(GString) seen = g_string_new(NULL);
    struct perf_reading reading = {code_store_create(NULL), describe, seen, 0, NULL, false};

    assert_true(perf_read(&reading, (struct blob){file->data, file->len}, &(struct text){0}));
    assert_string_equal(seen->str, expected);
    for (size_t size = 0; size < file->len; size++) {
        g_autofree uint8_t *part = g_memdup2(file->data, size);

        assert_false(perf_read(&reading, (struct blob){part, size}, &(struct text){0}));
    }
    code_store_free(reading.store);
}

static void each_layout_of_samples_is_read_and_a_caller_is_named_by_its_call(void **state)
{
    static const uint64_t types[] = {PERF_SAMPLE_IDENTIFIER, PERF_SAMPLE_ID,
                                     PERF_SAMPLE_ID | PERF_SAMPLE_READ};

    (void)state;
    for (size_t i = 0; i < ARRAY_SIZE(types); i++) {
        struct recording recording = recording_create(types[i] | PERF_SAMPLE_CALLCHAIN);

        add_comm(&recording, 7, 7, "web");
        add_mmap(&recording, 7, 0x1000, "a");
        recording.id = 101;
        add_sample(&recording, 7, 7, 5, CHAIN(0x1010, 0x1030, PERF_CONTEXT_USER, 0x1030, 0x9000));
        expect_samples(&recording, "misses web/web 5 a07:f1 a07:f2 a07:f3 [unknown]:[unknown];");
    }
}

static void a_child_inherits_what_its_parent_had_at_the_fork(void **state)
{
    struct recording recording = recording_create(PERF_SAMPLE_IDENTIFIER);

    (void)state;
    add_comm(&recording, 7, 7, "sh");
    add_mmap(&recording, 7, 0x1000, "old");
    add_mmap(&recording, UINT32_MAX, 0x8000, "kernel");
    add_fork(&recording, 8, 8, 7);
    add_fork(&recording, 7, 9, 7);
    add_comm(&recording, 7, 9, "worker");
    add_sample(&recording, 7, 9, 1, CHAIN(0x1000));
    add_mmap(&recording, 7, 0x1000, "new");
    add_sample(&recording, 7, 9, 1, CHAIN(0x1000));
    add_sample(&recording, 8, 8, 1, CHAIN(0x1000));
    add_comm(&recording, 8, 8, "ls");
    add_sample(&recording, 8, 8, 1, CHAIN(0x8000));
    expect_samples(&recording, "cycles sh/worker 1 old07:f0;cycles sh/worker 1 new07:f0;"
                               "cycles sh/sh 1 old07:f0;cycles ls/ls 1 kernel07:f0;");
}

static void records_count_in_the_order_of_their_times(void **state)
{
    struct recording recording = recording_create(USUAL_TYPE);

    (void)state;
    recording.time = 50;
    add_sample(&recording, 7, 7, 1, CHAIN(0x1000));
    add_comm(&recording, 7, 7, "late");
    recording.time = 10;
    add_comm(&recording, 7, 7, "early");
    add_mmap(&recording, 7, 0x1000, "a");
    expect_samples(&recording, "cycles early/early 1 a07:f0;");
}

#define FUNCTION_COUNT 8

static uint64_t sum_selves(const struct sums *sums)
{
    uint64_t sum = 0;

    for (unsigned i = 0; i < sums->list->len; i++)
        sum += sums_at(sums, i)->self[0];
    return sum;
}

static void recursion_counts_once_and_every_table_adds_up_to_the_whole(void **state)
{
    struct recording recording = recording_create(USUAL_TYPE);
    uint64_t self[FUNCTION_COUNT] = {0}, total[FUNCTION_COUNT] = {0}, whole = 0;
    struct profile profile = profile_create((struct profile_options){0});
    struct page page = page_create("file");
    g_autoptr(GByteArray) file = NULL;
    const struct profile_event *event;

    (void)state;
    add_mmap(&recording, UINT32_MAX, 0x1000, "a");
    for (unsigned i = 0; i < 500; i++) {
        uint64_t chain[12], period = 1 + random_below(1000), seen = 0;
        uint32_t pid = 1 + (uint32_t)random_below(3);
        size_t depth = 1 + random_below(ARRAY_SIZE(chain));

        for (size_t k = 0; k < depth; k++) {
            uint64_t function = random_below(FUNCTION_COUNT);

            chain[k] = 0x1001 + 16 * function + random_below(15);
            self[function] += k ? 0 : period;
            total[function] += seen & BIT(function) ? 0 : period;
            seen |= BIT(function);
        }
        whole += period;
        add_sample(&recording, pid, pid, period, chain, depth);
    }
    file = recording_finish(&recording);
    assert_true(
        profile_add(&profile, &page, (struct blob){file->data, file->len}, &(struct text){0}));
    event = profile.events->pdata[0];
    assert_int_equal(event->functions.list->len, FUNCTION_COUNT);
    for (unsigned i = 0; i < FUNCTION_COUNT; i++) {
        const struct sum *function = sums_at(&event->functions, i);

        assert_int_equal(function->self[0], self[function->key.name[1] - '0']);
        assert_int_equal(function->total[0], total[function->key.name[1] - '0']);
    }
    assert_int_equal(sum_selves(&event->processes), whole);
    assert_int_equal(sum_selves(&event->rows), whole);
    assert_int_equal(sum_selves(&event->lines), whole);
    assert_int_equal(sum_selves(&event->nodes), whole);
    profile_free(&profile);
    page_free(&page);
}

static void expect_spelling(char *(*spell)(const char *), const char *name, const char *expected)
{
    g_autofree char *spelt = spell(name);

    assert_string_equal(spelt, expected);
}

static void names_are_demangled_and_shortened(void **state)
{
    (void)state;
    expect_spelling(demangle, "_ZN4shop4fillEi.cold", "shop::fill");
    expect_spelling(demangle, "_ZN4core3ptr4read17h8a1f3c5e7b9d0246E", "core::ptr::read");
    expect_spelling(demangle, "_RNvCs15kBYyAo9fc_4shop4fill", "shop::fill");
    expect_spelling(demangle, "_ZN4shop", "_ZN4shop");
    expect_spelling(demangle, "main", "main");
    expect_spelling(demangle_shorten, "a<b<c>, d>::operator<< <e>", "a<...>::operator<< <e>");
    expect_spelling(demangle_shorten, "<V<fn() -> T> as Drop>::drop", "<V<...> as Drop>::drop");
    expect_spelling(demangle_shorten, "a<b<c>", "a<b<c>");
}

/* Each argument is a pair of the one before it. */
static void a_name_that_doubles_thirty_times_is_left_as_it_is(void **state)
{
    g_autoptr(GString) name = g_string_new("_Z1fI1pIiiE");

    (void)state;
    for (const char *digit = "123456789ABCDEFGHIJKLMNOPQRSTU"; *digit; digit++) {
        g_string_append_printf(name, "S0_IS%c_S%c_E", *digit, *digit);
        if (*digit == '1') {
            g_autofree char *sound = g_strconcat(name->str, "Evv", NULL);

            expect_spelling(demangle, sound, "f<p<int, int>, p<p<int, int>, p<int, int> > >");
        }
    }
    g_string_append(name, "Evv");
    expect_spelling(demangle, name->str, name->str);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_layout_of_samples_is_read_and_a_caller_is_named_by_its_call),
        cmocka_unit_test(a_child_inherits_what_its_parent_had_at_the_fork),
        cmocka_unit_test(records_count_in_the_order_of_their_times),
        cmocka_unit_test(recursion_counts_once_and_every_table_adds_up_to_the_whole),
        cmocka_unit_test(names_are_demangled_and_shortened),
        cmocka_unit_test(a_name_that_doubles_thirty_times_is_left_as_it_is),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
