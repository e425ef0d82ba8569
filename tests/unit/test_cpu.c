/* Links: arch/x86/cpu/cpu.c */
#include "arch/x86/cpu/cpu.h"
#include "hardware_test.h"

static void make_cpu(const char *vendor, uint32_t last_leaf, uint32_t signature)
{
    struct cpuid_regs regs = {.eax = last_leaf};

    fake_reset();
    memcpy(&regs.ebx, vendor, sizeof(regs.ebx));
    leaf_set(0, 0, regs);
    leaf_set(1, 0, (struct cpuid_regs){.eax = signature});
}

/* Two first-level caches, a second-level one, and the last with that many sharers. */
static void set_caches(uint32_t leaf, uint32_t sharers)
{
    static const uint32_t nearer[] = {0x4121, 0x4122, 0x4143};

    for (uint32_t i = 0; i < ARRAY_SIZE(nearer); i++)
        leaf_set(leaf, i, (struct cpuid_regs){.eax = nearer[i]});
    leaf_set(leaf, 3, (struct cpuid_regs){.eax = 0x163 | (sharers - 1) << 14});
}

static void assert_place(uint32_t apic_id, uint32_t core, uint32_t cache, bool has_sibling)
{
    static const uint32_t present[] = {4, 5, 8, 9, 62, 63, 64, 65, 66, 68};
    struct cpu_topology place = cpu_locate(apic_id, present, ARRAY_SIZE(present));

    assert_int_equal(place.physical_core, core);
    assert_int_equal(place.last_cache, cache);
    assert_int_equal(place.has_sibling, has_sibling);
}

static void signatures_give_the_manuals_families_and_models(void **state)
{
    static const struct {
        const char *vendor;
        uint32_t signature;
        struct cpu_model model;
    } cases[] = {
        {"GenuineIntel", 0x00050657, {VENDOR_INTEL, 6, 0x55, 7, 0}},
        {"GenuineIntel", 0x00400f10, {VENDOR_INTEL, 0x13, 1, 0, 0}},
        {"AuthenticAMD", 0x00a60f12, {VENDOR_AMD, 0x19, 0x61, 2, 0}},
        {"HygonGenuine", 0x00900f01, {VENDOR_AMD, 0x18, 0, 1, 0}},
        {"CentaurHauls", 0x000006f2, {VENDOR_OTHER, 6, 0xf, 2, 0}},
    };

    (void)state;
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        struct cpu_model model;

        make_cpu(cases[i].vendor, 0xd, cases[i].signature);
        model = cpu_identify();
        assert_memory_equal(&model, &cases[i].model, sizeof(model));
    }
}

static void a_core_has_a_type_only_on_a_hybrid_part(void **state)
{
    (void)state;
    make_cpu("GenuineIntel", 0x20, 0x90672);
    leaf_set(0x1a, 0, (struct cpuid_regs){.eax = 0x20000001});
    assert_int_equal(cpu_identify().type, CORE_UNIFORM);
    leaf_set(7, 0, (struct cpuid_regs){.edx = BIT(15)});
    assert_int_equal(cpu_identify().type, CORE_EFFICIENT);
}

/* Intel answers such a leaf with its highest one's values. */
static void a_leaf_beyond_the_last_is_zero(void **state)
{
    (void)state;
    make_cpu("GenuineIntel", 0xa, 0);
    leaf_set(0xa, 0, (struct cpuid_regs){.eax = 1});
    leaf_set(0xb, 0, (struct cpuid_regs){.eax = 1});
    leaf_set(0x80000023, 0, (struct cpuid_regs){.eax = 1});
    assert_int_equal(cpu_leaf(0xa, 0).eax, 1);
    assert_int_equal(cpu_leaf(0xb, 0).eax, 0);
    assert_int_equal(cpu_leaf(0x80000023, 0).eax, 0);
}

static void intel_threads_share_a_core_and_a_package_its_cache(void **state)
{
    (void)state;
    make_cpu("GenuineIntel", 0x16, 0x50657);
    set_caches(4, 64);
    leaf_set(0xb, 0, (struct cpuid_regs){.eax = 1, .ebx = 2, .ecx = 0x100});
    assert_place(62, 31, 0, true);
    assert_place(63, 31, 0, true);
    assert_place(64, 32, 1, true);
    assert_place(68, 34, 1, false); /* the firmware has turned its sibling off */
    leaf_set(0xb, 0, (struct cpuid_regs){.eax = 1, .ebx = 1, .ecx = 0x100}); /* as on an E-core */
    assert_place(66, 33, 1, false);
}

