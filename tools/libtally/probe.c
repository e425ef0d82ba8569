/* Probes, as bytecode. */
#include "tally/probe.h"

#include <stdlib.h>
#include <string.h>

#include "client.h"
#include "events.h"
#include "scripts.h"
#include "sized.h"

#define DEFAULT_BUFFER_BYTES MIB

/* About a second's worth on a serial link, so that a read never keeps its caller for long. */
#define SERIAL_READ_BYTES (8 * KIB)

struct tally_probe {
    struct tally *tally;
    uint64_t number;
    unsigned map_count;
    struct tally_map maps[TALLY_MAX_MAPS];
    struct tally_probe_info info;
    size_t held; /* the beginning of a record that a read has cut */
    uint8_t output[TALLY_MAX_RESULT_BYTES + 2 * TALLY_MAX_LINE_BYTES];
};

#define PROBE_CALL(it, name, result, ...)                                                          \
    RPC_CALL(&(it)->tally->rpc, name, result, .probe = (it)->number, ##__VA_ARGS__)

/* The hypervisor checks it, so this only has to fit in a request. */
static bool encode(struct wire_script *wire, struct wire_writer *store, unsigned vm,
                   const struct tally_script *script)
{
    struct tally_script own;

    if (!sized_copy(&own, script))
        return false;
    if (own.count > TALLY_MAX_INSTRUCTIONS)
        return tally_fail(TALLY_ERROR_LIMIT, "a script has at most %u instructions",
                          TALLY_MAX_INSTRUCTIONS);
    *wire =
        (struct wire_script){.vm = vm,
                             .scratch_bytes = own.scratch_bytes,
                             .code = {(const uint8_t *)own.code, own.count * sizeof(*own.code)}};
    for (unsigned hook = 0; store && hook < TALLY_HOOK_COUNT; hook++)
        WIRE_ADD(&wire->entries, store, entry, .instruction_from_1 = own.entries[hook]);
    return true;
}

/* With no `periods` they are counters, which the hypervisor splits between the sides itself. */
static bool add_events(struct tally_probe *probe, const char *list, const uint64_t *periods)
{
    struct tally_events *events = tally_events_parse(probe->tally, list);
    uint64_t side = periods ? TALLY_SELECT_GUEST_ONLY : 0;
    bool worked = events;

    for (unsigned i = 0; worked && i < events->count; i++) {
        const struct tally_event *event = &events->list[i];

        if (!tally_event_is_available(event) || event->source != TALLY_FROM_COUNTER)
            worked = tally_fail(TALLY_ERROR_UNSUPPORTED, "event '%s': it is unavailable: %s",
                                event->name,
                                event->source ? "a probe reads only counters" : event->note);
        else if (!event->guest || (periods && !periods[i]))
            worked = tally_fail(TALLY_ERROR_INVALID, "event '%s': %s", event->name,
                                event->guest ? "its period is 0" : "a probe counts only its guest");
        else
            worked = PROBE_CALL(probe, probe_event, NULL,
                                EVENT_FIELDS(event, events_details(events, i), side),
                                .period = periods ? periods[i] : 0);
    }
    tally_events_free(events);
    return worked;
}

static bool load_rest(struct tally_probe *probe, const struct tally_probe_program *program,
                      unsigned vm)
{
    uint8_t entries[sizeof(((struct scripts *)NULL)->entries)];
    struct wire_writer store = {entries, sizeof(entries), 0, false};
    uint64_t buffer_bytes = TALLY_MIN_STREAM_BYTES;
    struct wire_script kernel;

    while (buffer_bytes < (program->buffer_bytes ?: DEFAULT_BUFFER_BYTES) &&
           buffer_bytes <= TALLY_MAX_STREAM_BYTES)
        buffer_bytes *= 2;
    return (!program->kernel || (encode(&kernel, &store, vm, program->kernel) &&
                                 PROBE_CALL(probe, probe_kernel, NULL, .script = kernel))) &&
           (!program->counters || add_events(probe, program->counters, NULL)) &&
           (!program->sampled || add_events(probe, program->sampled, program->periods)) &&
           PROBE_CALL(probe, probe_load, NULL, .buffer_bytes = buffer_bytes,
                      .sites = {(const uint8_t *)program->sites,
                                program->site_count * sizeof(*program->sites)});
}

struct tally_probe *tally_probe_load(struct tally *tally, const struct tally_probe_program *program)
{
    struct wire_probe_open_request request = {0};
    struct wire_probe_open_result result;
    struct tally_probe_program own;
    struct tally_probe *probe;
    int vm;

    if (!sized_copy(&own, program))
        return NULL;
    if (!tally_runs_scripts(tally))
        tally_fail(TALLY_ERROR_UNSUPPORTED, "the target's hypervisor is too old to run probes");
    else if (!own.vm || !own.script || (own.sampled && !own.periods))
        tally_fail(TALLY_ERROR_INVALID,
                   "a probe needs a VM, a script, and periods for its sampled events");
    else if (own.map_count > TALLY_MAX_MAPS || own.site_count > TALLY_MAX_SITES)
        tally_fail(TALLY_ERROR_LIMIT, "a probe has at most %u maps and %u sites", TALLY_MAX_MAPS,
                   TALLY_MAX_SITES);
    else if ((vm = tally_find_vm(tally, own.vm)) >= 0 &&
             encode(&request.script, NULL, (unsigned)vm, own.script) &&
             (probe = error_calloc(sizeof(*probe)))) {
        for (; probe->map_count < own.map_count; probe->map_count++)
            probe->maps[probe->map_count] = own.maps[probe->map_count];
        request.maps =
            (struct blob){(const uint8_t *)probe->maps, own.map_count * sizeof(*own.maps)};
        if (rpc_call(&tally->rpc, OP_probe_open, &request, &result)) {
            probe->tally = tally;
            probe->number = result.probe;
        }
        if (probe->tally && load_rest(probe, &own, (unsigned)vm))
            return probe;
        tally_probe_close(probe);
    }
    return NULL;
}

bool tally_probe_run(struct tally_probe *probe, unsigned entry)
{
    return PROBE_CALL(probe, probe_run, NULL, .entry = entry);
}

bool tally_probe_start(struct tally_probe *probe)
{
    return PROBE_CALL(probe, probe_start, NULL);
}

bool tally_probe_stop(struct tally_probe *probe)
{
    return PROBE_CALL(probe, probe_stop, NULL);
}

/* False if it is malformed. One that leaves `in` overrun has been cut, and is not passed on. */
static bool take_record(const struct tally_probe *probe, struct wire_reader *in,
                        const struct tally_probe_reader *reader)
{
    uint64_t first = wire_get(in), map = first >> TALLY_OUTPUT_MAP_SHIFT;
    uint64_t type = first - (map << TALLY_OUTPUT_MAP_SHIFT), words[2 * (UINT8_MAX + 1)];

    if (in->overrun)
        return true;
    if (type == TALLY_OUTPUT_LINE) {
        struct blob line = wire_get_bytes(in, wire_get(in));

        if (!in->overrun && reader->on_line)
            reader->on_line(reader->context, line.data, line.size);
    } else if (type == TALLY_OUTPUT_ENTRY && map < probe->map_count) {
        for (unsigned i = 0; i < probe->maps[map].key_words + probe->maps[map].value_words; i++)
            words[i] = wire_get(in);
        if (!in->overrun && reader->on_entry)
            reader->on_entry(reader->context, (unsigned)map, words);
    } else if (type == TALLY_OUTPUT_PRINTED && map < probe->map_count) {
        uint64_t tag = wire_get(in);

        if (!in->overrun && reader->on_printed)
            reader->on_printed(reader->context, (unsigned)map, tag);
    } else {
        return false;
    }
    return true;
}

/* Leaves in `bytes` what is no whole record. */
static bool take_records(const struct tally_probe *probe, struct blob *bytes,
                         const struct tally_probe_reader *reader)
{
    while (bytes->size) {
        struct wire_reader in = {bytes->data, bytes->size, 0, false};

        if (!rpc_check_result(take_record(probe, &in, reader)))
            return false;
        if (in.overrun)
            break;
        *bytes = (struct blob){bytes->data + in.at, bytes->size - in.at};
    }
    return true;
}

bool tally_probe_read(struct tally_probe *probe, const struct tally_probe_reader *reader)
{
    const struct rpc *rpc = &probe->tally->rpc;
    struct wire_probe_read_result result;
    struct tally_probe_reader own;
    struct wire_probe_count count;
    struct blob rest;

    if (!sized_copy(&own, reader) ||
        !PROBE_CALL(probe, probe_read, &result,
                    .limit = rpc->store_window || rpc->emulated ? TALLY_MAX_RESULT_BYTES
                                                                : SERIAL_READ_BYTES) ||
        !rpc_check_result(result.output.size <= sizeof(probe->output) - probe->held))
        return false;
    probe->info.has_exited = result.has_exited;
    probe->info.was_placed = result.was_placed;
    probe->info.waiting_bytes = result.waiting_bytes;
    for (unsigned i = 0; i < TALLY_PROBE_COUNTS && WIRE_NEXT(&result.counts, probe_count, &count);
         i++)
        probe->info.counts[i] = count.count;
    if (result.output.size)
        memcpy(probe->output + probe->held, result.output.data, result.output.size);
    rest = (struct blob){probe->output, probe->held + result.output.size};
    if (!take_records(probe, &rest, &own))
        return false;
    memmove(probe->output, rest.data, probe->held = rest.size);
    return true;
}

bool tally_probe_read_map(struct tally_probe *probe, unsigned map,
                          const struct tally_probe_reader *reader)
{
    struct wire_probe_map_result result = {0};
    struct tally_probe_reader own;
    uint64_t cursor;

    if (!sized_copy(&own, reader))
        return false;
    do {
        cursor = result.cursor;
        if (!PROBE_CALL(probe, probe_map, &result, .map = map, .cursor = cursor) ||
            !take_records(probe, &result.entries, &own) ||
            !rpc_check_result(!result.entries.size && (!result.cursor || result.cursor > cursor)))
            return false;
    } while (result.cursor);
    return true;
}

const struct tally_probe_info *tally_probe_info(const struct tally_probe *probe)
{
    return &probe->info;
}

void tally_probe_close(struct tally_probe *probe)
{
    struct error earlier = error_save();

    if (probe && probe->tally && !PROBE_CALL(probe, probe_close, NULL))
        error_restore(&earlier);
    free(probe);
}
