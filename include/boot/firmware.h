/* What the files of boot/ share. Nothing else sees UEFI. */
#pragma once

#include <efi.h>

#include "boot/machine.h"

struct firmware {
    EFI_HANDLE image;
    EFI_SYSTEM_TABLE *system;
    EFI_BOOT_SERVICES *services;
};

/* Reads a file that lies relative to tally.efi, with one spare byte after it. */
MUST_CHECK bool firmware_read_file(const struct firmware *firmware, const char *path,
                                   uint64_t size_limit, struct blob *file, struct text *error);

void firmware_find_cores(const struct firmware *firmware, struct machine *machine);
MUST_CHECK bool firmware_measure_clock(const struct firmware *firmware, struct machine *machine);

/* Leaves the firmware and lists the RAM. Even after a failure, no other service may be called. */
MUST_CHECK bool firmware_leave(const struct firmware *firmware, struct machine *machine);
