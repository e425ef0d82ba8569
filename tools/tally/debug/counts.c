#include "counts.h"

#include "format/cell.h"

#define ROW_FORMAT "%20s %20s  %s"

bool debug_counts_start(struct debug_counts *counts, struct tally *tally, const char *vm,
                        const char *events)
{
    counts->set = tally_set_open(tally, events, 0);
    if (counts->set && tally_set_attach_vm(counts->set, vm) && tally_set_start(counts->set))
        return true;
    text_fail(&counts->error, "%s", tally_error());
    tally_set_close(g_steal_pointer(&counts->set));
    return false;
}

void debug_counts_close(struct debug_counts *counts)
{
    tally_reading_free(g_steal_pointer(&counts->last));
    tally_set_close(g_steal_pointer(&counts->set));
}

/* In no time at all there were no events, even if none was counted. */
static struct cell cell_of(struct tally_count count, const struct tally_event *event)
{
    return cell_count(tally_event_is_available(event) && event->guest &&
                          (count.coverage > 0 || !count.enabled),
                      count.value);
}

static void add_event(GString *out, const struct tally_event *event, unsigned index,
                      const struct tally_reading *step, const struct tally_reading *total)
{
    struct tally_count count = tally_total(step, index, TALLY_GUEST);
    uint64_t bound = 0;

    for (unsigned row = 0; row < step->vcpu_count; row++) {
        const struct tally_correction *correction = tally_reading_correction(step, row);

        bound += correction ? correction->bounds[index] : 0;
    }
    g_string_append_printf(out, ROW_FORMAT, cell_of(count, event).chars,
                           cell_of(tally_total(total, index, TALLY_GUEST), event).chars,
                           event->name);
    if (bound)
        g_string_append_printf(out, " (+-%s)", cell_count(true, bound).chars);
    if (count.coverage > 0 && count.coverage < 1)
        g_string_append_printf(out, " (scaled from %s of the time)",
                               cell_share(count.counted, count.enabled).chars);
    if (event->note)
        g_string_append_printf(out, " (%s)", event->note);
    g_string_append_c(out, '\n');
}

static struct cell emulated_in(const struct tally_reading *reading)
{
    uint64_t sum = 0;

    for (unsigned row = 0; row < reading->vcpu_count; row++)
        sum += reading->vcpus[row].emulated;
    return cell_count(true, sum);
}

void debug_counts_show(struct debug_counts *counts, const struct session *session, GString *out)
{
    struct tally_reading *total = counts->set ? tally_set_read(counts->set, 0) : NULL;
    struct tally_reading *between =
        total && counts->last ? tally_reading_between(counts->last, total) : NULL;
    const struct tally_reading *step = counts->last ? between : total;
    const struct tally_events *events;

    if (!step) {
        g_string_append_printf(out, "There are no counts: %s\n",
                               counts->set ? tally_error() : counts->error.chars);
        tally_reading_free(total);
        return;
    }
    events = tally_set_info(counts->set)->events;
    g_string_append_printf(out, ROW_FORMAT "\n", "since last asked", "since attaching", "GUEST");
    for (unsigned i = 0; i < events->count; i++)
        add_event(out, &events->list[i], i, step, total);
    g_string_append_printf(out, ROW_FORMAT "\n", emulated_in(step).chars, emulated_in(total).chars,
                           "emulated instructions");
    if (session_caveat(session))
        g_string_append_printf(out, "%s\n", session_caveat(session));
    tally_reading_free(between);
    tally_reading_free(counts->last);
    counts->last = total;
}
