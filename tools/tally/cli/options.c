#include "options.h"

#include <assert.h>
#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "clock.h"
#include "core/lib/config_value.h"
#include "say.h"

#define MAX_OPTIONS 192
#define MAX_SECONDS 1e9

/* What getopt_long() returns for an operand, and for the first option that has no letter. */
#define CODE_OPERAND    1
#define CODE_FIRST_LONG 256

struct table {
    unsigned count;
    struct option list[MAX_OPTIONS + 2];
    struct {
        const struct option_group *group;
        unsigned index;
        const char *value; /* the last that it was given */
    } places[MAX_OPTIONS];
    struct text letters;
};

static char letter_of(const struct option_spec *spec)
{
    return (char)(spec->name[1] == ',' ? spec->name[0] : '\0');
}

static const char *name_of(const struct option_spec *spec)
{
    return letter_of(spec) ? spec->name + 2 : spec->name;
}

static void print_help(const char *usage, const struct option_group *groups, unsigned group_count)
{
    fputs(usage, stdout);
    for (const struct option_group *group = groups; group < groups + group_count; group++) {
        printf("\n%s:\n", group->title);
        for (const struct option_spec *spec = group->specs; spec < group->specs + group->count;
             spec++) {
            struct text form = {0};

            if (letter_of(spec))
                text_add(&form, "-%c, ", letter_of(spec));
            text_add(&form, "--%s %s", name_of(spec), spec->argument ? spec->argument : "");
            printf("  %-26s %s\n", form.chars, spec->help);
        }
    }
}

static void table_fill(struct table *table, const struct option_group *groups, unsigned group_count)
{
    /* Operands come in their turn, so that it is plain which of them follow "--". */
    text_add(&table->letters, "-:h");
    for (const struct option_group *group = groups; group < groups + group_count; group++) {
        for (unsigned i = 0; i < group->count; i++, table->count++) {
            const struct option_spec *spec = &group->specs[i];

            assert(table->count < MAX_OPTIONS);
            table->places[table->count].group = group;
            table->places[table->count].index = i;
            table->list[table->count] = (struct option){
                .name = name_of(spec),
                .has_arg = spec->argument ? required_argument : no_argument,
                .val = letter_of(spec) ? letter_of(spec) : CODE_FIRST_LONG + (int)table->count,
            };
            if (letter_of(spec))
                text_add(&table->letters, "%c%s", letter_of(spec), spec->argument ? ":" : "");
        }
    }
    table->list[table->count] = (struct option){.name = "help", .val = 'h'};
}

static bool takes_one_file(const struct option_spec *spec)
{
    static const char *const words[] = {"FILE", "PATH", "DIR", "FOLDER"};

    for (size_t i = 0; spec->argument && i < ARRAY_SIZE(words); i++)
        if (strcmp(spec->argument, words[i]) == 0)
            return !strstr(spec->help, MAY_BE_REPEATED);
    return false;
}

static void take(struct table *table, int code)
{
    const struct option_group *group;
    struct text cause = {0};
    const char *earlier;
    bool is_second;
    unsigned at = 0;

    while (table->list[at].val != code)
        at++;
    group = table->places[at].group;
    assert(group);
    earlier = table->places[at].value;
    table->places[at].value = optarg;
    is_second = earlier && optarg && strcmp(earlier, optarg) != 0 &&
                takes_one_file(&group->specs[table->places[at].index]);
    /* Scripts override an earlier -o on purpose, and no input is lost by that. */
    if (is_second && code == 'o')
        say("writing to %s, and not to %s", optarg, earlier);
    if (is_second && code != 'o')
        text_fail(&cause, "it may be given only once, and is already %s", earlier);
    else if (group->take(group->settings, table->places[at].index, optarg, &cause))
        return;
    say("--%s %s: %s", table->list[at].name, optarg ? optarg : "", cause.chars);
    exit(STATUS_BAD_INPUT);
}

bool options_take_flag(void *settings, unsigned index, const char *value, struct text *cause)
{
    (void)value, (void)cause;
    ((bool *)settings)[index] = true;
    return true;
}

void options_extend_list(char **list, const char *value)
{
    char *earlier = *list;

    need_memory(asprintf(list, "%s%s%s", earlier ?: "", earlier ? "," : "", value) >= 0);
    free(earlier);
}

bool options_read_seconds(const char *value, uint64_t *ms, struct text *cause)
{
    char *end;
    double seconds = strtod(value, &end);

    if (end != value && *end)
        return config_read_duration(value, ms, cause);
    if (end == value || !(seconds >= 0 && seconds <= MAX_SECONDS))
        return text_fail(cause, "expected a number of seconds");
    *ms = (uint64_t)(seconds * SECOND_MS);
    *ms += seconds > 0 && !*ms;
    return true;
}

void usage_error(const char *command, const char *fault, const char *word)
{
    say("%s '%s'; see 'tally %s --help'", fault, word, command);
    exit(STATUS_BAD_INPUT);
}

struct operands options_split(int argc, char **argv, const char *usage,
                              const struct option_group *groups, unsigned group_count)
{
    struct operands operands = {0};
    struct table table = {0};
    int code;

    table_fill(&table, groups, group_count);
    while ((code = getopt_long(argc, argv, table.letters.chars, table.list, NULL)) != -1) {
        char letter[] = {'-', (char)optopt, '\0'};

        if (code == ':')
            usage_error(argv[0], "a value must follow", argv[optind - 1]);
        if (code == '?')
            usage_error(argv[0], "unknown option",
                        optopt && optopt < CODE_FIRST_LONG ? letter : argv[optind - 1]);
        if (code == CODE_OPERAND && operands.count == MAX_OPERANDS)
            usage_error(argv[0], "unexpected argument", optarg);
        if (code == 'h') {
            print_help(usage, groups, group_count);
            exit(STATUS_OK);
        }
        if (code == CODE_OPERAND)
            operands.words[operands.count++] = optarg;
        else
            take(&table, code);
    }
    operands.program = optind < argc ? argv + optind : NULL;
    return operands;
}

const char *options_parse(int argc, char **argv, const char *usage,
                          const struct option_group *groups, unsigned group_count)
{
    struct operands operands = options_split(argc, argv, usage, groups, group_count);

    for (char **word = operands.program; word && *word && operands.count < MAX_OPERANDS; word++)
        operands.words[operands.count++] = *word;
    if (operands.count > 1)
        usage_error(argv[0], "unexpected argument", operands.words[1]);
    return operands.words[0];
}
