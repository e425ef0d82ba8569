/* What stands between the slashes of PMU/TERMS/. Any thread may call this, on data of its own. */
#pragma once

#include "cpu.h"

/* Empty when zeroed. */
struct terms {
    struct text event;          /* the one term that is a name or a raw code, if there is one */
    struct text label;          /* of name= */
    uint64_t mask, bits;        /* the selector's fields that terms set, and their values */
    uint64_t extra;             /* for the extra register, or 0 */
    uint64_t period, frequency; /* one at most is not 0 */
    const char *note;           /* what is counted, if a term is ignored */
    const char *absence;        /* why it cannot be counted, if a term is to blame */
};

/* `text` ends before the closing slash. It sets the error, with the cause alone. */
MUST_CHECK bool terms_parse(struct terms *terms, const char *text, enum cpu_vendor vendor);

/* Offers the terms' names, for a mistake that was taken for an event's. */
struct nearest;
void terms_offer(struct nearest *nearest);
