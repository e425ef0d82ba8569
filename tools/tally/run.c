#include "command.h"
#include "session.h"
#include "summary.h"
#include "terminal.h"

static const char usage[] =
    "Usage: tally run FILE.conf [OPTION...]\n"
    "       tally run --kernel FILE [OPTION...]\n"
    "Boot a machine, and join its serial console to standard input and output.\n"
    "Type 'help' there for its commands. Ctrl-C stops the guests, with their final reports.\n";

static const char model_note[] = "Cycles and misses come from the lab's model, not from hardware.";

static const struct option_spec run_specs[] = {
    {"summary", NULL, "end with a short table for each VM"},
};

struct run {
    struct target target;
    struct session session;
    struct summary summary;
    bool wants_summary, has_noted_model;
};

static bool take_option(void *settings, unsigned index, const char *value, struct text *cause)
{
    (void)index, (void)value, (void)cause;
    ((struct run *)settings)->wants_summary = true;
    return true;
}

static bool counts_are_modelled(const struct run *run)
{
    return run->session.watch.has_counters && run->target.machine.options.kind != MACHINE_KVM;
}

static void take_line(void *context, const char *line)
{
    struct run *run = context;

    if (run->wants_summary) {
        summary_take_line(&run->summary, line);
    } else if (counts_are_modelled(run) && !run->has_noted_model) {
        say("note: %s", model_note);
        run->has_noted_model = true;
    }
}

static int boot_and_follow(struct run *run)
{
    struct target *target = &run->target;
    struct failure failure;
    int status;

    terminal_catch_signals(SESSION_STOP_SECONDS + 5);
    if (!machine_boot(&target->machine, &target->plan, &failure)) {
        status =
            terminal_stop_signal() ? STATUS_SIGNAL + terminal_stop_signal() : say_failure(&failure);
        target_close(target, true);
        return status;
    }
    run->session = (struct session){.target = target, .on_line = take_line, .context = run};
    status = session_run(&run->session);
    target_close(target, run->session.machine_failed);
    if (summary_print(&run->summary, stdout) && counts_are_modelled(run))
        printf("\n%s\n", model_note);
    return status;
}

static int run_main(int argc, char **argv)
{
    static struct run run;
    const struct option_group options[] = {
        target_guest_options(&run.target),
        target_machine_options(&run.target),
        {"Output", run_specs, ARRAY_SIZE(run_specs), take_option, &run},
    };
    const char *file = options_parse(argc, argv, usage, options, ARRAY_SIZE(options));
    struct failure failure;
    int status;

    if (target_plan(&run.target, file, &failure) && target_set_up(&run.target, &failure))
        status = boot_and_follow(&run);
    else
        status = say_failure(&failure);
    plan_release(&run.target.plan);
    return status;
}

const struct command run_command = {"run", "boot, and stream the serial console", run_main};
