#include "option_names.h"

#include <string.h>

#define OPPOSITE "no-"

/*
 * The options of release 0.1.0. Scripts may have shortened these in any way that was unique then,
 * so they come before all later options that begin alike.
 */
#define RELEASED_EVERYWHERE                                                                        \
    "help kernel initrd append disk memory vcpus set with machine host-cores host-memory "         \
    "deterministic timeout verbose port baud listen vm cpu all-cpus regions output working-set "   \
    "working-set-page"

static const struct {
    const char *command, *names;
} released[] = {
    {"run", "summary"},
    {"stat",
     "event method interval-print interval-count repeat per-core per-vm per-reason raw json "
     "field-separator"},
    {"record", "event count freq call-chains buffer symbols"},
    {"trace", "event buffer json count by sum histogram latency"},
    {"top", "delay iterations"},
    {"mpstat", "reset"},
    {"list", "owners"},
    {"vm", "all fresh"},
    {"image", "esp removable hypervisor force"},
};

static bool has_word(const char *list, const char *word)
{
    g_auto(GStrv) words = g_strsplit(list, " ", -1);

    return g_strv_contains((const char *const *)words, word);
}

static bool is_released(const char *command, const char *name)
{
    for (size_t i = 0; i < ARRAY_SIZE(released); i++)
        if (strcmp(released[i].command, command) == 0 && has_word(released[i].names, name))
            return true;
    /* `vm` and `list` have gained -o since. */
    return has_word(RELEASED_EVERYWHERE, name) &&
           (strcmp(name, "output") != 0 || !has_word("vm list", command));
}

static struct known_option named(const char *name)
{
    bool has_letter = name[1] == ',' || !name[1];

    return (struct known_option){.letter = (char)(has_letter ? *name : '\0'),
                                 .name = has_letter ? name + strnlen(name, 2) : name};
}

static void add_perf_options(GArray *known, const struct perf_options *row)
{
    g_auto(GStrv) names = g_strsplit(row->names, " ", -1);

    for (char **name = names; *name; name++) {
        char *end = *name + strcspn(*name, "=?");
        enum option_value value = !*end ? VALUE_NONE : *end == '=' ? VALUE_NEEDED : VALUE_OPTIONAL;
        struct known_option option;

        *end = '\0';
        option = named(g_intern_string(*name));
        option.value = value;
        option.perf = row;
        g_array_append_val(known, option);
    }
}

GArray *option_names_list(const char *command, const struct option_group *groups,
                          unsigned group_count)
{
    GArray *known = g_array_new(false, false, sizeof(struct known_option));

    for (const struct option_group *group = groups; group < groups + group_count; group++) {
        for (unsigned i = 0; i < group->count; i++) {
            const char *argument = group->specs[i].argument;
            struct known_option option = named(group->specs[i].name);

            option.value = !argument                          ? VALUE_NONE
                           : g_str_has_prefix(argument, "[=") ? VALUE_OPTIONAL
                           : strchr(argument, ' ')            ? VALUE_TWO
                                                              : VALUE_NEEDED;
            option.group = group;
            option.index = i;
            option.is_released = is_released(command, option.name);
            g_array_append_val(known, option);
        }
    }
    for (const struct perf_options *row = perf_options; row->commands; row++)
        if (has_word(row->commands, command))
            add_perf_options(known, row);
    return known;
}

static const struct known_option *at(const GArray *known, unsigned index)
{
    return &g_array_index(known, struct known_option, index);
}

struct option_match option_names_find_letter(const GArray *known, char letter)
{
    for (unsigned i = 0; i < known->len; i++)
        if (at(known, i)->letter == letter)
            return (struct option_match){at(known, i), false};
    return (struct option_match){0};
}

static struct text spell(const struct known_option *option, bool is_opposite)
{
    struct text name = {0};

    if (is_opposite && g_str_has_prefix(option->name, OPPOSITE))
        text_add(&name, "%s", option->name + strlen(OPPOSITE));
    else if (*option->name)
        text_add(&name, "%s%s", is_opposite ? OPPOSITE : "", option->name);
    return name;
}

static struct option_match find_whole(const GArray *known, const char *name, bool only_own)
{
    for (unsigned is_opposite = 0; is_opposite < 2; is_opposite++)
        for (unsigned i = 0; i < known->len && *name; i++)
            if ((at(known, i)->group || !only_own) &&
                strcmp(spell(at(known, i), is_opposite).chars, name) == 0)
                return (struct option_match){at(known, i), is_opposite};
    return (struct option_match){0};
}

struct option_match option_names_find_own(const GArray *known, const char *name)
{
    return find_whole(known, name, true);
}

/* An abbreviation is looked for among these, one kind after the other. */
enum candidates {
    RELEASED,
    ALL,
    OPPOSITES,
    CANDIDATES_COUNT
};

struct option_match option_names_find(const GArray *known, const char *name, struct text *choices)
{
    struct option_match match = find_whole(known, name, false);
    unsigned count = match.option != NULL;

    for (enum candidates kind = 0; kind < CANDIDATES_COUNT && !count && *name; kind++) {
        for (unsigned i = 0; i < known->len; i++) {
            struct text whole = spell(at(known, i), kind == OPPOSITES);

            if (!g_str_has_prefix(whole.chars, name) ||
                (kind == RELEASED && !at(known, i)->is_released) ||
                find_whole(known, whole.chars, false).option != at(known, i))
                continue;
            match = (struct option_match){at(known, i), kind == OPPOSITES};
            text_add(choices, "%s--%s", count++ ? ", " : "", whole.chars);
        }
    }
    return count == 1 ? match : (struct option_match){0};
}
