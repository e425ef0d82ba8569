/* tally/lab.h: a machine of the lab with its configuration, and the two ways to talk to it. */
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>

#include "client.h"
#include "clock.h"
#include "configuration.h"
#include "link.h"
#include "machine_failure.h"
#include "plain_console.h"
#include "program_service.h"
#include "sized.h"
#include "tally/lab.h"

#define COM1_PORT    0x3f8
#define TICK_MS      50
#define BACKTRACE_MS SECOND_MS /* for one to follow a panic */

#define QEMU_DETERMINISTIC_KHZ 1000000 /* the lab gives an instruction a nanosecond */

struct tally_emulator {
    struct tally_emulator_info info;
    struct tally_emulator_options options;
    struct tally_options user; /* with copies of its strings */
    const struct tally_config *config;
    struct tally_config *own_config; /* tally_boot()'s */
    struct plan plan;                /* the configuration's as the lab needs it; it owns nothing */
    struct machine machine;
    bool was_booted;
    struct text failure;

    struct tally_program_options program;

    /* Of a plain console. */
    struct tally_console console;
    struct hub *hub;
};

static void pass_note(const struct tally_emulator *emulator, struct text note)
{
    if (note.length && emulator->options.on_note)
        emulator->options.on_note(emulator->user.context, note.chars);
}

static void pass_text(void *context, const char *bytes, size_t size)
{
    const struct tally_emulator *emulator = context;

    if (emulator->user.on_text)
        emulator->user.on_text(emulator->user.context, bytes, size);
}

static void pass_line(void *context, const char *line)
{
    struct tally_emulator *emulator = context;

    if (!emulator->failure.length)
        emulator->failure = machine_explain_refusal(&emulator->machine, &emulator->plan, line);
    emulator->info.failure = emulator->failure.length ? emulator->failure.chars : NULL;
    if (emulator->user.on_line)
        emulator->user.on_line(emulator->user.context, line);
}

static struct text explain_end(void *context)
{
    const struct tally_emulator *emulator = context;

    return machine_explain_end(&emulator->machine);
}

/* A file that was written for a real machine should run unchanged in the lab. */
static void forget_file_serial_port(struct tally_emulator *emulator)
{
    struct config_serial *serial = &emulator->plan.config.serial;
    struct text note = {0};

    if (emulator->plan.overrides_serial)
        return;
    if (serial->off || (serial->address && serial->address != COM1_PORT))
        text_add(&note, "using serial = auto in place of %s, since the lab's port is com1",
                 config_serial_text(serial).chars);
    pass_note(emulator, note);
    *serial = (struct config_serial){0};
}

/*
 * Nothing that a program's guest can see may depend on how fast this computer serves it. QEMU's
 * disk would show in the last digits of a measured TSC rate.
 */
static bool make_program_repeat(struct tally_emulator *emulator)
{
    struct config *config = &emulator->plan.config;

    if (emulator->machine.options.kind == MACHINE_QEMU_AMD)
        config->tsc_khz = QEMU_DETERMINISTIC_KHZ;
    return config->vms->interrupts == INTERRUPTS_DIRECT ||
           config_override_vm(config->vms, "clock", (char[]){"vm"}, &(struct text){0});
}

static bool set_up(struct tally_emulator *emulator, const struct tally_options *user)
{
    const struct tally_emulator_options *options = &emulator->options;
    struct machine *machine = &emulator->machine;
    struct machine_options choice = {.home = tally_home(),
                                     .cores = options->cores,
                                     .memory = options->memory,
                                     .memory_per_core = options->buffer_bytes,
                                     .deterministic = options->deterministic};

    emulator->user = *user;
    emulator->user.name = user->name ? strdup(user->name) : NULL;
    emulator->user.listen = user->listen ? strdup(user->listen) : NULL;
    if (user->listen && !emulator->user.listen)
        return error_from_errno("allocate memory");
    if (options->cores > MAX_CORES)
        return tally_fail(TALLY_ERROR_LIMIT, "the limit is %u cores", MAX_CORES);
    if (options->memory % MIB)
        return tally_fail(TALLY_ERROR_INVALID,
                          "the machine's memory is in bytes, and a multiple of 1 MiB");
    if (!machine_read_kind(options->machine, &choice.kind))
        return tally_fail(tally_error_code(), "machine '%s': %s", options->machine, tally_error());
    if (!choice.home || (user->listen && !hub_check_address(user->listen)) ||
        !machine_choose(machine, &choice, &emulator->plan) ||
        !machine_check_size(machine, &emulator->plan))
        return false;

    pass_note(emulator, machine_explain_choice(machine));
    forget_file_serial_port(emulator);
    if (options->deterministic && emulator->config->has_program && !make_program_repeat(emulator))
        return false;
    if (emulator->config->has_program &&
        tally_machine_is_modelled(machine_names[machine->options.kind]))
        program_suit_model(&emulator->config->program, &emulator->plan);
    if (!machine_set_up(machine))
        return false;
    emulator->info.machine = machine_names[machine->options.kind];
    emulator->info.boot_timeout_ms = machine_boot_timeout_ms(machine);
    return true;
}

