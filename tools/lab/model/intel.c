/* Intel's view of the counters: architectural performance monitoring, versions 2 to 5. */
#include "pmu.h"

#define MSR_COUNT               0xc1
#define MSR_SELECTOR            0x186
#define MSR_FIXED_COUNT         0x309
#define MSR_CAPABILITIES        0x345
#define MSR_FIXED_CONTROL       0x38d
#define MSR_GLOBAL_STATUS       0x38e
#define MSR_GLOBAL_CONTROL      0x38f
#define MSR_GLOBAL_STATUS_CLEAR 0x390
#define MSR_GLOBAL_STATUS_SET   0x391
#define MSR_GLOBAL_IN_USE       0x392
#define MSR_PEBS_ENABLE         0x3f1
#define MSR_FULL_WIDTH_COUNT    0x4c1

#define LEAF_LIMIT               0
#define LEAF_FEATURES            1
#define LEAF_STRUCTURED_FEATURES 7
#define LEAF_PERFMON             0xa
#define LEAF_CORE_TYPE           0x1a
#define SIGNATURE_MODEL          UINT32_C(0x000f00f0)
#define FEATURE_ECX_DEBUG_STORE  (UINT32_C(1) << 2 | UINT32_C(1) << 4)
#define FEATURE_ECX_CAPABILITIES (UINT32_C(1) << 15)
#define FEATURE_EDX_DEBUG_STORE  (UINT32_C(1) << 21)
#define FEATURE_HYBRID           (UINT32_C(1) << 15)
#define ARCHITECTURAL_EVENTS     7
#define NO_MISPREDICTION_EVENT   (UINT32_C(1) << 6)
#define ANY_THREAD_DEPRECATED    (UINT32_C(1) << 15)
#define CORE_TYPE_EFFICIENCY     UINT32_C(0x20000001)
#define CORE_TYPE_PERFORMANCE    UINT32_C(0x40000001)
#define MODEL_ALDER_LAKE         0x97

#define CAPABILITY_FULL_WIDTH BIT(13)
#define SELECT_ANY_THREAD     BIT(21)
#define FIXED_FIELD_BITS      4
#define FIXED_KERNEL          1
#define FIXED_USER            2
#define FIXED_INTERRUPT       8
#define FIXED_ANY_THREAD_ALL  UINT64_C(0x444)
/* Status bits for features that the model lacks, which drivers clear all the same. */
#define STATUS_OTHER_SOURCES (BIT(55) | UINT64_C(0x3f) << 58)
#define IN_USE_INTERRUPT     BIT(63)

#define FIRMWARE_SELECTOR      0x43003c
#define FIRMWARE_FIXED_CONTROL 0x330

static bool is_efficiency_core(const struct pmu *pmu)
{
    return pmu->settings->hybrid && pmu->core % 2;
}

static uint32_t presented_signature(const struct settings *settings, uint32_t signature)
{
    uint64_t model = settings->cpuid_model;

    if (model == SETTING_UNSET && settings->hybrid)
        model = MODEL_ALDER_LAKE;
    if (model == SETTING_UNSET)
        return signature;
    return (signature & ~SIGNATURE_MODEL) | (uint32_t)((model & 0xf) << 4 | (model & 0xf0) << 12);
}

static bool has_any_thread(const struct pmu *pmu)
{
    return pmu->settings->intel_version >= 3;
}

static enum msr_result write_fixed_control(struct pmu *pmu, uint64_t value)
{
    uint64_t valid = BIT(FIXED_FIELD_BITS * pmu->fixed_count) - 1;

    if (value & ~valid || (value & FIXED_ANY_THREAD_ALL && !has_any_thread(pmu)))
        return MSR_FAULT;
    pmu->fixed_control = value;
    for (unsigned i = 0; i < pmu->fixed_count; i++, value >>= FIXED_FIELD_BITS)
        pmu->counters[MAX_GENERAL_COUNTERS + i].selector =
            (value & FIXED_KERNEL ? SELECT_ENABLE | SELECT_KERNEL : 0) |
            (value & FIXED_USER ? SELECT_ENABLE | SELECT_USER : 0) |
            (value & FIXED_INTERRUPT ? SELECT_INTERRUPT : 0);
    return MSR_DONE;
}

static void leave_firmware_counters(struct pmu *pmu)
{
    pmu_set_selector(pmu, 0, FIRMWARE_SELECTOR);
    write_fixed_control(pmu, FIRMWARE_FIXED_CONTROL);
    pmu->firmware_owned = BIT(0) | BIT(GLOBAL_FIXED_SHIFT + 1) | BIT(GLOBAL_FIXED_SHIFT + 2);
    pmu->global_control |= pmu->firmware_owned;
}

