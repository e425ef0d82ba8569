/*
 * The list of events for some metrics. Events that are counted at different times give a wrong
 * ratio if the load changes, so a metric's events form a group where they can. The groups are weak:
 * the library splits one that the counters cannot hold.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "events.h"
#include "generic.h"
#include "metric_list.h"

#define TOO_MANY "its events do not fit beside the others: the limit is 64, or 32 if they are gated"
_Static_assert(TALLY_MAX_SET_EVENTS == 64, "TOO_MANY has this number");

struct plan {
    const struct tally_metric_options *options;
    unsigned limit;
    bool begins_group[TALLY_MAX_SET_EVENTS + 1];
};

static struct text name_of(const struct tally_metrics *metrics, const struct chosen_metric *metric,
                           unsigned input)
{
    struct text name = metrics->book->inputs[input]->name;

    text_add(&name, "%s", metric->modifiers.chars);
    return name;
}

int metrics_find_place(const struct tally_metrics *metrics, const struct chosen_metric *metric,
                       unsigned input)
{
    struct text name = name_of(metrics, metric, input);

    for (unsigned place = 0; place < metrics->event_count; place++)
        if (strcasecmp(metrics->event_names[place].chars, name.chars) == 0)
            return (int)place;
    return NO_PLACE;
}

static bool take_own_events(struct tally_metrics *metrics, const char *list, struct plan *plan)
{
    struct tally_events *events =
        events_parse_with(&metrics->book->cpu, list, TALLY_SET_KEEP_UNAVAILABLE);

    for (unsigned i = 0; events && i < events->count; i++) {
        text_add(&metrics->event_names[metrics->event_count++], "%s", events->list[i].name);
        plan->limit -= plan->limit && time_needs_cycles(events->list[i].source);
    }
    tally_events_free(events);
    return metrics->event_count;
}

/* Returns false, and adds nothing, if there is no room. */
static bool place_events(struct tally_metrics *metrics, struct chosen_metric *metric,
                         struct plan *plan)
{
    unsigned first = metrics->event_count;
    bool used[MAX_INPUTS] = {0};

    node_list_inputs(metric->definition->root, used);
    for (unsigned input = 0; input < metrics->book->input_count; input++) {
        int place;

        if (!used[input] || metrics->book->inputs[input]->kind != INPUT_EVENT)
            continue;
        place = plan->options->no_merge ? NO_PLACE : metrics_find_place(metrics, metric, input);
        if ((place == NO_PLACE && metrics->event_count >= plan->limit) ||
            metric->event_count == TALLY_MAX_SET_EVENTS) {
            metrics->event_count = first;
            return false;
        }
        if (place == NO_PLACE) {
            place = (int)metrics->event_count++;
            metrics->event_names[place] = name_of(metrics, metric, input);
            plan->begins_group[place] = place == (int)first || metric->definition->avoids_group;
        }
        metric->events[metric->event_count].input = input;
        metric->events[metric->event_count++].place = place;
    }
    return true;
}

static bool write_list(struct tally_metrics *metrics, struct plan *plan, unsigned first)
{
    /* Then there is no reason to count any of them at different times. */
    bool all_fit = metrics->event_count - first <= metrics->book->cpu.general_counters &&
                   !plan->options->no_merge;
    size_t size;
    FILE *list = open_memstream(&metrics->events, &size);

    if (!list)
        return error_from_errno("allocate memory");
    for (unsigned i = first; i <= metrics->event_count; i++)
        plan->begins_group[i] = i == first || i == metrics->event_count ||
                                plan->options->no_group || (plan->begins_group[i] && !all_fit);
    fputs(plan->options->events ?: "", list);
    for (unsigned i = first; i < metrics->event_count; i++) {
        bool begins = plan->begins_group[i], ends = plan->begins_group[i + 1];

        fprintf(list, "%s%s%s%s", i ? "," : "", begins && !ends ? "{" : "",
                metrics->event_names[i].chars, ends && !begins ? "}:W" : "");
    }
    return fclose(list) == 0 || error_from_errno("allocate memory");
}

bool metrics_plan(struct tally_metrics *metrics, const struct tally_metric_options *options)
{
    struct plan plan = {options, .limit = TALLY_MAX_SET_EVENTS / (options->gated ? 2 : 1)};
    unsigned first;

    if (options->events && !take_own_events(metrics, options->events, &plan))
        return false;
    first = metrics->event_count;
    for (unsigned i = 0; i < metrics->count; i++) {
        struct chosen_metric *metric = metrics->list[i];

        if (metric->public.available && !place_events(metrics, metric, &plan)) {
            metric->public.available = false;
            metric->public.note = TOO_MANY;
        }
    }
    return !metrics->event_count || write_list(metrics, &plan, first);
}
