/* The operations on probes. */
#include "core/control/operation.h"

#include "core/control/drops.h"
#include "core/lib/string.h"
#include "core/observe/probe.h"

/* Room for the numbers around the bytes of a result. */
#define FRAMING_BYTES ((TALLY_PROBE_COUNTS + 8) * MAX_NUMBER_BYTES)

static void release(const struct handle *handle)
{
    struct probe *probe = handle->object;
    uint64_t counts[TALLY_PROBE_COUNTS];

    if (probe->memory) {
        probe_count(probe, counts);
        machine_drops[TALLY_DROP_PROBE_LINES] += counts[TALLY_PROBE_DROPPED_LINES];
        machine_drops[TALLY_DROP_PROBE_UPDATES] += counts[TALLY_PROBE_FULL_MAPS];
    }
    probe_release(probe);
}

static const struct handle_type probe_type = {"probe", TALLY_MAX_PROBES, sizeof(struct probe),
                                              release};

static struct probe *find_probe(struct call *call, uint64_t number, bool is_loaded)
{
    const struct handle *handle = handle_get(call, &probe_type, number);
    struct probe *probe = handle ? handle->object : NULL;

    if (!probe || is_loaded == (probe->memory != NULL))
        return probe;
    call_fail(call, TALLY_ERROR_STATE, "the probe %s",
              is_loaded ? "has not been loaded" : "has been loaded, and takes no more");
    return NULL;
}

DEFINE_OPERATION(probe_open)
{
    struct vm *vm = session_vm(call->session, request->script.vm);
    struct handle *handle;
    struct probe *probe;

    if (!vm)
        return call_fail(call, TALLY_ERROR_NOT_FOUND, "there is no such VM");
    if (!(handle = handle_open(call, &probe_type, &result->probe)))
        return false;
    probe = handle->object;
    probe->owner = call->session->name;
    probe->vm = handle->vm = vm;
    probe->code.is_probe = true;
    probe->code.map_count = (uint32_t)(request->maps.size / sizeof(*probe->code.maps));
    memcpy(probe->code.maps, request->maps.data, MIN(request->maps.size, sizeof(probe->code.maps)));
    if (call_copy_script(call, &request->script, &probe->code))
        return true;
    handle_close(handle);
    return false;
}

DEFINE_OPERATION(probe_kernel)
{
    struct probe *probe = find_probe(call, request->probe, false);

    if (probe && probe->kernel.count)
        return call_fail(call, TALLY_ERROR_EXISTS, "the probe has such a script already");
    return probe && call_copy_script(call, &request->script, &probe->kernel);
}

DEFINE_OPERATION(probe_event)
{
    struct sample_event event = {request->selector, request->efficient_selector, request->period, 0,
                                 EVENT_NEEDS(request)};
    struct probe *probe = find_probe(call, request->probe, false);

    if (!probe)
        return false;
    if (event.period > TALLY_MAX_PERIOD || !(event.selector | event.efficient_selector))
        return call_fail(call, TALLY_ERROR_INVALID,
                         "an event needs a selector, and a period of at most %lu",
                         TALLY_MAX_PERIOD);
    if (event.period && probe->sampler.event_count < TALLY_MAX_SAMPLE_EVENTS)
        probe->sampler.events[probe->sampler.event_count++] = event;
    else if (!event.period && probe->counter_count < TALLY_MAX_PROBE_COUNTERS)
        probe->counters[probe->counter_count++] = event;
    else
        return call_fail(call, TALLY_ERROR_LIMIT,
                         "a probe has at most %u counters and %u sampled events",
                         TALLY_MAX_PROBE_COUNTERS, TALLY_MAX_SAMPLE_EVENTS);
    return true;
}

DEFINE_OPERATION(probe_load)
{
    struct probe *probe = find_probe(call, request->probe, false);
    uint64_t bytes = request->buffer_bytes;
    struct text why_not = {0};

    if (!probe)
        return false;
    if (bytes < TALLY_MIN_STREAM_BYTES || bytes > TALLY_MAX_STREAM_BYTES || bytes & (bytes - 1))
        return call_fail(call, TALLY_ERROR_INVALID,
                         "a buffer is a power of two from 4 KiB to 1 GiB");
    if (probe_load(probe, request->sites, (uint32_t)bytes, &why_not))
        return true;
    if (why_not.length)
        return call_fail(call, TALLY_ERROR_INVALID, "%s", why_not.chars);
    return call_fail(call, TALLY_ERROR_NO_MEMORY,
                     "the target has no memory left for the probe's %lu KiB of maps and output",
                     probe->memory_bytes / KIB);
}

DEFINE_OPERATION(probe_start)
{
    struct probe *probe = find_probe(call, request->probe, true);
    struct text why_not = {0};

    return probe && (probe_start(probe, &why_not) ||
                     call_fail(call, TALLY_ERROR_REFUSED, "%s", why_not.chars));
}

DEFINE_OPERATION(probe_stop)
{
    struct probe *probe = find_probe(call, request->probe, true);

    if (probe)
        probe_stop(probe);
    return probe;
}

DEFINE_OPERATION(probe_run)
{
    struct probe *probe = find_probe(call, request->probe, true);

    if (!probe)
        return false;
    if (request->entry >= probe->code.count)
        return call_fail(call, TALLY_ERROR_INVALID, "the script has no instruction %lu",
                         request->entry);
    probe_run_alone(probe, (uint32_t)request->entry);
    return true;
}

/* The flag is read first, so that a tool which sees it has been told of all the output before it.
 */
DEFINE_OPERATION(probe_read)
{
    struct probe *probe = find_probe(call, request->probe, true);
    size_t limit = MIN(request->limit, call->store.capacity - FRAMING_BYTES);
    uint64_t counts[TALLY_PROBE_COUNTS];
    uint8_t *output;

    if (!probe)
        return false;
    result->has_exited = __atomic_load_n(&probe->store.has_exited, __ATOMIC_ACQUIRE);
    result->was_placed = __atomic_load_n(&probe->was_placed, __ATOMIC_RELAXED);
    probe_count(probe, counts);
    for (unsigned i = 0; i < TALLY_PROBE_COUNTS; i++)
        WIRE_ADD(&result->counts, &call->store, probe_count, .count = counts[i]);
    output = call->store.bytes + call->store.size;
    result->output = (struct blob){output, ring_get(&probe->store.output, output, (uint32_t)limit)};
    result->waiting_bytes = ring_used(&probe->store.output);
    return true;
}

/* The lock is given back after each entry, so that no guest waits for more than that. */
DEFINE_OPERATION(probe_map)
{
    struct probe *probe = find_probe(call, request->probe, true);
    uint32_t cursor = (uint32_t)MIN(request->cursor, UINT32_MAX);
    bool has_more = true;

    if (!probe)
        return false;
    if (request->map >= probe->code.map_count)
        return call_fail(call, TALLY_ERROR_NOT_FOUND, "the probe has no map %lu", request->map);
    while (has_more && call->store.size < call->store.capacity - MAX_ENTRY_BYTES - FRAMING_BYTES) {
        spin_lock(&probe->lock);
        has_more = probe_store_next(&probe->store, (unsigned)request->map, &cursor, &call->store);
        spin_unlock(&probe->lock);
    }
    result->cursor = has_more ? cursor : 0;
    result->entries = (struct blob){call->store.bytes, call->store.size};
    return true;
}

DEFINE_OPERATION(probe_close)
{
    struct handle *handle = handle_get(call, &probe_type, request->probe);

    if (handle)
        handle_close(handle);
    return handle;
}
