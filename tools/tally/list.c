#include "list/list.h"

#include <fcntl.h>
#include <string.h>

#include "cli/output.h"
#include "command.h"
#include "session/session.h"

static const char usage[] =
    "Usage: tally list [OPTION...] [WORD...] [--cpu NAME | --machine NAME | TARGET]\n"
    "       tally list --owners TARGET\n"
    "Show the events that -e takes and the metrics that -M takes. By default they are those of\n"
    "this computer's CPU. A WORD is a regular expression or a glob to search for, in any letter\n"
    "case, or one of the categories hw, sw, cache, pmu, pfm, metric and metricgroup.\n"
    "\n" TARGET_HELP;

enum list_option {
    CPU,
    UNIT,
    CPU_TYPE,
    DEPRECATED,
    OWNERS,
    DESCRIPTION,
    NO_DESCRIPTION,
    LONG_DESCRIPTION,
    DETAILS,
    JSON,
    NAMES_ONLY,
    OUTPUT,
    DEBUG
};

static const struct option_spec specs[] = {
    [CPU] = {"cpu", "NAME", "a CPU as libpfm4 or perf names it, such as gnr, zen5 or alderlake"},
    [UNIT] = {"unit", "NAME", "show only this unit's events, such as cpu_atom or uncore_imc"},
    [CPU_TYPE] = {"cputype", "NAME", "show only the events of one type of core: core or atom"},
    [DEPRECATED] = {"deprecated", NULL, "also show the events that have a successor"},
    [OWNERS] = {"owners", NULL, "show who holds which counter instead"},
    [DESCRIPTION] = {"d,desc", NULL, "show brief descriptions, which is the default"},
    [NO_DESCRIPTION] = {"no-desc", NULL, "neither show nor search the descriptions"},
    [LONG_DESCRIPTION] = {"v,long-desc", NULL, "show the long descriptions"},
    [DETAILS] = {"details", NULL, "also show each event's terms and each metric's formula"},
    [JSON] = {"j,json", NULL, "print JSON with the keys of perf's"},
    [NAMES_ONLY] = {"raw-dump", NULL, "print only the names, on one line"},
    [OUTPUT] = {"o,output", "FILE", "write the list to FILE"},
    [DEBUG] = {"debug", NULL, "accepted as perf does, and means --details"},
};

static bool take_option(void *settings, unsigned index, const char *value, struct text *cause)
{
    struct listing *listing = settings;
    const char **texts[ARRAY_SIZE(specs)] = {[CPU] = &listing->cpu_name,
                                             [UNIT] = &listing->unit,
                                             [CPU_TYPE] = &listing->unit,
                                             [OUTPUT] = &listing->path};
    bool *flags[ARRAY_SIZE(specs)] = {[DEPRECATED] = &listing->deprecated,
                                      [OWNERS] = &listing->owners,
                                      [NO_DESCRIPTION] = &listing->no_description,
                                      [LONG_DESCRIPTION] = &listing->long_description,
                                      [DETAILS] = &listing->details,
                                      [JSON] = &listing->json,
                                      [NAMES_ONLY] = &listing->names_only,
                                      [DEBUG] = &listing->details};

    (void)cause;
    if (texts[index])
        *texts[index] = value;
    else if (flags[index])
        *flags[index] = true;
    else
        listing->no_description = false;
    return true;
}

/* The descriptions of the generic events and libpfm4's are a last resort. */
static void show_events(struct listing *listing, const struct tally_catalog *catalog)
{
    const struct tally_catalog_entry *entry, *unprinted = NULL; /* the event whose umasks follow */
    bool has_named = false;

    for (unsigned i = 0; !has_named && (entry = tally_catalog_entry(catalog, i)); i++)
        has_named = !entry->topic && list_wants_event(listing, entry);
    listing->searches_all_descriptions = !has_named;
    for (unsigned i = 0; (entry = tally_catalog_entry(catalog, i)); i++) {
        unprinted = entry->umask ? unprinted : entry;
        if (!list_wants_event(listing, entry))
            continue;
        if (unprinted)
            list_show_event(listing, g_steal_pointer(&unprinted));
        if (entry->umask)
            list_show_event(listing, entry);
    }
}

static int compare_names(const void *a, const void *b, void *unused)
{
    (void)unused;
    return g_ascii_strcasecmp(a, b);
}

