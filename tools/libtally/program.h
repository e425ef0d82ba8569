/*
 * A Linux guest that runs one program of this host. Its files lie at the paths that they have here,
 * and neither the kernel's addresses nor the program's are randomised. Any thread may call this, on
 * data of its own.
 */
#pragma once

#include <stdio.h>

#include "plan.h"
#include "scratch.h"
#include "string_list.h"
#include "tally/config.h"

/* Start with a zeroed one. */
struct program {
    struct scratch scratch;
    char path[PATH_MAX], second_path[PATH_MAX], kernel[PATH_MAX], initrd[PATH_MAX + NAME_MAX];
    char *command_line;
    bool marks_region, counts_from_marker, is_remote;
    unsigned warmups;

    /* What is preloaded, by the initramfs. Folders come before what they hold. */
    struct string_list files;
    uint64_t file_bytes;

    /* For init, as handover.h describes them, and for the file server. */
    struct string_list command, second_command, environment, prefetch, writable, visible;
};

/* Makes the initramfs, and fills in what `guest` leaves open. The first use downloads a kernel. */
MUST_CHECK bool program_build(struct program *program, const struct tally_config_options *options,
                              struct plan_guest *guest);

/* Completes the VM and its kernel's command line, once the plan's baud rate is final. */
MUST_CHECK bool program_join_plan(struct program *program, struct plan *plan);

/* For a copy of that plan, if the lab's model will do the counting: shortens Linux's boot. */
void program_suit_model(const struct program *program, struct plan *plan);

void program_release(struct program *program);

/* Runs a tool with two arguments, and opens its standard output. Its status is ignored. */
FILE *program_ask(const struct program *program, const char *tool, const char *first,
                  const char *second, int errors);

/* program_files.c: fills both paths, `files`, `prefetch`, `writable` and `visible`. */
MUST_CHECK bool program_gather(struct program *program, const struct tally_config_options *options);

/* program_initrd.c: writes `initrd`, with the modules that it finds for that kernel. */
MUST_CHECK bool program_write_initrd(const struct program *program, const char *init,
                                     const char *kernel);
