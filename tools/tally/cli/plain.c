#include "plain.h"

#include <ctype.h>
#include <errno.h>
#include <string.h>
#include <unistd.h>

static void escape_held(struct plain *plain)
{
    for (size_t i = 0; i < plain->held_count; i++)
        fprintf(plain->file, "\\x%02x", plain->held[i]);
    plain->held_count = 0;
}

static void show_byte(struct plain *plain, uint8_t byte)
{
    enum utf8_result result = utf8_decode(&plain->decoder, byte);

    /* The byte that breaks off one character may start the next. */
    if (result == UTF8_INVALID && plain->held_count) {
        escape_held(plain);
        result = utf8_decode(&plain->decoder, byte);
    }
    plain->held[plain->held_count++] = byte;
    plain->mid_line = byte != '\n';
    if (result == UTF8_PARTIAL)
        return;
    if (result == UTF8_COMPLETE &&
        (byte == '\n' || byte == '\t' || utf8_is_printable(plain->decoder.code_point)))
        fwrite(plain->held, 1, plain->held_count, plain->file);
    else if (byte != '\r') /* as in the hypervisor's console */
        escape_held(plain);
    plain->held_count = 0;
}

void plain_write(struct plain *plain, const char *bytes, size_t size)
{
    if (!plain->file)
        return;
    if (isatty(fileno(plain->file)))
        for (size_t i = 0; i < size; i++)
            show_byte(plain, (uint8_t)bytes[i]);
    else
        fwrite(bytes, 1, size, plain->file);
    if ((fflush(plain->file) || ferror(plain->file)) && !plain->error)
        plain->error = errno;
}

void plain_finish(struct plain *plain)
{
    if (plain->mid_line)
        plain_write(plain, "\n", 1);
}

/* ECMA-48, 5.4: a control sequence runs from its introducer to a byte in this range. */
#define SEQUENCE_INTRODUCER "\033["
#define FINAL_BYTE_FIRST    '@'
#define FINAL_BYTE_LAST     '~'

/* Returns the sequence's last byte, or `at` if none starts there. */
static const char *skip_sequence(const char *at, const char *end)
{
    if (end - at <= 2 || memcmp(at, SEQUENCE_INTRODUCER, 2) != 0)
        return at;
    for (at += 2; at < end - 1 && (*at < FINAL_BYTE_FIRST || *at > FINAL_BYTE_LAST); at++)
        continue;
    return at;
}

void plain_show(FILE *out, const char *prefix, const char *text, size_t length)
{
    bool mid_line = false;

    for (const char *at = text, *end = text + length; at < end; at++) {
        if (isprint((unsigned char)*at)) {
            fprintf(out, "%s%c", mid_line ? "" : prefix, *at);
            mid_line = true;
        } else if (*at == '\n' && mid_line) {
            fputc('\n', out);
            mid_line = false;
        }
        at = skip_sequence(at, end);
    }
    if (mid_line)
        fputc('\n', out);
}
