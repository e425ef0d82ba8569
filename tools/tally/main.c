#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "cli/notes.h"
#include "cli/output.h"
#include "command.h"
#include "core/lib/text.h"

static const struct command *const commands[] = {
    &run_command,   &stat_command,     &compare_command, &record_command, &trace_command,
    &probe_command, &report_command,   &top_command,     &mpstat_command, &export_command,
    &list_command,  &vm_command,       &console_command, &attach_command, &check_command,
    &image_command, &selftest_command, &gdb_command};

static void print_usage(FILE *out)
{
    fputs("Usage: tally COMMAND [OPTION...]\n"
          "Run guests under Tallyvisor, and count what they do and what they cost.\n\n",
          out);
    for (size_t i = 0; i < ARRAY_SIZE(commands); i++)
        fprintf(out, "  %-8s %s\n", commands[i]->name, commands[i]->purpose);
    fputs("\n'tally COMMAND --help' lists a command's options. 'tally --version' gives the "
          "version.\n",
          out);
}

static int dispatch(int argc, char **argv)
{
    text_add(&command_title, "tally %s (pid %d)", argv[0], getpid());
    for (size_t i = 0; i < ARRAY_SIZE(commands); i++)
        if (strcmp(argv[0], commands[i]->name) == 0)
            return commands[i]->main(argc, argv);
    if (strcmp(argv[0], "--version") == 0) {
        puts("tally " TALLY_VERSION);
    } else if (strcmp(argv[0], "--help") == 0 || strcmp(argv[0], "-h") == 0 ||
               strcmp(argv[0], "help") == 0) {
        print_usage(stdout);
    } else {
        say("unknown command '%s'; see 'tally --help'", argv[0]);
        return STATUS_BAD_INPUT;
    }
    return STATUS_OK;
}

/*
 * A standard stream that was left closed would become the next file that we open. Writing to a
 * closed standard output must still fail.
 */
static void fill_closed_streams(void)
{
    for (int file = STDIN_FILENO; file <= STDERR_FILENO; file++)
        if (fcntl(file, F_GETFD) < 0)
            open("/dev/null", file == STDOUT_FILENO ? O_RDONLY : O_RDWR);
}

int main(int argc, char **argv)
{
    int status;

    fill_closed_streams();
    output_watch();
    setvbuf(stderr, NULL, _IOLBF, 0);
    signal(SIGCHLD, SIG_DFL);
    if (argc < 2) {
        print_usage(stderr);
        return STATUS_BAD_INPUT;
    }
    status = dispatch(argc - 1, argv + 1);
    if (status != STATUS_BAD_INPUT)
        say_usual_notes();
    return status;
}
