#include "plan.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "boot_check.h"
#include "core/lib/config_syntax.h"
#include "core/lib/config_value.h"
#include "file_map.h"
#include "image_write.h"

#define MAX_FAT_FILE_BYTES (4 * GIB - 1)

/* Generous, since an emulator's untouched memory costs the host nothing. */
#define FIRMWARE_AND_HYPERVISOR_BYTES (256 * MIB)
#define BYTES_PER_CORE_OR_VCPU        (4 * MIB)
#define BYTES_PER_NETWORK_QUEUE       (196 * KIB) /* from each VM to each other of its network */
#define BYTES_PER_PAGE_TABLE_BYTE     128

struct text plan_option(const struct plan *plan, enum config_vm_key key)
{
    struct text option = {0};

    if (key == VM_KEY_CORES)
        text_add(&option, plan->overrides_cores ? "--set cores" : "--vcpus");
    else
        text_add(&option, "--%s%s", key > VM_KEY_CORES ? "set " : "", config_vm_key_name(key));
    return option;
}

bool plan_error(const struct plan *plan, const struct config_vm *vm, enum config_vm_key key,
                const char *format, ...)
{
    char cause[2 * PATH_MAX];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(cause, sizeof(cause), format, arguments);
    va_end(arguments);
    if (!plan->origin)
        return tally_fail(TALLY_ERROR_INVALID, "%s: %s", plan_option(plan, key).chars, cause);
    return tally_fail(TALLY_ERROR_CONFIG, "%s:%u: %s", plan->origin, vm->line[key], cause);
}

static bool parse(struct plan *plan, size_t size)
{
    struct text error = {0};

    /* The path is added here, since a long one would crowd the cause out of `error`. */
    if (config_parse(&plan->config, "", plan->source, size, &error))
        return true;
    if (!plan->origin)
        return tally_fail(TALLY_ERROR_INVALID, "%s", strchr(error.chars, ' ') + 1);
    return tally_fail(TALLY_ERROR_CONFIG, "%s%s", plan->origin, error.chars);
}

bool plan_from_file(struct plan *plan, const char *path)
{
    FILE *file = fopen(path, "re");
    size_t size = file ? fread(plan->source, 1, MAX_CONFIG_BYTES + 1, file) : 0;
    bool was_read = file && !ferror(file);

    if (!was_read)
        tally_fail(TALLY_ERROR_FILE, "cannot read %s: %s", path, strerror(errno));
    if (file)
        fclose(file);
    plan->origin = path;
    return was_read && parse(plan, size);
}

static bool add_file(struct plan *plan, enum config_vm_key key, const char *path,
                     const char *string)
{
    struct config_vm *vm = plan->config.vms;
    struct text cause = {0};

    if (!path)
        return true;
    vm->line[key] = vm->line[VM_KEY_KERNEL];
    return config_add_file(vm, key, path, string, vm->line[key], &cause) ||
           plan_error(plan, vm, key, "%s", cause.chars);
}

static bool add_named_file(struct plan *plan, char *setting)
{
    char *path = strchr(setting, '=');
    const char *string = NULL;
    struct text cause = {0};

    if (path)
        *path++ = '\0';
    for (unsigned key = 0; path && key < VM_KEY_COUNT; key++) {
        if (!config_key_is_file(key) || key == VM_KEY_KERNEL ||
            strcmp(setting, config_vm_key_name(key)) != 0)
            continue;
        if (key == VM_KEY_MODULE && !config_split_module(&path, &string, &cause))
            return plan_error(plan, plan->config.vms, key, "%s", cause.chars);
        return add_file(plan, key, path,
                        key == VM_KEY_MODULE ? string ?: config_base_name(path) : NULL);
    }
    return tally_fail(TALLY_ERROR_INVALID, "%.60s: expected initrd=, module= or disk= and a path",
                      setting);
}

/* The parser supplies the defaults and the lines. Paths bypass it, to stay as they were typed. */
bool plan_from_guest(struct plan *plan, const struct plan_guest *guest)
{
    struct config_vm *vm = plan->config.vms;
    int size = sprintf(plan->source, "[vm guest]\nkernel=k\nappend=\ncores=0-%u\n",
                       MAX(guest->vcpus, 1) - 1);

    if (guest->memory)
        size += sprintf(plan->source + size, "memory=%luM\n", guest->memory / MIB);
    if (!parse(plan, (size_t)size))
        return false;
    vm->kernel = guest->kernel;
    if (!add_file(plan, VM_KEY_INITRD, guest->initrd, NULL) ||
        !add_file(plan, VM_KEY_DISK, guest->disk, NULL))
        return false;
    for (char **file = guest->files; file && *file; file++)
        if (!add_named_file(plan, *file))
            return false;
    vm->append = guest->append ? guest->append : "";
    if (config_has_control_character(vm->append, strlen(vm->append)))
        return plan_error(plan, vm, VM_KEY_APPEND,
                          "the text has a line break or other control character");
    return true;
}

