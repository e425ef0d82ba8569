/* Links: -Itools tools/libtally/catalog.c tools/libtally/cpu.c tools/libtally/events.c
 * tools/libtally/errors.c tools/libtally/foreign.c tools/libtally/generic.c
 * tools/libtally/generic_codes.c tools/libtally/nearest.c tools/libtally/lab_events.c
 * tools/libtally/spelling.c tools/libtally/spelling_encode.c tools/libtally/terms.c
 * tools/libtally/perf_events.c tools/libtally/perf_table.c tools/libtally/mapfile.c
 * tools/libtally/table_folder.c tools/libtally/path.c tools/libtally/process.c
 * tools/lab/model/events.c pmu/events.c core/lib/text.c -ljansson -lpfm */
/* Which events are unavailable because the lab does not model them. */
#include "event_names_test.h"

static void use_machine(const char *lab, unsigned general_counters)
{
    struct tally_core core = {.general_counters = general_counters};

    lab_describe(&cpu, &(struct tally_info){.lab = lab, .core_count = 1, .cores = &core});
}

static void assert_unmodelled(const char *text, unsigned count)
{
    const struct tally_event *events = parse(text, count);

    for (unsigned i = 0; i < count; i++) {
        assert_int_equal(events[i].selector[0] | events[i].selector[1], 0);
        assert_string_equal(events[i].note, NOT_MODELLED);
    }
}

static void what_the_lab_does_not_model_is_unavailable_in_every_spelling(void **state)
{
    (void)state;
    use_cpu("zen2");
    use_machine("kvm-amd", 6);
    assert_unmodelled("branch-misses,rc3:u,RETIRED_BRANCH_INSTRUCTIONS_MISPREDICTED,r010000c0,"
                      "RETIRED_INSTRUCTIONS:c=2,r0400c0,r8000c0,r1000000c0,L1-dcache-load-misses",
                      9);
    assert_selector("r4843", 0x4843 | BOTH);
    assert_selector("branches:u", 0x00c2 | USER);
    use_cpu("zen1");
    use_machine("bochs-amd", 6);
    assert_unmodelled("r4843", 1);
    use_cpu("hsw");
    use_machine("bochs-intel", 4);
    assert_unmodelled("{branch-misses,BR_MISP_RETIRED:ALL_BRANCHES},r01c0,iTLB-load-misses", 4);
    assert_selector("ref-cycles", 0x0300 | BOTH);
    assert_selector("TLB_FLUSH:STLB_ANY", 0x20bd | BOTH);
}

static void real_counters_have_no_model(void **state)
{
    (void)state;
    use_cpu("zen2");
    use_machine("kvm", 6);
    assert_selector("branch-misses", 0x00c3 | BOTH);
    use_machine(NULL, 6);
    assert_selector("branch-misses", 0x00c3 | BOTH);
}

static void the_model_is_asked_for_each_kind_of_core(void **state)
{
    const struct tally_event *events;

    (void)state;
    use_model(VENDOR_INTEL, 6, 0x97, CORE_PERFORMANCE);
    cpu_describe(&cpu, &(struct cpu_model){VENDOR_INTEL, 6, 0x97, 0, CORE_EFFICIENT});
    use_machine("bochs-intel", 6);
    events = parse("r0e12", 1);
    assert_int_equal(events->selector[0], 0x0e12 | BOTH);
    assert_int_equal(events->selector[1], 0);
    assert_string_equal(events->note, "not counted on E-cores: " NOT_MODELLED);
    assert_unmodelled("branch-misses", 1);
}

static void the_lab_hides_no_refusal(void **state)
{
    (void)state;
    use_cpu("hsw");
    use_machine("bochs-intel", 4);
    assert_refused("r01b7", "extra register");
    assert_unmodelled("cpu/r01b7,offcore_rsp=0x10001/", 1);
    assert_int_equal(parse("{r01c2,r02c2,r03c2,r04c2,branches}", 5)->selector[0], 0x01c2 | BOTH);
    assert_int_equal(parse("{r01c2,r02c2,r03c2,r04c2,r04c2,cycles}", 6)->selector[0], 0);
}

/* The report's events never pass through the library, which could not mark them. */
static void the_lab_models_every_default_event(void **state)
{
    (void)state;
    for (unsigned i = 0; i < 0x20 * 0x100; i++) {
        const struct cpu_kind *kind = &cpu.kinds[CPU_USUAL_CORES];

        use_model(i >> 8 == 6 ? VENDOR_INTEL : VENDOR_AMD, i >> 8, i & 0xff, CORE_UNIFORM);
        use_machine("bochs-amd", 6);
        for (unsigned event = 0; event < REPORTED_EVENTS; event++)
            if (kind->defaults[event].code && lab_lacks(&cpu, kind, kind->defaults[event].code))
                fail_msg("family and model %#x: %s", i, event_name(event));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(what_the_lab_does_not_model_is_unavailable_in_every_spelling),
        cmocka_unit_test(real_counters_have_no_model),
        cmocka_unit_test(the_model_is_asked_for_each_kind_of_core),
        cmocka_unit_test(the_lab_hides_no_refusal),
        cmocka_unit_test(the_lab_models_every_default_event),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
