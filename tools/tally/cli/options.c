#include "options.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "clock.h"
#include "core/lib/config_value.h"
#include "notes.h"
#include "option_names.h"

#define MAX_SECONDS 1e9

/* The options are first gathered and then taken, so that --no-NAME can cancel an earlier one. */
struct given {
    const struct known_option *option;
    const char *value;
    bool is_opposite;
};

struct parser {
    const char *command;
    char **next; /* word */
    const struct option_habits *habits;
    GArray *known, *given;
};

static const struct option_spec help_specs[] = {
    {"h,help", NULL, "show this"},
    {"list-opts", NULL, "list the options' names, for a shell's completion"},
};

static void print_help(const char *usage, const GArray *known)
{
    const struct option_group *group = NULL;

    fputs(usage, stdout);
    for (unsigned i = 0; i < known->len; i++) {
        const struct known_option *option = &g_array_index(known, struct known_option, i);
        const struct option_spec *spec;
        struct text form = {0};

        if (!option->group) {
            puts("\nperf's other options work too, or say why they cannot. docs/perf.md lists "
                 "them.");
            break;
        }
        if (!option->group->title)
            continue;
        if (option->group != group)
            printf("\n%s:\n", option->group->title);
        group = option->group;
        spec = &group->specs[option->index];
        if (option->letter && option_names_find_letter(known, option->letter).option == option)
            text_add(&form, "-%c, ", option->letter);
        text_add(&form, "--%s%s%s", option->name, option->value >= VALUE_NEEDED ? " " : "",
                 spec->argument ?: "");
        printf("  %-26s %s\n", form.chars, spec->help);
    }
}

static void print_names(const GArray *known)
{
    for (unsigned i = 0; i < known->len; i++) {
        const struct known_option *option = &g_array_index(known, struct known_option, i);

        if (*option->name)
            printf("--%s ", option->name);
    }
    putchar('\n');
}

static bool takes_one_file(const struct option_spec *spec)
{
    static const char *const words[] = {"FILE", "PATH", "DIR", "FOLDER"};

    for (size_t i = 0; spec->argument && i < ARRAY_SIZE(words); i++)
        if (strcmp(spec->argument, words[i]) == 0)
            return !strstr(spec->help, MAY_BE_REPEATED);
    return false;
}

static struct given *given_at(const struct parser *parser, unsigned index)
{
    return &g_array_index(parser->given, struct given, index);
}

static void take(const struct parser *parser, unsigned index)
{
    const struct known_option *option = given_at(parser, index)->option;
    const char *value = given_at(parser, index)->value, *earlier = NULL;
    const struct option_group *group = option->group;
    struct text cause = {0};
    bool is_second;

    for (unsigned i = 0; i < index; i++)
        if (given_at(parser, i)->option == option)
            earlier = given_at(parser, i)->value;
    is_second = earlier && value && strcmp(earlier, value) != 0 &&
                takes_one_file(&group->specs[option->index]);
    /* Scripts override an earlier -o on purpose, and no input is lost by that. */
    if (is_second && option->letter == 'o')
        say("writing to %s, and not to %s", value, earlier);
    if (is_second && option->letter != 'o')
        text_fail(&cause, "it may be given only once, and is already %s", earlier);
    else if (group->take(group->settings, option->index, value, &cause))
        return;
    say("--%s%s%s: %s", option->name, value ? " " : "", value ?: "", cause.chars);
    exit(STATUS_BAD_INPUT);
}

static void take_all(const struct parser *parser)
{
    for (unsigned i = 0; i < parser->given->len; i++)
        if (given_at(parser, i)->option->group)
            take(parser, i);
    for (unsigned i = 0; i < parser->given->len; i++) {
        const struct given *given = given_at(parser, i);

        if (!given->option->perf)
            continue;
        if (given->is_opposite)
            say_remark("note: --%s cannot be turned off: %s", given->option->name,
                       given->option->perf->text);
        else
            say_usual(NULL, "note: --%s changes nothing: %s", given->option->name,
                      given->option->perf->text);
    }
}

static void gather(struct parser *parser, struct option_match match, const char *value,
                   const char *typed)
{
    const struct perf_options *perf = match.option->perf;

    if (perf && perf->treatment == PERF_REFUSED && !match.is_opposite) {
        say("perf's %s does not apply here: %s", typed, perf->text);
        exit(STATUS_BAD_INPUT);
    }
    if (perf && perf->treatment == PERF_SAME_AS) {
        const char *equals = strchr(perf->text, '=');
        g_autofree char *name = g_strndup(perf->text, strcspn(perf->text, "="));
        struct option_match own = option_names_find_own(parser->known, name);

        if (!own.option)
            usage_error(parser->command, "unknown option", typed);
        match = (struct option_match){own.option, own.is_opposite != match.is_opposite};
        value = equals ? equals + 1 : value;
    }
    for (unsigned i = parser->given->len; match.is_opposite && i--;)
        if (given_at(parser, i)->option == match.option)
            g_array_remove_index(parser->given, i);
    if (!match.is_opposite || (perf && perf->treatment == PERF_NEEDLESS))
        g_array_append_vals(parser->given, &(struct given){match.option, value, match.is_opposite},
                            1);
}

