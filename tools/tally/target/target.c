#include "target.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "cli/home.h"
#include "cli/notes.h"
#include "cli/plain.h"
#include "cli/say.h"
#include "cli/terminal.h"
#include "core/lib/config_value.h"
#include "linux/panic_watch.h"
#include "symbols/binary.h"
#include "symbols/symbols.h"

#define SHOWN_LOG_BYTES 2048L
#define MAX_WARMUPS     10000

enum guest_option {
    KERNEL,
    INITRD,
    MODULE,
    APPEND,
    DISK,
    MEMORY,
    VCPUS,
    SET,
    WITH, /* this and the rest are only for a PROGRAM */
    WRITABLE,
    ENVIRONMENT,
    WARMUP
};

static const struct option_spec guest_specs[] = {
    [KERNEL] = {"kernel", "FILE",
                "run one VM, named guest: a bzImage, UKI, Multiboot or PVH kernel"},
    [INITRD] = {"initrd", "FILE", "the VM's initial RAM disk; " MAY_BE_REPEATED},
    [MODULE] = {"module", "FILE", "a Multiboot module, or 'FILE STRING'; " MAY_BE_REPEATED},
    [APPEND] = {"append", "TEXT", "the kernel's command line; Linux needs console=ttyS0"},
    [DISK] = {"disk", "FILE", "a disk image; writes never reach the file; " MAY_BE_REPEATED},
    [MEMORY] = {"memory", "SIZE", "the VM's memory (default 256M)"},
    [VCPUS] = {"vcpus", "N", "the VM's vCPUs, on cores 0 to N-1 (default 1)"},
    [SET] = {"set", "KEY=VALUE",
             "set a key of tally.conf, such as on_halt; NAME.KEY is for one VM"},
    [WITH] = {"with", "PATH",
              "load this file, folder or program before PROGRAM runs; " MAY_BE_REPEATED},
    [WRITABLE] = {"writable", "PATH",
                  "let PROGRAM's writes under PATH reach this computer; " MAY_BE_REPEATED},
    [ENVIRONMENT] = {"env", "NAME[=VALUE]",
                     "pass this environment variable to PROGRAM, also with --port"},
    [WARMUP] = {"warmup", "N", "first run PROGRAM N times uncounted, all in one boot"},
};

enum machine_option {
    MACHINE,
    HOST_CORES,
    HOST_MEMORY,
    DETERMINISTIC,
    TIMEOUT,
    VERBOSE
};

static const struct option_spec machine_specs[] = {
    [MACHINE] = {"machine", "NAME",
                 "auto (default), kvm, qemu-amd, bochs-intel, bochs-amd, kvm-intel or kvm-amd"},
    [HOST_CORES] =
        {"host-cores", "N",
         "the machine's cores (default: enough for the VMs, plus one on qemu-amd and kvm)"},
    [HOST_MEMORY] = {"host-memory", "SIZE", "the machine's memory (default: enough for the VMs)"},
    [DETERMINISTIC] = {"deterministic", NULL,
                       "use one emulated core, and one TSC tick per instruction"},
    [TIMEOUT] = {"timeout", "SECONDS",
                 "end after this long, stopping any guests that tally booted"},
    [VERBOSE] = {"verbose", NULL, "as -v, and show the emulator's own messages at the end"},
};

enum link_option {
    PORT,
    BAUD,
    KEY,
    LISTEN
};

static const struct option_spec link_specs[] = {
    [PORT] = {"port", "PORT",
              "a running machine: TTY, udp:HOST[:PORT], tcp:HOST:PORT, unix:PATH or exec:COMMAND"},
    [BAUD] = {"baud", "RATE", "the baud rate of a TTY (default 115200)"},
    [KEY] = {"key", "FILE", "the key for a udp: port (default $TALLY_KEY)"},
    [LISTEN] = {"listen", "unix:PATH", "let other tally commands share the line meanwhile"},
};

