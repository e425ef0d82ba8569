/* Lists of events, with their groups. Any thread may call this, on data of its own. */
#pragma once

#include "cpu.h"
#include "tally/tally.h"

#define EVENT_LIST_FLAGS (TALLY_SET_KEEP_UNAVAILABLE | TALLY_SET_ALL_USER | TALLY_SET_ALL_KERNEL)

/* As tally_events_parse(). The second takes EVENT_LIST_FLAGS. `cpu` must outlast the list. */
struct tally_events *events_parse(const struct cpu *cpu, const char *text);
struct tally_events *events_parse_with(const struct cpu *cpu, const char *text, unsigned flags);

/* What struct tally_event has no room for. */
struct event_details {
    uint64_t extra[CPU_KINDS];
    uint8_t counters[CPU_KINDS];
    uint64_t levels;
    uint64_t period, frequency; /* its own, or 0 */
    bool pinned, weak, reads_group;
};

const struct event_details *events_details(const struct tally_events *events, unsigned index);

/* The fields that every request which adds an event has. `side` gates it, or is 0. */
#define EVENT_FIELDS(event, details, side)                                                         \
    .selector = (event)->selector[0] ? (event)->selector[0] | (side) : 0,                          \
    .efficient_selector = (event)->selector[1] ? (event)->selector[1] | (side) : 0,                \
    .extra = (details)->extra[0], .counters = (details)->counters[0],                              \
    .efficient_extra = (details)->extra[1], .efficient_counters = (details)->counters[1]

/* Where the group that begins at `first` ends. A single event is a group of one. */
unsigned events_group_end(const struct tally_events *events, unsigned first);

/* For what the target has refused: makes an event unavailable, or a group's members single. */
void events_give_up(struct tally_events *events, unsigned index, const char *reason);
void events_split_group(struct tally_events *events, unsigned first);

/* The later events move up. */
void events_remove(struct tally_events *events, unsigned index);
