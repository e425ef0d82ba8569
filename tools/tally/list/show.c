/* `tally list` as text, as bare names, and in the JSON of perf's. */
#include <string.h>

#include "list.h"

#define NAME_COLUMNS 38
#define CODE_COLUMNS 10

static void put_heading(struct listing *listing, const struct text *heading)
{
    if (strcmp(heading->chars, listing->heading.chars) != 0)
        fprintf(listing->out, "%s%s:\n", listing->heading.length ? "\n" : "", heading->chars);
    listing->heading = *heading;
}

static void put_words(const struct listing *listing, const char *text)
{
    for (; *text; text++)
        fputc(g_ascii_iscntrl(*text) ? ' ' : *text, listing->out);
}

static void put_description(const struct listing *listing, const char *brief, const char *longer)
{
    if (!listing->no_description)
        put_words(listing, listing->long_description && longer && *longer ? longer : brief);
}

static void put_detail(const struct listing *listing, const char *label, const char *text)
{
    if (listing->details && *text) {
        fprintf(listing->out, "      %s", label);
        put_words(listing, text);
        fputc('\n', listing->out);
    }
}

static void add_key(json_t *row, const char *key, const char *text)
{
    if (text && *text)
        json_object_set_new(row, key, json_string(text));
}

static json_t *add_row(const struct listing *listing, const char *unit, bool available,
                       const char *note)
{
    json_t *row = json_pack("{s:s, s:b}", "Unit", unit, "Available", available);

    add_key(row, "Note", note);
    need_memory(json_array_append_new(listing->rows, row) == 0);
    return row;
}

static const char *pmu_name(const char *core_type)
{
    return !core_type ? "cpu" : strcmp(core_type, "E-core") == 0 ? "cpu_atom" : "cpu_core";
}

/* In the form that -e takes. */
static struct text terms_of(const struct tally_catalog_entry *entry)
{
    uint64_t code = entry->code;
    const struct {
        const char *name;
        uint64_t value;
    } terms[] = {
        {"umask", FIELD(code, 15, 8) | FIELD(code, 47, 40) << 8},
        {"cmask", FIELD(code, 31, 24)},
        {"edge", FIELD(code, 18, 18)},
        {"inv", FIELD(code, 23, 23)},
        {"config1", entry->extra},
    };
    struct text text = {0};

    if (!entry->has_code)
        return text;
    text_add(&text, "%s/event=0x%lx", pmu_name(entry->core_type),
             FIELD(code, 7, 0) | FIELD(code, 35, 32) << 8);
    for (size_t i = 0; i < ARRAY_SIZE(terms); i++)
        if (terms[i].value)
            text_add(&text, ",%s=0x%lx", terms[i].name, terms[i].value);
    text_add(&text, "/");
    return text;
}

static struct text heading_of(const struct tally_catalog_entry *entry)
{
    struct text heading = {0};

    if (entry->generic)
        text_add(&heading, "Generic events");
    else if (entry->topic)
        text_add(&heading, "perf's %s events of %s", entry->topic, entry->table);
    else
        text_add(&heading, "Events of %s", entry->table);
    if (entry->core_type && (entry->generic || entry->topic) && !entry->uncore)
        text_add(&heading, " %s each %s", entry->generic ? "of" : "on", entry->core_type);
    return heading;
}

static void print_event(struct listing *listing, const struct tally_catalog_entry *entry,
                        const char *whole_name)
{
    static const char *const note_labels[] = {[TALLY_SUPPORTED] = "counts",
                                              [TALLY_UNAVAILABLE] = "unavailable:",
                                              [TALLY_NOT_ACCEPTED] = "refused:"};
    struct text heading = heading_of(entry), name = {0}, raw = {0};

    put_heading(listing, &heading);
    text_add(&name, "%s%s", entry->umask ? "  :" : "", entry->umask ?: whole_name);
    if (entry->has_code && !entry->extra)
        text_add(&raw, "r%04lx", entry->code);
    fprintf(listing->out, "  %-*s %-*s ", NAME_COLUMNS, name.chars, CODE_COLUMNS, raw.chars);
    put_description(listing, entry->description, entry->long_description);
    if (entry->alias)
        fprintf(listing->out, " (also %s)", entry->alias);
    if (entry->note)
        fprintf(listing->out, " [%s %s]", note_labels[entry->support], entry->note);
    fputc('\n', listing->out);
    put_detail(listing, "", terms_of(entry).chars);
    listing->has_shown_events = true;
}

