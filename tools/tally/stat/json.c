/* `tally stat --json`: one object a line. No row is a sum of others, so any column can be summed.
 */
#include <jansson.h>
#include <math.h>

#include "cli/say.h"
#include "stat.h"

#define JSON_FLAGS (JSON_ENSURE_ASCII | JSON_REAL_PRECISION(12))

/* Whose counts they are. */
struct place {
    unsigned core;
    const struct tally_vcpu_row *vcpu; /* NULL for SELF */
    enum tally_side side;
    uint64_t tsc;
    const struct tally_reason *reason;         /* or NULL for all */
    const struct tally_correction *correction; /* or NULL */
    const struct task_counts *task;            /* or NULL */
};

static json_t *number(bool known, uint64_t value)
{
    return known ? json_integer((json_int_t)value) : json_null();
}

static json_t *string(const char *text)
{
    return text ? json_string(text) : json_null();
}

static json_t *nanoseconds(const struct stat_job *job, bool known, double ticks)
{
    return number(known, (uint64_t)round(ticks_to_ns(job->session.info, ticks)));
}

static void add_keys(json_t *row, const struct stat_job *job, const struct place *place)
{
    const struct tally_vcpu_row *vcpu = place->vcpu;

    json_object_set_new(row, "run", number(true, job->run));
    if (job->options.interval_ms)
        json_object_set_new(row, "interval", json_real(stat_seconds(job, job->to_tsc)));
    json_object_set_new(row, "vm", string(vcpu ? job->session.info->vms[vcpu->vm].name : NULL));
    json_object_set_new(row, "vcpu", number(vcpu, vcpu ? vcpu->vcpu : 0));
    json_object_set_new(row, "core", number(true, place->core));
    if (stat_group_of(job, place->core))
        json_object_set_new(row, job->options.level->key,
                            number(true, stat_group_of(job, place->core)->number));
    if (job->options.summary)
        json_object_set_new(row, "summary", json_boolean(job->summary.is_shown));
    if (place->task) {
        g_autofree char *comm = g_utf8_make_valid(place->task->comm, -1);

        json_object_set_new(row, "comm", string(comm));
        json_object_set_new(row, "pid", number(place->task->has_pid, place->task->pid));
        json_object_set_new(row, "tid", number(place->task->has_pid, place->task->tid));
    }
    json_object_set_new(row, "side", string(side_names[place->side]));
    if (job->options.per_reason)
        json_object_set_new(
            row, "reason",
            string(place->reason ? tally_exit_name((enum tally_exit)(place->reason - vcpu->reasons))
                                 : NULL));
}

static void add_count(json_t *row, const struct stat_job *job, unsigned index,
                      const struct tally_count *count)
{
    const struct tally_event *event = &job->counters.info->events->list[index];
    bool known =
        event_is_available(event) && (count->counted || !count->enabled) && job->counting.was_on;
    uint64_t value = job->options.unscaled ? count->count : count->value;

    json_object_set_new(row, "event", string(event->name));
    json_object_set_new(row, "value", number(known, job->options.raw ? count->raw : value));
    if (event->source != TALLY_FROM_COUNTER)
        json_object_set_new(row, "unit", string("ns"));
    json_object_set_new(row, "coverage", json_real(known ? count->coverage : 0));
    json_object_set_new(row, "raw", number(known, count->raw));
    json_object_set_new(row, "corrected",
                        json_boolean(job->counters.info->corrected[index] && !job->options.raw));
    json_object_set_new(row, "method",
                        string(job->counters.info->gated[index] ? "gated" : "snapshot"));
    json_object_set_new(row, "note", string(event->note));
}

/* What was taken from GUEST went to HOST, in equal shares to its exits. */
static void add_bounds(json_t *row, const struct stat_job *job, const struct place *place,
                       unsigned event)
{
    const struct tally_correction *correction = job->options.raw ? NULL : place->correction;
    bool known = correction && job->counters.info->corrected[event] &&
                 !json_is_null(json_object_get(row, "value"));
    double share = 1;

    if (correction && place->reason)
        share = (double)place->reason->exits / (double)MAX(place->vcpu->exits, 1);
    json_object_set_new(
        row, "error_bound",
        number(known, known ? (uint64_t)ceil((double)correction->bounds[event] * share) : 0));
    json_object_set_new(
        row, "ns_error_bound",
        nanoseconds(job, correction, correction ? (double)correction->tsc_bound * share : 0));
}

