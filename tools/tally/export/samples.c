/* Turns what a machine says into samples. */
#include <string.h>

#include "export.h"
#include "format/sheet.h"
#include "tally/drops.h"
#include "tally/lab.h"
#include "tally/vm.h"

struct taking {
    struct machine_samples *samples;
    const struct tally_info *info;
    const struct tally_events *events;
};

static void set(struct machine_samples *samples, enum metric metric, const char *const *labels,
                double value)
{
    g_tree_replace(samples->current, metric_series(metric, samples->machine, labels),
                   g_memdup2(&value, sizeof(value)));
}

/* A counter appears once there is something to say of it, and stays while its VM does. */
static void add(struct machine_samples *samples, enum metric metric, const char *const *labels,
                bool is_known, double amount)
{
    g_autofree char *series = metric_series(metric, samples->machine, labels);
    const double *sum = g_tree_lookup(samples->current, series);

    if (!sum && samples->earlier)
        sum = g_tree_lookup(samples->earlier, series);
    if (sum || is_known)
        set(samples, metric, labels, (sum ? *sum : 0) + (is_known ? amount : 0));
}

static struct text digits_of(unsigned number)
{
    struct text text = {0};

    text_add(&text, "%u", number);
    return text;
}

static double seconds(const struct taking *taking, uint64_t ticks)
{
    return ticks_to_ns(taking->info, (double)ticks) / 1e9;
}

static void take_states(struct machine_samples *samples, const struct tally *tally)
{
    static const char *const states[] = {
        [TALLY_VM_OFF] = "off",         [TALLY_VM_STARTING] = "starting",
        [TALLY_VM_RUNNING] = "running", [TALLY_VM_PAUSED] = "paused",
        [TALLY_VM_ENDING] = "ending",
    };
    const struct tally_info *info = tally_info(tally);

    set(samples, METRIC_UP, NULL, 1);
    set(samples, METRIC_CONNECTIONS, NULL, samples->connections);
    set(samples, METRIC_INFO,
        LABELS("cpu", info->brand, "mitigations", info->mitigations, "nested",
               info->nested ? "true" : "false", "modelled",
               tally_machine_is_modelled(info->lab) ? "true" : "false"),
        1);
    for (unsigned i = 0; i < info->vm_count; i++) {
        const struct tally_vm *vm = &info->vms[i];
        bool is_halted = vm->state == TALLY_VM_RUNNING && tally_vm_is_halted(tally, i);

        if (!vm->vcpu_count)
            continue;
        for (unsigned state = 0; state < ARRAY_SIZE(states); state++)
            set(samples, METRIC_VM_STATE, LABELS("vm", vm->name, "state", states[state]),
                vm->state == state && !is_halted);
        set(samples, METRIC_VM_STATE, LABELS("vm", vm->name, "state", "halted"), is_halted);
        set(samples, METRIC_VM_FAILED, LABELS("vm", vm->name), vm->outcome == TALLY_VM_FAILED);
        set(samples, METRIC_VM_STARTS, LABELS("vm", vm->name), vm->starts);
        set(samples, METRIC_VM_MEMORY, LABELS("vm", vm->name), (double)vm->memory);
        set(samples, METRIC_VM_VCPUS, LABELS("vm", vm->name), vm->vcpu_count);
    }
}

static bool is_repeated(const struct tally_events *events, unsigned index)
{
    for (unsigned i = 0; i < index; i++)
        if (strcmp(events->list[i].name, events->list[index].name) == 0)
            return true;
    return false;
}

static void take_event(const struct taking *taking, const struct tally_reading *reading,
                       unsigned row, unsigned index)
{
    const struct tally_vcpu_row *vcpu = &reading->vcpus[row];
    const struct tally_correction *correction = tally_reading_correction(reading, row);
    const struct tally_event *event = &taking->events->list[index];
    const struct tally_count *guest = &vcpu->guest[index], *host = &vcpu->host[index];
    const char *vm = taking->info->vms[vcpu->vm].name;
    struct text number = digits_of(vcpu->vcpu);
    const char *const *labels = LABELS("vm", vm, "vcpu", number.chars, "event", event->name);
    bool is_counted = guest->counted || !guest->enabled;

    if (event->guest)
        add(taking->samples, METRIC_EVENTS,
            LABELS("vm", vm, "vcpu", number.chars, "event", event->name, "side", "guest"),
            is_counted, (double)guest->value);
    if (event->host)
        add(taking->samples, METRIC_EVENTS,
            LABELS("vm", vm, "vcpu", number.chars, "event", event->name, "side", "host"),
            is_counted, (double)host->value);
    if (correction)
        add(taking->samples, METRIC_BOUND, labels, is_counted, (double)correction->bounds[index]);
    set(taking->samples, METRIC_COVERAGE, labels, guest->coverage);
}

