/* Packs a program guest's initramfs. The same files always give the same bytes. */
#include "program.h"

#include <archive.h>
#include <archive_entry.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "handover.h"

/* What the host's files need, each after those that it uses. A kernel may have any built in. */
static const char *const modules[HANDOVER_MAX_MODULES] = {
    "drivers/virtio/virtio_ring",
    "drivers/virtio/virtio",
    "drivers/virtio/virtio_pci_modern_dev",
    "drivers/virtio/virtio_pci_legacy_dev",
    "drivers/virtio/virtio_pci",
    "fs/fuse/fuse",
    "fs/fuse/virtiofs",
    "fs/overlayfs/overlay",
};

static bool packing_error(struct archive *archive, const char *path)
{
    return tally_fail(TALLY_ERROR_FILE, "cannot pack %s for the guest: %s", path,
                      archive_error_string(archive) ?: strerror(errno));
}

/* A folder's date changes with any temporary file in it, so only files keep theirs. */
static bool add_header(struct archive *archive, const char *name, const struct stat *facts,
                       const char *link)
{
    struct archive_entry *entry = archive_entry_new();
    bool added = entry;

    if (entry) {
        archive_entry_copy_pathname(entry, name + (*name == '/'));
        archive_entry_set_mode(entry, facts->st_mode);
        archive_entry_set_nlink(entry, 1);
        archive_entry_set_size(entry, S_ISREG(facts->st_mode) ? facts->st_size : 0);
        archive_entry_set_mtime(entry, S_ISDIR(facts->st_mode) ? 0 : facts->st_mtime, 0);
        archive_entry_copy_symlink(entry, link);
        added = archive_write_header(archive, entry) >= ARCHIVE_WARN;
    }
    archive_entry_free(entry);
    return added || packing_error(archive, name);
}

static bool add_file(struct archive *archive, const char *name, const char *path)
{
    int file = open(path, O_RDONLY | O_CLOEXEC);
    char bytes[64 * KIB];
    struct stat facts;
    ssize_t size = 0;
    bool added = file >= 0 && fstat(file, &facts) == 0 && add_header(archive, name, &facts, NULL);

    while (added && (size = read(file, bytes, sizeof(bytes))) > 0)
        added = archive_write_data(archive, bytes, (size_t)size) >= 0;
    added = (added && size == 0) || packing_error(archive, path);
    if (file >= 0)
        close(file);
    return added;
}

static bool add_entry(struct archive *archive, const char *path)
{
    char link[PATH_MAX] = "";
    struct stat facts;

    if (lstat(path, &facts) ||
        (S_ISLNK(facts.st_mode) && readlink(path, link, sizeof(link) - 1) < 0))
        return packing_error(archive, path);
    return S_ISREG(facts.st_mode) ? add_file(archive, path, path)
                                  : add_header(archive, path, &facts, *link ? link : NULL);
}

static bool add_strings(struct archive *archive, const char *name, const struct string_list *list)
{
    struct stat facts = {.st_mode = S_IFREG | S_IRUSR};

    for (size_t i = 0; i < list->count; i++)
        facts.st_size += (off_t)strlen(list->items[i]) + 1;
    if (!add_header(archive, name, &facts, NULL))
        return false;
    for (size_t i = 0; i < list->count; i++)
        if (archive_write_data(archive, list->items[i], strlen(list->items[i]) + 1) < 0)
            return packing_error(archive, name);
    return true;
}

/* As distributions lay them out: boot/vmlinuz-VERSION, and lib/modules/VERSION beside that folder.
 */
static bool add_modules(struct archive *archive, const char *kernel)
{
    static const char *const folders[] = {"lib", "usr/lib"};
    static const char *const endings[] = {"", ".xz", ".zst", ".gz"};
    char real[PATH_MAX], path[3 * PATH_MAX];
    const char *version = realpath(kernel, real) ? strchr(strrchr(real, '/'), '-') : NULL;
    unsigned count = 0;

    if (!version)
        return true;
    *strrchr(real, '/') = '\0';
    for (size_t i = 0; i < ARRAY_SIZE(modules); i++) {
        for (size_t place = 0; place < ARRAY_SIZE(folders) * ARRAY_SIZE(endings); place++) {
            struct text name = {0};

            snprintf(path, sizeof(path), "%s/../%s/modules/%s/kernel/%s.ko%s", real,
                     folders[place / ARRAY_SIZE(endings)], version + 1, modules[i],
                     endings[place % ARRAY_SIZE(endings)]);
            if (access(path, R_OK))
                continue;
            text_add(&name, HANDOVER_MODULES "%u", count++);
            if (!add_file(archive, name.chars, path))
                return false;
            break;
        }
    }
    return true;
}

bool program_write_initrd(const struct program *program, const char *init, const char *kernel)
{
    struct archive *archive = archive_write_new();
    bool written;

    if (!archive)
        return error_from_errno("allocate memory");
    written = (archive_write_set_format_cpio_newc(archive) == ARCHIVE_OK &&
               archive_write_open_filename(archive, program->initrd) == ARCHIVE_OK) ||
              packing_error(archive, "files");
    for (size_t i = 0; written && i < program->files.count; i++)
        written = add_entry(archive, program->files.items[i]);
    written =
        written &&
        add_header(archive, HANDOVER_FOLDER, &(struct stat){.st_mode = S_IFDIR | S_IRWXU}, NULL) &&
        add_file(archive, HANDOVER_INIT, init) && add_modules(archive, kernel) &&
        add_strings(archive, HANDOVER_COMMAND, &program->command) &&
        add_strings(archive, HANDOVER_SECOND_COMMAND, &program->second_command) &&
        add_strings(archive, HANDOVER_ENVIRONMENT, &program->environment) &&
        add_strings(archive, HANDOVER_WRITABLE, &program->writable) &&
        add_strings(archive, HANDOVER_PREFETCH, &program->prefetch) &&
        (archive_write_close(archive) == ARCHIVE_OK || packing_error(archive, "files"));
    archive_write_free(archive);
    return written;
}
