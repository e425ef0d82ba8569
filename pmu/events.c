#include "pmu/events.h"

#include "pmu/plan.h"

#define INTEL_CORE_FAMILY 6
#define MAX_MODELS        20

#define DISPATCHED_LOADS  "load operations dispatched, retired or not"
#define DISPATCHED_STORES "store operations dispatched, retired or not"
#define L2_MISSES         "L2 misses: the core has no event for last-level misses"
#define MEMORY_FILLS                                                                               \
    "demand data fills from DRAM or I/O: the core has no event for last-level misses"
#define LOAD_WALKS "completed page walks for loads"

/* From EVENT_LOADS to EVENT_TLB_MISSES. */
#define MEMORY_EVENTS (REPORTED_EVENTS - EVENT_LOADS)

/* clang-format off */
#define ZEN_EVENTS(cache_code, cache_meaning) \
    {{0x0129, DISPATCHED_LOADS}, {0x0229, DISPATCHED_STORES}, {cache_code, cache_meaning}, \
     {0xf045, NULL}}
/* clang-format on */
#define ZEN_1_EVENTS ZEN_EVENTS(0x0964, L2_MISSES)
#define ZEN_2_EVENTS ZEN_EVENTS(0x4843, MEMORY_FILLS)

/* A row holds until the next one. */
static const struct amd_row {
    uint8_t family, first_model;
    struct event_definition events[MEMORY_EVENTS];
} amd_rows[] = {
    {0x10,
     0,
     {{0x0040, "data-cache accesses: loads and stores"}, {0}, {0x0f7e, L2_MISSES}, {0x0746, NULL}}},
    {0x11, 0, {{0}}},
    {0x15,
     0,
     {{0x0129, DISPATCHED_LOADS},
      {0x0229, DISPATCHED_STORES},
      {0x177e, L2_MISSES},
      {0x0746, NULL}}},
    {0x16, 0, {{0x0129, DISPATCHED_LOADS}, {0x0229, DISPATCHED_STORES}, {0}, {0x0c46, NULL}}},
    {0x17, 0x00, ZEN_1_EVENTS},
    {0x17, 0x30, ZEN_2_EVENTS},
    {0x17, 0x50, ZEN_1_EVENTS},
    {0x17, 0x60, ZEN_2_EVENTS},
    {0x18, 0, ZEN_1_EVENTS}, /* Hygon */
    {0x19, 0, ZEN_2_EVENTS}, /* Zen 3 to Zen 5 kept the codes */
    {0x1b, 0, {{0}}},
};

/* The models are as in perf's mapfile.csv. Of a model's two rows, the P-core's comes first. */
static const struct intel_row {
    enum intel_core core;
    uint16_t load_walks;
    bool micro_ops; /* loads and stores count those, not instructions */
    uint8_t models[MAX_MODELS];
} intel_rows[] = {
    /* Sandy Bridge; Ivy Bridge; Haswell and Broadwell. */
    {INTEL_OTHER_CORE, 0x0208, true, {0x2a, 0x2d}},
    {INTEL_OTHER_CORE, 0x8208, true, {0x3a, 0x3e}},
    {INTEL_OTHER_CORE, 0x0e08, true, {0x3c, 0x45, 0x46, 0x3f, 0x3d, 0x47, 0x4f, 0x56}},
    /* Skylake to Comet Lake, Ice Lake, Tiger Lake and Rocket Lake. */
    {INTEL_OTHER_CORE,
     0x0e08,
     false,
     {0x4e, 0x5e, 0x8e, 0x9e, 0xa5, 0xa6, 0x55, 0x7d, 0x7e, 0x6a, 0x6c, 0x8c, 0x8d, 0xa7}},
    /* Sapphire, Emerald and Granite Rapids; Alder, Raptor and Meteor Lake, and Arrow Lake U. */
    {INTEL_GOLDEN_COVE,
     0x0e12,
     false,
     {0x8f, 0xcf, 0xad, 0xae, 0x97, 0x9a, 0xb7, 0xba, 0xbf, 0xaa, 0xac, 0xb5}},
    /* Lunar, Arrow, Panther and Wildcat Lake. */
    {INTEL_LION_COVE, 0x0e12, false, {0xbd, 0xc5, 0xc6, 0xcc, 0xd5, 0xe5}},
    /* All those Lakes' E-cores, the low-power ones included. */
    {INTEL_ATOM,
     0x0e08,
     true,
     {0x97, 0x9a, 0xb7, 0xba, 0xbf, 0xaa, 0xac, 0xb5, 0xbd, 0xc5, 0xc6, 0xcc, 0xd5, 0xe5}},
    /* Parts with nothing else: Alder Lake N, Sierra Forest, Grand Ridge and Clearwater Forest. */
    {INTEL_ATOM, 0x0e08, true, {0xbe, 0xaf, 0xb6, 0xdd}},
};

