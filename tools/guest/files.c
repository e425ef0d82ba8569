/*
 * The guest's root is an overlay. Writes go to a tmpfs on top, what was known beforehand comes from
 * the initramfs, and all else from the host, on demand.
 */
#include <dirent.h>
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/module.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "init.h"

#define TREE    "/" HANDOVER_FOLDER "/tree"
#define IO      "/" HANDOVER_FOLDER "/io"
#define CHANGES "/" HANDOVER_FOLDER "/changes"
#define ROOT    "/" HANDOVER_FOLDER "/root"

/* Folders can be renamed, and all files seem to be on one device. */
#define OVERLAY_OPTIONS                                                                            \
    "lowerdir=/:" TREE ",upperdir=" CHANGES "/upper,workdir=" CHANGES                              \
    "/work,redirect_dir=on,xino=on"

#ifndef MODULE_INIT_COMPRESSED_FILE
#define MODULE_INIT_COMPRESSED_FILE 4
#endif

static int changes = -1; /* the overlay's upper folder, which the program's root hides */

static bool mount_at(const char *source, const char *place, const char *type, unsigned long flags,
                     const char *options)
{
    mkdir(place, ACCESSPERMS);
    if (mount(source, place, type, flags, options) == 0)
        return true;
    warn("cannot mount %s at %s", type, place);
    return false;
}

/*
 * Checking a signature is slow on an emulator. Without its last byte, the mark that ends a signed
 * module is not recognised. A kernel that insists on signatures refuses this, and is asked again.
 */
static bool load_unsigned(int file)
{
    static const char mark[] = "~Module signature appended~\n";
    size_t size = (size_t)lseek(file, 0, SEEK_END), length = strlen(mark);
    char *bytes = mmap(NULL, size, PROT_READ, MAP_PRIVATE | MAP_POPULATE, file, 0);
    bool loaded;

    if (bytes == MAP_FAILED)
        return false;
    loaded = size > length && memcmp(bytes + size - length, mark, length) == 0 &&
             syscall(SYS_init_module, bytes, size - 1, "") == 0;
    munmap(bytes, size);
    return loaded;
}

/* One whose symbols are missing gets a second turn, since kernels differ in which needs which. */
static void load_modules(bool is_last_turn)
{
    for (unsigned number = 0; number < HANDOVER_MAX_MODULES; number++) {
        char path[sizeof(HANDOVER_MODULES) + 16];
        int file;

        snprintf(path, sizeof(path), HANDOVER_MODULES "%u", number);
        if ((file = open(path, O_RDONLY | O_CLOEXEC)) < 0)
            continue;
        if (load_unsigned(file) || syscall(SYS_finit_module, file, "", 0) == 0 ||
            (errno == ENOEXEC &&
             syscall(SYS_finit_module, file, "", MODULE_INIT_COMPRESSED_FILE) == 0))
            unlink(path);
        else if (is_last_turn)
            warn("cannot load module %u", number);
        close(file);
    }
}

static bool mount_host(void)
{
    return mount_at(HANDOVER_TREE_TAG, TREE, "virtiofs", MS_RDONLY, NULL) &&
           mount_at(HANDOVER_IO_TAG, IO, "virtiofs", MS_NOATIME | MS_NOSUID | MS_NODEV, NULL) &&
           mount_at("tmpfs", CHANGES, "tmpfs", 0, "size=90%") &&
           mkdir(CHANGES "/upper", ACCESSPERMS) == 0 && mkdir(CHANGES "/work", ACCESSPERMS) == 0 &&
           mount_at("overlay", ROOT, "overlay", MS_NOATIME, OVERLAY_OPTIONS);
}

static int open_io(const char *path, int mode)
{
    int file = open(path, mode | O_CLOEXEC);

    need(file >= 0, path);
    return file;
}

static void bind_writable(char **paths)
{
    for (unsigned i = 0; paths[i]; i++) {
        char source[sizeof(IO) + 16], place[sizeof(ROOT) + PATH_MAX];

        snprintf(source, sizeof(source), IO "/%u", i);
        snprintf(place, sizeof(place), ROOT "%s", paths[i]);
        need(mount(source, place, NULL, MS_BIND, NULL) == 0, paths[i]);
    }
}