static void intel_reset(struct pmu *pmu, uint32_t signature)
{
    static const uint64_t fixed_codes[MAX_FIXED_COUNTERS] = {0x00c0, 0x003c, 0x013c};
    const struct settings *settings = pmu->settings;

    pmu->design =
        design_of_intel(presented_signature(settings, signature), is_efficiency_core(pmu));
    /* Alder Lake reports the six counters that its two kinds of core have in common. */
    pmu->general_count = settings->hybrid ? 6 : settings->intel_version >= 5 ? 8 : 4;
    pmu->fixed_count = MAX_FIXED_COUNTERS;
    pmu->global_control = BIT(pmu->general_count) - 1;
    for (unsigned i = 0; i < MAX_FIXED_COUNTERS; i++)
        pmu_set_events(pmu, MAX_GENERAL_COUNTERS + i, fixed_codes[i],
                       events_of_code(pmu->design, fixed_codes[i], 0));
    if (settings->firmware_counters)
        leave_firmware_counters(pmu);
}

static struct cpuid_leaf perfmon_leaf(const struct pmu *pmu)
{
    uint32_t version = (uint32_t)pmu->settings->intel_version;

    return (struct cpuid_leaf){
        .eax = version | pmu->general_count << 8 | COUNTER_WIDTH << 16 | ARCHITECTURAL_EVENTS << 24,
        .ebx = NO_MISPREDICTION_EVENT,
        .ecx = version >= 5 ? (UINT32_C(1) << pmu->fixed_count) - 1 : 0,
        .edx = pmu->fixed_count | COUNTER_WIDTH << 5 | (version >= 5 ? ANY_THREAD_DEPRECATED : 0),
    };
}

static void hybrid_cpuid(const struct pmu *pmu, uint32_t leaf, uint32_t subleaf,
                         struct cpuid_leaf *out)
{
    if (leaf == LEAF_LIMIT && out->eax < LEAF_CORE_TYPE)
        out->eax = LEAF_CORE_TYPE;
    else if (leaf == LEAF_STRUCTURED_FEATURES && subleaf == 0)
        out->edx |= FEATURE_HYBRID;
    else if (leaf == LEAF_CORE_TYPE)
        *out = (struct cpuid_leaf){.eax = is_efficiency_core(pmu) ? CORE_TYPE_EFFICIENCY
                                                                  : CORE_TYPE_PERFORMANCE};
}

static void intel_cpuid(const struct pmu *pmu, uint32_t leaf, uint32_t subleaf,
                        struct cpuid_leaf *out)
{
    if (leaf == LEAF_FEATURES) {
        out->eax = presented_signature(pmu->settings, out->eax);
        out->ecx = (out->ecx & ~FEATURE_ECX_DEBUG_STORE) | FEATURE_ECX_CAPABILITIES;
        out->edx &= ~FEATURE_EDX_DEBUG_STORE;
    } else if (leaf == LEAF_PERFMON) {
        *out = perfmon_leaf(pmu);
    } else if (pmu->settings->hybrid) {
        hybrid_cpuid(pmu, leaf, subleaf, out);
    }
}

/* A run of registers, one for each counter, of which the first `present` exist. */
struct bank {
    uint32_t base;
    unsigned present, first_counter;
};

static enum msr_result locate(const struct pmu *pmu, uint32_t msr, uint32_t *base, unsigned *index)
{
    const struct bank banks[] = {
        {MSR_COUNT, pmu->general_count, 0},
        {MSR_SELECTOR, pmu->general_count, 0},
        {MSR_FULL_WIDTH_COUNT, pmu->settings->full_width ? pmu->general_count : 0, 0},
        {MSR_FIXED_COUNT, pmu->fixed_count, MAX_GENERAL_COUNTERS},
    };

    for (unsigned i = 0; i < sizeof banks / sizeof *banks; i++) {
        uint32_t offset = msr - banks[i].base;

        if (offset < MAX_GENERAL_COUNTERS) {
            *base = banks[i].base;
            *index = banks[i].first_counter + offset;
            return offset < banks[i].present ? MSR_DONE : MSR_FAULT;
        }
    }
    return MSR_NOT_OURS;
}

static uint64_t in_use(const struct pmu *pmu)
{
    uint64_t bits = 0;

    for (unsigned i = 0; i < MAX_COUNTERS; i++) {
        uint64_t selector = pmu->counters[i].selector;

        if (selector & (i < MAX_GENERAL_COUNTERS ? UINT8_MAX : SELECT_ENABLE))
            bits |= pmu->counters[i].global_bit;
        if (selector & SELECT_INTERRUPT)
            bits |= IN_USE_INTERRUPT;
    }
    return bits;
}

