#include <string.h>
#include <unistd.h>

#include "cli/clock.h"
#include "cli/terminal.h"
#include "command.h"
#include "session/session.h"

#define RETRY_MS 50
/* What was typed before the end of the input has been answered after this much silence. */
#define QUIET_MS (3 * SECOND_MS)

static const char usage[] =
    "Usage: tally console NAME [OPTION...] TARGET\n"
    "Join a guest's console to standard input and output, until Ctrl-] or until the VM stops.\n"
    "\n" TARGET_HELP;

struct attachment {
    struct session session;
    bool input_open, leaving;
    size_t length;
    char unsent[TALLY_MAX_REQUEST_BYTES / 2];
    uint64_t last_traffic_at;
};

/* The user has attached, so the guest may drive the terminal. */
static void show_text(void *context, const char *bytes, size_t size)
{
    struct attachment *attachment = context;

    fwrite(bytes, 1, size, stdout);
    if (fflush(stdout) || ferror(stdout))
        session_lose_output(&attachment->session);
    attachment->last_traffic_at = clock_ms();
}

static void read_keys(struct attachment *attachment)
{
    char *keys = attachment->unsent + attachment->length;
    ssize_t size = read(STDIN_FILENO, keys, sizeof(attachment->unsent) - attachment->length);
    const char *end = size > 0 ? memchr(keys, KEY_DETACH, (size_t)size) : NULL;

    attachment->input_open = size > 0 && !end;
    attachment->leaving = end;
    attachment->length += (size_t)(end ? end - keys : MAX(size, 0));
    attachment->last_traffic_at = clock_ms();
}

/* What the guest has no room for stays here. */
static bool send_keys(struct attachment *attachment)
{
    long taken = attachment->length ? tally_input(attachment->session.tally, attachment->unsent,
                                                  attachment->length)
                                    : 0;

    if (taken > 0) {
        attachment->length -= (size_t)taken;
        memmove(attachment->unsent, attachment->unsent + taken, attachment->length);
        attachment->last_traffic_at = clock_ms();
    }
    return session_check(&attachment->session, taken >= 0);
}

static bool is_over(const struct attachment *attachment)
{
    bool is_quiet = clock_ms() >= attachment->last_traffic_at + QUIET_MS;

    /* What came before Ctrl-] is still sent, as long as the guest takes it. */
    if (attachment->leaving)
        return !attachment->length || is_quiet;
    return !attachment->input_open && !attachment->length && is_quiet;
}

static void converse(struct attachment *attachment)
{
    enum session_wake wake;

    do {
        bool wants_keys = attachment->input_open && attachment->length < sizeof(attachment->unsent);

        wake = session_wait(&attachment->session, wants_keys ? STDIN_FILENO : -1,
                            clock_ms() + RETRY_MS);
        if (wake == SESSION_FILE)
            read_keys(attachment);
    } while ((wake == SESSION_FILE || wake == SESSION_TIME) && send_keys(attachment) &&
             !is_over(attachment));
}

static void attach(struct attachment *attachment)
{
    struct session *session = &attachment->session;
    const char *answer;

    if (!session_check(session, tally_vm_attach_console(session->tally, session->choice.vm_name)))
        return;
    answer = tally_vm_output(session->tally);
    attachment->input_open = !terminal_is_in_background();
    if (attachment->input_open)
        terminal_make_raw();
    say("%.*s", (int)strcspn(answer, "\n"), answer);
    session->on_text = show_text;
    if (session_start(session))
        converse(attachment);
    session->on_text = NULL;
    if (attachment->length)
        say("the guest has not read all the input");
    if (isatty(STDOUT_FILENO))
        putchar('\n');
}

static int console_main(int argc, char **argv)
{
    static struct attachment attachment;
    struct session *session = &attachment.session;
    struct operands operands =
        target_parse(&session->target, argc, argv, &(struct target_usage){.text = usage, 1});

    if (!operands.count)
        usage_error(argv[0], "the name of a VM must follow", argv[0]);
    session->choice.vm_name = operands.words[0];
    session->context = &attachment;
    if (session_open(session))
        attach(&attachment);
    return session_close(session);
}

const struct command console_command = {"console", "type into a guest's console", console_main};
