#include "command.h"
#include "libtally/config_write.h"
#include "target.h"

static const char usage[] =
    "Usage: tally check FILE.conf [--set KEY=VALUE]...\n"
    "       tally check --kernel FILE [OPTION...]\n"
    "Check the settings and the files that they name, without booting, and print the settings\n"
    "as they were understood.\n";

static int check_main(int argc, char **argv)
{
    static struct target target;
    struct option_group options = target_guest_options(&target);
    const char *file = options_parse(argc, argv, usage, &options, 1);
    struct failure failure;
    bool sound = target_plan(&target, file, &failure);

    if (sound)
        config_write(stdout, &target.plan.config);
    plan_release(&target.plan);
    return sound ? STATUS_OK : say_failure(&failure);
}

const struct command check_command = {"check", "check a tally.conf without booting", check_main};
