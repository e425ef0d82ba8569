/* Links: pmu/amd.c pmu/intel.c pmu/pmu.c pmu/selftest.c pmu/events.c pmu/plan.c pmu/pmc_reader.c
 * pmu/arbiter.c arch/x86/cpu/cpu.c */
#include "core/memory/host_map.h"
#include "hardware_test.h"
#include "pmc_reader_test.h"
#include "pmu/pmu.h"

/* The manuals' numbers are repeated here, so that a slip in a driver shows. */
#define AMD_LEGACY_SELECT 0xc0010000
#define AMD_LEGACY_COUNT  0xc0010004
#define AMD_SELECT(n)     (0xc0010200 + 2 * (n))
#define AMD_COUNT(n)      (0xc0010201 + 2 * (n))
#define AMD_GLOBAL        0xc0000301
#define AMD_STATUS_CLEAR  0xc0000302

#define INTEL_SELECT        0x186
#define INTEL_COUNT         0xc1
#define INTEL_WIDE_COUNT    0x4c1
#define INTEL_FIXED_COUNT   0x309
#define INTEL_CAPABILITIES  0x345
#define INTEL_FIXED_CONTROL 0x38d
#define INTEL_GLOBAL        0x38f
#define INTEL_FORCE_ABORT   0x10f

#define INSTRUCTIONS (0xc0 | EVTSEL_LEVELS)
#define NEAR_WRAP    (BIT(48) - 1000)

const char image_code[1], image_constants[1];

static struct pmu pmu;
static bool rdpmc_faults;

/* These counters hold what was written, and never count. */
bool pmc_try_read(uint32_t index, uint64_t *value)
{
    return !rdpmc_faults && msr_try_read(AMD_LEGACY_COUNT + index, value);
}

static uint64_t value_of(uint32_t msr)
{
    assert_non_null(msr_find(msr));
    return msr_read_or(msr, 0);
}

static void discover(const struct pmu_driver *driver, struct cpu_model cpu)
{
    pmu = (struct pmu){.driver = driver, .cpu = cpu};
    driver->discover(&pmu);
}

static bool program(unsigned counter, uint64_t selector, uint64_t value)
{
    return pmu.driver->program(&pmu, counter, selector, value);
}

static counter_mask candidates(uint64_t code)
{
    return pmu.driver->candidates(&pmu, code | EVTSEL_LEVELS);
}

static uint64_t amd_code(uint64_t event, uint64_t umask)
{
    return event >> 8 << 32 | umask << 8 | (event & 0xff);
}

static void amd_make_legacy(void)
{
    fake_reset();
    for (uint32_t i = 0; i < 4; i++) {
        msr_set(AMD_LEGACY_SELECT + i, 0);
        msr_set(AMD_LEGACY_COUNT + i, 0);
    }
}

static void amd_make_core(void)
{
    fake_reset();
    leaf_set(0x80000001, 0, (struct cpuid_regs){.ecx = BIT(23)});
    for (uint32_t i = 0; i < 6; i++) {
        msr_set(AMD_SELECT(i), 0);
        msr_set(AMD_COUNT(i), 0);
    }
}

static void amd_discover(unsigned family)
{
    discover(&pmu_amd, (struct cpu_model){.vendor = VENDOR_AMD, .family = family});
}

static void amd_has_four_legacy_counters(void **state)
{
    (void)state;
    amd_make_legacy();
    amd_discover(0x10);
    assert_int_equal(pmu.present, 0xf);
    assert_int_equal(pmu_width_mask(&pmu, 3), BIT(48) - 1);
    assert_true(program(3, INSTRUCTIONS, NEAR_WRAP));
    assert_int_equal(value_of(AMD_LEGACY_SELECT + 3), 0x4300c0);
    assert_int_equal(value_of(AMD_LEGACY_COUNT + 3), NEAR_WRAP);
    assert_true(program(3, 0, 0));
    assert_int_equal(value_of(AMD_LEGACY_SELECT + 3), 0);
    assert_int_equal(fake.faults, 0);
}

