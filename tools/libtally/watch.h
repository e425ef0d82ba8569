/* What the console's lines have said about the hypervisor and its guests. See docs/report.md. */
#pragma once

#include "failure.h"

enum watch_event {
    WATCH_NOTHING,
    WATCH_BANNER,
    WATCH_ALL_STOPPED,
    WATCH_FAULT,     /* an error or a fatal line, after which nothing comes */
    WATCH_PANIC,     /* a backtrace follows */
    WATCH_BACKTRACE, /* nothing follows */
};

struct watch {
    bool ready; /* the banner has come, and the console takes input */
    bool has_counters;
    bool attached;      /* to a guest's console */
    bool idle;          /* no VM runs or is about to */
    bool left_to_user;  /* the last VM was stopped on request, or none starts by itself */
    bool rebooting;     /* the machine's end is intended */
    enum status status; /* the worst news so far */
};

void watch_init(struct watch *watch, bool any_vm_autostarts);
enum watch_event watch_line(struct watch *watch, const char *line);
