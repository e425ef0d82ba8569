/* A session's PROGRAM: its streams, and what became of its runs. For tally's main thread. */
#pragma once

#include "format/sheet.h"
#include "tally/program.h"

struct session;

/* Of the runs so far. Start with a zeroed one. */
struct program_runs {
    struct series elapsed_tsc;
    uint64_t last_elapsed_ns; /* 0 if the last run did not end */
    uint64_t file_requests, fetched_files, fetched_bytes, writable_requests;
    uint64_t last_requests; /* of both kinds, in the last run alone */
    char *example;
    bool said_what_it_lacked;
};

/* The options last as long as the session. */
const struct tally_program_options *program_options(struct session *session);

/* After each run: says what went wrong, and sets the session's status. */
void program_take_result(struct session *session);

/* That the counts include fetching files, or writing them. Each is empty if they do not. */
struct text program_note_on_fetches(const struct session *session);
struct text program_note_on_writes(const struct session *session);

/* Says both on standard error. */
void program_say_notes(const struct session *session);
