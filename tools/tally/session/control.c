#include "control.h"

#include <errno.h>
#include <fcntl.h>
#include <glib.h>
#include <poll.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cli/notes.h"
#include "core/lib/config_value.h"

/* perf's ends in a NUL, which programs that read five bytes count on. */
static const char answer[] = "ack\n";

enum control_option {
    DELAY,
    CONTROL
};

static const struct option_spec specs[] = {
    [DELAY] = {"D,delay", "MS", "begin this long after the start; -1 waits for --control's enable"},
    [CONTROL] = {"control", "fifo:CTL[,ACK]",
                 "take enable, disable and stop from that FIFO, or from fd:CTL[,ACK]"},
};

static bool read_range(struct control *control, char *word, struct text *cause)
{
    struct delay_range *range = &control->ranges[control->range_count];
    char *dash = control->takes_ranges ? strchr(word, '-') : NULL;
    unsigned from, to = 0;

    if (dash)
        *dash = '\0';
    if (control->range_count == MAX_DELAY_RANGES)
        return text_fail(cause, "the limit is %u ranges", MAX_DELAY_RANGES);
    if (!config_read_number(word, 0, INT_MAX, &from, cause) ||
        (dash && !config_read_number(dash + 1, 0, INT_MAX, &to, cause)))
        return text_fail(cause, "expected milliseconds%s or -1",
                         control->takes_ranges ? ", ranges such as 10-20,30-40," : "");
    *range = (struct delay_range){from, dash ? to : UINT32_MAX * 1000UL};
    if (range->to_ms <= from || (control->range_count && from < range[-1].to_ms))
        return text_fail(cause, "expected ranges in rising order");
    control->range_count += from || dash;
    return true;
}

static bool read_delay(struct control *control, const char *value, struct text *cause)
{
    g_auto(GStrv) words = g_strsplit(*value ? value : " ", ",", control->takes_ranges ? -1 : 1);

    control->range_count = 0;
    control->starts_disabled = strcmp(value, "-1") == 0;
    for (char **word = words; !control->starts_disabled && *word; word++)
        if (!read_range(control, *word, cause))
            return false;
    return true;
}

/* A FIFO is opened both ways, so that it neither blocks nor ends when a writer leaves. */
static bool open_end(const char *word, bool is_fifo, int *file, struct text *cause)
{
    struct stat facts;
    unsigned number;

    if (!is_fifo && !config_read_number(word, 0, INT_MAX, &number, cause))
        return false;
    *file = is_fifo ? open(word, O_RDWR | O_NONBLOCK | O_CLOEXEC) : (int)number;
    if (*file < 0 || fstat(*file, &facts))
        return text_fail(cause, "%s: %s", word, strerror(errno));
    return !is_fifo || S_ISFIFO(facts.st_mode) ||
           text_fail(cause, "%s is no FIFO; mkfifo makes one", word);
}

static bool take_option(void *settings, unsigned index, const char *value, struct text *cause)
{
    struct control *control = settings;
    bool is_fifo = g_str_has_prefix(value, "fifo:");
    g_auto(GStrv) ends = NULL;

    if (index == DELAY)
        return read_delay(control, value, cause);
    if (is_fifo || g_str_has_prefix(value, "fd:"))
        ends = g_strsplit(strchr(value, ':') + 1, ",", 2);
    if (!ends || !*ends)
        return text_fail(cause, "expected fifo:CTL[,ACK] or fd:CTL[,ACK]");
    return open_end(ends[0], is_fifo, &control->commands, cause) &&
           (!ends[1] || open_end(ends[1], is_fifo, &control->answers, cause));
}

struct option_group control_options(struct control *control)
{
    return (struct option_group){"When to measure", specs, ARRAY_SIZE(specs), take_option, control};
}

void control_check(const struct control *control, const char *command)
{
    if (control->starts_disabled && control->commands < 0)
        usage_error(command, "after -D -1, nothing can begin the measurement but", "--control");
}

static enum control_command understand(const char *line)
{
    static const char *const words[] = {[CONTROL_ENABLE] = "enable",
                                        [CONTROL_DISABLE] = "disable",
                                        [CONTROL_STOP] = "stop",
                                        [CONTROL_OTHER] = "ping"};

    for (enum control_command command = CONTROL_ENABLE; command <= CONTROL_OTHER; command++)
        if (strcmp(line, words[command]) == 0)
            return command;
    if (!*line)
        return CONTROL_NONE;
    say_remark("--control: '%s' is ignored; there are enable, disable, stop and ping, for all "
               "events together",
               line);
    return CONTROL_OTHER;
}

/* Byte by byte, so that the next command keeps the descriptor readable. It needs no line end. */
enum control_command control_read(struct control *control)
{
    struct text line = {0};
    char byte;

    while (poll(&(struct pollfd){control->commands, POLLIN, 0}, 1, 0) > 0 &&
           line.length < TEXT_CAPACITY - 1) {
        ssize_t size = read(control->commands, &byte, 1);

        if (size == 0 || (size < 0 && errno != EAGAIN && errno != EINTR))
            control->commands = -1;
        if (size <= 0 || !byte || byte == '\n')
            break;
        text_add(&line, "%c", byte);
    }
    control->was_used = true;
    return understand(g_strstrip(line.chars));
}

void control_answer(const struct control *control)
{
    if (control->answers >= 0 && write(control->answers, answer, sizeof(answer)) < 0)
        say_remark("--control: cannot answer: %s", strerror(errno));
}
