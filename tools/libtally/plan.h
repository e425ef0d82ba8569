/*
 * What a machine is to run: a configuration, and the files on this host that it names. Any thread
 * may call this, on data of its own.
 */
#pragma once

#include "core/lib/config.h"
#include "unpack.h"

/* A file of a VM's. `path` is NULL if the VM has no such file. */
struct plan_file {
    const char *path; /* of the plain file, which may have been unpacked from the one named */
    uint64_t size;
};

struct plan {
    const char *origin; /* the configuration's path; NULL for a single guest */
    struct config config;
    bool overrides_serial, overrides_link_key, overrides_cores;
    bool is_remote; /* its VM is for a running machine, whose [hypervisor] is not ours to set */
    struct string_list settings; /* the values of overridden VM keys */
    uint64_t suggested[MAX_VMS]; /* the keys that the user has not asked for, as bits */
    bool takes_kernel_alone;     /* of a unified kernel image */
    struct plan_file files[MAX_VMS][MAX_VM_FILES]; /* filled by plan_check() */
    struct unpacker unpacker;
    struct string_list paths;
    char source[MAX_CONFIG_BYTES + 2]; /* one byte to see excess, one for the parser */
};

/* One VM, as options describe it. All but the kernel may be NULL or 0. */
struct plan_guest {
    const char *kernel, *initrd, *append, *disk;
    uint64_t memory;
    unsigned vcpus;
    char **files; /* as in struct tally_config_options; they are cut up in place */
};

/* Both take a zeroed plan. The strings that they are given must outlast it. */
MUST_CHECK bool plan_from_file(struct plan *plan, const char *path);
MUST_CHECK bool plan_from_guest(struct plan *plan, const struct plan_guest *guest);

/* Takes KEY=VALUE, for a key of [hypervisor] or else of every VM, or NAME.KEY=VALUE for one VM's.
 */
MUST_CHECK bool plan_override(struct plan *plan, const char *setting, struct text *cause);

/* Sets a VM's key, unless it is set. */
MUST_CHECK bool plan_suggest(struct plan *plan, unsigned index, const char *key, const char *value,
                             struct text *cause);

/* An older hypervisor refuses a key that it does not know, so those suggestions are taken back. */
void plan_suit_hypervisor(struct plan *plan, const char *path);

/* Makes lossless the default for the VMs' consoles, unless there is one. */
void plan_suggest_lossless(struct plan *plan, const char *hypervisor_path);

/*
 * Finds and unpacks the files, and checks that each VM's can be loaded. A unified kernel image's
 * initrd and command line join the VM's.
 */
MUST_CHECK bool plan_check(struct plan *plan);

void plan_release(struct plan *plan);

/* The option that sets a key of a single guest, such as --memory or --set clock. */
struct text plan_option(const struct plan *plan, enum config_vm_key key);

/* Refuses the plan on account of one key, citing its line or its option. Returns false. */
bool plan_error(const struct plan *plan, const struct config_vm *vm, enum config_vm_key key,
                const char *format, ...) PRINTF(4);

/* Of all the VMs' kernels, initrds and disks. */
uint64_t plan_file_bytes(const struct plan *plan);

/* The least machine that has the cores and the memory for it. */
unsigned plan_host_cores(const struct plan *plan);
uint64_t plan_host_memory(const struct plan *plan, unsigned host_cores);
