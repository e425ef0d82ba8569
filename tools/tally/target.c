#include "target.h"

#include <libgen.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "command.h"
#include "core/lib/config_value.h"
#include "libtally/clock.h"
#include "libtally/console.h"

#define COM1_PORT           0x3f8
#define MAX_TIMEOUT_SECONDS 1e9
#define SHOWN_LOG_BYTES     2048L

enum guest_option {
    KERNEL,
    INITRD,
    APPEND,
    DISK,
    MEMORY,
    VCPUS,
    SET
};

static const struct option_spec guest_specs[] = {
    [KERNEL] = {"kernel", "FILE", "run one VM, named guest: a bzImage, Multiboot or PVH kernel"},
    [INITRD] = {"initrd", "FILE", "its initial RAM disk, or its first Multiboot module"},
    [APPEND] = {"append", "TEXT", "its command line; Linux wants console=ttyS0"},
    [DISK] = {"disk", "FILE", "its disk; writes never reach the file"},
    [MEMORY] = {"memory", "SIZE", "its memory (default 256M)"},
    [VCPUS] = {"vcpus", "N", "its vCPUs, from core 0 up (default 1)"},
    [SET] = {"set", "KEY=VALUE", "override a [hypervisor] key, also of FILE.conf"},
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
    [MACHINE] = {"machine", "NAME", "auto (default), kvm, qemu-amd, bochs-intel or bochs-amd"},
    [HOST_CORES] = {"host-cores", "N", "its cores (default: as many as the VMs name)"},
    [HOST_MEMORY] = {"host-memory", "SIZE", "its memory (default: enough for the VMs)"},
    [DETERMINISTIC] = {"deterministic", NULL, "one core, and one TSC tick per instruction"},
    [TIMEOUT] = {"timeout", "SECONDS", "stop the guests after this long, with their reports"},
    [VERBOSE] = {"verbose", NULL, "show the emulator's own messages at the end"},
};

static bool add_override(struct target *target, const char *setting, struct text *cause)
{
    if (!strchr(setting, '='))
        return text_fail(cause, "expected KEY=VALUE");
    if (target->override_count == MAX_OVERRIDES)
        return text_fail(cause, "the limit is %u settings", MAX_OVERRIDES);
    target->overrides[target->override_count++] = setting;
    return true;
}

static bool take_guest_option(void *settings, unsigned index, const char *value, struct text *cause)
{
    struct target *target = settings;
    struct plan_guest *guest = &target->guest;
    const char **strings[] = {
        [KERNEL] = &guest->kernel,
        [INITRD] = &guest->initrd,
        [APPEND] = &guest->append,
        [DISK] = &guest->disk,
    };

    if (index == SET)
        return add_override(target, value, cause);
    target->guest_option = guest_specs[index].name;
    if (index == MEMORY)
        return config_read_memory(value, &guest->memory, cause);
    if (index == VCPUS)
        return config_read_number(value, 1, MAX_VM_VCPUS, &guest->vcpus, cause);
    *strings[index] = value;
    return true;
}

static bool read_machine(const char *value, enum machine_kind *kind, struct text *cause)
{
    text_add(cause, "expected one of");
    for (*kind = 0; *kind < MACHINE_KIND_COUNT; (*kind)++) {
        if (strcasecmp(value, machine_names[*kind]) == 0)
            return true;
        text_add(cause, "%s %s", *kind ? "," : "", machine_names[*kind]);
    }
    return false;
}

static bool read_timeout(const char *value, uint64_t *ms, struct text *cause)
{
    char *end;
    double seconds = strtod(value, &end);

    if (end != value && *end)
        return config_read_duration(value, ms, cause);
    if (end == value || !(seconds >= 0 && seconds <= MAX_TIMEOUT_SECONDS))
        return text_fail(cause, "expected a number of seconds");
    *ms = (uint64_t)(seconds * SECOND_MS);
    *ms += seconds > 0 && !*ms;
    return true;
}

