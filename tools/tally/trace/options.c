#include <stdlib.h>
#include <string.h>

#include "cli/say.h"
#include "trace.h"

/* The others make guests exit where they otherwise would not. */
#define USUAL_POINTS                                                                               \
    (BIT(TALLY_POINT_EXIT) | BIT(TALLY_POINT_IRQ) | BIT(TALLY_POINT_SCHED) |                       \
     BIT(TALLY_POINT_MARKER) | BIT(TALLY_POINT_TLB))

#define WIDE_FIELDS     (TALLY_HAS(RIP) | TALLY_HAS(ADDRESS) | TALLY_HAS(COMM))
#define TASK_KEYS       (TALLY_TASK_FIELDS & ~TALLY_HAS(COMM_END))
#define QUANTITY_FIELDS (TALLY_HAS(TICKS) | TALLY_HAS(SIZE))

static const char usage[] =
    "Usage: tally trace [OPTION...] TARGET\n"
    "Trace until the VMs stop, Ctrl-C or --timeout, and then write all cores' records in order of\n"
    "time. The trace points are exit, irq, sched, marker and tlb, and on request exception,\n"
    "guest-tlb and ipi. The last three cause extra exits.\n"
    "\n" TARGET_HELP;

enum trace_option {
    EVENT,
    PID,
    BUFFER,
    JSON,
    OUTPUT
};

static const struct option_spec trace_specs[] = {
    [EVENT] = {"e,event", "POINTS", "such as exit,ipi, or all"},
    [PID] = {"p,pid", "PID|NAME", "only the records of these processes, such as 12,nginx"},
    [BUFFER] = STREAM_BUFFER_OPTION,
    [JSON] = {"j,json", NULL, "Chrome's trace format, for Perfetto; a table as lines of JSON"},
    [OUTPUT] = {"o,output", "FILE", "write to FILE rather than to standard output"},
};

enum table_option {
    COUNT,
    BY,
    SUM,
    HISTOGRAM,
    LATENCY
};

static const struct option_spec table_specs[] = {
    [COUNT] = {"count", NULL, "only count the records (of exit, unless -e says otherwise)"},
    [BY] = {"by", "FIELD[,FIELD]", "count the records for each value, as in --by rip,reason"},
    [SUM] = {"sum", "FIELD", "also add up this field, which is ns or size"},
    [HISTOGRAM] = {"histogram", "FIELD", "add up this field, and show its histogram"},
    [LATENCY] = {"latency", NULL, "show how long each kind of exit and of TLB flush takes"},
};

static struct text list_fields(unsigned fields)
{
    struct text list = {0};

    for_each_bit (field, fields)
        text_add(&list, "%s%s", list.length ? ", " : "", field_name(field));
    return list;
}

static bool take_point(struct trace_options *options, const char *name, struct text *cause)
{
    unsigned point = name_find(point_names, TALLY_POINT_COUNT, name);

    if (point < TALLY_POINT_COUNT || strcasecmp(name, "all") == 0) {
        options->points |= point < TALLY_POINT_COUNT ? BIT(point) : BIT(TALLY_POINT_COUNT) - 1;
        return true;
    }
    text_fail(cause, "'%s' is no trace point; there are ", name);
    for (point = 0; point < TALLY_POINT_COUNT; point++)
        text_add(cause, "%s, ", point_names[point]);
    text_add(cause, "and all");
    return false;
}

static bool read_field(const char *name, unsigned allowed, enum tally_field *result,
                       struct text *cause)
{
    for_each_bit (field, allowed) {
        *result = field;
        if (strcasecmp(name, field_name(field)) == 0)
            return true;
    }
    return text_fail(cause, "'%s' is not one of %s", name, list_fields(allowed).chars);
}

/* Only the first key has room for an address or a command. */
static bool take_key(struct trace_options *options, const char *name, struct text *cause)
{
    enum tally_field *keys = options->view.keys, key;

    if (!read_field(name, (BIT(TALLY_FIELD_COUNT) - 1) & ~TALLY_HAS(COMM_END), &key, cause))
        return false;
    if (BIT(key) & WIDE_FIELDS && BIT(keys[0]) & WIDE_FIELDS &&
        (key == TALLY_FIELD_COMM) != (keys[0] == TALLY_FIELD_COMM))
        return text_fail(cause, "a table has no room for comm beside an address; take pid");
    if (keys[1] != NO_FIELD || key == keys[0] ||
        (BIT(key) & WIDE_FIELDS && BIT(keys[0]) & WIDE_FIELDS))
        return text_fail(cause, "expected one or two different fields, and not two addresses");
    keys[1] = BIT(key) & WIDE_FIELDS || keys[0] == NO_FIELD ? keys[0] : key;
    keys[0] = keys[1] == key ? keys[0] : key;
    return true;
}

