/* Scenarios whose profile is known. Interrupts stay off. */
#include "runtime.h"

#define ROUND_UNIT 100000
#define UNMAPPED   (8 * GIB)

/* Each must stay a function of its own, with a frame, and return to its caller. */
#define FRAMED __attribute__((noipa, optimize("no-optimize-sibling-calls")))

/* Asking for the frame's address makes even a leaf have one. */
static ALWAYS_INLINE void count_down(uint64_t count)
{
    __asm__ volatile("1: dec %0; jnz 1b" : "+r"(count) : "r"(__builtin_frame_address(0)) : "cc");
}

static FRAMED void sixty(void)
{
    count_down(3 * ROUND_UNIT);
}

static FRAMED void first_twenty(void)
{
    count_down(ROUND_UNIT);
}

static FRAMED void second_twenty(void)
{
    count_down(ROUND_UNIT);
}

static FRAMED void inner(void)
{
    sixty();
    first_twenty();
}

static FRAMED void outer(void)
{
    inner();
    second_twenty();
}

/* `number` rounds of a million instructions. */
FRAMED SCENARIO(split)
{
    for (uint64_t round = 0; round < number; round++)
        outer();
}

/* The pushes keep the compiler's own frame pointer safe. */
static FRAMED void with_unmapped_frame(uint64_t count)
{
    __asm__ volatile("push %%rbp; mov %1, %%rbp; 1: dec %0; jnz 1b; pop %%rbp"
                     : "+r"(count)
                     : "r"(UNMAPPED), "r"(__builtin_frame_address(0))
                     : "cc", "memory");
}

static FRAMED void with_circular_frame(uint64_t count)
{
    volatile uint64_t *frame = __builtin_frame_address(0);
    uint64_t next = *frame;

    *frame = (uint64_t)frame;
    count_down(count);
    *frame = next;
}

FRAMED SCENARIO(bad_frames)
{
    with_unmapped_frame(number);
    with_circular_frame(number);
    say_number("survived", 1);
}

/* Nearly all of this is the hypervisor's work. */
FRAMED SCENARIO(exiting)
{
    for (uint64_t i = 0; i < number; i++)
        __asm__ volatile("xor %%eax, %%eax; cpuid" ::: "rax", "rbx", "rcx", "rdx");
}
