/* Links: telemetry/sample_log.c core/lib/ring.c core/lib/frame.c tools/tally/record/samples.c
 * core/lib/schema.c core/lib/text.c tools/libtally/stream.c tools/libtally/errors.c
 * tools/libtally/sample_decode.c -Itools -Itools/tally -lglib-2.0
 */
#include "guest_test.h"
#include "libtally/sample_decode.h"
#include "libtally/stream.h"
#include "record/samples.h"
#include "telemetry/sample_log.h"

#define SAMPLE_COUNT 3000
#define EVENTS       3
#define VMS          2

static uint8_t ring_bytes[4096];
static struct ring ring;
static struct sample_log sample_log;
static struct tally machine;
static struct stream stream;
static struct samples samples;
static struct sample_decoder decoder;
static bool is_garbled;

const struct tally_info *tally_info(const struct tally *tally)
{
    static const struct tally_info info = {.core_count = 1, .vm_count = VMS};

    (void)tally;
    return &info;
}

bool tally_refresh(struct tally *tally)
{
    (void)tally;
    return true;
}

/* Answers a read with a piece of the ring that ends anywhere. */
bool rpc_call(struct rpc *rpc, unsigned number, const void *request, void *result)
{
    struct wire_writer out = {rpc->result, sizeof(rpc->result), 0, false};
    uint32_t size = 1 + random_below(200);
    struct wire_reader in;

    (void)request;
    if (number != OP_stream_read)
        return true;
    if ((size = MIN(size, ring_used(&ring)))) {
        wire_put(&out, 1);
        wire_put(&out, size);
        out.size += ring_get(&ring, out.bytes + out.size, size);
    }
    wire_put(&out, 0);
    wire_put(&out, sample_log.lost);
    wire_put(&out, ring_used(&ring));
    if (is_garbled)
        out.bytes[random_below(out.size)] = (uint8_t)random_word();
    in = (struct wire_reader){out.bytes, out.size, 0, false};
    wire_decode(&in, wire_stream_read_result_layout, result);
    return !in.overrun;
}

static void keep(void *context, struct tally_sample *sample)
{
    samples_take(context, sample);
}

static void begin(bool callchains)
{
    ring_init(&ring, ring_bytes, sizeof(ring_bytes));
    sample_log = (struct sample_log){.ring = &ring, .callchains = callchains};
    decoder = (struct sample_decoder){.info = tally_info(&machine),
                                      .event_count = EVENTS,
                                      .callchains = callchains,
                                      .on_sample = keep,
                                      .context = &samples};
    samples_init(&samples);
    stream =
        (struct stream){.spec = {.take = sample_decode, .context = &decoder}, .tally = &machine};
}

static void end(void)
{
    stream_close(&stream);
    samples_release(&samples);
}

static void drain(void)
{
    do
        assert_true(stream_read(&stream));
    while (stream.waiting_bytes);
}

static struct sample random_sample(uint64_t tsc)
{
    struct sample sample = {
        .place = random_below(TALLY_IN_HOST_SWITCH + 1),
        .event = random_below(EVENTS),
        .tsc = tsc,
        .period = 1000 + random_below(2),
        .throttled = !random_below(10),
        .owner = {1 + random_below(VMS), random_below(2), 1},
        .lstar = random_below(2) * BIT(63),
    };

    if (sample.place > TALLY_IN_HOST)
        return sample;
    sample.address = random_below(4) * BIT(62) + random_below(3 * PAGE_BYTES);
    sample.space = sample.place == TALLY_IN_GUEST_USER ? (1 + random_below(2)) * PAGE_BYTES : 0;
    sample.frame = sample.code[0] = (uint8_t)random_below(2);
    sample.code_bytes = sample.place == TALLY_IN_HOST ? 0 : TALLY_CODE_BYTES;
    sample.caller_count = random_below(TALLY_MAX_CALLERS + 1) >> random_below(6);
    for (unsigned i = 0; i < sample.caller_count; i++)
        sample.callers[i] = random_word() >> random_below(64);
    return sample;
}

