#include "machine.h"

#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <strings.h>
#include <sys/socket.h>
#include <unistd.h>

#include "clock.h"
#include "image.h"
#include "machine_failure.h"
#include "port.h"
#include "tally/lab.h"

#define CONNECT_TIMEOUT_MS (60 * SECOND_MS)
#define CONNECT_POLL_MS    20
#define BOOT_TIMEOUT_MS    (300 * SECOND_MS)
#define BOOT_MS_PER_CORE   (5 * SECOND_MS)

#define QEMU_MAX_CORES 255

/* The lab's exit status if no QEMU can take the plugin, so that none counts. */
#define LAB_NO_QEMU 3

/* Bochs's disk takes the machine's own time, for which the firmware waits in a loop. */
#define BOCHS_MS_PER_MIB (10 * SECOND_MS)

/* Linux boots first, and then the firmware pays for emulated exits. */
#define EMULATED_KVM_SLOWNESS 4

const char *const machine_names[MACHINE_KIND_COUNT] = {
    [MACHINE_AUTO] = "auto",           [MACHINE_KVM] = "kvm",
    [MACHINE_QEMU_AMD] = "qemu-amd",   [MACHINE_BOCHS_INTEL] = "bochs-intel",
    [MACHINE_BOCHS_AMD] = "bochs-amd", [MACHINE_KVM_INTEL] = "kvm-intel",
    [MACHINE_KVM_AMD] = "kvm-amd",
};

bool machine_read_kind(const char *name, enum machine_kind *kind)
{
    struct text names = {0};

    for (*kind = 0; *kind < MACHINE_KIND_COUNT; (*kind)++) {
        if (strcasecmp(name ? name : "auto", machine_names[*kind]) == 0)
            return true;
        text_add(&names, "%s%s", *kind ? ", " : "", machine_names[*kind]);
    }
    return tally_fail(TALLY_ERROR_NOT_FOUND, "expected one of %s", names.chars);
}

const char *tally_find_machine(const char *name)
{
    enum machine_kind kind;

    return machine_read_kind(name, &kind) ? machine_names[kind] : NULL;
}

static bool check_deterministic(const struct machine_options *options, const struct plan *plan)
{
    if (options->kind == MACHINE_KVM)
        return tally_fail(TALLY_ERROR_INVALID, "--deterministic needs an emulator, not kvm");
    if (options->cores > 1)
        return tally_fail(TALLY_ERROR_INVALID, "--deterministic needs --host-cores 1");
    for (const struct config_vm *vm = plan->config.vms;
         vm < plan->config.vms + plan->config.vm_count; vm++)
        if (vm->vcpu_count > 1 || vm->cores[0])
            return plan_error(plan, vm, VM_KEY_CORES, "with --deterministic there is only core 0");
    return true;
}

static bool choose_kind(struct machine *machine)
{
    struct machine_options *options = &machine->options;

    machine->is_automatic = options->kind == MACHINE_AUTO;
    if (!machine->is_automatic && options->kind != MACHINE_KVM)
        return true;
    machine->kvm = options->deterministic
                       ? (struct kvm_offer){.shortcoming = "KVM is not deterministic"}
                       : kvm_ask();
    /* Left to choose, we prefer counts to speed. */
    if (machine->is_automatic)
        options->kind = machine->kvm.shortcoming ? MACHINE_QEMU_AMD : MACHINE_KVM;
    return machine->is_automatic || machine->kvm.nests ||
           tally_fail(TALLY_ERROR_LAB, "cannot use --machine kvm: %s", machine->kvm.shortcoming);
}

/* For the link. Bochs runs its cores in turns, so there a second one slows everything down. */
static bool gets_spare_core(const struct machine_options *options, const struct plan *plan)
{
    return (options->kind == MACHINE_QEMU_AMD || options->kind == MACHINE_KVM) &&
           !options->deterministic && plan_host_cores(plan) < QEMU_MAX_CORES;
}

