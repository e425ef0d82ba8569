#include "telemetry/serial.h"

#include "core/lib/ring.h"
#include "core/lib/string.h"
#include "core/runtime/panic.h"
#include "drivers/screen.h"
#include "drivers/uart.h"

/* Room for the longest answer: mpstat's, on the largest machine. */
#define QUEUE_BYTES     (128 * KIB)
#define LOW_WATER_BYTES 256

/* A fast UART must not keep the core from its guest for long. */
#define BURST_BYTES 256

static uint8_t storage[QUEUE_BYTES];
static struct ring queue = {.bytes = storage, .capacity = QUEUE_BYTES};
static uint64_t reported_drops;
static struct wire_writer *redirection;
static void (*copy_text)(const uint8_t *bytes, size_t size);

/* At first the open line is the firmware's. */
static const void *line_owner = &queue;

void serial_write_frame(const void *bytes, size_t size)
{
    ring_put(&queue, bytes, (uint32_t)size);
}

void serial_copy_text(void (*to)(const uint8_t *bytes, size_t size))
{
    copy_text = to;
}

static bool put_text(const void *bytes, size_t size)
{
    if (!panic_has_begun())
        screen_write(bytes, size);
    if (copy_text)
        copy_text(bytes, size);
    return ring_put(&queue, bytes, (uint32_t)size);
}

void serial_write(const void *bytes, size_t size)
{
    put_text(bytes, size);
}

void serial_end_line(void)
{
    if (line_owner && put_text("\r\n", 2))
        line_owner = NULL;
}

bool serial_resume_line(const void *writer)
{
    if (line_owner == writer)
        return true;
    serial_end_line();
    line_owner = writer;
    return false;
}

void serial_send_line(const struct text *line)
{
    serial_end_line();
    if (line->length + 2 > ring_room(&queue)) {
        queue.dropped += line->length + 2;
        return;
    }
    serial_write(line->chars, line->length);
    serial_write("\r\n", 2);
}

void serial_say(const char *format, ...)
{
    struct text line;
    va_list arguments;

    text_clear(&line);
    if (!redirection)
        text_add(&line, "tally: ");
    va_start(arguments, format);
    text_add_list(&line, format, arguments);
    va_end(arguments);
    if (!redirection) {
        serial_send_line(&line);
    } else if (line.length < redirection->capacity - redirection->size) {
        line.chars[line.length] = '\n';
        memcpy(redirection->bytes + redirection->size, line.chars, line.length + 1);
        redirection->size += line.length + 1;
    } else {
        redirection->overrun = true;
    }
}

struct wire_writer *serial_redirect(struct wire_writer *to)
{
    struct wire_writer *before = redirection;

    redirection = to;
    return before;
}

uint32_t serial_position(void)
{
    return queue.written;
}

bool serial_has_sent(uint32_t position)
{
    return queue.written - position >= ring_used(&queue);
}

bool serial_has_room(void)
{
    return ring_used(&queue) < LOW_WATER_BYTES;
}

uint64_t serial_dropped_bytes(void)
{
    return queue.dropped;
}

bool serial_is_idle(void)
{
    return !ring_used(&queue);
}

bool serial_transmit(void)
{
    uint32_t sent = 0;

    if (queue.dropped != reported_drops && serial_has_room()) {
        serial_say("%lu bytes of output were dropped", queue.dropped - reported_drops);
        reported_drops = queue.dropped;
    }
    while (sent < BURST_BYTES && !serial_is_idle()) {
        uint32_t room = panic_has_begun() ? 0 : uart_room(), used = ring_used(&queue);
        uint32_t count = MIN(room, used);

        if (!count)
            return false;
        for (uint32_t i = 0; i < count; i++)
            uart_send(ring_peek(&queue, i));
        ring_skip(&queue, count);
        sent += count;
    }
    return true;
}

void serial_flush(void)
{
    char bytes[BURST_BYTES];

    while (!serial_is_idle())
        uart_send_now(bytes, ring_get(&queue, bytes, sizeof(bytes)));
}