static void amd_has_six_core_counters(void **state)
{
    (void)state;
    amd_make_core();
    amd_discover(0x17);
    assert_int_equal(pmu.present, 0x3f);
    assert_true(program(5, amd_code(0x1c0, 0x07) | EVTSEL_USR, NEAR_WRAP));
    assert_int_equal(value_of(AMD_SELECT(5)), 0x1004107c0);
    assert_int_equal(value_of(AMD_COUNT(5)), NEAR_WRAP);
    assert_int_equal(fake.faults, 0);
}

static void amd_v2_needs_the_global_bit_and_keeps_the_firmwares(void **state)
{
    (void)state;
    amd_make_core();
    leaf_set(0x80000022, 0, (struct cpuid_regs){.eax = 1, .ebx = 0x4105});
    msr_set(AMD_GLOBAL, BIT(0));
    msr_set(AMD_STATUS_CLEAR, 0);
    msr_set(AMD_SELECT(0), 0x430076);
    amd_discover(0x19);
    assert_int_equal(pmu.present, 0x1f);
    assert_non_null(pmu.counter_error[0]);
    assert_null(pmu.counter_error[4]);
    assert_true(program(4, INSTRUCTIONS, 0));
    assert_int_equal(value_of(AMD_GLOBAL), BIT(4) | BIT(0));
    assert_int_equal(value_of(AMD_STATUS_CLEAR), BIT(4));
}

static void amd_family_15h_ties_events_to_counters(void **state)
{
    static const uint16_t cases[][2] = {
        {0x076, 0x07}, {0x07e, 0x07}, {0x046, 0x07}, {0x0c0, 0x3f}, {0x029, 0x3f}, {0x003, 0x08},
        {0x02d, 0x08}, {0x02e, 0x09}, {0x08f, 0x01}, {0x187, 0x01}, {0x188, 0x01}, {0x0d6, 0x07},
        {0x0db, 0x3f}, {0x1c0, 0x38}, {0x1d6, 0x3f}, {0x1d8, 0x3f}, {0x0e0, 0x00},
    };

    (void)state;
    amd_make_core();
    amd_discover(0x15);
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++)
        assert_int_equal(candidates(amd_code(cases[i][0], 1)), cases[i][1]);
}

static void the_self_test_names_each_counters_error(void **state)
{
    (void)state;
    amd_make_legacy();
    msr_set(AMD_LEGACY_SELECT + 0, 0x430076);
    msr_set(AMD_LEGACY_SELECT + 1, 0)->dropped = UINT64_MAX;
    msr_set(AMD_LEGACY_COUNT + 2, 0)->dropped = UINT64_MAX;
    amd_discover(0x14);
    pmu_test(&pmu);
    assert_string_equal(pmu.counter_error[0], "the firmware uses it");
    assert_string_equal(pmu.counter_error[1], "it ignores writes");
    assert_string_equal(pmu.counter_error[2], "it does not hold a count");
    assert_int_equal(pmu.usable, BIT(3));
    assert_int_equal(msr_find(AMD_LEGACY_SELECT)->writes + msr_find(AMD_LEGACY_COUNT)->writes, 0);
    assert_int_equal(value_of(AMD_LEGACY_SELECT + 3), 0);
    assert_string_equal(pmu.event_error[EVENT_CYCLES], "it does not count what the self-test does");
    assert_string_equal(pmu.event_error[EVENT_LOADS], "no such event is known for this CPU model");
    for (size_t event = 0; event < DEFAULT_EVENTS; event++)
        assert_int_equal(pmu.defaults[event].counters, 0);
}

static void counters_that_fault_are_unavailable(void **state)
{
    (void)state;
    amd_make_legacy();
    msr_set(AMD_LEGACY_COUNT, 0)->reserved = UINT64_MAX;
    amd_discover(0x10);
    rdpmc_faults = true;
    pmu_test(&pmu);
    rdpmc_faults = false;
    assert_non_null(pmu.counter_error[0]);
    assert_string_equal(pmu.counter_error[1], "RDPMC faults on it");
    assert_string_equal(pmu.event_error[EVENT_INSTRUCTIONS], "no counter passes the self-test");
}

