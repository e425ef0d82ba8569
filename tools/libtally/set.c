/* Sets of events on the target. */
#include <stdlib.h>
#include <string.h>

#include "client.h"
#include "events.h"
#include "generic.h"
#include "rows.h"
#include "scripts.h"

#define WIRE_FLAGS (TALLY_SET_REGIONS | TALLY_SET_EXIT_TIMES)

/* One of the hypervisor's events. */
struct event_request {
    unsigned event;
    uint64_t side; /* the selector's bit that gates it, or 0 */
    bool is_whole; /* it counts the cycles of all rings, of which the request before has a share */
};

struct tally_set {
    struct tally *tally;
    struct tally_events *events;
    unsigned flags;
    struct text vm_name; /* that it is attached to, if any */
    bool excluded_cores[MAX_CORES];
    struct event_request requests[2 * TALLY_MAX_SET_EVENTS];
    struct row_layout layout;
    struct scripts scripts;

    bool is_open; /* on the target, from the first start on */
    uint64_t number;
    struct wire_cores cores;

    struct tally_set_info info;
    struct text note;
    bool gated[TALLY_MAX_SET_EVENTS], corrected[TALLY_MAX_SET_EVENTS];
};

/* The host never runs in user mode, so such an event needs no counter for it. */
static bool is_user_only(const struct tally_event *event)
{
    return !((event->selector[0] | event->selector[1]) & TALLY_SELECT_KERNEL);
}

static void add_requests(struct tally_set *set, unsigned index)
{
    const struct tally_event *event = &set->events->list[index];
    unsigned *count = &set->layout.wire_count;

    if (time_needs_cycles(event->source)) {
        uint64_t side = set->flags & TALLY_SET_GATED ? TALLY_SELECT_GUEST_ONLY : 0;

        set->requests[(*count)++] = (struct event_request){index, side, false};
        set->requests[(*count)++] = (struct event_request){index, side, true};
        return;
    }
    if (!(set->flags & TALLY_SET_GATED) || !(event->selector[0] | event->selector[1])) {
        set->requests[(*count)++] = (struct event_request){index, 0, false};
        return;
    }
    if (event->guest || is_user_only(event))
        set->requests[(*count)++] = (struct event_request){index, TALLY_SELECT_GUEST_ONLY, false};
    if (event->host && !is_user_only(event))
        set->requests[(*count)++] = (struct event_request){index, TALLY_SELECT_HOST_ONLY, false};
}

static bool set_prepare(struct tally_set *set, const char *events)
{
    if (set->flags & ~(WIRE_FLAGS | TALLY_SET_GATED | EVENT_LIST_FLAGS))
        return tally_fail(TALLY_ERROR_INVALID, "a set has no flags %#x", set->flags);
    set->events = events_parse_with(&set->tally->description.cpu, events, set->flags);
    if (!set->events)
        return false;
    set->info = (struct tally_set_info){
        .events = set->events, .gated = set->gated, .corrected = set->corrected};
    set->layout = (struct row_layout){.vm = ROWS_ANY_VM,
                                      .info = tally_info(set->tally),
                                      .gates_empty_cores = set->tally->rpc.version > 1};
    for (unsigned i = 0; i < set->events->count; i++)
        add_requests(set, i);
    return set->layout.wire_count <= TALLY_MAX_SET_EVENTS ||
           tally_fail(TALLY_ERROR_LIMIT,
                      "the limit is %u events, and a gated one counts once for each side",
                      TALLY_MAX_SET_EVENTS);
}

struct tally_set *tally_set_open(struct tally *tally, const char *events, unsigned flags)
{
    struct tally_set *set = error_calloc(sizeof(*set));

    if (!set)
        return NULL;
    set->tally = tally;
    set->flags = flags;
    if (set_prepare(set, events))
        return set;
    tally_set_close(set);
    return NULL;
}

static bool check_unstarted(const struct tally_set *set)
{
    return !set->is_open ||
           tally_fail(TALLY_ERROR_STATE, "a set cannot be attached once it has been started");
}

bool tally_set_attach_vm(struct tally_set *set, const char *name)
{
    int vm = check_unstarted(set) ? tally_find_vm(set->tally, name) : -1;

    if (vm >= 0) {
        set->layout.vm = vm;
        set->vm_name = wire_text(name);
    }
    return vm >= 0;
}

