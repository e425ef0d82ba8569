/*
 * The queue of output for the serial port, and the same text on the screen. Nothing locks it: it is
 * for start-up, for the link's core as its own work, and for a core that this one is waiting for.
 */
#pragma once

#include "core/lib/frame.h"
#include "core/lib/text.h"

/* Both queue a whole line, the second as "tally: ...". */
void serial_send_line(const struct text *line);
void serial_say(const char *format, ...) PRINTF(1);

/* Until this is called with NULL, what serial_say() says goes there. Returns the place before. */
struct wire_writer *serial_redirect(struct wire_writer *to);

/* Where the queue ends now, and whether all before such a place has gone to the UART. */
uint32_t serial_position(void);
bool serial_has_sent(uint32_t position);

/*
 * For a writer whose line comes in pieces, such as a prompt. serial_resume_line() returns true if
 * its line is still open. Otherwise it ends anyone else's, and the writer must begin anew.
 */
bool serial_resume_line(const void *writer);
void serial_write(const void *bytes, size_t size);
void serial_end_line(void);

/* From now on, all text goes there too as it is queued. */
void serial_copy_text(void (*to)(const uint8_t *bytes, size_t size));

/* For tools alone: it is not shown on the screen. */
void serial_write_frame(const void *bytes, size_t size);

/* Whether the queue is short enough to take a report or console text without delaying replies. */
bool serial_has_room(void);
bool serial_is_idle(void);
uint64_t serial_dropped_bytes(void); /* for which the queue has had no room */

/* Gives the UART what it takes without waiting. Returns whether it would take more. */
bool serial_transmit(void);

/* Waits until all is sent: only for when no guest is running. */
void serial_flush(void);
