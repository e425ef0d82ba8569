/* A small file of each kind of text that `tally report` reads. */
#pragma once

#include <glib.h>
#include <string.h>

#define TEXT_TRACE                                                                                 \
    "# tally trace on A CPU\n# note: A note.\n"                                                    \
    "    0.000001000 [000] web/0 sched: step=run ns=5\n"                                           \
    "    0.000002000 [000] web/0 exit: reason=IO rip=0x10 port=0x3f8 ns=300\n"                     \
    "    0.000003000 [000] web/0 exit: reason=IO rip=0x20 port=0x3f8 ns=1200\n"                    \
    "    0.000005000 [000] web/0 sched: step=halt ns=4000\n"

#define CHROME_TRACE                                                                               \
    "{\"traceEvents\": [\n"                                                                        \
    "{\"ph\":\"M\",\"name\":\"tally\",\"args\":{\"cpu\":\"A CPU\",\"notes\":[\"A note.\"]}},\n"    \
    "{\"cat\":\"sched\",\"ts\":1,\"args\":{\"vm\":\"web\",\"step\":\"run\",\"ns\":5}},\n"          \
    "{\"cat\":\"exit\",\"ts\":2,\"dur\":0.3,\n"                                                    \
    "  \"args\":{\"vm\":\"web\",\"reason\":\"IO\",\"rip\":\"0x10\",\"ns\":300}},\n"                \
    "{\"cat\":\"exit\",\"ts\":3,\"dur\":1.2,\n"                                                    \
    "  \"args\":{\"vm\":\"web\",\"reason\":\"IO\",\"rip\":\"0x20\",\"ns\":1200}},\n"               \
    "{\"cat\":\"sched\",\"ts\":1,\"dur\":4,\"args\":{\"vm\":\"web\",\"step\":\"halt\",\"ns\":"     \
    "4000}}"                                                                                       \
    "\n]}\n"

#define TABLE                                                                                      \
    "{\"point\": \"ipi\", \"vector\": 9, \"count\": 3, \"of\": \"ns\", \"sum\": 30, "              \
    "\"histogram\": [[4, 8, 1], [8, 16, 2]]}\n"

/* Of two vCPUs that have each counted `count`, `seconds` after the machine's start. */
static inline void add_report(GString *log, unsigned number, unsigned seconds, unsigned count,
                              const char *state)
{
    for (unsigned vcpu = 0; vcpu < 2; vcpu++) {
        g_autofree char *lines = g_strdup_printf(
            "GUEST@V3_PMON_RETIRED_INST_COUNT = %u\nHOST@V3_PMON_RETIRED_INST_COUNT = %u\n"
            "EXIT@IO = 4 instructions=%u tsc=%u\nCORE@TOTAL = 5 tsc=%u\n"
            "TIME@GUEST_TSC = %u\nTIME@HOST_TSC = %u",
            10 * count, count, count, count, seconds * 1000, count, count);

        for (char *rest = lines, *line; (line = strsep(&rest, "\n"));) {
            const char *side = strsep(&line, "@");

            g_string_append_printf(log, "web: telem.%u>%s:%u:%u:%s\n", number, side, vcpu, vcpu,
                                   line);
        }
    }
    g_string_append_printf(log, "web: telem.%u>STATE:0:0:VM = %s\n", number, state);
}

static inline GString *sound_log(void)
{
    GString *log = g_string_new("tally: TSC at 1 kHz, measured\n");

    add_report(log, 0, 1, 1, "running");
    g_string_append(log, "web| web: telem.1>GUEST:0:0:V3_PMON_RETIRED_INST_COUNT = 999\n");
    add_report(log, 1, 3, 5, "finished: powered off");
    return log;
}
