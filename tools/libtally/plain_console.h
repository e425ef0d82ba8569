/* What lies behind tally/console.h's plain console. It has the rules of that header. */
#pragma once

#include "console.h"
#include "core/lib/text.h"
#include "sender.h"

struct tally_console {
    int file; /* stays its owner's */
    struct tally_options options;
    struct text (*explain_end)(void *context); /* with the options' context; set it after opening */
    struct console console;
    struct tally_console_state state;
    struct sender sender;
};

/* Takes a zeroed one. `idle` is for a machine on which no VM starts by itself. */
MUST_CHECK bool plain_console_open(struct tally_console *console, int file,
                                   const struct tally_options *options, bool idle);
/* It need not be open. */
void plain_console_close(struct tally_console *console);
