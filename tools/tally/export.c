/* `tally export`: several machines' figures in a file for Prometheus's node_exporter. */
#include "export/export.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "cli/clock.h"
#include "cli/options.h"
#include "command.h"
#include "core/lib/config_value.h"

#define USUAL_INTERVAL_MS (10 * SECOND_MS)
#define LEAST_INTERVAL_MS 100

/* Nearly every other user of the counters wants these two as well, and so shares them. */
#define USUAL_EVENTS "instructions,cycles"

static const char usage[] =
    "Usage: tally export --prometheus FILE [OPTION...] --port [NAME=]PORT...\n"
    "Keep a file for node_exporter's textfile collector up to date with the counts, exits, drops\n"
    "and states of running machines. A machine that does not answer shows as down, and is\n"
    "connected again when it does.\n";

enum export_option {
    PROMETHEUS,
    PORT,
    KEY,
    BAUD,
    EVENT,
    INTERVAL,
    ONCE,
    TIMEOUT
};

static const struct option_spec specs[] = {
    [PROMETHEUS] = {"prometheus", "FILE",
                    "the file to keep up to date, whose name should end in .prom"},
    [PORT] = {"port", "[NAME=]PORT", "a machine (default $TALLY_PORT); " MAY_BE_REPEATED},
    [KEY] = {"key", "[NAME=]FILE",
             "the key of all udp: ports (default $TALLY_KEY), or of one machine"},
    [BAUD] = {"baud", "RATE", "the speed of serial ports (default 115200)"},
    [EVENT] = {"e,event", "EVENTS", "what to count, or none (default " USUAL_EVENTS ")"},
    [INTERVAL] = {"interval", "SECONDS", "the time between two readings (default 10)"},
    [ONCE] = {"once", NULL, "count for a second, write the file (- is standard output), and end"},
    [TIMEOUT] = {"timeout", "SECONDS", "end after this long"},
};

struct export_job {
    struct export_options options;
    GPtrArray *keys;
};

/* Of the NAME in NAME=PORT, or 0. A port has a colon or a slash before any = of its own. */
static size_t name_length(const char *word)
{
    size_t length = strcspn(word, "=:/");

    return word[length] == '=' ? length : 0;
}

static struct export_machine *find_machine(const GArray *machines, const char *name)
{
    for (unsigned i = 0; i < machines->len; i++)
        if (strcmp(g_array_index(machines, struct export_machine, i).name, name) == 0)
            return &g_array_index(machines, struct export_machine, i);
    return NULL;
}

/* The command of an exec: port may hold a password, which must not become a label. */
static bool add_machine(GArray *machines, const char *word, struct text *cause)
{
    size_t length = name_length(word);
    const char *port = length ? word + length + 1 : word;
    g_autofree char *name = !length && g_ascii_strncasecmp(port, "exec:", strlen("exec:")) == 0
                                ? g_strdup_printf("exec-%u", machines->len + 1)
                                : g_utf8_make_valid(word, length ? (gssize)length : -1);
    struct export_machine machine = {g_intern_string(name), port, NULL};

    if (!*port)
        return text_fail(cause, "expected a port");
    if (find_machine(machines, name))
        return text_fail(cause, "there is a machine of that name already");
    if (machines->len == MAX_MACHINES)
        return text_fail(cause, "the limit is %u machines", MAX_MACHINES);
    g_array_append_val(machines, machine);
    return true;
}

static bool take_option(void *settings, unsigned index, const char *value, struct text *cause)
{
    struct export_job *job = settings;
    struct export_options *options = &job->options;

    switch (index) {
    case PROMETHEUS:
        options->path = value;
        return true;
    case PORT:
        return add_machine(options->machines, value, cause);
    case KEY:
        g_ptr_array_add(job->keys, (char *)value);
        return true;
    case BAUD:
        return config_read_baud(value, &options->baud, cause);
    case EVENT:
        options_extend_list(&options->events, value);
        return true;
    case INTERVAL:
        return options_read_seconds(value, &options->interval_ms, cause) &&
               (options->interval_ms >= LEAST_INTERVAL_MS ||
                text_fail(cause, "the shortest is %u ms", LEAST_INTERVAL_MS));
    case ONCE:
        options->once = true;
        return true;
    default:
        return options_read_seconds(value, &options->timeout_ms, cause);
    }
}

static void hand_out_keys(const struct export_job *job)
{
    const GArray *machines = job->options.machines;
    const char *common = NULL;

    for (unsigned i = 0; i < job->keys->len; i++) {
        const char *word = job->keys->pdata[i];
        size_t length = name_length(word);
        g_autofree char *name = g_strndup(word, length);
        struct export_machine *machine = find_machine(machines, name);

        if (length && !machine)
            usage_error("export", "--key names a machine that no --port does:", name);
        if (machine ? machine->key : common)
            usage_error("export", "a machine has one key; give each its own by", "--key NAME=FILE");
        *(machine ? &machine->key : &common) = machine ? word + length + 1 : word;
    }
    for (unsigned i = 0; i < machines->len; i++) {
        struct export_machine *machine = &g_array_index(machines, struct export_machine, i);

        machine->key = machine->key ?: common;
    }
}

/* The file is replaced by renaming another, which must not befall a device or a symbolic link. */
static void settle_path(struct export_options *options)
{
    const char *path = options->path;
    struct stat facts;

    if (!path)
        usage_error("export", "expected", "--prometheus FILE");
    if (strcmp(path, "-") == 0) {
        if (!options->once)
            usage_error("export", "standard output cannot be kept up to date, and needs", "--once");
        options->path = NULL;
        return;
    }
    if (stat(path, &facts) == 0 && !S_ISREG(facts.st_mode))
        usage_error("export", "--prometheus needs a regular file, not", path);
    if (!g_str_has_suffix(path, ".prom"))
        say("note: node_exporter reads only files whose names end in .prom");
    options->path = realpath(path, NULL) ?: path;
}

/* So that --port a b c is three machines. */
static const char *respell_port(char **first, char **word)
{
    g_autofree char *option = g_strconcat("--port=", *word, NULL);

    (void)first;
    return **word == '-' && (*word)[1] ? *word : g_intern_string(option);
}

static int export_main(int argc, char **argv)
{
    static struct export_job job = {.options.interval_ms = USUAL_INTERVAL_MS};
    struct export_options *options = &job.options;
    struct option_group group = {"Options", specs, ARRAY_SIZE(specs), take_option, &job};
    struct operands operands;

    (void)argc;
    options->machines = g_array_new(false, false, sizeof(struct export_machine));
    job.keys = g_ptr_array_new();
    operands = options_split_by_habits(argv, usage, &group, 1,
                                       &(struct option_habits){.respell = respell_port});
    if (operands.program)
        usage_error(argv[0], "unexpected argument", *operands.program);
    if (!options->machines->len &&
        !add_machine(options->machines, getenv("TALLY_PORT") ?: "", &(struct text){0}))
        usage_error(argv[0], "expected", "--port PORT");
    hand_out_keys(&job);
    settle_path(options);
    if (!options->events)
        options_extend_list(&options->events, USUAL_EVENTS);
    if (g_ascii_strcasecmp(options->events, "none") == 0)
        g_clear_pointer(&options->events, free);
    return fleet_export(options);
}

const struct command export_command = {"export", "keep machines' figures in a file for Prometheus",
                                       export_main};