static void compare(const struct sample *sent, const struct taken_sample *taken)
{
    const uint64_t *addresses = samples_addresses(&samples, taken);
    struct space space = {sent->owner.vm, sent->owner.run, sent->space};

    assert_int_equal(taken->place, sent->place);
    assert_int_equal(taken->event, sent->event);
    assert_int_equal(taken->tsc, ALIGN_DOWN(sent->tsc, BIT(TALLY_SAMPLE_TIME_SHIFT)));
    assert_int_equal(taken->period, sent->period);
    assert_int_equal(taken->throttled, sent->throttled);
    assert_int_equal(taken->vcpu, sent->owner.vcpu);
    assert_int_equal(space_compare(&taken->space, &space), 0);
    assert_int_equal(taken->lstar, sent->place == TALLY_IN_GUEST_KERNEL ? sent->lstar : 0);
    assert_int_equal(taken->depth, sent->place > TALLY_IN_HOST ? 0 : 1 + sent->caller_count);
    assert_int_equal(taken->code_bytes != NULL, sent->code_bytes != 0);
    for (unsigned i = 0; i < taken->depth; i++)
        assert_int_equal(addresses[i], i ? sent->callers[i - 1] : sent->address);
    if (taken->code_bytes) {
        assert_int_equal(taken->code_bytes->address / PAGE_BYTES, sent->address / PAGE_BYTES);
        assert_int_equal(taken->code_bytes->bytes[0], sent->frame);
    }
}

static void each_sample_arrives_whole_or_is_counted_as_lost(void **state)
{
    static struct sample kept[SAMPLE_COUNT];
    unsigned count = 0;
    uint64_t tsc = BIT(60);

    (void)state;
    begin(true);
    for (unsigned i = 0; i < SAMPLE_COUNT; i++) {
        uint64_t lost = sample_log.lost;

        kept[count] = random_sample(tsc += random_below(100000));
        sample_log_add(&sample_log, &kept[count]);
        count += sample_log.lost == lost;
        if (!random_below(3))
            assert_true(stream_read(&stream));
    }
    drain();
    assert_in_range(stream.lost, 100, SAMPLE_COUNT - 100);
    assert_int_equal(samples.list->len + stream.lost, SAMPLE_COUNT);
    for (unsigned i = 0; i < count; i++)
        compare(&kept[i], samples_at(&samples, i));
    end();
}

/* At 1 kHz on a 3 GHz core, all over 64 KiB of hot code in a kernel. */
static void a_sample_without_callers_takes_under_eight_bytes(void **state)
{
    struct sample sample = {.period = 3000000, .owner = {1, 0, 1}, .code_bytes = TALLY_CODE_BYTES};

    (void)state;
    begin(false);
    for (unsigned i = 0; i < SAMPLE_COUNT; i++) {
        sample.tsc += sample.period;
        sample.address = 0xffffffff81000000 + random_below(64 * KIB);
        sample_log_add(&sample_log, &sample);
        drain();
    }
    assert_int_equal(samples.list->len, SAMPLE_COUNT);
    assert_in_range(stream.read_bytes, SAMPLE_COUNT, 8 * SAMPLE_COUNT);
    end();
}

static void a_garbled_stream_is_refused_or_stays_in_range(void **state)
{
    unsigned unhandled = 0;

    (void)state;
    is_garbled = true;
    for (unsigned round = 0; round < 300; round++) {
        bool sound = true;

        begin(round % 2);
        for (unsigned i = 0; i < 20 && sound; i++) {
            struct sample sample = random_sample(i * KIB);

            sample_log_add(&sample_log, &sample);
            sound = stream_read(&stream);
        }
        for (unsigned i = 0; i < samples.list->len; i++) {
            const struct taken_sample *taken = samples_at(&samples, i);

            assert_in_range(taken->space.vm, !sample_is_in_host(taken), VMS);
            assert_in_range(taken->event, 0, EVENTS - 1);
        }
        unhandled += !sound;
        end();
    }
    assert_in_range(unhandled, 100, 300);
}

static void a_sample_that_is_dropped_leaves_nothing_behind(void **state)
{
    static const uint64_t chain[] = {0x1000, 0x2000, 0x3000};
    struct samples kept;

    (void)state;
    samples_init(&kept);
    samples_take(&kept, &(struct tally_sample){.addresses = chain, .depth = 2});
    samples_take(&kept, &(struct tally_sample){.addresses = chain, .depth = 3});
    samples_drop_last(&kept);
    assert_int_equal(kept.list->len, 1);
    assert_int_equal(kept.addresses->len, 2);
    assert_int_equal(kept.regions->len, 2);
    samples_release(&kept);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_sample_arrives_whole_or_is_counted_as_lost),
        cmocka_unit_test(a_sample_without_callers_takes_under_eight_bytes),
        cmocka_unit_test(a_garbled_stream_is_refused_or_stays_in_range),
        cmocka_unit_test(a_sample_that_is_dropped_leaves_nothing_behind),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
