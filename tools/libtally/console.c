#include "console.h"

#include <ctype.h>
#include <string.h>

#define PREFIX_LENGTH (sizeof(HYPERVISOR_PREFIX) - 1)

/* ECMA-48, 5.4: a control sequence runs from its introducer to a byte in this range. */
#define SEQUENCE_INTRODUCER "\033["
#define FINAL_BYTE_FIRST    '@'
#define FINAL_BYTE_LAST     '~'

static void add(struct console *console, char byte)
{
    fputc(byte, console->out);
    console->mid_line = true;
    if (console->length < sizeof(console->line) - 1)
        console->line[console->length++] = byte;
}

/* Firmware leaves its cursor anywhere, so the first line need not follow a line end. */
static void take_from_firmware(struct console *console, char byte)
{
    const size_t half = sizeof(console->firmware) / 2;

    if (console->firmware_length == sizeof(console->firmware)) {
        memcpy(console->firmware, console->firmware + half, half);
        console->firmware_length = half;
    }
    console->firmware[console->firmware_length++] = byte;
    console->has_spoken = console->firmware_length >= PREFIX_LENGTH &&
                          memcmp(console->firmware + console->firmware_length - PREFIX_LENGTH,
                                 HYPERVISOR_PREFIX, PREFIX_LENGTH) == 0;
    for (size_t i = 0; console->has_spoken && i < PREFIX_LENGTH; i++)
        add(console, HYPERVISOR_PREFIX[i]);
}

static const char *end_line(struct console *console)
{
    fputc('\n', console->out);
    console->line[console->length] = '\0';
    console->length = 0;
    console->held_return = console->mid_line = false;
    return console->line;
}

const char *console_take(struct console *console, char byte)
{
    if (!console->has_spoken) {
        take_from_firmware(console, byte);
    } else if (byte == '\n') {
        return end_line(console);
    } else if (byte == '\r') {
        console->held_return = true;
    } else {
        /* A return that no line feed follows starts the line anew. */
        if (console->held_return && console->mid_line) {
            fputc('\r', console->out);
            console->length = 0;
        }
        console->held_return = false;
        add(console, byte);
    }
    return NULL;
}

void console_finish(struct console *console)
{
    if (console->mid_line)
        end_line(console);
}

/* Returns the sequence's last byte, or `at` if none starts there. */
static const char *skip_sequence(const char *at, const char *end)
{
    if (end - at <= 2 || memcmp(at, SEQUENCE_INTRODUCER, 2) != 0)
        return at;
    for (at += 2; at < end - 1 && (*at < FINAL_BYTE_FIRST || *at > FINAL_BYTE_LAST); at++)
        continue;
    return at;
}

void console_show_plainly(FILE *out, const char *prefix, const char *text, size_t length)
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
