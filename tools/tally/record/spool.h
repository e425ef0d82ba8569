/*
 * Keeps a recording's samples on the disk until its end, when all is known that can name them. It
 * holds pointers, so only this process can read it; partial.c has what outlasts us. What fails
 * leaves errno. For tally's main thread.
 */
#pragma once

#include <stdio.h>

#include "samples.h"

/* Set `beside` and zero the rest. */
struct spool {
    const char *beside; /* a path; the files are in its folder, and have no names */
    unsigned core_count;
    struct spool_core {
        FILE *file; /* a core's samples come in the order of their times */
        struct taken_sample next;
        bool has_next;
    } cores[MAX_CORES];
    int error;
};

MUST_CHECK bool spool_add(struct spool *spool, const struct samples *samples);

/* Begins a pass over all of them. */
void spool_rewind(struct spool *spool);

/* Replaces the list by the next few in the order of their times. False at the end, or on `error`.
 */
bool spool_read(struct spool *spool, struct samples *samples);

void spool_close(struct spool *spool);
