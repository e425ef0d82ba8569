#include <glib.h>
#include <stdlib.h>
#include <string.h>

#include "cli/progress.h"
#include "cli/terminal.h"
#include "command.h"
#include "core/lib/config_value.h"
#include "debug/dump.h"
#include "linux/panic_watch.h"
#include "session/code_names.h"

static const char usage[] =
    "Usage: tally vm [list [NAME]] [OPTION...] TARGET\n"
    "       tally vm start|restart [--fresh] NAME|--all [OPTION...] TARGET\n"
    "       tally vm stop|pause|resume|regs|screen|nmi NAME|--all [OPTION...] TARGET\n"
    "       tally vm create NAME --kernel FILE|--from NAME [OPTION...] --port PORT\n"
    "       tally vm destroy NAME [OPTION...] TARGET\n"
    "       tally vm dump NAME -o FILE [OPTION...] TARGET\n"
    "Do what the console's command of that name does, and wait until it has taken effect.\n"
    "On a running machine, `create` makes and starts a VM from --cores and the guests' options, "
    "and\n"
    "`restart` takes any of them as replacements; --set then takes a key of [vm], such as "
    "network.\n"
    "A file that the machine has already is not sent again. `destroy` stops a VM and removes it.\n"
    "`screen` shows the text that a guest has written to the VGA's buffer.\n"
    "`dump` writes a VM's memory and registers as an ELF core, for gdb, crash or drgn.\n"
    "\n" TARGET_HELP;

enum vm_option {
    ALL,
    FRESH,
    FROM,
    CORES,
    OUTPUT,
    ARCH,
    VM_OPTION_COUNT
};

static const struct option_spec specs[VM_OPTION_COUNT] = {
    [ALL] = {"all", NULL, "act on every VM to which the action applies"},
    [FRESH] = {"fresh", NULL, "discard what the VM has written to its disk"},
    [FROM] = {"from", "NAME", "begin with the files and settings of this VM in tally.conf"},
    [CORES] = {"cores", "LIST", "a core for each vCPU, such as 0-3,8 (default: the least used)"},
    [OUTPUT] = {"o,output", "FILE", "the core file that `dump` writes"},
    [ARCH] = {"arch", "NAME",
              "the core file's architecture: i386 or x86-64 (default: the guest's)"},
};

struct settings {
    bool given[VM_OPTION_COUNT];
    bool describes_vm; /* by any of what follows */
    struct tally_vm_options vm;
    unsigned cores[MAX_VM_VCPUS];
    const char *keys[1 + MAX_WORDS + MAX_OVERRIDES + 1]; /* the first is for the panic watch */
    struct kernels kernels;
    const char *core_path;
    enum arch arch;
};

static bool take_option(void *context, unsigned index, const char *value, struct text *cause)
{
    struct settings *settings = context;
    struct config_vm list = {0};

    settings->given[index] = true;
    settings->describes_vm |= index == FROM || index == CORES;
    if (index == FROM)
        settings->vm.like = value;
    if (index == OUTPUT)
        settings->core_path = value;
    if (index == ARCH)
        return arch_read(value, &settings->arch, cause);
    if (index != CORES)
        return true;
    if (!config_read_cores(value, &list, cause))
        return false;
    for (unsigned i = 0; i < list.vcpu_count; i++)
        settings->cores[i] = list.cores[i];
    settings->vm.cores = settings->cores;
    settings->vm.vcpu_count = list.vcpu_count;
    return true;
}

/* Where the TARGET needs none of the guests' options, they describe the VM instead. */
static bool take_guest_options(struct settings *settings, struct target *target)
{
    struct tally_vm_options *vm = &settings->vm;
    struct tally_config_options guest = target->guest;
    const char *port = getenv("TALLY_PORT");

    if (!target->port && !target->file && !target->arguments && port && *port &&
        !target->machine.machine)
        target->port = port;
    if (!target->port && !target->file)
        return true;
    if (guest.vcpus && vm->cores && guest.vcpus != vm->vcpu_count)
        return tally_fail(TALLY_ERROR_INVALID, "--vcpus %u needs as many --cores, not %u",
                          guest.vcpus, vm->vcpu_count);
    vm->kernel = guest.kernel;
    vm->initrd = guest.initrd;
    vm->disk = guest.disk;
    vm->append = guest.append;
    vm->memory = guest.memory;
    vm->vcpu_count = vm->vcpu_count ?: guest.vcpus;
    settings->describes_vm |= target->guest_option != NULL;
    target->guest = (struct tally_config_options){0};
    target->guest_option = NULL;
    memcpy(settings->keys + 1, target->files.words, sizeof(target->files.words));
    if (target->port) {
        memcpy(settings->keys + 1 + target->files.count, target->overrides,
               sizeof(target->overrides));
        settings->describes_vm |= target->override_count;
        target->overrides[target->override_count = 0] = NULL;
    }
    target->files = (struct word_list){0};
    return true;
}