bool tally_set_attach_cores(struct tally_set *set, const unsigned *cores, unsigned count)
{
    unsigned core_count = set->layout.info->core_count;

    if (!check_unstarted(set))
        return false;
    for (unsigned i = 0; i < count; i++)
        if (cores[i] >= core_count)
            return tally_fail(TALLY_ERROR_NOT_FOUND, "there is no core %u: the target's last is %u",
                              cores[i], core_count - 1);
    memset(set->excluded_cores, true, sizeof(set->excluded_cores));
    for (unsigned i = 0; i < count; i++)
        set->excluded_cores[cores[i]] = false;
    return true;
}

bool tally_set_add_script(struct tally_set *set, unsigned vm, const struct tally_script *script)
{
    return check_unstarted(set) && scripts_add(&set->scripts, set->tally, vm, script);
}

static unsigned vcpus_on(const struct tally_set *set, unsigned core)
{
    const struct tally_info *info = set->layout.info;
    unsigned count = 0;

    for (int vm = 0; vm < (int)info->vm_count; vm++)
        if (set->layout.vm == ROWS_ANY_VM || set->layout.vm == vm)
            for (unsigned vcpu = 0; vcpu < info->vms[vm].vcpu_count; vcpu++)
                count += info->vms[vm].cores[vcpu] == core;
    return count;
}

static unsigned list_cores(const struct tally_set *set, unsigned cores[static MAX_CORES])
{
    unsigned count = 0;

    for (unsigned core = 0; core < set->layout.info->core_count; core++)
        if (!set->excluded_cores[core] && (set->layout.vm == ROWS_ANY_VM || vcpus_on(set, core)))
            cores[count++] = core;
    return count;
}

static bool send_open(struct tally_set *set, unsigned flags)
{
    struct wire_set_open_request request = {.flags = flags};
    struct wire_set_open_result result;

    set->cores.count = list_cores(set, set->cores.list);
    if (!set->cores.count)
        return tally_fail(TALLY_ERROR_INVALID, "the chosen cores leave nothing to count");
    if (set->cores.count < set->layout.info->core_count)
        request.cores = set->cores;
    if (!rpc_call(&set->tally->rpc, OP_set_open, &request, &result))
        return false;
    set->number = result.set;
    set->is_open = true;
    return true;
}

static bool send_request(struct tally_set *set, const struct event_request *request)
{
    const struct tally_event *event = &set->events->list[request->event];
    bool is_second_side = request > set->requests && request[-1].event == request->event;
    bool leads_group = request->event + 1 < set->events->count && event[1].joins_group;
    const struct event_details *details = events_details(set->events, request->event);

    return RPC_CALL(
        &set->tally->rpc, set_add, NULL, .set = set->number,
        EVENT_FIELDS(event, details, request->side | (request->is_whole ? EVTSEL_LEVELS : 0)),
        .joins_group = event->joins_group || request->is_whole || (is_second_side && leads_group),
        .pinned = details->pinned);
}

/* Leaves the last error as it is, since this may be the clearing up after it. */
static void send_close(struct tally_set *set)
{
    struct error earlier = error_save();

    if (set->is_open && !RPC_CALL(&set->tally->rpc, set_close, NULL, .set = set->number))
        error_restore(&earlier);
    set->is_open = false;
}

static bool send_set(struct tally_set *set)
{
    bool sent = send_open(set, set->flags & WIRE_FLAGS);

    for (unsigned i = 0; sent && i < set->layout.wire_count; i++)
        sent = send_request(set, &set->requests[i]);
    for (unsigned vm = 0; sent && vm < MAX_VMS; vm++)
        sent =
            !set->scripts.of[vm] || RPC_CALL(&set->tally->rpc, set_script, NULL, .set = set->number,
                                             .script = scripts_encode(&set->scripts, vm));
    return sent;
}

static void place_request(struct tally_set *set, int index, bool gated)
{
    const struct event_request *request = &set->requests[index];
    struct event_place *place = &set->layout.places[request->event];

    if (request->is_whole)
        place->whole = index;
    else if (!gated || is_user_only(&set->events->list[request->event]))
        *place = (struct event_place){.guest = index, .host = index, .has_reasons = !gated};
    else
        *(request->side == TALLY_SELECT_GUEST_ONLY ? &place->guest : &place->host) = index;
    set->gated[request->event] = gated;
}

