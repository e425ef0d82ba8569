/*
 * The events that a CPU has, as `tally list` shows them. See docs/events.md. A catalog does not
 * change once it is made, and needs no machine from then on.
 */
#pragma once

#include "tally.h"

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

struct tally_catalog;

struct tally_catalog *tally_catalog_open(const struct tally *tally);
/*
 * With no machine at hand. `cpu` is a name of libpfm4's, such as "hsw" or "zen4", and `machine` one
 * of the lab's. If neither names a CPU, it is this computer's.
 */
struct tally_catalog *tally_catalog_for_cpu(const char *cpu, const char *machine);
void tally_catalog_close(struct tally_catalog *catalog); /* which may be NULL */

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
    const char *table;     /* libpfm4's for that type of core, if it has one */
    uint64_t code;         /* as in rCODE, if `has_code` */
    enum tally_support support;
    bool has_code;
    bool generic; /* it has this name on every CPU */
};

/*
 * NULL after the last. Each type of core has its generic events and then its own, and an event's
 * umasks follow it. An entry lasts as long as the catalog.
 */
const struct tally_catalog_entry *tally_catalog_entry(const struct tally_catalog *catalog,
                                                      unsigned index);

/* For an alias such as cpu-cycles, with no modifiers, the event's usual name. Otherwise `name`. */
const char *tally_event_usual_name(const char *name);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
