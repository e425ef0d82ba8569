#include "plain_console.h"

#include <errno.h>
#include <poll.h>
#include <string.h>
#include <unistd.h>

#include "clock.h"
#include "console_state.h"
#include "errors.h"

#define KEY_DETACH 0x1d
/* Leaves any guest's console, clears the command line (Ctrl-U), and stops. */
#define STOP_COMMAND "\x1d\x15vm stop --all\r"

#define SEND_AGAIN_MS 50

static ssize_t forward_text(void *options, const char *bytes, size_t size)
{
    const struct tally_options *user = options;

    if (user->on_text)
        user->on_text(user->context, bytes, size);
    return (ssize_t)size;
}

static void publish(struct tally_console *console)
{
    console->state.has_spoken = console->console.has_spoken;
    console->state.firmware_size = console->console.firmware_length;
    console->state.unsent = console->sender.length;
    console->state.room = sender_room(&console->sender);
}

bool plain_console_open(struct tally_console *console, int file,
                        const struct tally_options *options, bool idle)
{
    console->file = file;
    console->options = *options;
    console->state = (struct tally_console_state){
        .idle = idle, .left_to_user = idle, .firmware = console->console.firmware};
    publish(console);
    console->console.out =
        fopencookie(&console->options, "w", (cookie_io_functions_t){.write = forward_text});
    return console->console.out || error_from_errno("allocate memory");
}

void plain_console_close(struct tally_console *console)
{
    if (console->console.out)
        fclose(console->console.out);
}

const struct tally_console_state *tally_console_state(const struct tally_console *console)
{
    return &console->state;
}

size_t tally_console_send(struct tally_console *console, const void *bytes, size_t size)
{
    size = MIN(size, sender_room(&console->sender));
    sender_add(&console->sender, bytes, size);
    /* Without waiting for the hypervisor's word, so that a user can leave even if it hangs. */
    if (memchr(bytes, KEY_DETACH, size))
        console->state.attached = false;
    publish(console);
    return size;
}

void tally_console_stop_vms(struct tally_console *console)
{
    console->sender.length = 0;
    tally_console_send(console, STOP_COMMAND, strlen(STOP_COMMAND));
}

static bool receive_text(struct tally_console *console)
{
    char bytes[PAGE_BYTES];
    ssize_t size = read(console->file, bytes, sizeof(bytes));

    if (size == 0 || (size < 0 && errno != EAGAIN))
        return tally_fail(TALLY_ERROR_LINK, "%s",
                          console->explain_end(console->options.context).chars);
    sender_heard(&console->sender);
    for (ssize_t i = 0; i < size; i++) {
        const char *line = console_take(&console->console, bytes[i]);

        if (!line)
            continue;
        publish(console);
        fflush(console->console.out);
        console_state_update(&console->state, line);
        if (console->options.on_line)
            console->options.on_line(console->options.context, line);
    }
    publish(console);
    fflush(console->console.out);
    return true;
}

enum tally_wake tally_console_wait(struct tally_console *console, int file, int timeout_ms)
{
    struct pollfd files[] = {{.fd = console->file, .events = POLLIN},
                             {.fd = file, .events = POLLIN}};

    sender_flush(&console->sender, console->file, clock_ms());
    publish(console);
    if (console->sender.length && (timeout_ms < 0 || timeout_ms > SEND_AGAIN_MS))
        timeout_ms = SEND_AGAIN_MS;
    if (poll(files, ARRAY_SIZE(files), timeout_ms) < 0)
        return TALLY_WAKE_SIGNAL;
    if (files[0].revents && !receive_text(console))
        return TALLY_WAKE_FAILED;
    if (files[1].revents)
        return TALLY_WAKE_FILE;
    return files[0].revents ? TALLY_WAKE_TEXT : TALLY_WAKE_TIME;
}
