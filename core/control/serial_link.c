/* The serial port as a link. Frames share it with the console, which also gets the keyboard's keys.
 */
#include "core/control/link.h"

#include "core/control/control.h"
#include "core/control/drops.h"
#include "drivers/clock.h"
#include "drivers/keyboard.h"
#include "drivers/uart.h"
#include "telemetry/serial.h"

/* It is polled slowly while it is quiet. After input more is likely, so then at the FIFO's pace. */
#define LISTEN_US 1000000

/* What one poll does at most, so that a guest on this core soon runs again. */
#define INPUT_BYTES_PER_POLL 64
#define ROUNDS_PER_POLL      16

static struct frame_decoder decoder;
static uint64_t listen_until, seen_overruns;
static bool has_more_to_send;

static void receive(uint64_t now)
{
    bool in_frame = false;

    /* A frame whose end was lost must not swallow what someone types much later. */
    if (now >= listen_until)
        decoder.inside = false;
    for (unsigned i = 0; i < INPUT_BYTES_PER_POLL; i++) {
        int byte = uart_receive();
        enum frame_result result;

        if (byte < 0 && (byte = keyboard_receive()) < 0)
            break;
        result = frame_decode(&decoder, (uint8_t)byte);
        if (result == FRAME_TEXT)
            console_receive((uint8_t)byte);
        else if (result == FRAME_COMPLETE)
            session_receive((struct link_address){&serial_link, 0},
                            (struct blob){decoder.payload, decoder.size});
        in_frame |= result != FRAME_TEXT;
        listen_until = clock_after_us(LISTEN_US);
    }
    /* Tools wake the port with padding that is meant to be lost, and repeat what else is. */
    if (uart_overruns() != seen_overruns && !in_frame) {
        uint64_t times = ++machine_drops[TALLY_DROP_INPUT_OVERRUNS];

        serial_say("some input came too fast and was lost (%lu time%s so far)", times,
                   plural(times));
    }
    seen_overruns = uart_overruns();
}

static uint64_t transmit(uint64_t now)
{
    bool busy = false;

    for (unsigned round = 0; round < ROUNDS_PER_POLL; round++) {
        busy |= serial_has_room() && supervisor_feed_serial(now);
        busy |= sessions_transmit(&serial_link);
        if (serial_is_idle() || !serial_transmit())
            break;
    }
    has_more_to_send = busy || !serial_is_idle();
    if (now < listen_until)
        return clock_after_us(uart_fifo_us() / 2);
    return clock_after_us(has_more_to_send ? uart_fifo_us() : QUIET_POLL_US);
}

static uint32_t send(uint64_t peer, struct blob payload)
{
    char chars[FRAME_CHARS(TALLY_MAX_REPLY_BYTES)];

    (void)peer;
    serial_write_frame(chars, frame_encode(payload.data, payload.size, chars));
    return serial_position();
}

static bool is_busy(void)
{
    return has_more_to_send || decoder.inside;
}

const struct link serial_link = {receive, transmit, send, serial_has_sent, is_busy, NULL, 0};
