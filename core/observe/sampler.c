/* The observer that takes a core's samples, when a counter overflows or by a timer. */
#include "arch/x86/cpu/instructions.h"
#include "core/observe/callchain.h"
#include "core/observe/counts.h"
#include "core/observe/guest_script.h"
#include "core/observe/stream_kind.h"
#include "core/vm/scheduler.h"
#include "core/vm/vm.h"
#include "drivers/clock.h"
#include "drivers/lapic.h"
#include "telemetry/pacer.h"

/* Errata of Haswell and Broadwell, the second for their precise count of instructions. */
#define LEAST_PERIOD         32
#define LEAST_PRECISE_PERIOD 128

/* Samples come no closer, on average, than this many times what one costs. */
#define GAP_IN_COSTS 8

#define PACER_CHECK_US 50000

/* One event's counter for one side, or for both where gating does not work. */
struct sample_counter {
    unsigned event, number;
    uint64_t period; /* that it was last given */
};

struct sampler {
    struct stream_part part;
    struct client client;
    struct event_request requests[2 * TALLY_MAX_SAMPLE_EVENTS];
    struct sample_counter counters[2 * TALLY_MAX_SAMPLE_EVENTS];
    struct pacer pacers[TALLY_MAX_SAMPLE_EVENTS];
    uint64_t cost;      /* how long it usually takes to log a sample... */
    uint64_t exit_cost; /* ...and how long the whole exit for one keeps the guest waiting */
    uint64_t due_at;    /* the timer's next sample, or the next look at the pacers */
    uint64_t timed_at;  /* the timer's last sample, until its cost is known */
    volatile bool paused, missed;
    struct sample_log log;
    uint8_t data[TALLY_MAX_SCRIPT_DATA];
};

static struct sampler *sampler_of(const struct observer *observer)
{
    return CONTAINER_OF(observer, struct sampler, part.observer);
}

static uint64_t gap_for(uint64_t frequency)
{
    return clock_khz() * 1000UL / frequency;
}

static uint64_t least_gap(const struct sampler *sampler)
{
    uint64_t by_cost = MAX(sampler->cost, sampler->exit_cost) * GAP_IN_COSTS;

    return MAX(by_cost, gap_for(TALLY_MAX_FREQUENCY)) * sampler->part.stream->event_count;
}

static uint64_t asked_timer_gap(const struct stream *stream)
{
    return stream->events[0].period ?: gap_for(stream->events[0].frequency);
}

static uint64_t timer_gap(const struct sampler *sampler)
{
    return MAX(asked_timer_gap(sampler->part.stream), least_gap(sampler));
}

static const char *add_counter(struct sampler *sampler, unsigned event, uint64_t selector)
{
    struct event_request *request = &sampler->requests[sampler->client.request_count];
    const char *error = pmu_request_event(sampler->part.pcpu->pmu, selector,
                                          sampler->part.stream->events[event].needs, request);

    for (const struct event_request *earlier = sampler->requests; earlier < request; earlier++)
        if (!error && earlier->selector == selector && earlier->extra == request->extra)
            return "one event is named twice";
    if (!error && !(request->counters &= ~sampler->part.pcpu->pmu->lendable))
        error = "the counters for one of the events are lent to a guest";
    request->owned = true;
    sampler->counters[sampler->client.request_count++].event = event;
    return error;
}

static const char *add_event(struct sampler *sampler, unsigned event)
{
    const struct sample_event *asked = &sampler->part.stream->events[event];
    const struct pcpu *pcpu = sampler->part.pcpu;
    uint64_t selector =
        pcpu->cpu.type == CORE_EFFICIENT ? asked->efficient_selector : asked->selector;
    uint64_t both = selector & ~EVTSEL_SIDES;
    const char *error = NULL;

    sampler->pacers[event] = (struct pacer){
        .asked_period = asked->period,
        .asked_gap = asked->frequency ? gap_for(asked->frequency) : 0,
        .min_period = FIELD(selector, 15, 0) == CODE_INTEL_INST_PREC_DIST ? LEAST_PRECISE_PERIOD
                                                                          : LEAST_PERIOD,
    };
    pacer_start(&sampler->pacers[event], tsc_read());
    if (!selector)
        return NULL;
    if (!pcpu->pmu->can_gate) {
        sampler->part.stream->ungated = true;
        return add_counter(sampler, event, both);
    }
    if (!(selector & EVTSEL_HOST_ONLY))
        error = add_counter(sampler, event, both | EVTSEL_GUEST_ONLY);
    if (!error && !selector_is_guest_only(selector))
        error = add_counter(sampler, event, both | EVTSEL_HOST_ONLY);
    return error;
}

