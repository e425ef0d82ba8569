/* A guest's bytes, on their way to one of our streams. For tally's main thread. */
#pragma once

#include <stdio.h>

#include "core/lib/utf8.h"

/* Set `file`, or leave it NULL to discard everything, and zero the rest. */
struct plain {
    FILE *file;
    int error; /* the errno of the first write that has failed, or 0 */
    bool mid_line;
    struct utf8_decoder decoder;
    size_t held_count;
    uint8_t held[UTF8_MAX_BYTES];
};

/* A file or a pipe gets them as they are. On a terminal, what is not text appears as \xNN. */
void plain_write(struct plain *plain, const char *bytes, size_t size);

/* Ends an unfinished line on a terminal, before tally itself speaks there. */
void plain_finish(struct plain *plain);

/* Copies foreign text without its escape sequences, control characters and empty lines. */
void plain_show(FILE *out, const char *prefix, const char *text, size_t length);
