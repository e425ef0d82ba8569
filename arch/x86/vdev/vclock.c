#include "arch/x86/vdev/vclock.h"

/* Bits after the binary point. */
#define TICKS_PER_TSC_POINT 56
#define TSC_PER_TICK_POINT  32
#define REMAINING_POINT     24

typedef unsigned __int128 uint128_t;

/* Long division, as the shifted numerator needs more than 64 bits. It rounds up. */
static uint64_t fixed_point_ratio(uint64_t numerator, uint64_t denominator, unsigned point)
{
    uint64_t quotient = numerator / denominator, rest = numerator % denominator;

    for (unsigned i = 0; i < point; i++) {
        quotient = 2 * quotient + 2 * rest / denominator;
        rest = 2 * rest % denominator;
    }
    return quotient + (rest != 0);
}

void vclock_init(struct vclock *clock, uint32_t hz, uint32_t tsc_khz)
{
    uint64_t tsc_hz = tsc_khz * 1000UL;

    clock->ticks_per_tsc = fixed_point_ratio(hz, tsc_hz, TICKS_PER_TSC_POINT);
    clock->tsc_per_tick = fixed_point_ratio(tsc_hz, hz, TSC_PER_TICK_POINT);
}

uint64_t vclock_ticks(const struct vclock *clock, uint64_t tsc)
{
    return (uint64_t)((uint128_t)tsc * clock->ticks_per_tsc >> TICKS_PER_TSC_POINT);
}

/* Only the distance is converted, so that rounding does not grow with the machine's uptime. */
uint64_t vclock_deadline(const struct vclock *clock, uint64_t tick, uint64_t now)
{
    uint128_t position = (uint128_t)now * clock->ticks_per_tsc;
    uint128_t target = (uint128_t)tick << TICKS_PER_TSC_POINT;

    if (target <= position)
        return now;

    uint128_t remaining = ((target - position) >> (TICKS_PER_TSC_POINT - REMAINING_POINT)) + 1;
    uint128_t wait = remaining * clock->tsc_per_tick >> (REMAINING_POINT + TSC_PER_TICK_POINT);

    return now + (uint64_t)wait + 1;
}

uint16_t vclock_to_bcd(unsigned number)
{
    unsigned bcd = 0;

    for (unsigned shift = 0; number; shift += 4, number /= 10)
        bcd |= number % 10 << shift;
    return (uint16_t)bcd;
}

uint16_t vclock_from_bcd(unsigned bcd)
{
    unsigned number = 0;

    for (unsigned weight = 1; bcd; weight *= 10, bcd /= 16)
        number += bcd % 16 * weight;
    return (uint16_t)number;
}
