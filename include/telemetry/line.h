/* The way out over the serial line, and to the screen. For the line's core, one that it waits for,
 * or start-up. */
#pragma once

#include "core/lib/frame.h"
#include "core/lib/text.h"

/* Queues a whole line. */
void line_send(const struct text *line);
void line_say(const char *format, ...) PRINTF(1); /* as "tally: ..." */

/* Until it is called with NULL, what line_say() says goes there instead. */
void line_divert(struct wire_writer *to);

/* A mark is the place where the queue ends now. */
uint32_t line_mark(void);
bool line_has_sent(uint32_t mark);

/*
 * For a speaker whose line comes in pieces, such as a prompt. line_resume() returns true if its
 * line is still open. Otherwise it ends anyone else's, and the speaker must begin anew.
 */
bool line_resume(const void *speaker);
void line_write(const void *bytes, size_t size);
void line_end(void);

/* For tools alone: it is not shown on the screen. */
void line_write_frame(const void *bytes, size_t size);

/* Whether the queue is short enough to take a report or console text without delaying answers. */
bool line_is_hungry(void);
bool line_is_idle(void);

/* Gives the UART what it takes without waiting. Returns whether it would take more. */
bool line_pump(void);

/* Waits until all is sent: only for when no guest is running. */
void line_flush(void);