static bool add_word(struct word_list *list, const char *word, struct text *cause)
{
    if (list->count == MAX_WORDS)
        return text_fail(cause, "the limit is %u of these", MAX_WORDS);
    list->words[list->count++] = word;
    return true;
}

static bool take_program_option(struct target *target, unsigned index, const char *value,
                                struct text *cause)
{
    target->program_option = guest_specs[index].name;
    if (index == WARMUP)
        return config_read_number(value, 0, MAX_WARMUPS, &target->guest.warmups, cause);
    return add_word(index == WITH       ? &target->extras
                    : index == WRITABLE ? &target->writable
                                        : &target->environment,
                    value, cause);
}

static bool add_override(struct target *target, const char *setting, struct text *cause)
{
    g_autofree char *key = g_ascii_strdown(setting, (gssize)strcspn(setting, " ="));
    bool names_kernel = strcmp(key, "kernel") == 0 || g_str_has_suffix(key, ".kernel");

    if (!strchr(setting, '='))
        return text_fail(cause, "expected KEY=VALUE");
    for (unsigned i = 0; names_kernel && i < target->override_count; i++)
        if (strncasecmp(target->overrides[i], setting, strlen(key) + 1) == 0)
            return text_fail(cause, "it may be given only once, and is already %s",
                             target->overrides[i]);
    if (target->override_count == MAX_OVERRIDES)
        return text_fail(cause, "the limit is %u settings", MAX_OVERRIDES);
    target->overrides[target->override_count++] = setting;
    return true;
}

static bool add_file(struct target *target, unsigned index, const char *value, struct text *cause)
{
    g_autofree char *setting = g_strconcat(guest_specs[index].name, "=", value, NULL);

    return add_word(&target->files, g_intern_string(setting), cause);
}

static bool take_guest_option(void *settings, unsigned index, const char *value, struct text *cause)
{
    struct target *target = settings;
    struct tally_config_options *guest = &target->guest;
    const char **strings[] = {
        [KERNEL] = &guest->kernel,
        [INITRD] = &guest->initrd,
        [APPEND] = &guest->append,
        [DISK] = &guest->disk,
    };

    if (index >= WITH)
        return take_program_option(target, index, value, cause);
    if (index == SET) {
        return add_override(target, value, cause);
    }
    target->guest_option = guest_specs[index].name;
    if (index == MEMORY)
        return config_read_memory(value, &guest->memory, cause);
    if (index == VCPUS)
        return config_read_number(value, 1, MAX_VM_VCPUS, &guest->vcpus, cause);
    if (index == MODULE ||
        ((index == INITRD || index == DISK) && (*strings[index] || target->files.count)))
        return add_file(target, index, value, cause);
    *strings[index] = value;
    return true;
}

static bool take_machine_option(void *settings, unsigned index, const char *value,
                                struct text *cause)
{
    struct target *target = settings;
    struct tally_emulator_options *options = &target->machine;

    if (index != TIMEOUT && index != VERBOSE)
        target->boot_option = machine_specs[index].name;
    switch (index) {
    case MACHINE:
        options->machine = tally_find_machine(value);
        return options->machine || text_fail(cause, "%s", tally_error());
    case HOST_CORES:
        return config_read_number(value, 1, MAX_CORES, &options->cores, cause);
    case HOST_MEMORY:
        return config_read_memory(value, &options->memory, cause);
    case TIMEOUT:
        return options_read_seconds(value, &target->timeout_ms, cause);
    case DETERMINISTIC:
        options->deterministic = true;
        return true;
    default:
        target->verbose = true;
        verbosity = VERBOSITY_FULL;
        return true;
    }
}

static bool take_link_option(void *settings, unsigned index, const char *value, struct text *cause)
{
    struct target *target = settings;

    if (index == BAUD)
        return config_read_baud(value, &target->baud, cause);
    *(index == PORT ? &target->port : index == KEY ? &target->key : &target->listen) = value;
    return true;
}

struct option_group target_guest_options(struct target *target)
{
    return (struct option_group){"Guests", guest_specs, ARRAY_SIZE(guest_specs), take_guest_option,
                                 target};
}

