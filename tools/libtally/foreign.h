/*
 * What perf can count and a hypervisor cannot: the kernel's tracepoints and breakpoints, and PMUs
 * other than the cores'. These tell such a spelling from a typo. Any thread may call them.
 */
#pragma once

/* Each returns why it cannot be counted, with our nearest equivalent, or NULL if it is not one. */
const char *foreign_pmu(const char *pmu);
const char *foreign_event(const char *text);
