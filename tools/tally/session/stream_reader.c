#include "stream_reader.h"

#include <unistd.h>

#include "cli/clock.h"
#include "cli/notes.h"
#include "cli/terminal.h"
#include "core/lib/config_value.h"

/* A request costs the target exits, so what has gathered is fetched in batches. */
#define READ_EVERY_MS 200

#define LONG_DRAIN_BYTES (8 * KIB) /* a second, at 115200 baud */
#define BAR_WIDTH        30

bool stream_reader_set_buffer(struct stream_reader *reader, const char *value, struct text *cause)
{
    uint64_t asked, *bytes = &reader->options.buffer_bytes;

    if (!config_read_size(value, &asked, cause))
        return false;
    if (asked < TALLY_MIN_STREAM_BYTES || asked > TALLY_MAX_STREAM_BYTES)
        return text_fail(cause, "expected a size from 4K to 1G");
    for (*bytes = TALLY_MIN_STREAM_BYTES; *bytes < asked;)
        *bytes *= 2;
    return true;
}

void stream_reader_prepare(struct stream_reader *reader, struct session *session)
{
    reader->session = session;
    session->measures = true;
    session->target.machine.buffer_bytes =
        reader->options.buffer_bytes ?: TALLY_DEFAULT_STREAM_BYTES;
}

const struct tally_stream_options *stream_reader_options(struct stream_reader *reader,
                                                         void *context)
{
    const struct session *session = reader->session;
    const struct choice *choice = &session->choice;
    unsigned count =
        choice->core_list ? 0 : choice_list_cores(choice, session->info, reader->cores);

    for (unsigned core = 0; choice->core_list && core < session->info->core_count; core++)
        if (choice->cores[core])
            reader->cores[count++] = core;
    reader->options = (struct tally_stream_options){.size = sizeof(reader->options),
                                                    .vm = choice->vm_name,
                                                    .cores = reader->cores,
                                                    .core_count = count,
                                                    .regions = session_uses_regions(session),
                                                    .buffer_bytes = reader->options.buffer_bytes,
                                                    .context = context};
    return &reader->options;
}

bool stream_reader_adopt(struct stream_reader *reader, struct tally_stream *stream)
{
    reader->stream = stream;
    reader->info = stream ? tally_stream_info(stream) : NULL;
    return session_check(reader->session, stream);
}

static bool read_some(struct stream_reader *reader)
{
    return session_check(reader->session, tally_stream_read(reader->stream)) &&
           (!reader->after_read || reader->after_read(reader->options.context));
}

bool stream_reader_was_enabled(const struct stream_reader *reader, uint64_t tsc)
{
    unsigned count = reader->switches ? reader->switches->len : 0;

    while (count && g_array_index(reader->switches, uint64_t, count - 1) > tsc)
        count--;
    return count % 2 == reader->control.starts_disabled;
}

static bool switch_stream(struct stream_reader *reader, bool on)
{
    struct session *session = reader->session;

    if (on == stream_reader_was_enabled(reader, UINT64_MAX))
        return true;
    if (!session_check(session, tally_refresh(session->tally)))
        return false;
    reader->switches = reader->switches ?: g_array_new(false, false, sizeof(uint64_t));
    g_array_append_vals(reader->switches, &session->info->tsc, 1);
    return true;
}

static bool obey(struct stream_reader *reader)
{
    enum control_command command = control_read(&reader->control);

    if ((command == CONTROL_ENABLE || command == CONTROL_DISABLE) &&
        !switch_stream(reader, command == CONTROL_ENABLE))
        return false;
    reader->is_done |= command == CONTROL_STOP;
    if (command != CONTROL_NONE)
        control_answer(&reader->control);
    return true;
}

static bool follow(struct stream_reader *reader)
{
    while (!reader->is_done) {
        enum session_wake wake =
            session_wait(reader->session, reader->control.commands,
                         reader->info->waiting_bytes ? 0 : clock_ms() + READ_EVERY_MS);

        if (wake != SESSION_TIME && wake != SESSION_FILE)
            return wake != SESSION_FAILED;
        if ((wake == SESSION_FILE && !obey(reader)) || !read_some(reader))
            return false;
    }
    return true;
}

static void draw_bar(uint64_t done, uint64_t total)
{
    static const char full[BAR_WIDTH + 1] = "##############################";

    fprintf(stderr, "\rtally: [%-*.*s] %3lu%% of %lu KiB%s", BAR_WIDTH,
            (int)(done * BAR_WIDTH / total), full, done * 100 / total, total / KIB,
            done == total ? "\n" : "");
    fflush(stderr);
}

static bool drain(struct stream_reader *reader)
{
    struct session *session = reader->session;
    uint64_t total = reader->info->waiting_bytes;
    bool is_long = total >= LONG_DRAIN_BYTES, draws = is_long && isatty(STDERR_FILENO),
         worked = true;

    terminal_forget_stop_signal();
    if (is_long)
        say_remark("fetching the %lu KiB that the target still holds; Ctrl-C leaves them",
                   total / KIB);
    while (worked && reader->info->waiting_bytes && !terminal_stop_signal()) {
        worked = read_some(reader);
        if (draws)
            draw_bar(total - MIN(total, reader->info->waiting_bytes), total);
    }
    if (draws && reader->info->waiting_bytes)
        fputc('\n', stderr);
    if (terminal_stop_signal())
        session->cut_short = STATUS_SIGNAL + terminal_stop_signal();
    return worked;
}

bool stream_reader_run(struct stream_reader *reader)
{
    struct session *session = reader->session;

    if (!session_check(session, reader->info->start_tsc || tally_stream_start(reader->stream)) ||
        !session_start(session) || !follow(reader) ||
        !session_check(session, tally_stream_stop(reader->stream)))
        return false;
    /* An emulator's guests would slow the link down, for a result that nobody reads. */
    if (session_has_own_vms(session) && (session->cut_short || reader->is_done) &&
        !session_stop(session))
        return false;
    if (!read_some(reader))
        return false;
    return !reader->info->waiting_bytes || drain(reader);
}
