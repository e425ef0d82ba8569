/*
 * What each generic event is on each CPU. The numbers are Intel's architectural events, or those
 * that Linux 6.12 gives the same name on that CPU (arch/x86/events), or come from perf's tables.
 * Where they differ from model to model, a row names the event instead.
 */
#include <string.h>

#include "catalog.h"
#include "generic.h"
#include "perf_events.h"

enum design {
    BEFORE_ZEN = 1 << 0,
    ZEN_1 = 1 << 1,
    ZEN_2_AND_3 = 1 << 2,
    FROM_ZEN_4 = 1 << 3,
    SANDY_BRIDGE = 1 << 4,
    IVY_BRIDGE = 1 << 5,
    HASWELL_TO_ICE_LAKE = 1 << 6,
    FROM_GOLDEN_COVE = 1 << 7,
    E_CORE = 1 << 8,
    OTHER_INTEL = 1 << 9,

    FROM_ZEN_2 = ZEN_2_AND_3 | FROM_ZEN_4,
    ZEN = ZEN_1 | FROM_ZEN_2,
    AMD = BEFORE_ZEN | ZEN,
    BRIDGES = SANDY_BRIDGE | IVY_BRIDGE,
    KNOWN_INTEL = BRIDGES | HASWELL_TO_ICE_LAKE | FROM_GOLDEN_COVE | E_CORE,
    INTEL = KNOWN_INTEL | OTHER_INTEL,

    /* With this, the row is an off-core response, which needs an extra register. */
    OFF_CORE = 1 << 10,
};

#define L2_REQUESTS "requests to L2: the core has no event for the last level"
#define L2_TLB_HITS "misses of the first-level TLB that hit the second"

/* Such an event's names in libpfm4's tables and in perf's, which have changed over the years. */
#define RESPONSES(libpfm4, perf)                                                                   \
    "OFFCORE_RESPONSE_0." libpfm4 ".ANY_RESPONSE OCR." perf "_ANY_RESPONSE OCR." perf              \
    ".ANY_RESPONSE"
#define L3_MISSES(libpfm4, perf)                                                                   \
    "OCR." perf ".L3_MISS OCR." perf ".L3_MISS.ANY_SNOOP OFFCORE_RESPONSE." perf                   \
    ".L3_MISS.ANY_SNOOP OFFCORE_RESPONSE." perf ".L3_MISS.ANY_RESPONSE OFFCORE_RESPONSE." perf     \
    ".LLC_MISS.ANY_RESPONSE OFFCORE_RESPONSE." perf ".LLC_MISS.DRAM OFFCORE_RESPONSE_0." libpfm4   \
    ".L3_MISS.SNP_ANY"
#define DRAM(where, libpfm4, perf)                                                                 \
    "OCR." perf "." where "_DRAM OFFCORE_RESPONSE_0." libpfm4 ".L3_MISS_" where                    \
    ".SNP_ANY OFFCORE_RESPONSE_0." libpfm4 ".LLC_MISS_" where ".SNP_ANY"