struct tally_emulator *tally_emulator_open(const struct tally_config *config,
                                           const struct tally_emulator_options *options,
                                           const struct tally_options *link_options)
{
    struct tally_emulator *emulator = error_calloc(sizeof(*emulator));

    if (!emulator)
        return NULL;
    emulator->config = config;
    emulator->plan = config->plan;
    emulator->machine.serial = emulator->machine.adapter = -1;
    emulator->program.size = sizeof(emulator->program);
    if (sized_copy(&emulator->options, options) &&
        (!emulator->options.program || sized_copy(&emulator->program, emulator->options.program)) &&
        set_up(emulator, link_options ? link_options : &(struct tally_options){0}))
        return emulator;
    tally_emulator_close(emulator);
    return NULL;
}

/* The key and the address in a file are a real machine's, so this one gets its own or none. */
static bool choose_link(struct tally_emulator *emulator, struct link_setup *setup)
{
    struct config_link *link = &emulator->plan.config.link;
    bool is_refused = emulator->plan.overrides_link_key && !link->has_key;

    *link = (struct config_link){0};
    if (!setup || is_refused || !machine_takes_adapter(&emulator->machine))
        return true;
    *setup = (struct link_setup){&lab_link_ops, .adapter = &emulator->machine.adapter};
    /* Its digits would change the boot's timing. The cable is a socket pair that only we hold. */
    if (emulator->options.deterministic)
        memset(setup->key, UINT8_MAX, sizeof(setup->key));
    else if (getrandom(setup->key, sizeof(setup->key), 0) != sizeof(setup->key))
        return error_from_errno("make a key");
    *link = (struct config_link){true, .address = LAB_LINK_ADDRESS, .port = DEFAULT_LINK_PORT};
    memcpy(link->key, setup->key, sizeof(link->key));
    return true;
}

static struct path hypervisor_of(const struct tally_emulator *emulator)
{
    return path_join(emulator->machine.options.home, "tally.efi");
}

/*
 * Also gives the options for the link, with our callbacks in front of the user's. `setup` is NULL
 * if no frames will be sent.
 */
static bool power_on(struct tally_emulator *emulator, struct tally_options *options,
                     struct link_setup *setup)
{
    bool booted;

    *options = (struct tally_options){.name = emulator->user.name,
                                      .listen = emulator->user.listen,
                                      .baud = emulator->plan.config.baud,
                                      .context = emulator,
                                      .on_text = pass_text,
                                      .on_line = pass_line};
    if (emulator->was_booted)
        return tally_fail(TALLY_ERROR_STATE, "an emulator can be booted only once");
    emulator->was_booted = true;
    plan_suit_hypervisor(&emulator->plan, hypervisor_of(emulator).chars);
    booted = choose_link(emulator, setup) && machine_boot(&emulator->machine, &emulator->plan);
    emulator->info.log = *emulator->machine.log.chars ? emulator->machine.log.chars : NULL;
    return booted;
}

static bool await_banner(const struct tally_emulator *emulator, struct rpc *rpc)
{
    const struct tally_options *user = &emulator->user;
    uint64_t deadline = clock_ms() + emulator->info.boot_timeout_ms;

    while (!rpc->state.ready || rpc->last_words.length) {
        if (rpc->last_words.length)
            deadline = MIN(deadline, clock_ms() + BACKTRACE_MS);
        if (user->gives_up && user->gives_up(user->context))
            return tally_fail(TALLY_ERROR_TIMED_OUT, "gave up before the hypervisor had started");
        if (clock_ms() >= deadline)
            return tally_fail(TALLY_ERROR_LAB, "the hypervisor did not start");
        if (rpc_wait(rpc, -1, clock_ms() + TICK_MS) == TALLY_WAKE_FAILED)
            return false;
    }
    return true;
}