static bool override_vm(struct plan *plan, struct config_vm *vm, const char *key, const char *value,
                        struct text *cause)
{
    struct string_list *kept = &plan->settings;

    if (config_has_control_character(value, strlen(value)))
        return text_fail(cause, "the text has a line break or other control character");
    if (!plan->origin && config_same_word(key, config_vm_key_name(VM_KEY_KERNEL)))
        return text_fail(cause, "the VM has a kernel already; --kernel names it");
    if (!string_list_add(kept, "%s", value))
        return text_fail(cause, "%s", tally_error());
    plan->overrides_cores |= config_same_word(key, config_vm_key_name(VM_KEY_CORES));
    return config_override_vm(vm, key, kept->items[kept->count - 1], cause);
}

/* `name` is NULL for all of them. */
static bool override_vms(struct plan *plan, const char *name, const char *key, const char *value,
                         struct text *cause)
{
    bool found = false;

    for (struct config_vm *vm = plan->config.vms; vm < plan->config.vms + plan->config.vm_count;
         vm++) {
        if (name && !config_same_word(name, vm->name))
            continue;
        if (!override_vm(plan, vm, key, value, cause))
            return false;
        found = true;
    }
    return found || text_fail(cause, "there is no vm %s", name ?: "to set it for");
}

bool plan_override(struct plan *plan, const char *setting, struct text *cause)
{
    const char *value = strchr(setting, '=');
    struct text key = {0};
    char *dot;

    if (!value)
        return text_fail(cause, "expected KEY=VALUE");
    value += 1 + strspn(value + 1, " ");
    text_add(&key, "%.*s", (int)strcspn(setting, " ="), setting);
    if ((dot = strrchr(key.chars, '.'))) {
        *dot = '\0';
        return override_vms(plan, key.chars, dot + 1, value, cause);
    }
    if (plan->is_remote && config_is_hypervisor_key(key.chars) && !config_is_vm_key(key.chars))
        return text_fail(cause,
                         "that key is for a machine to boot, and this one is already running");
    if (plan->is_remote || config_means_vm_key(key.chars))
        return override_vms(plan, NULL, key.chars, value, cause);
    plan->overrides_serial |= strcasecmp(key.chars, "serial") == 0;
    plan->overrides_link_key |= strcasecmp(key.chars, "link_key") == 0;
    return config_override(&plan->config, key.chars, value, cause);
}

bool plan_suggest(struct plan *plan, unsigned index, const char *key, const char *value,
                  struct text *cause)
{
    struct config_vm *vm = &plan->config.vms[index];

    for (unsigned known = VM_KEY_SECTION + 1; known < VM_KEY_COUNT; known++) {
        if (!config_same_word(key, config_vm_key_name(known)))
            continue;
        if (config_vm_has(vm, known))
            return true;
        plan->suggested[index] |= BIT(known);
    }
    return override_vm(plan, vm, key, value, cause);
}

static const char *resolve_path(struct plan *plan, const char *name)
{
    const char *slash = plan->origin && *name != '/' ? strrchr(plan->origin, '/') : NULL;

    if (!slash)
        return name;
    if (!string_list_add(&plan->paths, "%.*s/%s", (int)(slash - plan->origin), plan->origin, name))
        return NULL;
    return plan->paths.items[plan->paths.count - 1];
}

static bool unpack_file(struct plan *plan, struct config_vm *vm, unsigned slot, const char **path)
{
    const struct unpacked *unpacked = unpack(&plan->unpacker, *path, slot != KERNEL_SLOT);
    struct text cause = {0};

    if (!unpacked)
        return false;
    *path = unpacked->path;
    if (slot != KERNEL_SLOT || plan->takes_kernel_alone)
        return true;
    return unpack_join(&plan->unpacker, unpacked, vm) &&
           (!unpacked->command_line ||
            config_override_vm(vm, "append", (char *)vm->append, &cause));
}

/* An initrd stays as it is, since the guest unpacks it. */
static bool take_file(struct plan *plan, struct config_vm *vm, unsigned slot, struct blob *bytes)
{
    struct plan_file *file = &plan->files[vm - plan->config.vms][slot];
    bool is_disk = slot >= FIRST_DISK_SLOT;

    file->path = resolve_path(plan, vm->paths[slot]);
    if (!file->path ||
        ((is_disk || slot == KERNEL_SLOT) && !unpack_file(plan, vm, slot, &file->path)) ||
        !file_map(file->path, bytes))
        return false;
    file->size = bytes->size;
    if (file->size > MAX_FAT_FILE_BYTES)
        return tally_fail(TALLY_ERROR_LIMIT,
                          "cannot read %s: A file on the boot disk must be smaller than 4 GiB",
                          file->path);
    return !is_disk || file->size || tally_fail(TALLY_ERROR_INVALID, "the disk image is empty");
}

