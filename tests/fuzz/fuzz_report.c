/* Links: tools/tally/html_report/counts.c tools/tally/html_report/digest.c
 * tools/tally/html_report/log_line.c
 * tools/tally/html_report/log.c tools/tally/html_report/page.c tools/tally/html_report/read.c
 * tools/tally/html_report/recording.c tools/tally/html_report/trace.c
 * tools/tally/html_report/profile.c tools/tally/html_report/function_table.c
 * tools/tally/html_report/source_text.c tools/tally/html_report/print.c tools/tally/perf/read.c
 * tools/tally/perf/read_header.c tools/tally/symbols/demangle.c tools/tally/trace/names.c
 * tools/tally/format/histogram.c tools/tally/format/sheet.c tools/tally/format/summary.c
 * tools/tally/format/cell.c tools/tally/format/bound.c tools/libtally/reading.c
 * tools/libtally/report.c tools/libtally/errors.c core/lib/utf8.c -lglib-2.0 -ljansson -liberty
 * tools/tally/perf/write.c -lm -lzstd */
/*
 * `tally report` refuses a file with a cause, or makes data of it that can be written as JSON, and
 * as text that a terminal shows as it is.
 */
#include "fuzz.h"

#include "html_report/readers.h"
#include "page_test.h"
#include "perf/write.h"
#include "recording_test.h"

static void seed_recording(uint64_t sample_type)
{
    struct recording recording = recording_create(sample_type);
    g_autoptr(GByteArray) file = NULL;

    for (uint32_t pid = PERF_HOST_PID - 1; pid <= PERF_HOST_PID; pid++) {
        add_comm(&recording, pid, pid, "web");
        add_mmap(&recording, pid, 0x1000, "/bin/web");
        add_fork(&recording, 7, 7, pid);
        add_sample(&recording, pid, pid, 1000, NUMBERS(0x1010, 0x1121, 0x1021));
        add_sample(&recording, 7, 7, 500, NUMBERS(0x9000));
    }
    add_record(&recording, PERF_RECORD_LOST, 0, (uint64_t[]){1, 5}, 16, NULL);
    file = recording_finish(&recording);
    seed_add(file->data, file->len);
}

static void seed_pipe(unsigned compression)
{
    char *bytes;
    size_t size;
    struct perf_writer writer = {.file = open_memstream(&bytes, &size),
                                 .events = &(struct perf_event_spec){"cycles", 0x76, 1000, 0},
                                 .event_count = 1,
                                 .callchains = true,
                                 .is_pipe = true,
                                 .compression = compression,
                                 .ids = &(struct perf_file_id){"/bin/web", {.size = 4}},
                                 .id_count = 1,
                                 .cpu = "A CPU"};

    perf_write_begin(&writer);
    perf_write_comm(&writer, (struct perf_comm){7, 7}, "web");
    perf_write_sample(&writer, (struct perf_sample){.id = 1, .pid = 7, .tid = 7, .period = 1000},
                      (const uint64_t[]){0x1010, 0x1121}, 2);
    assert_true(perf_write_commit(&writer));
    perf_write_release(&writer);
    fclose(writer.file);
    seed_add(bytes, size);
    free(bytes);
}

void fuzz_make_seeds(void)
{
    g_autoptr(GString) log = sound_log();
    const char *const texts[] = {log->str, TEXT_TRACE, CHROME_TRACE, TABLE};

    for (size_t i = 0; i < ARRAY_SIZE(texts); i++)
        seed_add(texts[i], strlen(texts[i]));
    seed_recording(PERF_SAMPLE_IDENTIFIER | PERF_SAMPLE_CALLCHAIN);
    seed_recording(PERF_SAMPLE_ID | PERF_SAMPLE_READ | PERF_SAMPLE_CALLCHAIN);
    seed_pipe(0);
    seed_pipe(1);
}

/* Of a page that was made, or else of the cause. Frees the page. */
static void check(bool worked, struct page *page, const struct text *cause)
{
    g_autofree char *text = NULL;
    size_t size;
    FILE *out = open_memstream(&text, &size);

    if (worked) {
        assert_int_not_equal(json_dumpb(page->root, NULL, 0, JSON_ENSURE_ASCII), 0);
        page_print(page, out);
    } else {
        assert_int_not_equal(cause->length, 0);
    }
    fclose(out);
    for (size_t i = 0; i < size; i++)
        assert_true(text[i] == '\n' || !g_ascii_iscntrl(text[i]));
    page_free(page);
}

static void try_recording(struct blob file, struct profile_options options)
{
    struct profile profile = profile_create(options);
    struct page page = page_create("name");
    struct text cause = {0};

    check(profile_add(&profile, &page, file, &cause) &&
              (!options.is_difference || profile_add(&profile, &page, file, &cause)) &&
              profile_show(&profile, &page, &cause),
          &page, &cause);
    profile_free(&profile);
}

void fuzz_one(struct wire_reader *input)
{
    struct blob file = wire_get_rest(input);
    struct text cause = {0};
    struct page page;

    if (file.size >= strlen(PERF_FILE_MAGIC) &&
        memcmp(file.data, PERF_FILE_MAGIC, strlen(PERF_FILE_MAGIC)) == 0) {
        for (unsigned way = 0; way < 4; way++)
            try_recording(file,
                          (struct profile_options){.is_difference = way & 1, .is_text = way & 2});
        return;
    }
    page = page_create("name");
    check(page_read(&page, file, &cause), &page, &cause);
}
