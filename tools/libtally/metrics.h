/* tally/metric.h for a CPU that is only described. Any thread may call this, on data of its own. */
#pragma once

#include "cpu.h"
#include "tally/metric.h"

/* As tally_metrics_open(). It uses the cores and the TSC's rate of `info`, and keeps neither. */
struct tally_metrics *metrics_open(const struct cpu *cpu, const struct tally_info *info,
                                   const struct tally_metric_options *options);

/* metrics_target.c. Asks the target for its topology, which an old hypervisor does not give. */
struct cpu metrics_describe_target(struct tally *tally);