static void the_levels_give_the_die_and_the_package(void **state)
{
    static const uint32_t id = 0x6b;

    (void)state;
    make_cpu("GenuineIntel", 0x1f, 0x50657);
    leaf_set(0xb, 0, (struct cpuid_regs){.eax = 1, .ebx = 2, .ecx = 0x100});
    leaf_set(0xb, 1, (struct cpuid_regs){.eax = 6, .ebx = 48, .ecx = 0x201});
    leaf_set(4, 0, (struct cpuid_regs){.eax = 3 | 2 << 5 | 7 << 14}); /* an L2 for eight IDs */
    assert_int_equal(cpu_locate(id, &id, 1).second_cache, id >> 3);
    assert_int_equal(cpu_locate(id, &id, 1).package, 1);
    assert_int_equal(cpu_locate(id, &id, 1).die, 1);
    leaf_set(0x1f, 0, (struct cpuid_regs){.eax = 1, .ebx = 2, .ecx = 0x100});
    leaf_set(0x1f, 1, (struct cpuid_regs){.eax = 5, .ebx = 24, .ecx = 0x201});
    leaf_set(0x1f, 2, (struct cpuid_regs){.eax = 6, .ebx = 48, .ecx = 0x502});
    assert_int_equal(cpu_locate(id, &id, 1).package, 1);
    assert_int_equal(cpu_locate(id, &id, 1).die, 3);
    make_cpu("AuthenticAMD", 6, 0x100fa0);
    leaf_set(0x80000008, 0, (struct cpuid_regs){.ecx = 0x4005});
    assert_int_equal(cpu_locate(id, &id, 1).package, id >> 4);
}

static void amd_has_leaves_of_its_own(void **state)
{
    (void)state;
    make_cpu("AuthenticAMD", 0xd, 0x800f11); /* Zen 1, with three cores to a cache */
    leaf_set(0x80000001, 0, (struct cpuid_regs){.ecx = BIT(22)});
    leaf_set(0x8000001e, 0, (struct cpuid_regs){.ebx = 0x100});
    set_caches(0x8000001d, 6);
    assert_place(5, 2, 0, true);
    assert_place(8, 4, 1, true);
    leaf_set(1, 0, (struct cpuid_regs){.eax = 0x600f20}); /* family 15h pairs cores, not threads */
    assert_place(5, 5, 0, false);
}

static void without_a_list_of_caches_the_package_shares_the_last(void **state)
{
    (void)state;
    make_cpu("AuthenticAMD", 6, 0x100fa0);
    leaf_set(0x80000008, 0, (struct cpuid_regs){.ecx = 0x3005});
    assert_place(5, 5, 0, false);
    assert_place(8, 8, 1, false);
}

static void assert_brand(const char *raw, const char *expected)
{
    struct cpuid_regs parts[3] = {0};
    char brand[CPU_BRAND_BYTES];

    fake_reset();
    memcpy(parts, raw, strlen(raw));
    for (uint32_t i = 0; i < ARRAY_SIZE(parts); i++)
        leaf_set(0x80000002 + i, 0, parts[i]);
    cpu_brand(brand);
    assert_string_equal(brand, expected);
}

static void the_brand_loses_its_padding_and_control_characters(void **state)
{
    static const char full[] = "123456789012345678901234567890123456789012345678";

    (void)state;
    assert_brand("    Xeon(R)  CPU\r\n\x9b  E5   ", "Xeon(R) CPU E5");
    assert_brand(full, full);
    assert_brand("  ", "");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(signatures_give_the_manuals_families_and_models),
        cmocka_unit_test(a_core_has_a_type_only_on_a_hybrid_part),
        cmocka_unit_test(a_leaf_beyond_the_last_is_zero),
        cmocka_unit_test(intel_threads_share_a_core_and_a_package_its_cache),
        cmocka_unit_test(the_levels_give_the_die_and_the_package),
        cmocka_unit_test(amd_has_leaves_of_its_own),
        cmocka_unit_test(without_a_list_of_caches_the_package_shares_the_last),
        cmocka_unit_test(the_brand_loses_its_padding_and_control_characters),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
