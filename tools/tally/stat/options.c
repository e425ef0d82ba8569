#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cli/notes.h"
#include "core/lib/config_value.h"
#include "format/cell.h"
#include "stat.h"

#define MOST_INTERVAL_MS 86400000
#define MOST_RUNS        10000

static const char usage[] =
    "Usage: tally stat [OPTION...] TARGET\n"
    "Count events in guests (GUEST) and in the hypervisor on their behalf (HOST), until the VMs\n"
    "stop, Ctrl-C or --timeout. The counts go to standard error. 'tally list' shows the events.\n"
    "\n" TARGET_HELP;

enum count_option {
    EVENT,
    DETAILED,
    NO_EVENTS,
    GROUP,
    ALL_USER,
    ALL_KERNEL,
    METHOD
};

static const struct option_spec count_specs[] = {
    [EVENT] = {"e,event", "EVENTS",
               "such as cycles:u,{r00c0,branches}:G (default: six common ones)"},
    [DETAILED] = {"d,detailed", NULL, "add the data caches' events; -dd and -ddd add more"},
    [NO_EVENTS] = {"n,null", NULL, "use no counters, and measure only time and exits"},
    [GROUP] = {"g,group", NULL, "count all events together, or not at all"},
    [ALL_USER] = {"all-user", NULL, "count every event in user mode only"},
    [ALL_KERNEL] = {"all-kernel", NULL, "count every event in kernel mode only"},
    [METHOD] = {"method", "NAME", "snapshot (default), or gated, which reads no counters at exits"},
};

static bool take_count_option(void *settings, unsigned index, const char *value, struct text *cause)
{
    struct stat_options *options = settings;

    if (index == EVENT)
        options_extend_list(&options->events, value);
    options->detail += index == DETAILED;
    options->counts_nothing |= index == NO_EVENTS;
    options->groups_events |= index == GROUP;
    if (index == ALL_USER || index == ALL_KERNEL)
        return choice_take_level(&options->set_flags, index == ALL_USER, cause);
    if (index != METHOD)
        return true;
    options->gated = strcasecmp(value, "gated") == 0;
    return options->gated || strcasecmp(value, "snapshot") == 0 ||
           text_fail(cause, "expected snapshot or gated");
}

enum run_option {
    INTERVAL,
    INTERVAL_COUNT,
    INTERVAL_CLEAR,
    SUMMARY,
    BARE_SUMMARY,
    REPEAT,
    TABLE,
    PRE,
    POST,
    SYNC
};

static const struct option_spec run_specs[] = {
    [INTERVAL] = {"I,interval-print", "MS", "show what was counted in each interval"},
    [INTERVAL_COUNT] = {"interval-count", "N", "end after that many intervals"},
    [INTERVAL_CLEAR] = {"interval-clear", NULL, "clear the screen before each interval"},
    [SUMMARY] = {"summary", NULL, "show the totals after the intervals"},
    [BARE_SUMMARY] = {"no-csv-summary", NULL, "leave out the column that says 'summary' in CSV"},
    [REPEAT] = {"r,repeat", "N",
                "run the VMs N times from their start, also on a --port; 0 for ever"},
    [TABLE] = {"table", NULL, "show how long each run of -r took"},
    [PRE] = {"pre", "COMMAND", "run this on this computer before each run"},
    [POST] = {"post", "COMMAND", "run this on this computer after each run"},
    [SYNC] = {"S,sync", NULL, "write this computer's dirty pages to disk before each run"},
};

static bool take_run_option(void *settings, unsigned index, const char *value, struct text *cause)
{
    struct stat_options *options = settings;
    bool *flags[] = {[INTERVAL_CLEAR] = &options->clears_screen,
                     [SUMMARY] = &options->summary,
                     [BARE_SUMMARY] = &options->bare_summary,
                     [TABLE] = &options->lists_runs,
                     [SYNC] = &options->syncs};

    switch (index) {
    case INTERVAL:
        return config_read_number(value, 1, MOST_INTERVAL_MS, &options->interval_ms, cause);
    case INTERVAL_COUNT:
        return config_read_number(value, 1, INT_MAX, &options->interval_count, cause);
    case REPEAT:
        if (!config_read_number(value, 0, MOST_RUNS, &options->runs, cause))
            return false;
        options->repeats_for_ever = !options->runs;
        options->runs = MAX(options->runs, 1);
        return true;
    case PRE:
    case POST:
        *(index == PRE ? &options->pre : &options->post) = value;
        return true;
    default:
        return *flags[index] = true;
    }
}

enum output_option {
    PER_CORE,
    PER_VM,
    PER_REASON,
    RAW,
    UNSCALED,
    NO_COMMAS,
    JSON,
    SEPARATOR,
    OUTPUT,
    APPEND,
    LOG_FILE
};

static const struct option_spec output_specs[] = {
    [PER_CORE] = {"A,per-core", NULL, "show each core separately"},
    [PER_VM] = {"per-vm", NULL, "show each VM separately"},
    [PER_REASON] = {"per-reason", NULL, "also show each exit reason's count, time and events"},
    [RAW] = {"raw", NULL, "show counts as read: neither scaled nor corrected for VM entries"},
    [UNSCALED] = {"no-scale", NULL, "do not scale up the counts of events that took turns"},
    [NO_COMMAS] = {"no-big-num", NULL, "print numbers without commas"},
    [JSON] = {"j,json", NULL, "print a line of JSON for each run, vCPU, side and event"},
    [SEPARATOR] = {"x,field-separator", "SEP", "print CSV with perf's columns"},
    [OUTPUT] = {"o,output", "FILE", "write the counts to FILE; - is standard output"},
    [APPEND] = {"append-output", NULL, "add to that file, as perf's --append does"},
    [LOG_FILE] = {"log-fd", "N", "write the counts to this open file descriptor"},
};

