#include "program.h"

#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "handover.h"
#include "path.h"

#define BASE_MEMORY (256 * MIB)
/* The archive, the files unpacked from it, and the rule that they fill at most half of the rest. */
#define MEMORY_PER_FILE_BYTE 4

/* These prepare for tracing in the guest, list its slabs or test it, slowly on an emulator. */
#define SKIPPED_INITCALLS                                                                          \
    "ftrace_check_for_weak_functions,trace_eval_init,tracer_init_tracefs,btf_module_init,"         \
    "slab_sysfs_init,crypto_kdf108_init"

/* Only a panic is loud enough for the console. The crypto self-tests are slow too. */
#define KERNEL_OPTIONS                                                                             \
    "console=ttyS0 loglevel=1 panic=-1 nokaslr norandmaps nohpet cryptomgr.notests "               \
    "initcall_blacklist=" SKIPPED_INITCALLS " rdinit=/" HANDOVER_INIT

/* With one vCPU, Linux takes its time to remove LOCK prefixes, which cost nothing in the model. */
#define MODEL_OPTIONS "noreplace-smp "

/* What a guest on another computer gets without being asked for: nothing that could be a secret. */
static const char *const harmless_variables[] = {
    "PATH=*", "HOME=*", "LD_LIBRARY_PATH=*", "PWD=*", "USER=*", "LOGNAME=*", "SHELL=*",
    "TERM=*", "LANG=*", "LANGUAGE=*",        "LC_*",  "TZ=*"};

/* The link's key is for no guest, unless it is named. */
#define KEY_VARIABLE "TALLY_KEY=*"

FILE *program_ask(const struct program *program, const char *tool, const char *first,
                  const char *second, int errors)
{
    struct path answer = path_join(program->scratch.path, "answer");
    const char *arguments[] = {"/bin/sh", "-c",  "\"$@\" >\"$0\"", answer.chars,
                               tool,      first, second,           NULL};
    struct process_spec spec = {.arguments = arguments, .input = PROCESS_NO_FILE, .output = errors};
    FILE *file;
    int status;

    if (!process_run(&spec, &status))
        return NULL;
    file = fopen(answer.chars, "re");
    if (!file)
        error_from_errno("read a temporary file");
    return file;
}

static bool fetch_kernel(struct program *program, const char *home)
{
    struct path lab = path_join(home, "lab/lab");
    FILE *answer = program_ask(program, lab.chars, "fetch", "kernel-cloud", STDERR_FILENO);
    bool found = answer && fgets(program->kernel, sizeof(program->kernel), answer);

    if (!answer)
        return false;
    fclose(answer);
    program->kernel[strcspn(program->kernel, "\n")] = '\0';
    return found || tally_fail(TALLY_ERROR_LAB,
                               "the lab could not fetch Debian's kernel; --kernel names another");
}

static bool list_command(struct string_list *list, const char *path, const char *const *arguments)
{
    char here[PATH_MAX];
    bool listed = getcwd(here, sizeof(here))
                      ? string_list_add(list, "%s", here) && string_list_add(list, "%s", path)
                      : error_from_errno("find the current folder");

    while (listed && *arguments)
        listed = string_list_add(list, "%s", *arguments++);
    return listed;
}

/* Both are NAME or NAME=VALUE. */
static bool have_same_name(const char *one, const char *other)
{
    size_t length = strcspn(one, "=");

    return length == strcspn(other, "=") && strncmp(one, other, length) == 0;
}

static bool is_inherited(const char *variable, const struct tally_config_options *options)
{
    bool inherited = !options->is_remote && fnmatch(KEY_VARIABLE, variable, 0) != 0;

    for (size_t i = 0; i < ARRAY_SIZE(harmless_variables); i++)
        inherited |= fnmatch(harmless_variables[i], variable, 0) == 0;
    for (const char *const *given = options->environment; given && *given; given++)
        inherited &= !have_same_name(*given, variable);
    return inherited;
}

static bool list_environment(struct program *program, const struct tally_config_options *options)
{
    struct string_list *list = &program->environment;

    for (char **variable = environ; variable && *variable; variable++)
        if (is_inherited(*variable, options) && !string_list_add(list, "%s", *variable))
            return false;
    for (const char *const *given = options->environment; given && *given; given++) {
        const char *equals = strchr(*given, '='), *value = equals ? equals + 1 : getenv(*given);
        bool is_last = true;

        if (!**given || equals == *given)
            return tally_fail(TALLY_ERROR_INVALID, "--env %s: expected NAME or NAME=VALUE", *given);
        if (!value)
            return tally_fail(TALLY_ERROR_NOT_FOUND, "--env %s: no such variable is set", *given);
        for (const char *const *later = given + 1; *later; later++)
            is_last &= !have_same_name(*given, *later);
        if (is_last && !string_list_add(list, "%.*s=%s", (int)strcspn(*given, "="), *given, value))
            return false;
    }
    return true;
}

bool program_build(struct program *program, const struct tally_config_options *options,
                   struct plan_guest *guest)
{
    const char *home = tally_home();
    struct path init = path_join(home ?: "", "tally-init");

    if (!home || (access(init.chars, X_OK) && !error_from_errno("find tally-init beside tally")))
        return false;
    if (!scratch_create(&program->scratch) || !program_gather(program, options) ||
        !list_command(&program->command, program->path, options->program) ||
        (options->second_program &&
         !list_command(&program->second_command, program->second_path, options->second_program)) ||
        !list_environment(program, options) || (!guest->kernel && !fetch_kernel(program, home)))
        return false;
    snprintf(program->initrd, sizeof(program->initrd), "%s/initrd.img", program->scratch.path);
    program->marks_region = !options->own_regions;
    program->is_remote = options->is_remote;
    program->counts_from_marker = options->counts_from_marker;
    program->warmups = options->warmups;
    guest->initrd = program->initrd;
    if (!guest->kernel)
        guest->kernel = program->kernel;
    if (!guest->memory)
        guest->memory =
            ALIGN_UP(BASE_MEMORY + MEMORY_PER_FILE_BYTE * program->file_bytes, LARGE_PAGE_BYTES);
    return program_write_initrd(program, init.chars, guest->kernel);
}

bool program_join_plan(struct program *program, struct plan *plan)
{
    struct config_vm *vm = plan->config.vms;

    if (asprintf(&program->command_line,
                 MODEL_OPTIONS KERNEL_OPTIONS " " HANDOVER_BAUD "=%u " HANDOVER_WARMUPS "=%u%s%s%s",
                 plan->config.baud, program->warmups,
                 program->marks_region ? " " HANDOVER_MARKS "=1" : "", *vm->append ? " " : "",
                 vm->append) < 0) {
        program->command_line = NULL;
        return error_from_errno("allocate memory");
    }
    vm->append = program->command_line + strlen(MODEL_OPTIONS);
    if (program->counts_from_marker &&
        !config_override_vm(vm, "count_from", (char[]){"marker"}, &(struct text){0}))
        return false;
    return config_override_vm(vm, "host_files", (char[]){"on"}, &(struct text){0});
}

void program_suit_model(const struct program *program, struct plan *plan)
{
    plan->config.vms->append = program->command_line;
}

void program_release(struct program *program)
{
    scratch_remove(&program->scratch);
    string_list_release(&program->files);
    string_list_release(&program->command);
    string_list_release(&program->second_command);
    string_list_release(&program->environment);
    string_list_release(&program->prefetch);
    string_list_release(&program->writable);
    string_list_release(&program->visible);
    free(program->command_line);
}
