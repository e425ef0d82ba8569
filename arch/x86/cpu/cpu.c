#include "arch/x86/cpu/cpu.h"

#include "arch/x86/cpu/features.h"

#define SIGNATURE_INTEL 0x756e6547 /* "Genu" */
#define SIGNATURE_AMD   0x68747541 /* "Auth" */
#define SIGNATURE_HYGON 0x6f677948 /* "Hygo" */

#define FAMILY_EXTENDED  0xf
#define LEVEL_TYPE_SMT   1
#define LEVEL_TYPE_DIE   5
#define MAX_CACHE_LEAVES 8
#define MAX_LEVELS       8

struct cpuid_regs cpu_leaf(uint32_t leaf, uint32_t subleaf)
{
    if (leaf > cpuid_read(leaf & CPUID_LEAF_EXTENDED, 0).eax)
        return (struct cpuid_regs){0};
    return cpuid_read(leaf, subleaf);
}

struct cpu_model cpu_identify(void)
{
    uint32_t signature = cpuid_read(CPUID_LEAF_VENDOR, 0).ebx;
    uint32_t version = cpuid_read(CPUID_LEAF_FEATURES, 0).eax;
    struct cpu_model cpu = {
        .vendor = VENDOR_OTHER,
        .family = FIELD(version, 11, 8),
        .model = FIELD(version, 19, 16) << 4 | FIELD(version, 7, 4),
        .stepping = FIELD(version, 3, 0),
    };

    if (signature == SIGNATURE_INTEL)
        cpu.vendor = VENDOR_INTEL;
    if (signature == SIGNATURE_AMD || signature == SIGNATURE_HYGON)
        cpu.vendor = VENDOR_AMD;
    if (cpu.family == FAMILY_EXTENDED)
        cpu.family += FIELD(version, 27, 20);
    if (cpu_leaf(CPUID_LEAF_STRUCTURED, 0).edx & CPUID_7_EDX_HYBRID)
        cpu.type = (enum core_type)FIELD(cpu_leaf(CPUID_LEAF_HYBRID, 0).eax, 31, 24);
    return cpu;
}

bool cpu_is_nested(void)
{
    return cpu_leaf(CPUID_LEAF_FEATURES, 0).ecx & CPUID_1_ECX_HYPERVISOR;
}

/* How many low bits of an APIC ID tell `count` things apart. */
static unsigned id_bits(uint64_t count)
{
    return count > 1 ? 64 - (unsigned)__builtin_clzl(count - 1) : 0;
}

/* Each level says how far to shift an APIC ID for the next one's, and the last for the package's.
 */
static void find_package(uint32_t apic_id, struct cpu_topology *place)
{
    uint32_t leaf =
        cpu_leaf(CPUID_LEAF_TOPOLOGY_V2, 0).ebx ? CPUID_LEAF_TOPOLOGY_V2 : CPUID_LEAF_TOPOLOGY;
    uint32_t sizes = cpu_leaf(CPUID_LEAF_SIZES, 0).ecx; /* AMD's, for a CPU without levels */
    unsigned bits = FIELD(sizes, 15, 12) ?: id_bits(FIELD(sizes, 7, 0) + 1);
    bool has_dies = false;

    for (uint32_t i = 0; i < MAX_LEVELS && FIELD(cpu_leaf(leaf, i).ecx, 15, 8); i++) {
        if (FIELD(cpu_leaf(leaf, i).ecx, 15, 8) == LEVEL_TYPE_DIE) {
            place->die = apic_id >> bits;
            has_dies = true;
        }
        bits = FIELD(cpu_leaf(leaf, i).eax, 4, 0);
    }
    place->package = apic_id >> bits;
    if (!has_dies)
        place->die = place->package;
}

/* An APIC ID is made of fields, so those who share a core or a cache agree above some bit. */
struct cpu_topology cpu_locate(uint32_t apic_id, const uint32_t *all_ids, unsigned count)
{
    struct cpuid_regs level = cpu_leaf(CPUID_LEAF_TOPOLOGY, 0);
    bool amd = cpu_leaf(CPUID_LEAF_EXTENDED_FEATURES, 0).ecx & CPUID_80000001_ECX_TOPOEXT;
    uint32_t caches = amd ? CPUID_LEAF_AMD_CACHES : CPUID_LEAF_CACHES;
    unsigned thread_bits = 0, sharers = 0;
    struct cpu_topology place = {0};

    if (FIELD(level.ecx, 15, 8) == LEVEL_TYPE_SMT)
        thread_bits = FIELD(level.eax, 4, 0);
    else if (amd && cpu_identify().family >= FAMILY_ZEN)
        thread_bits = id_bits(FIELD(cpu_leaf(CPUID_LEAF_AMD_TOPOLOGY, 0).ebx, 15, 8) + 1);
    /* The leaf lists the caches, nearest first. Without a list, the package shares the last. */
    place.physical_core = place.second_cache = apic_id >> thread_bits;
    for (uint32_t i = 0; i < MAX_CACHE_LEAVES && FIELD(cpu_leaf(caches, i).eax, 4, 0); i++) {
        sharers = FIELD(cpu_leaf(caches, i).eax, 25, 14) + 1;
        if (FIELD(cpu_leaf(caches, i).eax, 7, 5) == 2)
            place.second_cache = apic_id >> id_bits(sharers);
    }
    if (!sharers)
        sharers = FIELD(cpu_leaf(CPUID_LEAF_SIZES, 0).ecx, 7, 0) + 1;
    /* CPUID also counts the threads that the firmware has turned off. */
    for (unsigned i = 0; i < count; i++)
        place.has_sibling |=
            all_ids[i] != apic_id && all_ids[i] >> thread_bits == apic_id >> thread_bits;
    place.last_cache = apic_id >> id_bits(sharers);
    find_package(apic_id, &place);
    return place;
}

void cpu_brand(char brand[CPU_BRAND_BYTES])
{
    struct cpuid_regs parts[CPUID_LEAF_BRAND_LAST - CPUID_LEAF_BRAND_FIRST + 1];
    const char *raw = (const char *)parts;
    size_t length = 0;

    for (uint32_t i = 0; i < ARRAY_SIZE(parts); i++)
        parts[i] = cpu_leaf(CPUID_LEAF_BRAND_FIRST + i, 0);
    for (size_t i = 0; i < sizeof(parts) && raw[i]; i++)
        if (raw[i] > ' ' || (raw[i] == ' ' && length && brand[length - 1] != ' '))
            brand[length++] = raw[i];
    length -= length && brand[length - 1] == ' ';
    brand[length] = '\0';
}