static bool take_log(struct stat_options *options, const char *value, struct text *cause)
{
    unsigned file;

    if (!config_read_number(value, 0, INT_MAX, &file, cause))
        return false;
    options->log = file == STDOUT_FILENO   ? stdout
                   : file == STDERR_FILENO ? stderr
                                           : fdopen((int)file, "w");
    return options->log || text_fail(cause, "it is not open for writing");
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
        [UNSCALED] = &options->unscaled,
        [NO_COMMAS] = &cell_omits_commas,
        [JSON] = &options->json,
        [APPEND] = &options->appends,
    };

    if (index == LOG_FILE)
        return take_log(options, value, cause);
    if (index == OUTPUT)
        options->path = value;
    else if (index == SEPARATOR)
        options->separator = strcmp(value, "\\t") == 0 ? "\t" : value;
    else
        *flags[index] = true;
    return index != SEPARATOR || (*value && !strpbrk(value, "\"\r\n")) ||
           text_fail(cause, "expected a separator without quotation marks or line ends");
}

/*
 * Our --append takes a kernel's command line, and perf's takes nothing. It is perf's if what
 * follows is the end, `--`, a program that has no `--` before it, or an option in a command without
 * --kernel.
 */
static bool is_perfs_append(char **first, char **word)
{
    g_autofree char *program = word[1] ? g_find_program_in_path(word[1]) : NULL;
    bool has_kernel = false, has_dashes = false;

    if (strcmp(*word, "--append") != 0)
        return false;
    for (char **other = first; *other && !has_dashes; other++) {
        has_kernel |= g_str_has_prefix(*other, "--k");
        has_dashes = strcmp(*other, "--") == 0;
    }
    return !word[1] || (!has_kernel &&
                        ((*word[1] == '-' && !strchr(word[1], ' ')) || (program && !has_dashes)));
}

static const char *respell(char **first, char **word)
{
    bool is_subcommand = strcmp(*word, "record") == 0 || strcmp(*word, "report") == 0;
    g_autofree char *program = is_subcommand ? g_find_program_in_path(*word) : NULL;

    if (is_subcommand && !program && access(*word, F_OK)) {
        say("perf's 'stat %s' does not apply here: counts are not kept in a perf.data; save them "
            "with --json -o FILE, which 'tally compare' reads",
            *word);
        exit(STATUS_BAD_INPUT);
    }
    return is_perfs_append(first, word) ? "--append-output" : *word;
}

static void check_pairs(const struct stat_job *job)
{
    const struct stat_options *options = &job->options;
    const struct {
        bool is_wrong;
        const char *fault, *word;
    } rules[] = {
        {options->json && options->separator, "--json does not go with", "-x"},
        {processes_are_wanted(&job->processes) && (options->raw || options->per_reason),
         "counts by process do not go with", options->raw ? "--raw" : "--per-reason"},
        {options->interval_count && !options->interval_ms, "--interval-count needs", "-I"},
        {options->lists_runs && (options->runs < 2 || options->interval_ms),
         "--table needs several runs without -I, as with", "-r 5"},
        {options->lists_runs && !stat_prints_tables(job), "--table does not go with",
         options->json ? "--json" : "-x"},
        {options->log && options->path, "--log-fd does not go with", "-o"},
        {options->level && options->per_core, "cores cannot be both added up and shown by", "-A"},
        {options->repeats_for_ever && stat_compares(job), "--compare does not go with", "-r 0"},
    };

    for (size_t i = 0; i < ARRAY_SIZE(rules); i++)
        if (rules[i].is_wrong)
            usage_error("stat", rules[i].fault, rules[i].word);
}

void stat_parse(struct stat_job *job, int argc, char **argv)
{
    struct stat_options *options = &job->options;
    struct target_usage groups = {
        .text = usage,
        .groups = {{"Counting", count_specs, ARRAY_SIZE(count_specs), take_count_option, options},
                   {"Intervals and runs", run_specs, ARRAY_SIZE(run_specs), take_run_option,
                    options},
                   control_options(&job->control),
                   stat_metric_options(&job->metrics),
                   choice_options(&job->session.choice),
                   stat_core_options(options),
                   processes_options(&job->processes),
                   working_set_options(&job->working_sets),
                   stat_compare_options(job),
                   compare_option_group(&job->comparing.options),
                   {"Output", output_specs, ARRAY_SIZE(output_specs), take_output_option, options}},
    };

    job->session.target.respell = respell;
    target_parse(&job->session.target, argc, argv, &groups);
    local_command_choose(&job->session, processes_are_chosen(&job->processes));
    job->processes.chooses_program = job->processes.skips_children &&
                                     job->session.target.arguments &&
                                     !processes_are_chosen(&job->processes);
    options->summary &= options->interval_ms > 0;
    options->appends |= options->log != NULL;
    check_pairs(job);
    control_check(&job->control, argv[0]);
    stat_choose_events(options);
    stat_compare_settle(job);
}
