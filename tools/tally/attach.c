#include "cli/options.h"
#include "cli/terminal.h"
#include "command.h"
#include "core/lib/config_value.h"
#include "tally/tally.h"

#define TICK_MS         200
#define TIMEOUT_SECONDS 15 /* enough for a port's command to end */

static const char usage[] =
    "Usage: tally attach [PORT] --listen unix:PATH [--baud RATE] [--key FILE]\n"
    "Hold a running machine's link until Ctrl-C, so that several commands can share it with\n"
    "--port unix:PATH. PORT is a TTY, udp:HOST[:PORT], tcp:HOST:PORT, unix:PATH or exec:COMMAND,\n"
    "and $TALLY_PORT by default.\n";

enum attach_option {
    LISTEN,
    PORT,
    BAUD,
    KEY
};

static const struct option_spec specs[] = {
    [LISTEN] = {"listen", "unix:PATH", "the socket to make"},
    [PORT] = {"port", "PORT", "another way to give PORT"},
    [BAUD] = {"baud", "RATE", "the baud rate of a TTY (default 115200)"},
    [KEY] = {"key", "FILE",
             "the key for a udp: port, or the machine's tally.conf (default $TALLY_KEY)"},
};

struct settings {
    const char *port, *key;
    struct tally_options options;
};

static bool take_option(void *context, unsigned index, const char *value, struct text *cause)
{
    struct settings *settings = context;

    if (index == BAUD)
        return config_read_baud(value, &settings->options.baud, cause);
    *(index == PORT  ? &settings->port
      : index == KEY ? &settings->key
                     : &settings->options.listen) = value;
    return true;
}

/* With no session of its own, it costs the target nothing and outlasts its resets. */
static int share(struct tally *tally, const char *listen)
{
    tally_end_session(tally);
    say("other commands can now use --port %s", listen);
    while (!terminal_stop_signal())
        if (tally_wait(tally, -1, TICK_MS) == TALLY_WAKE_FAILED)
            return say_error();
    return STATUS_SIGNAL + terminal_stop_signal();
}

static bool gives_up(void *unused)
{
    (void)unused;
    return terminal_stop_signal();
}

static int attach_main(int argc, char **argv)
{
    struct settings settings = {.options = {.name = command_title.chars, .gives_up = gives_up}};
    struct option_group group = {"Serial line", specs, ARRAY_SIZE(specs), take_option, &settings};
    const char *port = options_parse(argc, argv, usage, &group, 1);
    struct tally *tally;
    int status;

    if (port && settings.port)
        usage_error(argv[0], "unexpected argument", port);
    if (!settings.options.listen)
        usage_error(argv[0], "missing option", "--listen");
    terminal_catch_signals(TIMEOUT_SECONDS);
    tally = tally_connect_with_key(port ? port : settings.port, settings.key, &settings.options);
    if (!tally)
        return terminal_stop_signal() ? STATUS_SIGNAL + terminal_stop_signal() : say_error();
    status = share(tally, settings.options.listen);
    tally_close(tally);
    return status;
}

const struct command attach_command = {"attach", "let several commands share one serial line",
                                       attach_main};
