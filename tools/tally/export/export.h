/*
 * What the parts of `tally export` share. Calls of libtally wait for their machine, so each machine
 * has a process of its own, a collector, and none can delay another. A collector writes messages to
 * a pipe: an enum news, a text and a NUL. Each process has one thread.
 */
#pragma once

#include <stdint.h>

#include "metrics.h"
#include "tally/tally.h"

#define MAX_MACHINES 512

enum news {
    NEWS_SAMPLES = 's',
    NEWS_FAILED = 'f',  /* with the cause, as the next */
    NEWS_REFUSED = 'r', /* the port, key or events are wrong, so trying again is unlikely to help */
};

struct export_machine {
    const char *name, *port, *key;
};

struct export_options {
    const char *path; /* or NULL for standard output */
    char *events;     /* or NULL for none */
    uint32_t baud;
    uint64_t interval_ms, timeout_ms;
    bool once;
    GArray *machines;
};

/* fleet.c: runs the collectors and writes the file. Returns the exit status. */
int fleet_export(const struct export_options *options);

/* collector.c: all that a collector does, until a signal asks it to stop. */
void collector_run(const struct export_options *options, const struct export_machine *machine,
                   int to_fleet);

/* samples.c. Counters are sums of what each interval adds, so they never fall. */
struct machine_samples {
    const char *machine;
    unsigned connections;
    GTree *earlier, *current; /* from a series to its value, of the last interval and of this */
};

/*
 * For g_free(), or NULL with an error. `total` is a reading of a set with those events, which may
 * be NULL, and `step` is what it has gained since the last one, or NULL at first.
 */
char *machine_samples_take(struct machine_samples *samples, struct tally *tally,
                           const struct tally_events *events, const struct tally_reading *total,
                           const struct tally_reading *step);
