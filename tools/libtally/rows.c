#include "rows.h"

#include <string.h>

#include "core/lib/ratio.h"
#include "generic.h"

/* One of the hypervisor's events. In a core's row, `host` is SELF. */
struct wire_event {
    uint64_t guest, raw_guest, host, whole, counted;
};

struct parser {
    struct reading *reading;
    const struct row_layout *layout;
    struct wire_reader *in;
    struct wire_event events[TALLY_MAX_SET_EVENTS]; /* of the present row */
    unsigned last_kind;
    bool last_was_kept;
};

static const struct wire_event *event_at(const struct parser *parser, int place)
{
    static const struct wire_event not_counted;

    return place == ROWS_NOT_COUNTED ? &not_counted : &parser->events[place];
}

/* A count as it would be with another's coverage. */
static uint64_t rescale(uint64_t count, const struct wire_event *own,
                        const struct wire_event *other)
{
    return own->counted ? (uint64_t)((unsigned __int128)count * other->counted / own->counted) : 0;
}

static bool is_clock(const struct event_place *place)
{
    return place->source == TALLY_FROM_TASK_CLOCK || place->source == TALLY_FROM_CPU_CLOCK;
}

static uint64_t to_ns(const struct parser *parser, uint64_t ticks)
{
    return ratio_scale(ticks, NS_PER_MS, parser->layout->info->tsc_khz);
}

/* GUEST's time for some of its cycles. Like a count, it is of the time that they were counted. */
static uint64_t time_of_cycles(const struct parser *parser, const struct tally_vcpu_row *row,
                               const struct event_place *place, uint64_t cycles)
{
    const struct wire_event *whole = &parser->events[place->whole];
    uint64_t enabled = row->guest_tsc + row->host_tsc;

    if (!whole->guest || !enabled)
        return 0;
    return ratio_scale(
        ratio_scale(to_ns(parser, row->guest_tsc), MIN(cycles, whole->guest), whole->guest),
        MIN(whole->counted, enabled), enabled);
}

/* Puts the times where a counter's counts would be, so that they then go the same way. */
static void put_times(struct parser *parser, const struct tally_vcpu_row *row, unsigned event_count)
{
    for (const struct event_place *place = parser->layout->places;
         place < parser->layout->places + event_count; place++) {
        struct wire_event *event = place->source ? &parser->events[place->guest] : NULL;

        if (is_clock(place))
            *event = (struct wire_event){.guest = to_ns(parser, row->guest_tsc),
                                         .host = to_ns(parser, row->host_tsc),
                                         .counted = row->guest_tsc + row->host_tsc};
        if (time_needs_cycles(place->source))
            *event = (struct wire_event){.guest = time_of_cycles(parser, row, place, event->guest),
                                         .counted = event->counted};
        if (event)
            event->raw_guest = event->guest;
    }
}

static void read_events(struct parser *parser, enum tally_row kind, uint64_t count)
{
    parser->in->overrun |= count != parser->layout->wire_count;
    for (unsigned i = 0; i < parser->layout->wire_count; i++) {
        struct wire_core_count core;
        struct wire_vcpu_count vcpu;

        if (kind == TALLY_ROW_CORE) {
            WIRE_GET(parser->in, core_count, &core);
            parser->events[i] = (struct wire_event){
                .host = core.self, .whole = core.whole, .counted = core.counted};
        } else {
            WIRE_GET(parser->in, vcpu_count, &vcpu);
            parser->events[i] =
                (struct wire_event){vcpu.guest, vcpu.raw_guest, vcpu.host, .counted = vcpu.counted};
        }
    }
}

static bool has_vcpus(const struct tally_info *info, unsigned core)
{
    for (const struct tally_vm *vm = info->vms; vm < info->vms + info->vm_count; vm++)
        for (unsigned i = 0; i < vm->vcpu_count; i++)
            if (vm->cores[i] == core)
                return true;
    return false;
}

