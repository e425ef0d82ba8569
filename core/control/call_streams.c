/* The operations on streams of samples and trace records. */
#include "core/control/operation.h"

#include "arch/x86/cpu/instructions.h"
#include "core/control/drops.h"
#include "core/control/interrupts.h"
#include "core/memory/allocator.h"
#include "core/memory/host_map.h"
#include "core/observe/stream.h"

/* Room for the numbers around a core's bytes, or for a table's entry, and for those at the end. */
#define FRAMING_BYTES 80

static void release(const struct handle *handle)
{
    struct stream *stream = handle->object;

    for (unsigned core = 0; core < pcpu_count; core++)
        if (stream->parts[core])
            machine_drops[TALLY_DROP_RECORDS] += stream_part_lost(stream->parts[core]);
    stream_release(stream);
}

static const struct handle_type stream_type = {"stream", TALLY_MAX_STREAMS, sizeof(struct stream),
                                               release};

static struct stream *find_stream(struct call *call, uint64_t number)
{
    const struct handle *handle = handle_get(call, &stream_type, number);

    return handle ? handle->object : NULL;
}

static struct stream *find_unstarted(struct call *call, uint64_t number)
{
    struct stream *stream = find_stream(call, number);

    if (!stream || !stream->has_run)
        return stream;
    call_fail(call, TALLY_ERROR_STATE, "a stream that has been started takes no more");
    return NULL;
}

DEFINE_OPERATION(stream_open)
{
    static uint32_t checksum;
    struct vm *vm = session_vm(call->session, request->vm_from_1 - 1);
    uint64_t bytes = request->buffer_bytes;
    struct handle *handle;
    struct stream *stream;

    if (request->flags &
        ~(uint64_t)(TALLY_STREAM_REGIONS | TALLY_STREAM_CHAINS | TALLY_STREAM_SELF))
        return call_fail(call, TALLY_ERROR_UNSUPPORTED,
                         "this hypervisor does not know the flags 0x%lx", request->flags);
    if (bytes < TALLY_MIN_STREAM_BYTES || bytes > TALLY_MAX_STREAM_BYTES || bytes & (bytes - 1))
        return call_fail(call, TALLY_ERROR_INVALID,
                         "a buffer is a power of two from 4 KiB to 1 GiB");
    if (request->vm_from_1 && !vm)
        return call_fail(call, TALLY_ERROR_NOT_FOUND, "there is no such VM");
    if (!(handle = handle_open(call, &stream_type, &result->stream)))
        return false;
    stream = handle->object;
    stream->owner = call->session->name;
    stream->flags = (unsigned)request->flags;
    stream->buffer_bytes = bytes;
    stream->vm = handle->vm = vm;
    stream->last_generation =
        call->session->protocol->follows_vms ? UINT64_MAX : call->session->vm_generation;
    if (!call_choose_cores(call, &request->cores, stream->cores)) {
        handle_close(handle);
        return false;
    }

    /* These let the tool see whether its tally.so names this hypervisor's addresses. */
    result->code_address = (uint64_t)(image_code - image_start);
    result->code_size = (uint64_t)(image_constants - image_code);
    checksum = checksum ?: frame_checksum((const uint8_t *)image_code, result->code_size);
    result->code_checksum = checksum;
    return true;
}

DEFINE_OPERATION(stream_sample)
{
    struct stream *stream = find_unstarted(call, request->stream);
    struct sample_event event = {request->selector, request->efficient_selector, request->period,
                                 request->frequency, EVENT_NEEDS(request)};

    if (!stream)
        return false;
    if (!event.period == !event.frequency || event.period > TALLY_MAX_PERIOD ||
        event.frequency > TALLY_MAX_FREQUENCY)
        return call_fail(call, TALLY_ERROR_INVALID,
                         "give a period of up to %lu, or a frequency of up to %u", TALLY_MAX_PERIOD,
                         TALLY_MAX_FREQUENCY);
    if (stream->points || stream->event_count == TALLY_MAX_SAMPLE_EVENTS ||
        (stream->event_count &&
         (stream_is_timed(stream) || !(event.selector | event.efficient_selector))))
        return call_fail(call, TALLY_ERROR_INVALID,
                         "a stream has trace points, a timer or up to %u events",
                         TALLY_MAX_SAMPLE_EVENTS);
    stream->events[stream->event_count++] = event;
    return true;
}

static enum tally_field field_of(uint64_t from_1)
{
    return from_1 ? (enum tally_field)(from_1 - 1) : NO_FIELD;
}

DEFINE_OPERATION(stream_trace)
{
    struct stream *stream = find_unstarted(call, request->stream);
    struct trace_view view = {.key = field_of(request->key_from_1),
                              .second_key = field_of(request->second_key_from_1),
                              .value = field_of(request->value_from_1),
                              .histogram = request->histogram};

    if (!stream)
        return false;
    if (request->point >= TALLY_POINT_COUNT)
        return call_fail(call, TALLY_ERROR_UNSUPPORTED, "this hypervisor has no trace point %lu",
                         request->point);
    if (request->key_from_1 > TALLY_FIELD_COUNT || request->second_key_from_1 > TALLY_FIELD_COUNT ||
        request->value_from_1 > TALLY_FIELD_COUNT)
        return call_fail(call, TALLY_ERROR_UNSUPPORTED, "this hypervisor has no such trace field");
    if (stream->event_count || (stream->points && stream->aggregated != request->aggregated))
        return call_fail(call, TALLY_ERROR_INVALID,
                         "a stream has samples, trace records or a table");
    if (view.second_key == TALLY_FIELD_RIP || view.second_key == TALLY_FIELD_ADDRESS)
        return call_fail(call, TALLY_ERROR_INVALID, "an address can only be the first key");
    stream->points |= BIT(request->point);
    stream->aggregated = request->aggregated;
    stream->views[request->point] = view;
    return true;
}

