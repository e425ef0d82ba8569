/* Links: -Itools -Itools/tally tools/tally/html_report/page.c tools/tally/html_report/counts.c
 * tools/tally/html_report/log_line.c
 * tools/tally/html_report/log.c tools/tally/html_report/read.c tools/tally/html_report/trace.c
 * tools/tally/html_report/digest.c tools/tally/trace/names.c tools/tally/format/histogram.c
 * tools/tally/format/sheet.c tools/tally/format/summary.c tools/tally/format/cell.c
 * tools/tally/format/bound.c tools/libtally/reading.c tools/libtally/report.c
 * tools/libtally/errors.c core/lib/frame.c core/lib/text.c core/lib/utf8.c -ffunction-sections
 * -Wl,--gc-sections -lglib-2.0 -ljansson -lm */
#include "core/lib/config.h"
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

/* What loggers put before and after a line. A # stands for the line's number. */
static const char *const loggers[][2] = {
    {"[Thu Jan  1 03:04:# 2026] ", ""},                           /* conserver, Tera Term */
    {"2026/01/02 03:04:# term ", ""},                             /* ser2net */
    {"[03:04:#.678] ", ""},                                       /* tio, picocom */
    {"[#.000123 0.000045] ", ""},                                 /* grabserial */
    {"[   #.123456] ", ""},                                       /* as in dmesg */
    {"Jan 02 03:04:# ", ""},                                      /* ts */
    {"Jan 02 03:04:# lab tally[812]: ", ""},                      /* journalctl */
    {"2026-01-02T03:04:#+0100 lab tally: ", "#015"},              /* rsyslog */
    {"<14>1 2026-01-02T03:04:#Z lab ttyS0 - - - ", "^M"},         /* RFC 5424 */
    {"    MESSAGE=", ""},                                         /* journalctl -o verbose */
    {"{\"__SEQNUM\":\"#\",\"MESSAGE\":\"", "\",\"_PID\":\"8\"}"}, /* journalctl -o json */
    {"{\"log\":\"", "\\r\\n\",\"stream\":\"stdout\"}"},           /* Docker's own files */
    {"\033[36mlab-1  |\033[0m ", ""},                             /* docker compose */
    {"[pod/lab-7d/console] 2026-01-02T03:04:#.1Z ", ""},          /* kubectl */
    {"2026-01-02T03:04:#.1Z stdout F ", ""},                      /* containerd */
    {"test\tRun tally\t2026-01-02T03:04:#.1234567Z ", ""},        /* GitHub Actions */
    {"section_start:#:step\r\033[0K\033[32;1m", "\033[0;m"},      /* GitLab */
    {"2026-01-02T03:04:#.1Z 01O+", ""},
    {"\033[8mha:////4Kx#AA\033[0m", ""},                                 /* Jenkins */
    {"- {\"dt\": \"03:04:#\", \"lvl\": \"target\", \"msg\": \"", "\"}"}, /* LAVA */
    {"- {'dt': '03:04:#', 'msg': '", "'}"},
    {"logs/a.log:#:", ""}, /* grep -n */
    {"#-", ""},            /* its context lines */
    {"    #\t", ""},       /* cat -n */
    {"03:04:#.5| ", ""},
    {"2026-01-02 03:04:05,#| ", ""}, /* Python's logging */
    {"2026-01-02T03:04:05.#+01:00| ", ""},
    {"03:04:# | INFO | ", ""},
    {"\xe2\x94\x82 \xe2\x86\x92 ", ""},
};

static GString *as_logged(const GString *log, const char *const logger[2])
{
    g_auto(GStrv) lines = g_strsplit(log->str, "\n", -1);
    GString *logged = g_string_new("");

    for (unsigned i = 0; *lines[i]; i++) {
        g_autoptr(GString) before = g_string_new(logger[0]), line = g_string_new(lines[i]);
        g_autofree char *number = g_strdup_printf("%02u", i);

        g_string_replace(before, "#", number, 0);
        if (logger[0][0] == '{')
            g_string_replace(line, ">", "\\u003e", 0);
        g_string_append_printf(logged, "%s%s%s\r\n", before->str, line->str, logger[1]);
    }
    return logged;
}

/* A whole report of a VM that does not exist, with `before` at the start of each line. */
static void add_forgery(GString *log, const char *before)
{
    g_autoptr(GString) forged = g_string_new("tally: TSC at 7 kHz\n"), logged = NULL;

    add_report(forged, 2, 9, 99, "running");
    g_string_replace(forged, "web: ", "db: ", 0);
    logged = as_logged(forged, (const char *[]){before, ""});
    g_string_replace(logged, "\r\n", "\n", 0);
    g_string_append(log, logged->str);
}

static void any_logger_may_wrap_the_lines_and_no_guest_can_forge_one(void **state)
{
    (void)state;
    for (size_t i = 0; i < ARRAY_SIZE(loggers); i++) {
        g_autoptr(GString) log = sound_log(), forgeries = g_string_new("");
        g_autoptr(GString) logged = NULL, guests_alone = NULL;

        add_forgery(forgeries, "web| ");
        add_forgery(forgeries, "7| [03:04:05] ");
        add_forgery(forgeries, "a.b| 03:04:05| ");
        add_forgery(forgeries, "web| \r");
        add_forgery(forgeries, "web| \033[2K\033[1G");
        g_string_prepend(log, "tally: vm web started\n");
        g_string_append(log, forgeries->str);
        logged = as_logged(log, loggers[i]);
        expect_sound(logged->str, logged->len);
        assert_int_equal(json_array_size(json_object_get(page.root, "sections")), 4);
        assert_string_equal(json_string_value(json_array_get(items_of("console"),
                                                             strchr(loggers[i][0], '\r') != NULL)),
                            "tally: vm web started");
        guests_alone = as_logged(forgeries, loggers[i]);
        assert_false(read_bytes(guests_alone->str, guests_alone->len));
    }
}

static void a_cut_report_and_a_vm_that_is_left_out_are_named(void **state)
{
    g_autoptr(GString) log = sound_log(), many = g_string_new("");

    (void)state;
    g_string_truncate(log, (size_t)(g_strrstr(log->str, "web: telem.1>STATE") - log->str));
    g_string_append(log, "db: telem.4>TIME:0:0:GUEST_TSC = 1\ndb: telem.5>TIME:0:0:GUEST_TSC = 2\n"
                         "tally: vm quiet started\n");
    assert_true(read_bytes(log->str, log->len));
    expect_json(page.omissions,
                "['Damaged or incomplete reports that were left out: 3.',"
                "'The last report of vm web is left out, so its totals are those of report 0.',"
                "'vm db is left out: none of its reports is whole.',"
                "'vm quiet has started, but the log has no report of it.']");
    assert_true(json_equal(page.omissions, json_object_get(page.root, "notes")));

    for (unsigned i = 0; i <= MAX_VMS; i++) {
        g_autofree char *name = g_strdup_printf("vm%u: ", i);

        add_report(many, 0, 1, 1, "running");
        g_string_replace(many, "web: ", name, 0);
    }
    assert_true(read_bytes(many->str, many->len));
    expect_json(page.omissions, "['vm vm64 is left out: a page has room for 64 VMs.']");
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

            g_string_insert(log, (garble ? strchr(line, '\n') - 1 : strchr(line, '>')) - sound->str,
                            "~ ");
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
        cmocka_unit_test(any_logger_may_wrap_the_lines_and_no_guest_can_forge_one),
        cmocka_unit_test(a_cut_report_and_a_vm_that_is_left_out_are_named),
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
