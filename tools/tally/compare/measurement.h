/* One side of a comparison: the rows of `tally stat --json`, added up run by run. For any thread.
 */
#pragma once

#include <glib.h>

#include "change.h"
#include "core/lib/text.h"
#include "tally/tally.h"

/* These two stand beside the events. Exits belong to no side. */
#define SECONDS_NAME "seconds"
#define EXITS_NAME   "exits"
#define NO_SIDE      TALLY_SIDE_COUNT

/* A metric's key begins with this, since some metrics are named as events are. */
#define METRIC_KEY "Metric "

/* One event and side, over all vCPUs, or one metric and side. */
struct quantity {
    char *name, *key; /* as it was written but for its side, and as event_name_parse() gives it */
    enum tally_side side;
    struct estimate estimate; /* of the runs in which all of it was counted */
    unsigned incomplete_runs;
    double least_coverage;
    char *note; /* why it was not counted, if a row says so */
    bool is_gated, is_uncorrected;

    struct run_sum {
        bool has_rows, is_incomplete;
        double value, bound, scaled;
    } sum; /* of the run that is being read */
};

static inline bool is_metric(const struct quantity *quantity)
{
    return g_str_has_prefix(quantity->key, METRIC_KEY);
}

struct measurement {
    const char *title; /* the file or the command */
    unsigned runs;
    GPtrArray *quantities; /* in the order of the rows */
    GHashTable *index;     /* of the same */
    GHashTable *settings;  /* from a name to a sorted GPtrArray of the values that it had */
    double tsc_khz, file_requests;
    bool lacks_bounds; /* as a file of the first release does */
};

/* Which rows to take. */
struct row_choice {
    const char *vm;       /* or NULL for all */
    unsigned turn, turns; /* if the second is not 0, only every so many runs, from that one on */
};

/* read.c. Whatever else is in the text is passed over. Release the result even after a failure. */
MUST_CHECK bool measurement_read(struct measurement *measurement, const char *text, size_t size,
                                 struct row_choice choice, struct text *cause);

/* measurement.c */
void measurement_init(struct measurement *measurement);
void measurement_release(struct measurement *measurement);

/* NULL if there is none. The second makes it then. */
struct quantity *measurement_find(const struct measurement *measurement, const char *key,
                                  enum tally_side side);
struct quantity *measurement_get(struct measurement *measurement, const char *name, const char *key,
                                 enum tally_side side);

void measurement_note_setting(struct measurement *measurement, const char *name, const char *value);

/* For g_free(): the setting's values with commas between them, or NULL if no row had it. */
char *measurement_setting(const struct measurement *measurement, const char *name);

/* Takes each quantity's `sum` as one run. */
void measurement_end_run(struct measurement *measurement);

/* event_name.c. Free both strings. */
struct event_name {
    char *shown; /* without :G and :H */
    char
        *key; /* the same for all spellings that differ only by aliases, case or modifiers' order */
    bool guest, host; /* whether it names that side */
};

struct event_name event_name_parse(const char *name);