static bool read_core(struct parser *parser)
{
    struct tally_core_row *row = reading_add_core(parser->reading);
    struct wire_core_row head;

    if (!row)
        return false;
    WIRE_GET(parser->in, core_row, &head);
    row->core = wire_check_below(parser->in, head.core, parser->layout->info->core_count);
    row->elapsed_tsc = head.elapsed_tsc;
    row->work_tsc = head.work_tsc;
    row->idle_tsc = head.idle_tsc;
    read_events(parser, TALLY_ROW_CORE, head.events);
    for (unsigned i = 0; i < parser->reading->public.event_count; i++) {
        const struct event_place *place = &parser->layout->places[i];
        const struct wire_event *guest = event_at(parser, place->guest);
        const struct wire_event *host = event_at(parser, place->host);
        bool has_two = guest != host && (parser->layout->gates_empty_cores ||
                                         has_vcpus(parser->layout->info, row->core));
        uint64_t self = host->host + (has_two ? rescale(guest->host, guest, host) : 0);
        uint64_t counted = is_clock(place) ? row->elapsed_tsc : host->counted;

        if (place->source)
            self = !is_clock(place)
                       ? 0
                       : to_ns(parser,
                               row->work_tsc +
                                   (place->source == TALLY_FROM_CPU_CLOCK ? row->idle_tsc : 0));
        WRITABLE(struct tally_count, row->self)
        [i] = count_scale(self, self, counted, row->elapsed_tsc);
        WRITABLE(uint64_t, row->whole)
        [i] = place->source ? to_ns(parser, row->elapsed_tsc)
                            : host->whole + (has_two ? guest->whole : 0);
    }
    return true;
}

static void fill_sides(struct parser *parser, const struct tally_vcpu_row *row,
                       unsigned event_count)
{
    uint64_t enabled = row->guest_tsc + row->host_tsc;

    put_times(parser, row, event_count);
    for (unsigned i = 0; i < event_count; i++) {
        const struct event_place *place = &parser->layout->places[i];
        const struct wire_event *guest = event_at(parser, place->guest);
        const struct wire_event *host = event_at(parser, place->host);
        /* What the correction took from GUEST, it gave to HOST. */
        uint64_t moved = MIN(host->raw_guest - host->guest, host->host);
        /* With a counter for each side, that part of the switch was counted by the guest's. */
        uint64_t switches = guest == host ? 0 : rescale(guest->host, guest, host);

        WRITABLE(struct tally_count, row->guest)
        [i] = count_scale(guest->guest, guest->raw_guest, guest->counted, enabled);
        WRITABLE(struct tally_count, row->host)
        [i] = count_scale(host->host + switches, host->host - moved, host->counted, enabled);
    }
}

static void fill_reason(const struct parser *parser, const struct tally_vcpu_row *row,
                        const struct tally_reason *reason, const uint64_t *counts)
{
    for (unsigned i = 0; i < parser->reading->public.event_count; i++) {
        const struct event_place *place = &parser->layout->places[i];
        uint64_t count = counts && place->has_reasons ? counts[place->host] : 0;

        if (place->source)
            count = is_clock(place) ? to_ns(parser, reason->tsc) : 0;
        WRITABLE(struct tally_count, reason->host)
        [i] = count_scale(count, count, place->has_reasons ? row->host[i].counted : 0,
                          row->host[i].enabled);
    }
}

/* In these two, a row that is not kept has no reasons. */
static void read_reasons(const struct parser *parser, const struct tally_vcpu_row *row)
{
    struct wire_reader *in = parser->in;

    for (unsigned i = 0; row->reasons && i < TALLY_EXIT_COUNT; i++)
        fill_reason(parser, row, &row->reasons[i], NULL);
    for (unsigned left = wire_get_below(in, TALLY_EXIT_COUNT + 1); left; left--) {
        uint64_t counts[TALLY_MAX_SET_EVENTS] = {0};
        struct wire_reason reason;
        unsigned index;

        WIRE_GET(in, reason, &reason);
        index = wire_check_below(in, reason.reason, TALLY_EXIT_COUNT);
        for (unsigned i = 0; i < parser->layout->wire_count; i++)
            counts[i] = wire_get(in);
        if (!row->reasons)
            continue;
        WRITABLE(struct tally_reason, row->reasons)[index].exits = reason.exits;
        WRITABLE(struct tally_reason, row->reasons)[index].tsc = reason.tsc;
        fill_reason(parser, row, &row->reasons[index], counts);
    }
}

