#include <strings.h>

#include "cli/notes.h"
#include "core/lib/config_value.h"
#include "linux/sample_format.h"
#include "record.h"

#define MAX_STACK_BYTES (USER_COPY_WORDS * sizeof(uint64_t) - PAGE_BYTES)

static const char usage[] =
    "Usage: tally record [OPTION...] TARGET\n"
    "Sample guests, and the hypervisor on their behalf, until the VMs stop, Ctrl-C or --timeout.\n"
    "'perf report', 'perf script' and 'tally report' read the file. Until it is written, and if\n"
    "tally is killed, they can read the samples so far from FILE.partial.\n"
    "\n" TARGET_HELP;

#define MAX_COMPRESSION 22

enum sampling_option {
    EVENT,
    PERIOD,
    FREQUENCY,
    STRICT,
    ALL_USER,
    ALL_KERNEL,
    CHAINS,
    CALL_GRAPH,
    USER_CHAINS,
    KERNEL_CHAINS,
    BUFFER,
    NO_SAMPLES,
    DRY_RUN
};

static const struct option_spec sampling_specs[] = {
    [EVENT] = {"e,event", "EVENTS", "such as instructions:G, or cpu-clock (default cycles)"},
    [PERIOD] = {"c,count", "N", "take a sample every N events"},
    [FREQUENCY] = {"F,freq", "HZ", "samples per second on each core, or max (default 1000)"},
    [STRICT] = {"strict-freq", NULL, "fail if -F is above the maximum, and do not lower it"},
    [ALL_USER] = {"all-user", NULL, "sample every event in user mode only"},
    [ALL_KERNEL] = {"all-kernel", NULL, "sample every event in kernel mode only"},
    [CHAINS] = {"g,call-chains", NULL,
                "record call chains, by the best method for the link's speed"},
    [CALL_GRAPH] = {"call-graph", "fp[,N]|dwarf[,SIZE]",
                    "record call chains by frame pointers, or by unwind tables"},
    [USER_CHAINS] = {"user-callchains", NULL, "keep only the callers in user mode"},
    [KERNEL_CHAINS] = {"kernel-callchains", NULL, "keep only the callers in the kernel"},
    [BUFFER] = {"m,buffer", "SIZE", "each core's buffer on the target, or its pages (default 4M)"},
    [NO_SAMPLES] = {"n,no-samples", NULL, "take samples but keep none, to see what that costs"},
    [DRY_RUN] = {"dry-run", NULL, "only check the options"},
};

static bool read_whole_number(const char *value, uint64_t *number)
{
    return g_ascii_string_to_unsigned(value, 10, 0, UINT64_MAX, number, NULL);
}

static bool read_call_graph(struct record_options *options, const char *value, struct text *cause)
{
    g_auto(GStrv) words = g_strsplit(*value ? value : " ", ",", 2);
    const char *method = g_strstrip(words[0]), *size = words[1] ? g_strstrip(words[1]) : NULL;
    uint64_t bytes = 0;

    if (strcmp(method, "lbr") == 0)
        return text_fail(cause, "the hypervisor does not use the CPU's branch records; dwarf needs "
                                "no frame pointers either");
    if (strcmp(method, "dwarf") != 0 && strcmp(method, "fp") != 0)
        return text_fail(cause, "expected fp, dwarf or dwarf,SIZE");
    options->call_graph = strcmp(method, "fp") == 0 ? CALL_GRAPH_FP : CALL_GRAPH_DWARF;
    options->max_frames = options->stack_bytes = 0;
    if (size && options->call_graph == CALL_GRAPH_FP)
        return config_read_number(size, 1, UINT16_MAX, &options->max_frames, cause);
    if (size && !read_whole_number(size, &bytes) && !config_read_size(size, &bytes, cause))
        return false;
    if (size && (bytes < sizeof(uint64_t) || bytes > MAX_STACK_BYTES))
        return text_fail(cause, "expected a size from 8 bytes to %luK", MAX_STACK_BYTES / KIB);
    options->stack_bytes = (unsigned)ALIGN_UP(bytes, sizeof(uint64_t));
    return true;
}

/* A number alone is one of pages, as in perf. What follows a comma is for an AUX area. */
static bool read_buffer(struct record_job *job, const char *value, struct text *cause)
{
    g_autofree char *first = g_strndup(value, strcspn(value, ","));
    struct text size = {0};
    uint64_t pages;

    if (read_whole_number(first, &pages))
        text_add(&size, "%luK", MIN(pages, UINT32_MAX) * (PAGE_BYTES / KIB));
    return stream_reader_set_buffer(&job->reader, size.length ? size.chars : first, cause);
}

