/* The generic events' names. generic_codes.c says what each is on each CPU. */
#include "generic.h"

#include <string.h>

#define HARDWARE "hardware"
#define CACHE    "cache"
#define SOFTWARE "software"
#define TOOL     "tool"

#define NO_LLC_EVENT NO_SUCH_EVENT "; cache-references and cache-misses are the nearest"
#define NO_STALLS    NO_SUCH_EVENT "; 'tally stat --topdown' shows where the pipeline stalls"
#define IN_THE_GUEST "only the guest's kernel counts it; "
#define FAULTS       IN_THE_GUEST "'tally trace -e exception' shows the guest's faults"
#define SWITCHES                                                                                   \
    IN_THE_GUEST                                                                                   \
    "'tally trace -e sched' shows the switches of vCPUs, and 'tally probe' can count "             \
    "the calls of the guest's scheduler"
#define PERF_METRICS "Tallyvisor does not read PERF_METRICS; use 'tally stat --topdown'"

/* clang-format off */
#define COUNTED(name, alias, category, description, absence) \
    {name, alias, category, description, TALLY_FROM_COUNTER, absence}
#define TIME(name, category, description, source) {name, NULL, category, description, source, NULL}

const struct generic generics[] = {
    [EVENT_INSTRUCTIONS] = COUNTED("instructions", NULL, HARDWARE, "Instructions retired", NULL),
    [EVENT_CYCLES] = COUNTED("cycles", "cpu-cycles", HARDWARE, "Core cycles while not halted", NULL),
    [EVENT_LOADS] = COUNTED("loads", "L1-dcache-loads", CACHE, "Loads from memory", NULL),
    [EVENT_STORES] = COUNTED("stores", "L1-dcache-stores", CACHE, "Stores to memory", NULL),
    [EVENT_CACHE_MISSES] = COUNTED("cache-misses", NULL, HARDWARE, "Last-level cache misses", NULL),
    [EVENT_TLB_MISSES] = COUNTED("tlb-misses", "dTLB-load-misses", CACHE, "Data page walks", NULL),
    COUNTED("ref-cycles", NULL, HARDWARE, "Cycles at a constant rate while not halted", NULL),
    COUNTED("bus-cycles", NULL, HARDWARE, "Cycles of the crystal or bus clock while not halted", NULL),
    COUNTED("branches", "branch-instructions", HARDWARE, "Branches retired", NULL),
    COUNTED("branch-misses", NULL, HARDWARE, "Mispredicted branches retired", NULL),
    COUNTED("cache-references", NULL, HARDWARE, "Requests to the last-level cache", NULL),
    COUNTED("stalled-cycles-frontend", "idle-cycles-frontend", HARDWARE,
            "Cycles in which the front end delivered nothing", NO_STALLS),
    COUNTED("stalled-cycles-backend", "idle-cycles-backend", HARDWARE,
            "Cycles in which the back end was stalled", NO_STALLS),
    COUNTED("slots", NULL, HARDWARE, "Issue slots of the pipeline", NULL),
    COUNTED("topdown-retiring", NULL, HARDWARE, "Slots that retired", PERF_METRICS),
    COUNTED("topdown-bad-spec", NULL, HARDWARE, "Slots lost to bad speculation", PERF_METRICS),
    COUNTED("topdown-fe-bound", NULL, HARDWARE, "Slots lost in the front end", PERF_METRICS),
    COUNTED("topdown-be-bound", NULL, HARDWARE, "Slots lost in the back end", PERF_METRICS),
    COUNTED("topdown-heavy-ops", NULL, HARDWARE, "Slots of heavy operations", PERF_METRICS),
    COUNTED("topdown-br-mispredict", NULL, HARDWARE, "Slots lost to branches", PERF_METRICS),
    COUNTED("topdown-fetch-lat", NULL, HARDWARE, "Slots lost to fetch latency", PERF_METRICS),
    COUNTED("topdown-mem-bound", NULL, HARDWARE, "Slots lost to memory", PERF_METRICS),
    COUNTED("mem-loads", NULL, HARDWARE, "Loads, sampled with their latency",
            "it needs PEBS, which Tallyvisor does not use; loads is the nearest"),
    COUNTED("mem-stores", NULL, HARDWARE, "Stores, sampled with their address",
            "it needs PEBS, which Tallyvisor does not use; stores is the nearest"),

    COUNTED("L1-dcache-load-misses", NULL, CACHE, "Misses of the first-level data cache", NULL),
    COUNTED("L1-dcache-store-misses", NULL, CACHE, "Stores that miss that cache", NULL),
    COUNTED("L1-dcache-prefetches", NULL, CACHE, "Prefetches into that cache", NULL),
    COUNTED("L1-dcache-prefetch-misses", NULL, CACHE, "Prefetches that miss that cache", NULL),
    COUNTED("L1-icache-loads", NULL, CACHE, "Fetches from the first-level instruction cache", NULL),
    COUNTED("L1-icache-load-misses", NULL, CACHE, "Misses of that cache", NULL),
    COUNTED("L1-icache-prefetches", NULL, CACHE, "Prefetches into that cache", NULL),
    COUNTED("L1-icache-prefetch-misses", NULL, CACHE, "Prefetches that miss that cache", NULL),
    COUNTED("LLC-loads", NULL, CACHE, "Loads that reach the last-level cache", NO_LLC_EVENT),
    COUNTED("LLC-load-misses", NULL, CACHE, "Loads that miss the last-level cache", NO_LLC_EVENT),
    COUNTED("LLC-stores", NULL, CACHE, "Stores that reach the last-level cache", NO_LLC_EVENT),
    COUNTED("LLC-store-misses", NULL, CACHE, "Stores that miss the last-level cache", NO_LLC_EVENT),
    COUNTED("LLC-prefetches", NULL, CACHE, "Prefetches that reach that cache", NO_LLC_EVENT),
    COUNTED("LLC-prefetch-misses", NULL, CACHE, "Prefetches that miss that cache", NO_LLC_EVENT),
    COUNTED("dTLB-loads", NULL, CACHE, "Lookups in the data TLB for loads", NULL),
    COUNTED("dTLB-stores", NULL, CACHE, "Lookups in the data TLB for stores", NULL),
    COUNTED("dTLB-store-misses", NULL, CACHE, "Page walks for stores", NULL),
    COUNTED("dTLB-prefetches", NULL, CACHE, "Lookups in the data TLB for prefetches", NULL),
    COUNTED("dTLB-prefetch-misses", NULL, CACHE, "Page walks for prefetches", NULL),
    COUNTED("iTLB-loads", NULL, CACHE, "Lookups in the instruction TLB", NULL),
    COUNTED("iTLB-load-misses", NULL, CACHE, "Page walks for instructions", NULL),
    COUNTED("branch-loads", NULL, CACHE, "Branches retired", NULL),
    COUNTED("branch-load-misses", NULL, CACHE, "Mispredicted branches retired", NULL),
    COUNTED("node-loads", NULL, CACHE, "Loads from this node's memory", NULL),
    COUNTED("node-load-misses", NULL, CACHE, "Loads from another node's memory", NULL),
    COUNTED("node-stores", NULL, CACHE, "Stores to this node's memory", NULL),
    COUNTED("node-store-misses", NULL, CACHE, "Stores to another node's memory", NULL),
    COUNTED("node-prefetches", NULL, CACHE, "Prefetches from this node's memory", NULL),
    COUNTED("node-prefetch-misses", NULL, CACHE, "Prefetches from another node's memory", NULL),

    TIME("task-clock", SOFTWARE, "Time for which vCPUs ran", TALLY_FROM_TASK_CLOCK),
    TIME("cpu-clock", SOFTWARE, "The same, with the cores' idle time as SELF's", TALLY_FROM_CPU_CLOCK),
    COUNTED("context-switches", "cs", SOFTWARE, "Switches between the guest's tasks", SWITCHES),
    COUNTED("cgroup-switches", NULL, SOFTWARE, "Switches between the guest's cgroups", SWITCHES),
    COUNTED("cpu-migrations", "migrations", SOFTWARE, "Moves of the guest's tasks between CPUs",
            IN_THE_GUEST "a vCPU never leaves its core, and 'tally probe' can count the guest's "
                         "calls of set_task_cpu"),
    COUNTED("page-faults", "faults", SOFTWARE, "The guest's page faults", FAULTS),
    COUNTED("minor-faults", NULL, SOFTWARE, "Page faults that need no I/O", FAULTS),
    COUNTED("major-faults", NULL, SOFTWARE, "Page faults that need I/O", FAULTS),
    COUNTED("alignment-faults", NULL, SOFTWARE, "Unaligned accesses that a kernel mends", FAULTS),
    COUNTED("emulation-faults", NULL, SOFTWARE, "Instructions that a kernel emulates",
            IN_THE_GUEST "the table of 'tally stat' shows those that the hypervisor emulated"),
    COUNTED("bpf-output", NULL, SOFTWARE, "What BPF programs write",
            "Tallyvisor runs no BPF; 'tally probe' runs scripts"),
    COUNTED("dummy", NULL, SOFTWARE, "A placeholder",
            "it counts nothing; task-clock needs no counter either"),

    TIME("duration_time", TOOL, "Time that has passed", TALLY_FROM_DURATION),
    TIME("user_time", TOOL, "The guest's time in rings 1 to 3", TALLY_FROM_USER_TIME),
    TIME("system_time", TOOL, "The guest's time in ring 0", TALLY_FROM_SYSTEM_TIME),
    {0},
};
/* clang-format on */