/* With three fixed counters, all of 48 bits. */
static void intel_make(uint32_t version, uint32_t general, bool full_width)
{
    fake_reset();
    leaf_set(1, 0, (struct cpuid_regs){.ecx = BIT(15)});
    leaf_set(0xa, 0, (struct cpuid_regs){.eax = 0x07300000 | general << 8 | version, .edx = 0x603});
    msr_set(INTEL_CAPABILITIES, full_width ? BIT(13) : 0);
    msr_set(INTEL_FIXED_CONTROL, 0);
    msr_set(INTEL_GLOBAL, 0)->reserved = ~(BITS(34, 32) | (BIT(general) - 1));
    for (uint32_t i = 0; i < general; i++) {
        msr_set(INTEL_SELECT + i, 0)->reserved = BITS(63, 32);
        msr_set(INTEL_COUNT + i, 0);
        if (full_width)
            msr_set(INTEL_WIDE_COUNT + i, 0)->reserved = BITS(63, 48);
    }
    for (uint32_t i = 0; i < 3; i++)
        msr_set(INTEL_FIXED_COUNT + i, 0)->reserved = BITS(63, 48);
}

static void intel_discover(enum core_type type)
{
    discover(&pmu_intel, (struct cpu_model){VENDOR_INTEL, 6, type ? 0x97 : 0x55, 0, type});
}

static void intel_counters_come_from_cpuid(void **state)
{
    static const struct {
        struct cpuid_regs leaf;
        counter_mask present;
    } cases[] = {
        {{0}, 0},
        {{.eax = 0x07280201}, 0},                                /* version 1 */
        {{.eax = 0x07280202, .edx = 0x503}, 0x703},              /* Core 2 */
        {{.eax = 0x07300403, .edx = 0x603}, 0x70f},              /* Sandy Bridge */
        {{.eax = 0x07300804, .ecx = 7, .edx = 0x601}, 0x1ff},    /* ECX means nothing yet */
        {{.eax = 0x08300805, .ecx = 0xf, .edx = 0x8604}, 0x7ff}, /* Ice Lake */
        {{.eax = 0x08300a05, .ecx = 4, .edx = 0x601}, 0x5ff},    /* ten, and a gap in the fixed */
        {{.eax = 0x07200402, .edx = 0x403}, 0},                  /* too narrow */
    };

    (void)state;
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        intel_make(2, 8, false);
        leaf_set(0xa, 0, cases[i].leaf);
        intel_discover(CORE_UNIFORM);
        assert_int_equal(pmu.present, cases[i].present);
    }
}

static counter_mask present_with_leaf_0x23(uint32_t feature, uint32_t subleaves, uint32_t general,
                                           uint32_t fixed)
{
    intel_make(6, 6, true);
    leaf_set(0, 0, (struct cpuid_regs){.eax = 0x23});
    leaf_set(7, 1, (struct cpuid_regs){.eax = feature});
    leaf_set(0x23, 0, (struct cpuid_regs){.eax = subleaves});
    leaf_set(0x23, 1, (struct cpuid_regs){.eax = general, .ebx = fixed});
    intel_discover(CORE_PERFORMANCE);
    return pmu.present;
}

static void intel_prefers_a_cores_own_list_of_counters(void **state)
{
    (void)state;
    assert_int_equal(present_with_leaf_0x23(BIT(8), 0xb, 0x3ff, 0x0f), 0x7ff); /* Lion Cove */
    assert_int_equal(present_with_leaf_0x23(BIT(8), 0xf, 0x0ff, 0x77), 0x7ff); /* Skymont */
    /* The ninth and tenth must not pass for fixed counters. */
    assert_int_equal(present_with_leaf_0x23(BIT(8), 0x3, 0x3f5, 0x04), 0x4f5);
    assert_int_equal(present_with_leaf_0x23(BIT(8), 0x1, 0, 0), 0x73f);
    assert_int_equal(present_with_leaf_0x23(0, 0x3, 0x3ff, 0x0f), 0x73f);
}

