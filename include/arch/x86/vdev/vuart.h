/* COM1: a 16550A whose line is infinitely fast. */
#pragma once

#include "core/lib/ring.h"

#define VUART_PORT       0x3f8
#define VUART_PORTS      8
#define VUART_FIFO_BYTES 16

struct board;

struct vuart {
    struct ring *output, *input;
    uint8_t interrupt_enable, line_control, modem_control, modem_changes, scratch;
    uint8_t divisor[2];
    bool fifo_enabled, overrun, transmitter_interrupt, irq_asserted;
    uint8_t looped[VUART_FIFO_BYTES]; /* what was sent in loopback mode */
    uint8_t looped_count;
};

void vuart_power_on(struct vuart *uart, struct ring *output, struct ring *input);
uint8_t vuart_read(struct board *board, uint16_t port);
void vuart_write(struct board *board, uint16_t port, uint8_t value);

/* Brings the interrupt line up to date, as when input has arrived. */
void vuart_poll(struct board *board);
