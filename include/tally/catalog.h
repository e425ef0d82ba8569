/*
 * The events and metrics that a CPU has, as `tally list` shows them. See docs/metrics.md. A catalog
 * needs no machine once it is made.
 */
#pragma once

#include "metric.h"

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

struct tally_catalog;

struct tally_catalog *tally_catalog_open(struct tally *tally);
/*
 * With no machine at hand. `cpu` is a name of libpfm4's or perf's, such as "hsw", "alderlake" or
 * "zen5", and `machine` one of the lab's. If neither names a CPU, it is this computer's.
 */
struct tally_catalog *tally_catalog_for_cpu(const char *cpu, const char *machine);
void tally_catalog_close(struct tally_catalog *catalog); /* which may be NULL */

/*
 * Adds the events and metrics of perf's tables. It downloads them if they are missing, and says so
 * on standard error. If it fails, the catalog can still be used.
 */
bool tally_catalog_add_tables(struct tally_catalog *catalog);

enum tally_support {
    TALLY_SUPPORTED,    /* a `note` says what a substitute really counts */
    TALLY_NEEDS_UMASK,  /* one of the entries that follow */
    TALLY_UNAVAILABLE,  /* this CPU or the lab's model lacks it; `note` says which */
    TALLY_NOT_ACCEPTED, /* Tallyvisor does not program it; `note` says why */
};

/* The strings but `name` and `description` may be NULL. */
struct tally_catalog_entry {
    const char *name, *umask; /* written NAME:UMASK in a list of events */
    const char *alias, *description, *note;
    const char *core_type; /* "P-core" or "E-core" on a hybrid CPU */
    const char *table;     /* libpfm4's or perf's for that type of core, if it has one */
    uint64_t code;         /* as in rCODE, if `has_code` */
    enum tally_support support;
    bool has_code;
    bool generic; /* it has this name on every CPU */
    bool deprecated;
    const char *category; /* "hardware", "cache", "software", "tool", "pfm" or, for perf's, "pmu" */
    const char *topic, *long_description;
    const char *uncore; /* the unit outside the cores that it belongs to */
    uint64_t extra;     /* the value of its extra register, or 0 */
};

/*
 * NULL after the last. Each type of core has its generic events and then libpfm4's, and an event's
 * umasks follow it. perf's come last. An entry lasts until the catalog is closed or added to.
 */
const struct tally_catalog_entry *tally_catalog_entry(const struct tally_catalog *catalog,
                                                      unsigned index);

/* NULL after the last. Without a machine, it assumes that SMT is off. */
const struct tally_metric *tally_catalog_metric(const struct tally_catalog *catalog,
                                                unsigned index);

/* What a group of metrics is about, or NULL. */
const char *tally_catalog_group(const struct tally_catalog *catalog, const char *name);

/* For an alias such as cpu-cycles, with no modifiers, the event's usual name. Otherwise `name`. */
const char *tally_event_usual_name(const char *name);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
