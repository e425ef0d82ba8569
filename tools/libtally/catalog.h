/*
 * libpfm4's tables of events, for any CPU. Any thread may call this; the first call starts libpfm4,
 * once.
 */
#pragma once

#include <perfmon/pfmlib.h>

#include "perf_events.h"

/* Each returns false after the last. Start from a zeroed one. A NULL table has no events. */
bool catalog_next_table(pfm_pmu_info_t *table); /* of a core */
bool catalog_next_event(const char *table, pfm_event_info_t *event);
bool catalog_next_attribute(const pfm_event_info_t *event, pfm_event_attr_info_t *attribute);

/* In any letter case. */
bool catalog_find(const char *table, const char *name, pfm_event_info_t *event);

/* Whether it has a choice of umasks. */
bool catalog_needs_umask(const pfm_event_info_t *event);

/*
 * `attributes` are umasks and libpfm4's modifiers, each after a colon. It never takes a default
 * where there is a choice of umasks. It and the next fill in all but `available` and `note`, and
 * end with catalog_check(). Their errors do not have the event's name.
 */
MUST_CHECK bool catalog_encode(const pfm_event_info_t *event, const char *attributes,
                               const struct cpu_model *model, struct encoding *encoding);

/* The same for an event of perf's tables. */
MUST_CHECK bool catalog_take_named(const struct named_event *event, const struct cpu_model *model,
                                   struct encoding *encoding);

/*
 * Drops the selector's bits that the hypervisor sets. It fails with TALLY_ERROR_UNSUPPORTED for
 * bits and extra registers that the hypervisor does not program.
 */
MUST_CHECK bool catalog_check(const struct cpu_model *model, struct encoding *encoding);

/* Whether that word, in any letter case, is one of the event's umasks or of libpfm4's modifiers. */
bool catalog_has_attribute(const pfm_event_info_t *event, const char *word);