static const char *take_counters(struct sampler *sampler)
{
    struct pmu *pmu = sampler->part.pcpu->pmu;
    const char *error = NULL;

    sampler->client = (struct client){
        .name = sampler->part.stream->owner, .requests = sampler->requests, .needs_all = true};
    for (unsigned event = 0; event < sampler->part.stream->event_count && !error; event++)
        error = add_event(sampler, event);
    if (!error && !pmu->can_interrupt)
        error = "its counters do not interrupt when they overflow";
    if (error || (error = arbiter_add_client(&pmu->arbiter, &sampler->client)))
        return error;
    counts_replan(sampler->part.pcpu);
    return NULL;
}

/* A script remembers what it has sent, so it runs only where the sample is sure to fit. */
static bool add_data(struct sampler *sampler, struct sample *sample, struct vcpu *vcpu)
{
    struct guest_script *script = sampler->part.scripts[vcpu->vm->index];
    uint32_t room = ring_room(&sampler->part.ring);
    struct wire_writer data = {sampler->data, MIN(room - MAX_SAMPLE_BYTES, sizeof(sampler->data)),
                               0, false};

    if (!guest_script_serves(script, vcpu, TALLY_HOOK_SAMPLE))
        return true;
    if (room < 2 * MAX_SAMPLE_BYTES)
        return false;
    sample->data_is_cut = !guest_script_run(script, TALLY_HOOK_SAMPLE, &data);
    sample->data = (struct blob){data.bytes, data.size};
    return true;
}

static void log_sample(struct sampler *sampler, struct sample *sample, struct vcpu *vcpu)
{
    sample->tsc = tsc_read();
    sample->owner = vcpu ? (struct sample_owner){vcpu->vm->index + 1, vcpu->index, vcpu->vm->starts}
                         : (struct sample_owner){0};
    if (vcpu && sample->place <= TALLY_IN_GUEST_USER && !add_data(sampler, sample, vcpu))
        sampler->log.lost++;
    else
        sample_log_add(&sampler->log, sample);
}

/* Only the fields that every sample has: the callers are too many to clear. */
static void sample_clear(struct sample *sample, enum tally_record place)
{
    sample->place = place;
    sample->address = sample->space = sample->frame = 0;
    sample->code_bytes = sample->caller_count = 0;
    sample->data.size = sample->data_is_cut = 0;
}

/* `after_guest` says that the same NMI, and so its exit, was for a sample of the guest. */
static void sample_overflow(struct sampler *sampler, unsigned index, const struct trap_frame *frame,
                            enum nmi_origin origin, bool after_guest)
{
    const struct sample_counter *counter = &sampler->counters[index];
    const struct sample_event *asked = &sampler->part.stream->events[counter->event];
    uint64_t gate = sampler->requests[index].selector & EVTSEL_SIDES;
    bool in_guest = gate ? gate == EVTSEL_GUEST_ONLY : origin == NMI_FROM_GUEST;
    struct vcpu *vcpu = sampler->part.pcpu->runqueue->running;
    struct sample sample;

