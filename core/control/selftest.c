/* The `selftest` command: guests of known length on every core, as a block for a bug report. */
#include "core/control/start.h"

#include "arch/x86/backend.h"
#include "arch/x86/guest/probe.h"
#include "arch/x86/msr.h"
#include "core/control/control.h"
#include "core/lib/ratio.h"
#include "core/measure.h"
#include "drivers/clock.h"
#include "drivers/lapic.h"
#include "telemetry/line.h"

#define SAY(format, ...) line_say("selftest: " format, ##__VA_ARGS__)

#define THOUSANDTHS 1000

/* What a round adds to each event that can be known beforehand. */
static const uint64_t per_round[REPORTED_EVENTS] = {
    [EVENT_INSTRUCTIONS] = PROBE_ROUND_INSTRUCTIONS, [EVENT_LOADS] = 1, [EVENT_STORES] = 1};

struct test {
    struct core *core;
    const char *refusal;
    uint64_t microcode;
    struct influences influences;
    struct probe_result results[PROBE_GUEST_COUNT];
};

/* The report's events, on the counters that no guest can borrow. */
static struct plan plan_defaults(const struct pmu *pmu)
{
    struct plan plan = {0};

    for (enum default_event event = 0; event < REPORTED_EVENTS; event++) {
        struct claim claim = pmu->defaults[event];

        claim.counters &= ~pmu->lendable;
        if (claim.counters)
            plan_add(&plan, &claim);
    }
    return plan;
}

static void run_guests(struct test *test)
{
    struct core *core = test->core;
    struct plan plan = plan_defaults(&core->pmu);
    struct influence_reading start = influences_read();

    measure_fold(core);
    measure_apply(core, &plan);
    for (enum probe_guest guest = 0; guest < PROBE_GUEST_COUNT; guest++)
        probe_run(core, guest, &test->results[guest]);
    measure_fold(core);
    measure_replan(core);
    test->influences = influences_since(&start, clock_khz());
}

static void test_core(void *argument)
{
    struct test *test = argument;
    struct core *core = test->core;
    uint64_t microcode = msr_read_or(MSR_MICROCODE, 0);

    test->microcode = core->cpu.vendor == VENDOR_INTEL ? microcode >> 32 : microcode;
    if (core->sets || core->sampling || core->tracing)
        test->refusal = "a tool is measuring there";
    else if (core->pmu.event_trouble[EVENT_INSTRUCTIONS])
        test->refusal = core->pmu.event_trouble[EVENT_INSTRUCTIONS];
    else if (!core->probe && !probe_add(core))
        test->refusal = "too little memory";
    else
        run_guests(test);
}

/* The least residue shows as 0.001, so that 0 means none. */
static void add_residue(struct text *line, uint64_t counted, uint64_t known, uint64_t occasions)
{
    uint64_t residue = GREATER(counted, known) - LESSER(counted, known);
    uint64_t each = ratio_scale(residue, THOUSANDTHS, GREATER(occasions, 1)) ?: 1;

    if (!residue)
        text_add(line, " (0)");
    else
        text_add(line, " (%c%lu.%03lu)", counted > known ? '+' : '-', each / THOUSANDTHS,
                 each % THOUSANDTHS);
}

/* Returns the events that were not exact, as bits. */
static unsigned say_result(const struct test *test, enum probe_guest guest)
{
    static const char *const occasions[PROBE_GUEST_COUNT] = {"run", "exit", "interrupt"};
    const struct probe_result *result = &test->results[guest];
    struct text line = {0};
    unsigned inexact = 0;

    for (enum default_event event = 0; event < REPORTED_EVENTS; event++) {
        uint64_t known = per_round[event] * result->rounds;

        if (!per_round[event] || !(result->counted & BIT(event)))
            continue;
        text_add(&line, " %s=%lu", event_name(event), result->guest[event]);
        add_residue(&line, result->guest[event], known, result->occasions);
        inexact |= result->guest[event] != known ? BIT(event) : 0;
    }
    SAY("core %u: %lu rounds, %lu %s%s:%s", test->core->number, result->rounds, result->occasions,
        occasions[guest], plural(result->occasions), line.chars);
    return inexact;
}

static void say_core(const struct test *test)
{
    const struct probe_result *exits = &test->results[PROBE_EXITS];
    const struct influences *influences = &test->influences;
    const char *type = core_type_name(test->core->cpu.type);
    struct text line = {0};

    text_add(&line, "microcode 0x%lx, %u usable counters, %lu ticks for a round with an exit",
             test->microcode, count_bits(test->core->pmu.usable), exits->tsc / exits->rounds);
    if (!influences->why_no_rate)
        text_add(&line, ", %lu kHz", influences->effective_khz);
    if (!influences->why_no_smis)
        text_add(&line, ", %lu SMIs", influences->smis);
    SAY("core %u: %s%s%s", test->core->number, type ? type : "", type ? ", " : "", line.chars);
}

static void say_machine(void)
{
    const struct machine *machine = hypervisor_machine();

    SAY("---- copy from here into a bug report ----");
    for (unsigned i = 0; i < machine->finding_count; i++)
        SAY("%s", machine->findings[i].chars);
    SAY("%s; mitigations: %s", lapic_describe(), mitigations_name(mitigations.chosen).chars);
    SAY("GUEST's counts, each with its residue per run, exit or interrupt:");
}

static void say_verdict(unsigned tested, unsigned inexact)
{
    struct text events = {0};

    for_each_bit (event, inexact)
        text_add(&events, "%s%s", events.length ? ", " : "", event_name((enum default_event)event));
    if (!tested)
        SAY("no core could be tested");
    else
        SAY("%u of %u core%s tested: %s%s", tested, core_count, plural(core_count),
            inexact ? "there is a residue in " : "all counts are exact", events.chars);
    SAY("---- end ----");
}

void selftest_run(void)
{
    unsigned tested = 0, inexact = 0;
    struct core *core;

    say_machine();
    for_each_core (core) {
        struct test test = {.core = core};

        work_call(core, test_core, &test);
        if (test.refusal) {
            SAY("core %u: not tested: %s", core->number, test.refusal);
            continue;
        }
        say_core(&test);
        for (enum probe_guest guest = 0; guest < PROBE_GUEST_COUNT; guest++)
            inexact |= say_result(&test, guest);
        tested++;
    }
    say_verdict(tested, inexact);
}