bool machine_choose(struct machine *machine, const struct machine_options *options,
                    const struct plan *plan)
{
    *machine = (struct machine){.options = *options,
                                .is_memory_chosen = options->memory,
                                .file_bytes = plan_file_bytes(plan),
                                .serial = -1,
                                .adapter = -1};
    if (options->deterministic && !check_deterministic(options, plan))
        return false;
    if (!choose_kind(machine))
        return false;
    if (!options->cores)
        machine->options.cores = plan_host_cores(plan) + gets_spare_core(&machine->options, plan);
    if (!options->memory)
        machine->options.memory =
            plan_host_memory(plan, machine->options.cores) +
            ALIGN_UP(options->memory_per_core * machine->options.cores, LARGE_PAGE_BYTES);
    return true;
}

struct text machine_explain_choice(const struct machine *machine)
{
    const struct kvm_offer *kvm = &machine->kvm;
    struct text words = {0};

    if (machine->is_automatic) {
        text_add(&words, "using machine %s", machine_names[machine->options.kind]);
        if (kvm->shortcoming)
            text_add(&words, ", since %s%s", kvm->shortcoming,
                     kvm->nests ? "; --machine kvm runs without them" : "");
    } else if (kvm->shortcoming) {
        text_add(&words, "measuring only exits and time, since %s", kvm->shortcoming);
    }
    return words;
}

static bool run_lab_setup(const struct machine_options *options, int *status)
{
    struct path lab = path_join(options->home, "lab/lab");
    const char *arguments[] = {lab.chars, "setup", machine_names[options->kind], NULL};
    struct process_spec spec = {
        .arguments = arguments, .input = PROCESS_NO_FILE, .output = STDERR_FILENO};

    return process_run(&spec, status);
}

bool machine_set_up(struct machine *machine)
{
    struct machine_options *options = &machine->options;
    int status;

    if (!run_lab_setup(options, &status))
        return false;
    if (status == LAB_NO_QEMU && machine->is_automatic && options->kind == MACHINE_QEMU_AMD) {
        fputs("tally: using machine bochs-amd instead, since no QEMU here can count\n", stderr);
        options->kind = MACHINE_BOCHS_AMD;
        if (!run_lab_setup(options, &status))
            return false;
    }
    return status == 0 ||
           tally_fail(TALLY_ERROR_LAB, "the lab could not set up %s", machine_names[options->kind]);
}

static bool listen_locally(int listener, uint16_t *port)
{
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    socklen_t size = sizeof(address);

    if (listener < 0 || bind(listener, (struct sockaddr *)&address, size) || listen(listener, 1) ||
        getsockname(listener, (struct sockaddr *)&address, &size))
        return error_from_errno("listen for the machine's serial line");
    *port = ntohs(address.sin_port);
    return true;
}

static bool start_emulator(struct machine *machine, uint16_t serial_port, int adapter)
{
    const struct machine_options *options = &machine->options;
    struct path lab = path_join(options->home, "lab/lab"),
                disk = path_join(machine->scratch.path, IMAGE_NAME);
    struct text port = {0}, cores = {0}, memory = {0}, ethernet = {0};
    const char *arguments[] = {lab.chars,
                               "boot",
                               machine_names[options->kind],
                               "--work",
                               machine->scratch.path,
                               "--disk",
                               disk.chars,
                               "--serial-port",
                               port.chars,
                               "--cores",
                               cores.chars,
                               "--memory",
                               memory.chars,
                               NULL,
                               NULL,
                               NULL,
                               NULL};
    const char **more = arguments + ARRAY_SIZE(arguments) - 4;
    struct process_spec spec = {.arguments = arguments,
                                .input = PROCESS_NO_FILE,
                                .inherited = adapter,
                                .is_shielded = true};
    bool started;

    if (options->deterministic)
        *more++ = "--deterministic";
    if (adapter) {
        text_add(&ethernet, "%u", (unsigned)adapter);
        *more++ = "--ethernet-fd";
        *more = ethernet.chars;
    }
    text_add(&port, "%u", serial_port);
    text_add(&cores, "%u", options->cores);
    text_add(&memory, "%lu", options->memory / MIB);
    machine->log = path_join(machine->scratch.path, "emulator.log");
    spec.output =
        open(machine->log.chars, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, S_IRUSR | S_IWUSR);
    if (spec.output < 0)
        return error_from_errno("make the emulator's log");
    machine->oom_kills = machine_count_oom_kills();
    started = process_start(&spec, &machine->emulator);
    close(spec.output);
    return started;
}

