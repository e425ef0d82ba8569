#include "reading.h"

#include <stdlib.h>

#include "core/lib/ratio.h"
#include "errors.h"

/* With no time to cover, the count of 0 is exact. */
static double coverage_of(uint64_t counted, uint64_t enabled)
{
    return enabled ? (double)counted / (double)enabled : 1;
}

struct tally_count count_scale(uint64_t count, uint64_t raw, uint64_t counted, uint64_t enabled)
{
    unsigned __int128 value = count;

    counted = MIN(counted, enabled);
    if (counted < enabled)
        value = counted ? (value * enabled + counted / 2) / counted : 0;
    return (struct tally_count){(uint64_t)MIN(value, UINT64_MAX), count, raw, counted, enabled,
                                coverage_of(counted, enabled)};
}

void tally_count_add(struct tally_count *sum, const struct tally_count *count)
{
    sum->value += count->value;
    sum->count += count->count;
    sum->raw += count->raw;
    sum->counted += count->counted;
    sum->enabled += count->enabled;
    sum->coverage = coverage_of(sum->counted, sum->enabled);
}

struct tally_count tally_total(const struct tally_reading *reading, unsigned event,
                               enum tally_side side)
{
    struct tally_count sum = {0};

    if (event >= reading->event_count)
        return sum;
    for (unsigned i = 0; side == TALLY_SELF && i < reading->core_count; i++)
        tally_count_add(&sum, &reading->cores[i].self[event]);
    for (unsigned i = 0; side != TALLY_SELF && i < reading->vcpu_count; i++)
        tally_count_add(&sum, side == TALLY_GUEST ? &reading->vcpus[i].guest[event]
                                                  : &reading->vcpus[i].host[event]);
    return sum;
}

const struct tally_correction *tally_reading_correction(const struct tally_reading *reading,
                                                        unsigned vcpu_row)
{
    const struct correction_row *corrections = ((const struct reading *)reading)->corrections;

    return vcpu_row < reading->vcpu_count && corrections[vcpu_row].is_known
               ? &corrections[vcpu_row].public
               : NULL;
}

const char *tally_reason_name(unsigned reason)
{
    return reason < TALLY_EXIT_COUNT ? tally_exit_name(reason) : NULL;
}

void tally_reading_free(struct tally_reading *reading)
{
    struct reading *whole = (struct reading *)reading;

    if (!whole)
        return;
    free(whole->cores);
    free(whole->vcpus);
    free(whole->corrections);
    free(whole->reasons);
    free(whole->counts);
    free(whole->numbers);
    free(whole);
}

static bool allocate_arrays(struct reading *reading)
{
    size_t events = reading->public.event_count;
    size_t cores = reading->most_cores, vcpus = reading->most_vcpus;
    size_t reasons = reading->flags & TALLY_READ_REASONS ? vcpus * TALLY_EXIT_COUNT : 0;
    size_t bins = reading->flags & TALLY_READ_EXIT_TIMES ? reasons * TALLY_TIME_BINS : 0;

    /* One more of each, since an empty allocation may be NULL. */
    reading->public.cores = reading->cores = calloc(cores + 1, sizeof(*reading->cores));
    reading->public.vcpus = reading->vcpus = calloc(vcpus + 1, sizeof(*reading->vcpus));
    reading->corrections = calloc(vcpus + 1, sizeof(*reading->corrections));
    reading->reasons = calloc(reasons + 1, sizeof(*reading->reasons));
    reading->counts = calloc((cores + 2 * vcpus + reasons) * events + 1, sizeof(*reading->counts));
    reading->numbers = calloc((cores + 2 * vcpus) * events + bins + 1, sizeof(*reading->numbers));
    return reading->cores && reading->vcpus && reading->corrections && reading->reasons &&
           reading->counts && reading->numbers;
}

struct reading *reading_create(unsigned events, unsigned most_cores, unsigned most_vcpus,
                               unsigned flags)
{
    struct reading *reading = malloc(sizeof(*reading));

    if (reading)
        *reading = (struct reading){.public.event_count = events,
                                    .flags = flags,
                                    .most_cores = most_cores,
                                    .most_vcpus = most_vcpus};
    if (reading && allocate_arrays(reading))
        return reading;
    error_from_errno("allocate memory");
    tally_reading_free((struct tally_reading *)reading);
    return NULL;
}

static struct tally_count *take_counts(struct reading *reading)
{
    reading->counts_used += reading->public.event_count;
    return reading->counts + reading->counts_used - reading->public.event_count;
}

static uint64_t *take_numbers(struct reading *reading, size_t count)
{
    reading->numbers_used += count;
    return reading->numbers + reading->numbers_used - count;
}

struct tally_core_row *reading_add_core(struct reading *reading)
{
    struct tally_core_row *row = &reading->cores[reading->public.core_count];

    if (reading->public.core_count == reading->most_cores)
        return NULL;
    reading->public.core_count++;
    row->self = take_counts(reading);
    row->whole = take_numbers(reading, reading->public.event_count);
    return row;
}

struct tally_vcpu_row *reading_add_vcpu(struct reading *reading)
{
    size_t index = reading->public.vcpu_count;
    struct tally_vcpu_row *row = &reading->vcpus[index];

    if (index == reading->most_vcpus)
        return NULL;
    reading->public.vcpu_count++;
    row->guest = take_counts(reading);
    row->host = take_counts(reading);
    if (reading->flags & TALLY_READ_REASONS)
        row->reasons = &reading->reasons[index * TALLY_EXIT_COUNT];
    for (size_t reason = 0; row->reasons && reason < TALLY_EXIT_COUNT; reason++)
        reading->reasons[index * TALLY_EXIT_COUNT + reason].host = take_counts(reading);
    return row;
}

void reading_add_correction(struct reading *reading, struct tally_correction correction,
                            const uint64_t *unscaled_bounds)
{
    unsigned last = reading->public.vcpu_count - 1, events = reading->public.event_count;
    uint64_t *bounds = take_numbers(reading, events), *unscaled = take_numbers(reading, events);

    for (unsigned i = 0; i < events; i++) {
        const struct tally_count *guest = &reading->vcpus[last].guest[i];

        unscaled[i] = unscaled_bounds[i];
        bounds[i] = count_scale(unscaled[i], 0, guest->counted, guest->enabled).value;
    }
    correction.bounds = bounds;
    reading->corrections[last] = (struct correction_row){correction, true, unscaled};
}

void reading_fill_durations(struct reading *reading)
{
    const struct tally_reading *rows = &reading->public;
    uint64_t ticks = rows->core_count ? rows->cores[0].elapsed_tsc : 0;
    uint64_t ns = reading->durations ? ratio_scale(ticks, NS_PER_MS, reading->tsc_khz) : 0;
    struct tally_count whole = count_scale(ns, ns, ticks, ticks), none = count_scale(0, 0, 0, 0);

    for_each_bit (event, reading->durations) {
        for (unsigned i = 0; i < rows->core_count; i++)
            *WRITABLE(struct tally_count, &rows->cores[i].self[event]) = i ? none : whole;
        for (unsigned i = 0; i < rows->vcpu_count; i++)
            *WRITABLE(struct tally_count, &rows->vcpus[i].guest[event]) = i ? none : whole;
    }
}

uint64_t *reading_times(struct reading *reading, const struct tally_reason *reason)
{
    if (!reason->times)
        WRITABLE(struct tally_reason, reason)->times = take_numbers(reading, TALLY_TIME_BINS);
    return WRITABLE(uint64_t, reason->times);
}
