#include "core/measure.h"

#include "arch/x86/guest/probe.h"
#include "core/lib/ratio.h"
#include "core/lib/string.h"
#include "drivers/clock.h"

/* The narrowest counter that we use, of 40 bits, takes longer than this to wrap. */
#define FOLD_US 20000000

static bool any_vcpu_is_split(const struct core *core)
{
    for (unsigned i = 0; i < core->vcpu_count; i++)
        if (core->vcpus[i]->split)
            return true;
    return false;
}

void measure_start(struct core *core)
{
    bool split = any_vcpu_is_split(core);
    struct plan plan = {0};

    /* Without telemetry, only mpstat wants counters. */
    for (enum default_event event = 0; event < DEFAULT_EVENTS && core->vcpu_count; event++)
        if (split || event == EVENT_CYCLES || event == EVENT_USER_CLOCK)
            plan_add(&plan, &core->pmu.defaults[event]);
    pmu_apply(&core->pmu, &plan);
    if (plan.count)
        probe_calibrate(core);
    measure_reset_core(core);
}

static void totals_add(struct report_totals *totals, const struct vcpu *vcpu)
{
    const struct pmu *pmu = &vcpu->core->pmu;

    activity_add(&totals->activity, &vcpu->ledger);
    for (size_t event = 0; event < DEFAULT_EVENTS; event++)
        event_totals_add(&totals->events[event], &vcpu->ledger, &pmu->plan, &pmu->defaults[event],
                         vcpu->split);
}

void measure_fold(struct core *core)
{
    struct pmu *pmu = &core->pmu;
    struct meter *meter = &pmu->meter;

    meter_charge(meter, &meter->self);
    for (unsigned i = 0; i < core->vcpu_count; i++) {
        struct vcpu *vcpu = core->vcpus[i];

        totals_add(&vcpu->totals, vcpu);
        totals_add(&core->totals.vcpus, vcpu);
        memset(&vcpu->ledger, 0, sizeof(vcpu->ledger));
    }
    core_activity_add(&core->totals.activity, meter, &core->first_reading);
    for (size_t event = 0; event < DEFAULT_EVENTS; event++)
        core_event_totals_add(&core->totals.events[event], meter, &core->first_reading, &pmu->plan,
                              &pmu->defaults[event]);
    meter->self = meter->idle = (struct bucket){0};
    core->first_reading = meter->last;
    core->fold_at = clock_after_us(FOLD_US);
}

const char *measure_why_unavailable(const struct core *core, enum default_event event)
{
    const struct pmu *pmu = &core->pmu;

    if (pmu->event_trouble[event])
        return pmu->event_trouble[event];
    if (plan_find(&pmu->plan, &pmu->defaults[event]) >= 0)
        return NULL;
    return any_vcpu_is_split(core) ? "no counter is left for it" : "telemetry is off";
}

void measure_publish(void *argument)
{
    struct vcpu *vcpu = argument;
    struct core *core = vcpu->core;
    struct report *report = &vcpu->report;

    measure_fold(core);
    report->vcpu = vcpu->totals;
    report->core = core->totals;
    for (enum default_event event = 0; event < REPORTED_EVENTS; event++) {
        report->unavailable[event] =
            vcpu->split ? measure_why_unavailable(core, event) : "telemetry is off";
        report->meaning[event] = event_meaning(&core->cpu, core->place.has_sibling, event);
    }
    report->core_type = core_type_name(core->cpu.type);
}

static void vcpu_clear_totals(struct vcpu *vcpu)
{
    struct report *report = &vcpu->report;

    memset(&vcpu->totals, 0, sizeof(vcpu->totals));
    memset(report->ucpi, 0, sizeof(report->ucpi));
    memset(report->umpl, 0, sizeof(report->umpl));
}

void measure_reset_vcpu(void *argument)
{
    struct vcpu *vcpu = argument;

    measure_fold(vcpu->core);
    vcpu_clear_totals(vcpu);
}

void measure_reset_core(void *argument)
{
    struct core *core = argument;

    measure_fold(core);
    memset(&core->totals, 0, sizeof(core->totals));
    for (unsigned i = 0; i < core->vcpu_count; i++)
        vcpu_clear_totals(core->vcpus[i]);
}

/* Intel's reference cycles tick with the TSC. AMD's cycles give the user's share of all. */
static uint64_t user_time(const struct core *core)
{
    const struct report_totals *totals = &core->totals.vcpus;
    const struct event_totals *cycles = &totals->events[EVENT_CYCLES];
    uint64_t user = totals->events[EVENT_USER_CLOCK].guest;

    if (core->cpu.vendor == VENDOR_AMD && user)
        user = ratio_scale(user, activity_tsc(&totals->activity),
                           cycles->guest + sum_over_exits(cycles->host));
    return LESSER(user, totals->activity.guest_tsc);
}

void measure_times(void *argument)
{
    struct core_times *times = argument;
    struct core *core = times->core;
    const struct activity *activity = &core->totals.vcpus.activity;

    measure_fold(core);
    times->elapsed = core->totals.activity.total_tsc;
    times->guest = activity->guest_tsc;
    times->interrupt = activity->host_tsc[TALLY_EXIT_TIMER] +
                       activity->host_tsc[TALLY_EXIT_INTERRUPT] +
                       activity->host_tsc[TALLY_EXIT_NMI];
    times->hypervisor =
        sum_over_exits(activity->host_tsc) - times->interrupt + core->totals.activity.self_tsc;
    times->idle = core->totals.activity.idle_tsc;
    times->guest_is_split = !measure_why_unavailable(core, EVENT_USER_CLOCK);
    times->guest_user = user_time(core);
    for (unsigned i = 0; i < core->vcpu_count; i++)
        times->waits[i] = core->vcpus[i]->totals.activity.wait_tsc;
}
