/* Which events, metrics and groups the operands of `tally list` ask for. */
#include <fnmatch.h>
#include <string.h>

#include "list.h"

enum category {
    HARDWARE = 1 << 0,
    SOFTWARE = 1 << 1,
    TOOL = 1 << 2,
    CACHE = 1 << 3,
    LIBPFM = 1 << 4,
    PERF = 1 << 5,
    METRICS = 1 << 6,
    GROUPS = 1 << 7,
};

/* perf's words. For a catalog's categories, the lowest bit counts. */
static const struct {
    const char *word;
    unsigned category;
} categories[] = {
    {"hw", HARDWARE},
    {"hardware", HARDWARE},
    {"sw", SOFTWARE | TOOL},
    {"software", SOFTWARE | TOOL},
    {"tool", TOOL},
    {"cache", CACHE},
    {"hwcache", CACHE},
    {"pfm", LIBPFM},
    {"pmu", PERF},
    {"metric", METRICS},
    {"metrics", METRICS},
    {"metricgroup", GROUPS},
    {"metricgroups", GROUPS},
};

static unsigned category_of(const char *word)
{
    for (size_t i = 0; i < ARRAY_SIZE(categories); i++)
        if (strcasecmp(categories[i].word, word) == 0)
            return categories[i].category;
    return 0;
}

/* At either end of a regular expression, a letter and a star would mean nothing. */
static bool is_only_glob(const char *word)
{
    return !strpbrk(word, "^$()|+{\\") &&
           (*word == '*' || *word == '?' ||
            (g_str_has_suffix(word, "*") && !strstr(word, ".*") && !g_str_has_suffix(word, "]*")));
}

bool list_add_query(struct listing *listing, const char *word)
{
    struct query *query = &listing->queries[listing->query_count];
    char cause[TEXT_CAPACITY];
    int fault = 0;

    if (strcmp(word, "tracepoint") == 0 || strcmp(word, "sdt") == 0) {
        say("a guest's tracepoints are not events here; 'tally probe --list' shows what can be "
            "probed");
        return false;
    }
    *query = (struct query){word, category_of(word), .is_regex = !is_only_glob(word),
                            .is_glob = strpbrk(word, "*?[")};
    if (query->is_regex)
        fault = regcomp(&query->regex, word, REG_EXTENDED | REG_ICASE | REG_NOSUB);
    if (fault) {
        regerror(fault, &query->regex, cause, sizeof(cause));
        say("'%s' is not a regular expression: %s", word, cause);
    }
    listing->query_count += !fault;
    return !fault;
}

void list_free_queries(struct listing *listing)
{
    for (unsigned i = 0; i < listing->query_count; i++)
        if (listing->queries[i].is_regex)
            regfree(&listing->queries[i].regex);
}

bool list_needs_tables(const struct listing *listing)
{
    for (unsigned i = 0; i < listing->query_count; i++)
        if (!listing->queries[i].category || listing->queries[i].category >= PERF)
            return true;
    return !listing->query_count;
}

static bool matches(const struct query *query, const char *name)
{
    return name && ((query->is_regex && regexec(&query->regex, name, 0, NULL, 0) == 0) ||
                    (query->is_glob && fnmatch(query->word, name, FNM_CASEFOLD) == 0));
}

static bool describes(const struct listing *listing, const struct query *query, const char *text)
{
    return !listing->no_description && !listing->names_only && !query->is_glob &&
           matches(query, text);
}

static const char *without_prefix(const char *word, const char *prefix)
{
    return word + (strncasecmp(word, prefix, strlen(prefix)) == 0 ? strlen(prefix) : 0);
}

static bool has_unit(const struct listing *listing, const char *core_type, const char *uncore)
{
    const char *unit = listing->unit;

    if (!unit)
        return true;
    if (uncore)
        return strcasecmp(without_prefix(unit, "uncore_"), uncore) == 0;
    unit = without_prefix(unit, "cpu_");
    return strcasecmp(unit, "cpu") == 0 ||
           strcasecmp(unit, g_strcmp0(core_type, "E-core") == 0 ? "atom" : "core") == 0;
}

/* Generic events have no umasks, and the CPU's own have no aliases. */
static bool is_named(const struct query *query, const struct tally_catalog_entry *entry)
{
    struct text full = {0};

    text_add(&full, "%s:%s", entry->name, entry->umask ?: "");
    return matches(query, entry->name) || matches(query, entry->alias) ||
           (entry->umask && matches(query, full.chars));
}

/* There are thousands of events outside the cores, and none can be counted. */
bool list_wants_event(const struct listing *listing, const struct tally_catalog_entry *entry)
{
    unsigned category = category_of(entry->category);
    bool is_perfs = category == PERF, is_listed = !entry->uncore || listing->unit;
    /* Before there were categories, a single word such as "cache" searched the names. */
    bool words_search =
        listing->query_count == 1 && !is_perfs && !listing->json && !listing->names_only;

    if ((entry->deprecated && !listing->deprecated) ||
        !has_unit(listing, entry->core_type, entry->uncore))
        return false;
    for (const struct query *query = listing->queries;
         query < listing->queries + listing->query_count; query++) {
        if (query->category & category & -category && is_listed)
            return true;
        if ((!query->category || words_search) && is_named(query, entry))
            return true;
        if (!query->category && is_listed && (is_perfs || listing->searches_all_descriptions) &&
            (describes(listing, query, entry->description) ||
             (entry->topic && strcasecmp(entry->topic, query->word) == 0)))
            return true;
    }
    return !listing->query_count && is_listed;
}

bool list_wants_metric(const struct listing *listing, const struct tally_metric *metric)
{
    g_auto(GStrv) groups = g_strsplit(metric->groups, ";", -1);

    if (!has_unit(listing, metric->core_type, NULL))
        return false;
    for (const struct query *query = listing->queries;
         query < listing->queries + listing->query_count; query++) {
        if (query->category == METRICS || (query->category == GROUPS && listing->json && *groups))
            return true;
        if (query->category)
            continue;
        if (matches(query, metric->name) || describes(listing, query, metric->description))
            return true;
        for (char **group = groups; *group; group++)
            if (strcasecmp(*group, query->word) == 0)
                return true;
    }
    return !listing->query_count;
}

bool list_wants_group(const struct listing *listing, const char *name, const char *description)
{
    for (const struct query *query = listing->queries;
         query < listing->queries + listing->query_count; query++)
        if (query->category ? query->category == GROUPS
                            : matches(query, name) || describes(listing, query, description))
            return true;
    return !listing->query_count;
}
