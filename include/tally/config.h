/*
 * Configurations: the VMs that a machine is to run, checked on this computer. See
 * docs/configuration.md. One thread at a time may use one.
 */
#pragma once

#include "tally.h"

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

struct tally_config;

/* Give a `file`, a `kernel` or a `program`. Make it with TALLY_OPTIONS(). */
struct tally_config_options {
    size_t size;
    const char *file;            /* a tally.conf */
    const char *const *settings; /* [NAME.]KEY=VALUE as for `--set`, up to a NULL */

    /* One VM, named guest, by the options of `tally run`. */
    const char *kernel, *initrd, *append, *disk;
    uint64_t memory; /* bytes */
    unsigned vcpus;

    /*
     * That VM is a Linux that runs this program of this computer, and then ends. Without a
     * `kernel`, the first use downloads Debian's. The program's run is marked as a region, so
     * TALLY_SET_REGIONS leaves Linux's boot out of a count.
     */
    const char *const *program; /* with its arguments, up to a NULL; it is looked up in PATH */
    const char *const *program_files; /* more files, folders and programs for it, up to a NULL */
    bool own_regions;                 /* it has markers of its own, so its run is not marked */
    const char *const *writable;      /* paths where its writes reach this computer, up to a NULL */
    const char *const *environment;   /* NAME or NAME=VALUE to add, up to a NULL */
    unsigned warmups;                 /* uncounted runs before the first, in the same boot */
    /*
     * It is for a machine that is not this computer's. The guest then sees only the system's
     * folders, the current one, the paths given here, and harmless variables.
     */
    bool is_remote;
    /* The built-in report need not count Linux's boot, which an emulator then runs faster. */
    bool counts_from_marker;

    /* More files for that VM, in order and up to a NULL: initrd=PATH, disk=PATH or module=PATH
     * STRING. */
    const char *const *files;

    /* Another program for that guest, as `program`. The two take turns at the runs of one boot,
     * and each warm-up runs both. */
    const char *const *second_program;
};

/* Also checks that each VM's files are there and can be loaded. It keeps nothing of `options`. */
struct tally_config *tally_config_open(const struct tally_config_options *options);
void tally_config_close(struct tally_config *config); /* which may be NULL */

/*
 * Gives a VM a key that names no file, such as panic_watch, unless it has that key or the
 * hypervisor that is booted is too old for it. The calls below do not show it.
 */
bool tally_config_suggest(struct tally_config *config, unsigned index, const char *key,
                          const char *value);

/* What the following calls return lasts as long as the configuration. */

struct tally_config_vm {
    const char *name;
    /*
     * Paths on this computer: the kernel, and the first of the initrds and of the disks, or NULL.
     * What had to be unpacked or converted is a temporary file.
     */
    const char *kernel, *initrd, *disk;
    const char *append;
    uint64_t memory;
    unsigned vcpu_count;
    const unsigned *cores; /* of each vCPU */
    bool autostart;
};

/* NULL after the last. A machine that boots it lists them in the same order. */
const struct tally_config_vm *tally_config_vm(const struct tally_config *config, unsigned index);
/* Every setting as it was understood, as the text of a tally.conf. */
const char *tally_config_text(const struct tally_config *config);
/* The paths that a program's guest gets from this computer, up to a NULL. */
const char *const *tally_config_program_files(const struct tally_config *config);

/* Give either `output` or `esp`, as for `tally image`. Make it with TALLY_OPTIONS(). */
struct tally_image_options {
    size_t size;
    const char *output;     /* a disk image to make: GPT, with one EFI partition */
    const char *esp;        /* or where an EFI partition is mounted, to fill its EFI/tallyvisor */
    const char *hypervisor; /* a signed tally.efi, in place of the library's own */
    bool removable;         /* fill EFI/BOOT instead, which needs no boot entry */
    bool force;             /* replace an existing image, or files of the same names */
    bool single;            /* `output` is one EFI file that holds everything, for a network boot */
};

/*
 * Writes the files from which a real machine boots. It never writes to a device or replaces another
 * boot loader, and what is there stays until all that replaces it has been written. Returns the
 * path of the image or of the folder, which lasts until the next call.
 */
const char *tally_config_write_image(struct tally_config *config,
                                     const struct tally_image_options *options);

/* The folder that holds tally.efi, its symbols in tally.so, and the lab. Any thread may ask. */
const char *tally_home(void);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
