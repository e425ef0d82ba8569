#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "cli/clock.h"
#include "cli/notes.h"
#include "cli/terminal.h"
#include "command.h"
#include "probe/list.h"
#include "probe/open.h"
#include "session/results.h"
#include "session/stream_reader.h"
#include "tally/config.h"

#define READ_EVERY_MS    200
#define MAX_SCRIPT_BYTES MIB

/* For the memory of a machine that is to be booted: a long key's entry, and the maps of stacks. */
#define ENTRY_BYTES 256
#define STACK_MAPS  4

static const char usage[] =
    "Usage: tally probe [OPTION...] -e SCRIPT|-f FILE [ARGUMENT...] TARGET\n"
    "       tally probe -l [PATTERN] [TARGET]\n"
    "Run a script in bpftrace's language at a guest's functions, from the hypervisor, until the\n"
    "VMs stop, exit(), Ctrl-C or --timeout. Then print its maps. For example:\n"
    "  tally probe -e 'kprobe:vfs_read { @[comm] = count(); }' -- ls\n"
    "The ready scripts are syscalls, latency FUNCTION, faults, shootdowns and tlb.\n"
    "\n" TARGET_HELP;

enum probe_option {
    TEXT,
    SCRIPT_FILE,
    LIST,
    VM,
    JSON,
    OUTPUT,
    MAP_ENTRIES,
    BUFFER,
    SYMFS
};

static const struct option_spec specs[] = {
    [TEXT] = {"e,script", "SCRIPT", "the script itself"},
    [SCRIPT_FILE] = {"f,file", "FILE",
                     "the script's file, - for standard input, or a ready script's name"},
    [LIST] = {"l,list", NULL, "list the points; with -v, tracepoints' fields too"},
    [VM] = {"vm", "NAME", "probe only this VM, until it stops"},
    [JSON] = {"j,json", NULL, "one JSON object a line, as bpftrace writes them"},
    [OUTPUT] = {"o,output", "FILE", "write to FILE rather than to standard output"},
    [MAP_ENTRIES] = {"map-entries", "N",
                     "the number of entries that each map can hold (default 16384)"},
    [BUFFER] = {"m,buffer", "SIZE", "the buffer for output that waits to be sent (default 4M)"},
    [SYMFS] = {"symfs", "DIR", "look under DIR for the programs and modules in stacks"},
};

struct probe_job {
    struct session session;
    struct kernels kernels;
    struct stream_reader buffer; /* only for its size */
    struct tally_probe_script_options options;
    const char *file, *path, *arguments[MAX_OPERANDS + 1];
    bool lists;
    FILE *out;
    struct tally_probe_script *script;
};

static bool take_option(void *settings, unsigned index, const char *value, struct text *cause)
{
    struct probe_job *job = settings;
    const char **texts[] = {[TEXT] = &job->options.text,
                            [SCRIPT_FILE] = &job->file,
                            [VM] = &job->session.choice.vm_name,
                            [OUTPUT] = &job->path,
                            [SYMFS] = &job->options.symfs};
    uint64_t entries;

    if (index <= LIST && (job->options.text || job->file || job->lists))
        return text_fail(cause, "give only one of -e, -f and -l");
    if (index == BUFFER)
        return stream_reader_set_buffer(&job->buffer, value, cause);
    if (index == MAP_ENTRIES) {
        if (!g_ascii_string_to_unsigned(value, 10, 1, TALLY_MAX_MAP_ENTRIES, &entries, NULL))
            return text_fail(cause, "expected a number from 1 to %u", TALLY_MAX_MAP_ENTRIES);
        job->options.map_entries = (unsigned)entries;
    }
    if (texts[index])
        *texts[index] = value;
    job->lists |= index == LIST;
    job->options.json |= index == JSON;
    return true;
}

