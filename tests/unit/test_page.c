/* Links: -Itools -Itools/tally tools/tally/html_report/page.c tools/tally/html_report/counts.c
 * tools/tally/html_report/log_line.c
 * tools/tally/html_report/log.c tools/tally/html_report/read.c tools/tally/html_report/trace.c
 * tools/tally/html_report/digest.c tools/tally/trace/names.c tools/tally/format/histogram.c
 * tools/tally/format/sheet.c tools/tally/format/summary.c tools/tally/format/cell.c
 * tools/tally/format/bound.c tools/libtally/reading.c tools/libtally/report.c
 * tools/libtally/errors.c core/lib/frame.c core/lib/text.c core/lib/utf8.c -ffunction-sections
 * -Wl,--gc-sections -lglib-2.0 -ljansson -lm */
#include "core/lib/frame.h"
#include "guest_test.h"
#include "html_report/readers.h"
#include "page_test.h"

static struct page page;

/* From a buffer of exactly that size, so that ASan sees any byte too many. */
static bool read_bytes(const char *bytes, size_t size)
{
    g_autofree uint8_t *copy = g_memdup2(bytes, size);
    struct text cause = {0};

    page_free(&page);
    page = page_create("file");
    if (page_read(&page, (struct blob){copy, size}, &cause))
        return true;
    assert_int_not_equal(cause.length, 0);
    return false;
}

static json_t *items_of(const char *title)
{
    json_t *section;
    size_t i;

    json_array_foreach (json_object_get(page.root, "sections"), i, section)
        if (strstr(json_string_value(json_object_get(section, "title")), title))
            return json_object_get(section, "items");
    fail_msg("no section '%s'", title);
    return NULL;
}

static void expect_json(const json_t *value, const char *expected)
{
    char *text = json_dumps(value, JSON_COMPACT | JSON_REAL_PRECISION(6));

    assert_string_equal(g_strdelimit(text, "\"", '\''), expected);
    free(text);
}

static json_t *first_bars(void)
{
    return json_object_get(json_array_get(items_of("over time"), 0), "bars");
}

#define SOUND_BARS "[[0.0,1.0,20.0,2.0],[1.0,3.0,80.0,8.0]]"

static void expect_sound(const char *bytes, size_t size)
{
    assert_true(read_bytes(bytes, size));
    expect_json(first_bars(), SOUND_BARS);
    expect_json(items_of("cost by exit reason"), "[['IO','8','10','1','100.00%',1.0]]");
    expect_json(json_object_get(page.root, "notes"), "[]");
}

static void a_log_reads_the_same_however_it_was_captured(void **state)
{
    static const char *const line_ends[] = {"\n",
                                            "\r\n",
                                            "\r",
                                            "\r\r\n",
                                            " \n\xff\xfe\x01",
                                            "\n\033[2J\033[01;01H",
                                            "\n[2026-01-02 03:04:05.678] "};

    (void)state;
    for (size_t i = 0; i < ARRAY_SIZE(line_ends); i++) {
        g_autoptr(GString) log = sound_log();
        g_autofree char *wide = NULL;
        size_t size;

        g_string_replace(log, "\n", line_ends[i], 0);
        expect_sound(log->str, log->len);
        g_string_prepend(log, "\xef\xbb\xbf");
        expect_sound(log->str, log->len);
        wide = g_convert(log->str, -1, i % 2 ? "UTF-16LE" : "UTF-16BE", "UTF-8", NULL, &size, NULL);
        if (wide)
            expect_sound(wide, size);
    }
}

static void frames_and_nuls_may_stand_between_any_two_bytes(void **state)
{
    g_autoptr(GString) log = sound_log();

    (void)state;
    for (gssize at = (gssize)log->len; at >= 0; at--) {
        uint64_t payload = random_word();
        char frame[FRAME_CHARS(sizeof(payload))];
        size_t size = frame_encode((uint8_t *)&payload, sizeof(payload), frame);

        g_string_insert_len(log, at, frame, (gssize)size);
        g_string_insert_len(log, at, "", random_below(2));
    }
    expect_sound(log->str, log->len);
}

static void a_report_that_lacks_any_line_or_has_a_garbled_one_is_left_out(void **state)
{
    g_autoptr(GString) sound = sound_log();

    (void)state;
    for (const char *line = sound->str; (line = strstr(line, "web: telem.0>")); line++) {
        for (unsigned garble = 0; garble < 2 && !g_str_has_prefix(line, "web: telem.0>STATE");
             garble++) {
            g_autoptr(GString) log = g_string_new(sound->str);

            g_string_insert(log, (garble ? strchr(line, '\n') - 1 : line) - sound->str, "~ ");
            assert_true(read_bytes(log->str, log->len));
            expect_json(first_bars(), "[[0.0,3.0,100.0,10.0]]");
            expect_json(json_object_get(page.root, "notes"),
                        "['Damaged or incomplete reports that were left out: 1.']");
        }
    }
}

