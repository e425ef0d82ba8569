/* Reads one core's trace records. See docs/protocol.md. */
#pragma once

#include "core/lib/frame.h"
#include "tally/stream.h"

struct trace_event {
    uint64_t tsc;
    enum tally_point point; /* TALLY_POINT_COUNT for a record that only counts lost ones */
    uint64_t fields[TALLY_FIELD_COUNT];
};

/* Ready when zeroed. */
struct trace_decoder {
    uint64_t tsc;
    uint64_t fields[TALLY_POINT_COUNT][TALLY_FIELD_COUNT];
};

/* False if the record is malformed, or leaves `record` overrun. Then the decoder is unchanged. */
MUST_CHECK bool trace_decode(struct trace_decoder *decoder, struct wire_reader *record,
                             struct trace_event *event);