static void read_times(const struct parser *parser, const struct tally_vcpu_row *row)
{
    struct wire_reader *in = parser->in;

    for (uint64_t left = wire_get(in); left && !in->overrun; left--) {
        struct wire_exit_time time;
        unsigned reason, bin;

        WIRE_GET(in, exit_time, &time);
        reason = wire_check_below(in, time.reason, TALLY_EXIT_COUNT);
        bin = wire_check_below(in, time.bin, TALLY_TIME_BINS);
        if (row->reasons && parser->reading->flags & TALLY_READ_EXIT_TIMES)
            reading_times(parser->reading, &row->reasons[reason])[bin] += time.exits;
    }
}

static bool read_vcpu(struct parser *parser)
{
    const struct row_layout *layout = parser->layout;
    struct wire_reader *in = parser->in;
    struct tally_vcpu_row unwanted = {0}, *row;
    struct wire_vcpu_row head;
    bool kept;

    WIRE_GET(in, vcpu_row, &head);
    kept = layout->vm == ROWS_ANY_VM || (uint64_t)layout->vm == head.vm;
    row = kept ? reading_add_vcpu(parser->reading) : &unwanted;
    if (!row)
        return false;
    row->core = wire_check_below(in, head.core, layout->info->core_count);
    row->vm = wire_check_below(in, head.vm, layout->info->vm_count);
    row->vcpu = wire_check_below(in, head.vcpu, layout->info->vms[row->vm].vcpu_count);
    row->entries = head.entries;
    row->exits = head.exits;
    row->emulated = head.emulated;
    row->guest_tsc = head.guest_tsc;
    row->host_tsc = head.host_tsc;
    row->waiting_tsc = head.waiting_tsc;
    read_events(parser, TALLY_ROW_VCPU, head.events);
    parser->last_was_kept = kept;
    if (kept)
        fill_sides(parser, row, parser->reading->public.event_count);
    read_reasons(parser, row);
    read_times(parser, row);
    return true;
}

/* Part of a correction can have gone to SELF, in whose raw count it does not belong. */
static void note_moved_to_self(const struct parser *parser, unsigned event, const uint64_t *to_self)
{
    struct reading *reading = parser->reading;
    const struct event_place *place = &parser->layout->places[event];
    const struct tally_vcpu_row *row = &reading->vcpus[reading->public.vcpu_count - 1];
    struct tally_count *host = WRITABLE(struct tally_count, &row->host[event]), *self;
    const struct wire_event *wire = event_at(parser, place->host);
    uint64_t to_host = wire->raw_guest - wire->guest;

    if (place->guest == ROWS_NOT_COUNTED || !reading->public.core_count)
        return;
    self =
        WRITABLE(struct tally_count, &reading->cores[reading->public.core_count - 1].self[event]);
    if (place->guest == place->host) {
        to_host -= MIN(to_self[place->guest], to_host);
        host->raw = wire->host - MIN(to_host, wire->host);
    }
    self->raw -= MIN(to_self[place->guest], self->raw);
}

/* Returns a time's error bound, and gives a clock its raw values. */
static uint64_t correct_time(const struct parser *parser, unsigned event,
                             const struct tally_correction *correction, const uint64_t *bounds)
{
    const struct reading *reading = parser->reading;
    const struct tally_vcpu_row *row = &reading->vcpus[reading->public.vcpu_count - 1];
    const struct event_place *place = &parser->layout->places[event];
    uint64_t both = row->guest_tsc + row->host_tsc, bound = to_ns(parser, correction->tsc_bound);

    if (time_needs_cycles(place->source))
        return bound +
               time_of_cycles(parser, row, place, bounds[place->guest] + bounds[place->whole]);
    if (!is_clock(place))
        return 0;
    WRITABLE(struct tally_count, row->guest)[event].raw = to_ns(parser, correction->raw_guest_tsc);
    WRITABLE(struct tally_count, row->host)
    [event].raw = to_ns(parser, both - MIN(correction->raw_guest_tsc, both));
    return bound;
}

