/*
 * What kind of CPU a core is, and where it sits in the machine.
 *
 * Any core may call these, also while the firmware runs. They keep no state and describe the core
 * that runs them, which matters on a hybrid part. They run CPUID, which is slow and exits under
 * another hypervisor, so the exit path uses copies of their results.
 */
#pragma once

#include "arch/x86/cpu/cpuid.h"

enum cpu_vendor {
    VENDOR_OTHER,
    VENDOR_INTEL,
    VENDOR_AMD
};

/* On hybrid parts, as bits 31:24 of leaf 0x1a's EAX give it. */
enum core_type {
    CORE_UNIFORM = 0,
    CORE_EFFICIENT = 0x20,
    CORE_PERFORMANCE = 0x40
};

/* NULL unless the part is hybrid. */
static inline const char *core_type_name(enum core_type type)
{
    return type == CORE_PERFORMANCE ? "P-core" : type == CORE_EFFICIENT ? "E-core" : NULL;
}

#define FAMILY_15H  0x15
#define FAMILY_ZEN  0x17
#define FAMILY_ZEN3 0x19 /* and Zen 4 */

struct cpu_model {
    enum cpu_vendor vendor;
    unsigned family, model, stepping;
    enum core_type type;
};

/* Cores with equal numbers share that thing. */
struct cpu_topology {
    uint32_t physical_core, last_cache;
    bool has_sibling; /* simultaneous multithreading is on */
    uint32_t second_cache, die, package;
};

/*
 * All zeroes for a leaf that the CPU does not have. Intel's CPUID would answer with its highest
 * basic leaf instead (SDM vol. 2, "CPUID").
 */
struct cpuid_regs cpu_leaf(uint32_t leaf, uint32_t subleaf);

/* Whether another hypervisor runs beneath us. */
bool cpu_is_nested(void);

struct cpu_model cpu_identify(void);
/* `apic_id` is this core's, and `all_ids` are those of all the enabled cores. */
struct cpu_topology cpu_locate(uint32_t apic_id, const uint32_t *all_ids, unsigned count);

/* The brand string, without its padding and with single spaces. */
#define CPU_BRAND_BYTES 49
void cpu_brand(char brand[CPU_BRAND_BYTES]);