/* A name that no file has may be a ready script's. */
static FILE *open_script(const char *name)
{
    g_autofree char *ready = g_strdup_printf("%s/probes/%s%s", tally_home() ?: ".", name,
                                             g_str_has_suffix(name, ".bt") ? "" : ".bt");
    bool is_ready = !strchr(name, '/') && !g_file_test(name, G_FILE_TEST_IS_REGULAR) &&
                    g_file_test(ready, G_FILE_TEST_EXISTS);

    return strcmp(name, "-") == 0 ? stdin : fopen(is_ready ? ready : name, "re");
}

static const char *read_script(const char *name)
{
    static char text[MAX_SCRIPT_BYTES + 2];
    FILE *file = open_script(name);
    size_t size = file ? fread(text, 1, MAX_SCRIPT_BYTES + 1, file) : 0;
    const char *fault = !file || ferror(file)     ? strerror(errno)
                        : size > MAX_SCRIPT_BYTES ? "a script may have 1 MiB"
                        : strlen(text) != size    ? "it is not text in UTF-8"
                                                  : NULL;

    if (file && file != stdin)
        fclose(file);
    if (fault)
        say("cannot read the script %s: %s", name, fault);
    return fault ? NULL : text;
}

/* After a message that begins with NAME:LINE:COLUMN, shows that line and marks the place. */
static void point_at_error(const struct probe_job *job, const char *message)
{
    size_t length = strlen(job->options.name);
    g_autofree char *valid = g_utf8_make_valid(job->options.text, -1);
    g_auto(GStrv) lines = g_strsplit(valid + (g_utf8_get_char(valid) == 0xfeff ? 3 : 0), "\n", -1);
    uint64_t line, column;
    char *rest, *text;

    if (strncmp(message, job->options.name, length) != 0 || message[length] != ':')
        return;
    line = g_ascii_strtoull(message + length + 1, &rest, 10);
    column = *rest == ':' ? g_ascii_strtoull(rest + 1, NULL, 10) : 0;
    if (!line || line > g_strv_length(lines) || !column || strlen(lines[line - 1]) > TEXT_CAPACITY)
        return;
    text = g_strdelimit(g_strchomp(lines[line - 1]), "\t", ' ');
    plain_show(stderr, "  ", text, strlen(text));
    if (*text)
        fprintf(stderr, "  %*s\n", (int)column, "^");
}

static void write_output(void *context, const char *text)
{
    struct probe_job *job = context;

    plain_finish(&job->session.output);
    fputs(text, job->out);
}

static void write_warning(void *context, const char *sentence)
{
    struct probe_job *job = context;

    fflush(job->out);
    say("warning: %s", sentence);
}

static bool open_script_on_target(struct probe_job *job)
{
    struct session *session = &job->session;
    unsigned count;

    job->script = probe_run_open(session, &job->kernels, &job->options);
    if (!session_check(session, job->script)) {
        point_at_error(job, tally_error());
        return false;
    }
    count = tally_probe_script_info(job->script)->point_count;
    if (session_caveat(session) && probe_run_needs_hardware(job->script))
        say_usual(session_brief_caveat(session), "note: %s", session_caveat(session));
    say_usual_notes();
    results_replace(job->out);
    if (!session_check(session, tally_probe_script_start(job->script)))
        return false;
    /* From this line on, no hit is missed. */
    if (verbosity != VERBOSITY_QUIET)
        fprintf(stderr, "Attaching %u probe%s...\n", count, plural(count));
    return results_flush(session, job->out);
}

static bool read_some(struct probe_job *job)
{
    return session_check(&job->session, tally_probe_script_read(job->script)) &&
           results_flush(&job->session, job->out);
}

static bool follow(struct probe_job *job)
{
    const struct tally_probe_script_info *info = tally_probe_script_info(job->script);
    struct session *session = &job->session;
    enum session_wake wake = SESSION_TIME;

    if (!info->has_exited && !session_start(session))
        return false;
    while (!info->has_exited &&
           (wake = session_wait(
                session, -1, info->waiting_bytes ? 0 : clock_ms() + READ_EVERY_MS)) == SESSION_TIME)
        if (!read_some(job))
            return false;
    if (wake == SESSION_FAILED || !session_check(session, probe_run_stop(job->script)))
        return false;
    /* An emulator's guests would slow the link down, for a result that nobody reads. */
    return wake == SESSION_STOPPED || !session_has_own_vms(session) || session_stop(session);
}

