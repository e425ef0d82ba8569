/*
 * Finds the rows of `tally stat --json` in a text, and adds them up.
 *
 * The rows of one vCPU, task or core in one interval come together, as a block. Each has the time
 * and the exits of its side or exit reason, so those are taken once for the block. The outputs of
 * several commands may follow each other in one file, with the same run numbers. So a run also ends
 * when a block comes for the second time, or a row does with another time.
 */
#include <math.h>
#include <string.h>

#include "format/sheet.h"
#include "row.h"

#define MAX_QUANTITIES 4096

struct reader {
    struct measurement *measurement;
    struct row_choice choice;
    json_t *vms, *scopes; /* all that the text has, and all that its metrics have, as keys */

    /* Of the run. */
    double run, interval;
    unsigned intervals;
    double file_requests;
    json_t *places, *vcpus; /* the blocks so far, and the vCPUs, as keys */

    /* Of the block. The rows are under their event, side and reason. */
    char *place;
    json_t *rows, *repeats;
};

/* For g_free(). The values of those keys, up to a NULL, as one string. */
static char *join_values(const json_t *row, const char *const *keys)
{
    GString *text = g_string_new("");

    for (; *keys; keys++)
        g_string_append_printf(text, "%s/%.15g/", string_of(row, *keys) ?: "",
                               number_of(row, *keys));
    return g_string_free(text, false);
}

/* Returns whether it was not there yet. */
static bool remember(json_t *set, const char *key)
{
    return !json_object_get(set, key) && json_object_set_new_nocheck(set, key, json_true()) == 0;
}

static enum tally_side side_of(const json_t *row)
{
    enum tally_side side = 0;

    while (side < TALLY_SIDE_COUNT && g_strcmp0(string_of(row, "side"), side_names[side]) != 0)
        side++;
    return side;
}

static void add_to(struct quantity *quantity, double value, double bound)
{
    quantity->sum.has_rows = true;
    quantity->sum.value += value;
    quantity->sum.bound += bound;
}

static void add_event(struct measurement *measurement, const json_t *row, bool takes_bound)
{
    struct event_name name = event_name_parse(string_of(row, "event"));
    struct quantity *quantity = measurement_get(measurement, name.shown, name.key, side_of(row));
    double value = number_of(row, "value");
    double coverage = coverage_of(row);

    g_free(name.shown);
    g_free(name.key);
    if (json_is_null(json_object_get(row, "value"))) {
        /* Nothing is missing from an interval in which counting was off, as with --delay. */
        quantity->sum.is_incomplete |= number_of(row, "ns") > 0;
        quantity->note = quantity->note ?: g_strdup(string_of(row, "note"));
        return;
    }
    add_to(quantity, value, takes_bound ? number_of(row, "error_bound") : 0);
    quantity->sum.scaled += value * (1 - coverage);
    quantity->least_coverage = MIN(quantity->least_coverage, coverage);
    quantity->is_gated |= g_strcmp0(string_of(row, "method"), "gated") == 0;
    quantity->is_uncorrected |= json_is_false(json_object_get(row, "corrected"));
}

struct activity {
    bool is_known;
    double ns, ns_bound, exits;
};

/* A row with no reason has the whole of it. Otherwise it is the sum of the reasons. */
static struct activity activity_of(json_t *rows, enum tally_side side)
{
    json_auto_t *reasons = json_object();
    struct activity sum = {0};
    const char *key;
    json_t *row;

    json_object_foreach (rows, key, row) {
        struct activity own = {json_is_number(json_object_get(row, "ns")), number_of(row, "ns"),
                               number_of(row, "ns_error_bound"), number_of(row, "exits")};

        if (side_of(row) != side || !own.is_known)
            continue;
        if (!string_of(row, "reason"))
            return own;
        if (remember(reasons, string_of(row, "reason")))
            sum = (struct activity){true, sum.ns + own.ns, sum.ns_bound + own.ns_bound,
                                    sum.exits + own.exits};
    }
    return sum;
}

