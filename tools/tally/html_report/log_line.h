/*
 * Finds the serial line's own text in a log, whatever a console server, terminal program, journal
 * or CI service has put around it. For tally's main thread.
 *
 * No logger's format is known here. Each of the three speakers has a mark: `NAME| `,
 * `NAME: telem.` and `tally: `, and what comes before the mark is the logger's. The hypervisor
 * writes a guest's mark before all of that guest's text, so nothing that follows one is believed.
 */
#pragma once

#include "core/lib/base.h"

enum log_speaker {
    LOG_OTHER,
    LOG_GUEST,
    LOG_REPORT, /* it may still be cut short or garbled */
    LOG_HYPERVISOR,
};

#define LOG_REPORT_MARK ": telem."
#define LOG_GUEST_MARK  "| "

/* Calls `take` for each line that is not empty, from its speaker's mark on. */
void log_read_lines(struct blob file,
                    void (*take)(void *context, enum log_speaker speaker, const char *text),
                    void *context);