static bool read_correction(struct parser *parser)
{
    const struct row_layout *layout = parser->layout;
    uint64_t wire_bounds[TALLY_MAX_SET_EVENTS] = {0}, to_self[TALLY_MAX_SET_EVENTS] = {0};
    uint64_t bounds[TALLY_MAX_SET_EVENTS] = {0};
    struct tally_correction correction;
    struct wire_correction_row head;

    WIRE_GET(parser->in, correction_row, &head);
    if (parser->last_kind != TALLY_ROW_VCPU || head.events != layout->wire_count)
        return false;
    correction = (struct tally_correction){head.raw_guest_tsc, head.tsc_bound,
                                           .notes = (unsigned)head.notes};
    for (unsigned i = 0; i < layout->wire_count; i++) {
        struct wire_correction event;

        WIRE_GET(parser->in, correction, &event);
        wire_bounds[i] = event.bound;
        to_self[i] = event.to_self;
    }
    if (!parser->last_was_kept)
        return true;
    for (unsigned i = 0; i < parser->reading->public.event_count; i++) {
        if (layout->places[i].source) {
            bounds[i] = correct_time(parser, i, &correction, wire_bounds);
            continue;
        }
        if (layout->places[i].guest != ROWS_NOT_COUNTED)
            bounds[i] = wire_bounds[layout->places[i].guest];
        note_moved_to_self(parser, i, to_self);
    }
    reading_add_correction(parser->reading, correction, bounds);
    return true;
}

uint64_t rows_read(struct reading *reading, const struct row_layout *layout, struct wire_reader *in)
{
    static bool (*const readers[])(struct parser *) = {[TALLY_ROW_CORE] = read_core,
                                                       [TALLY_ROW_VCPU] = read_vcpu,
                                                       [TALLY_ROW_CORRECTION] = read_correction};
    struct parser parser = {.reading = reading, .layout = layout, .in = in};
    unsigned kind;

    while (!in->overrun && (kind = wire_get_below(in, ARRAY_SIZE(readers))) != TALLY_ROW_END) {
        if (!readers[kind](&parser))
            in->overrun = true;
        parser.last_kind = kind;
    }
    return wire_get(in);
}

bool rows_read_task(struct tally_task_row *row, unsigned event_count,
                    const struct row_layout *layout, const struct wire_task_row *wire)
{
    struct parser parser = {.layout = layout};
    struct {
        uint64_t guest, host, counted;
    } count;

    if (wire->vm_from_1 > layout->info->vm_count || wire->vcpu >= MAX_VM_VCPUS ||
        wire->task.size < sizeof(row->task) ||
        wire->counts.size != layout->wire_count * sizeof(count))
        return false;
    *row = (struct tally_task_row){row->core,
                                   (unsigned)wire->vm_from_1 - 1,
                                   (unsigned)wire->vcpu,
                                   {0},
                                   wire->seen_at,
                                   wire->exits,
                                   wire->emulated,
                                   wire->guest_tsc,
                                   wire->host_tsc,
                                   row->guest,
                                   row->host};
    memcpy(row->task, wire->task.data, sizeof(row->task));
    for (unsigned i = 0; i < layout->wire_count; i++) {
        memcpy(&count, wire->counts.data + i * sizeof(count), sizeof(count));
        parser.events[i] =
            (struct wire_event){count.guest, count.guest, count.host, .counted = count.counted};
    }
    fill_sides(&parser,
               &(struct tally_vcpu_row){.guest_tsc = row->guest_tsc,
                                        .host_tsc = row->host_tsc,
                                        .guest = row->guest,
                                        .host = row->host},
               event_count);
    return true;
}
