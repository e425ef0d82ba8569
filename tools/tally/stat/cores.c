/* Adds cores up by what they share, as --per-socket does, and chooses them by their type. */
#include <strings.h>

#include "stat.h"

static const struct stat_level levels[TALLY_LEVEL_COUNT] = {
    {TALLY_LEVEL_PHYSICAL_CORE, "physical core", "cache", "L1-ID"},
    {TALLY_LEVEL_SECOND_CACHE, "cluster", "cluster", "CLS"},
    {TALLY_LEVEL_LAST_CACHE, "last-level cache", "cache", "L3-ID"},
    {TALLY_LEVEL_DIE, "die", "die", "D"},
    {TALLY_LEVEL_SOCKET, "socket", "socket", "S"},
    {TALLY_LEVEL_NODE, "node", "node", "N"},
};

static const struct stat_level second_cache = {TALLY_LEVEL_SECOND_CACHE, "second-level cache",
                                               "cache", "L2-ID"};

enum core_option {
    PER_CACHE,
    PER_CLUSTER,
    PER_DIE,
    PER_SOCKET,
    PER_NODE,
    CORE_TYPE
};

static const struct option_spec specs[] = {
    [PER_CACHE] = {"per-cache", "[=LEVEL]",
                   "add up the cores that share an L1, L2 or L3 (default)"},
    [PER_CLUSTER] = {"per-cluster", NULL, "add up the cores of each cluster"},
    [PER_DIE] = {"per-die", NULL, "add up the cores of each die"},
    [PER_SOCKET] = {"per-socket", NULL, "add up the cores of each socket"},
    [PER_NODE] = {"per-node", NULL, "add up the cores of each NUMA node"},
    [CORE_TYPE] = {"cputype", "TYPE",
                   "on a hybrid CPU, count only on the cores of type core or atom"},
};

static bool take_option(void *settings, unsigned index, const char *value, struct text *cause)
{
    static const enum tally_level by_option[] = {[PER_CLUSTER] = TALLY_LEVEL_SECOND_CACHE,
                                                 [PER_DIE] = TALLY_LEVEL_DIE,
                                                 [PER_SOCKET] = TALLY_LEVEL_SOCKET,
                                                 [PER_NODE] = TALLY_LEVEL_NODE};
    struct stat_options *options = settings;

    if (index == CORE_TYPE) {
        value += g_str_has_prefix(value, "cpu_") ? strlen("cpu_") : 0;
        options->core_type = strcasecmp(value, "core") == 0 ? TALLY_P_CORE : TALLY_E_CORE;
        return options->core_type == TALLY_P_CORE || strcasecmp(value, "atom") == 0 ||
               text_fail(cause, "expected core or atom");
    }
    if (index != PER_CACHE)
        options->level = &levels[by_option[index]];
    else if (!value || strcasecmp(value, "L3") == 0)
        options->level = &levels[TALLY_LEVEL_LAST_CACHE];
    else if (strcasecmp(value, "L2") == 0)
        options->level = &second_cache;
    else if (strcasecmp(value, "L1") == 0)
        options->level = &levels[TALLY_LEVEL_PHYSICAL_CORE];
    else
        return text_fail(cause, "expected L1, L2 or L3");
    return true;
}

struct option_group stat_core_options(struct stat_options *options)
{
    return (struct option_group){"Cores", specs, ARRAY_SIZE(specs), take_option, options};
}

/* As if -C had named them. */
static bool choose_by_type(struct stat_job *job)
{
    struct choice *choice = &job->session.choice;
    const struct tally_info *info = job->session.info;
    g_autoptr(GString) list = g_string_new(NULL);

    for (unsigned core = 0; core < info->core_count; core++) {
        choice->cores[core] = (choice->cores[core] || !choice->core_list) &&
                              info->cores[core].type == job->options.core_type;
        if (choice->cores[core])
            g_string_append_printf(list, "%s%u", list->len ? "," : "", core);
    }
    choice->core_list = g_intern_string(list->str);
    return list->len || tally_fail(TALLY_ERROR_NOT_FOUND, "--cputype: %s",
                                   info->cores->type ? "none of the chosen cores has that type"
                                                     : "the machine's CPU is not a hybrid one");
}

static struct core_group *find_group(GArray *groups, unsigned number)
{
    for (unsigned i = 0; i < groups->len; i++)
        if (g_array_index(groups, struct core_group, i).number == number)
            return &g_array_index(groups, struct core_group, i);
    return NULL;
}

/* A label begins with the socket and the die that hold the group, as perf's do. */
static bool make_groups(struct stat_job *job)
{
    const struct stat_level *level = job->options.level;
    struct session *session = &job->session;
    unsigned numbers[MAX_CORES], sockets[MAX_CORES], dies[MAX_CORES], cores[MAX_CORES];
    unsigned count = choice_list_cores(&session->choice, session->info, cores);

    if (!tally_read_topology(session->tally, level->level, numbers) ||
        !tally_read_topology(session->tally, TALLY_LEVEL_SOCKET, sockets) ||
        !tally_read_topology(session->tally, TALLY_LEVEL_DIE, dies))
        return false;
    job->groups = g_array_new(false, true, sizeof(struct core_group));
    for (const unsigned *core = cores; core < cores + count; core++) {
        struct core_group fresh = {.number = numbers[*core]}, *group;

        text_add(&fresh.title, "%s %u", level->title, fresh.number);
        if (level->level < TALLY_LEVEL_SOCKET)
            text_add(&fresh.label, "S%u-", sockets[*core]);
        if (level->level < TALLY_LEVEL_DIE)
            text_add(&fresh.label, "D%u-", dies[*core]);
        text_add(&fresh.label, "%s%u", level->label, fresh.number);
        if (!find_group(job->groups, fresh.number))
            g_array_append_val(job->groups, fresh);
        group = find_group(job->groups, fresh.number);
        group->cores[*core] = true;
        group->count++;
    }
    return true;
}

bool stat_group_cores(struct stat_job *job)
{
    return session_check(&job->session, (!job->options.core_type || choose_by_type(job)) &&
                                            (!job->options.level || make_groups(job)));
}

const struct core_group *stat_group_of(const struct stat_job *job, unsigned core)
{
    for (unsigned i = 0; job->groups && i < job->groups->len; i++)
        if (g_array_index(job->groups, struct core_group, i).cores[core])
            return &g_array_index(job->groups, struct core_group, i);
    return NULL;
}