static bool take_pid(struct trace_options *options, const char *word, struct text *cause)
{
    unsigned count = options->pids ? g_strv_length(options->pids) : 0;

    if (!*word)
        return text_fail(cause, "expected PIDs or names, with commas between them");
    options->pids = g_renew(char *, options->pids, count + 2);
    options->pids[count] = g_strdup(word);
    options->pids[count + 1] = NULL;
    return true;
}

static bool take_list(struct trace_options *options, const char *list, struct text *cause,
                      bool (*take)(struct trace_options *, const char *, struct text *))
{
    g_auto(GStrv) words = g_strsplit(list, ",", -1);

    for (char **word = words; *word; word++)
        if (!take(options, g_strstrip(*word), cause))
            return false;
    return *words || take(options, "", cause);
}

static bool take_trace_option(void *settings, unsigned index, const char *value, struct text *cause)
{
    struct trace_job *job = settings;

    if (index == EVENT)
        return take_list(&job->options, value, cause, take_point);
    if (index == PID)
        return take_list(&job->options, value, cause, take_pid);
    if (index == BUFFER)
        return stream_reader_set_buffer(&job->reader, value, cause);
    if (index == OUTPUT)
        job->options.path = value;
    job->options.json |= index == JSON;
    return true;
}

static bool take_table_option(void *settings, unsigned index, const char *value, struct text *cause)
{
    struct trace_options *options = settings;

    if (options->aggregated && options->latency != (index == LATENCY))
        return text_fail(cause, "--latency goes with no other kind of table");
    options->aggregated = true;
    options->latency = index == LATENCY;
    if (index == BY)
        return take_list(options, value, cause, take_key);
    if (index != SUM && index != HISTOGRAM)
        return true;
    options->view.histogram |= index == HISTOGRAM;
    return read_field(value, QUANTITY_FIELDS, &options->view.value, cause);
}

struct view trace_view_of(const struct trace_options *options, enum tally_point point)
{
    bool has_steps = tally_point_fields(point) & TALLY_HAS(STEP);

    if (!options->latency) {
        struct view view = options->view;

        if (view.keys[0] == TALLY_FIELD_COMM && view.keys[1] == NO_FIELD)
            view.keys[1] = TALLY_FIELD_COMM_END;
        return view;
    }
    return (struct view){
        {span_key(point), has_steps ? TALLY_FIELD_STEP : NO_FIELD}, TALLY_FIELD_TICKS, true};
}

static void check_fields(const struct trace_options *options, enum tally_point point)
{
    struct view view = trace_view_of(options, point);
    uint64_t needed = BIT(view.keys[0]) | BIT(view.keys[1]) | BIT(view.value);
    unsigned fields = tally_point_fields(point) | (point == TALLY_POINT_TLB ? 0 : TASK_KEYS);

    for_each_bit (field, needed & ~(fields | TALLY_HAS(COMM_END) | BIT(NO_FIELD))) {
        say("%s has no field '%s'; it has %s", point_names[point], field_name(field),
            list_fields(fields).chars);
        exit(STATUS_BAD_INPUT);
    }
}

void trace_parse(struct trace_job *job, int argc, char **argv)
{
    struct trace_options *options = &job->options;
    struct target_usage groups = {
        .text = usage,
        .groups = {{"Tracing", trace_specs, ARRAY_SIZE(trace_specs), take_trace_option, job},
                   {"A table in place of the records, made in the hypervisor", table_specs,
                    ARRAY_SIZE(table_specs), take_table_option, options},
                   choice_options(&job->session.choice),
                   kernels_options(&job->kernels)},
    };

    options->view = (struct view){{NO_FIELD, NO_FIELD}, NO_FIELD, false};
    target_parse(&job->session.target, argc, argv, &groups);
    local_command_choose(&job->session, options->pids);
    if (options->pids && options->aggregated) {
        say("-p does not go with a table; --by pid gives each process its row");
        exit(STATUS_BAD_INPUT);
    }
    /* Few runs have flushes, but scripts that read the first release's JSON expect nothing else. */
    if (!options->points && options->latency)
        options->points = BIT(TALLY_POINT_TLB) | (options->json ? 0 : BIT(TALLY_POINT_EXIT));
    if (!options->points && options->aggregated)
        options->points = BIT(TALLY_POINT_EXIT);
    if (!options->points)
        options->points = USUAL_POINTS;
    for_each_bit (point, options->points)
        check_fields(options, point);
}
