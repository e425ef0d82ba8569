#pragma once

#include <stdint.h>
#include <time.h>

#define SECOND_MS 1000UL

/* Milliseconds from some fixed moment. */
static inline uint64_t clock_ms(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * SECOND_MS + (uint64_t)now.tv_nsec / 1000000;
}
