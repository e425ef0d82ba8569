/* Which events `tally stat` counts beside those that -e names. */
#include <string.h>

#include "stat.h"

#define DEFAULT_EVENTS "instructions,cycles,loads,stores,cache-misses,tlb-misses"

/* What each -d adds, as in perf. */
static const char *const details[] = {
    "L1-dcache-loads,L1-dcache-load-misses,LLC-loads,LLC-load-misses",
    "L1-icache-loads,L1-icache-load-misses,dTLB-loads,dTLB-load-misses,iTLB-loads,iTLB-load-misses",
    "L1-dcache-prefetches,L1-dcache-prefetch-misses",
};

void stat_choose_events(struct stat_options *options)
{
    if (options->counts_nothing) {
        g_clear_pointer(&options->events, free);
        options_extend_list(&options->events, "duration_time");
        return;
    }
    if (!options->events && (options->detail || options->groups_events))
        options_extend_list(&options->events, DEFAULT_EVENTS);
    for (size_t i = 0; i < MIN(options->detail, ARRAY_SIZE(details)); i++)
        options_extend_list(&options->events, details[i]);
    if (options->groups_events) {
        g_autofree char *group = g_strconcat("{", options->events, "}", NULL);

        if (strchr(options->events, '{'))
            usage_error("stat", "--group does not go with the groups of", options->events);
        g_clear_pointer(&options->events, free);
        options_extend_list(&options->events, group);
    }
}