static bool take_methods(struct tally_set *set, struct wire_set_start_result *result)
{
    struct wire_method method;

    if (!rpc_check_result(result->events.count == set->layout.wire_count))
        return false;
    set->note = result->note;
    set->info.multiplexed = result->multiplexed;
    set->info.note = set->note.length ? set->note.chars : NULL;
    for (unsigned i = 0; i < set->events->count; i++)
        set->layout.places[i] =
            (struct event_place){.guest = ROWS_NOT_COUNTED, .host = ROWS_NOT_COUNTED};
    for (int i = 0; WIRE_NEXT(&result->events, method, &method); i++) {
        unsigned event = set->requests[i].event;
        enum tally_source source = set->events->list[event].source;

        place_request(set, i, method.gated);
        set->layout.places[event].source = source;
        /* The first release does not correct its ticks. */
        set->corrected[event] =
            source == TALLY_FROM_COUNTER ? method.corrected : set->tally->rpc.version > 1;
    }
    return true;
}

static bool start_as_it_is(struct tally_set *set)
{
    struct rpc *rpc = &set->tally->rpc;
    bool is_first = !set->is_open;
    struct wire_set_start_result result;

    rpc->error.event = 0;
    if ((!is_first || send_set(set)) && RPC_CALL(rpc, set_start, &result, .set = set->number))
        return take_methods(set, &result);
    /* The hypervisor knows an event only by its number. */
    if (rpc->error.event && rpc->error.event <= set->layout.wire_count)
        tally_fail(tally_error_code(), "event '%s' %s",
                   set->events->list[set->requests[rpc->error.event - 1].event].name,
                   rpc->error.message.chars);
    if (is_first)
        send_close(set);
    return false;
}

/* Whether the target refused what was asked, and not the link or this library. */
static bool was_refused(void)
{
    return tally_error_code() == TALLY_ERROR_REFUSED ||
           tally_error_code() == TALLY_ERROR_UNSUPPORTED;
}

/* Starts some events by themselves, for a moment. If one is to blame, `blamed` becomes its index.
 */
static bool try_events(struct tally_set *set, unsigned first, unsigned end, unsigned *blamed)
{
    struct rpc *rpc = &set->tally->rpc;
    const struct event_request *request = set->requests;
    struct wire_set_start_result result;
    unsigned count = 0;
    bool works = send_open(set, 0);

    while (request->event < first)
        request++;
    for (; works && request + count < set->requests + set->layout.wire_count &&
           request[count].event < end;
         count++)
        works = send_request(set, &request[count]);
    rpc->error.event = 0;
    works = works && RPC_CALL(rpc, set_start, &result, .set = set->number);
    if (!works && rpc->error.event && rpc->error.event <= count) {
        *blamed = request[rpc->error.event - 1].event;
        tally_fail(tally_error_code(), "%s", rpc->error.message.chars);
    }
    send_close(set);
    return works;
}

static unsigned count_selectors(const struct tally_set *set, unsigned first, unsigned end)
{
    unsigned count = 0;

    for (; first < end; first++)
        count += set->events->list[first].selector[0] || set->events->list[first].selector[1];
    return count;
}

static bool is_weak(const struct tally_set *set, unsigned first, unsigned end)
{
    for (unsigned i = first; i < end && end - first > 1; i++)
        if (events_details(set->events, i)->weak)
            return true;
    return false;
}

/*
 * Only the hypervisor knows its counters, and who holds them. So after a refusal each group is
 * tried alone. A weak one that does not fit is split, and with TALLY_SET_KEEP_UNAVAILABLE what
 * still fails is given up. False if the link fails.
 */
static bool trim_events(struct tally_set *set)
{
    bool keeps = set->flags & TALLY_SET_KEEP_UNAVAILABLE;

    for (unsigned first = 0; first < set->events->count;) {
        unsigned end = events_group_end(set->events, first), blamed = end;
        bool weak = is_weak(set, first, end);

        if (!count_selectors(set, first, end) || !(weak || keeps) ||
            try_events(set, first, end, &blamed)) {
            first = end;
        } else if (!was_refused()) {
            return false;
        } else if (weak && (blamed == end || !keeps)) {
            events_split_group(set->events, first);
        } else {
            struct error refusal = error_save();
            bool is_one = blamed < end && count_selectors(set, blamed, blamed + 1);

            for (unsigned i = first; i < end; i++)
                if (is_one ? i == blamed : count_selectors(set, i, i + 1))
                    events_give_up(set->events, i, refusal.message);
        }
    }
    return true;
}

bool tally_set_start(struct tally_set *set)
{
    bool is_first = !set->is_open;

    return start_as_it_is(set) ||
           (is_first && was_refused() && trim_events(set) && start_as_it_is(set));
}

