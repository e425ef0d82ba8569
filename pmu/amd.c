/* AMD's core counters: APM vol. 2, "Performance Monitoring Counters". */
#include "pmu/pmu.h"

#include "arch/x86/cpu/features.h"
#include "arch/x86/cpu/msr.h"
#include "pmu/registers.h"

#define CORE_COUNTERS 6
#define COUNTER_WIDTH 48
#define EVENT_FLOPS   0x03

/* The shared counters that RDPMC reaches after the core's. */
#define CPUID_80000001_ECX_PERFCTR_NB  BIT(24)
#define CPUID_80000001_ECX_PERFCTR_LLC BIT(28)
#define L3_COUNTERS                    6
#define DF_COUNTERS                    4

/* Version 0 has only the four legacy counters, and the others have PerfCtrExtCore. */
static uint32_t perf_ctl_msr(const struct pmu *pmu, unsigned counter)
{
    return pmu->version ? MSR_AMD_PERF_CTL0 + 2 * counter : MSR_AMD_PERF_LEGACY_CTL0 + counter;
}

static uint32_t perf_ctr_msr(const struct pmu *pmu, unsigned counter)
{
    return pmu->version ? perf_ctl_msr(pmu, counter) + 1 : MSR_AMD_PERF_LEGACY_CTR0 + counter;
}

static bool any_is_enabled(uint32_t first_selector, unsigned count)
{
    while (count--)
        if (msr_read_or(first_selector + 2 * count, 0) & EVTSEL_EN)
            return true;
    return false;
}

static void amd_discover(struct pmu *pmu)
{
    struct cpuid_regs v2 = cpu_leaf(CPUID_LEAF_AMD_PMU, 0);
    uint32_t features = cpu_leaf(CPUID_LEAF_EXTENDED_FEATURES, 0).ecx;
    unsigned count = AMD_LEGACY_COUNTERS;

    if (v2.eax & CPUID_80000022_EAX_PERFMON_V2) {
        pmu->version = 2;
        count = MIN(FIELD(v2.ebx, 3, 0), CORE_COUNTERS);
    } else if (features & CPUID_80000001_ECX_PERFCTR_CORE) {
        pmu->version = 1;
        count = CORE_COUNTERS;
    }
    pmu->general_width = COUNTER_WIDTH;
    pmu->present = BIT(count) - 1;
    for_each_bit (counter, pmu->present)
        if (msr_read_or(perf_ctl_msr(pmu, (unsigned)counter), 0) & EVTSEL_EN)
            pmu->counter_error[counter] = "the firmware uses it";
    pmu->firmware_has_others =
        (features & CPUID_80000001_ECX_PERFCTR_NB &&
         any_is_enabled(MSR_AMD_DF_PERF_CTL0, FIELD(v2.ebx, 15, 10) ?: DF_COUNTERS)) ||
        (features & CPUID_80000001_ECX_PERFCTR_LLC &&
         any_is_enabled(MSR_AMD_CHL3_PMC_CFG0, L3_COUNTERS));
}

/* Family 15h wires each unit's events to only some counters. */
static counter_mask amd_candidates(const struct pmu *pmu, uint64_t selector)
{
    static const struct {
        uint16_t first, last;
        counter_mask counters;
    } ranges[] = {
        /* The first that holds the event decides. */
        {0x000, 0x01f, 0x08}, {0x023, 0x023, 0x07}, {0x02d, 0x02d, 0x08}, {0x02e, 0x02e, 0x09},
        {0x031, 0x031, 0x07}, {0x043, 0x043, 0x07}, {0x045, 0x046, 0x07}, {0x054, 0x055, 0x07},
        {0x020, 0x05f, 0x3f}, {0x08f, 0x08f, 0x01}, {0x060, 0x09f, 0x07}, {0x0c0, 0x0cf, 0x3f},
        {0x0db, 0x0df, 0x3f}, {0x0d0, 0x0da, 0x07}, {0x187, 0x188, 0x01}, {0x160, 0x19f, 0x07},
        {0x1c0, 0x1c0, 0x38}, {0x1c1, 0x1cf, 0x3f}, {0x1d6, 0x1d6, 0x3f}, {0x1d8, 0x1d8, 0x3f},
        {0x1d0, 0x1df, 0x07},
    };
    uint64_t event = FIELD(selector, 35, 32) << 8 | FIELD(selector, 7, 0);

    if (pmu->cpu.family != FAMILY_15H)
        return GENERAL_COUNTERS;
    for (size_t i = 0; i < ARRAY_SIZE(ranges); i++)
        if (event >= ranges[i].first && event <= ranges[i].last)
            return ranges[i].counters;
    return 0;
}

static const char *amd_check_event(const struct pmu *pmu, uint64_t code)
{
    uint64_t event = code & (BITS(35, 32) | BITS(7, 0));

    if (pmu->cpu.family >= FAMILY_ZEN && event == EVENT_FLOPS)
        return "it can rise by more than 15 in a cycle, which needs a merged pair of counters";
    return NULL;
}

static void clear_overflow(const struct pmu *pmu, unsigned counter)
{
    if (pmu->version >= 2)
        msr_try_write(MSR_AMD_PERF_CNTR_GLOBAL_STATUS_CLR, BIT(counter));
}

static bool amd_program(struct pmu *pmu, unsigned counter, uint64_t selector, uint64_t value)
{
    uint32_t select = perf_ctl_msr(pmu, counter);
    uint64_t wanted = selector ? selector | EVTSEL_EN : 0;

    if (!msr_try_write(select, 0) || !msr_try_write(perf_ctr_msr(pmu, counter), value))
        return false;
    clear_overflow(pmu, counter);
    if (pmu->version >= 2 &&
        !msr_try_write(MSR_AMD_PERF_CNTR_GLOBAL_CTL,
                       msr_read_or(MSR_AMD_PERF_CNTR_GLOBAL_CTL, 0) | BIT(counter)))
        return false;
    return msr_try_write(select, wanted) && msr_read_or(select, ~wanted) == wanted;
}

static void amd_write(const struct pmu *pmu, unsigned counter, uint64_t value)
{
    msr_try_write(perf_ctr_msr(pmu, counter), value);
}

static void amd_reload(const struct pmu *pmu, unsigned counter, uint64_t value)
{
    amd_write(pmu, counter, value);
    clear_overflow(pmu, counter);
}

static void amd_select(const struct pmu *pmu, unsigned counter, uint64_t selector)
{
    msr_try_write(perf_ctl_msr(pmu, counter), selector ? selector | EVTSEL_EN : 0);
}

const struct pmu_driver pmu_amd = {amd_discover, amd_candidates, amd_check_event, amd_program,
                                   amd_write,    amd_reload,     amd_select,      NULL};
