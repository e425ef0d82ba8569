/*
 * Standard output and the files of -o. stdio forgets why a write has failed, and most code prints
 * without looking, so these streams remember the first failure themselves. tally then says why,
 * once, and ends with its status. For tally's main thread.
 */
#pragma once

#include <stdbool.h>
#include <stdio.h>

/* For main(). Unless it is a terminal, `stdout` becomes such a stream, and has no fileno(). */
void output_watch(void);

/* `flags` are O_APPEND or O_TRUNC. If it returns NULL, it has said why. fclose() ends it. */
FILE *output_open(const char *path, int flags);

/* Says why a file could not be made, by errno. That is a loss unless the path is to blame. */
void output_refuse(const char *path);

/* In place of fileno(), for any stream. */
int output_descriptor(FILE *out);

/* Takes any stream. False if something that was written to it is lost. */
bool output_flush(FILE *out);

/* Notes a loss that was found elsewhere, unless one is known. `cause` is an errno. */
void output_lose(int cause);

/*
 * 0 while nothing is lost. Otherwise the exit status: that of SIGPIPE if a pipe's reader has left,
 * which needs no words, or else STATUS_MACHINE_FAILED, after saying why.
 */
int output_status(void);