static struct event_definition amd_define(const struct cpu_model *cpu, enum default_event event)
{
    struct event_definition found = {0};

    if (event == EVENT_CYCLES || event == EVENT_USER_CLOCK)
        return (struct event_definition){CODE_AMD_CYCLES, NULL};
    for (const struct amd_row *row = amd_rows; row < amd_rows + ARRAY_SIZE(amd_rows); row++)
        if (cpu->family > row->family ||
            (cpu->family == row->family && cpu->model >= row->first_model))
            found = row->events[event - EVENT_LOADS];
    return found;
}

static const struct intel_row *intel_find(const struct cpu_model *cpu)
{
    for (size_t r = 0; cpu->family == INTEL_CORE_FAMILY && r < ARRAY_SIZE(intel_rows); r++) {
        const struct intel_row *row = &intel_rows[r];

        if (cpu->type && (cpu->type == CORE_EFFICIENT) != (row->core == INTEL_ATOM))
            continue;
        for (size_t i = 0; i < MAX_MODELS && row->models[i]; i++)
            if (row->models[i] == cpu->model)
                return row;
    }
    return NULL;
}

enum intel_core event_intel_core(const struct cpu_model *cpu)
{
    const struct intel_row *row = intel_find(cpu);

    if (row)
        return row->core;
    return cpu->type == CORE_EFFICIENT ? INTEL_ATOM : INTEL_OTHER_CORE;
}

/* Bonnell, Silvermont, Goldmont, Tremont and Knights Landing, which have no row above. */
static bool is_early_atom(const struct cpu_model *cpu)
{
    static const uint8_t models[] = {0x1c, 0x26, 0x27, 0x35, 0x36, 0x37, 0x4a, 0x4c, 0x4d,
                                     0x5a, 0x5c, 0x5f, 0x7a, 0x86, 0x96, 0x9c, 0x57, 0x85};

    for (size_t i = 0; cpu->family == INTEL_CORE_FAMILY && i < sizeof(models); i++)
        if (cpu->model == models[i])
            return true;
    return false;
}

uint16_t event_extra_msr(const struct cpu_model *cpu, uint64_t selector)
{
    enum intel_core core = event_intel_core(cpu);
    bool is_atom = core == INTEL_ATOM || is_early_atom(cpu);

    switch (cpu->vendor == VENDOR_INTEL ? FIELD(selector, 15, 0) : 0) {
    case 0x01b7:
    case 0x012a: /* from Golden Cove on */
        return MSR_OFFCORE_RSP_0;
    case 0x01bb:
    case 0x012b:
        return MSR_OFFCORE_RSP_1;
    case 0x02b7: /* the E-cores'; on Sapphire Rapids it is EXE.AMX_BUSY */
        return core == INTEL_GOLDEN_COVE ? 0 : MSR_OFFCORE_RSP_1;
    case 0x01cd: /* Atoms and E-cores count their integer dividers with it */
        return is_atom ? 0 : MSR_PEBS_LD_LAT;
    case 0x05d0:
        return core == INTEL_ATOM ? MSR_PEBS_LD_LAT : 0;
    case 0x01c6:
    case 0x03c6:
        return is_atom ? 0 : MSR_PEBS_FRONTEND;
    case 0x02c6:
    case 0x40ad:
    case 0x04c2:
        return core == INTEL_GOLDEN_COVE || core == INTEL_LION_COVE ? MSR_PEBS_FRONTEND : 0;
    default:
        return 0;
    }
}

