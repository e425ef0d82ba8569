/* A scenario that marks regions from ring 3. */
#include "runtime.h"
#include "tally/guest.h"

/* Two instructions a round. */
static ALWAYS_INLINE void count_down(uint64_t rounds)
{
    __asm__ volatile("1: dec %0; jnz 1b" : "+r"(rounds));
}

/* Three of the six loops lie in a region. The first marker has nothing to end. */
static void mark_some_loops(uint64_t rounds)
{
    tally_region_end(1);
    count_down(rounds);
    tally_region_begin(1);
    tally_region_begin(2);
    count_down(rounds);
    tally_region_end(2);
    count_down(rounds);
    tally_region_end(1);
    count_down(rounds);
    tally_region_begin(3);
    count_down(rounds);
    tally_region_end(3);
    count_down(rounds);
}

SCENARIO(regions)
{
    say_outcome("ring3", attempt_in_ring3(mark_some_loops, number));
}
