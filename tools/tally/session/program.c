#include <glib.h>
#include <string.h>
#include <unistd.h>

#include "cli/notes.h"
#include "session.h"

#define SHOWN_PATH_BYTES 100

static void take_output(void *context, int file, const char *bytes, size_t size)
{
    struct session *session = context;

    plain_write(file == STDOUT_FILENO ? &session->output : &session->errors, bytes, size);
}

/* A command that shows no output is not the program's terminal, and may want the keys itself. */
const struct tally_program_options *program_options(struct session *session)
{
    session->program_options =
        *TALLY_OPTIONS(tally_program_options, .takes_input = session->errors.file,
                       .stays = session->repeats && (session->target.guest.warmups ||
                                                     session->target.guest.second_program),
                       .on_output = take_output, .context = session);
    return &session->program_options;
}

static char *printable(const char *path)
{
    return g_strescape(path, "\"");
}

static void say_what_it_lacked(struct session *session, const struct tally_program_result *result)
{
    if (session->program.said_what_it_lacked)
        return;
    if (result->has_ended && !result->had_host_files) {
        plain_show(stderr, "  guest: ", result->console, strlen(result->console));
        say("the kernel has no virtio-fs or overlayfs, so the program had only its own files and "
            "those of --with, no input, and nothing --writable");
        session->program.said_what_it_lacked = true;
    } else if (result->hidden_example && result->status) {
        g_autofree char *path = printable(result->hidden_example);

        say("on a --port, the program could not see %s; --with PATH shows more", path);
        session->program.said_what_it_lacked = true;
    }
}

void program_take_result(struct session *session)
{
    const struct tally_program_result *result = tally_program_take_result(session->tally);
    struct program_runs *runs = &session->program;

    if (!session_check(session, result))
        return;
    if (result->lost_bytes)
        say("%lu bytes of the program's output were lost: the serial line had no room",
            result->lost_bytes);
    say_what_it_lacked(session, result);
    if (!result->has_ended) {
        plain_show(stderr, "  guest: ", result->console, strlen(result->console));
        say("the guest stopped before the program had ended");
    } else {
        series_add(&runs->elapsed_tsc,
                   (uint64_t)((double)result->elapsed_ns * (double)session->info->tsc_khz / 1e6));
    }
    runs->last_elapsed_ns = result->has_ended ? result->elapsed_ns : 0;
    runs->file_requests += result->file_requests;
    runs->fetched_files += result->fetched_files;
    runs->fetched_bytes += result->fetched_bytes;
    runs->writable_requests += result->writable_requests;
    runs->last_requests = result->file_requests + result->writable_requests;
    if (!runs->example && result->fetched_example)
        runs->example = printable(result->fetched_example);
    if (!session->status)
        session->status = result->has_ended ? result->status : STATUS_GUEST_FAILED;
}

struct text program_note_on_fetches(const struct session *session)
{
    const struct program_runs *runs = &session->program;
    struct text note = {0};

    if (!runs->file_requests)
        return note;
    text_add(&note, "Files were %s while counting: %lu request%s",
             runs->fetched_bytes ? "fetched" : "looked up", runs->file_requests,
             plural(runs->file_requests));
    if (runs->fetched_bytes)
        text_add(&note, " for %lu bytes", runs->fetched_bytes);
    if (runs->example)
        text_add(&note, ", as for %.*s", SHOWN_PATH_BYTES, runs->example);
    if (session->target.guest.warmups)
        text_add(&note, ". No warm-up had asked for them, or --memory is too small to keep them.");
    else
        text_add(&note, ". --warmup 1 fetches them beforehand.");
    return note;
}

struct text program_note_on_writes(const struct session *session)
{
    uint64_t requests = session->program.writable_requests;
    struct text note = {0};

    if (requests)
        text_add(&note, "The counts include %lu request%s to this computer for --writable paths.",
                 requests, plural(requests));
    return note;
}

void program_say_notes(const struct session *session)
{
    struct text notes[] = {program_note_on_fetches(session), program_note_on_writes(session)};

    for (size_t i = 0; i < ARRAY_SIZE(notes); i++)
        if (notes[i].length)
            say_remark("note: %s", notes[i].chars);
}