DEFINE_OPERATION(stream_script)
{
    struct stream *stream = find_unstarted(call, request->stream);

    return stream && call_take_script(call, &request->script, stream->scripts);
}

DEFINE_OPERATION(stream_start)
{
    struct stream *stream = find_stream(call, request->stream);
    struct text why_not = {0};
    const struct vm *vm;
    uint64_t needed = 0;

    if (!stream)
        return false;
    /* A stream gets only one try, so unused files give way to its buffers first. */
    for (unsigned core = 0; core < pcpu_count; core++)
        needed += stream->cores[core] ? stream->buffer_bytes + MIB : 0;
    while (memory_free_bytes() < needed && files_make_room(needed))
        continue;
    if (!stream_start(stream, &why_not))
        return call_fail(call, TALLY_ERROR_REFUSED, "%s", why_not.chars);
    result->tsc = tsc_read();
    if (stream->ungated)
        text_add(&result->note, "gating does not work here, so a sample goes to the side that its "
                                "interrupt found running");
    for_each_vm (vm)
        if (!result->note.length && interrupts_yield_to_observer(vm))
            text_add(&result->note,
                     "interrupts are virtual meanwhile for vm %s, since this needs their exits",
                     vm->config->name);
    return true;
}

DEFINE_OPERATION(stream_stop)
{
    struct stream *stream = find_stream(call, request->stream);

    if (stream)
        stream_stop(stream);
    result->tsc = tsc_read();
    return stream;
}

DEFINE_OPERATION(stream_close)
{
    struct handle *handle = handle_get(call, &stream_type, request->stream);

    if (handle)
        handle_close(handle);
    return handle;
}

/* The bytes go straight from the ring, so they make two chunks if they wrap around its end. */
static void add_chunks(struct call *call, struct wire_list *chunks, struct stream_part *part,
                       size_t limit)
{
    struct ring *ring = &part->ring;
    uint32_t used = ring_used(ring);

    for (uint32_t left = (uint32_t)MIN(used, limit - call->store.size); left;) {
        uint32_t at = ring->read & (ring->capacity - 1), count = MIN(left, ring->capacity - at);

        WIRE_ADD(chunks, &call->store, chunk, .core_from_1 = part->pcpu->number + 1,
                 .bytes = {ring->bytes + at, count});
        ring_skip(ring, count);
        left -= count;
    }
}

/* The cores take turns at coming first, so that a busy one cannot starve the others. */
DEFINE_OPERATION(stream_read)
{
    struct stream *stream = find_stream(call, request->stream);
    size_t limit = MIN(request->limit, call->store.capacity - FRAMING_BYTES);

    if (!stream)
        return false;
    for (unsigned i = 0, first = stream->next_to_read; i < pcpu_count; i++) {
        struct stream_part *part = stream->parts[(first + i) % pcpu_count];

        if (!part)
            continue;
        if (call->store.size < limit) {
            add_chunks(call, &result->chunks, part, limit);
            stream->next_to_read = part->pcpu->number + 1;
        }
        result->lost += stream_part_lost(part);
        result->waiting_bytes += ring_used(&part->ring);
    }
    result->changed_vms = session_changed_vms(call->session);
    return true;
}

struct table_reading {
    struct wire_writer *store;
    struct wire_list *entries;
    const struct table *table;
    uint64_t cursor;
};

/* On the table's core. */
static void add_entries(void *argument)
{
    struct table_reading *reading = argument;
    struct wire_writer *store = reading->store;

    for (; reading->cursor < reading->table->capacity &&
           store->size < store->capacity - FRAMING_BYTES;
         reading->cursor++) {
        const struct table_entry *entry = &reading->table->entries[reading->cursor];

        if (entry->count)
            WIRE_ADD(reading->entries, store, table_entry, .count = entry->count,
                     .point = TRACE_TAG_POINT(entry->tag), .key = entry->key,
                     .second_key = TRACE_TAG_KEY(entry->tag), .bin = TRACE_TAG_BIN(entry->tag),
                     .sum = entry->sum);
    }
}

DEFINE_OPERATION(stream_table)
{
    const struct stream *stream = find_stream(call, request->stream);
    struct table_reading reading = {&call->store, &result->entries, NULL, request->cursor};

    if (!stream)
        return false;
    if (request->core >= pcpu_count || !stream->parts[request->core] || !stream->aggregated)
        return call_fail(call, TALLY_ERROR_NOT_FOUND, "the stream has no table on core %lu",
                         request->core);
    reading.table = stream->parts[request->core]->table;
    work_call(pcpus[request->core], add_entries, &reading);
    result->cursor = reading.cursor < reading.table->capacity ? reading.cursor : 0;
    return true;
}