static void intel_starts_at_the_same_count_by_either_kind_of_write(void **state)
{
    (void)state;
    for (unsigned i = 0; i < 8; i++) {
        bool full_width = i % 2;
        struct plan plan = {0};
        uint64_t count;

        intel_make(2 + i / 2, 4, full_width);
        intel_discover(CORE_UNIFORM);
        plan_add(&plan,
                 &(struct event_request){.selector = 0x81d0 | EVTSEL_LEVELS, .counters = BIT(2)});
        pmu_apply(&pmu, &plan);
        count = full_width ? value_of(INTEL_WIDE_COUNT + 2)
                           : (uint64_t)(int32_t)value_of(INTEL_COUNT + 2) & BITS(47, 0);
        assert_in_range(count, BIT(48) - BIT(30), BIT(48) - 1);
        assert_int_equal(value_of(INTEL_SELECT + 2), 0x4381d0);
        assert_int_equal(value_of(INTEL_GLOBAL), BIT(2));
        assert_int_equal(pmu.reader.rdpmc_index[0], 2);
        pmu_apply(&pmu, &(struct plan){0});
        assert_int_equal(value_of(INTEL_SELECT + 2), 0);
        assert_int_equal(fake.faults, 0);
    }
}

/* What some HP servers' firmware leaves running. */
static void intel_leaves_the_firmwares_counters_running(void **state)
{
    (void)state;
    intel_make(3, 4, true);
    msr_set(INTEL_FIXED_CONTROL, 0x330);
    msr_set(INTEL_SELECT, 0x43003c);
    msr_set(INTEL_GLOBAL, 0x600000001);
    intel_discover(CORE_UNIFORM);
    for_each_bit (counter, pmu.present) {
        bool taken = counter == 0 || counter > FIXED_COUNTER(0);

        assert_int_equal(!!pmu.counter_error[counter], taken);
        assert_true(taken || program((unsigned)counter, 0xc0 | EVTSEL_USR, NEAR_WRAP));
    }
    assert_int_equal(value_of(INTEL_FIXED_CONTROL), 0x332);
    assert_int_equal(value_of(INTEL_FIXED_COUNT), NEAR_WRAP);
    assert_int_equal(value_of(INTEL_GLOBAL), 0x70000000f);
    assert_true(program(FIXED_COUNTER(0), 0, 0));
    assert_int_equal(value_of(INTEL_FIXED_CONTROL), 0x330);
    assert_int_equal(value_of(INTEL_GLOBAL) & 0x600000001, 0x600000001);
    assert_int_equal(msr_find(INTEL_SELECT)->writes, 0);
    assert_int_equal(pmu_rdpmc_index(FIXED_COUNTER(2)), 0x40000002);
}

static void intel_leaves_a_counter_that_the_firmware_has_only_paused(void **state)
{
    (void)state;
    intel_make(4, 4, true);
    msr_set(INTEL_SELECT + 1, 0x03003c);
    msr_set(INTEL_SELECT + 2, 0x030000);
    intel_discover(CORE_UNIFORM);
    assert_string_equal(pmu.counter_error[1], "the firmware uses it");
    assert_null(pmu.counter_error[2]);
}

static void intel_notices_a_write_that_faults_or_is_lost(void **state)
{
    static const uint32_t cases[][2] = {{INTEL_SELECT, 0},
                                        {INTEL_GLOBAL, 0},
                                        {INTEL_GLOBAL, FIXED_COUNTER(0)},
                                        {INTEL_FIXED_CONTROL, FIXED_COUNTER(0)}};

    (void)state;
    for (size_t i = 0; i < 2 * ARRAY_SIZE(cases); i++) {
        struct fake_msr *broken;

        intel_make(4, 4, true);
        intel_discover(CORE_UNIFORM);
        broken = msr_set(cases[i / 2][0], 0);
        *(i % 2 ? &broken->reserved : &broken->dropped) = UINT64_MAX;
        assert_false(program(cases[i / 2][1], INSTRUCTIONS, 0));
    }
}

static void intel_events_get_only_counters_that_can_count_them(void **state)
{
    (void)state;
    intel_make(5, 8, true);
    intel_discover(CORE_PERFORMANCE);
    assert_int_equal(candidates(0x00c0), 0x1ff);
    assert_int_equal(candidates(0x003c), 0x2ff);
    assert_int_equal(candidates(0x0300), 0x400);
    assert_int_equal(candidates(0x412e), 0x0ff);
    assert_int_equal(candidates(0x81d0), 0x00f);
    assert_int_equal(candidates(0x0e12), 0x00f);
    assert_int_equal(candidates(0x00c0 | BIT(24)), 0x0ff); /* a fixed counter has no threshold */
    intel_discover(CORE_EFFICIENT);
    assert_int_equal(candidates(0x81d0), 0x0ff);
    leaf_set(0xa, 0, (struct cpuid_regs){.eax = 0x05300805, .ebx = BIT(4) | BIT(0), .edx = 0x603});
    assert_int_equal(candidates(0x412e), 0);
    assert_int_equal(candidates(0x003c), 0x200);
    assert_int_equal(candidates(0x00c4), 0);
}