/* Another Ctrl-C leaves the lines that are still waiting, and with them END. */
static void finish(struct probe_job *job)
{
    const struct tally_probe_script_info *info = tally_probe_script_info(job->script);
    struct session *session = &job->session;

    if (terminal_stop_signal() && isatty(STDERR_FILENO))
        fputc('\n', stderr);
    terminal_forget_stop_signal();
    do {
        if (!read_some(job))
            return;
    } while (info->waiting_bytes && !terminal_stop_signal());
    if (info->waiting_bytes) {
        say("warning: %lu bytes of output were left on the target, and END has not run.",
            info->waiting_bytes);
        session->cut_short = STATUS_SIGNAL + terminal_stop_signal();
    }
    if (session_check(session, info->waiting_bytes ? probe_run_print_maps(job->script)
                                                   : tally_probe_script_finish(job->script)))
        results_flush(session, job->out);
    if (info->exit_status)
        session->status = info->exit_status;
}

static int run_script(struct probe_job *job)
{
    struct tally_probe_script_options *options = &job->options;
    struct text cause = {0};
    unsigned map_count;

    if (!probe_survey(&(struct script_source){options->name, options->text}, &map_count, &cause)) {
        say("%s", cause.chars);
        point_at_error(job, cause.chars);
        return STATUS_BAD_INPUT;
    }
    if (!(job->out = results_open(&job->session, job->path, stdout)))
        return STATUS_BAD_INPUT;
    options->buffer_bytes = job->buffer.options.buffer_bytes ?: TALLY_DEFAULT_STREAM_BYTES;
    options->context = job;
    job->session.measures = true;
    options->on_output = write_output;
    options->on_warning = write_warning;
    job->session.target.machine.buffer_bytes =
        options->buffer_bytes + (uint64_t)(options->map_entries ?: PROBE_DEFAULT_ENTRIES) *
                                    ENTRY_BYTES *
                                    (map_count + (strstr(options->text, "stack") ? STACK_MAPS : 0));
    if (session_open(&job->session) && open_script_on_target(job) && follow(job))
        finish(job);
    tally_probe_script_close(job->script);
    return session_close(&job->session);
}

/* With no other target, the first of the words that names a file is the configuration. */
static void take_configuration(struct target *target, const char **words)
{
    if (target->file || target->port || target_has_guest(target))
        return;
    while (*words && !g_file_test(*words, G_FILE_TEST_IS_REGULAR))
        words++;
    for (target->file = *words; *words; words++)
        words[0] = words[1];
}

static int probe_main(int argc, char **argv)
{
    static struct probe_job job;
    struct target_usage groups = {
        usage,
        MAX_OPERANDS - 1,
        {{"Probing", specs, ARRAY_SIZE(specs), take_option, &job}, kernels_options(&job.kernels)}};
    struct operands operands = target_parse(&job.session.target, argc, argv, &groups);
    const char **words = job.arguments;
    int status;

    memcpy(job.arguments, operands.words, operands.count * sizeof(*job.arguments));
    /* As with bpftrace, the file needs no option. */
    if (!job.lists && !job.options.text && !job.file && !(job.file = *words++))
        usage_error(argv[0], "expected a script after -e or -f, or else", "-l");
    take_configuration(&job.session.target, words);
    if (job.lists && words[0] && words[1])
        usage_error(argv[0], "unexpected argument", words[1]);
    job.options.arguments = words;
    if (job.file && !(job.options.text = read_script(job.file)))
        return STATUS_BAD_INPUT;
    job.options.name = job.file && strcmp(job.file, "-") != 0 ? job.file : "stdin";
    status = job.lists ? probe_list(&job.session, &job.kernels, words[0], job.options.json)
                       : run_script(&job);
    kernels_release(&job.kernels);
    return status;
}

const struct command probe_command = {
    "probe", "run a script at a guest's functions, as bpftrace does", probe_main};
