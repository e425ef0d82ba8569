/*
 * The user's terminal and the signals that end tally, which must leave it as it was. For tally's
 * main thread; the signal handlers share only sig_atomic_t flags and the saved mode with it.
 */
#pragma once

#include <stdbool.h>

#define KEY_INTERRUPT 0x03 /* Ctrl-C */
#define KEY_NO_MORE   0x04 /* Ctrl-D */
#define KEY_DETACH    0x1d /* Ctrl-] */

/*
 * From now on SIGINT, SIGTERM and SIGHUP only ask us to stop. If we are still here
 * `timeout_seconds` later, say because nobody reads our output, they take effect after all.
 */
void terminal_catch_signals(unsigned timeout_seconds);

/* The first of those that came, or 0. */
int terminal_stop_signal(void);

/* Lifts that time limit, for saving results to a file, which waits for nobody. */
void terminal_allow_any_time(void);

/* For long work after one of them, which only another is to end. */
void terminal_forget_stop_signal(void);

/* Whether standard input is a terminal that belongs to another job, so that reading would stop us.
 */
bool terminal_is_in_background(void);

/* For terminal_restore(). False if standard input is not a terminal. */
bool terminal_remember(void);

/* Has each key delivered as typed, with no echo. False if standard input is not a terminal. */
bool terminal_make_raw(void);
void terminal_restore(void);
