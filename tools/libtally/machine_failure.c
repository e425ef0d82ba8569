#include "machine_failure.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>

#include "tally/console.h"

#define LAB_BAD_USAGE 2 /* its exit status */
#define LAB_PREFIX    "lab: "
#define CONFIG_PREFIX "tally.conf:"
#define END_MS        2000 /* from the closing of its files to the emulator's end */

/* What QEMU, GLib, Bochs, C++ and the dynamic linker say then. */
static const char *const lacks_of_memory[] = {"cannot allocate",    "failed to allocate",
                                              "unable to allocate", "out of memory",
                                              "bad_alloc",          "failed to map segment"};

static void advise_memory(struct text *text, const struct machine *machine)
{
    if (machine->is_memory_chosen)
        text_add(text, "; raise --host-memory %luM, or leave it out",
                 machine->options.memory / MIB);
    else
        text_add(text, "; give --host-memory more than its default of %luM",
                 machine->options.memory / MIB);
}

bool machine_check_size(const struct machine *machine, const struct plan *plan)
{
    const struct config_vm *vm = plan->config.vms;
    uint64_t least = vm->memory + plan_file_bytes(plan);

    if (plan->origin)
        return true;
    if (plan_host_cores(plan) > machine->options.cores)
        return tally_fail(TALLY_ERROR_INVALID,
                          "--host-cores %u is too few: %s asks for core %u, and the first is 0",
                          machine->options.cores, plan_option(plan, VM_KEY_CORES).chars,
                          plan_host_cores(plan) - 1);
    return least < machine->options.memory ||
           tally_fail(TALLY_ERROR_INVALID,
                      "--host-memory %luM is too little for a guest with --memory %luM and %lu MiB "
                      "of files; without that option the machine gets %luM",
                      machine->options.memory / MIB, vm->memory / MIB,
                      ALIGN_UP(plan_file_bytes(plan), MIB) / MIB,
                      plan_host_memory(plan, machine->options.cores) / MIB);
}

/* Returns what follows "tally.conf:LINE: ", and names the option that the line was made from. */
static const char *cite_option(struct text *text, const struct plan *plan, const char *cause)
{
    const struct config_vm *vm = plan->config.vms;
    char *rest;
    unsigned long line = strtoul(cause + strlen(CONFIG_PREFIX), &rest, 10);

    rest += strspn(rest, ": ");
    /* Files share the kernel's line, and a message about one begins with its name on the disk. */
    for (unsigned key = VM_KEY_SECTION + 1; line && key < VM_KEY_COUNT; key++) {
        const char *name = config_vm_key_name(key);

        if (vm->line[key] == line && config_vm_has(vm, key) &&
            (!text->length || strncmp(rest, name, strlen(name)) == 0))
            text_fail(text, "%s: ", plan_option(plan, key).chars);
    }
    if (!line)
        text_add(text, "--set ");
    return rest;
}

struct text machine_explain_refusal(const struct machine *machine, const struct plan *plan,
                                    const char *line)
{
    struct text text = {0};
    const char *cause;
    enum tally_line_kind kind = tally_line_kind(line, &cause);
    bool cites_options, lacks_memory, lacks_core;

    if (kind != TALLY_LINE_ERROR && kind != TALLY_LINE_FATAL)
        return text;
    cause = strchr(cause, ' ') + 1;
    cites_options = !plan->origin && strncmp(cause, CONFIG_PREFIX, strlen(CONFIG_PREFIX)) == 0;
    lacks_memory = strstr(cause, "too little memory");
    lacks_core = strstr(cause, "there is no core");
    if (!cites_options && !lacks_memory && !lacks_core)
        return text;
    if (cites_options)
        cause = cite_option(&text, plan, cause);
    text_add(&text, "%s", cause);
    if (lacks_memory)
        advise_memory(&text, machine);
    if (lacks_core)
        text_add(&text, "; raise --host-cores %u, or leave it out", machine->options.cores);
    return text;
}

uint64_t machine_count_oom_kills(void)
{
    static const char key[] = "oom_kill ";
    FILE *file = fopen("/proc/vmstat", "re");
    char line[TEXT_CAPACITY];
    uint64_t count = 0;

    while (file && fgets(line, sizeof(line), file))
        if (strncmp(line, key, strlen(key)) == 0)
            count = strtoull(line + strlen(key), NULL, 10);
    if (file)
        fclose(file);
    return count;
}

/* Returns whether the emulator has said that memory ran out. */
static bool read_log(const struct machine *machine, struct text *labs_last_words)
{
    FILE *log = fopen(machine->log.chars, "re");
    char line[PAGE_BYTES];
    bool lacks_memory = false;

    while (log && fgets(line, sizeof(line), log)) {
        line[strcspn(line, "\n")] = '\0';
        for (size_t i = 0; i < ARRAY_SIZE(lacks_of_memory); i++)
            lacks_memory |= strcasestr(line, lacks_of_memory[i]) != NULL;
        if (strncmp(line, LAB_PREFIX, strlen(LAB_PREFIX)) == 0)
            text_fail(labs_last_words, "%s", line + strlen(LAB_PREFIX));
    }
    if (log)
        fclose(log);
    return lacks_memory;
}

/* Empty unless memory is the cause, or may be. */
static struct text blame_memory(const struct machine *machine, int status, bool has_said_so)
{
    struct text text = {0};

    if (status == PROCESS_SIGNAL_STATUS + SIGKILL)
        text_add(&text,
                 machine_count_oom_kills() > machine->oom_kills
                     ? "the emulator was killed, since this computer or container ran out of memory"
                     : "the emulator was killed by SIGKILL, perhaps for lack of memory");
    else if (has_said_so)
        text_add(&text, "the emulator ran out of memory");
    if (text.length)
        text_add(&text, "; its machine has %lu MiB, and a smaller %s makes that less",
                 machine->options.memory / MIB,
                 machine->is_memory_chosen ? "--host-memory"
                                           : "--memory, or `memory` in a FILE.conf,");
    return text;
}

struct text machine_explain_end(const struct machine *machine)
{
    int status = machine->emulator ? process_await_end(machine->emulator, END_MS) : 0;
    struct text text =
        blame_memory(machine, status, status && read_log(machine, &(struct text){0}));

    if (!text.length)
        text_add(&text, "the machine was reset, or its emulator ended");
    return text;
}

bool machine_explain_no_start(const struct machine *machine)
{
    const char *name = machine_names[machine->options.kind];
    int status = process_await_end(machine->emulator, 0);
    struct text words = {0}, cause = blame_memory(machine, status, read_log(machine, &words));

    if (status == LAB_BAD_USAGE && strstr(words.chars, "MiB of memory"))
        return tally_fail(TALLY_ERROR_UNSUPPORTED, "%s: %s",
                          machine->is_memory_chosen
                              ? "--host-memory"
                              : "the guests' --memory or `memory` is too much",
                          words.chars);
    if (status == LAB_BAD_USAGE)
        return tally_fail(TALLY_ERROR_UNSUPPORTED, "%s cannot be started in this way%s%s", name,
                          words.length ? ": " : "", words.chars);
    return tally_fail(TALLY_ERROR_LAB, "%s did not start%s%s", name, cause.length ? ": " : "",
                      cause.chars);
}