static void show_metrics(struct listing *listing, const struct tally_catalog *catalog)
{
    g_autoptr(GTree) groups =
        g_tree_new_full(compare_names, NULL, g_free, (GDestroyNotify)g_ptr_array_unref);
    const struct tally_metric *metric;

    for (unsigned i = 0; (metric = tally_catalog_metric(catalog, i)); i++) {
        g_auto(GStrv) names = g_strsplit(metric->groups, ";", -1);

        if (list_wants_metric(listing, metric))
            list_show_metric(listing, metric);
        for (char **name = names; *name; name++) {
            if (!g_tree_lookup(groups, *name))
                g_tree_insert(groups, g_strdup(*name), g_ptr_array_new());
            g_ptr_array_add(g_tree_lookup(groups, *name), (void *)metric);
        }
    }
    for (GTreeNode *node = g_tree_node_first(groups); node; node = g_tree_node_next(node)) {
        const char *name = g_tree_node_key(node), *description = tally_catalog_group(catalog, name);

        if (*name && !listing->unit && list_wants_group(listing, name, description))
            list_show_group(listing, name, description, g_tree_node_value(node));
    }
}

static bool has_own_events(const struct tally_catalog *catalog)
{
    const struct tally_catalog_entry *entry;

    for (unsigned i = 0; (entry = tally_catalog_entry(catalog, i)); i++)
        if (!entry->generic)
            return true;
    return false;
}

/* Closes the catalog, which is NULL after an error. */
static int list_events(struct listing *listing, struct tally_catalog *catalog)
{
    if (!catalog)
        return say_error();
    if (list_needs_tables(listing) && !tally_catalog_add_tables(catalog))
        say("perf's events and metrics are left out: %s", tally_error());
    if (list_needs_tables(listing) && !has_own_events(catalog))
        say("there is no table of this CPU's own events; --cpu NAME shows a relative's");
    listing->out = listing->path && strcmp(listing->path, "-") != 0
                       ? output_open(listing->path, O_TRUNC)
                       : stdout;
    listing->rows = json_array();
    if (listing->out) {
        show_events(listing, catalog);
        show_metrics(listing, catalog);
        list_finish(listing);
        output_flush(listing->out);
    }
    json_decref(listing->rows);
    tally_catalog_close(catalog);
    if (listing->out && !listing->shown)
        say("no event's name matches, nor any metric's, nor a description%s%s",
            listing->unit ? ", in the unit " : "", listing->unit ?: "");
    return listing->shown ? STATUS_OK : STATUS_BAD_INPUT;
}

/* `machine` is NULL if none was named. */
static int list_offline(struct listing *listing, const char *machine)
{
    if (!listing->cpu_name && !tally_machine_is_modelled(machine))
        say("these are this computer's events; --port, --machine or --cpu gives a target's");
    return list_events(listing, tally_catalog_for_cpu(listing->cpu_name, machine));
}

static int list_target(struct listing *listing, struct session *session)
{
    if (!session_open(session))
        return session_close(session);
    if (listing->owners)
        session_show(session, "counters");
    else
        session->status = list_events(listing, tally_catalog_open(session->tally));
    return session_close(session);
}

static int list_main(int argc, char **argv)
{
    static struct session session;
    struct listing listing = {0};
    struct target *target = &session.target;
    struct operands operands =
        target_parse(target, argc, argv,
                     &(struct target_usage){usage,
                                            MAX_OPERANDS,
                                            {{"Events and metrics", specs, ARRAY_SIZE(specs),
                                              take_option, &listing}}});
    bool boots = target->file || target->arguments || target->guest.kernel;
    const char *machine =
        g_strcmp0(target->machine.machine, "auto") != 0 ? target->machine.machine : NULL;
    bool names_cpu = listing.cpu_name || (machine && !boots);
    int status;

    if (listing.owners && (operands.count || listing.cpu_name))
        usage_error(argv[0], "--owners makes no use of",
                    operands.count ? operands.words[0] : "--cpu");
    for (unsigned i = 0; i < operands.count; i++)
        if (!list_add_query(&listing, operands.words[i]))
            return STATUS_BAD_INPUT;
    if (listing.owners || (!names_cpu && (boots || target->port)))
        status = list_target(&listing, &session);
    else
        status = list_offline(&listing, machine);
    list_free_queries(&listing);
    return status;
}

const struct command list_command = {
    "list", "show the events and metrics, or who holds the counters", list_main};
