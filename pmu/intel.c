/* Intel's architectural counters, from version 2 on: SDM vol. 3, "Performance Monitoring". */
#include "pmu/pmu.h"

#include "arch/x86/cpu/features.h"
#include "arch/x86/cpu/msr.h"
#include "pmu/registers.h"

#define MSR_TSX_FORCE_ABORT 0x10f
#define RTM_FORCE_ABORT     BIT(0)

#define EVTSEL_EVENT_SELECT          BITS(7, 0)
#define PERF_CAP_FW_WRITE            BIT(13)
#define CPUID_7_EDX_RTM_ALWAYS_ABORT BIT(11)
#define CPUID_7_EDX_TSX_FORCE_ABORT  BIT(13)
#define MIN_COUNTER_WIDTH            40
#define FIRST_FOUR_COUNTERS          0xf

#define SUBLEAF_COUNTERS 1 /* of leaf 0x23, whose first EAX has a bit for each subleaf */

#define EVENT_L1D_PEND_MISS  0x48
#define EVENT_CYCLE_ACTIVITY 0xa3
#define UMASK_L1D_PENDING    0x0a00

/* A general counter that has an event is taken even while paused, as in IA32_PERF_GLOBAL_INUSE. */
static bool counter_is_taken(unsigned counter)
{
    if (counter < PMU_GENERAL_COUNTERS)
        return msr_read_or(MSR_IA32_PERFEVTSEL0 + counter, 0) & (EVTSEL_EVENT_SELECT | EVTSEL_EN);
    return msr_read_or(MSR_IA32_FIXED_CTR_CTRL, 0) >> fixed_shift(counter) &
           (FIXED_CTRL_OS | FIXED_CTRL_USR);
}

static void intel_discover(struct pmu *pmu)
{
    struct cpuid_regs leaf = cpu_leaf(CPUID_LEAF_PMU, 0);
    uint64_t general = BIT(MIN(FIELD(leaf.eax, 15, 8), PMU_GENERAL_COUNTERS)) - 1;
    uint64_t fixed = BIT(FIELD(leaf.edx, 4, 0)) - 1;
    uint32_t tsx = cpu_leaf(CPUID_LEAF_STRUCTURED, 0).edx;

    pmu->version = FIELD(leaf.eax, 7, 0);
    if (pmu->version < 2)
        return;
    if (pmu->version >= 5)
        fixed |= leaf.ecx;
    /* Leaf 0xa has what a hybrid part's cores have in common, and leaf 0x23 this core's own. */
    if (cpu_leaf(CPUID_LEAF_STRUCTURED, 1).eax & CPUID_7_1_EAX_ARCH_PERFMON_EXT &&
        cpu_leaf(CPUID_LEAF_PMU_EXTENDED, 0).eax & BIT(SUBLEAF_COUNTERS)) {
        struct cpuid_regs own = cpu_leaf(CPUID_LEAF_PMU_EXTENDED, SUBLEAF_COUNTERS);

        general = own.eax;
        fixed = own.ebx;
    }
    pmu->general_width = FIELD(leaf.eax, 23, 16);
    pmu->fixed_width = FIELD(leaf.edx, 12, 5);
    if (pmu->general_width >= MIN_COUNTER_WIDTH)
        pmu->present = general & GENERAL_COUNTERS; /* Lion Cove's ninth and tenth stay unused */
    if (pmu->fixed_width >= MIN_COUNTER_WIDTH)
        pmu->present |= (fixed & (BIT(FIXED_COUNTERS) - 1)) << PMU_GENERAL_COUNTERS;
    pmu->full_width_writes = cpu_leaf(CPUID_LEAF_FEATURES, 0).ecx & CPUID_1_ECX_PDCM &&
                             msr_read_or(MSR_IA32_PERF_CAPABILITIES, 0) & PERF_CAP_FW_WRITE;
    /* Some microcode takes counter 3 for TSX unless all transactions abort. Guests have no TSX. */
    if (tsx & CPUID_7_EDX_TSX_FORCE_ABORT && !(tsx & CPUID_7_EDX_RTM_ALWAYS_ABORT))
        msr_try_write(MSR_TSX_FORCE_ABORT, msr_read_or(MSR_TSX_FORCE_ABORT, 0) | RTM_FORCE_ABORT);
    for_each_bit (counter, pmu->present)
        if (counter_is_taken((unsigned)counter))
            pmu->counter_error[counter] = "the firmware uses it";
    pmu->firmware_has_others =
        msr_read_or(MSR_IA32_FIXED_CTR_CTRL, 0) >> fixed_shift(FIXED_COUNTER(FIXED_COUNTERS));
}

