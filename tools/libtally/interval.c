/* What happened between two readings. */
#include "errors.h"
#include "reading.h"

/* A correction for entries can take a little back. */
static uint64_t since(uint64_t earlier, uint64_t later)
{
    return later > earlier ? later - earlier : 0;
}

static void subtract_counts(const struct reading *reading, const struct tally_count *to,
                            const struct tally_count *a, const struct tally_count *b)
{
    for (unsigned i = 0; i < reading->public.event_count; i++)
        WRITABLE(struct tally_count, to)
    [i] = count_scale(since(a[i].count, b[i].count), since(a[i].raw, b[i].raw),
                      since(a[i].counted, b[i].counted), since(a[i].enabled, b[i].enabled));
}

static void subtract_core(struct reading *reading, const struct tally_core_row *a,
                          const struct tally_core_row *b)
{
    struct tally_core_row *row = reading_add_core(reading);

    row->core = b->core;
    row->elapsed_tsc = since(a->elapsed_tsc, b->elapsed_tsc);
    row->work_tsc = since(a->work_tsc, b->work_tsc);
    row->idle_tsc = since(a->idle_tsc, b->idle_tsc);
    subtract_counts(reading, row->self, a->self, b->self);
    for (unsigned i = 0; i < reading->public.event_count; i++)
        WRITABLE(uint64_t, row->whole)[i] = since(a->whole[i], b->whole[i]);
}

static void subtract_reason(struct reading *reading, struct tally_reason *to,
                            const struct tally_reason *a, const struct tally_reason *b)
{
    to->exits = since(a->exits, b->exits);
    to->tsc = since(a->tsc, b->tsc);
    subtract_counts(reading, to->host, a->host, b->host);
    if (!(reading->flags & TALLY_READ_EXIT_TIMES) || !b->times || !to->exits)
        return;
    for (unsigned bin = 0; bin < TALLY_TIME_BINS; bin++)
        reading_times(reading, to)[bin] = since(a->times ? a->times[bin] : 0, b->times[bin]);
}

static void subtract_vcpu(struct reading *reading, const struct tally_vcpu_row *a,
                          const struct tally_vcpu_row *b)
{
    struct tally_vcpu_row *row = reading_add_vcpu(reading);

    row->core = b->core;
    row->vm = b->vm;
    row->vcpu = b->vcpu;
    row->entries = since(a->entries, b->entries);
    row->exits = since(a->exits, b->exits);
    row->emulated = since(a->emulated, b->emulated);
    row->guest_tsc = since(a->guest_tsc, b->guest_tsc);
    row->host_tsc = since(a->host_tsc, b->host_tsc);
    row->waiting_tsc = since(a->waiting_tsc, b->waiting_tsc);
    subtract_counts(reading, row->guest, a->guest, b->guest);
    subtract_counts(reading, row->host, a->host, b->host);
    for (unsigned i = 0; row->reasons && i < TALLY_EXIT_COUNT; i++)
        subtract_reason(reading, WRITABLE(struct tally_reason, &row->reasons[i]), &a->reasons[i],
                        &b->reasons[i]);
}

static void subtract_correction(struct reading *reading, const struct correction_row *a,
                                const struct correction_row *b)
{
    uint64_t bounds[TALLY_MAX_SET_EVENTS];

    if (!a->is_known || !b->is_known)
        return;
    for (unsigned i = 0; i < reading->public.event_count; i++)
        bounds[i] = since(a->unscaled_bounds[i], b->unscaled_bounds[i]);
    reading_add_correction(
        reading,
        (struct tally_correction){.raw_guest_tsc =
                                      since(a->public.raw_guest_tsc, b->public.raw_guest_tsc),
                                  .tsc_bound = since(a->public.tsc_bound, b->public.tsc_bound),
                                  .notes = b->public.notes},
        bounds);
}

/* Rows are in the order of their cores, so the search may start where the last one did. */
static const struct tally_vcpu_row *find_row(const struct tally_reading *reading,
                                             const struct tally_vcpu_row *like, unsigned *first)
{
    const struct tally_vcpu_row *rows = reading->vcpus;

    while (*first < reading->vcpu_count && rows[*first].core < like->core)
        ++*first;
    for (unsigned i = *first; i < reading->vcpu_count && rows[i].core == like->core; i++)
        if (rows[i].vm == like->vm && rows[i].vcpu == like->vcpu)
            return &rows[i];
    return NULL;
}

/* A VM that was created or destroyed between the two has no row: one of its ends is unknown. */
struct tally_reading *tally_reading_between(const struct tally_reading *earlier,
                                            const struct tally_reading *later)
{
    const struct reading *a = (const struct reading *)earlier, *b = (const struct reading *)later;
    bool is_one_set =
        earlier->event_count == later->event_count && earlier->core_count == later->core_count;
    struct reading *reading = reading_create(later->event_count, later->core_count,
                                             later->vcpu_count, a->flags & b->flags);
    unsigned first = 0, lasting = 0;

    if (!reading)
        return NULL;
    for (unsigned i = 0; is_one_set && i < later->core_count; i++)
        subtract_core(reading, &earlier->cores[i], &later->cores[i]);
    for (unsigned i = 0; is_one_set && i < later->vcpu_count; i++) {
        const struct tally_vcpu_row *row = &later->vcpus[i],
                                    *before = find_row(earlier, row, &first);

        if (a->vm_changes[row->vm] != b->vm_changes[row->vm] || !(is_one_set = before))
            continue;
        subtract_vcpu(reading, before, row);
        subtract_correction(reading, &a->corrections[before - earlier->vcpus], &b->corrections[i]);
    }
    for (unsigned i = 0; i < earlier->vcpu_count; i++)
        lasting += a->vm_changes[earlier->vcpus[i].vm] == b->vm_changes[earlier->vcpus[i].vm];
    reading->durations = b->durations;
    reading->tsc_khz = b->tsc_khz;
    reading_fill_durations(reading);
    if (is_one_set && lasting == reading->public.vcpu_count)
        return &reading->public;
    tally_reading_free(&reading->public);
    tally_fail(TALLY_ERROR_INVALID, "the two readings are not of one set");
    return NULL;
}
