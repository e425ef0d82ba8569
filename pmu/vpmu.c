#include "pmu/vpmu.h"

#include "arch/x86/msr.h"

#define CODE_AMD_BRANCHES 0x00c2
#define NORTHBRIDGE_EVENT 0xe0

/* What even Intel's oldest count registers can be set to overflow after. */
#define FARTHEST_OVERFLOW 0x7fffffffUL

const char *vpmu_init(struct vpmu *vpmu, struct pmu *pmu, unsigned count, const char *name)
{
    counter_set left = pmu->usable & GENERAL_COUNTERS;

    if (count > count_bits(left))
        return "it has too few usable general counters";
    if (count && (!pmu->can_gate || !pmu->can_interrupt))
        return pmu->can_gate ? "its counters do not interrupt when they overflow"
                             : "its counters cannot be confined to a guest";
    *vpmu = (struct vpmu){.pmu = pmu, .count = count};
    vpmu->client = (struct client){.name = name,
                                   .claims = vpmu->claims,
                                   .claim_count = count,
                                   .needs_all = true,
                                   .evicts = true};
    /* The lowest, so that events which need a certain counter find it under its own number. */
    for (unsigned i = 0; i < count; i++, left &= left - 1) {
        vpmu->counters[i].number = (unsigned)__builtin_ctz(left);
        /* No event has this selector, and the core's other vCPUs share the counter by it. */
        vpmu->claims[i] = (struct claim){SELECT_GUEST_ONLY | i, left & -left, .owned = true};
        pmu->lendable |= vpmu->claims[i].counters;
    }
    return NULL;
}

void vpmu_reset(struct vpmu *vpmu)
{
    for (unsigned i = 0; i < vpmu->count; i++)
        vpmu->counters[i] = (struct lent_counter){.number = vpmu->counters[i].number};
    vpmu->global_control = BIT(vpmu->count) - 1;
    vpmu->status = vpmu->rewritten = 0;
    vpmu->interrupt = false;
}

/* Before family 15h, these count for the whole node, other VMs included. */
static bool is_northbridge_event(const struct cpu_model *cpu, uint64_t selector)
{
    return cpu->vendor == VENDOR_AMD && cpu->family < FAMILY_15H &&
           (selector & NORTHBRIDGE_EVENT) == NORTHBRIDGE_EVENT;
}

/* What the real counter must count for the guest's, or 0. */
static uint64_t real_selector(const struct vpmu *vpmu, unsigned index)
{
    uint64_t selector = vpmu->counters[index].selector;

    /* Without SVM, which guests lack, a counter that names a side stands still. */
    if (!(selector & SELECT_ENABLE) || !(vpmu->global_control & BIT(index)) ||
        selector & SELECT_SIDES || is_northbridge_event(&vpmu->pmu->cpu, selector))
        return 0;
    return (selector & ~SELECT_ENABLE) | SELECT_GUEST_ONLY;
}

static uint64_t mask_of(const struct vpmu *vpmu)
{
    return pmu_counter_mask(vpmu->pmu, 0);
}

static uint64_t real_value(const struct lent_counter *counter)
{
    uint64_t value = counter->last;

    return pmc_try_read(counter->number, &value) ? value : counter->last;
}

static void add_events(struct vpmu *vpmu, unsigned index, int64_t events)
{
    struct lent_counter *counter = &vpmu->counters[index];

    counter->count += events;
    if (counter->count <= (int64_t)mask_of(vpmu))
        return;
    counter->count &= (int64_t)mask_of(vpmu);
    vpmu->status |= BIT(index);
    vpmu->rewritten |= BIT(index);
    vpmu->interrupt |= (counter->selector & SELECT_INTERRUPT) != 0;
}

void vpmu_absorb(struct vpmu *vpmu, unsigned index)
{
    struct lent_counter *counter = &vpmu->counters[index];
    uint64_t value;

    if (!counter->running)
        return;
    value = real_value(counter);
    if (value < counter->last)
        vpmu->rewritten |= BIT(index);
    add_events(vpmu, index, (int64_t)((value - counter->last) & mask_of(vpmu)));
    counter->last = value;
}

/* The real counter does not hold the guest's count. It is only set to overflow no later. */
static void commit(struct vpmu *vpmu, unsigned index, uint64_t selector)
{
    struct lent_counter *counter = &vpmu->counters[index];
    const struct pmu *pmu = vpmu->pmu;

    if (selector && (vpmu->rewritten & BIT(index) || !counter->running)) {
        uint64_t distance = mask_of(vpmu) + 1 - (uint64_t)counter->count;

        counter->last =
            pmu_before_overflow(pmu, counter->number, LESSER(distance, FARTHEST_OVERFLOW));
        pmu->driver->reload(pmu, counter->number, counter->last);
    }
    vpmu->rewritten &= ~BIT(index);
    if (selector != counter->running)
        pmu->driver->select(pmu, counter->number, counter->running = selector);
}

static int64_t correction(const struct vpmu *vpmu, uint64_t selector, enum level level,
                          uint64_t emulated)
{
    uint64_t code = selector & ~(SELECT_LEVELS | SELECT_SIDES | SELECT_INTERRUPT);
    int64_t charge = vpmu->pmu->entry_is_charged;

    if (!(selector & (level == LEVEL_USER ? SELECT_USER : SELECT_KERNEL)))
        return 0;
    if (code == CODE_INSTRUCTIONS)
        return (int64_t)emulated - charge;
    return code == CODE_AMD_BRANCHES && vpmu->pmu->cpu.vendor == VENDOR_AMD ? -charge : 0;
}

void vpmu_finish_exit(struct vpmu *vpmu, enum level level, uint64_t emulated)
{
    for (unsigned i = 0; i < vpmu->count; i++) {
        uint64_t selector = real_selector(vpmu, i), running = vpmu->counters[i].running;

        /* An overflow is found here, whether or not its NMI was what ended the run. */
        if (running & SELECT_INTERRUPT || running != selector)
            vpmu_absorb(vpmu, i);
        add_events(vpmu, i, correction(vpmu, selector, level, emulated));
        if (vpmu->rewritten & BIT(i))
            vpmu_absorb(vpmu, i);
        commit(vpmu, i, selector);
    }
}

bool vpmu_is_counting(const struct vpmu *vpmu)
{
    for (unsigned i = 0; i < vpmu->count; i++)
        if (real_selector(vpmu, i))
            return true;
    return false;
}

void vpmu_load(struct vpmu *vpmu)
{
    for (unsigned i = 0; i < vpmu->count; i++)
        commit(vpmu, i, real_selector(vpmu, i));
}

void vpmu_unload(struct vpmu *vpmu)
{
    for (unsigned i = 0; i < vpmu->count; i++) {
        vpmu_absorb(vpmu, i);
        commit(vpmu, i, 0);
    }
}

bool vpmu_has_overflowed(const struct vpmu *vpmu)
{
    for (const struct lent_counter *it = vpmu->counters; it < vpmu->counters + vpmu->count; it++)
        if (it->running & SELECT_INTERRUPT && real_value(it) < it->last)
            return true;
    return false;
}