struct tally *tally_emulator_boot(struct tally_emulator *emulator)
{
    const struct config *config = &emulator->config->plan.config;
    struct tally_options options;
    struct link_setup link = {0};
    struct tally *tally;
    struct rpc *rpc;

    for (unsigned i = 0; i < config->vm_count; i++)
        emulator->plan.config.vms[i].autostart = false;
    if (!power_on(emulator, &options, &link) ||
        !(tally = client_create(&options, emulator->info.machine)))
        return NULL;
    for (unsigned i = 0; i < config->vm_count; i++)
        tally->held_back[i] = config->vms[i].autostart;

    rpc = &tally->rpc;
    rpc->emulated = true;
    rpc->explain_end = explain_end;
    rpc->link = link;
    rpc->file = emulator->machine.serial;
    emulator->machine.serial = -1;
    if (rpc_open(rpc) && await_banner(emulator, rpc) && client_greet(tally) &&
        (!emulator->config->has_program ||
         program_service_start(tally, config->vms->name, emulator->config, &emulator->program,
                               emulator->options.deterministic)))
        return tally;
    if (rpc->last_words.length)
        tally_fail(rpc->state.error, "%s", emulator->info.failure ?: rpc->last_words.chars);
    tally_close(tally);
    return NULL;
}

struct tally_console *tally_emulator_boot_console(struct tally_emulator *emulator)
{
    struct link_setup link = {0};
    struct hub_options hub = {.link = &link,
                              .file = &emulator->machine.serial,
                              .listen = emulator->user.listen,
                              .lab = emulator->info.machine};
    struct tally_options options;
    bool idle = true;

    if (emulator->config->has_program) {
        tally_fail(TALLY_ERROR_INVALID, "a program needs a session, which serves its files");
        return NULL;
    }
    for (unsigned i = 0; i < emulator->plan.config.vm_count; i++)
        idle &= !emulator->plan.config.vms[i].autostart;
    /* How long a guest would wait depends on how fast this computer reads. */
    if (!emulator->options.deterministic)
        plan_suggest_lossless(&emulator->plan, hypervisor_of(emulator).chars);
    if (!power_on(emulator, &options, hub.listen ? &link : NULL) ||
        (hub.listen && !(emulator->hub = hub_start(&hub))) ||
        !plain_console_open(&emulator->console, emulator->machine.serial, &options, idle))
        return NULL;
    emulator->console.explain_end = explain_end;
    return &emulator->console;
}

const struct tally_emulator_info *tally_emulator_info(const struct tally_emulator *emulator)
{
    return &emulator->info;
}

void tally_emulator_stop(struct tally_emulator *emulator)
{
    if (emulator->hub)
        hub_stop(emulator->hub);
    emulator->hub = NULL;
    machine_stop(&emulator->machine);
}

void tally_emulator_close(struct tally_emulator *emulator)
{
    if (!emulator)
        return;
    tally_emulator_stop(emulator);
    plain_console_close(&emulator->console);
    machine_close(&emulator->machine);
    tally_config_close(emulator->own_config);
    free((char *)emulator->user.name);
    free((char *)emulator->user.listen);
    free(emulator);
}

static void close_emulator(void *emulator)
{
    tally_emulator_close(emulator);
}

struct tally *tally_boot(const struct tally_lab *lab, const struct tally_options *options)
{
    struct tally_config *config = tally_config_open(
        TALLY_OPTIONS(tally_config_options, .file = lab->config, .settings = lab->settings,
                      .kernel = lab->kernel, .initrd = lab->initrd, .append = lab->append,
                      .disk = lab->disk, .memory = lab->memory, .vcpus = lab->vcpus));
    const struct tally_emulator_options *machine =
        TALLY_OPTIONS(tally_emulator_options, .machine = lab->machine, .cores = lab->host_cores,
                      .deterministic = lab->deterministic);
    struct tally_emulator *emulator = config ? tally_emulator_open(config, machine, options) : NULL;
    struct tally *tally;

    if (!emulator) {
        tally_config_close(config);
        return NULL;
    }
    emulator->own_config = config;
    tally = tally_emulator_boot(emulator);
    if (!tally) {
        tally_emulator_close(emulator);
        return NULL;
    }
    tally->on_close = close_emulator;
    tally->owner = emulator;
    return tally;
}
