#include "options.h"

#include <assert.h>
#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>

#include "command.h"

#define MAX_OPTIONS 64
/* getopt_long() returns (group + 1) * GROUP_STEP + index, which is above every letter. */
#define GROUP_STEP 256

static void print_help(const char *usage, const struct option_group *groups, unsigned group_count)
{
    fputs(usage, stdout);
    for (const struct option_group *group = groups; group < groups + group_count; group++) {
        printf("\n%s:\n", group->title);
        for (const struct option_spec *spec = group->specs; spec < group->specs + group->count;
             spec++) {
            struct text form = {0};

            text_add(&form, "--%s %s", spec->name, spec->argument ? spec->argument : "");
            printf("  %-20s %s\n", form.chars, spec->help);
        }
    }
}

static void list_options(struct option *list, const struct option_group *groups,
                         unsigned group_count)
{
    unsigned count = 0;

    list[count++] = (struct option){.name = "help", .val = 'h'};
    for (unsigned group = 0; group < group_count; group++) {
        assert(count + groups[group].count < MAX_OPTIONS);
        for (unsigned i = 0; i < groups[group].count; i++)
            list[count++] = (struct option){
                .name = groups[group].specs[i].name,
                .has_arg = groups[group].specs[i].argument ? required_argument : no_argument,
                .val = (int)((group + 1) * GROUP_STEP + i),
            };
    }
}

static void take(const struct option_group *group, unsigned index)
{
    struct text cause = {0};

    if (group->take(group->settings, index, optarg, &cause))
        return;
    say("--%s %s: %s", group->specs[index].name, optarg ? optarg : "", cause.chars);
    exit(STATUS_BAD_INPUT);
}

static NORETURN void refuse(const char *command, const char *fault, const char *word)
{
    say("%s '%s'; see 'tally %s --help'", fault, word, command);
    exit(STATUS_BAD_INPUT);
}

const char *options_parse(int argc, char **argv, const char *usage,
                          const struct option_group *groups, unsigned group_count)
{
    struct option list[MAX_OPTIONS] = {0};
    int code;

    list_options(list, groups, group_count);
    while ((code = getopt_long(argc, argv, ":h", list, NULL)) != -1) {
        char letter[] = {'-', (char)optopt, '\0'};

        if (code == 'h') {
            print_help(usage, groups, group_count);
            exit(STATUS_OK);
        }
        if (code == ':')
            refuse(argv[0], "a value must follow", argv[optind - 1]);
        if (code == '?')
            refuse(argv[0], "unknown option",
                   optopt && optopt < GROUP_STEP ? letter : argv[optind - 1]);
        take(&groups[code / GROUP_STEP - 1], (unsigned)code % GROUP_STEP);
    }
    if (optind + 1 < argc)
        refuse(argv[0], "unexpected argument", argv[optind + 1]);
    return argv[optind];
}