static bool is_called(const char *known, const char *name)
{
    for (; known && *known; known++, name++)
        if (strncasecmp(known, name, 1) != 0 && !(*known == '-' && *name == '_') &&
            !(*known == '_' && *name == '-'))
            return false;
    return known && !*name;
}

static const struct generic *find_exactly(const char *name)
{
    for (const struct generic *it = generics; it->name; it++)
        if (is_called(it->name, name) || is_called(it->alias, name))
            return it;
    return NULL;
}

#define MAX_SYNONYMS 5

/* Takes one of the words, with the hyphen after it. Returns its row, or -1. */
static int take_word(const char **at, const char *const rows[][MAX_SYNONYMS], size_t count)
{
    for (size_t row = 0; row < count; row++) {
        for (size_t i = 0; i < MAX_SYNONYMS && rows[row][i]; i++) {
            size_t length = strlen(rows[row][i]);
            const char *end = strncasecmp(*at, rows[row][i], length) == 0 ? *at + length : NULL;

            if (end && (!*end || (*end == '-' && end[1]))) {
                *at = end + (*end == '-');
                return (int)row;
            }
        }
    }
    return -1;
}

/* A cache, then an operation and a result in either order. perf's defaults are a load, any result.
 */
static const struct generic *find_cache_event(const char *at)
{
    static const char *const caches[][MAX_SYNONYMS] = {
        {"L1-dcache", "l1-d", "l1d", "L1-data"},
        {"L1-icache", "l1-i", "l1i", "L1-instruction"},
        {"LLC", "L2"},
        {"dTLB", "d-tlb", "Data-TLB"},
        {"iTLB", "i-tlb", "Instruction-TLB"},
        {"branch", "branches", "bpu", "btb", "bpc"},
        {"node"},
    };
    static const char *const operations[][MAX_SYNONYMS] = {
        {"load", "loads", "read"},
        {"store", "stores", "write"},
        {"prefetch", "prefetches", "speculative-read", "speculative-load"},
    };
    static const char *const results[][MAX_SYNONYMS] = {{"refs", "Reference", "ops", "access"},
                                                        {"misses", "miss"}};
    int cache = take_word(&at, caches, ARRAY_SIZE(caches));
    int operation = take_word(&at, operations, ARRAY_SIZE(operations));
    int result = take_word(&at, results, ARRAY_SIZE(results));
    struct text name = {0};

    if (operation < 0)
        operation = take_word(&at, operations, ARRAY_SIZE(operations));
    operation = MAX(operation, 0);
    if (cache < 0 || *at)
        return NULL;
    text_add(&name, "%s-%s%s", caches[cache][0], operations[operation][result != 1],
             result == 1 ? "-misses" : "");
    return find_exactly(name.chars);
}

const struct generic *generic_find(const char *name)
{
    return find_exactly(name) ?: find_cache_event(name);
}
