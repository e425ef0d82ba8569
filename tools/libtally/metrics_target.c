/* What metrics need to know from a running machine. */
#include "client.h"
#include "metrics.h"
#include "sized.h"
#include "tally/topology.h"

static unsigned count_at(struct tally *tally, enum tally_level level)
{
    unsigned numbers[MAX_CORES], count = 0;

    if (!tally_read_topology(tally, level, numbers))
        return 0;
    for (unsigned core = 0; core < tally->description.info.core_count; core++)
        count = MAX(count, numbers[core] + 1);
    return count;
}

struct cpu metrics_describe_target(struct tally *tally)
{
    struct cpu cpu = tally->description.cpu;

    cpu.threads = tally->description.info.core_count;
    cpu.physical_cores = count_at(tally, TALLY_LEVEL_PHYSICAL_CORE);
    cpu.dies = count_at(tally, TALLY_LEVEL_DIE);
    cpu.packages = count_at(tally, TALLY_LEVEL_SOCKET);
    return cpu;
}

struct tally_metrics *tally_metrics_open(struct tally *tally,
                                         const struct tally_metric_options *options)
{
    struct tally_metric_options own;
    struct cpu cpu;

    if (!sized_copy(&own, options))
        return NULL;
    cpu = metrics_describe_target(tally);
    return metrics_open(&cpu, &tally->description.info, &own);
}
