/*
 * Reads a stream of samples or trace records during a session:
 *
 *     stream_reader_prepare(), session_open(), open a stream with stream_reader_options(),
 *     stream_reader_adopt(), stream_reader_run(), tally_stream_close().
 *
 * What fails here has said why, as in session.h.
 * For tally's main thread.
 */
#pragma once

#include <glib.h>

#include "control.h"
#include "session.h"
#include "tally/record.h"

#define STREAM_BUFFER_OPTION                                                                       \
    {                                                                                              \
        "m,buffer", "SIZE", "each core's buffer on the target (default 4M)"                        \
    }

/* Start with a zeroed one, whose `control` is CONTROL_INIT if it is to run. */
struct stream_reader {
    struct session *session;
    struct tally_stream_options options;
    unsigned cores[MAX_CORES];
    struct tally_stream *stream;
    const struct tally_stream_info *info;
    bool (*after_read)(void *context); /* may be set; false ends the run, and it has said why */
    struct control control;
    bool is_done;     /* may be set, for an ordinary end before the VMs' */
    GArray *switches; /* the TSC of each enable and disable that has changed something; or NULL */
};

/* Takes that option's value. */
MUST_CHECK bool stream_reader_set_buffer(struct stream_reader *reader, const char *value,
                                         struct text *cause);

/* Gives a machine that is to be booted the memory for its buffers. */
void stream_reader_prepare(struct stream_reader *reader, struct session *session);

/* With the session's choice of VM, cores and regions. */
const struct tally_stream_options *stream_reader_options(struct stream_reader *reader,
                                                         void *context);

/* `stream` is NULL if it could not be opened. */
MUST_CHECK bool stream_reader_adopt(struct stream_reader *reader, struct tally_stream *stream);

/*
 * Starts it, if need be, and the VMs, and reads until they stop or the session is cut short. Then
 * it stops the stream and reads the rest, with a progress bar. A signal meanwhile leaves that rest
 * behind, in `waiting_bytes`.
 */
bool stream_reader_run(struct stream_reader *reader);

/* A stream cannot pause, so what `control` has disabled must be dropped by its time. */
bool stream_reader_was_enabled(const struct stream_reader *reader, uint64_t tsc);
