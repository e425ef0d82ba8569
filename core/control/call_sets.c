/* The operations on counter sets. */
#include "core/control/operation.h"

#include "core/observe/counter_set.h"
#include "core/observe/counts.h"
#include "core/vm/vm.h"

/* A cursor counts rows: a core's own, then one for each index that a VM may have. */
#define ROWS_PER_CORE (MAX_VMS + 1)
#define END_ROW_BYTES 8

static void release(const struct handle *handle)
{
    counter_set_release(handle->object);
}

static const struct handle_type set_type = {"set", TALLY_MAX_SETS, sizeof(struct counter_set),
                                            release};

static struct counter_set *find_set(struct call *call, uint64_t number)
{
    const struct handle *handle = handle_get(call, &set_type, number);

    return handle ? handle->object : NULL;
}

DEFINE_OPERATION(set_open)
{
    struct handle *handle;
    struct counter_set *set;

    if (request->flags & ~(uint64_t)(TALLY_SET_REGIONS | TALLY_SET_EXIT_TIMES))
        return call_fail(call, TALLY_ERROR_UNSUPPORTED,
                         "this hypervisor does not know the flags 0x%lx", request->flags);
    if (!(handle = handle_open(call, &set_type, &result->set)))
        return false;
    set = handle->object;
    set->owner = call->session->name;
    set->flags = (unsigned)request->flags;
    if (call_choose_cores(call, &request->cores, set->cores))
        return true;
    handle_close(handle);
    return false;
}

static struct counter_set *find_unstarted(struct call *call, uint64_t number)
{
    struct counter_set *set = find_set(call, number);

    for (unsigned i = 0; set && i < pcpu_count; i++) {
        if (set->parts[i]) {
            call_fail(call, TALLY_ERROR_STATE, "a set that has been started takes no more events");
            return NULL;
        }
    }
    return set;
}

DEFINE_OPERATION(set_script)
{
    struct counter_set *set = find_unstarted(call, request->set);

    return set && call_take_script(call, &request->script, set->scripts);
}

DEFINE_OPERATION(set_add)
{
    struct counter_set *set = find_unstarted(call, request->set);

    if (!set)
        return false;
    if (set->event_count == TALLY_MAX_SET_EVENTS)
        return call_fail(call, TALLY_ERROR_LIMIT, "a set holds at most %u events",
                         TALLY_MAX_SET_EVENTS);
    set->events[set->event_count++] =
        (struct set_event){request->selector, request->efficient_selector, request->joins_group,
                           request->pinned, EVENT_NEEDS(request)};
    return true;
}

/* Only the tool knows an event's name, so the error gives its number for the tool to put first. */
static bool explain_error(struct call *call, const struct counter_set *set, const struct text *why)
{
    for (unsigned i = 0; i < pcpu_count; i++) {
        if (set->parts[i] && set->parts[i]->bad_event) {
            call_fail(call, TALLY_ERROR_UNSUPPORTED, "on core %u: %s", i, set->parts[i]->error);
            call->error.event = set->parts[i]->bad_event;
            return false;
        }
    }
    return call_fail(call, TALLY_ERROR_REFUSED, "%s", why->chars);
}

DEFINE_OPERATION(set_start)
{
    struct counter_set *set = find_set(call, request->set);
    struct text why_not = {0};

    if (!set)
        return false;
    if (!counter_set_start(set, &why_not))
        return explain_error(call, set, &why_not);
    for (unsigned i = 0; i < pcpu_count; i++)
        result->multiplexed |= set->parts[i] && set->parts[i]->client.multiplexed;
    if (set->fell_back)
        text_add(&result->note,
                 "gating by side does not work on this machine, so the snapshot method stands in");
    for (unsigned i = 0; i < set->event_count; i++) {
        uint64_t selector = set->events[i].selector ?: set->events[i].efficient_selector;

        WIRE_ADD(&result->events, &call->store, method,
                 .gated = selector & EVTSEL_SIDES && !set->fell_back,
                 .corrected = event_is_calibrated(link_pcpu->cpu.vendor, selector));
    }
    return true;
}

