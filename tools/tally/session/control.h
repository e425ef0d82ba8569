/*
 * When a measurement is on: perf's --delay, and its --control, by which another program switches
 * it. For tally's main thread.
 */
#pragma once

#include "cli/options.h"

#define MAX_DELAY_RANGES 64

/* Start with CONTROL_INIT. */
struct control {
    bool takes_ranges; /* as perf record does. Set it before the options */

    bool starts_disabled;
    unsigned range_count; /* 0 without a delay */
    struct delay_range {
        uint64_t from_ms, to_ms;
    } ranges[MAX_DELAY_RANGES];
    int commands, answers; /* descriptors, or -1. The first is that once its writer has left */
    bool was_used;
};

#define CONTROL_INIT                                                                               \
    {                                                                                              \
        .commands = -1, .answers = -1                                                              \
    }

enum control_command {
    CONTROL_NONE,
    CONTROL_ENABLE,
    CONTROL_DISABLE,
    CONTROL_STOP,
    CONTROL_OTHER, /* which needs only its answer */
};

struct option_group control_options(struct control *control);

/* After the options. It exits on bad usage. */
void control_check(const struct control *control, const char *command);

static inline bool control_is_delayed(const struct control *control)
{
    return control->starts_disabled || control->range_count;
}

/* When `commands` is readable. Unless the result is CONTROL_NONE, carry it out and answer. */
enum control_command control_read(struct control *control);
void control_answer(const struct control *control);
