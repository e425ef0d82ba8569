/* The real serial port: a 16550, polled. Without one, output vanishes and there is no input. */
#pragma once

#include "core/lib/base.h"

/* The first of COM1 to COM4 that answers if `port` is 0. False if there is none. */
bool uart_open(uint16_t port, uint32_t baud);
uint16_t uart_port(void);

/* How many bytes uart_send() can take now. */
unsigned uart_room(void);
void uart_send(uint8_t byte);

/* The next byte that has arrived, or -1. */
int uart_receive(void);

/* How often input was lost because we came too late for it. */
uint64_t uart_overruns(void);

/* How long the line takes to send or fill the FIFO. */
uint64_t uart_fifo_us(void);

/* Waits for the line, for a bounded time: only for when no guest is running. */
void uart_send_now(const char *bytes, size_t size);
