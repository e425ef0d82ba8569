/*
 * One event as a user writes it: [TABLE::]NAME[:WORD...] or PMU/TERMS/[MODIFIERS]. See
 * docs/events.md. Any thread may call this, on data of its own.
 */
#pragma once

#include "terms.h"

#define SPELLING_MAX_LENGTH 255

struct spelling {
    const char *text;        /* the whole */
    struct text table, name; /* the name is empty if terms give the code */
    struct text attributes;  /* the words that are not modifiers, each after a colon */
    struct terms terms;
    bool names_pmu;       /* it has the form PMU/TERMS/, in which a name may be a mistyped term */
    enum core_type cores; /* that its PMU stands for; CORE_UNIFORM means all */
    const char *absence;  /* why no CPU can count it, or NULL */

    uint64_t levels; /* TALLY_SELECT_USER and TALLY_SELECT_KERNEL */
    bool guest, host;
    bool precise, pinned, weak, reads_group; /* p or P, D, W and S */
};

/*
 * Sets the error, with the cause alone. `text` must outlast the spelling. The CPU matters since a
 * word such as :e can be libpfm4's, and since the vendors' fields differ.
 */
MUST_CHECK bool spelling_parse(struct spelling *spelling, const char *text,
                               const struct cpu_model *model);

/* The length of the event with which `text` begins, up to a comma or brace outside its slashes. */
size_t spelling_length(const char *text);

/* spelling_encode.c */

/*
 * Fails on a mistake. An event that this kind of core cannot count comes back unavailable.
 * `generic` is set to the generic event that it names, or to NULL.
 */
struct generic;
MUST_CHECK bool spelling_encode(const struct spelling *spelling, const struct cpu_kind *kind,
                                struct encoding *encoding, const struct generic **generic);