DEFINE_OPERATION(set_stop)
{
    struct counter_set *set = find_set(call, request->set);

    if (set)
        counter_set_stop(set);
    return set;
}

DEFINE_OPERATION(set_close)
{
    struct handle *handle = handle_get(call, &set_type, request->set);

    if (handle)
        handle_close(handle);
    return handle;
}

struct reading {
    const struct session *session;
    struct wire_writer *out;
    const struct set_part *part;
    uint64_t flags, cursor;
    bool full;
};

static void put_core_row(struct wire_writer *out, const struct set_part *part)
{
    wire_put(out, TALLY_ROW_CORE);
    WIRE_PUT(out, core_row, .core = part->pcpu->number,
             .elapsed_tsc = part->totals.activity.total_tsc,
             .work_tsc = part->totals.activity.self_tsc, .idle_tsc = part->totals.activity.idle_tsc,
             .events = part->client.request_count);
    for (unsigned i = 0; i < part->client.request_count; i++)
        WIRE_PUT(out, core_count, .self = part->totals.events[i].self,
                 .whole = part->totals.events[i].total,
                 .counted = part->totals.events[i].counted_tsc);
}

static void put_reasons(struct wire_writer *out, const struct activity *activity,
                        const struct event_totals *events, unsigned event_count, bool wanted)
{
    uint64_t reasons = 0;

    for (size_t reason = 0; wanted && reason < TALLY_EXIT_COUNT; reason++) {
        bool any = activity->exits[reason] || activity->host_tsc[reason];

        for (unsigned i = 0; i < event_count; i++)
            any |= events[i].host[reason] != 0;
        reasons |= (uint64_t)any << reason;
    }
    wire_put(out, count_bits(reasons));
    for_each_bit (reason, reasons) {
        WIRE_PUT(out, reason, .reason = reason, .exits = activity->exits[reason],
                 .tsc = activity->host_tsc[reason]);
        for (unsigned i = 0; i < event_count; i++)
            wire_put(out, events[i].host[reason]);
    }
}

static void put_exit_times(struct wire_writer *out, const struct table *table, bool wanted)
{
    const struct table_entry *end = table->entries + (wanted ? table->capacity : 0);
    unsigned count = 0;

    for (const struct table_entry *entry = table->entries; entry < end; entry++)
        count += entry->count > 0;
    wire_put(out, count);
    for (const struct table_entry *entry = table->entries; entry < end; entry++)
        if (entry->count)
            WIRE_PUT(out, exit_time, .reason = entry->key, .bin = entry->tag,
                     .exits = entry->count);
}

static void put_correction_row(struct wire_writer *out, const struct pmu *pmu,
                               const struct activity *activity, const struct event_totals *events,
                               unsigned event_count)
{
    wire_put(out, TALLY_ROW_CORRECTION);
    WIRE_PUT(out, correction_row,
             .notes =
                 (pmu->rdpmc_traps ? TALLY_RDPMC_TRAPS : 0) | (pmu->died ? TALLY_COUNTER_DIED : 0),
             .raw_guest_tsc = activity->correction.raw, .tsc_bound = activity->correction.bound,
             .events = event_count);
    for (unsigned i = 0; i < event_count; i++)
        WIRE_PUT(out, correction, .bound = events[i].correction.bound,
                 .to_self = events[i].correction.to_self);
}

static void put_vcpu_row(const struct reading *reading, unsigned index)
{
    const struct set_part *part = reading->part;
    const struct vcpu_totals *totals = part->totals.vcpus[index];
    const struct vcpu *vcpu = totals->vcpu;
    const struct activity *activity = &totals->activity;
    unsigned count = part->client.request_count;
    const struct event_totals *events = totals->events;

    if (!session_vm(reading->session, vcpu->vm->index))
        return;
    wire_put(reading->out, TALLY_ROW_VCPU);
    WIRE_PUT(reading->out, vcpu_row, .core = part->pcpu->number, .vm = vcpu->vm->index,
             .vcpu = vcpu->index, .entries = activity->entries,
             .exits = sum_over_exits(activity->exits), .emulated = activity->emulated,
             .guest_tsc = activity->guest_tsc, .host_tsc = sum_over_exits(activity->host_tsc),
             .waiting_tsc = activity->wait_tsc, .events = count);
    for (unsigned i = 0; i < count; i++)
        WIRE_PUT(reading->out, vcpu_count, .guest = events[i].guest,
                 .raw_guest = events[i].correction.raw, .host = sum_over_exits(events[i].host),
                 .counted = events[i].counted_tsc);
    put_reasons(reading->out, activity, events, count, reading->flags & TALLY_READ_REASONS);
    put_exit_times(reading->out, &totals->exit_times, reading->flags & TALLY_READ_EXIT_TIMES);
    if (reading->flags & TALLY_READ_CORRECTIONS)
        put_correction_row(reading->out, part->pcpu->pmu, activity, events, count);
}

