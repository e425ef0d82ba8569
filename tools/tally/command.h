/* The subcommands. Each has a file in this folder, and a line in main.c's table. */
#pragma once

#include "cli/say.h"

struct command {
    const char *name, *purpose;
    /* argv[0] is the subcommand's name. Returns the exit status. */
    int (*main)(int argc, char **argv);
};

extern const struct command attach_command, check_command, list_command, run_command;
extern const struct command image_command, record_command, selftest_command;
extern const struct command console_command, mpstat_command, stat_command, top_command, vm_command;
extern const struct command probe_command, report_command, trace_command;
extern const struct command compare_command, export_command, gdb_command;