/* The hypervisor first says whether another tool needs the VM, so that it is not stopped in vain.
 */
static bool stop_and_destroy(struct tally *tally, const char *name)
{
    if (tally_vm_destroy(tally, name))
        return true;
    if (tally_error_code() != TALLY_ERROR_STATE ||
        (!tally_vm_stop(tally, name) && tally_error_code() != TALLY_ERROR_STATE))
        return false;
    return tally_wait_for_vm(tally, name, TARGET_STOP_SECONDS * 1000) &&
           tally_vm_destroy(tally, name);
}

/* The one with no function is `create`. */
static const struct action {
    const char *word, *form;
    uint64_t options;
    bool (*call)(struct tally *tally, const char *name);
    bool (*start)(struct tally *tally, const char *name, unsigned flags);
} actions[] = {
    {"list", "[NAME]", BIT(ALL), tally_vm_list, NULL},
    {"start", "[--fresh] NAME|--all", BIT(ALL) | BIT(FRESH), NULL, tally_vm_start},
    {"restart", "[--fresh] NAME|--all", BIT(ALL) | BIT(FRESH) | BIT(FROM) | BIT(CORES), NULL,
     tally_vm_restart},
    {"stop", "NAME|--all", BIT(ALL), tally_vm_stop, NULL},
    {"pause", "NAME|--all", BIT(ALL), tally_vm_pause, NULL},
    {"resume", "NAME|--all", BIT(ALL), tally_vm_resume, NULL},
    {"regs", "NAME|--all", BIT(ALL), tally_vm_show_registers, NULL},
    {"screen", "NAME|--all", BIT(ALL), tally_vm_show_screen, NULL},
    {"nmi", "NAME|--all", BIT(ALL), tally_vm_send_nmi, NULL},
    {"create", "NAME --kernel FILE|--from NAME [OPTION...]", BIT(FROM) | BIT(CORES), NULL, NULL},
    {"destroy", "NAME", 0, stop_and_destroy, NULL},
};

/* A configuration has the kernel unpacked. If it cannot be made, the VM's definition will say why.
 */
static struct text watch_of(const char *kernel)
{
    struct tally_config *config = tally_config_open(&(struct tally_config_options){
        sizeof(struct tally_config_options), .kernel = kernel, .memory = MAX_VM_MEMORY});
    struct text watch = panic_watch_of(config ? tally_config_vm(config, 0)->kernel : kernel);

    tally_config_close(config);
    return watch;
}

static bool define_and_start(struct session *session, const char *name, struct settings *settings,
                             bool replaces)
{
    struct tally_vm_options vm = settings->vm;
    struct progress progress = {.deadline = session->timeout_at};
    struct text watch = vm.kernel ? watch_of(vm.kernel) : (struct text){0};
    g_autofree char *watch_key = g_strconcat("panic_watch=", watch.chars, NULL);
    bool worked;

    if (!name)
        return tally_fail(TALLY_ERROR_INVALID, "replacements are for one VM, not for --all");
    settings->keys[0] = watch_key;
    vm.settings = settings->keys + !watch.length;
    vm.size = sizeof(vm);
    vm.flags = TALLY_VM_START | (settings->given[FRESH] ? TALLY_VM_FRESH_DISK : 0);
    vm.on_progress = progress_show;
    vm.context = &progress;
    worked = (replaces ? tally_vm_replace : tally_vm_create)(session->tally, name, &vm);
    progress_end(&progress);
    return worked;
}

/* A mistake gets the words that the console has for it. */
static bool act(struct session *session, const struct operands *operands, struct settings *settings)
{
    const char *name = operands->count > 1 ? operands->words[1] : NULL;
    const struct action *action = actions;
    bool fits;

    while (operands->count && strcasecmp(operands->words[0], action->word) != 0)
        if (++action == actions + ARRAY_SIZE(actions))
            return tally_fail(TALLY_ERROR_INVALID, "unknown command; `help` lists them");
    fits = name ? !settings->given[ALL] : settings->given[ALL] || action == actions;
    for (unsigned i = 0; i < VM_OPTION_COUNT; i++)
        fits &= !settings->given[i] || action->options & BIT(i);
    if (!fits)
        return tally_fail(TALLY_ERROR_INVALID, "usage: vm %s %s", action->word, action->form);
    if (action->call)
        return action->call(session->tally, name);
    if (!action->start || settings->describes_vm)
        return define_and_start(session, name, settings, action->start);
    return action->start(session->tally, name, settings->given[FRESH] ? TALLY_VM_FRESH_DISK : 0);
}

