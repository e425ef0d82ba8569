/* Counters are often advertised and dead, above all under another hypervisor. We trust none. */
#include "pmu/pmu.h"

#include "arch/x86/host_map.h"
#include "arch/x86/instructions.h"
#include "arch/x86/msr.h"

#define TEST_PATTERN 0x5a5a5a5aUL
#define ROUNDS       1000UL
#define TRIES        3 /* a system-management interrupt can spoil one */

/* Each round is four instructions, of which one loads and one stores. */
static NOINLINE void run_rounds(uint64_t rounds)
{
    uint64_t from = 0, to;

    __asm__ volatile("1: mov %2, %%rax; mov %%rax, %1; dec %0; jnz 1b"
                     : "+r"(rounds), "=m"(to)
                     : "m"(from)
                     : "rax", "cc");
}

/* Each round loads from a page of our own code that neither the caches nor the TLB hold. */
static NOINLINE void run_misses(uint64_t rounds)
{
    size_t pages = (size_t)(image_constants - image_code) / PAGE_BYTES;

    for (uint64_t i = 0; i < rounds / 32; i++) {
        const char *line = image_code + i % pages * PAGE_BYTES;

        __asm__ volatile("clflush (%0); mfence" : : "r"(line) : "memory");
        cr3_write(cr3_read());
        __asm__ volatile("movb (%0), %%al; mfence" : : "r"(line) : "rax", "memory");
    }
}

/* How much more a test counts with ROUNDS more rounds. */
static const struct {
    void (*run)(uint64_t rounds);
    uint64_t least, most;
} tests[DEFAULT_EVENTS] = {
    [EVENT_INSTRUCTIONS] = {run_rounds, 4 * ROUNDS - ROUNDS / 10, 4 * ROUNDS + ROUNDS / 10},
    [EVENT_CYCLES] = {run_rounds, ROUNDS / 10, INT64_MAX},
    [EVENT_LOADS] = {run_rounds, ROUNDS - ROUNDS / 10, 3 * ROUNDS},
    [EVENT_STORES] = {run_rounds, ROUNDS - ROUNDS / 10, 3 * ROUNDS},
    [EVENT_CACHE_MISSES] = {run_misses, 1, INT64_MAX},
    [EVENT_TLB_MISSES] = {run_misses, 1, INT64_MAX},
    [EVENT_USER_CLOCK] = {run_rounds, ROUNDS / 100, INT64_MAX},
};

static uint64_t counter_read(unsigned counter)
{
    uint64_t value;

    __asm__ volatile("lfence" ::: "memory");
    return pmc_try_read(pmu_rdpmc_index(counter), &value) ? value : 0;
}

static uint64_t count_run(const struct pmu *pmu, unsigned counter, enum default_event event,
                          uint64_t rounds)
{
    uint64_t before = counter_read(counter);

    tests[event].run(rounds);
    return (counter_read(counter) - before) & pmu_counter_mask(pmu, counter);
}

static bool event_counts_on(struct pmu *pmu, enum default_event event, uint64_t code,
                            unsigned counter)
{
    bool counts = false;

    if (pmu->driver->program(pmu, counter, code | SELECT_LEVELS, 0)) {
        for (unsigned i = 0; i < TRIES && !counts; i++) {
            uint64_t shorter = count_run(pmu, counter, event, ROUNDS);
            uint64_t gain = count_run(pmu, counter, event, 2 * ROUNDS) - shorter;

            counts = gain >= tests[event].least && gain <= tests[event].most;
        }
    }
    pmu->driver->program(pmu, counter, 0, 0);
    return counts;
}

/* Counting in user mode only, the counter must keep what we wrote. */
static const char *counter_test(struct pmu *pmu, unsigned counter)
{
    const char *trouble = NULL;
    uint64_t value;

    if (!pmu->driver->program(pmu, counter, CODE_INSTRUCTIONS | SELECT_USER, TEST_PATTERN))
        trouble = "it ignores writes";
    else if (!pmc_try_read(pmu_rdpmc_index(counter), &value))
        trouble = "RDPMC faults on it";
    else if (value != TEST_PATTERN)
        trouble = "it does not hold a count";
    pmu->driver->program(pmu, counter, 0, 0);
    return trouble;
}

static const char *event_test(struct pmu *pmu, enum default_event event)
{
    uint64_t code = event_define(&pmu->cpu, event).code;
    counter_set candidates = pmu->driver->candidates(pmu, code) & pmu->usable;
    struct claim *claim = &pmu->defaults[event];

    if (!pmu->usable)
        return pmu->present ? "no counter passes the self-test" : "the CPU shows no counters";
    if (!code)
        return "no such event is known for this CPU model";
    if (!candidates)
        return "no usable counter can count it";
    claim->selector = code | (event == EVENT_USER_CLOCK ? SELECT_USER : SELECT_LEVELS);
    for_each_bit (counter, candidates)
        if (event_counts_on(pmu, event, code, (unsigned)counter))
            claim->counters |= BIT(counter);
    return claim->counters ? NULL : "it does not count what the self-test does";
}

void pmu_test(struct pmu *pmu)
{
    for_each_bit (counter, pmu->present) {
        if (!pmu->counter_trouble[counter])
            pmu->counter_trouble[counter] = counter_test(pmu, (unsigned)counter);
        if (!pmu->counter_trouble[counter])
            pmu->usable |= BIT(counter);
    }
    for (enum default_event event = 0; event < DEFAULT_EVENTS; event++)
        pmu->event_trouble[event] = event_test(pmu, event);
}
