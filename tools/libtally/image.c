/*
 * mtools gives meanings of its own to colons, @@ and wildcards in a name, so it is never shown a
 * host's path: it runs in the image's folder and gets each file on its standard input.
 */
#include "image.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "config_write.h"
#include "process.h"

#define BOOT_FOLDER "::/EFI/BOOT"

/* Whole cylinders of 16 heads and 63 sectors, from which an ATA emulator derives its geometry. */
#define CYLINDER_BYTES       (16UL * 63 * 512)
#define SPARE_BYTES          (64 * MIB) /* also lifts the volume above the least size of FAT32 */
#define BYTES_PER_TABLE_BYTE 32

struct builder {
    const char *folder;
    struct failure *failure;
};

static bool run_mtool(const struct builder *builder, const char *const *arguments, int input)
{
    struct process_spec spec = {
        .arguments = arguments, .folder = builder->folder, .input = input, .output = STDERR_FILENO};
    int status;

    if (!process_run(&spec, &status, builder->failure))
        return failure_set(builder->failure, STATUS_MACHINE_FAILED,
                           "cannot run %s: install the package mtools", arguments[0]);
    return status == 0 ||
           failure_set(builder->failure, STATUS_MACHINE_FAILED,
                       "%s could not write the boot disk in %s", arguments[0], builder->folder);
}

static uint64_t count_cylinders(const struct plan *plan)
{
    uint64_t bytes = SPARE_BYTES;

    for (unsigned i = 0; i < plan->config.vm_count; i++)
        for (unsigned key = 0; key < VM_KEY_COUNT; key++)
            bytes += plan->files[i][key].size;
    return (bytes + bytes / BYTES_PER_TABLE_BYTE) / CYLINDER_BYTES + 1;
}

static bool format(const struct builder *builder, const struct plan *plan)
{
    struct text tracks = {0};
    /* The serial number is fixed for the sake of --deterministic. */
    const char *mformat[] = {"mformat", "-i", IMAGE_NAME, "-C", "-F",         "-N", "1", "-h",
                             "16",      "-s", "63",       "-t", tracks.chars, "::", NULL};
    const char *mmd[] = {"mmd", "-i", IMAGE_NAME, "::/EFI", BOOT_FOLDER, NULL};

    text_add(&tracks, "%lu", count_cylinders(plan));
    return run_mtool(builder, mformat, PROCESS_NO_FILE) && run_mtool(builder, mmd, PROCESS_NO_FILE);
}

static bool add_stream(const struct builder *builder, int file, const char *name)
{
    struct text target = {0};
    const char *mcopy[] = {"mcopy", "-i", IMAGE_NAME, "-", target.chars, NULL};

    text_add(&target, BOOT_FOLDER "/%s", name);
    return run_mtool(builder, mcopy, file);
}

static bool add_file(const struct builder *builder, const char *path, const char *name)
{
    int file = open(path, O_RDONLY | O_CLOEXEC);
    bool added;

    if (file < 0)
        return failure_set(builder->failure, STATUS_MACHINE_FAILED, "cannot read %s: %s", path,
                           strerror(errno));
    added = add_stream(builder, file, name);
    close(file);
    return added;
}

static bool add_config(const struct builder *builder, const struct config *config)
{
    FILE *file = tmpfile();
    bool added;

    if (!file)
        return failure_from_errno(builder->failure, "make a temporary file");
    config_write_staged(file, config);
    if (fflush(file) || fseek(file, 0, SEEK_SET))
        added = failure_from_errno(builder->failure, "write tally.conf");
    else
        added = add_stream(builder, fileno(file), "tally.conf");
    fclose(file);
    return added;
}

static bool add_vm_files(const struct builder *builder, const struct plan *plan, unsigned vm)
{
    for (unsigned key = 0; key < VM_KEY_COUNT; key++) {
        const char *path = plan->files[vm][key].path;
        char name[STAGED_NAME_BYTES];

        if (path && config_staged_name(&plan->config, &plan->config.vms[vm], key, name) &&
            !add_file(builder, path, name))
            return false;
    }
    return true;
}

bool image_build(const struct plan *plan, const char *hypervisor_path, const char *folder,
                 struct failure *failure)
{
    struct builder builder = {folder, failure};

    if (!format(&builder, plan) || !add_file(&builder, hypervisor_path, "BOOTX64.EFI") ||
        !add_config(&builder, &plan->config))
        return false;
    for (unsigned i = 0; i < plan->config.vm_count; i++)
        if (!add_vm_files(&builder, plan, i))
            return false;
    return true;
}