static void take_vcpu(const struct taking *taking, const struct tally_reading *reading,
                      unsigned row)
{
    const struct tally_vcpu_row *vcpu = &reading->vcpus[row];
    const struct tally_events *events = taking->events;
    const char *vm = taking->info->vms[vcpu->vm].name, *const modes[] = {"guest", "host",
                                                                         "waiting"};
    const uint64_t ticks[] = {vcpu->guest_tsc, vcpu->host_tsc, vcpu->waiting_tsc};
    struct text number = digits_of(vcpu->vcpu);
    struct machine_samples *samples = taking->samples;

    if (!taking->info->vms[vcpu->vm].vcpu_count)
        return;
    for (size_t i = 0; i < ARRAY_SIZE(modes); i++)
        add(samples, METRIC_VCPU_TIME, LABELS("vm", vm, "vcpu", number.chars, "mode", modes[i]),
            true, seconds(taking, ticks[i]));
    add(samples, METRIC_EMULATED, LABELS("vm", vm), true, (double)vcpu->emulated);
    for (enum tally_exit i = 0; vcpu->reasons && i < TALLY_EXIT_COUNT; i++) {
        const struct tally_reason *reason = &vcpu->reasons[i];
        const char *const *labels = LABELS("vm", vm, "reason", tally_exit_name(i));
        bool has_occurred = reason->exits || reason->tsc;

        add(samples, METRIC_EXITS, labels, has_occurred, (double)reason->exits);
        add(samples, METRIC_EXIT_TIME, labels, has_occurred, seconds(taking, reason->tsc));
    }
    for (unsigned i = 0; events && i < events->count; i++)
        if (event_is_available(&events->list[i]) && !is_repeated(events, i))
            take_event(taking, reading, row, i);
}

static void take_counts(const struct taking *taking, const struct tally_reading *total,
                        const struct tally_reading *step)
{
    const struct tally_reading *of_cores = step ?: total;
    uint64_t lasting_vms = 0;

    for (unsigned row = 0; step && row < step->vcpu_count; row++) {
        lasting_vms |= BIT(step->vcpus[row].vm);
        take_vcpu(taking, step, row);
    }
    /* A VM that is new has no row in the step, and all of its total is news. */
    for (unsigned row = 0; row < total->vcpu_count; row++)
        if (!(lasting_vms & BIT(total->vcpus[row].vm)))
            take_vcpu(taking, total, row);
    for (unsigned i = 0; i < of_cores->core_count; i++) {
        const struct tally_core_row *core = &of_cores->cores[i];
        struct text number = digits_of(core->core);

        add(taking->samples, METRIC_CORE_TIME, LABELS("core", number.chars, "mode", "idle"), true,
            seconds(taking, core->idle_tsc));
        add(taking->samples, METRIC_CORE_TIME, LABELS("core", number.chars, "mode", "self"), true,
            seconds(taking, core->work_tsc));
    }
    for (unsigned i = 0; taking->events && i < taking->events->count; i++)
        set(taking->samples, METRIC_AVAILABLE, LABELS("event", taking->events->list[i].name),
            event_is_available(&taking->events->list[i]));
}

/* These are the hypervisor's own counts, which begin again at 0 with the machine or the VM. */
static void take_drop(void *context, const struct tally_drop *drop)
{
    static const enum metric metrics[] = {
        [TALLY_DROP_OUTPUT_BYTES] = METRIC_OUTPUT_BYTES,
        [TALLY_DROP_INPUT_BYTES] = METRIC_INPUT_BYTES,
        [TALLY_DROP_INPUT_OVERRUNS] = METRIC_INPUT_OVERRUNS,
        [TALLY_DROP_RECORDS] = METRIC_RECORDS,
        [TALLY_DROP_PROBE_LINES] = METRIC_PROBE_LINES,
        [TALLY_DROP_PROBE_UPDATES] = METRIC_PROBE_UPDATES,
        [TALLY_DROP_CONSOLE_BYTES] = METRIC_CONSOLE_BYTES,
        [TALLY_DROP_REPORTS] = METRIC_REPORTS,
        [TALLY_DROP_TX_FULL... TALLY_DROP_RX_STALE] = METRIC_FRAMES,
    };
    const struct taking *taking = context;
    enum metric metric = metrics[drop->kind];
    const char *vm = drop->vm < 0 ? NULL : taking->info->vms[drop->vm].name;

    _Static_assert(ARRAY_SIZE(metrics) == TALLY_DROP_KINDS, "each kind needs a metric");
    set(taking->samples, metric,
        !vm                       ? NULL
        : metric == METRIC_FRAMES ? LABELS("vm", vm, "cause", drop->name)
                                  : LABELS("vm", vm),
        (double)drop->count);
}

static int compare_series(const void *a, const void *b, void *context)
{
    (void)context;
    return strverscmp(a, b);
}

static int append_sample(void *series, void *value, void *text)
{
    sample_append(text, series, *(const double *)value);
    return false;
}

char *machine_samples_take(struct machine_samples *samples, struct tally *tally,
                           const struct tally_events *events, const struct tally_reading *total,
                           const struct tally_reading *step)
{
    struct taking taking = {samples, tally_info(tally), events};
    GString *text;

    g_clear_pointer(&samples->earlier, g_tree_unref);
    samples->earlier = samples->current;
    samples->current = g_tree_new_full(compare_series, NULL, g_free, g_free);
    take_states(samples, tally);
    take_counts(&taking, total, step);
    if (!tally_read_drops(tally, take_drop, &taking) &&
        tally_error_code() != TALLY_ERROR_UNSUPPORTED)
        return NULL;
    text = g_string_new("");
    g_tree_foreach(samples->current, append_sample, text);
    return g_string_free(text, false);
}