/* Each task's row has the error bounds of its whole vCPU. */
static bool is_first_of_vcpu(struct reader *reader, const json_t *row)
{
    g_autofree char *vcpu = join_values(row, (const char *const[]){"interval", "vm", "vcpu", NULL});

    return !string_of(row, "comm") || remember(reader->places, vcpu);
}

static void end_block(struct reader *reader)
{
    struct measurement *measurement = reader->measurement;
    json_t *row = json_object_iter_value(json_object_iter(reader->rows));
    bool takes_bounds, has_exits = false;
    const char *key;

    if (!row)
        return;
    takes_bounds = is_first_of_vcpu(reader, row);
    json_object_foreach (reader->rows, key, row)
        add_event(measurement, row, takes_bounds);
    for (enum tally_side side = 0; side < TALLY_SIDE_COUNT; side++) {
        struct activity activity = activity_of(reader->rows, side);

        if (!activity.is_known)
            continue;
        add_to(measurement_get(measurement, SECONDS_NAME, SECONDS_NAME, side), activity.ns / 1e9,
               takes_bounds ? activity.ns_bound / 1e9 : 0);
        if (side != TALLY_SELF && !has_exits)
            add_to(measurement_get(measurement, EXITS_NAME, EXITS_NAME, NO_SIDE), activity.exits,
                   0);
        has_exits = true;
    }
    json_object_clear(reader->rows);
    json_object_clear(reader->repeats);
}

static void note_number(struct measurement *measurement, const char *name, double number)
{
    g_autofree char *value = g_strdup_printf("%.15g", number);

    measurement_note_setting(measurement, name, value);
}

static void end_run(struct reader *reader)
{
    struct measurement *measurement = reader->measurement;

    end_block(reader);
    if (!json_object_size(reader->places))
        return;
    measurement_end_run(measurement);
    measurement->file_requests += reader->file_requests;
    if (json_object_size(reader->vcpus))
        note_number(measurement, "vcpus", (double)json_object_size(reader->vcpus));
    note_number(measurement, "intervals", reader->intervals);
    json_object_clear(reader->places);
    json_object_clear(reader->vcpus);
    reader->intervals = 0;
    reader->file_requests = reader->interval = 0;
}

static void note_settings(struct reader *reader, const json_t *row)
{
    static const char *const keys[] = {"vm",          "cpu",      "vendor",   "family",
                                       "model",       "stepping", "modelled", "nested",
                                       "mitigations", "regions",  "memory",   "telemetry"};
    static const char *const options[][2] = {
        {"reason", "--per-reason"}, {"comm", "--per-process"}, {"working_set", "--working-set"}};
    struct measurement *measurement = reader->measurement;
    g_autofree char *vcpu = join_values(row, (const char *const[]){"vm", "vcpu", NULL});

    if (!string_of(row, "vm") && !is_metric_row(row))
        return;
    for (size_t i = 0; i < ARRAY_SIZE(keys); i++) {
        const json_t *value = json_object_get(row, keys[i]);

        if (json_is_number(value))
            note_number(measurement, keys[i], json_number_value(value));
        else if (json_is_string(value))
            measurement_note_setting(measurement, keys[i], json_string_value(value));
        else if (json_is_boolean(value))
            measurement_note_setting(measurement, keys[i], json_is_true(value) ? "yes" : "no");
    }
    measurement_note_setting(measurement, "machine", string_of(row, "machine") ?: "not of the lab");
    measurement->tsc_khz = number_of(row, "tsc_khz");
    reader->file_requests = MAX(reader->file_requests, number_of(row, "file_requests"));
    if (is_metric_row(row))
        return;
    for (size_t i = 0; i < ARRAY_SIZE(options); i++)
        measurement_note_setting(measurement, options[i][1],
                                 json_object_get(row, options[i][0]) ? "yes" : "no");
    measurement->lacks_bounds |= !json_object_get(row, "error_bound");
    /* A vCPU on which no task ran has no rows. */
    if (!string_of(row, "comm")) {
        remember(reader->vcpus, vcpu);
        note_number(measurement, "core", number_of(row, "core"));
    }
}