bool tally_set_stop(struct tally_set *set)
{
    return !set->is_open || RPC_CALL(&set->tally->rpc, set_stop, NULL, .set = set->number);
}

void tally_set_close(struct tally_set *set)
{
    if (!set)
        return;
    send_close(set);
    scripts_release(&set->scripts);
    tally_events_free(set->events);
    free(set);
}

const struct tally_set_info *tally_set_info(const struct tally_set *set)
{
    return &set->info;
}

static bool read_all_rows(struct tally_set *set, struct reading *reading)
{
    uint64_t cursor = 0;

    do {
        struct wire_set_read_result result;
        struct wire_reader rows;
        uint64_t previous = cursor;

        if (!RPC_CALL(&set->tally->rpc, set_read, &result, .set = set->number,
                      .flags = reading->flags | TALLY_READ_CORRECTIONS, .cursor = cursor))
            return false;
        rows = (struct wire_reader){result.rows.data, result.rows.size, 0, false};
        cursor = rows_read(reading, &set->layout, &rows);
        if (!rpc_check_result(!rows.overrun && (!cursor || cursor > previous)))
            return false;
    } while (cursor);
    return true;
}

static struct reading *read_known_vms(struct tally_set *set, unsigned flags, bool *lacks_rows)
{
    unsigned vcpu_count = 0;
    struct reading *reading;

    /* If its VM has been destroyed, another may have that place by now. */
    if (set->vm_name.length) {
        int vm = tally_find_vm(set->tally, set->vm_name.chars);

        if (vm < 0)
            return NULL;
        set->layout.vm = vm;
    }
    for (unsigned i = 0; i < set->cores.count; i++)
        vcpu_count += vcpus_on(set, set->cores.list[i]);
    reading = reading_create(set->events->count, set->cores.count, vcpu_count,
                             flags & TALLY_READ_EXIT_TIMES ? flags | TALLY_READ_REASONS : flags);
    if (reading)
        memcpy(reading->vm_changes, set->tally->description.vm_changes,
               sizeof(reading->vm_changes));
    if (reading && read_all_rows(set, reading)) {
        for (unsigned i = 0; i < set->events->count; i++)
            reading->durations |= set->events->list[i].source == TALLY_FROM_DURATION ? BIT(i) : 0;
        reading->tsc_khz = set->layout.info->tsc_khz;
        reading_fill_durations(reading);
        *lacks_rows = reading->public.vcpu_count < vcpu_count;
        return reading;
    }
    tally_reading_free((struct tally_reading *)reading);
    return NULL;
}

/* The hypervisor leaves out a VM that was replaced or destroyed since the last refresh. */
struct tally_reading *tally_set_read(struct tally_set *set, unsigned flags)
{
    struct reading *reading;
    bool lacks_rows;

    if (!set->is_open) {
        tally_fail(TALLY_ERROR_STATE, "the set has not been started");
        return NULL;
    }
    while ((reading = read_known_vms(set, flags, &lacks_rows)) && lacks_rows) {
        bool worked = tally_refresh(set->tally);

        if (worked && memcmp(reading->vm_changes, set->tally->description.vm_changes,
                             sizeof(reading->vm_changes)) == 0)
            break;
        tally_reading_free(&reading->public);
        if (!worked)
            return NULL;
    }
    return (struct tally_reading *)reading;
}

bool tally_set_read_tasks(struct tally_set *set,
                          void (*on_row)(void *context, const struct tally_task_row *row),
                          void *context, bool *missed_switches)
{
    if (!set->is_open)
        return tally_fail(TALLY_ERROR_STATE, "the set has not been started");
    for (unsigned i = 0; i < set->cores.count;) {
        struct wire_set_tasks_result result;
        struct tally_count counts[2 * TALLY_MAX_SET_EVENTS];
        struct tally_task_row row = {
            .core = set->cores.list[i], .guest = counts, .host = counts + TALLY_MAX_SET_EVENTS};
        struct wire_task_row wire;

        if (!RPC_CALL(&set->tally->rpc, set_tasks, &result, .set = set->number, .core = row.core) ||
            !rpc_check_result(result.rows.count || !result.has_more))
            return false;
        while (WIRE_NEXT(&result.rows, task_row, &wire)) {
            if (!rpc_check_result(rows_read_task(&row, set->events->count, &set->layout, &wire)))
                return false;
            on_row(context, &row);
        }
        if (missed_switches)
            *missed_switches |= result.missed_switches;
        i += !result.has_more;
    }
    return true;
}
