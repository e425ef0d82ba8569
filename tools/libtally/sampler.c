/* Streams of samples, by counters or by the timer. */
#include <stdio.h>

#include "core/lib/ratio.h"
#include "events.h"
#include "reading.h"
#include "record.h"
#include "sample_decode.h"
#include "sized.h"

struct sampler {
    struct tally_stream common;
    struct tally_sampler_options options; /* whose `events` is valid only while it is opened */
    bool may_use_timer;                   /* in place of the default event */
    struct tally_events *events;
    char timer_cause[TEXT_CAPACITY];
    char left_out[TALLY_MAX_SET_EVENTS * 2 * TEXT_CAPACITY];
    struct sample_decoder decoder;
};

/* The timer fires wherever a vCPU is, so its modifiers are honoured here. */
static bool timer_wants(const struct sampler *sampler, enum tally_record place)
{
    const struct tally_event *timer = sampler->events->list;
    uint64_t levels = events_details(sampler->events, 0)->levels;
    bool in_host = place == TALLY_IN_HOST || place == TALLY_IN_HOST_SWITCH;

    return (in_host ? timer->host : timer->guest) &&
           levels & (place == TALLY_IN_GUEST_USER ? TALLY_SELECT_USER : TALLY_SELECT_KERNEL);
}

static void pass_sample(void *context, struct tally_sample *sample)
{
    const struct sampler *sampler = context;

    if (sampler->common.info.by_timer)
        sample->period = ratio_scale(sample->period, NS_PER_MS, sampler->decoder.info->tsc_khz);
    if (sampler->options.on_sample &&
        (!sampler->common.info.by_timer || timer_wants(sampler, sample->place)))
        sampler->options.on_sample(sampler->common.context, sample);
}

static bool check_rate(uint64_t period, uint64_t frequency)
{
    return (period <= TALLY_MAX_PERIOD && frequency <= TALLY_MAX_FREQUENCY) ||
           tally_fail(TALLY_ERROR_LIMIT, "the limits are a period of %lu and a frequency of %u",
                      TALLY_MAX_PERIOD, TALLY_MAX_FREQUENCY);
}

/* A clock has no selector, and so is sampled by the timer. As in perf, its period is in
 * nanoseconds. */
static bool add_event(struct sampler *sampler, unsigned index)
{
    const struct tally_event *event = &sampler->events->list[index];
    const struct event_details *details = events_details(sampler->events, index);
    bool has_own_rate = details->period || details->frequency;
    uint64_t period = has_own_rate ? details->period : sampler->options.period;
    uint64_t frequency = has_own_rate ? details->frequency : sampler->options.frequency;
    uint64_t sides = event->guest == event->host ? 0
                     : event->guest              ? TALLY_SELECT_GUEST_ONLY
                                                 : TALLY_SELECT_HOST_ONLY;

    if (!check_rate(period, frequency))
        return tally_fail(TALLY_ERROR_LIMIT, "event '%s': %s", event->name, tally_error());
    if (period && tally_event_is_clock(event)) {
        uint64_t ticks = ratio_scale(period, sampler->decoder.info->tsc_khz, NS_PER_MS);

        period = MIN(MAX(ticks, 1), TALLY_MAX_PERIOD);
    }
    return STREAM_CALL(&sampler->common.stream, stream_sample, NULL,
                       EVENT_FIELDS(event, details, sides), .period = period,
                       .frequency = frequency);
}

/* NULL, or why the event cannot be sampled beside the others. */
static const char *check_event(const struct tally_events *events, unsigned index)
{
    const struct tally_event *event = &events->list[index];

    if (!tally_event_is_available(event))
        return event->note;
    if (event->source != TALLY_FROM_COUNTER && !tally_event_is_clock(event))
        return "it can be counted but not sampled; " TALLY_TIMER_EVENT " samples by time";
    if (event->joins_group && events_details(events, index)->reads_group)
        return "with :S only its group's leader is sampled, and a sample carries no other counts";
    for (unsigned i = 0; tally_event_is_clock(event) && i < events->count; i++)
        if (tally_event_is_clock(&events->list[i])
                ? i < index
                : !events->list[i].source && tally_event_is_available(&events->list[i]))
            return "the timer cannot sample beside another event";
    return NULL;
}