static void add_activity(json_t *row, const struct stat_job *job, const struct place *place)
{
    const struct tally_vcpu_row *vcpu = place->vcpu;
    const struct tally_reason *reason = place->reason;

    json_object_set_new(row, "ns", nanoseconds(job, true, (double)place->tsc));
    json_object_set_new(row, "exits",
                        number(vcpu, reason ? reason->exits
                                     : vcpu ? vcpu->exits
                                            : 0));
    json_object_set_new(row, "emulated", number(vcpu && !reason, vcpu ? vcpu->emulated : 0));
    if (!reason)
        return;
    json_object_set_new(row, "mean_ns",
                        number(reason->exits, (uint64_t)round(reason_mean_ns(
                                                  job->session.info, reason->tsc, reason->exits))));
    for (size_t i = 0; i < PERCENTILE_COUNT; i++) {
        struct text key = {0};
        double ticks = 0;
        bool known = times_percentile(reason->times, percentiles[i].percent, &ticks);

        text_add(&key, "%s_ns", percentiles[i].name);
        json_object_set_new(row, key.chars, nanoseconds(job, known, ticks));
    }
}

static void add_settings(json_t *row, const struct stat_job *job)
{
    const struct tally_info *info = job->session.info;

    json_object_set_new(row, "cpu", string(info->brand));
    json_object_set_new(row, "vendor", string(info->vendor == TALLY_INTEL ? "Intel" : "AMD"));
    json_object_set_new(row, "family", number(true, info->family));
    json_object_set_new(row, "model", number(true, info->model));
    json_object_set_new(row, "stepping", number(true, info->stepping));
    json_object_set_new(row, "tsc_khz", number(true, info->tsc_khz));
    json_object_set_new(row, "machine", string(info->lab));
    json_object_set_new(row, "modelled", json_boolean(session_is_modelled(&job->session)));
    json_object_set_new(row, "nested", json_boolean(info->nested));
    json_object_set_new(row, "mitigations", string(info->mitigations));
    json_object_set_new(row, "regions", json_boolean(session_uses_regions(&job->session)));
    if (job->session.target.arguments)
        json_object_set_new(row, "file_requests",
                            number(!job->options.interval_ms, job->session.program.last_requests));
}

static void add_vm_settings(json_t *row, const struct stat_job *job, unsigned index)
{
    const struct tally_vm *vm = &job->session.info->vms[index];
    const struct working_set *set = &job->working_sets.vms[index];

    if (job->working_sets.wanted)
        json_object_set_new(row, "working_set", number(set->page_bytes, set->bytes));
    json_object_set_new(row, "memory", number(true, vm->memory));
    json_object_set_new(row, "telemetry", json_boolean(vm->telemetry));
}

static void print_row(const struct stat_job *job, const struct place *place, unsigned event,
                      const struct tally_count *count)
{
    json_t *row = json_object();

    need_memory(row);
    if (event_has_side(&job->counters.info->events->list[event], place->side) &&
        !job->metrics.only) {
        add_keys(row, job, place);
        add_count(row, job, event, count);
        add_activity(row, job, place);
        add_bounds(row, job, place, event);
        add_settings(row, job);
        if (place->vcpu)
            add_vm_settings(row, job, place->vcpu->vm);
        json_dumpf(row, job->out, JSON_FLAGS);
        fputc('\n', job->out);
    }
    json_decref(row);
}

/* A metric cannot be summed, so it has neither `event` nor `value`, and is a whole section's. */
void stat_print_json_of_metric(const struct stat_job *job, const struct section *section,
                               unsigned index, enum tally_side side)
{
    const struct tally_metric *metric = tally_metric(job->metrics.list, index);
    const struct tally_metric_value *value = &section->metrics[index][side].last;
    const struct scope *scope = &section->sheet.scope;
    json_t *row = json_object();

    need_memory(row);
    add_keys(row, job, &(struct place){.side = side});
    json_object_set_new(
        row, "vm", string(scope->vm != SCOPE_ANY ? job->session.info->vms[scope->vm].name : NULL));
    json_object_set_new(row, "core", number(scope->core != SCOPE_ANY, (uint64_t)scope->core));
    if (job->groups)
        json_object_set_new(row, job->options.level->key,
                            number(section->group, section->group ? section->group->number : 0));
    json_object_set_new(row, "metric", string(metric->name));
    json_object_set_new(row, "metric_value", value->known ? json_real(value->value) : json_null());
    json_object_set_new(row, "metric_unit", string(metric->unit));
    json_object_set_new(row, "core_type", string(metric->core_type));
    json_object_set_new(row, "coverage", json_real(value->known ? value->coverage : 0));
    json_object_set_new(row, "past_threshold",
                        value->has_threshold ? json_boolean(value->past_threshold) : json_null());
    json_object_set_new(row, "note", string(value->note ?: metric->note));
    add_settings(row, job);
    json_dumpf(row, job->out, JSON_FLAGS);
    fputc('\n', job->out);
    json_decref(row);
}