static bool take_sampling_option(void *settings, unsigned index, const char *value,
                                 struct text *cause)
{
    struct record_job *job = settings;
    struct record_options *options = &job->options;
    bool *flags[] = {[STRICT] = &options->is_strict,
                     [USER_CHAINS] = &options->drops_kernel_frames,
                     [KERNEL_CHAINS] = &options->drops_user_frames,
                     [NO_SAMPLES] = &options->keeps_nothing,
                     [DRY_RUN] = &options->is_dry_run};

    switch (index) {
    case EVENT:
        options_extend_list(&options->events, value);
        return true;
    case PERIOD:
        return config_read_number(value, 1, TALLY_MAX_PERIOD, &options->period, cause);
    case FREQUENCY:
        options->frequency = TALLY_MAX_FREQUENCY;
        return strcasecmp(value, "max") == 0 ||
               config_read_number(value, 1, INT_MAX, &options->frequency, cause) ||
               text_fail(cause, "expected a number from 1 to %u, or max", TALLY_MAX_FREQUENCY);
    case ALL_USER:
    case ALL_KERNEL:
        return choice_take_level(&options->flags, index == ALL_USER, cause);
    case CHAINS:
        options->call_graph = options->call_graph ?: CALL_GRAPH_BY_LINK;
        return true;
    case CALL_GRAPH:
        return read_call_graph(options, value, cause);
    case BUFFER:
        return read_buffer(job, value, cause);
    default:
        return *flags[index] = true;
    }
}

enum name_option {
    PER_PROCESS,
    PID,
    TID,
    NO_INHERIT,
    SYMBOLS,
    SYMFS,
    NO_PERF_CACHE,
    NO_BUILD_IDS
};

static const struct option_spec name_specs[] = {
    [PER_PROCESS] = {"per-process", NULL, "show each process's command in place of the VM's name"},
    [PID] = {"p,pid", "PID|NAME", "only these processes and their children, such as 12,nginx"},
    [TID] = {"t,tid", "TID|NAME", "only these threads"},
    [NO_INHERIT] = {"i,no-inherit", NULL,
                    "leave out the children of -p's processes, or of PROGRAM"},
    [SYMBOLS] = {"symbols", "FILE[@ADDRESS]",
                 "take names from an ELF file, a bzImage or nm's output"},
    [SYMFS] = {"symfs", "DIR", "look for the guest's programs under DIR"},
    [NO_PERF_CACHE] = {"N,no-buildid-cache", NULL,
                       "do not add the guest's programs to perf's ~/.debug"},
    [NO_BUILD_IDS] = {"B,no-buildid", NULL, "as -N, and put no build IDs in the recording"},
};

static bool take_name_option(void *settings, unsigned index, const char *value, struct text *cause)
{
    struct record_job *job = settings;
    struct record_options *options = &job->options;

    switch (index) {
    case PER_PROCESS:
        return options->per_process = true;
    case PID:
    case TID:
        options_extend_list(index == PID ? &options->pids : &options->tids, value);
        return value[strspn(value, ", ")] ||
               text_fail(cause, "expected a %s or a name", index == PID ? "PID" : "TID");
    case NO_INHERIT:
        return options->skips_children = true;
    case SYMBOLS:
        return record_add_symbols(job, value, cause);
    case SYMFS:
        options->symfs = value;
        return g_file_test(value, G_FILE_TEST_IS_DIR) || text_fail(cause, "it is not a folder");
    default:
        options->omits_build_ids |= index == NO_BUILD_IDS;
        return options->skips_perf_cache = true;
    }
}

enum file_option {
    OUTPUT,
    COMPRESSION,
    MAX_SIZE,
    OVERWRITE,
    STAMP,
    SWITCH,
    MAX_FILES
};

static const struct option_spec file_specs[] = {
    [OUTPUT] = {"o,output", "FILE", "write to FILE (default perf.data); - is a pipe to perf"},
    [COMPRESSION] = {"z,compression-level", "[=N]",
                     "compress with zstd, at a level from 1 (default) to 22"},
    [MAX_SIZE] = {"max-size", "SIZE", "end once the samples take this much"},
    [OVERWRITE] = {"overwrite", NULL, "keep only the newest samples, as many as fit in -m's size"},
    [STAMP] = {"timestamp-filename", NULL, "add the time to the file's name"},
    [SWITCH] = {"switch-output", "[=WHEN]",
                "begin a new file on SIGUSR2, or at a size or time such as 10M or 30s"},
    [MAX_FILES] = {"switch-max-files", "N", "keep only the last N files of --switch-output"},
};

