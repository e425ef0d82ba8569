/* A scenario whose events come at an even rate, half of them in ring 3. */
#include "runtime.h"

#define STEPS 10000

/* Each step has four instructions: a load, a store, a branch and one more. */
static void take_steps(uint64_t steps)
{
    uint64_t cell = 0, value;

    __asm__ volatile("1: mov %1, %2; mov %2, %1; dec %0; jnz 1b"
                     : "+r"(steps), "+m"(cell), "=&r"(value));
}

SCENARIO(steady)
{
    for (uint64_t round = 0; round < number; round++) {
        take_steps(STEPS);
        attempt_in_ring3(take_steps, STEPS);
    }
}
