/* What start-up learns from the firmware and hands to the hypervisor. */
#pragma once

#include "core/lib/config.h"
#include "core/memory.h"

#define MAX_RAM_RANGES 1024

enum ram_use {
    RAM_FREE,
    RAM_FIRMWARE, /* free once no core runs on the firmware's stacks and tables */
    RAM_OURS,     /* the image and the files */
};

struct ram_range {
    struct memory_range range;
    enum ram_use use;
};

struct vm_files {
    struct blob kernel, initrd, disk;
};

struct machine {
    struct config config;
    struct vm_files files[MAX_VMS];

    /* The core that we booted on comes first, then the others by APIC ID. */
    unsigned core_count, cores_beyond_limit;
    uint32_t apic_ids[MAX_CORES];
    unsigned core_nodes[MAX_CORES];

    unsigned ram_count;
    struct ram_range ram[MAX_RAM_RANGES]; /* in order of address */
    hpa_t trampoline;

    uint32_t tsc_khz;
    const char *tsc_source;
    uint64_t boot_seconds; /* the Unix time at start-up */
};