static void begin_block(struct reader *reader, const json_t *row)
{
    double interval = number_of(row, "interval");

    reader->run = number_of(row, "run");
    reader->intervals += interval > reader->interval;
    reader->interval = interval;
    remember(reader->places, reader->place);
    note_settings(reader, row);
}

static char *identity_of(const json_t *row)
{
    struct event_name name = event_name_parse(string_of(row, "event"));
    char *identity =
        g_strdup_printf("%u/%s/%s", side_of(row), string_of(row, "reason") ?: "", name.key);

    g_free(name.shown);
    g_free(name.key);
    return identity;
}

/*
 * An event that was named twice repeats its rows with the same times. So does a deterministic run,
 * in part, so repeats are kept until it is clear that no other run has begun with them.
 */
static void take_in_block(struct reader *reader, json_t *row)
{
    g_autofree char *identity = identity_of(row);
    const json_t *earlier = json_object_get(reader->rows, identity);

    if (!earlier) {
        json_object_clear(reader->repeats);
    } else if (number_of(earlier, "ns") == number_of(row, "ns")) {
        json_object_set_nocheck(reader->repeats, identity, row);
        return;
    } else {
        json_t *begun = reader->repeats;

        reader->repeats = json_object();
        end_run(reader);
        begin_block(reader, row);
        json_object_update_new(reader->rows, begun);
    }
    json_object_set_nocheck(reader->rows, identity, row);
}

/* For g_free(). A metric's row is a block of its own. */
static char *place_of(const json_t *row)
{
    static const char *const keys[] = {"run", "interval", "vm",   "vcpu", "core",
                                       "pid", "tid",      "comm", NULL};
    static const char *const metric_keys[] = {"run",       "interval", "metric",
                                              "core_type", "side",     NULL};
    g_autofree char *values = join_values(row, is_metric_row(row) ? metric_keys : keys);
    g_autofree char *scope = is_metric_row(row) ? metric_row_scope(row) : NULL;

    return g_strconcat(is_summary(row) ? "summary/" : "", values, scope, NULL);
}

static void take_row(struct reader *reader, json_t *row)
{
    const struct row_choice *choice = &reader->choice;
    const char *vm = string_of(row, "vm");
    g_autofree char *place = place_of(row);
    g_autofree char *scope = is_metric_row(row) ? metric_row_scope(row) : NULL;

    if (vm)
        remember(reader->vms, vm);
    if ((choice->vm && (!vm || g_ascii_strcasecmp(vm, choice->vm) != 0)) ||
        (choice->turns && fmod(number_of(row, "run") - 1, choice->turns) != choice->turn))
        return;
    if (scope || g_strcmp0(place, reader->place) != 0) {
        end_block(reader);
        if (number_of(row, "run") != reader->run ||
            (!is_summary(row) && number_of(row, "interval") < reader->interval) ||
            json_object_get(reader->places, place))
            end_run(reader);
        g_free(reader->place);
        reader->place = g_steal_pointer(&place);
        begin_block(reader, row);
    }
    if (scope) {
        remember(reader->scopes, scope);
        metric_row_take(reader->measurement, row, side_of(row));
    } else {
        take_in_block(reader, row);
    }
}

/* A program's own JSON may be among them, and --summary repeats what the intervals have counted. */
static bool is_row(const json_t *object)
{
    return json_object_get(object, "run") && json_object_get(object, "side") &&
           (is_metric_row(object) || (json_object_get(object, "event") &&
                                      json_object_get(object, "value") && !is_summary(object)));
}

/* Returns a key that holds something impossible, or NULL. */
static const char *fault_of(const json_t *row)
{
    static const char *const keys[] = {"run", "value",          "coverage", "error_bound",
                                       "ns",  "ns_error_bound", "exits"};

    if (side_of(row) == NO_SIDE)
        return "side";
    if (!string_of(row, "event") && !is_metric_row(row))
        return "event";
    for (size_t i = 0; i < ARRAY_SIZE(keys); i++) {
        const json_t *value = json_object_get(row, keys[i]);

        if (value && !json_is_null(value) &&
            (!json_is_number(value) || !is_comparable(json_number_value(value))))
            return keys[i];
    }
    return NULL;
}