    /* The host's events in taking samples and tracing are the core's own work. */
    if (!in_guest && vcpu && (after_guest || observe_is_measuring(vcpu, origin == NMI_FROM_GUEST)))
        vcpu = NULL;
    /* With no vCPU, a guest's events were those of the empty guest that calibrates. */
    if (!stream_wants(sampler->part.stream, vcpu) || (in_guest && !vcpu) ||
        (asked->selector | asked->efficient_selector) &
            (in_guest ? EVTSEL_HOST_ONLY : EVTSEL_GUEST_ONLY))
        return;
    if (sampler->part.stream->on_sample) {
        sampler->part.stream->on_sample(sampler->part.stream, counter->event,
                                        sampler->pacers[counter->event].throttled);
        return;
    }
    sample_clear(&sample, in_guest ? TALLY_IN_GUEST_SWITCH : TALLY_IN_HOST_SWITCH);
    if (in_guest && origin == NMI_FROM_GUEST)
        callchain_of_guest(vcpu, &sample, sampler->log.callchains);
    if (!in_guest && origin == NMI_FROM_HOST)
        callchain_of_host(sampler->part.pcpu, frame, &sample);
    sample.event = counter->event;
    sample.period = counter->period;
    sample.throttled = sampler->pacers[counter->event].throttled;
    log_sample(sampler, &sample, vcpu);
}

/* What the counter has gained since it overflowed is part of the next period. */
static void rearm(struct sampler *sampler, struct sample_counter *counter, uint64_t overshoot)
{
    struct pmu *pmu = sampler->part.pcpu->pmu;

    counter->period = sampler->pacers[counter->event].period;
    pmu->driver->reload(pmu, counter->number,
                        pmu_before_overflow(pmu, counter->number,
                                            counter->period - MIN(overshoot, counter->period / 2)));
}

/* A moving average that one SMI, or a pause of the hypervisor around us, hardly moves. */
static void note_cost(uint64_t *cost, uint64_t ticks)
{
    *cost = (7 * *cost + MIN(ticks, 2 * *cost + 256)) / 8;
}

/* The average could take dozens of samples to climb to what an exit costs, so it starts there. */
static void measurement_cost(struct observer *observer, enum tally_exit reason, uint64_t ticks)
{
    struct sampler *sampler = sampler_of(observer);

    if (reason != (stream_is_timed(sampler->part.stream) ? TALLY_EXIT_SERVICE : TALLY_EXIT_NMI))
        return;
    sampler->exit_cost = sampler->exit_cost ?: ticks;
    note_cost(&sampler->exit_cost, ticks);
}

static bool take_overflows(struct sampler *sampler, const struct trap_frame *frame,
                           enum nmi_origin origin)
{
    bool any = false;

    for (unsigned i = 0; i < sampler->client.request_count; i++) {
        struct sample_counter *counter = &sampler->counters[i];
        uint64_t began;

        if (!pmu_has_overflowed(sampler->part.pcpu->pmu, counter->number))
            continue;
        began = tsc_read();
        sample_overflow(sampler, i, frame, origin, any && origin == NMI_FROM_GUEST);
        any = true;
        pacer_note(&sampler->pacers[counter->event], began, counter->period, least_gap(sampler));
        rearm(sampler, counter, pmu_read(counter->number));
        note_cost(&sampler->cost, tsc_read() - began);
    }
    return any;
}

static bool overflow(struct observer *observer, const struct trap_frame *frame,
                     enum nmi_origin origin)
{
    struct sampler *sampler = sampler_of(observer);

    if (sampler->paused)
        return sampler->missed = true;
    return take_overflows(sampler, frame, origin);
}

/* Whatever began before the exit's reading is the guest's time. */
static void exit_handled(struct observer *observer, struct vcpu *vcpu)
{
    struct sampler *sampler = sampler_of(observer);
    uint64_t now = tsc_read(), gap;
    struct sample sample;

    if (now < sampler->due_at)
        return;
    gap = timer_gap(sampler);
    sample_clear(&sample, TALLY_IN_HOST_SWITCH);
    if (vcpu->reader->last.tsc >= sampler->due_at)
        callchain_of_guest(vcpu, &sample, sampler->log.callchains);
    sample.event = 0;
    sample.period = ((now - sampler->due_at) / gap + 1) * gap;
    sample.throttled = gap > asked_timer_gap(sampler->part.stream);
    sampler->timed_at = now;
    sampler->due_at += sample.period;
    if (stream_wants(sampler->part.stream, vcpu))
        log_sample(sampler, &sample, vcpu);
}

