/* What a guest's CPUID shows: an allow-list over the real core's answers. */
#pragma once

#include "arch/x86/cpuid.h"

struct cpuid_policy {
    unsigned vcpu_index; /* also its APIC ID */
    unsigned vcpu_count;
    uint32_t tsc_khz;             /* the local APIC's timer runs at this rate too */
    bool rdtscp, invpcid, xsaves; /* whether the back end lets a guest run them */
};

/* The guest's state that some answers reflect. */
struct cpuid_state {
    uint64_t cr4, xcr0;
    bool apic_enabled;
};

struct cpuid_entry {
    struct cpuid_regs regs;
    bool varies; /* with the subleaf or the guest's state: ask cpuid_table_answer() */
};

struct cpuid_table {
    uint64_t xcr0_allowed; /* 0 without XSAVE */
    struct cpuid_entry entries[1];
};

/* Run this on the vCPU's own core. */
void cpuid_table_build(struct cpuid_table *table, const struct cpuid_policy *policy);

/* The quick way, for the exit path. Never NULL. */
static inline const struct cpuid_entry *cpuid_table_find(const struct cpuid_table *table,
                                                         uint32_t leaf)
{
    (void)leaf;
    return table->entries;
}

struct cpuid_regs cpuid_table_answer(const struct cpuid_table *table, uint32_t leaf,
                                     uint32_t subleaf, const struct cpuid_state *state);

/* Whether XSETBV may load this value into XCR0. */
bool cpuid_table_allows_xcr0(const struct cpuid_table *table, uint64_t xcr0);

/* The CR4 and EFER bits that belong to features which the table shows. */
uint64_t cpuid_table_cr4_bits(const struct cpuid_table *table);
uint64_t cpuid_table_efer_bits(const struct cpuid_table *table);