/* CPUID can say that general counters lack an architectural event. */
static bool event_is_unavailable(uint64_t code)
{
    static const uint64_t architectural[] = {
        CODE_INTEL_CYCLES, CODE_INSTRUCTIONS, 0x013c, 0x4f2e, CODE_INTEL_LLC_MISSES, 0x00c4, 0x00c5,
    };
    struct cpuid_regs leaf = cpu_leaf(CPUID_LEAF_PMU, 0);

    for (size_t i = 0; i < ARRAY_SIZE(architectural); i++)
        if (code == architectural[i])
            return i >= FIELD(leaf.eax, 31, 24) || leaf.ebx & BIT(i);
    return false;
}

/* Any counter will do, but for the events that Linux's intel_lnc_event_constraints lists. */
static counter_mask lion_cove_candidates(uint64_t code)
{
    static const struct {
        uint16_t code;
        counter_mask counters;
    } tied[] = {
        {0x04a4, 0x1}, {0x08a4, 0x1}, {0x02cd, 0x3}, {0x0148, 0x4}, {0x0175, 0x4},
        {0x08a3, 0x4}, {0x0ca3, 0x4}, {0x10a4, 0x8}, {0x01b1, 0x8},
    };
    uint64_t event = FIELD(code, 7, 0);

    for (size_t i = 0; i < ARRAY_SIZE(tied); i++)
        if (FIELD(code, 15, 0) == tied[i].code)
            return tied[i].counters;
    return event == 0x20 || (event >= 0xd0 && event <= 0xdf) ? FIRST_FOUR_COUNTERS
                                                             : GENERAL_COUNTERS;
}

/* Where a big core has more than four, the others count only some events. */
static counter_mask general_candidates(const struct pmu *pmu, uint64_t code)
{
    enum intel_core core = event_intel_core(&pmu->cpu);
    uint64_t event = FIELD(code, 7, 0);
    bool anywhere = event == 0x2e || event == 0x3c || (event >= 0xc0 && event <= 0xc5);

    if (!event || event_is_unavailable(code))
        return 0;
    if (code == CODE_INTEL_INST_PREC_DIST)
        return BIT(1);
    if (core == INTEL_ATOM)
        return GENERAL_COUNTERS;
    if (core == INTEL_LION_COVE)
        return lion_cove_candidates(code);
    /* From Golden Cove, some pipeline-slot and store-sampling events have only the first. */
    if (pmu->version >= 5 && (code == 0x04a4 || code == 0x08a4 || code == 0x02cd || event == 0xce))
        return BIT(0);
    /* Up to Broadwell, the events that watch pending L1 misses are wired to one counter. */
    if (pmu->version <= 3 && (event == EVENT_L1D_PEND_MISS ||
                              (event == EVENT_CYCLE_ACTIVITY && code & UMASK_L1D_PENDING)))
        return BIT(2);
    return anywhere ? GENERAL_COUNTERS : FIRST_FOUR_COUNTERS;
}

static counter_mask intel_candidates(const struct pmu *pmu, uint64_t selector)
{
    uint64_t code = selector & ~(EVTSEL_LEVELS | EVTSEL_SIDES);
    counter_mask counters = general_candidates(pmu, code);

    for (unsigned i = 0; i < FIXED_COUNTERS; i++)
        if (code == fixed_code(FIXED_COUNTER(i)))
            counters |= BIT(FIXED_COUNTER(i));
    return counters;
}

static const char *intel_check_event(const struct pmu *pmu, uint64_t selector)
{
    (void)pmu;
    return selector > UINT32_MAX ? "Intel's event numbers have eight bits" : NULL;
}