/* An NMI that comes meanwhile leaves the counters to us, and its sample has no address. */
static void check_pacers(struct sampler *sampler)
{

    do {
        unsigned cut = 0;

        sampler->missed = false;
        sampler->paused = true;
        __atomic_signal_fence(__ATOMIC_SEQ_CST);
        take_overflows(sampler, NULL, NMI_FROM_SWITCH);
        for (unsigned event = 0; event < sampler->part.stream->event_count; event++)
            cut |= (unsigned)pacer_check(&sampler->pacers[event], tsc_read()) << event;
        for (unsigned i = 0; i < sampler->client.request_count; i++)
            if (cut & BIT(sampler->counters[i].event))
                rearm(sampler, &sampler->counters[i], 0);
        lapic_unmask_lvt_pmc();
        __atomic_signal_fence(__ATOMIC_SEQ_CST);
        sampler->paused = false;
    } while (sampler->missed);
}

static uint64_t serve(struct observer *observer)
{
    struct sampler *sampler = sampler_of(observer);
    bool adapts = false;

    /* Most of what a timer's sample costs is the way from its exit to here. */
    if (sampler->timed_at)
        note_cost(&sampler->cost, tsc_read() - sampler->timed_at);
    sampler->timed_at = 0;
    if (tsc_read() < sampler->due_at)
        return sampler->due_at;
    /* The timer's sample fell where no vCPU ran. */
    if (stream_is_timed(sampler->part.stream))
        return sampler->due_at = tsc_read() + timer_gap(sampler);
    check_pacers(sampler);
    for (unsigned event = 0; event < sampler->part.stream->event_count; event++)
        adapts |= sampler->part.stream->events[event].frequency != 0;
    return sampler->due_at = adapts ? clock_after_us(PACER_CHECK_US) : NEVER;
}

static const char *start(struct stream_part *part)
{
    struct sampler *sampler = sampler_of(&part->observer);
    struct pcpu *pcpu = part->pcpu;
    bool timed = stream_is_timed(part->stream);
    const char *error = timed ? NULL : take_counters(sampler);

    if (error)
        return error;
    sampler->log.ring = &part->ring;
    sampler->log.callchains = part->stream->flags & TALLY_STREAM_CHAINS;
    sampler->due_at = tsc_read() + (timed ? timer_gap(sampler) : 0);
    sampler->paused = !timed; /* until the first look at the pacers, which a timer has no use for */
    for (unsigned i = 0; i < sampler->client.request_count; i++) {
        struct sample_counter *counter = &sampler->counters[i];

        counter->number = (unsigned)__builtin_ctz(sampler->requests[i].counters);
        counter->period = sampler->pacers[counter->event].period;
        pcpu->pmu->driver->program(
            pcpu->pmu, counter->number, sampler->requests[i].selector | EVTSEL_INT,
            pmu_before_overflow(pcpu->pmu, counter->number, counter->period));
    }
    part->observer.needs |= NEEDS_NMIS | (timed ? NEEDS_EXITS | NEEDS_VIRTUAL : 0);
    observer_attach(&part->observer, pcpu);
    serve(&part->observer);
    return NULL;
}

static void stop(struct stream_part *part)
{
    struct sampler *sampler = sampler_of(&part->observer);
    struct pmu *pmu = part->pcpu->pmu;

    if (stream_is_timed(part->stream))
        return;
    for (unsigned i = 0; i < sampler->client.request_count; i++) {
        pmu->driver->program(pmu, sampler->counters[i].number, 0, 0);
        pmu->driver->reload(pmu, sampler->counters[i].number, 0);
    }
    arbiter_remove_client(&pmu->arbiter, &sampler->client);
    counts_replan(part->pcpu);
}

static void init(struct stream_part *part)
{
    part->lost = &sampler_of(&part->observer)->log.lost;
}

const struct stream_kind sampler_kind = {
    .part_bytes = sizeof(struct sampler),
    .busy = "another tool is recording there",
    .init = init,
    .start = start,
    .stop = stop,
    .ops = {.exit = exit_handled,
            .measurement_cost = measurement_cost,
            .overflow = overflow,
            .serve = serve},
};