static void mount_own(void)
{
    static const char *const mounts[][2] = {{"proc", "/proc"},
                                            {"sysfs", "/sys"},
                                            {"devtmpfs", "/dev"},
                                            {"tmpfs", "/dev/shm"},
                                            {"devpts", "/dev/pts"}};
    static const char *const links[][2] = {{"/proc/self/fd", "/dev/fd"},
                                           {"fd/0", "/dev/stdin"},
                                           {"fd/1", "/dev/stdout"},
                                           {"fd/2", "/dev/stderr"}};

    mkdir("/tmp", ACCESSPERMS);
    for (size_t i = 0; i < ARRAY_SIZE(mounts); i++)
        need(mount_at(mounts[i][0], mounts[i][1], mounts[i][0], 0, NULL) || errno == ENODEV,
             mounts[i][1]);
    for (size_t i = 0; i < ARRAY_SIZE(links); i++)
        need(symlink(links[i][0], links[i][1]) == 0, links[i][1]);
}

/* The kernel keeps what it learns for good, also that a name is missing. */
static void prefetch(const char *item)
{
    static char bytes[128 * KIB];
    const char *path = item + 1;
    struct stat facts;
    DIR *folder;
    int file;

    if (lstat(path, &facts) || *item != PREFETCH_CONTENTS)
        return;
    if (S_ISDIR(facts.st_mode) && (folder = opendir(path))) {
        while (readdir(folder))
            continue;
        closedir(folder);
    } else if (S_ISREG(facts.st_mode) && (file = open(path, O_RDONLY | O_CLOEXEC)) >= 0) {
        while (read(file, bytes, sizeof(bytes)) > 0)
            continue;
        close(file);
    }
}

struct host_files files_mount(void)
{
    struct host_files files = {-1, -1, -1, -1};
    char **wanted = read_strings(HANDOVER_PREFETCH);

    load_modules(false);
    load_modules(true);
    if (mount_host()) {
        files =
            (struct host_files){open_io(IO "/control", O_RDWR), open_io(IO "/stdin", O_RDONLY),
                                open_io(IO "/stdout", O_WRONLY), open_io(IO "/stderr", O_WRONLY)};
        changes = open_io(CHANGES "/upper", O_RDONLY);
        bind_writable(read_strings(HANDOVER_WRITABLE));
        need(chdir(ROOT) == 0 && mount(".", "/", NULL, MS_MOVE, NULL) == 0 && chroot(".") == 0,
             "the host's files");
    }
    mount_own();
    while (files.control >= 0 && *wanted)
        prefetch(*wanted++);
    return files;
}

static void send_jit_map(int control, int file, uint32_t pid)
{
    static struct {
        struct handover_jit_map head;
        char bytes[32 * KIB];
    } part;
    ssize_t size;

    part.head = (struct handover_jit_map){HANDOVER_JIT_MAP, pid};
    while ((size = read(file, part.bytes, sizeof(part.bytes))) > 0)
        need(write(control, &part, sizeof(part.head) + (size_t)size) > size, "control");
}

/* The upper folder has none of the host's own maps, and reading it asks the host for nothing. */
void files_send_jit_maps(int control)
{
    DIR *folder = fdopendir(openat(changes, "tmp", O_RDONLY | O_DIRECTORY | O_CLOEXEC));

    for (const struct dirent *entry; folder && (entry = readdir(folder));) {
        const char *name = entry->d_name;
        char *end;
        unsigned long pid;
        int file;

        if (entry->d_type != DT_REG || strncmp(name, "perf-", strlen("perf-")) != 0)
            continue;
        pid = strtoul(name + strlen("perf-"), &end, 10);
        if (strcmp(end, ".map") != 0 ||
            (file = openat(dirfd(folder), name, O_RDONLY | O_CLOEXEC)) < 0)
            continue;
        send_jit_map(control, file, (uint32_t)pid);
        close(file);
    }
    if (folder)
        closedir(folder);
}
