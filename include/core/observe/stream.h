/*
 * A tool's samples or trace records, buffered on each core until the tool fetches them. A stream
 * belongs to the link's core, and does not change while it runs.
 */
#pragma once

#include "core/lib/ring.h"
#include "core/lib/script.h"
#include "core/vm/observer.h"
#include "pmu/pmu.h"

/* With no selector at all, a timer takes the samples and the period is in TSC ticks. */
struct sample_event {
    uint64_t selector, efficient_selector;
    uint64_t period, frequency; /* one of them is 0 */
    struct event_needs needs[2];
};

/* One core's share. Once the stream has started, the link's core only empties the ring. */
struct stream_part {
    struct observer observer;
    struct stream *stream;
    struct pcpu *pcpu;
    const char *error;
    bool is_attached;
    struct guest_script *scripts[MAX_VMS];
    void *buffer; /* the ring's bytes, or the table's entries */
    struct ring ring;
    const uint64_t *lost;      /* how many records found no room */
    const struct table *table; /* of an aggregated stream; only the part's core may read it */
};

/* It has either events or points. */
struct stream {
    const char *owner;
    unsigned flags;
    const struct vm *vm;      /* NULL for all */
    uint64_t last_generation; /* VMs of a later one are left out */
    size_t buffer_bytes;
    bool cores[MAX_CORES];
    bool running, has_run, ungated;

    unsigned event_count;
    struct sample_event events[TALLY_MAX_SAMPLE_EVENTS];
    unsigned points;
    bool aggregated;
    struct trace_view views[TALLY_POINT_COUNT];

    struct script *scripts[MAX_VMS]; /* by VM. The stream frees them */

    /* Of one that feeds a probe. They are called on each part's core, and nothing is buffered. */
    void (*on_sample)(struct stream *stream, unsigned event, bool throttled); /* in the NMI */
    void (*on_record)(struct stream *stream, const struct vcpu *vcpu, enum tally_point point,
                      const struct trace_record *record);
    bool exits_at_once; /* their records do not wait for their cost */

    unsigned next_to_read;
    struct stream_part *parts[MAX_CORES];
};

/* For the link's core. A stream runs once. Releasing also stops it. */
MUST_CHECK bool stream_start(struct stream *stream, struct text *why_not);
void stream_stop(struct stream *stream);
void stream_release(struct stream *stream);

uint64_t stream_part_lost(const struct stream_part *part);

static inline bool stream_is_timed(const struct stream *stream)
{
    return !stream->events[0].selector && !stream->events[0].efficient_selector;
}
