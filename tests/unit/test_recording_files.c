/* Links: -Itools -Itools/tally tools/tally/record/spool.c tools/tally/record/samples.c
 * tools/tally/perf/write.c tools/tally/perf/read_header.c core/lib/text.c -lglib-2.0
 * -lzstd -Wl,--wrap=pwrite */
/* A recording on its way to the disk, which may fill up or lose its writer at any byte. */
#include <errno.h>
#include <unistd.h>

#include "guest_test.h"
#include "perf/read_header.h"
#include "perf/write.h"
#include "record/spool.h"

#define BATCHES 4

static struct {
    GByteArray *bytes;
    size_t room;
    bool is_committed; /* once, so that it must be readable from now on */
} disk;

/* Returns how many samples it has, and whether their event has its name. */
static unsigned read_disk(bool *has_name)
{
    struct header header;
    struct perf_event_header head = {0};
    struct blob body;
    unsigned count = 0;

    assert_true(
        header_read(&header, (struct blob){disk.bytes->data, disk.bytes->len}, &(struct text){0}));
    while (header.data.size) {
        assert_true(blob_take_record(&header.data, &head, &body));
        count += head.type == PERF_RECORD_SAMPLE;
    }
    *has_name = strcmp(header.events->name, "cycles") == 0;
    header_release(&header);
    return count;
}

ssize_t __wrap_pwrite(int file, const void *bytes, size_t size, off_t at);

/* Only the header's write is taken to be whole: it lies within one sector. */
ssize_t __wrap_pwrite(int file, const void *bytes, size_t size, off_t at)
{
    (void)file;
    if ((size_t)at >= disk.room) {
        errno = ENOSPC;
        return -1;
    }
    size = MIN(size, disk.room - (size_t)at);
    if (at)
        size = 1 + random_below((unsigned)size);
    g_byte_array_set_size(disk.bytes, (unsigned)MAX(disk.bytes->len, (size_t)at + size));
    memcpy(disk.bytes->data + at, bytes, size);
    if (disk.is_committed)
        read_disk(&(bool){false});
    return (ssize_t)size;
}

static void the_file_is_readable_after_every_write_and_on_a_full_disk(void **state)
{
    unsigned committed = 0;

    (void)state;
    for (disk.room = 1; committed < BATCHES; disk.room += 7) {
        struct perf_writer writer = {.file = stdin,
                                     .events = &(struct perf_event_spec){"cycles", 0x76, 1000, 0},
                                     .event_count = 1,
                                     .cpu = "A CPU"};
        bool has_name;

        disk.bytes = g_byte_array_new();
        disk.is_committed = false;
        perf_write_begin(&writer);
        for (committed = 0; committed < BATCHES; committed++) {
            for (unsigned i = 0; i < 3; i++)
                perf_write_sample(&writer, (struct perf_sample){.id = 1}, &(uint64_t){i}, 1);
            if (!perf_write_commit(&writer))
                break;
            disk.is_committed = true;
        }
        if (committed < BATCHES)
            assert_int_equal(errno, ENOSPC);
        if (committed) {
            assert_int_equal(read_disk(&has_name), 3 * committed);
            assert_true(has_name);
        }
        perf_write_release(&writer);
        g_byte_array_unref(disk.bytes);
    }
}

static void the_spool_gives_all_cores_samples_back_in_order_of_time(void **state)
{
    static struct spool spool;
    g_autofree char *beside = g_build_filename(g_get_tmp_dir(), "spool", NULL);
    const unsigned total = 10000;
    uint64_t clocks[5] = {0};
    struct samples samples;

    (void)state;
    spool.beside = beside;
    samples_init(&samples);
    for (unsigned i = 0; i < total; i++) {
        unsigned core = 2 * (unsigned)random_below(3);
        uint64_t tsc = clocks[core] += random_below(10UL << core), addresses[] = {tsc, ~tsc};

        samples_take(&samples,
                     &(struct tally_sample){
                         .tsc = tsc, .core = core, .depth = tsc % 3, .addresses = addresses});
        if (i == total - 1 || !random_below(500)) {
            assert_true(spool_add(&spool, &samples));
            samples_clear(&samples);
        }
    }
    for (unsigned pass = 0; pass < 2; pass++) {
        uint64_t last = 0, count = 0;

        for (spool_rewind(&spool); spool_read(&spool, &samples); count += samples.list->len) {
            assert_true(samples.list->len < total / 2);
            for (unsigned i = 0; i < samples.list->len; i++) {
                const struct taken_sample *sample = samples_at(&samples, i);

                assert_true(sample->tsc >= last);
                last = sample->tsc;
                assert_int_equal(sample->depth, last % 3);
                for (unsigned frame = 0; frame < sample->depth; frame++)
                    assert_int_equal(samples_addresses(&samples, sample)[frame],
                                     frame ? ~last : last);
            }
        }
        assert_int_equal(count, total);
    }
    spool_close(&spool);
    samples_release(&samples);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_file_is_readable_after_every_write_and_on_a_full_disk),
        cmocka_unit_test(the_spool_gives_all_cores_samples_back_in_order_of_time),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