static void intel_cores_of_today_have_their_own_constraints(void **state)
{
    static const struct {
        unsigned model;
        enum core_type type;
        uint32_t code;
        counter_mask counters; /* 0: it needs an extra register */
    } cases[] = {
        {0xad, CORE_UNIFORM, 0x0e12, 0x0f}, /* Granite Rapids */
        {0xad, CORE_UNIFORM, 0x02cd, 0x01},
        {0xad, CORE_UNIFORM, 0x02c6, 0},
        {0xaa, CORE_PERFORMANCE, 0x40ad, 0}, /* Meteor Lake */
        {0xaa, CORE_EFFICIENT, 0x04c2, 0xff},
        {0xaa, CORE_EFFICIENT, 0x05d0, 0},
        {0xbd, CORE_PERFORMANCE, 0x0e12, 0xff}, /* Lunar Lake */
        {0xbd, CORE_PERFORMANCE, 0x81d0, 0x0f},
        {0xbd, CORE_PERFORMANCE, 0x0820, 0x0f},
        {0xbd, CORE_PERFORMANCE, 0x10a4, 0x08},
        {0xbd, CORE_PERFORMANCE, 0x04c2, 0},
        {0xc6, CORE_UNIFORM, 0x01000148, 0x04}, /* Arrow Lake without its E-cores */
        {0xc5, CORE_EFFICIENT, 0x0148, 0xff},
        {0xaf, CORE_UNIFORM, 0x81d0, 0xff}, /* Sierra Forest */
        {0xaf, CORE_UNIFORM, 0x04a4, 0xff},
        {0x55, CORE_UNIFORM, 0x04c2, 0xff}, /* Skylake */
    };

    (void)state;
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        intel_make(5, 8, true);
        discover(&pmu_intel, (struct cpu_model){VENDOR_INTEL, 6, cases[i].model, 0, cases[i].type});
        assert_int_equal(event_extra_msr(&pmu.cpu, cases[i].code) ? 0 : candidates(cases[i].code),
                         cases[i].counters);
    }
}

static void intel_takes_counter_3_back_from_tsx_only_where_it_must(void **state)
{
    static const uint32_t features[] = {BIT(13), BIT(13) | BIT(11), 0};

    (void)state;
    for (size_t i = 0; i < ARRAY_SIZE(features); i++) {
        intel_make(4, 4, true);
        leaf_set(7, 0, (struct cpuid_regs){.edx = features[i]});
        msr_set(INTEL_FORCE_ABORT, 0);
        intel_discover(CORE_UNIFORM);
        assert_int_equal(value_of(INTEL_FORCE_ABORT), i == 0);
    }
}

static void intel_gates_a_counter_by_the_global_control_of_each_side(void **state)
{
    (void)state;
    intel_make(4, 4, true);
    msr_set(INTEL_GLOBAL, BIT(3)); /* the firmware's */
    intel_discover(CORE_UNIFORM);
    assert_true(program(0, INSTRUCTIONS, 0));
    assert_int_equal(pmu.gates.host | pmu.gates.guest, 0);
    assert_true(program(1, INSTRUCTIONS | EVTSEL_HOST_ONLY, 0));
    assert_true(program(FIXED_COUNTER(0), INSTRUCTIONS | EVTSEL_GUEST_ONLY, 0));
    assert_int_equal(value_of(INTEL_SELECT + 1), 0x4300c0);
    assert_int_equal(pmu.gates.host, 0xb);
    assert_int_equal(pmu.gates.guest, 0x100000009);
    assert_int_equal(value_of(INTEL_GLOBAL), pmu.gates.host);
    msr_find(INTEL_GLOBAL)->value = 0x70000000f; /* as after an SMI */
    assert_true(program(2, INSTRUCTIONS, 0));
    assert_int_equal(pmu.gates.host, 0x60000000f);
    assert_true(program(1, 0, 0) && program(FIXED_COUNTER(0), 0, 0));
    assert_int_equal(pmu.gates.host | pmu.gates.guest, 0);
}