static void print_host(const struct stat_job *job, struct place place, unsigned event)
{
    const struct tally_vcpu_row *vcpu = place.vcpu;

    if (!vcpu->reasons || !stat_has_reasons(job, event)) {
        print_row(job, &place, event, &vcpu->host[event]);
        return;
    }
    for (place.reason = vcpu->reasons; place.reason < vcpu->reasons + TALLY_EXIT_COUNT;
         place.reason++) {
        place.tsc = place.reason->tsc;
        if (place.tsc || place.reason->exits || place.reason->host[event].count)
            print_row(job, &place, event, &place.reason->host[event]);
    }
}

static bool is_wanted(const struct stat_job *job, const struct tally_vcpu_row *vcpu)
{
    for (unsigned i = 0; i < job->section_count; i++)
        if (scope_has_vcpu(&job->sections[i].sheet.scope, vcpu))
            return true;
    return false;
}

void stat_print_json(const struct stat_job *job, const struct tally_reading *reading)
{
    bool is_first = true;

    for (unsigned i = 0; i < reading->vcpu_count; i++) {
        const struct tally_vcpu_row *vcpu = &reading->vcpus[i];
        struct place guest = {.core = vcpu->core,
                              .vcpu = vcpu,
                              .side = TALLY_GUEST,
                              .tsc = reading_side_tsc(reading, i, TALLY_GUEST, job->options.raw),
                              .correction = tally_reading_correction(reading, i)};
        struct place host = guest;

        host.side = TALLY_HOST;
        host.tsc = reading_side_tsc(reading, i, TALLY_HOST, job->options.raw);
        for (unsigned event = 0; event < reading->event_count && is_wanted(job, vcpu); event++) {
            /* The time that has passed has one row, which is the first vCPU's. */
            if (job->counters.info->events->list[event].source != TALLY_FROM_DURATION)
                print_row(job, &guest, event, &vcpu->guest[event]);
            else if (is_first && reading->core_count)
                print_row(job, &guest, event, &reading->cores[0].self[event]);
            print_host(job, host, event);
        }
        is_first &= !is_wanted(job, vcpu);
    }
    for (unsigned i = 0; i < reading->core_count && stat_shows_self(job); i++) {
        const struct tally_core_row *core = &reading->cores[i];
        struct place place = {.core = core->core, .side = TALLY_SELF, .tsc = core->work_tsc};

        for (unsigned event = 0; event < reading->event_count; event++)
            if (job->session.choice.cores[core->core])
                print_row(job, &place, event, &core->self[event]);
    }
}

/* The error bounds are those of the task's whole vCPU. */
void stat_print_json_of_tasks(const struct stat_job *job, const struct tally_reading *reading,
                              const GPtrArray *tasks)
{
    for (unsigned i = 0; i < tasks->len; i++) {
        const struct task_counts *task = tasks->pdata[i];
        struct place guest = {task->row.core, &task->row, TALLY_GUEST, task->row.guest_tsc,
                              .task = task},
                     host;

        for (unsigned row = 0; row < reading->vcpu_count; row++)
            if (reading->vcpus[row].vm == task->row.vm &&
                reading->vcpus[row].vcpu == task->row.vcpu)
                guest.correction = tally_reading_correction(reading, row);
        host = guest;
        host.side = TALLY_HOST;
        host.tsc = task->row.host_tsc;
        for (unsigned event = 0; event < reading->event_count; event++) {
            print_row(job, &guest, event, &task->row.guest[event]);
            print_row(job, &host, event, &task->row.host[event]);
        }
    }
}