static bool leave_out_unavailable(struct sampler *sampler)
{
    struct tally_events *events = sampler->events;
    size_t length = 0;

    for (unsigned i = 0; i < events->count;) {
        const char *error = check_event(events, i), *name = events->list[i].name;

        if (!error) {
            i++;
            continue;
        }
        if (events->count == 1 || !(sampler->options.flags & TALLY_SET_KEEP_UNAVAILABLE))
            return tally_fail(TALLY_ERROR_UNSUPPORTED, "%sevent '%s': it is unavailable: %s",
                              sampler->left_out, name, error);
        length += (size_t)sprintf(sampler->left_out + length, "event '%s': it is unavailable: %s\n",
                                  name, error);
        sampler->common.info.left_out = sampler->left_out;
        events_remove(events, i);
    }
    return true;
}

static bool add_events(struct sampler *sampler, const char *list)
{
    struct tally_stream_info *info = &sampler->common.info;

    tally_events_free(sampler->events);
    info->events = sampler->events = events_parse_with(&sampler->common.tally->description.cpu,
                                                       list, (unsigned)sampler->options.flags);
    if (!sampler->events || !leave_out_unavailable(sampler))
        return false;
    if (info->events->count > TALLY_MAX_SAMPLE_EVENTS)
        return tally_fail(TALLY_ERROR_LIMIT, "the limit is %u events", TALLY_MAX_SAMPLE_EVENTS);
    sampler->decoder.event_count = info->events->count;
    info->by_timer = tally_event_is_clock(info->events->list);
    if (info->by_timer)
        WRITABLE(struct tally_event, info->events->list)->note =
            NULL; /* samples do know the rings */
    for (unsigned i = 0; i < info->events->count; i++)
        if (!add_event(sampler, i))
            return false;
    return true;
}

/* An event cannot be taken out of a stream, so this begins a new one. */
static bool fall_back_to_timer(struct tally_stream *stream)
{
    struct sampler *sampler = CONTAINER_OF(stream, struct sampler, common);

    if (!sampler->may_use_timer || stream->info.start_tsc || tally_status() != TALLY_BAD_INPUT)
        return false;
    sampler->may_use_timer = false;
    snprintf(sampler->timer_cause, sizeof(sampler->timer_cause), "%s", tally_error());
    stream->info.timer_cause = sampler->timer_cause;
    stream_close(&stream->stream);
    return stream_open(&stream->stream, stream->tally) && add_events(sampler, TALLY_TIMER_EVENT);
}

static void release(struct tally_stream *stream)
{
    tally_events_free(CONTAINER_OF(stream, struct sampler, common)->events);
}

static bool prepare(struct sampler *sampler)
{
    struct tally_sampler_options *options = &sampler->options;
    struct tally_stream *common = &sampler->common;
    struct stream_spec *spec = &common->stream.spec;

    if (options->period && options->frequency)
        return tally_fail(TALLY_ERROR_INVALID, "give either a period or a frequency, not both");
    if (options->flags & ~(uint64_t)EVENT_LIST_FLAGS)
        return tally_fail(TALLY_ERROR_INVALID, "a sampler has no flags %#lx", options->flags);
    if (!check_rate(options->period, options->frequency))
        return false;
    if (!options->period && !options->frequency)
        options->frequency = TALLY_DEFAULT_FREQUENCY;

    sampler->may_use_timer = !options->events;
    sampler->decoder.info = tally_info(common->tally);
    sampler->decoder.callchains = options->callchains;
    sampler->decoder.on_sample = pass_sample;
    sampler->decoder.context = sampler;
    spec->flags |=
        (options->callchains ? TALLY_STREAM_CHAINS : 0) | (options->self ? TALLY_STREAM_SELF : 0);
    spec->take = sample_decode;
    spec->context = &sampler->decoder;
    if (!record_open(common))
        return false;
    return add_events(sampler, options->events ?: "cycles") || fall_back_to_timer(common);
}

struct tally_stream *tally_sampler_open(struct tally *tally,
                                        const struct tally_stream_options *options,
                                        const struct tally_sampler_options *sampling)
{
    static const struct stream_kind kind = {sizeof(struct sampler), true, fall_back_to_timer,
                                            release};
    struct sampler *sampler = (struct sampler *)record_create(tally, &kind, options);

    if (!sampler)
        return NULL;
    if (sized_copy(&sampler->options, sampling) && prepare(sampler))
        return &sampler->common;
    tally_stream_close(&sampler->common);
    return NULL;
}
