/* Turns the rows of set_read's result into a reading. It touches only its arguments. */
#pragma once

#include "core/lib/schema.h"
#include "reading.h"
#include "tally/script.h"

#define ROWS_NOT_COUNTED (-1)
#define ROWS_ANY_VM      (-1)

/* How a set's events lie among the hypervisor's, of which a gated one takes one for each side. */
struct row_layout {
    unsigned wire_count;
    struct event_place {
        int guest, host; /* or ROWS_NOT_COUNTED */
        bool has_reasons;
        enum tally_source source; /* a time's places hold nothing, or the cycles of its rings... */
        int whole;                /* ...and then this one holds those of all rings */
    } places[TALLY_MAX_SET_EVENTS];
    int vm; /* whose vCPUs are kept, or ROWS_ANY_VM */
    const struct tally_info *info;
    bool gates_empty_cores; /* the first release does not, so there both counters see the same */
};

/* Adds one result's rows, and returns its cursor. A bad result sets the reader's `overrun`. */
uint64_t rows_read(struct reading *reading, const struct row_layout *layout,
                   struct wire_reader *in);

/* Fills in a row that has its core and room for its counts. False if the result is bad. */
MUST_CHECK bool rows_read_task(struct tally_task_row *row, unsigned event_count,
                               const struct row_layout *layout, const struct wire_task_row *wire);