static enum msr_result read_control(const struct pmu *pmu, uint32_t msr, uint64_t *value)
{
    switch (msr) {
    case MSR_CAPABILITIES:
        *value = pmu->settings->full_width ? CAPABILITY_FULL_WIDTH : 0;
        return MSR_DONE;
    case MSR_FIXED_CONTROL:
        *value = pmu->fixed_control;
        return MSR_DONE;
    case MSR_GLOBAL_STATUS:
        *value = pmu->global_status;
        return MSR_DONE;
    case MSR_GLOBAL_CONTROL:
        *value = pmu->global_control;
        return MSR_DONE;
    case MSR_GLOBAL_STATUS_CLEAR:
    case MSR_PEBS_ENABLE:
        *value = 0;
        return MSR_DONE;
    case MSR_GLOBAL_STATUS_SET:
    case MSR_GLOBAL_IN_USE:
        *value = msr == MSR_GLOBAL_IN_USE ? in_use(pmu) : 0;
        return pmu->settings->intel_version >= 4 ? MSR_DONE : MSR_FAULT;
    default:
        return MSR_NOT_OURS;
    }
}

static enum msr_result write_status(struct pmu *pmu, uint32_t msr, uint64_t value)
{
    bool sets = msr == MSR_GLOBAL_STATUS_SET;

    if (value & ~(pmu_global_bits(pmu) | STATUS_OTHER_SOURCES) ||
        (sets && pmu->settings->intel_version < 4))
        return MSR_FAULT;
    value &= pmu_global_bits(pmu);
    pmu->global_status = sets ? pmu->global_status | value : pmu->global_status & ~value;
    return MSR_DONE;
}

static enum msr_result write_control(struct pmu *pmu, uint32_t msr, uint64_t value)
{
    switch (msr) {
    case MSR_FIXED_CONTROL:
        return write_fixed_control(pmu, value);
    case MSR_GLOBAL_CONTROL:
        if (value & ~pmu_global_bits(pmu))
            return MSR_FAULT;
        pmu->global_control = value;
        return MSR_DONE;
    case MSR_GLOBAL_STATUS_CLEAR:
    case MSR_GLOBAL_STATUS_SET:
        return write_status(pmu, msr, value);
    case MSR_PEBS_ENABLE:
        return value ? MSR_FAULT : MSR_DONE;
    case MSR_CAPABILITIES:
    case MSR_GLOBAL_STATUS:
    case MSR_GLOBAL_IN_USE:
        return MSR_FAULT;
    default:
        return MSR_NOT_OURS;
    }
}

static enum msr_result write_selector(struct pmu *pmu, unsigned counter, uint64_t value)
{
    if (value > UINT32_MAX || (value & SELECT_ANY_THREAD && !has_any_thread(pmu)))
        return MSR_FAULT;
    pmu_set_selector(pmu, counter, value);
    return MSR_DONE;
}

static enum msr_result write_count(struct counter *counter, uint32_t base, uint64_t value)
{
    /* The original registers take 32 bits and extend the sign. */
    if (base == MSR_COUNT)
        value = (uint64_t)(int64_t)(int32_t)value & COUNTER_MASK;
    if (value > COUNTER_MASK)
        return MSR_FAULT;
    counter->value = value;
    return MSR_DONE;
}

static enum msr_result intel_read_msr(const struct pmu *pmu, uint32_t msr, uint64_t *value)
{
    uint32_t base;
    unsigned index;
    enum msr_result result = locate(pmu, msr, &base, &index);

    if (result == MSR_NOT_OURS)
        return read_control(pmu, msr, value);
    if (result == MSR_DONE)
        *value = base == MSR_SELECTOR ? pmu->counters[index].selector : pmu->counters[index].value;
    return result;
}

static enum msr_result intel_write_msr(struct pmu *pmu, uint32_t msr, uint64_t value)
{
    uint32_t base;
    unsigned index;
    enum msr_result result = locate(pmu, msr, &base, &index);

    if (result == MSR_NOT_OURS)
        return write_control(pmu, msr, value);
    if (result == MSR_FAULT)
        return result;
    if (base == MSR_SELECTOR)
        return write_selector(pmu, index, value);
    return write_count(&pmu->counters[index], base, value);
}

const struct pmu_vendor pmu_intel = {intel_reset, intel_cpuid, intel_read_msr, intel_write_msr};