/* A reserved bit raises #GP, and an outer hypervisor may drop the write. */
static bool intel_set_extra(uint32_t msr, uint64_t value)
{
    return msr_try_change(msr, UINT64_MAX, value);
}

/* The global control enables a counter for the host. VMX loads another value for the guest. */
static bool set_sides(struct pmu *pmu, unsigned counter, uint64_t selector)
{
    counter_mask own = BIT(counter);
    uint64_t global = global_bits(own), host;

    pmu->guest_only = (pmu->guest_only & ~own) | (selector & EVTSEL_GUEST_ONLY ? own : 0);
    pmu->host_only = (pmu->host_only & ~own) | (selector & EVTSEL_HOST_ONLY ? own : 0);
    if (!msr_try_change(MSR_IA32_PERF_GLOBAL_CTRL, global,
                        selector & EVTSEL_GUEST_ONLY ? 0 : global))
        return false;
    /* RSM may have enabled them all (SDM vol. 3, "Filtering of SMM Handler Overhead"). */
    host = msr_read_or(MSR_IA32_PERF_GLOBAL_CTRL, 0) & ~global_bits(pmu->guest_only);
    pmu->gates = (struct gates){0};
    if (pmu->guest_only | pmu->host_only)
        pmu->gates = (struct gates){host, (host & ~global_bits(pmu->host_only)) |
                                              global_bits(pmu->guest_only)};
    return true;
}

static uint64_t general_selector(uint64_t selector)
{
    return selector ? (selector & ~EVTSEL_SIDES) | EVTSEL_EN : 0;
}

static bool set_selector(unsigned counter, uint64_t selector)
{
    uint64_t field = (selector & EVTSEL_OS ? FIXED_CTRL_OS : 0) |
                     (selector & EVTSEL_USR ? FIXED_CTRL_USR : 0) |
                     (selector & EVTSEL_INT ? FIXED_CTRL_PMI : 0);

    if (counter < PMU_GENERAL_COUNTERS)
        return msr_try_change(MSR_IA32_PERFEVTSEL0 + counter, UINT64_MAX,
                              general_selector(selector));
    return msr_try_change(MSR_IA32_FIXED_CTR_CTRL,
                          BITS(FIXED_CTRL_BITS - 1, 0) << fixed_shift(counter),
                          field << fixed_shift(counter));
}

static bool set_count(const struct pmu *pmu, unsigned counter, uint64_t value)
{
    if (counter >= PMU_GENERAL_COUNTERS)
        return msr_try_write(MSR_IA32_FIXED_CTR0 + counter - PMU_GENERAL_COUNTERS, value);
    /*
     * IA32_PMCx takes 32 bits and extends the sign, which suits values near the wrap (SDM vol. 3,
     * "Full-Width Writes to Performance Counter Registers").
     */
    return pmu->full_width_writes ? msr_try_write(MSR_IA32_A_PMC0 + counter, value)
                                  : msr_try_write(MSR_IA32_PMC0 + counter, (uint32_t)value);
}

static bool intel_program(struct pmu *pmu, unsigned counter, uint64_t selector, uint64_t value)
{
    return set_selector(counter, 0) && set_count(pmu, counter, value) &&
           set_sides(pmu, counter, selector) && set_selector(counter, selector);
}

static void intel_write(const struct pmu *pmu, unsigned counter, uint64_t value)
{
    set_count(pmu, counter, value);
}

static void intel_reload(const struct pmu *pmu, unsigned counter, uint64_t value)
{
    set_count(pmu, counter, value);
    msr_try_write(MSR_IA32_PERF_GLOBAL_OVF_CTRL, global_bits(BIT(counter)));
}

static void intel_select(const struct pmu *pmu, unsigned counter, uint64_t selector)
{
    (void)pmu;
    if (counter < PMU_GENERAL_COUNTERS)
        msr_try_write(MSR_IA32_PERFEVTSEL0 + counter, general_selector(selector));
    else
        set_selector(counter, selector);
}

const struct pmu_driver pmu_intel = {intel_discover, intel_candidates, intel_check_event,
                                     intel_program,  intel_write,      intel_reload,
                                     intel_select,   intel_set_extra};