static struct event_needs needs[2];

static void assert_refused(uint64_t selector, const char *words)
{
    struct event_request request;
    const char *error = pmu_request_event(&pmu, selector, needs, &request);

    assert_non_null(error);
    assert_non_null(strstr(error, words));
}

static void a_tools_event_gets_usable_counters_or_a_reason(void **state)
{
    struct event_request request;

    (void)state;
    intel_make(4, 4, true);
    intel_discover(CORE_UNIFORM);
    pmu.usable = 0xc;
    pmu.event_error[EVENT_LOADS] = "it is dead";
    assert_null(pmu_request_event(&pmu, 0xc4 | EVTSEL_USR, needs, &request));
    assert_int_equal(request.counters, 0xc);
    assert_refused(0xc4, "no privilege level");
    assert_refused(0xc4 | EVTSEL_LEVELS | EVTSEL_SIDES, "both sides");
    assert_refused(0xc4 | EVTSEL_LEVELS | EVTSEL_INT, "may not set");
    assert_refused(0x01b7 | EVTSEL_LEVELS, "extra register");
    assert_refused(0x01c0 | EVTSEL_LEVELS, "no usable counter");
    assert_refused(0x81d0 | EVTSEL_LEVELS, "it is dead");
    amd_make_core();
    amd_discover(0x19);
    pmu.usable = pmu.present;
    assert_refused(0xff03 | EVTSEL_LEVELS, "merged pair");
}

static void use_intel(unsigned model, enum core_type type)
{
    intel_make(5, 8, true);
    msr_set(0x1a6, 0)->reserved = BITS(63, 40);
    msr_set(0x1a7, 0);
    msr_set(0x3f6, 0);
    msr_set(0x3f7, 0);
    discover(&pmu_intel, (struct cpu_model){VENDOR_INTEL, 6, model, 0, type});
    pmu.usable = pmu.present;
    memset(needs, 0, sizeof(needs));
}

static void apply(uint64_t code, uint64_t extra)
{
    struct event_request request = {0};
    struct plan plan = {0};

    needs[pmu.cpu.type == CORE_EFFICIENT].extra = extra;
    assert_null(pmu_request_event(&pmu, code | EVTSEL_LEVELS, needs, &request));
    assert_true(plan_add(&plan, &request));
    pmu_apply(&pmu, &plan);
}

static void an_extra_register_has_its_value_while_its_event_is_in_the_plan(void **state)
{
    static const struct {
        unsigned model;
        enum core_type type;
        uint32_t code, msr;
    } cases[] = {
        {0x3c, CORE_UNIFORM, 0x01b7, 0x1a6},   {0x3c, CORE_UNIFORM, 0x01bb, 0x1a7},
        {0x55, CORE_UNIFORM, 0x01c6, 0x3f7},   {0xad, CORE_UNIFORM, 0x012a, 0x1a6},
        {0xad, CORE_UNIFORM, 0x012b, 0x1a7},   {0xad, CORE_UNIFORM, 0x03c6, 0x3f7},
        {0x97, CORE_EFFICIENT, 0x02b7, 0x1a7}, {0x97, CORE_PERFORMANCE, 0x40ad, 0x3f7},
    };

    (void)state;
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        use_intel(cases[i].model, cases[i].type);
        apply(cases[i].code, 0x10001);
        assert_int_equal(value_of(cases[i].msr), 0x10001);
        assert_int_equal(value_of(INTEL_SELECT), 0x430000 | cases[i].code);
        apply(0xc4, 0);
        assert_int_equal(value_of(cases[i].msr), 0);
    }
}