/* The first row that fits the core and that the tables can resolve is taken. */
static const struct row {
    const char *name;
    unsigned designs;
    uint64_t code;     /* or else... */
    const char *names; /* ...the first of these that the core has */
    const char *note;
} rows[] = {
    {"ref-cycles", INTEL, .code = CODE_INTEL_REF_CYCLES},
    {"ref-cycles", FROM_ZEN_4, .code = 0x100000120},
    {"bus-cycles", INTEL, .code = 0x013c},
    {"branches", INTEL, .code = 0x00c4},
    {"branches", AMD, .code = 0x00c2},
    {"branch-misses", INTEL, .code = 0x00c5},
    {"branch-misses", AMD, .code = 0x00c3},
    {"cache-references", INTEL, .code = 0x4f2e},
    {"cache-references", ZEN, .code = 0xff60, .note = L2_REQUESTS},
    {"cache-references", BEFORE_ZEN, .names = "REQUESTS_TO_L2.ALL", .note = L2_REQUESTS},
    {"stalled-cycles-frontend", BRIDGES, .code = 0x0180010e},
    {"stalled-cycles-frontend", BEFORE_ZEN, .code = 0x00d0},
    {"stalled-cycles-frontend", ZEN_1, .code = 0x0287},
    {"stalled-cycles-frontend", FROM_ZEN_2, .code = 0x00a9},
    {"stalled-cycles-backend", SANDY_BRIDGE, .code = 0x018001b1},
    {"stalled-cycles-backend", BEFORE_ZEN, .code = 0x00d1},
    {"stalled-cycles-backend", ZEN_1, .code = 0x0187},
    {"slots", FROM_GOLDEN_COVE, .code = 0x01a4},
    {"slots", HASWELL_TO_ICE_LAKE, .names = "TOPDOWN.SLOTS_P"},

    {"L1-dcache-load-misses", INTEL & ~E_CORE, .names = "L1D.REPLACEMENT L1D.L1_REPLACEMENT",
     .note = "lines brought into L1, for stores too"},
    {"L1-dcache-load-misses", E_CORE, .names = "MEM_LOAD_UOPS_RETIRED.L1_MISS"},
    {"L1-dcache-load-misses", ZEN, .code = 0xc860, .note = "data requests to L2, for stores too"},
    {"L1-dcache-load-misses", BEFORE_ZEN, .code = 0x0141, .note = "misses of stores too"},
    {"L1-dcache-store-misses", BRIDGES, .code = 0x0851, .note = "modified lines that left L1"},
    {"L1-dcache-prefetches", ZEN, .code = 0xff5a, .note = "fills by the hardware's prefetchers"},
    {"L1-dcache-prefetches", BEFORE_ZEN, .code = 0x0267},
    {"L1-dcache-prefetch-misses", BRIDGES, .code = 0x024e},
    {"L1-dcache-prefetch-misses", BEFORE_ZEN, .code = 0x0167, .note = "cancelled prefetches"},
    {"L1-icache-loads", E_CORE, .code = 0x0380},
    {"L1-icache-loads", FROM_ZEN_4, .code = 0x100001f8e},
    {"L1-icache-loads", AMD, .code = 0x0080},
    {"L1-icache-load-misses", E_CORE, .code = 0x0280},
    {"L1-icache-load-misses", FROM_GOLDEN_COVE, .code = 0xe424, .note = "code reads from L2"},
    {"L1-icache-load-misses", INTEL, .names = "ICACHE.MISSES ICACHE_64B.IFTAG_MISS"},
    {"L1-icache-load-misses", FROM_ZEN_4, .code = 0x10000188e},
    {"L1-icache-load-misses", AMD, .code = 0x0081},
    {"L1-icache-prefetches", BEFORE_ZEN, .code = 0x014b, .note = "PREFETCH instructions"},

    {"LLC-loads", KNOWN_INTEL | OFF_CORE, .names = RESPONSES("DMND_DATA_RD", "DEMAND_DATA_RD")},
    {"LLC-loads", INTEL, .code = 0x4f2e, .note = "requests of all kinds, not only loads"},
    {"LLC-loads", BEFORE_ZEN, .code = 0x037d, .note = L2_REQUESTS},
    {"LLC-load-misses", KNOWN_INTEL | OFF_CORE,
     .names = L3_MISSES("DMND_DATA_RD", "DEMAND_DATA_RD")},
    {"LLC-load-misses", INTEL, .code = 0x412e, .note = "misses of all kinds, not only loads"},
    {"LLC-load-misses", BEFORE_ZEN, .code = 0x037e, .note = "misses of L2"},
    {"LLC-stores", KNOWN_INTEL | OFF_CORE, .names = RESPONSES("DMND_RFO", "DEMAND_RFO")},
    {"LLC-stores", BEFORE_ZEN, .code = 0x017f, .note = "fills of L2"},
    {"LLC-store-misses", KNOWN_INTEL | OFF_CORE, .names = L3_MISSES("DMND_RFO", "DEMAND_RFO")},

    {"dTLB-loads", KNOWN_INTEL, .code = 0x81d0},
    {"dTLB-loads", ZEN, .code = 0xff45, .note = "lookups in the second-level TLB, for stores too"},
    {"dTLB-loads", BEFORE_ZEN, .code = 0x0040, .note = "loads and stores"},
    {"dTLB-stores", KNOWN_INTEL, .code = 0x82d0},
    {"dTLB-store-misses", FROM_GOLDEN_COVE, .code = 0x0e13},
    {"dTLB-store-misses", E_CORE, .code = 0x0e49},
    {"dTLB-store-misses", INTEL, .names = "DTLB_STORE_MISSES.WALK_COMPLETED"},
    {"iTLB-loads", INTEL & ~E_CORE, .names = "ITLB_MISSES.STLB_HIT", .note = L2_TLB_HITS},
    {"iTLB-loads", ZEN, .code = 0x0084, .note = L2_TLB_HITS},
    {"iTLB-loads", BEFORE_ZEN, .code = 0x0080},
    {"iTLB-load-misses", FROM_GOLDEN_COVE, .code = 0x0e11},
    {"iTLB-load-misses", E_CORE, .code = 0x0e85},
    {"iTLB-load-misses", INTEL, .names = "ITLB_MISSES.WALK_COMPLETED"},
    {"iTLB-load-misses", ZEN, .code = 0xff85},
    {"iTLB-load-misses", BEFORE_ZEN, .code = 0x0385},
    {"branch-loads", INTEL, .code = 0x00c4},
    {"branch-loads", AMD, .code = 0x00c2},
    {"branch-load-misses", INTEL, .code = 0x00c5},
    {"branch-load-misses", AMD, .code = 0x00c3},

    {"node-loads", KNOWN_INTEL | OFF_CORE,
     .names = DRAM("LOCAL", "DMND_DATA_RD", "DEMAND_DATA_RD")},
    {"node-loads", FROM_ZEN_2, .code = 0x0843,
     .note = "fills from near DRAM or I/O, for stores too"},
    {"node-load-misses", KNOWN_INTEL | OFF_CORE,
     .names = DRAM("REMOTE", "DMND_DATA_RD", "DEMAND_DATA_RD")},
    {"node-load-misses", FROM_ZEN_2, .code = 0x4043,
     .note = "fills from far DRAM or I/O, for stores too"},
    {"node-stores", KNOWN_INTEL | OFF_CORE, .names = DRAM("LOCAL", "DMND_RFO", "DEMAND_RFO")},
    {"node-store-misses", KNOWN_INTEL | OFF_CORE,
     .names = DRAM("REMOTE", "DMND_RFO", "DEMAND_RFO")},
};

