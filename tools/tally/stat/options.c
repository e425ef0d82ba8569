#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "cli/say.h"
#include "core/lib/config_value.h"
#include "stat.h"

#define LEAST_INTERVAL_MS 10
#define MOST_INTERVAL_MS  86400000
#define MOST_RUNS         10000

static const char usage[] =
    "Usage: tally stat [OPTION...] TARGET\n"
    "Count events in guests (GUEST) and in the hypervisor on their behalf (HOST), until the VMs\n"
    "stop, Ctrl-C or --timeout. The counts go to standard error. 'tally list' shows the events.\n"
    "\n" TARGET_HELP;

enum count_option {
    EVENT,
    METHOD,
    INTERVAL,
    INTERVAL_COUNT,
    REPEAT
};

static const struct option_spec count_specs[] = {
    [EVENT] = {"e,event", "EVENTS", "such as cycles:u,{r00c0,branches}:G (default: the report's)"},
    [METHOD] = {"method", "NAME", "snapshot (default), or gated, which reads nothing per exit"},
    [INTERVAL] = {"I,interval-print", "MS", "show what was counted in each interval"},
    [INTERVAL_COUNT] = {"interval-count", "N", "end after that many intervals"},
    [REPEAT] = {"r,repeat", "N", "run the VMs N times from their start, also on a --port"},
};

enum output_option {
    PER_CORE,
    PER_VM,
    PER_REASON,
    RAW,
    JSON,
    SEPARATOR,
    OUTPUT
};

static const struct option_spec output_specs[] = {
    [PER_CORE] = {"A,per-core", NULL, "each core by itself"},
    [PER_VM] = {"per-vm", NULL, "each VM by itself"},
    [PER_REASON] = {"per-reason", NULL, "the count, time and events of each exit reason too"},
    [RAW] = {"raw", NULL, "counts as read: not scaled, nor corrected for VM entries"},
    [JSON] = {"j,json", NULL, "a line of JSON for each run, vCPU, side and event"},
    [SEPARATOR] = {"x,field-separator", "SEP", "perf's columns, with SEP between them"},
    [OUTPUT] = {"o,output", "FILE", "write the counts there; - is standard output"},
};

static bool take_count_option(void *settings, unsigned index, const char *value, struct text *cause)
{
    struct stat_options *options = settings;

    switch (index) {
    case EVENT:
        options_extend_list(&options->events, value);
        return true;
    case METHOD:
        options->gated = strcasecmp(value, "gated") == 0;
        return options->gated || strcasecmp(value, "snapshot") == 0 ||
               text_fail(cause, "expected snapshot or gated");
    case INTERVAL:
        return config_read_number(value, LEAST_INTERVAL_MS, MOST_INTERVAL_MS, &options->interval_ms,
                                  cause);
    case INTERVAL_COUNT:
        return config_read_number(value, 1, INT_MAX, &options->interval_count, cause);
    default:
        return config_read_number(value, 1, MOST_RUNS, &options->runs, cause);
    }
}

static bool take_output_option(void *settings, unsigned index, const char *value,
                               struct text *cause)
{
    struct stat_options *options = settings;
    bool *flags[] = {
        [PER_CORE] = &options->per_core,
        [PER_VM] = &options->per_vm,
        [PER_REASON] = &options->per_reason,
        [RAW] = &options->raw,
        [JSON] = &options->json,
    };

    if (index == OUTPUT)
        options->path = value;
    else if (index == SEPARATOR)
        options->separator = strcmp(value, "\\t") == 0 ? "\t" : value;
    else
        *flags[index] = true;
    return index != SEPARATOR || (*value && !strpbrk(value, "\"\r\n")) ||
           text_fail(cause, "expected a separator without quotation marks or line ends");
}

void stat_parse(struct stat_job *job, int argc, char **argv)
{
    struct stat_options *options = &job->options;
    struct target_usage groups = {
        .text = usage,
        .groups = {{"Counting", count_specs, ARRAY_SIZE(count_specs), take_count_option, options},
                   choice_options(&job->session.choice),
                   processes_options(&job->processes),
                   working_set_options(&job->working_sets),
                   stat_compare_options(job, argv),
                   compare_option_group(&job->comparing.options),
                   {"Output", output_specs, ARRAY_SIZE(output_specs), take_output_option, options}},
    };

    target_parse(&job->session.target, argc, argv, &groups);
    if (options->json && options->separator)
        usage_error(argv[0], "--json does not go with", "-x");
    if (processes_are_wanted(&job->processes) && (options->raw || options->per_reason))
        usage_error(argv[0], "counts by process do not go with",
                    options->raw ? "--raw" : "--per-reason");
    if (options->interval_ms && options->runs)
        usage_error(argv[0], "-I does not go with", "-r");
    if (options->interval_count && !options->interval_ms)
        usage_error(argv[0], "--interval-count needs", "-I");
    stat_compare_settle(job);
}