/*
 * Before Sandy Bridge a core's threads share the off-core registers, and from Panther Cove on the
 * same codes use other registers. So only the models that are listed above may use any.
 */
const char *event_check_extra_msr(const struct cpu_model *cpu, uint16_t msr)
{
    if (msr == MSR_PEBS_LD_LAT)
        return "load latency is counted only with PEBS, which Tallyvisor does not use";
    return intel_find(cpu) ? NULL : "it needs an extra register, and this CPU's are not known";
}

static struct event_definition intel_define(const struct cpu_model *cpu, enum default_event event)
{
    const struct intel_row *row = intel_find(cpu);

    if (event == EVENT_CYCLES)
        return (struct event_definition){CODE_INTEL_CYCLES, NULL};
    if (event == EVENT_USER_CLOCK)
        return (struct event_definition){CODE_INTEL_REF_CYCLES, NULL};
    if (event == EVENT_CACHE_MISSES)
        return (struct event_definition){CODE_INTEL_LLC_MISSES, NULL};
    if (!row)
        return (struct event_definition){0};
    if (event == EVENT_LOADS)
        return (struct event_definition){0x81d0, row->micro_ops ? "load micro-ops retired" : NULL};
    if (event == EVENT_STORES)
        return (struct event_definition){0x82d0, row->micro_ops ? "store micro-ops retired" : NULL};
    return (struct event_definition){row->load_walks, LOAD_WALKS};
}

struct event_definition event_define(const struct cpu_model *cpu, enum default_event event)
{
    if (event == EVENT_INSTRUCTIONS)
        return (struct event_definition){CODE_INSTRUCTIONS, NULL};
    return cpu->vendor == VENDOR_INTEL ? intel_define(cpu, event) : amd_define(cpu, event);
}

const char *event_meaning(const struct cpu_model *cpu, bool has_sibling, enum default_event event)
{
    /* Sandy Bridge to Haswell: errata BJ122, BV98 and HSD29. */
    static const uint8_t leaky[] = {0x2a, 0x2d, 0x3a, 0x3e, 0x3c, 0x45, 0x46, 0x3f};
    bool exposed = has_sibling && cpu->vendor == VENDOR_INTEL && cpu->family == INTEL_CORE_FAMILY &&
                   (event == EVENT_LOADS || event == EVENT_STORES);

    for (size_t i = 0; exposed && i < sizeof(leaky); i++)
        if (cpu->model == leaky[i])
            return "micro-ops retired, and is suspect: an erratum mixes in the sibling thread's";
    return event_define(cpu, event).meaning;
}

const char *event_name(enum default_event event)
{
    static const char *const names[DEFAULT_EVENTS] = {
        "instructions", "cycles", "loads", "stores", "cache_misses", "tlb_misses", "user_clock",
    };

    return names[event];
}

/* Above the umask lie the modifiers that make another event of any. */
static uint64_t without_umask(uint64_t selector)
{
    return selector & ~(BITS(15, 8) | EVTSEL_LEVELS | EVTSEL_SIDES);
}

bool event_counts_cycles(enum cpu_vendor vendor, uint64_t selector)
{
    if (vendor != VENDOR_INTEL)
        return without_umask(selector) == CODE_AMD_CYCLES;
    return without_umask(selector) == CODE_INTEL_CYCLES ||
           (selector & ~(EVTSEL_LEVELS | EVTSEL_SIDES)) == CODE_INTEL_REF_CYCLES;
}

bool event_is_calibrated(enum cpu_vendor vendor, uint64_t selector)
{
    /* Instructions, branches (on AMD also taken ones, and returns), loads and stores. */
    static const uint8_t amd[] = {0xc0, 0xc2, 0xc4, 0xc8, 0x29}, intel[] = {0xc0, 0xc4, 0xd0};
    const uint8_t *events = vendor == VENDOR_INTEL ? intel : amd;
    size_t count = vendor == VENDOR_INTEL ? sizeof(intel) : sizeof(amd);

    for (size_t i = 0; i < count; i++)
        if (without_umask(selector) == events[i])
            return true;
    return event_counts_cycles(vendor, selector);
}