static enum design amd_design(unsigned family, unsigned model)
{
    if (family < 0x17)
        return BEFORE_ZEN;
    if (family == 0x18 || (family == 0x17 && (model < 0x30 || model >> 4 == 5)))
        return ZEN_1;
    return family == 0x17 || (family == 0x19 && model < 0x60 && model >> 4 != 1) ? ZEN_2_AND_3
                                                                                 : FROM_ZEN_4;
}

static enum design design_of(const struct cpu_model *cpu)
{
    if (cpu->vendor != VENDOR_INTEL)
        return amd_design(cpu->family, cpu->model);
    if (!event_define(cpu, EVENT_LOADS).code)
        return OTHER_INTEL;
    if (event_intel_core(cpu) != INTEL_OTHER_CORE)
        return event_intel_core(cpu) == INTEL_ATOM ? E_CORE : FROM_GOLDEN_COVE;
    return cpu->model == 0x2a || cpu->model == 0x2d   ? SANDY_BRIDGE
           : cpu->model == 0x3a || cpu->model == 0x3e ? IVY_BRIDGE
                                                      : HASWELL_TO_ICE_LAKE;
}

static bool find_in_libpfm4(const struct cpu_model *model, char *name, struct encoding *encoding)
{
    const char *event_name = strsep(&name, ".");
    struct text attributes = {0};
    pfm_event_info_t event;

    while (name)
        text_add(&attributes, ":%s", strsep(&name, "."));
    return catalog_find(cpu_table(model), event_name, &event) &&
           catalog_encode(&event, attributes.chars, model, encoding);
}

/* Where the tables cannot be had, `encoding` gets a note that says so. */
static bool find_in_perf(const struct cpu_model *model, char *name, struct encoding *encoding)
{
    const struct named_event *event = NULL;

    if (!encoding->note.length && !perf_events_find(model, name, &event))
        text_add(&encoding->note, "%s", tally_error());
    return event && catalog_take_named(event, model, encoding);
}

static bool find_any(const struct cpu_model *model, const char *names, struct encoding *encoding,
                     bool (*find)(const struct cpu_model *, char *, struct encoding *))
{
    for (char *rest = strdupa(names); rest;)
        if (find(model, strsep(&rest, " "), encoding))
            return true;
    return false;
}

static bool resolve(const struct row *row, const struct cpu_kind *kind, bool asks_perf,
                    struct encoding *encoding)
{
    const struct cpu_model *model = &kind->model;

    if (row->designs & OFF_CORE && (kind->lacks_extra_registers || !asks_perf)) {
        text_add(&encoding->note, "it needs an extra register, which this target does not offer");
        return false;
    }
    encoding->code = row->code;
    return row->code || find_any(model, row->names, encoding, find_in_libpfm4) ||
           (asks_perf && (row->designs & OFF_CORE || !cpu_table(model)) &&
            find_any(model, row->names, encoding, find_in_perf));
}

static struct encoding encode(const struct generic *generic, const struct cpu_kind *kind,
                              bool asks_perf)
{
    enum design design = design_of(&kind->model);
    struct encoding missing = {0};

    if (generic - generics < REPORTED_EVENTS)
        return kind->defaults[generic - generics];
    for (const struct row *row = rows; row < rows + ARRAY_SIZE(rows); row++) {
        struct encoding found = {0};

        if (!(row->designs & design) || strcmp(row->name, generic->name) != 0)
            continue;
        found.available = resolve(row, kind, asks_perf, &found);
        if (found.available && row->note)
            text_add(&found.note, "%s", row->note);
        if (found.available)
            return found;
        missing.note = found.note;
    }
    if (!missing.note.length)
        text_add(&missing.note, "%s", generic->absence ?: NO_SUCH_EVENT);
    return missing;
}

struct encoding generic_encode(const struct generic *generic, const struct cpu_kind *kind)
{
    struct encoding cycles = kind->defaults[EVENT_CYCLES];

    if (generic->source == TALLY_FROM_COUNTER)
        return encode(generic, kind, true);
    if (!time_needs_cycles(generic->source))
        return (struct encoding){.available = true};
    if (cycles.available)
        text_fail(&cycles.note,
                  "a modelled time: GUEST's, split as its cycles are between the rings");
    return cycles;
}

const struct generic *generic_recognise(const struct cpu_kind *kind, uint64_t code)
{
    for (const struct generic *generic = generics; generic->name; generic++) {
        struct encoding known = encode(generic, kind, false);

        if (known.available && known.code == code)
            return generic;
    }
    return NULL;
}
