/* AMD's view of the counters: legacy, PerfCtrCore and PerfMonV2. */
#include "pmu.h"

#define MSR_LEGACY_SELECTOR     0xc0010000
#define MSR_LEGACY_COUNT        0xc0010004
#define MSR_CORE_PAIRS          0xc0010200
#define MSR_GLOBAL_STATUS       0xc0000300
#define MSR_GLOBAL_CONTROL      0xc0000301
#define MSR_GLOBAL_STATUS_CLEAR 0xc0000302
#define MSR_GLOBAL_STATUS_SET   0xc0000303

#define LEAF_EXTENDED_LIMIT          0x80000000
#define LEAF_EXTENDED_FEATURES       0x80000001
#define LEAF_PERFMON                 0x80000022
#define FEATURE_IBS                  (UINT32_C(1) << 10)
#define FEATURE_CORE_COUNTERS        (UINT32_C(1) << 23)
#define FEATURE_NORTHBRIDGE_COUNTERS (UINT32_C(1) << 24)
#define FEATURE_LLC_COUNTERS         (UINT32_C(1) << 28)
#define PERFMON_V2                   1

#define LEGACY_COUNTERS 4
#define CORE_COUNTERS   6
#define SELECT_SIDES    (SELECT_AMD_GUEST_ONLY | SELECT_AMD_HOST_ONLY)
#define SELECT_WRITABLE                                                                            \
    (SELECT_CODE | SELECT_USER | SELECT_KERNEL | SELECT_EDGE | SELECT_INTERRUPT | SELECT_ENABLE |  \
     SELECT_INVERT | SELECT_THRESHOLD | SELECT_AMD_CODE_HIGH | SELECT_SIDES)
#define FIRMWARE_SELECTOR 0x430076

struct counter_msr {
    unsigned counter;
    bool is_selector;
};

static void amd_reset(struct pmu *pmu, uint32_t signature)
{
    pmu->design = design_of_amd(signature);
    pmu->general_count = pmu->settings->amd_pmu == AMD_PMU_LEGACY ? LEGACY_COUNTERS : CORE_COUNTERS;
    /* PerfMonV2 starts with every counter allowed, which keeps older drivers working. */
    pmu->global_control = pmu_global_bits(pmu);
    if (pmu->settings->firmware_counters) {
        pmu_set_selector(pmu, 0, FIRMWARE_SELECTOR);
        pmu->firmware_owned = BIT(0);
    }
}

static void amd_cpuid(const struct pmu *pmu, uint32_t leaf, uint32_t subleaf,
                      struct cpuid_leaf *out)
{
    bool v2 = pmu->settings->amd_pmu == AMD_PMU_V2;

    (void)subleaf;
    if (leaf == LEAF_EXTENDED_FEATURES) {
        out->ecx &= ~(FEATURE_IBS | FEATURE_CORE_COUNTERS | FEATURE_NORTHBRIDGE_COUNTERS |
                      FEATURE_LLC_COUNTERS);
        if (pmu->general_count == CORE_COUNTERS)
            out->ecx |= FEATURE_CORE_COUNTERS;
    } else if (v2 && leaf == LEAF_EXTENDED_LIMIT && out->eax < LEAF_PERFMON) {
        out->eax = LEAF_PERFMON;
    } else if (v2 && leaf == LEAF_PERFMON) {
        *out = (struct cpuid_leaf){.eax = PERFMON_V2, .ebx = pmu->general_count};
    }
}

/* The legacy registers are aliases of the first four core counters. */
static enum msr_result locate(const struct pmu *pmu, uint32_t msr, struct counter_msr *out)
{
    if (msr >= MSR_LEGACY_SELECTOR && msr < MSR_LEGACY_COUNT + LEGACY_COUNTERS) {
        *out = (struct counter_msr){msr % LEGACY_COUNTERS, msr < MSR_LEGACY_COUNT};
        return MSR_DONE;
    }
    if (msr < MSR_CORE_PAIRS || msr >= MSR_CORE_PAIRS + 2 * MAX_GENERAL_COUNTERS)
        return MSR_NOT_OURS;
    *out = (struct counter_msr){(msr - MSR_CORE_PAIRS) / 2, msr % 2 == 0};
    return pmu->general_count == CORE_COUNTERS && out->counter < CORE_COUNTERS ? MSR_DONE
                                                                               : MSR_FAULT;
}

static bool is_global(uint32_t msr)
{
    return msr >= MSR_GLOBAL_STATUS && msr <= MSR_GLOBAL_STATUS_SET;
}

static enum msr_result read_global(const struct pmu *pmu, uint32_t msr, uint64_t *value)
{
    if (pmu->settings->amd_pmu != AMD_PMU_V2)
        return MSR_FAULT;
    if (msr == MSR_GLOBAL_CONTROL)
        *value = pmu->global_control;
    else
        *value = msr == MSR_GLOBAL_STATUS ? pmu->global_status : 0;
    return MSR_DONE;
}

static enum msr_result write_global(struct pmu *pmu, uint32_t msr, uint64_t value)
{
    if (pmu->settings->amd_pmu != AMD_PMU_V2 || msr == MSR_GLOBAL_STATUS)
        return MSR_FAULT;
    value &= pmu_global_bits(pmu);
    if (msr == MSR_GLOBAL_CONTROL)
        pmu->global_control = value;
    else if (msr == MSR_GLOBAL_STATUS_CLEAR)
        pmu->global_status &= ~value;
    else
        pmu->global_status |= value;
    return MSR_DONE;
}

static enum msr_result amd_read_msr(const struct pmu *pmu, uint32_t msr, uint64_t *value)
{
    struct counter_msr where;

    if (is_global(msr))
        return read_global(pmu, msr, value);
    enum msr_result result = locate(pmu, msr, &where);
    if (result == MSR_DONE) {
        const struct counter *counter = &pmu->counters[where.counter];

        *value = where.is_selector ? counter->selector : counter->value;
    }
    return result;
}

/* Unlike Intel's, these registers drop reserved bits without a fault. */
static enum msr_result amd_write_msr(struct pmu *pmu, uint32_t msr, uint64_t value)
{
    uint64_t dropped = pmu->settings->drop_guest_host_bits ? SELECT_SIDES : 0;
    struct counter_msr where;

    if (is_global(msr))
        return write_global(pmu, msr, value);
    enum msr_result result = locate(pmu, msr, &where);
    if (result != MSR_DONE)
        return result;
    if (where.is_selector)
        pmu_set_selector(pmu, where.counter, value & SELECT_WRITABLE & ~dropped);
    else
        pmu->counters[where.counter].value = value & COUNTER_MASK;
    return MSR_DONE;
}

const struct pmu_vendor pmu_amd = {amd_reset, amd_cpuid, amd_read_msr, amd_write_msr};
