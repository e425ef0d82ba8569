/* Which metrics a list of names asks for. */
#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

#include "metric_list.h"
#include "nearest.h"
#include "string_list.h"

#define SPACES         " \t\r\n"
#define INTEL_TOP_DOWN "TopdownL"
#define AMD_TOP_DOWN   "PipelineL"

/* perf's own options stand for these, so they are no typos on a CPU that lacks them. */
static const char *const usual_groups[] = {"TopdownL1", "TopdownL2", "TopdownL3",   "TopdownL4",
                                           "TopdownL5", "TopdownL6", "transaction", "smi"};

struct choice {
    struct text name, modifiers;
};

static bool is_in_group(const char *groups, const char *name)
{
    for (size_t length; *groups; groups += length + !!groups[length]) {
        length = strcspn(groups, ";");
        if (length == strlen(name) && strncasecmp(groups, name, length) == 0)
            return true;
    }
    return false;
}

static bool is_meant(const struct tally_metric *metric, const char *name)
{
    struct text amd = {0};

    if (strncasecmp(name, INTEL_TOP_DOWN, strlen(INTEL_TOP_DOWN)) == 0)
        text_add(&amd, AMD_TOP_DOWN "%s", name + strlen(INTEL_TOP_DOWN));
    return fnmatch(name, metric->name, FNM_CASEFOLD) == 0 || strcasecmp(name, "all") == 0 ||
           is_in_group(metric->groups, name) ||
           (amd.length && is_in_group(metric->groups, amd.chars));
}

static bool add(struct tally_metrics *metrics, struct definition *definition,
                const struct text *modifiers)
{
    bool guest = strchr(modifiers->chars, 'G'), host = strchr(modifiers->chars, 'H');
    struct chosen_metric *metric;

    for (unsigned i = 0; i < metrics->count; i++)
        if (metrics->list[i]->definition == definition &&
            strcmp(metrics->list[i]->modifiers.chars, modifiers->chars) == 0)
            return true;
    if (metrics->count == MAX_METRICS)
        return tally_fail(TALLY_ERROR_LIMIT, "the limit is %u metrics", MAX_METRICS);
    if (!(metric = error_calloc(sizeof(*metric))))
        return false;
    metrics->list[metrics->count++] = metric;
    book_bind(metrics->book, definition);
    metric->public = definition->public;
    metric->definition = definition;
    metric->modifiers = *modifiers;
    text_add(&metric->name, "%s%s", definition->public.name, modifiers->chars);
    metric->public.name = metric->name.chars;
    metric->public.guest = guest || !host;
    metric->public.host = host || !guest;
    if (metric->public.available && *metric->public.threshold)
        metric->threshold = book_bind_threshold(metrics->book, definition);
    return true;
}

static bool unknown_name_error(struct metric_book *book, const char *name)
{
    struct nearest nearest = {.word = name};
    struct string_list groups = {0};

    for (const struct definition *metric = book->metrics; metric < book->metrics + book->count;
         metric++) {
        const char *at = metric->public.groups;

        if (metric->kind != CPU_E_CORES || !book_find(book, metric->public.name, CPU_USUAL_CORES))
            nearest_offer(&nearest, metric->public.name);
        for (size_t length; *at; at += length + !!at[length]) {
            size_t known = 0;

            length = strcspn(at, ";");
            while (known < groups.count && (strlen(groups.items[known]) != length ||
                                            strncmp(groups.items[known], at, length) != 0))
                known++;
            if (known == groups.count && string_list_add(&groups, "%.*s", (int)length, at))
                nearest_offer(&nearest, groups.items[known]);
        }
    }
    if (nearest.count)
        tally_fail(TALLY_ERROR_NOT_FOUND, "unknown metric or group '%s'; did you mean %s?", name,
                   nearest_names(&nearest).chars);
    else
        tally_fail(TALLY_ERROR_NOT_FOUND,
                   "unknown metric or group '%s'; 'tally list metric' shows those of %s", name,
                   book->table ?: "this CPU, which is not in perf's tables");
    string_list_release(&groups);
    return false;
}

static bool add_absent_group(struct tally_metrics *metrics, const struct choice *choice)
{
    for (size_t i = 0; i < ARRAY_SIZE(usual_groups); i++) {
        struct tally_metric group = {.name = usual_groups[i],
                                     .formula = "",
                                     .note = "perf's tables have no such metrics for this CPU"};
        struct definition *definition;

        if (strcasecmp(group.name, choice->name.chars) == 0)
            return (definition = book_add(metrics->book, &group, ALL_KINDS)) &&
                   add(metrics, definition, &choice->modifiers);
    }
    return unknown_name_error(metrics->book, choice->name.chars);
}

static bool add_all_meant(struct tally_metrics *metrics, const struct choice *choice)
{
    struct metric_book *book = metrics->book;
    bool found = false;

    for (unsigned i = 0; i < book->count; i++) {
        if (!is_meant(&book->metrics[i].public, choice->name.chars))
            continue;
        if (!add(metrics, &book->metrics[i], &choice->modifiers))
            return false;
        found = true;
    }
    return found || add_absent_group(metrics, choice);
}

static bool take_choice(const char **at, struct choice *choice)
{
    const char *word = *at + strspn(*at, SPACES);
    size_t length = strcspn(word, ","), name_length;

    *at = word + length;
    while (length && strchr(SPACES, word[length - 1]))
        length--;
    name_length = MIN(length, strcspn(word, ":"));
    *choice = (struct choice){0};
    text_add(&choice->name, "%.*s", (int)name_length, word);
    text_add(&choice->modifiers, "%.*s", (int)(length - name_length), word + name_length);
    if (!name_length)
        return tally_fail(TALLY_ERROR_INVALID, "the list of metrics has an empty name");
    length = choice->modifiers.length;
    return !length || (length > 1 && strspn(choice->modifiers.chars + 1, "ukGH") == length - 1) ||
           tally_fail(TALLY_ERROR_INVALID, "metric '%s%s': its modifiers can be u, k, G and H",
                      choice->name.chars, choice->modifiers.chars);
}

bool metrics_choose(struct tally_metrics *metrics, const char *names)
{
    bool has_tables = false;

    do {
        struct choice choice;

        if (!take_choice(&names, &choice))
            return false;
        if (!has_tables && !book_find(metrics->book, choice.name.chars, ALL_KINDS)) {
            if (!book_add_tables(metrics->book))
                return tally_fail(tally_error_code(), "metric '%s': %s", choice.name.chars,
                                  tally_error());
            has_tables = true;
        }
        if (!add_all_meant(metrics, &choice))
            return false;
    } while (*names++);
    return true;
}
