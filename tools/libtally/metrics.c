#include "metrics.h"

#include <math.h>
#include <stdlib.h>

#include "metric_list.h"

struct tally_metrics *metrics_open(const struct cpu *cpu, const struct tally_info *info,
                                   const struct tally_metric_options *options)
{
    struct tally_metrics *metrics = error_calloc(sizeof(*metrics));

    if (!metrics)
        return NULL;
    for (unsigned core = 0; core < info->core_count; core++)
        metrics->is_e_core[core] = info->cores[core].type == TALLY_E_CORE;
    metrics->book = book_open(cpu, info->tsc_khz);
    if (metrics->book && metrics_choose(metrics, options->names ?: "") &&
        metrics_plan(metrics, options))
        return metrics;
    tally_metrics_close(metrics);
    return NULL;
}

void tally_metrics_close(struct tally_metrics *metrics)
{
    if (!metrics)
        return;
    for (unsigned i = 0; i < metrics->count; i++)
        free(metrics->list[i]);
    book_close(metrics->book);
    free(metrics->events);
    free(metrics);
}

const char *tally_metrics_events(const struct tally_metrics *metrics)
{
    return metrics->events;
}

const struct tally_metric *tally_metric(const struct tally_metrics *metrics, unsigned index)
{
    return index < metrics->count ? &metrics->list[index]->public : NULL;
}

/* One side's sums over the vCPUs on the metric's kind of core. */
struct sums {
    struct tally_count counts[TALLY_MAX_SET_EVENTS];
    uint64_t ticks, elapsed_ticks;
};

static struct sums add_up(const struct tally_metrics *metrics, unsigned kind,
                          const struct tally_reading *reading, enum tally_side side)
{
    struct sums sums = {0};

    for (const struct tally_vcpu_row *row = reading->vcpus;
         row < reading->vcpus + reading->vcpu_count; row++) {
        if (kind != ALL_KINDS && metrics->is_e_core[row->core] != (kind == CPU_E_CORES))
            continue;
        sums.ticks += side == TALLY_GUEST ? row->guest_tsc : row->host_tsc;
        for (unsigned i = 0; i < metrics->event_count; i++)
            tally_count_add(&sums.counts[i], &(side == TALLY_GUEST ? row->guest : row->host)[i]);
    }
    for (unsigned i = 0; i < reading->core_count; i++)
        sums.elapsed_ticks = MAX(sums.elapsed_ticks, reading->cores[i].elapsed_tsc);
    return sums;
}

static double count_at(const struct sums *sums, int place)
{
    return place != NO_PLACE && sums->counts[place].coverage > 0 ? (double)sums->counts[place].value
                                                                 : NAN;
}

static double input_value(const struct tally_metrics *metrics, const struct chosen_metric *metric,
                          const struct sums *sums, unsigned index)
{
    const struct input *input = metrics->book->inputs[index];
    double khz = (double)metrics->book->tsc_khz;

    switch (input->kind) {
    case INPUT_EVENT:
        for (unsigned i = 0; i < metric->event_count; i++)
            if (metric->events[i].input == index)
                return count_at(sums, metric->events[i].place);
        return count_at(sums, metrics_find_place(metrics, metric, index));
    case INPUT_TICKS:
        return (double)sums->ticks;
    case INPUT_NANOSECONDS:
        return (double)sums->ticks * 1e6 / khz;
    case INPUT_SECONDS:
        return sums->elapsed_ticks ? (double)sums->elapsed_ticks / 1e3 / khz : NAN;
    case INPUT_CONSTANT:
        return input->constant;
    default:
        return NAN;
    }
}

static double evaluate(const struct tally_metrics *metrics, const struct chosen_metric *metric,
                       const struct sums *sums, const struct node *root)
{
    bool used[MAX_INPUTS] = {0};
    double inputs[MAX_INPUTS];

    node_list_inputs(root, used);
    for (unsigned i = 0; i < metrics->book->input_count; i++)
        inputs[i] = used[i] ? input_value(metrics, metric, sums, i) : NAN;
    return node_evaluate(root, inputs);
}

struct tally_metric_value tally_metric_compute(const struct tally_metrics *metrics, unsigned index,
                                               const struct tally_events *events,
                                               const struct tally_reading *reading,
                                               enum tally_side side)
{
    const struct chosen_metric *metric = index < metrics->count ? metrics->list[index] : NULL;
    struct tally_metric_value result = {.coverage = 1, .available = true};
    struct sums sums;
    double value;

    if (!metric || MIN(reading->event_count, events->count) < metrics->event_count)
        return (struct tally_metric_value){.note = "there is no such metric in that set"};
    if (!metric->public.available)
        return (struct tally_metric_value){.note = metric->public.note};
    sums = add_up(metrics, metric->definition->kind, reading, side);
    for (unsigned i = 0; i < metric->event_count; i++) {
        int place = metric->events[i].place;

        if (!tally_event_is_available(&events->list[place]))
            return (struct tally_metric_value){.note = events->list[place].note};
        result.coverage = fmin(result.coverage, sums.counts[place].coverage);
    }
    if (side == TALLY_GUEST ? !metric->public.guest : side != TALLY_HOST || !metric->public.host)
        return (struct tally_metric_value){.note = "it does not have that side", .available = true};
    if (!sums.ticks)
        return (struct tally_metric_value){.note = "that side did not run", .available = true};
    value = evaluate(metrics, metric, &sums, metric->definition->root);
    result.known = isfinite(value);
    if (!result.known) {
        result.note = result.coverage > 0 ? "its formula divides by zero"
                                          : "one of its events never had a counter";
        return result;
    }
    result.value = value * metric->definition->scale;
    value = metric->threshold ? evaluate(metrics, metric, &sums, metric->threshold) : NAN;
    result.has_threshold = !isnan(value);
    result.past_threshold = value > 0;
    return result;
}