static unsigned long line_at(const char *text, const char *at)
{
    unsigned long line = 1;

    for (; text < at; text++)
        line += *text == '\n';
    return line;
}

/* Whether what cannot be parsed began as a row. Leaving that out would make a sum too small. */
static bool is_damaged_row(const char *at, const char *end)
{
    const size_t head =
        MIN((size_t)(end - at), strlen("{\n  \"run\": 10000,\n  \"interval\":      "));
    g_autofree char *start = g_strndup(at, head);

    return strstr(start, "\"run\"") &&
           g_regex_match_simple("^\\{\\s*\"run\":\\s*(\\d*,?\\s*$|\\d+,\\s*\"(vm?|i[a-z]*)?(\"|$))",
                                start, G_REGEX_RAW, 0);
}

/* A row may begin in the middle of a line, as after a log's time stamp, and may span lines. */
static bool read_rows(struct reader *reader, const char *text, size_t size, struct text *cause)
{
    const char *end = text + size;

    for (const char *at = text; (at = memchr(at, '{', (size_t)(end - at)));) {
        json_error_t error;
        json_auto_t *object = json_loadb(at, (size_t)(end - at),
                                         JSON_DISABLE_EOF_CHECK | JSON_DECODE_INT_AS_REAL, &error);

        if (!object && is_damaged_row(at, end))
            return text_fail(cause, "the row at line %lu is cut short or broken",
                             line_at(text, at));
        if (is_row(object) && fault_of(object))
            return text_fail(cause, "line %lu: \"%s\" is not as stat writes it", line_at(text, at),
                             fault_of(object));
        if (is_row(object))
            take_row(reader, object);
        if (reader->measurement->quantities->len > MAX_QUANTITIES ||
            json_object_size(reader->rows) > MAX_QUANTITIES)
            return text_fail(cause, "it has more than %u events", MAX_QUANTITIES);
        /* Past the depth that Jansson takes, each brace would be tried in vain. */
        at += object || json_error_code(&error) == json_error_stack_overflow
                  ? MAX(error.position, 1)
                  : 1;
    }
    end_run(reader);
    return true;
}

static bool explain_no_runs(const struct reader *reader, struct text *cause)
{
    const char *name;
    json_t *value;

    if (!reader->choice.vm || !json_object_size(reader->vms))
        return text_fail(
            cause,
            "it has no rows of `tally stat --json`, which go to standard error or to -o FILE");
    text_fail(cause, "there is no vm '%s'; it has", reader->choice.vm);
    json_object_foreach (reader->vms, name, value)
        text_add(cause, " %s", name);
    return false;
}

bool measurement_read(struct measurement *measurement, const char *text, size_t size,
                      struct row_choice choice, struct text *cause)
{
    struct reader reader = {measurement,
                            choice,
                            .vms = json_object(),
                            .scopes = json_object(),
                            .places = json_object(),
                            .vcpus = json_object(),
                            .rows = json_object(),
                            .repeats = json_object()};
    g_autofree char *converted = NULL;
    size_t used, converted_size;
    bool worked;

    /* PowerShell's redirections write UTF-16. */
    if (size >= 2 && (memcmp(text, "\xff\xfe", 2) == 0 || memcmp(text, "\xfe\xff", 2) == 0))
        converted = g_convert(text, (gssize)size, "UTF-8", "UTF-16", &used, &converted_size, NULL);
    measurement_init(measurement);
    worked = read_rows(&reader, converted ?: text, converted ? converted_size : size, cause) &&
             (measurement->runs || explain_no_runs(&reader, cause));
    if (json_object_size(reader.scopes) == 1)
        metric_rows_forget_scope(measurement,
                                 json_object_iter_key(json_object_iter(reader.scopes)));
    json_decref(reader.scopes);
    json_decref(reader.vms);
    json_decref(reader.places);
    json_decref(reader.vcpus);
    json_decref(reader.rows);
    json_decref(reader.repeats);
    g_free(reader.place);
    return worked;
}
