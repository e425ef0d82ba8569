/* Figures as the tables show them. Where there is none, a dash stands. For tally's main thread. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define MODEL_NOTE       "Cycles and misses come from the lab's model, not from hardware."
#define BRIEF_MODEL_NOTE "cycles and misses come from the lab's model"

struct cell {
    char chars[sizeof("18,446,744,073,709,551,615.0000")];
};

extern bool cell_omits_commas; /* from counts, for --no-big-num */

struct cell cell_count(bool known, uint64_t count);
struct cell cell_milliseconds(uint64_t ns);
struct cell cell_share(uint64_t part, uint64_t whole);
struct cell cell_ratio(double above, double below);