/* `joined` is what followed the option in its own word, or NULL. */
static const char *find_value(struct parser *parser, struct option_match match, const char *joined,
                              const char *typed)
{
    const struct perf_options *perf = match.option->perf;

    if (perf && perf->treatment == PERF_REFUSED)
        return NULL;
    if (joined && (match.is_opposite || match.option->value == VALUE_NONE))
        usage_error(parser->command, "no value may follow", typed);
    if (joined || match.is_opposite || match.option->value < VALUE_NEEDED)
        return joined;
    if (!*parser->next)
        usage_error(parser->command, "a value must follow", typed);
    return *parser->next++;
}

static void read_name(struct parser *parser, const char *word)
{
    const char *equals = strchr(word, '=');
    g_autofree char *typed = g_strndup(word, strcspn(word, "="));
    struct text choices = {0};
    struct option_match match = option_names_find(parser->known, typed + strlen("--"), &choices);

    if (!match.option && choices.length) {
        say("'%s' could be %s", typed, choices.chars);
        exit(STATUS_BAD_INPUT);
    }
    if (!match.option)
        usage_error(parser->command, "unknown option", word);
    gather(parser, match, find_value(parser, match, equals ? equals + 1 : NULL, typed), typed);
    if (match.option->value == VALUE_TWO && !match.is_opposite)
        gather(parser, match, *parser->next ? *parser->next++ : NULL, typed);
}

static void read_letters(struct parser *parser, const char *word)
{
    for (const char *at = word + 1; *at; at++) {
        struct option_match match = option_names_find_letter(parser->known, *at);
        const char typed[] = {'-', *at, '\0'};

        if (!match.option)
            usage_error(parser->command, "unknown option", isascii(*at) ? typed : word);
        if (match.option->value == VALUE_NONE) {
            gather(parser, match, NULL, typed);
            continue;
        }
        gather(parser, match, find_value(parser, match, at[1] ? at + 1 : NULL, typed), typed);
        return;
    }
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

/* The option of help_specs that was given last, if the last was one of those. */
static const struct known_option *asks_for_help(const struct parser *parser)
{
    const struct known_option *last =
        parser->given->len ? given_at(parser, parser->given->len - 1)->option : NULL;

    return last && last->group && last->group->specs == help_specs ? last : NULL;
}

static struct operands read_words(struct parser *parser)
{
    const struct option_habits *habits = parser->habits;
    char **first = parser->next;
    struct operands operands = {0};

    while (*parser->next && !operands.program && !asks_for_help(parser)) {
        const char *word = habits->respell ? habits->respell(first, parser->next) : *parser->next;

        parser->next++;
        if (strcmp(word, "--") == 0) {
            operands.program = *parser->next ? parser->next : NULL;
        } else if (word[0] == '-' && word[1]) {
            (word[1] == '-' ? read_name : read_letters)(parser, word);
        } else if (habits->begins_program && habits->begins_program(word)) {
            operands.program = parser->next - 1;
        } else if (operands.count == MAX_OPERANDS) {
            usage_error(parser->command, "unexpected argument", word);
        } else {
            operands.words[operands.count++] = word;
        }
    }
    return operands;
}

struct operands options_split_by_habits(char **argv, const char *usage,
                                        const struct option_group *groups, unsigned group_count,
                                        const struct option_habits *habits)
{
    g_autofree struct option_group *all = g_new(struct option_group, group_count + 1);
    g_autoptr(GArray) given = g_array_new(false, false, sizeof(struct given));
    g_autoptr(GArray) known = NULL;
    struct parser parser = {argv[0], argv + 1, habits, NULL, given};
    bool asked[ARRAY_SIZE(help_specs)] = {0};
    struct operands operands;

    memcpy(all, groups, group_count * sizeof(*groups));
    all[group_count] =
        (struct option_group){NULL, help_specs, ARRAY_SIZE(help_specs), options_take_flag, asked};
    parser.known = known = option_names_list(argv[0], all, group_count + 1);
    operands = read_words(&parser);
    take_all(&parser);
    if (!asks_for_help(&parser))
        return operands;
    if (asks_for_help(&parser)->letter)
        print_help(usage, known);
    else
        print_names(known);
    exit(STATUS_OK);
}

struct operands options_split(int argc, char **argv, const char *usage,
                              const struct option_group *groups, unsigned group_count)
{
    (void)argc;
    return options_split_by_habits(argv, usage, groups, group_count, &(struct option_habits){0});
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
