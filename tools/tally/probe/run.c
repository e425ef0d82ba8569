/* A script from its start to its maps. Each VM has a probe of its own. */
#include "run.h"

#include <stdlib.h>
#include <string.h>

#include "table.h"

/* Callbacks may make no calls, but showing a stack takes some. So output waits for the read's end.
 */
struct output {
    GBytes *line;  /* or NULL, and then it is a printed map */
    GArray *words; /* of its entries */
    unsigned map;
    uint64_t action;
};

struct probed_vm {
    char *name;
    struct probe_kernel *kernel;
    struct probe_plan *plan;
    struct probe_values values;
    GArray *outputs;
    GArray *words; /* of the entries that have come since the last whole map */
    uint64_t excused_faults;
};

struct tally_probe_script {
    struct tally *tally;
    struct tally_probe_script_options options; /* of which only the last four fields last */
    char *symfs;
    GPtrArray *vms;
    struct tally_probe_script_info info;
    bool was_started, is_placed, has_stopped, has_finished;
    bool has_printed, is_mid_line, is_quiet, needs_hardware;
    uint64_t dropped_lines; /* that it has told of */
    GHashTable *notes;      /* likewise */
    void *owned;
    GDestroyNotify release;
};

#define for_each_probed_vm(vm, script)                                                             \
    for (struct probed_vm **vm##_place = (struct probed_vm **)(script)->vms->pdata, *(vm);         \
         ((vm) = *vm##_place); vm##_place++)

static void print(struct tally_probe_script *script, const GString *text)
{
    if (!text->len || script->is_quiet)
        return;
    script->has_printed = true;
    script->is_mid_line = text->str[text->len - 1] != '\n';
    if (script->options.on_output)
        script->options.on_output(script->options.context, text->str);
}

static void print_json(struct tally_probe_script *script, const char *type, const char *data,
                       bool is_string)
{
    g_autoptr(GString) text = g_string_new("");

    g_string_printf(text, "{\"type\": \"%s\", \"data\": ", type);
    if (is_string)
        json_append_string(text, data);
    else
        g_string_append(text, data);
    print(script, g_string_append(text, "}\n"));
}

static void warn(const struct tally_probe_script *script, const char *format, ...) PRINTF(2);
static void warn(const struct tally_probe_script *script, const char *format, ...)
{
    g_autofree char *sentence = NULL;
    va_list arguments;

    va_start(arguments, format);
    sentence = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    if (script->options.on_warning)
        script->options.on_warning(script->options.context, sentence);
}

static GArray *create_words(void)
{
    return g_array_new(false, false, sizeof(uint64_t));
}

static void release_output(void *it)
{
    struct output *output = it;

    g_clear_pointer(&output->line, g_bytes_unref);
    g_clear_pointer(&output->words, g_array_unref);
}

static void free_vm(struct probed_vm *vm)
{
    tally_probe_close(vm->values.probe);
    values_release(&vm->values);
    g_array_unref(vm->outputs);
    g_array_unref(vm->words);
    probe_plan_free(vm->plan);
    probe_kernel_free(vm->kernel);
    g_free(vm->name);
    g_free(vm);
}

struct tally_probe_script *probe_run_create(struct tally *tally,
                                            const struct tally_probe_script_options *options)
{
    struct tally_probe_script *script = g_new(struct tally_probe_script, 1);

    *script = (struct tally_probe_script){
        tally, *options, g_strdup(options->symfs), g_ptr_array_new(),
        .notes = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL)};
    g_ptr_array_add(script->vms, NULL);
    return script;
}

void probe_run_own(struct tally_probe_script *script, void *owned, GDestroyNotify release)
{
    script->owned = owned;
    script->release = release;
}

void tally_probe_script_close(struct tally_probe_script *script)
{
    if (!script)
        return;
    for_each_probed_vm (vm, script)
        free_vm(vm);
    if (script->release)
        script->release(script->owned);
    g_ptr_array_unref(script->vms);
    g_hash_table_unref(script->notes);
    g_free(script->symfs);
    g_free(script);
}

static bool has_event(void *context, const char *name, struct text *cause)
{
    struct tally_probe_script *script = context;
    struct tally_events *events = tally_events_parse(script->tally, name);
    const struct tally_event *event = events && events->count == 1 ? events->list : NULL;
    bool is_there = event && tally_event_is_available(event) && event->source == TALLY_FROM_COUNTER;

    if (!events && tally_error_code() != TALLY_ERROR_NOT_FOUND)
        text_fail(cause, "%s", tally_error());
    else if (event && event->source != TALLY_FROM_COUNTER)
        text_fail(cause, "it is a time; read nsecs, or sample with profile:hz:RATE");
    else if (events && !is_there)
        text_fail(cause, "%s", !event ? "expected one event" : event->note ?: "it is unavailable");
    else if (is_there && event->note && g_hash_table_add(script->notes, g_strdup(name)))
        warn(script, "On this machine, %s counts %s.", name, event->note);
    script->needs_hardware |= is_there && g_strcmp0(event->generic, "instructions") != 0;
    if (events)
        tally_events_free(events);
    return is_there;
}

bool probe_run_needs_hardware(const struct tally_probe_script *script)
{
    return script->needs_hardware;
}

static char *join(const GPtrArray *names)
{
    GString *list = g_string_new("");

    for (unsigned i = 0; i < names->len; i++)
        g_string_append_printf(list, "%s%s", i ? "," : "", (const char *)names->pdata[i]);
    return g_string_free(list, !names->len);
}

static struct tally_probe *load(const struct tally_probe_script *script, const struct probed_vm *vm)
{
    const struct probe_plan *plan = vm->plan;
    g_autofree char *counters = join(plan->counters), *sampled = join(plan->sampled);

    return tally_probe_load(
        script->tally,
        TALLY_OPTIONS(tally_probe_program, .vm = vm->name, .script = plan->script,
                      .kernel = vm->kernel->hooks, .sites = (const void *)plan->sites->data,
                      .site_count = plan->sites->len, .maps = plan->layouts,
                      .map_count = plan->map_count, .counters = counters, .sampled = sampled,
                      .periods = (const void *)plan->periods->data,
                      .buffer_bytes = script->options.buffer_bytes));
}

bool probe_run_add_vm(struct tally_probe_script *script,
                      const struct tally_probe_script_options *options, const char *name,
                      struct probe_kernel *kernel, bool is_one_of_several)
{
    struct probe_request request = {
        {options->name ?: "script", options->text}, options->arguments, options->map_entries};
    struct probed_vm *vm = g_new(struct probed_vm, 1);
    struct text cause = {0};

    *vm = (struct probed_vm){g_strdup(name), kernel,
                             .outputs = g_array_new(false, false, sizeof(struct output)),
                             .words = create_words()};
    g_array_set_clear_func(vm->outputs, release_output);
    g_ptr_array_insert(script->vms, (int)script->vms->len - 1, vm);
    kernel->target.vm = vm->name;
    kernel->target.has_event = has_event;
    kernel->target.context = script;
    if (!(vm->plan = probe_compile(&request, &kernel->target, &cause)))
        return is_one_of_several ? tally_fail(TALLY_ERROR_INVALID,
                                              "%s (in vm %s; --vm chooses one)", cause.chars, name)
                                 : tally_fail(TALLY_ERROR_INVALID, "%s", cause.chars);
    script->info.point_count += vm->plan->attached;
    vm->values = (struct probe_values){load(script, vm), vm->plan, kernel, .symfs = script->symfs};
    return vm->values.probe;
}

/* ---- Output ---- */

static void take_line(void *context, const uint8_t *data, size_t size)
{
    struct probed_vm *vm = context;
    struct output output = {.line = g_bytes_new(data, size)};

    g_array_append_val(vm->outputs, output);
}

static void take_entry(void *context, unsigned map, const uint64_t *words)
{
    struct probed_vm *vm = context;
    const struct tally_map *layout = &vm->plan->layouts[map];

    g_array_append_vals(vm->words, words, (unsigned)layout->key_words + layout->value_words);
}

static void take_printed(void *context, unsigned map, uint64_t tag)
{
    struct probed_vm *vm = context;
    struct output output = {NULL, vm->words, map, tag};

    g_array_append_val(vm->outputs, output);
    vm->words = create_words();
}

#define READER(vm)                                                                                 \
    TALLY_OPTIONS(tally_probe_reader, .context = (vm), .on_line = take_line,                       \
                  .on_entry = take_entry, .on_printed = take_printed)

static bool has_several_vms(const struct tally_probe_script *script)
{
    return script->vms->len > 2;
}

static const struct probe_action *action_of(const struct probed_vm *vm, uint64_t place)
{
    const GArray *actions = vm->plan->actions;

    return place < actions->len ? &g_array_index(actions, struct probe_action, place) : NULL;
}

/* A histogram ends with an empty line of its own. */
static void print_table(struct tally_probe_script *script, struct map_table *table, uint64_t top,
                        uint64_t divisor)
{
    g_autoptr(GString) text = g_string_new("");

    table_show(table, text, top, divisor);
    if (text->len && !script->options.json && !g_str_has_suffix(text->str, "\n\n"))
        g_string_append_c(text, '\n');
    print(script, text);
    table_free(table);
}

static void show_printed_map(struct tally_probe_script *script, struct probed_vm *vm,
                             const struct output *output)
{
    const struct probe_action *action = action_of(vm, output->action);
    struct map_table *table;

    if (!action || output->map >= vm->plan->map_count)
        return;
    table = table_create(&vm->plan->maps[output->map], script->options.json);
    table_add(table, &vm->values, output->map, has_several_vms(script) ? vm->name : NULL,
              output->words);
    print_table(script, table, action->top, action->divisor);
}

static void append_time(GString *text, const char *format)
{
    g_autoptr(GDateTime) now = g_date_time_new_now_local();
    g_autofree char *valid = g_utf8_make_valid(format, -1), *shown = g_date_time_format(now, valid);

    g_string_append(text, shown ?: valid);
}

static void show_line(struct tally_probe_script *script, struct probed_vm *vm, GBytes *bytes)
{
    static const char *const types[] = {
        [ACTION_PRINTF] = "printf", [ACTION_VALUE] = "value", [ACTION_TIME] = "time"};
    struct wire_reader line = {g_bytes_get_data(bytes, NULL), .size = g_bytes_get_size(bytes)};
    uint64_t first = wire_get(&line);
    const struct probe_action *action = action_of(vm, first - PROBE_FIRST_ACTION);
    g_autoptr(GString) text = g_string_new("");
    bool is_number;

    if (first == LINE_FILE)
        values_take_file(&vm->values, &line);
    if (first == LINE_MODULE && vm->kernel->linux_kernel)
        values_take_module(&vm->values, &line);
    if (action && action->kind == ACTION_EXIT)
        script->info.exit_status = (uint8_t)wire_get(&line);
    if (!action || action->kind > ACTION_TIME)
        return;
    is_number = action->kind == ACTION_VALUE && shape_is_number(action->pieces->shape);
    if (action->kind == ACTION_TIME)
        append_time(text, action->pieces->text);
    else if (is_number && script->options.json)
        g_string_printf(text, action->pieces->shape.is_signed ? "%ld" : "%lu", wire_get(&line));
    else
        values_format(&vm->values, text, action->pieces, &line);
    if (script->options.json)
        print_json(script, types[action->kind], text->str, !is_number);
    else
        print(script, g_string_append(text, action->kind == ACTION_VALUE ? "\n" : ""));
}

static bool read_vm(struct tally_probe_script *script, struct probed_vm *vm)
{
    if (!tally_probe_read(vm->values.probe, READER(vm)))
        return false;
    for (unsigned i = 0; i < vm->outputs->len; i++) {
        const struct output *output = &g_array_index(vm->outputs, struct output, i);

        if (output->line)
            show_line(script, vm, output->line);
        else
            show_printed_map(script, vm, output);
    }
    g_array_set_size(vm->outputs, 0);
    script->info.has_exited |= tally_probe_info(vm->values.probe)->has_exited;
    return !vm->values.has_failed;
}

static uint64_t total(const struct tally_probe_script *script, enum tally_probe_count count)
{
    uint64_t sum = 0;

    for_each_probed_vm (vm, script) {
        uint64_t own = tally_probe_info(vm->values.probe)->counts[count];

        sum += own - (count == TALLY_PROBE_FAULTS ? MIN(own, vm->excused_faults) : 0);
    }
    return sum;
}

bool tally_probe_script_read(struct tally_probe_script *script)
{
    uint64_t dropped;

    script->info.waiting_bytes = 0;
    for_each_probed_vm (vm, script) {
        if (!read_vm(script, vm))
            return false;
        script->info.waiting_bytes += tally_probe_info(vm->values.probe)->waiting_bytes;
    }
    dropped = total(script, TALLY_PROBE_DROPPED_LINES) - script->dropped_lines;
    script->dropped_lines += dropped;
    if (dropped && script->options.json) {
        g_autofree char *data = g_strdup_printf("{\"events\": %lu}", dropped);

        print_json(script, "lost_events", data, false);
    }
    return true;
}

static bool drain_vm(struct tally_probe_script *script, struct probed_vm *vm)
{
    do {
        if (!read_vm(script, vm))
            return false;
    } while (tally_probe_info(vm->values.probe)->waiting_bytes);
    return true;
}

static bool run_blocks(struct tally_probe_script *script, struct probed_vm *vm,
                       const GArray *entries)
{
    for (unsigned i = 0; i < entries->len; i++)
        if (!tally_probe_run(vm->values.probe, g_array_index(entries, unsigned, i)) ||
            !drain_vm(script, vm))
            return false;
    return true;
}

/* ---- The start and the end ---- */

/* Each VM's BEGIN sets that VM's maps up, but a heading is wanted once. */
bool tally_probe_script_start(struct tally_probe_script *script)
{
    g_autofree char *data = g_strdup_printf("{\"probes\": %u}", script->info.point_count);
    bool worked = true;

    if (script->was_started)
        return tally_fail(TALLY_ERROR_STATE, "a script can be started only once");
    script->was_started = true;
    if (script->options.json)
        print_json(script, "attached_probes", data, false);
    for_each_probed_vm (vm, script) {
        worked = worked && run_blocks(script, vm, vm->plan->begins);
        script->is_quiet = true;
    }
    script->is_quiet = false;
    script->is_placed = worked && !script->info.has_exited;
    for_each_probed_vm (vm, script)
        worked = worked && (!script->is_placed || tally_probe_start(vm->values.probe));
    return worked;
}

bool probe_run_stop(struct tally_probe_script *script)
{
    for_each_probed_vm (vm, script)
        if (script->is_placed && !script->has_stopped && !tally_probe_stop(vm->values.probe))
            return false;
    script->has_stopped = true;
    return true;
}

static bool fetch_map(struct probed_vm *vm, unsigned map)
{
    g_array_set_size(vm->words, 0);
    return tally_probe_read_map(vm->values.probe, map, READER(vm));
}

/* All VMs' plans have the user's maps in the same places. */
static bool print_map(struct tally_probe_script *script, unsigned map)
{
    struct map_table *table = NULL;

    for_each_probed_vm (vm, script) {
        const struct probe_map *it = &vm->plan->maps[map];

        if (!fetch_map(vm, map)) {
            table_free(table);
            return false;
        }
        if (!vm->words->len)
            continue;
        if (table && !table_fits(table, it))
            print_table(script, g_steal_pointer(&table), 0, 0);
        if (!table) {
            table = table_create(it, script->options.json);
            script->info.map_count++;
        }
        table_add(table, &vm->values, map,
                  has_several_vms(script) && it->kind == MAP_PLAIN ? vm->name : NULL, vm->words);
    }
    if (table)
        print_table(script, table, 0, 0);
    return true;
}

static bool has_sites_in_code(const struct probed_vm *vm)
{
    for (unsigned i = 0; i < vm->plan->sites->len; i++)
        if (g_array_index(vm->plan->sites, struct tally_site, i).kind <= TALLY_SITE_RETURN)
            return true;
    return false;
}

static void report_counts(struct tally_probe_script *script)
{
    static const struct {
        const char *key, *sentence;
    } counts[TALLY_PROBE_COUNTS] = {
        [TALLY_PROBE_RUNS] = {"runs", NULL},
        [TALLY_PROBE_FULL_MAPS] =
            {"full_maps",
             "Updates that were lost, since a map was full (--map-entries enlarges them)"},
        [TALLY_PROBE_FAULTS] =
            {"faulted_reads", "Reads of the guest that faulted, and so gave 0 or a shorter string"},
        [TALLY_PROBE_MISSED_RETURNS] = {"missed_returns", "Calls whose return no kretprobe saw"},
        [TALLY_PROBE_DROPPED_LINES] =
            {"dropped_lines",
             "Lines that were dropped, since the buffer was full (--buffer enlarges it)"},
        [TALLY_PROBE_OUT_OF_FUEL] = {"ended_early",
                                     "Runs of a block that took too long, and were ended early"},
        [TALLY_PROBE_LOST_THREADS] = {"lost_threads",
                                      "Readings of counters that could not follow their thread"},
        [TALLY_PROBE_THROTTLED] =
            {"throttled", "Runs of a hardware point that came after more events than it asks for"},
        [TALLY_PROBE_UNPLACED] =
            {"unwatched",
             "Times that some point could not be watched, so that hits may be missing"},
    };
    g_autoptr(GString) data = g_string_new("");

    for (unsigned i = 0; i < TALLY_PROBE_COUNTS; i++) {
        uint64_t count = total(script, i);

        g_string_append_printf(data, "%s\"%s\": %lu", i ? ", " : "{", counts[i].key, count);
        if (count && counts[i].sentence)
            warn(script, "%s: %lu.", counts[i].sentence, count);
    }
    if (script->options.json)
        print_json(script, "counts", g_string_append(data, "}")->str, false);
    for_each_probed_vm (vm, script)
        if (script->is_placed && has_sites_in_code(vm) &&
            !tally_probe_info(vm->values.probe)->was_placed)
            warn(script,
                 "No function of vm %s was watched: its kernel has not run, or is not the one in "
                 "its file.",
                 vm->name);
}

static int compare_names(const void *a, const void *b, void *plan)
{
    const struct probe_map *maps = ((const struct probe_plan *)plan)->maps;

    return strcmp(maps[*(const unsigned *)a].name, maps[*(const unsigned *)b].name);
}

bool probe_run_print_maps(struct tally_probe_script *script)
{
    struct probe_plan *plan = ((struct probed_vm *)script->vms->pdata[0])->plan;
    g_autoptr(GString) gap = g_string_new(script->is_mid_line ? "\n\n" : "\n");
    unsigned order[TALLY_MAX_MAPS], count = 0;

    for (; count < plan->map_count && !plan->maps[count].is_hidden; count++)
        order[count] = count;
    qsort_r(order, count, sizeof(*order), compare_names, plan);
    if (count && script->has_printed && !script->options.json)
        print(script, gap);
    for (unsigned i = 0; i < count; i++)
        if (!print_map(script, order[i]))
            return false;
    for_each_probed_vm (vm, script) {
        int map = values_find_hidden_map(&vm->values, "@excused_faults");

        if (vm->values.has_failed || (map >= 0 && !fetch_map(vm, (unsigned)map)))
            return false;
        if (map >= 0 && vm->words->len)
            vm->excused_faults = g_array_index(vm->words, uint64_t, 0);
    }
    report_counts(script);
    return true;
}

bool tally_probe_script_finish(struct tally_probe_script *script)
{
    if (!script->was_started || script->has_finished)
        return tally_fail(TALLY_ERROR_STATE, "the script is not running");
    script->has_finished = true;
    if (!probe_run_stop(script))
        return false;
    for_each_probed_vm (vm, script)
        if (!drain_vm(script, vm) || !run_blocks(script, vm, vm->plan->ends))
            return false;
    return tally_probe_script_read(script) && probe_run_print_maps(script);
}

const struct tally_probe_script_info *
tally_probe_script_info(const struct tally_probe_script *script)
{
    return &script->info;
}