/* perf's units differ in case: m is minutes, and M mebibytes. */
static bool read_quantity(const char *value, const char *letters, const uint64_t *units,
                          uint64_t *result)
{
    g_autofree char *digits = g_strndup(value, MAX(strlen(value), 1) - 1);
    const char *letter = *value ? strchr(letters, value[strlen(digits)]) : NULL;

    return letter && read_whole_number(digits, result) &&
           !__builtin_mul_overflow(*result, units[letter - letters], result) && *result;
}

static bool read_bytes(const char *value, uint64_t *bytes, struct text *cause)
{
    return read_quantity(value, "B", (const uint64_t[]){1}, bytes) ||
           (config_read_size(value, bytes, cause) &&
            (*bytes || text_fail(cause, "expected a size above 0")));
}

static bool read_switch(struct record_options *options, const char *value, struct text *cause)
{
    static const uint64_t ms[] = {1000, 60000, 3600000, 86400000};

    options->stamps_name = true;
    options->switch_bytes = options->switch_ms = 0;
    options->switches_on_signal = !value || strcmp(value, "signal") == 0;
    return options->switches_on_signal || read_quantity(value, "smhd", ms, &options->switch_ms) ||
           read_bytes(value, &options->switch_bytes, cause) ||
           text_fail(cause, "expected signal, a size such as 10M, or a time such as 30s or 5m");
}

static bool take_file_option(void *settings, unsigned index, const char *value, struct text *cause)
{
    struct record_options *options = settings;

    switch (index) {
    case OUTPUT:
        options->path = value;
        return *value || text_fail(cause, "expected a file's name");
    case COMPRESSION:
        return config_read_number(value ?: "1", 1, MAX_COMPRESSION, &options->compression, cause);
    case MAX_SIZE:
        return read_bytes(value, &options->max_bytes, cause);
    case OVERWRITE:
        return options->overwrites = true;
    case STAMP:
        return options->stamps_name = true;
    case SWITCH:
        return read_switch(options, value, cause);
    default:
        return config_read_number(value, 1, INT_MAX, &options->max_files, cause);
    }
}

static void settle_rate(struct record_options *options)
{
    if (options->period && options->frequency)
        usage_error("record", "-c does not go with", "-F");
    if (options->frequency > TALLY_MAX_FREQUENCY && options->is_strict) {
        say("-F %u is above the maximum of %u", options->frequency, TALLY_MAX_FREQUENCY);
        exit(STATUS_BAD_INPUT);
    }
    if (options->frequency > TALLY_MAX_FREQUENCY)
        say_remark("warning: -F is lowered to the maximum of %u; --strict-freq would fail instead",
                   TALLY_MAX_FREQUENCY);
    if (!options->period)
        options->frequency =
            MIN(options->frequency ?: TALLY_DEFAULT_FREQUENCY, TALLY_MAX_FREQUENCY);
}

void record_parse(struct record_job *job, int argc, char **argv)
{
    struct record_options *options = &job->options;
    struct target_usage groups = {
        .text = usage,
        .groups = {{"Sampling", sampling_specs, ARRAY_SIZE(sampling_specs), take_sampling_option,
                    job},
                   control_options(&job->reader.control),
                   choice_options(&job->session.choice),
                   {"Processes and names", name_specs, ARRAY_SIZE(name_specs), take_name_option,
                    job},
                   {"The file", file_specs, ARRAY_SIZE(file_specs), take_file_option, options}},
    };
    bool switches;

    options->path = "perf.data";
    job->reader.control.takes_ranges = true;
    target_parse(&job->session.target, argc, argv, &groups);
    local_command_choose(&job->session, record_chooses_processes(options));
    options->chooses_program = options->skips_children && job->session.target.arguments &&
                               !record_chooses_processes(options);
    control_check(&job->reader.control, argv[0]);
    settle_rate(options);
    switches = options->switches_on_signal || options->switch_bytes || options->switch_ms;
    if (options->stamps_name && record_goes_to_pipe(options))
        usage_error(argv[0], "a pipe has no name and no parts, so give a file in place of", "-o -");
    if (options->max_files && !switches)
        usage_error(argv[0], "--switch-max-files needs", "--switch-output");
    if (options->max_bytes && (switches || options->overwrites))
        usage_error(argv[0], "--max-size does not go with",
                    switches ? "--switch-output" : "--overwrite");
}
