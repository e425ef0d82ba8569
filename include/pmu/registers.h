/* The counters' MSRs, which the drivers use and the guests' PMU imitates. */
#pragma once

#define MSR_INTEL_COUNT            0xc1
#define MSR_INTEL_SELECT           0x186
#define MSR_INTEL_FIXED_COUNT      0x309
#define MSR_INTEL_CAPABILITIES     0x345
#define MSR_INTEL_FIXED_CONTROL    0x38d
#define MSR_INTEL_STATUS           0x38e
#define MSR_INTEL_GLOBAL_CONTROL   0x38f
#define MSR_INTEL_STATUS_CLEAR     0x390
#define MSR_INTEL_FULL_WIDTH_COUNT 0x4c1

#define MSR_AMD_STATUS         0xc0000300
#define MSR_AMD_GLOBAL_CONTROL 0xc0000301
#define MSR_AMD_STATUS_CLEAR   0xc0000302
#define MSR_AMD_STATUS_SET     0xc0000303
#define MSR_AMD_LEGACY_SELECT  0xc0010000
#define MSR_AMD_LEGACY_COUNT   0xc0010004
#define MSR_AMD_CORE_SELECT    0xc0010200 /* selectors and counts alternate */

#define AMD_LEGACY_COUNTERS 4
#define AMD_PERFMON_V2      1 /* in leaf 0x80000022's EAX */