static const char *type_of(const struct tally_catalog_entry *entry)
{
    static const char *const types[][2] = {{"hardware", "Hardware event"},
                                           {"cache", "Hardware cache event"},
                                           {"software", "Software event"},
                                           {"tool", "Tool event"},
                                           {"pfm", "PFM event"}};

    for (size_t i = 0; i < ARRAY_SIZE(types); i++)
        if (strcmp(types[i][0], entry->category) == 0)
            return types[i][1];
    return "Kernel PMU event";
}

void list_show_event(struct listing *listing, const struct tally_catalog_entry *entry)
{
    /* perf shows its names in lower case. */
    g_autofree char *name = entry->topic ? g_ascii_strdown(entry->name, -1)
                                         : g_strjoin(":", entry->name, entry->umask, NULL);
    json_t *row;

    listing->shown++;
    if (!listing->json && !listing->names_only)
        print_event(listing, entry, name);
    else if (!listing->json && entry->support != TALLY_NEEDS_UMASK)
        fprintf(listing->out, "%s ", name);
    if (!listing->json || entry->support == TALLY_NEEDS_UMASK)
        return;
    row = add_row(listing, entry->uncore ?: pmu_name(entry->core_type),
                  entry->support == TALLY_SUPPORTED, entry->note);
    add_key(row, "Topic", entry->topic);
    add_key(row, "EventName", name);
    add_key(row, "EventAlias", entry->alias);
    add_key(row, "EventType", type_of(entry));
    add_key(row, "Deprecated", entry->deprecated ? "1" : NULL);
    add_key(row, "BriefDescription", entry->description);
    add_key(row, "PublicDescription", entry->long_description);
    add_key(row, "Encoding", terms_of(entry).chars);
}

static void print_metric(struct listing *listing, const struct tally_metric *metric)
{
    struct text heading = {0};

    text_add(&heading, "Metrics%s%s", metric->core_type ? " of each " : "",
             metric->core_type ?: "");
    put_heading(listing, &heading);
    fprintf(listing->out, "  %-*s ", NAME_COLUMNS, metric->name);
    put_description(listing, metric->description, metric->long_description);
    if (metric->note)
        fprintf(listing->out, " [%s%s]", metric->available ? "" : "unavailable: ", metric->note);
    fputc('\n', listing->out);
    put_detail(listing, "= ", metric->formula);
    put_detail(listing, "threshold: ", metric->threshold);
    put_detail(listing, "groups: ", metric->groups);
}

void list_show_metric(struct listing *listing, const struct tally_metric *metric)
{
    json_t *row;

    listing->shown++;
    if (!listing->json) {
        if (listing->names_only)
            fprintf(listing->out, "%s ", metric->name);
        else
            print_metric(listing, metric);
        return;
    }
    row = add_row(listing, pmu_name(metric->core_type), metric->available, metric->note);
    add_key(row, "MetricGroup", metric->groups);
    add_key(row, "MetricName", metric->name);
    add_key(row, "MetricExpr", metric->formula);
    add_key(row, "MetricThreshold", metric->threshold);
    add_key(row, "MetricUnit", metric->unit);
    add_key(row, "BriefDescription", metric->description);
    add_key(row, "PublicDescription", metric->long_description);
}

/* In JSON, the metrics name their groups. */
void list_show_group(struct listing *listing, const char *name, const char *description,
                     const GPtrArray *members)
{
    struct text heading = {0};

    listing->shown++;
    if (listing->names_only && !listing->json)
        fprintf(listing->out, "%s ", name);
    if (listing->names_only || listing->json)
        return;
    text_add(&heading, "Metric groups");
    put_heading(listing, &heading);
    fprintf(listing->out, "  %-*s", description ? MAX(NAME_COLUMNS, (int)strlen(name)) + 1 : 0,
            name);
    put_description(listing, description ?: "", NULL);
    fputc('\n', listing->out);
    for (unsigned i = 0; i < members->len; i++) {
        const struct tally_metric *metric = members->pdata[i];

        fprintf(listing->out, "    %s%s%s\n", metric->name, metric->core_type ? " on each " : "",
                metric->core_type ?: "");
    }
}

void list_finish(struct listing *listing)
{
    if (listing->json)
        json_dumpf(listing->rows, listing->out, JSON_INDENT(2) | JSON_ENSURE_ASCII);
    if (listing->json || listing->names_only)
        fputc('\n', listing->out);
    if (listing->has_shown_events)
        fputs("\nModifiers of any event:\n"
              "  :u    in user mode          :G    in guests\n"
              "  :k    in kernel mode        :H    in the hypervisor\n"
              "Modifiers of libpfm4's events (for perf's, write cpu/NAME,cmask=N,inv,edge/):\n"
              "  :c=N  count the cycles that have at least N events\n"
              "  :i    fewer than N instead\n"
              "  :e    only the first cycle of each such stretch\n",
              listing->out);
}