/* Adds "TITLE NAME..." for each address that follows a `mark` in the line, if any has a name. */
static void add_names(GString *out, const struct code_names *names, const char *line,
                      const char *mark, const char *title)
{
    g_autoptr(GString) list = g_string_new("");
    const char *vcpu = strstr(line, ": vCPU "), *body = vcpu ? strstr(vcpu + 1, ": ") : NULL;
    bool has_any = false;

    for (const char *at = body; at && (at = strstr(at, mark));) {
        struct text name = code_name(names, strtoull(at += strlen(mark), NULL, 16));

        g_string_append_printf(list, " %s", name.length ? name.chars : "?");
        has_any |= name.length;
    }
    if (has_any)
        g_string_append_printf(out, "%.*s: %s%s\n", (int)(body - line), line, title, list->str);
}

/* They get lines of their own, behind all that the console has. */
static void show_names(struct session *session, struct kernels *kernels, const char *registers)
{
    g_auto(GStrv) lines = g_strsplit(registers, "\n", -1);
    g_autoptr(GString) out = g_string_new("");

    kernels->skips_initrds = true;
    for (unsigned vm = 0; vm < session->info->vm_count; vm++) {
        g_autofree char *start = g_strdup_printf("vm %s: vCPU ", session->info->vms[vm].name);
        const char *own = strstr(registers, start);
        struct code_names names = {0};

        if (!own)
            continue;
        code_names_open(&names, kernels_find(kernels, session, vm), own);
        if (names.why_not.length)
            say("the addresses of vm %s have no names: %s", session->info->vms[vm].name,
                names.why_not.chars);
        for (char **line = lines; *line; line++)
            if (strstr(*line, start)) {
                add_names(out, &names, *line, " rip=", "in");
                add_names(out, &names, *line, "@", "exited in");
            }
        code_names_close(&names);
    }
    plain_write(&(struct plain){.file = stdout}, out->str, out->len);
    kernels_release(kernels);
}

/* Starting and stopping print nothing at once, so their outcome is shown here. */
static void carry_out(struct session *session, const struct operands *operands,
                      struct settings *settings)
{
    struct tally_vm before[MAX_VMS] = {0};
    g_autofree char *output = NULL;

    for (unsigned i = 0; i < session->info->vm_count; i++)
        before[i] = session->info->vms[i];
    if (!act(session, operands, settings)) {
        bool was_cancelled = tally_error_code() == TALLY_ERROR_CANCELLED;

        session_check(session, false);
        if (was_cancelled) {
            session->cut_short = 0;
            session->status =
                terminal_stop_signal() ? STATUS_SIGNAL + terminal_stop_signal() : STATUS_TIMEOUT;
        }
        return;
    }
    output = g_strdup(tally_vm_output(session->tally));
    plain_write(&(struct plain){.file = stdout}, output, strlen(output));
    if (operands->count && strcasecmp(operands->words[0], "regs") == 0)
        show_names(session, &settings->kernels, output);
    if (!session_settle(session))
        return;
    for (unsigned i = 0; i < session->info->vm_count; i++) {
        const struct tally_vm *vm = &session->info->vms[i];

        if (!vm->vcpu_count)
            continue;
        if (vm->starts != before[i].starts && vm->starts)
            printf("vm %s started\n", vm->name);
        else if (vm->state == TALLY_VM_OFF && before[i].state != TALLY_VM_OFF)
            printf("vm %s stopped\n", vm->name);
    }
}

static int vm_main(int argc, char **argv)
{
    static struct session session;
    struct settings settings = {0};
    struct operands operands;
    bool dumps;

    operands = target_parse(
        &session.target, argc, argv,
        &(struct target_usage){usage,
                               2,
                               {{"VMs", specs, VM_OPTION_COUNT, take_option, &settings},
                                kernels_options(&settings.kernels)}});
    if (operands.count &&
        (!strcasecmp(operands.words[0], "create") || !strcasecmp(operands.words[0], "restart")) &&
        !take_guest_options(&settings, &session.target))
        return say_error();
    dumps = operands.count && strcasecmp(operands.words[0], "dump") == 0;
    if (dumps && (operands.count < 2 || !settings.core_path || settings.given[ALL] ||
                  settings.given[FRESH] || settings.describes_vm)) {
        say("usage: vm dump NAME -o FILE [--arch NAME]");
        return STATUS_BAD_INPUT;
    }
    session.is_passive = true;
    if (!session_open(&session) || !session_start(&session) ||
        (!session.target.port && !session_settle(&session)))
        return session_close(&session);
    if (dumps)
        dump_vm(&session, operands.words[1], settings.core_path, settings.arch);
    else
        carry_out(&session, &operands, &settings);
    return session_close(&session);
}

const struct command vm_command = {"vm", "list, create, start, stop and inspect VMs", vm_main};