static bool check_loading(const struct plan *plan, const struct config_vm *vm,
                          const struct guest_images *images)
{
    static const enum config_vm_key blamed[] = {
        [LOADER_BAD_KERNEL] = VM_KEY_KERNEL,
        [LOADER_BAD_COMMAND_LINE] = VM_KEY_APPEND,
        [LOADER_TOO_LITTLE_MEMORY] = VM_KEY_MEMORY,
    };
    struct text error = {0};
    enum loader_fault fault = boot_check(images, vm->memory, &error);

    if (fault == LOADER_OK)
        return true;
    return plan_error(plan, vm, blamed[fault], "%s: %s", vm->kernel, error.chars);
}

static bool check_vm(struct plan *plan, struct config_vm *vm, unsigned *file_count)
{
    struct blob slots[MAX_VM_FILES] = {0};
    struct guest_images images;
    bool sound = true;

    for (unsigned slot = 0; sound && slot < MAX_VM_FILES; slot++) {
        enum config_vm_key key = config_slot_key(vm, slot);

        if (!vm->paths[slot])
            continue;
        sound = ++*file_count <= MAX_CONFIG_FILES
                    ? take_file(plan, vm, slot, &slots[slot])
                    : tally_fail(TALLY_ERROR_LIMIT, "the limit is %u files for all VMs together",
                                 MAX_CONFIG_FILES);
        if (!sound) {
            vm->line[key] = vm->file_lines[slot];
            plan_error(plan, vm, key, "%s", tally_error());
        }
    }
    images = loader_images(vm, slots);
    sound = sound && check_loading(plan, vm, &images);
    for (unsigned slot = 0; slot < MAX_VM_FILES; slot++)
        file_unmap(&slots[slot]);
    return sound;
}

bool plan_check(struct plan *plan)
{
    unsigned file_count = 0;

    plan->unpacker.most_bytes = MAX_FAT_FILE_BYTES;
    for (unsigned i = 0; i < plan->config.vm_count; i++)
        if (!check_vm(plan, &plan->config.vms[i], &file_count))
            return false;
    return true;
}

void plan_release(struct plan *plan)
{
    string_list_release(&plan->settings);
    unpack_release(&plan->unpacker);
    string_list_release(&plan->paths);
}

uint64_t plan_file_bytes(const struct plan *plan)
{
    uint64_t bytes = 0;

    for (unsigned i = 0; i < plan->config.vm_count; i++)
        for (unsigned slot = 0; slot < MAX_VM_FILES; slot++)
            bytes += plan->files[i][slot].size;
    return bytes;
}

unsigned plan_host_cores(const struct plan *plan)
{
    unsigned highest = 0;

    for (unsigned i = 0; i < plan->config.vm_count; i++)
        for (unsigned vcpu = 0; vcpu < plan->config.vms[i].vcpu_count; vcpu++)
            highest = MAX(highest, plan->config.vms[i].cores[vcpu]);
    return highest + 1;
}

uint64_t plan_host_memory(const struct plan *plan, unsigned host_cores)
{
    uint64_t bytes =
        FIRMWARE_AND_HYPERVISOR_BYTES + host_cores * BYTES_PER_CORE_OR_VCPU + plan_file_bytes(plan);

    for (unsigned i = 0; i < plan->config.vm_count; i++) {
        const struct config_vm *vm = &plan->config.vms[i];

        bytes += vm->memory + vm->memory / BYTES_PER_PAGE_TABLE_BYTE;
        bytes += vm->vcpu_count * BYTES_PER_CORE_OR_VCPU;
        /* A disk is held twice: as it was loaded, and as the guest has written it. */
        for (unsigned slot = FIRST_DISK_SLOT; slot < MAX_VM_FILES; slot++)
            bytes += plan->files[i][slot].size;
        for (unsigned j = 0; j < i && *vm->network; j++)
            if (strcmp(vm->network, plan->config.vms[j].network) == 0)
                bytes += 2 * BYTES_PER_NETWORK_QUEUE;
    }
    return ALIGN_UP(bytes, LARGE_PAGE_BYTES);
}

/* Its parser's tables have each of its words as a string. */
void plan_suit_hypervisor(struct plan *plan, const char *path)
{
    for (unsigned i = 0; i < plan->config.vm_count; i++) {
        struct config_vm *vm = &plan->config.vms[i];

        for_each_bit (key, plan->suggested[i])
            if (!image_file_holds(path, config_vm_key_name((enum config_vm_key)key)))
                vm->line[key] = vm->line[VM_KEY_SECTION];
    }
}

void plan_suggest_lossless(struct plan *plan, const char *hypervisor_path)
{
    if (!plan->config.names_console && image_file_holds(hypervisor_path, "lossless"))
        plan->config.names_console = plan->config.has_lossless_console = true;
}
