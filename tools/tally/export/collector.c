/* Reads one machine at each interval, and connects again whenever that fails. */
#include <poll.h>
#include <stdio.h>

#include "cli/clock.h"
#include "cli/say.h"
#include "cli/terminal.h"
#include "export.h"

/* It takes no counter, and its set still has the exits and the times. */
#define NO_EVENTS "task-clock"

/* The file gets its first figures soon, whatever the interval. */
#define FIRST_INTERVAL_MS SECOND_MS
#define FIRST_RETRY_MS    SECOND_MS
#define TICK_MS           200

struct collector {
    const struct export_options *options;
    FILE *to_fleet;
    struct machine_samples samples;
    uint64_t retry_ms;
};

static void tell(const struct collector *collector, enum news news, const char *text)
{
    fprintf(collector->to_fleet, "%c%s%c", news, text, '\0');
    fflush(collector->to_fleet);
}

static bool gives_up(void *context)
{
    (void)context;
    return terminal_stop_signal();
}

/* Waiting by the library keeps the session alive. `tally` is NULL between two connections. */
static bool wait_until(struct tally *tally, uint64_t due)
{
    for (uint64_t now = clock_ms(); now < due && !terminal_stop_signal(); now = clock_ms()) {
        int ms = (int)MIN(due - now, TICK_MS);

        if (!tally)
            poll(NULL, 0, ms);
        else if (tally_wait(tally, -1, ms) == TALLY_WAKE_FAILED)
            return false;
    }
    return !terminal_stop_signal();
}

/* Replaces the reading in `total`. */
static bool read_once(struct collector *collector, struct tally *tally, struct tally_set *set,
                      struct tally_reading **total)
{
    const struct tally_events *events =
        collector->options->events ? tally_set_info(set)->events : NULL;
    struct tally_reading *earlier = *total, *step = NULL;
    g_autofree char *text = NULL;

    *total = tally_refresh(tally) ? tally_set_read(set, TALLY_READ_REASONS) : NULL;
    if (*total && (!earlier || (step = tally_reading_between(earlier, *total))))
        text = machine_samples_take(&collector->samples, tally, events, *total, step);
    tally_reading_free(earlier);
    tally_reading_free(step);
    if (text)
        tell(collector, NEWS_SAMPLES, text);
    return text;
}

static void follow(struct collector *collector, struct tally *tally, struct tally_set *set)
{
    uint64_t interval = collector->options->interval_ms;
    uint64_t due = clock_ms() + MIN(interval, FIRST_INTERVAL_MS);
    struct tally_reading *total = NULL;

    collector->samples.connections++;
    while (wait_until(tally, due) && read_once(collector, tally, set, &total)) {
        collector->retry_ms = FIRST_RETRY_MS;
        due = MAX(due + interval, clock_ms() + interval / 2);
    }
    tally_reading_free(total);
}

void collector_run(const struct export_options *options, const struct export_machine *machine,
                   int to_fleet)
{
    struct collector collector = {
        options, fdopen(to_fleet, "w"), {.machine = machine->name}, FIRST_RETRY_MS};
    struct tally_options link = {
        .name = command_title.chars, .baud = options->baud, .gives_up = gives_up};

    need_memory(collector.to_fleet);
    while (!terminal_stop_signal()) {
        struct tally *tally = tally_connect_with_key(machine->port, machine->key, &link);
        struct tally_set *set =
            tally ? tally_set_open(tally, options->events ?: NO_EVENTS, TALLY_SET_KEEP_UNAVAILABLE)
                  : NULL;

        if (set && tally_set_start(set))
            follow(&collector, tally, set);
        if (!terminal_stop_signal())
            tell(&collector,
                 !set && tally_status() == TALLY_BAD_INPUT &&
                         tally_error_code() != TALLY_ERROR_LIMIT &&
                         tally_error_code() != TALLY_ERROR_BUSY
                     ? NEWS_REFUSED
                     : NEWS_FAILED,
                 tally_error());
        tally_set_close(set);
        tally_close(tally);
        wait_until(NULL, clock_ms() + collector.retry_ms);
        collector.retry_ms = MIN(2 * collector.retry_ms, MAX(options->interval_ms, FIRST_RETRY_MS));
    }
    g_clear_pointer(&collector.samples.earlier, g_tree_unref);
    g_clear_pointer(&collector.samples.current, g_tree_unref);
}
