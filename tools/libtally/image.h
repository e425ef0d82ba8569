/* A FAT file system that UEFI firmware boots the hypervisor from. */
#pragma once

#include "plan.h"

#define IMAGE_NAME "boot.img"

/* Makes IMAGE_NAME in `folder` from a checked plan. */
MUST_CHECK bool image_build(const struct plan *plan, const char *hypervisor_path,
                            const char *folder, struct failure *failure);