static void time_runs_on_through_a_restart_and_a_reset(void **state)
{
    g_autoptr(GString) log = sound_log();

    (void)state;
    add_report(log, 0, 4, 7, "running");
    add_report(log, 1, 2, 8, "running");
    assert_true(read_bytes(log->str, log->len));
    expect_json(first_bars(), "[[0.0,1.0,20.0,2.0],[1.0,3.0,80.0,8.0],"
                              "[3.0,4.0,140.0,14.0],[4.0,6.0,160.0,16.0]]");
}

static void expect_trace(const char *trace)
{
    double guest = 0, host = 0;
    json_t *bar;
    size_t i;

    assert_true(read_bytes(trace, strlen(trace)));
    expect_json(json_object_get(page.root, "notes"), "['A note.']");
    expect_json(items_of("Cost by"), "[['IO','2','1,500','750','100.00%',1.0]]");
    expect_json(items_of("guest RIP"), "{'HOST\\nIO\\n0x10':300.0,'HOST\\nIO\\n0x20':1200.0}");
    expect_json(json_object_get(json_array_get(items_of("Latencies"), 0), "histogram"),
                "[[256,512,1],[512,1024,0],[1024,2048,1]]");
    json_array_foreach (first_bars(), i, bar) {
        guest += json_number_value(json_array_get(bar, 2));
        host += json_number_value(json_array_get(bar, 3));
    }
    assert_float_equal(guest, 2500, 0.01);
    assert_float_equal(host, 1500, 0.01);
}

static void both_formats_of_a_trace_give_the_same_page(void **state)
{
    (void)state;
    expect_trace(TEXT_TRACE);
    expect_trace(CHROME_TRACE);
}

static void a_trace_that_was_cut_off_says_so(void **state)
{
    (void)state;
    assert_true(read_bytes(CHROME_TRACE, strlen(CHROME_TRACE) - 10));
    assert_string_equal(json_string_value(json_array_get(json_object_get(page.root, "notes"), 1)),
                        "The file is cut off or damaged after 3 records.");
}

static void what_is_not_text_is_spelt_out(void **state)
{
    json_auto_t *text = page_text("%s", "\xc3\xa9<\n\xff\033\xc2\x9b\xe2\x82");

    (void)state;
    assert_string_equal(json_string_value(text), "\xc3\xa9<\\x0a\\xff\\x1b\\xc2\\x9b\\xe2\\x82");
}

static void damage(GString *file)
{
    static const char *const pieces[] = {
        "99999999999999999999", "-", "e308", "\xff", "\n", "\"", "{", "]", "=", " ", "\x1f"};
    gssize at = random_below(file->len);

    if (random_below(2))
        g_string_insert(file, at, pieces[random_below(ARRAY_SIZE(pieces))]);
    else
        g_string_erase(file, at, random_below(MIN(file->len - at, 20)));
}

static void a_damaged_file_gives_a_page_or_a_reason(void **state)
{
    g_autoptr(GString) log = sound_log();
    const char *const files[] = {log->str, TEXT_TRACE, CHROME_TRACE, TABLE};

    (void)state;
    for (unsigned i = 0; i < 2000; i++) {
        g_autoptr(GString) file = g_string_new(files[i % ARRAY_SIZE(files)]);

        for (unsigned count = random_below(4); count > 0; count--)
            damage(file);
        if (read_bytes(file->str, random_below(4) ? file->len : random_below(file->len)))
            assert_false(page_is_empty(&page));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_log_reads_the_same_however_it_was_captured),
        cmocka_unit_test(frames_and_nuls_may_stand_between_any_two_bytes),
        cmocka_unit_test(a_report_that_lacks_any_line_or_has_a_garbled_one_is_left_out),
        cmocka_unit_test(time_runs_on_through_a_restart_and_a_reset),
        cmocka_unit_test(both_formats_of_a_trace_give_the_same_page),
        cmocka_unit_test(a_trace_that_was_cut_off_says_so),
        cmocka_unit_test(what_is_not_text_is_spelt_out),
        cmocka_unit_test(a_damaged_file_gives_a_page_or_a_reason),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