static bool accept_serial(struct machine *machine, int listener)
{
    struct pollfd waiting = {.fd = listener, .events = POLLIN};
    uint64_t deadline = clock_ms() + CONNECT_TIMEOUT_MS;
    bool hopeless = false;
    int on = 1;

    /* One more look after the emulator's end: it may have connected and spoken first. */
    while (poll(&waiting, 1, CONNECT_POLL_MS) <= 0) {
        if (hopeless)
            return machine_explain_no_start(machine);
        hopeless = process_has_ended(machine->emulator) || clock_ms() > deadline;
    }
    machine->serial = accept4(listener, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
    if (machine->serial < 0 ||
        setsockopt(machine->serial, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on)))
        return error_from_errno("connect to the machine's serial line");
    return true;
}

/* `far_end` is for the emulator. It is above the standard files, whose places others take there. */
static bool make_cable(struct machine *machine, int *far_end)
{
    int ends[2];

    if (socketpair(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, ends))
        return error_from_errno("make a socket");
    port_widen(ends[0]);
    port_widen(ends[1]);
    machine->adapter = ends[0];
    *far_end = fcntl(ends[1], F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    close(ends[1]);
    return *far_end >= 0 || error_from_errno("make a socket");
}

bool machine_boot(struct machine *machine, const struct plan *plan)
{
    struct path hypervisor = path_join(machine->options.home, "tally.efi");
    uint16_t port = 0;
    int listener, far_end = 0;
    bool booted;

    if (!scratch_create(&machine->scratch) ||
        !image_build(plan, hypervisor.chars, machine->scratch.path, 0))
        return false;
    listener = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    booted = listen_locally(listener, &port) &&
             (!plan->config.link.has_key || make_cable(machine, &far_end)) &&
             start_emulator(machine, port, far_end) && accept_serial(machine, listener);
    if (far_end > 0)
        close(far_end);
    if (listener >= 0)
        close(listener);
    return booted;
}

static bool is_emulated_kvm(enum machine_kind kind)
{
    return kind == MACHINE_KVM_INTEL || kind == MACHINE_KVM_AMD;
}

bool machine_takes_adapter(const struct machine *machine)
{
    return !is_emulated_kvm(machine->options.kind);
}

uint64_t machine_boot_timeout_ms(const struct machine *machine)
{
    enum machine_kind kind = machine->options.kind;
    bool is_bochs = kind == MACHINE_BOCHS_INTEL || kind == MACHINE_BOCHS_AMD;
    uint64_t timeout = BOOT_TIMEOUT_MS + machine->options.cores * BOOT_MS_PER_CORE;

    if (is_emulated_kvm(kind))
        return timeout * EMULATED_KVM_SLOWNESS;
    return timeout + (is_bochs ? machine->file_bytes / MIB * BOCHS_MS_PER_MIB : 0);
}

int machine_stop(struct machine *machine)
{
    int status = machine->emulator ? process_kill(machine->emulator) : 0;

    machine->emulator = 0;
    return status;
}

void machine_close(struct machine *machine)
{
    machine_stop(machine);
    if (machine->serial >= 0)
        close(machine->serial);
    if (machine->adapter >= 0)
        close(machine->adapter);
    scratch_remove(&machine->scratch);
}