struct option_group target_options_without_program(struct target *target)
{
    struct option_group group = target_guest_options(target);

    group.count = WITH;
    return group;
}

static bool names_configuration(const char *word)
{
    const char *suffix = strrchr(word, '.');

    return suffix && strcasecmp(suffix, ".conf") == 0;
}

/*
 * perf takes a program without a -- before it. A configuration may have any name and mode, so a
 * file that is here counts as a program only if it begins like one.
 */
static bool names_program(const char *word)
{
    g_autofree char *found = g_find_program_in_path(word);
    char start[sizeof("#!")] = "";
    FILE *file;

    if (names_configuration(word))
        return false;
    if (!g_file_test(word, G_FILE_TEST_IS_REGULAR))
        return found || access(word, F_OK);
    if (binary_is_elf(word) || !found || !(file = fopen(word, "re")))
        return found;
    (void)!fgets(start, sizeof(start), file);
    fclose(file);
    return strcmp(start, "#!") == 0;
}

static void check_operands(const char *command, const struct operands *operands)
{
    bool lacks_dashes = operands->program && strcmp(operands->program[-1], "--") != 0;
    g_autofree char *found = lacks_dashes ? g_find_program_in_path(*operands->program) : NULL;

    if (operands->count && binary_is_elf(operands->words[0]))
        usage_error(command, "expected FILE.conf, --kernel FILE or a PROGRAM that can be run, not",
                    operands->words[0]);
    if (lacks_dashes && !found)
        usage_error(command, "there is no configuration or program", *operands->program);
}

struct operands target_parse(struct target *target, int argc, char **argv,
                             const struct target_usage *usage)
{
    struct option_group groups[MAX_OWN_GROUPS + 4];
    struct operands operands;
    unsigned count = 0;

    for (; count < MAX_OWN_GROUPS && usage->groups[count].count; count++)
        groups[count] = usage->groups[count];
    groups[count++] = target_guest_options(target);
    groups[count++] = (struct option_group){"Machine", machine_specs, ARRAY_SIZE(machine_specs),
                                            take_machine_option, target};
    groups[count++] =
        (struct option_group){"Link", link_specs, ARRAY_SIZE(link_specs), take_link_option, target};
    groups[count++] = verbosity_options();
    (void)argc;
    operands = options_split_by_habits(
        argv, usage->text, groups, count,
        &(struct option_habits){usage->most_words ? NULL : names_program, target->respell});
    if (!usage->most_words)
        check_operands(argv[0], &operands);
    if (operands.count > usage->most_words + 1)
        usage_error(argv[0], "unexpected argument", operands.words[usage->most_words + 1]);
    /* FILE.conf may also come before the subcommand's own words. */
    for (unsigned i = 1; i < operands.count && names_configuration(operands.words[i - 1]); i++) {
        const char *file = operands.words[i - 1];

        operands.words[i - 1] = operands.words[i];
        operands.words[i] = file;
    }
    if (operands.count > usage->most_words ||
        (operands.count && names_configuration(operands.words[operands.count - 1])))
        target->file = operands.words[--operands.count];
    if (target->arguments && (operands.program || target->file))
        usage_error(argv[0], "--compare takes two commands, each in quotation marks, but not",
                    target->file ?: operands.program[0]);
    target->arguments = target->arguments ?: operands.program;
    target->has_dashes = operands.program && strcmp(operands.program[-1], "--") == 0;
    if (!target->port && !target->file && !target->arguments && !target->guest.kernel)
        target->port = getenv("TALLY_PORT");
    if (target->port && !*target->port)
        target->port = NULL;
    return operands;
}

static bool conflict_error(const char *one, const char *dashes, const char *other)
{
    return tally_fail(TALLY_ERROR_INVALID, "give either %s or %s%s, not both", one, dashes, other);
}