static bool take_machine_option(void *settings, unsigned index, const char *value,
                                struct text *cause)
{
    struct target *target = settings;
    struct machine_options *options = &target->machine_options;

    switch (index) {
    case MACHINE:
        return read_machine(value, &options->kind, cause);
    case HOST_CORES:
        return config_read_number(value, 1, MAX_CORES, &options->cores, cause);
    case HOST_MEMORY:
        return config_read_memory(value, &options->memory, cause);
    case TIMEOUT:
        return read_timeout(value, &target->timeout_ms, cause);
    case DETERMINISTIC:
        options->deterministic = true;
        return true;
    default:
        target->verbose = true;
        return true;
    }
}

struct option_group target_guest_options(struct target *target)
{
    return (struct option_group){"Guests", guest_specs, ARRAY_SIZE(guest_specs), take_guest_option,
                                 target};
}

struct option_group target_machine_options(struct target *target)
{
    return (struct option_group){"Machine", machine_specs, ARRAY_SIZE(machine_specs),
                                 take_machine_option, target};
}

static bool apply_override(struct target *target, const char *setting, struct failure *failure)
{
    const char *value = strchr(setting, '=') + 1;
    struct text key = {0}, cause = {0};

    text_add(&key, "%.*s", (int)strcspn(setting, " ="), setting);
    target->overrides_serial |= strcasecmp(key.chars, "serial") == 0;
    return config_override(&target->plan.config, key.chars, value + strspn(value, " "), &cause) ||
           failure_set(failure, STATUS_BAD_INPUT, "--set %s: %s", setting, cause.chars);
}

bool target_plan(struct target *target, const char *file, struct failure *failure)
{
    struct plan *plan = &target->plan;

    if (file && target->guest_option)
        return failure_set(failure, STATUS_BAD_INPUT, "give either %s or --%s, not both", file,
                           target->guest_option);
    if (!file && !target->guest.kernel)
        return failure_set(failure, STATUS_BAD_INPUT, "give a FILE.conf or a --kernel");
    if (file ? !plan_from_file(plan, file, failure)
             : !plan_from_guest(plan, &target->guest, failure))
        return false;
    for (unsigned i = 0; i < target->override_count; i++)
        if (!apply_override(target, target->overrides[i], failure))
            return false;
    return plan_check(plan, failure);
}

/* A file that was written for a real machine should run unchanged in the lab. */
static void forget_file_serial_port(struct target *target)
{
    uint16_t *port = &target->plan.config.serial_port;

    if (!*port || *port == COM1_PORT || target->overrides_serial)
        return;
    say("using serial = auto in place of %#x, since the lab's port is com1", *port);
    *port = 0;
}

bool target_set_up(struct target *target, struct failure *failure)
{
    struct machine *machine = &target->machine;

    if (!realpath("/proc/self/exe", target->home))
        return failure_from_errno(failure, "find tally's own folder");
    target->machine_options.home = dirname(target->home);
    if (!machine_choose(machine, &target->machine_options, &target->plan, failure))
        return false;
    if (machine->why_not_kvm)
        say("using machine %s, since %s", machine_names[machine->options.kind],
            machine->why_not_kvm);
    else if (target->machine_options.kind == MACHINE_AUTO)
        say("using machine %s", machine_names[machine->options.kind]);
    forget_file_serial_port(target);
    return machine_set_up(machine, failure);
}

static void show_log(FILE *log, bool whole)
{
    char *line = NULL;
    size_t capacity = 0;
    ssize_t length;

    if (whole || fseek(log, -SHOWN_LOG_BYTES, SEEK_END))
        rewind(log);
    while ((length = getline(&line, &capacity, log)) > 0)
        console_show_plainly(stderr, "  emulator: ", line, (size_t)length);
    free(line);
}

void target_close(struct target *target, bool machine_failed)
{
    machine_stop(&target->machine);
    if (target->machine.log && (machine_failed || target->verbose))
        show_log(target->machine.log, target->verbose);
    machine_close(&target->machine);
}