/* Runs on the part's core. A row that does not fit is taken back, for the next request. */
static void put_rows(void *argument)
{
    struct reading *reading = argument;
    struct wire_writer *out = reading->out;
    struct pcpu *pcpu = reading->part->pcpu;

    flush_counts(pcpu);
    for (unsigned row = reading->cursor % ROWS_PER_CORE; row < ROWS_PER_CORE; row++) {
        size_t size = out->size;

        if (!row)
            put_core_row(out, reading->part);
        else if (reading->part->totals.vcpus[row - 1])
            put_vcpu_row(reading, row - 1);
        if (out->overrun || out->size > out->capacity - END_ROW_BYTES) {
            *out = (struct wire_writer){out->bytes, out->capacity, size, !size};
            reading->full = true;
            return;
        }
        reading->cursor++;
    }
}

DEFINE_OPERATION(set_read)
{
    const struct counter_set *set = find_set(call, request->set);
    struct reading reading = {call->session, &call->store, .flags = request->flags,
                              .cursor = request->cursor};

    if (!set)
        return false;
    for (uint64_t pcpu = reading.cursor / ROWS_PER_CORE; pcpu < pcpu_count && !reading.full;
         pcpu++) {
        reading.cursor = MAX(reading.cursor, pcpu * ROWS_PER_CORE);
        reading.part = set->parts[pcpu];
        if (reading.part)
            work_call(pcpus[pcpu], put_rows, &reading);
    }
    wire_put(reading.out, TALLY_ROW_END);
    wire_put(reading.out, reading.full ? reading.cursor : 0);
    result->rows = (struct blob){reading.out->bytes, reading.out->size};
    return true;
}

struct task_reading {
    struct call *call;
    const struct set_part *part;
    struct wire_set_tasks_result *result;
};

/* Runs on the part's core. It does not flush, so that the rows match the last SET_READ's. */
static void take_tasks(void *argument)
{
    const struct task_reading *reading = argument;
    struct wire_writer *store = &reading->call->store;
    size_t count_bytes = reading->part->client.request_count * sizeof(struct task_count);

    for (unsigned vm = 0; vm < MAX_VMS; vm++) {
        struct tasks *tasks = reading->part->tasks[vm];
        const struct vcpu *vcpu = tasks ? tasks_vcpu(tasks) : NULL;

        reading->result->missed_switches |= vcpu && vcpu->observation.breakpoints_were_lost;
        for (const struct task_row *row; vcpu && (row = tasks_peek(tasks)); tasks_pop(tasks)) {
            if ((reading->result->has_more =
                     store->size + count_bytes + 2 * sizeof(*row) > store->capacity))
                return;
            WIRE_ADD(&reading->result->rows, store, task_row, .vm_from_1 = vm + 1,
                     .vcpu = vcpu->index, .task = {(const uint8_t *)row->task, sizeof(row->task)},
                     .seen_at = row->seen_at, .exits = row->exits, .emulated = row->emulated,
                     .guest_tsc = row->guest_tsc, .host_tsc = row->host_tsc,
                     .counts = {(const uint8_t *)row->events, count_bytes});
        }
    }
}

DEFINE_OPERATION(set_tasks)
{
    const struct counter_set *set = find_set(call, request->set);
    struct task_reading reading = {
        call, set && request->core < pcpu_count ? set->parts[request->core] : NULL, result};

    if (reading.part)
        work_call(reading.part->pcpu, take_tasks, &reading);
    return set;
}