bool target_check_port(const struct target *target)
{
    if (target->file)
        return conflict_error("--port", "", target->file);
    if (!target_has_guest(target) && target->override_count)
        return tally_fail(TALLY_ERROR_INVALID,
                          "--set is for a machine to boot, but the one at %s is already running",
                          target->port);
    if (!target_has_guest(target) && (target->guest_option || target->program_option))
        return tally_fail(TALLY_ERROR_INVALID,
                          "--%s is for a machine to boot, but the one at %s is already running; "
                          "with --kernel or -- PROGRAM it would describe a new VM there",
                          target->guest_option ?: target->program_option, target->port);
    return !target->boot_option ||
           tally_fail(TALLY_ERROR_INVALID,
                      "--%s is for a machine to boot, but the one at %s is already running",
                      target->boot_option, target->port);
}

static bool check_boot_options(const struct target *target)
{
    if (target->file && target->guest_option)
        return conflict_error(target->file, "--", target->guest_option);
    if (target->arguments && (target->file || target->guest.initrd))
        return conflict_error(target->file ? target->file : "--initrd", "", "a PROGRAM");
    if (!target->file && !target->guest.kernel && !target->arguments)
        return tally_fail(TALLY_ERROR_INVALID,
                          "give a FILE.conf or a --kernel, -- PROGRAM, or a --port");
    if (target->program_option && !target->arguments)
        return tally_fail(TALLY_ERROR_INVALID, "--%s needs -- PROGRAM", target->program_option);
    if (target->key && !target->port)
        return tally_fail(
            TALLY_ERROR_INVALID,
            "--key is for a --port; a machine that is booted here gets a key of its own");
    return !target->baud || target->port ||
           tally_fail(TALLY_ERROR_INVALID, "--baud is for a --port; try --set baud=RATE");
}

bool target_load(struct target *target)
{
    struct tally_config_options *guest = &target->guest;

    guest->size = sizeof(*guest);
    guest->file = target->file;
    guest->settings = target->overrides;
    guest->program = (const char *const *)target->arguments;
    guest->files = target->files.words;
    guest->program_files = target->extras.words;
    guest->writable = target->writable.words;
    guest->environment = target->environment.words;
    guest->is_remote = target->port;
    return check_boot_options(target) && (target->config = tally_config_open(guest)) &&
           panic_watch_add(target->config);
}

bool target_is_attended(const struct target *target)
{
    return target->listen || (isatty(STDIN_FILENO) && !terminal_is_in_background());
}

void target_explain_halt(void)
{
    say("no VM can go on, since the guest has halted for good; if that is how it ends, use on_halt "
        "= finish (--set on_halt=finish)");
}

static void say_note(void *context, const char *note)
{
    g_autofree char *brief = g_strndup(note, strcspn(note, ","));

    (void)context;
    /* Each has its reason after a comma. */
    say_usual(brief, "%s", note);
}

bool target_set_up(struct target *target, struct tally_options options)
{
    target->machine.size = sizeof(target->machine);
    target->machine.on_note = say_note;
    options.listen = target->listen;
    return target_load(target) &&
           (target->emulator = tally_emulator_open(target->config, &target->machine, &options));
}

static void show_log(const char *path, bool whole)
{
    FILE *log = path ? fopen(path, "re") : NULL;
    char *line = NULL;
    size_t capacity = 0;
    ssize_t length;

    if (!log)
        return;
    if (!whole)
        fseek(log, -SHOWN_LOG_BYTES, SEEK_END); /* which a shorter one refuses */
    while ((length = getline(&line, &capacity, log)) > 0)
        plain_show(stderr, "  emulator: ", line, (size_t)length);
    free(line);
    fclose(log);
}

void target_close(struct target *target, bool machine_failed)
{
    if (target->emulator && (machine_failed || target->verbose)) {
        say_usual_notes();
        tally_emulator_stop(target->emulator);
        show_log(tally_emulator_info(target->emulator)->log, target->verbose);
    }
    tally_emulator_close(g_steal_pointer(&target->emulator));
    tally_config_close(g_steal_pointer(&target->config));
}

void target_show_backtrace(const char *line)
{
    fflush(stdout);
    if (!symbols_print_backtrace(stderr, home_symbols(), line))
        say_error();
}
