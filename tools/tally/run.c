#include <string.h>
#include <unistd.h>

#include "cli/notes.h"
#include "cli/terminal.h"
#include "command.h"
#include "format/cell.h"
#include "format/summary.h"
#include "session/session.h"
#include "target/console_loop.h"

static const char usage[] =
    "Usage: tally run [OPTION...] TARGET\n"
    "Join a machine's serial console to standard input and output, or show a PROGRAM's output.\n"
    "Type 'help' there for its commands. Ctrl-C stops booted guests, with their final reports.\n"
    "\n" TARGET_HELP;

static const struct option_spec run_specs[] = {
    {"summary", NULL, "end with a short table for each VM"},
};

struct run {
    struct session session;
    struct console_loop loop;
    struct summary summary;
    bool wants_summary, has_noted_model;
    struct text typed;
};

static bool counts_are_modelled(const struct run *run)
{
    return run->loop.has_counters && tally_machine_is_modelled(run->loop.machine);
}

static void take_line(void *context, const char *line)
{
    struct run *run = context;

    if (run->session.target.port && !target_has_guest(&run->session.target)) {
        plain_write(&run->session.output, line, strlen(line));
        plain_write(&run->session.output, "\n", 1);
    }
    if (run->wants_summary) {
        summary_take_line(&run->summary, line);
    } else if (counts_are_modelled(run) && !run->has_noted_model) {
        say_usual(BRIEF_MODEL_NOTE, "note: %s", MODEL_NOTE);
        say_usual_notes();
        run->has_noted_model = true;
    }
}

static void print_summary(const struct run *run, const char *lab, FILE *out, bool modelled)
{
    bool has_substitutes = false;
    struct text usual;

    if (!summary_print(&run->summary, lab, out,
                       verbosity == VERBOSITY_FULL ? NULL : &has_substitutes))
        return;
    if (has_substitutes)
        usual_note_is_wanted("some events are substitutes");
    if (modelled && usual_note_is_wanted(BRIEF_MODEL_NOTE))
        fprintf(out, "\n%s\n", MODEL_NOTE);
    usual = usual_notes_take();
    if (usual.length)
        fprintf(out, "\nNote: %s\n", usual.chars);
}

/* The console from the hypervisor's first line on. It needs no frames, so it shows any failure. */
static int run_console(struct run *run)
{
    int status;

    run->loop =
        (struct console_loop){.target = &run->session.target, .on_line = take_line, .context = run};
    status = console_loop_run(&run->loop);
    print_summary(run, run->loop.machine, stdout, counts_are_modelled(run));
    return status;
}

static void enter_command(struct run *run)
{
    const char *command = run->typed.chars + strspn(run->typed.chars, " \t"), *answer;

    if (strncasecmp(command, "console", strlen("console")) == 0)
        say("on a --port, 'tally console NAME' attaches to a guest");
    else if (!*command)
        return;
    else if ((answer = tally_command(run->session.tally, command)))
        plain_write(&run->session.output, answer, strlen(answer));
    else
        say("%s", tally_error());
    text_clear(&run->typed);
}

/* Returns whether more may come. */
static bool read_commands(struct run *run)
{
    char bytes[TEXT_CAPACITY];
    ssize_t size = read(STDIN_FILENO, bytes, sizeof(bytes));

    for (ssize_t i = 0; i < size; i++) {
        if (bytes[i] == '\n' || bytes[i] == '\r')
            enter_command(run);
        else
            text_add(&run->typed, "%c", bytes[i]);
    }
    return size > 0;
}

static void follow(struct run *run)
{
    struct session *session = &run->session;
    bool has_input =
        session->target.port && !session->target.arguments && !terminal_is_in_background();
    enum session_wake wake;

    while ((wake = session_wait(session, has_input ? STDIN_FILENO : -1, NEVER)) == SESSION_FILE)
        has_input = read_commands(run);
    if (wake == SESSION_CUT_SHORT && session_has_own_vms(session))
        session_stop(session);
    print_summary(run, session->info->lab, session->target.arguments ? stderr : stdout,
                  session_is_modelled(session));
}

static int run_main(int argc, char **argv)
{
    static struct run run;
    struct session *session = &run.session;

    target_parse(&session->target, argc, argv,
                 &(struct target_usage){usage,
                                        0,
                                        {{"Output", run_specs, ARRAY_SIZE(run_specs),
                                          options_take_flag, &run.wants_summary}}});
    if (!session->target.port && !session->target.arguments)
        return run_console(&run);
    session->output.file = stdout;
    session->errors.file = stderr;
    session->shows_report = run.wants_summary;
    session->on_line = take_line;
    session->context = &run;
    if (session_open(session) && session_start(session))
        follow(&run);
    return session_close(session);
}

const struct command run_command = {"run", "boot, and stream the serial console", run_main};