static void a_bad_extra_value_is_refused_and_harms_nobody(void **state)
{
    (void)state;
    use_intel(0x55, CORE_UNIFORM);
    apply(0x01b7, 0x10001);
    needs[0].extra = BIT(50);
    assert_refused(0x01b7 | EVTSEL_LEVELS, "does not take that value");
    assert_int_equal(value_of(0x1a6), 0x10001);
    msr_find(0x1a7)->dropped = UINT64_MAX;
    assert_refused(0x01bb | EVTSEL_LEVELS, "is missing");
    assert_refused(0x00c4 | EVTSEL_LEVELS, "no extra register");
    assert_refused(0x01cd | EVTSEL_LEVELS, "only with PEBS");
    assert_int_equal(msr_find(0x3f6)->writes, 0);
    use_intel(0x2c, CORE_UNIFORM); /* Westmere */
    needs[0].extra = 1;
    assert_refused(0x01b7 | EVTSEL_LEVELS, "not known");
    amd_make_core();
    amd_discover(0x19);
    pmu.usable = pmu.present;
    assert_refused(0x01b7 | EVTSEL_LEVELS, "no extra register");
    needs[0].extra = 0;
}

static void load_latency_has_another_code_on_e_cores(void **state)
{
    (void)state;
    use_intel(0x97, CORE_EFFICIENT);
    apply(0x010001cd, 0); /* ARITH.IDIV_ACTIVE */
    assert_int_equal(value_of(INTEL_SELECT), 0x014301cd);
    assert_refused(0x05d0 | EVTSEL_LEVELS, "only with PEBS");
    use_intel(0x5c, CORE_UNIFORM);
    apply(0x01cd, 0); /* Goldmont's CYCLES_DIV_BUSY.IDIV */
    assert_int_equal(value_of(INTEL_SELECT), 0x004301cd);
}

static void a_tools_table_decides_the_choice_of_counters(void **state)
{
    struct event_request tied = {0}, loose = {0};
    struct plan plan = {0};

    (void)state;
    use_intel(0x8f, CORE_UNIFORM);
    assert_null(pmu_request_event(&pmu, 0x0175 | EVTSEL_LEVELS, needs, &loose));
    needs[0].counters = 0x4;
    assert_null(pmu_request_event(&pmu, 0x0175 | EVTSEL_LEVELS, needs, &tied));
    assert_true(plan_add(&plan, &loose) && plan_add(&plan, &tied));
    assert_int_equal(plan.slots[plan_find(&plan, &tied)].counter, 2);
    pmu.usable &= ~0x4;
    assert_refused(0x0175 | EVTSEL_LEVELS, "no usable counter");
    needs[0].counters = 0xff;
    assert_null(pmu_request_event(&pmu, 0x019c | EVTSEL_LEVELS, needs, &tied));
    assert_int_equal(tied.counters, 0xfb);
    assert_null(pmu_request_event(&pmu, 0x04a4 | EVTSEL_LEVELS, needs, &tied));
    assert_int_equal(tied.counters, 0x01);
    needs[0].counters = 0;
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(amd_has_four_legacy_counters),
        cmocka_unit_test(an_extra_register_has_its_value_while_its_event_is_in_the_plan),
        cmocka_unit_test(a_bad_extra_value_is_refused_and_harms_nobody),
        cmocka_unit_test(load_latency_has_another_code_on_e_cores),
        cmocka_unit_test(a_tools_table_decides_the_choice_of_counters),
        cmocka_unit_test(amd_has_six_core_counters),
        cmocka_unit_test(amd_v2_needs_the_global_bit_and_keeps_the_firmwares),
        cmocka_unit_test(amd_family_15h_ties_events_to_counters),
        cmocka_unit_test(the_self_test_names_each_counters_error),
        cmocka_unit_test(counters_that_fault_are_unavailable),
        cmocka_unit_test(intel_counters_come_from_cpuid),
        cmocka_unit_test(intel_prefers_a_cores_own_list_of_counters),
        cmocka_unit_test(intel_starts_at_the_same_count_by_either_kind_of_write),
        cmocka_unit_test(intel_leaves_the_firmwares_counters_running),
        cmocka_unit_test(intel_leaves_a_counter_that_the_firmware_has_only_paused),
        cmocka_unit_test(intel_notices_a_write_that_faults_or_is_lost),
        cmocka_unit_test(intel_events_get_only_counters_that_can_count_them),
        cmocka_unit_test(intel_cores_of_today_have_their_own_constraints),
        cmocka_unit_test(intel_takes_counter_3_back_from_tsx_only_where_it_must),
        cmocka_unit_test(intel_gates_a_counter_by_the_global_control_of_each_side),
        cmocka_unit_test(a_tools_event_gets_usable_counters_or_a_reason),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
