#include "perf_events.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "perf_table.h"
#include "table_folder.h"

#define CODE_INTEL_SLOTS 0x01a4 /* TOPDOWN.SLOTS_P */

struct loaded_events {
    struct named_events public;
    struct cpu_model model;
    struct loaded_events *next;
    struct named_event list[];
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* over the list */
static struct loaded_events *loaded;

/* Of a list, such as the two codes of an off-core event, it is the first. */
static uint64_t row_number(const json_t *row, const char *key)
{
    return strtoull(row_text(row, key) ?: "", NULL, 0);
}

static uint64_t code_of(const json_t *row)
{
    uint64_t event = row_number(row, "EventCode"), umask = row_number(row, "UMask");

    /* AMD has four more bits for the event, and Intel's version 6 a second umask. */
    return FIELD(event, 7, 0) | FIELD(umask, 7, 0) << 8 | row_number(row, "EdgeDetect") << 18 |
           row_number(row, "AnyThread") << 21 | row_number(row, "Invert") << 23 |
           row_number(row, "CounterMask") << 24 | FIELD(event, 11, 8) << 32 |
           FIELD(umask, 15, 8) << 40;
}

/* "0,1,2,3". Anything else, such as "Fixed counter 1", names no general counter. */
static uint32_t counters_of(const json_t *row)
{
    uint32_t counters = 0;
    char *end;

    for (const char *at = row_text(row, "Counter") ?: "";; at = end + (*end == ',')) {
        unsigned long counter = strtoul(at, &end, 10);

        if (end == at || counter >= 32)
            return counters;
        counters |= (uint32_t)BIT(counter);
    }
}

static const json_t *find_twin(const struct perf_table *table, enum core_type type,
                               const char *name)
{
    struct text twin = {0};
    const json_t *row;
    size_t index;

    text_add(&twin, "%s_P", name);
    json_array_foreach (table->rows, index, row)
        if (row_is_for(row, type) && strcmp(row_text(row, "EventName") ?: "", twin.chars) == 0)
            return row;
    return NULL;
}

/*
 * The events of Intel's fixed counters have no code. The hypervisor gives the first three to the
 * architectural events, and does not use the others, whose events have twins named NAME_P.
 */
static void replace_pseudo_code(struct named_event *event, const struct perf_table *table,
                                enum core_type type)
{
    static const struct {
        const char *prefix;
        uint64_t code;
    } fixed[] = {
        {"INST_RETIRED.", CODE_INSTRUCTIONS},
        {"CPU_CLK_UNHALTED.REF", CODE_INTEL_REF_CYCLES},
        {"CPU_CLK_UNHALTED.", CODE_INTEL_CYCLES},
        {"TOPDOWN.SLOTS", CODE_INTEL_SLOTS},
    };
    const json_t *twin;

    for (size_t i = 0; i < ARRAY_SIZE(fixed); i++) {
        if (strncmp(event->name, fixed[i].prefix, strlen(fixed[i].prefix)) == 0) {
            event->code = (event->code & ~BITS(15, 0)) | fixed[i].code;
            event->counters = 0;
            return;
        }
    }
    twin = find_twin(table, type, event->name);
    if (twin) {
        event->code = code_of(twin);
        event->counters = counters_of(twin);
    }
}

static struct named_event read_event(const struct perf_table *table, const json_t *row,
                                     const struct cpu_model *model)
{
    const char *unit = row_text(row, "Unit");
    struct named_event event = {
        .name = row_text(row, "EventName"),
        .description = row_text(row, "BriefDescription") ?: row_text(row, "PublicDescription") ?: "",
        .long_description = row_text(row, "PublicDescription"),
        .topic = row_text(row, "Topic") ?: "",
        .uncore = row_has_core_type(row) ? NULL : unit,
        .typical_latency = json_number_value(json_object_get(row, "RetirementLatencyMean")),
        .deprecated = row_number(row, "Deprecated")};

    if (event.uncore)
        return event;
    event.code = code_of(row);
    event.counters = counters_of(row);
    event.extra_msr = (uint32_t)row_number(row, "MSRIndex");
    event.extra_value = row_number(row, "MSRValue");
    if (model->vendor == VENDOR_INTEL && !FIELD(event.code, 7, 0))
        replace_pseudo_code(&event, table, model->type);
    return event;
}

static const struct named_events *find_or_load(const struct cpu_model *model)
{
    const struct perf_table *table;
    struct loaded_events *events;
    const json_t *row;
    size_t index;

    for (events = loaded; events; events = events->next)
        if (memcmp(&events->model, model, sizeof(*model)) == 0)
            return &events->public;
    table = perf_table_of(model);
    if (table)
        events =
            error_calloc(sizeof(*events) + json_array_size(table->rows) * sizeof(*events->list));
    if (!events)
        return NULL;
    events->public = (struct named_events){.table = table->name, .list = events->list};
    json_array_foreach (table->rows, index, row)
        if (row_text(row, "EventName") && row_is_for(row, model->type))
            events->list[events->public.count++] = read_event(table, row, model);
    events->model = *model;
    events->next = loaded;
    loaded = events;
    return &events->public;
}

const struct named_events *perf_events_of(const struct cpu_model *model)
{
    const struct named_events *events;

    pthread_mutex_lock(&lock);
    events = find_or_load(model);
    pthread_mutex_unlock(&lock);
    return events;
}

bool perf_events_at_hand(void)
{
    struct path folder;

    return table_folder_find(&folder);
}

bool perf_events_find(const struct cpu_model *model, const char *name,
                      const struct named_event **event)
{
    const struct named_events *events;

    *event = NULL;
    if (!strpbrk(name, "._"))
        return true;
    events = perf_events_of(model);
    for (unsigned i = 0; events && i < events->count && !*event; i++)
        if (strcasecmp(events->list[i].name, name) == 0)
            *event = &events->list[i];
    return events;
}

void perf_events_offer(const struct cpu_model *model, struct nearest *nearest)
{
    const struct named_events *events = perf_events_at_hand() ? perf_events_of(model) : NULL;

    for (unsigned i = 0; events && i < events->count; i++)
        nearest_offer(nearest, events->list[i].name);
}
