/* What the parts of `tally list` share. For tally's main thread. */
#pragma once

#include <glib.h>
#include <jansson.h>
#include <regex.h>
#include <stdio.h>

#include "cli/options.h"
#include "tally/catalog.h"

/* One operand: a category, or else a regular expression, a glob or both. */
struct query {
    const char *word;
    unsigned category; /* as a bit, or 0 */
    bool is_regex, is_glob;
    regex_t regex;
};

struct listing {
    const char *cpu_name, *unit, *path;
    bool owners, no_description, long_description, details, deprecated, json, names_only;
    unsigned query_count;
    struct query queries[MAX_OPERANDS];
    bool searches_all_descriptions;

    FILE *out;
    json_t *rows;        /* of --json */
    struct text heading; /* the last that was printed */
    unsigned shown;
    bool has_shown_events;
};

/* query.c. The first has said why if it fails. */
MUST_CHECK bool list_add_query(struct listing *listing, const char *word);
void list_free_queries(struct listing *listing);
bool list_needs_tables(const struct listing *listing);
bool list_wants_event(const struct listing *listing, const struct tally_catalog_entry *entry);
bool list_wants_metric(const struct listing *listing, const struct tally_metric *metric);
bool list_wants_group(const struct listing *listing, const char *name, const char *description);

/* show.c. A group's `members` are struct tally_metric. */
void list_show_event(struct listing *listing, const struct tally_catalog_entry *entry);
void list_show_metric(struct listing *listing, const struct tally_metric *metric);
void list_show_group(struct listing *listing, const char *name, const char *description,
                     const GPtrArray *members);
void list_finish(struct listing *listing);
