/* Links: -Itools tools/libtally/catalog.c tools/libtally/cpu.c tools/libtally/events.c
 * tools/libtally/errors.c tools/libtally/foreign.c tools/libtally/generic.c
 * tools/libtally/generic_codes.c tools/libtally/nearest.c tools/libtally/lab_events.c
 * tools/libtally/spelling.c tools/libtally/spelling_encode.c tools/libtally/terms.c
 * tools/libtally/perf_events.c tools/libtally/perf_table.c tools/libtally/mapfile.c
 * tools/libtally/table_folder.c tools/libtally/path.c tools/libtally/process.c
 * tools/lab/model/events.c pmu/events.c core/lib/text.c -ljansson -lpfm */
/* Events' names, modifiers and groups, and the mistakes in them. */
#include "event_names_test.h"

static void three_spellings_give_one_selector(void **state)
{
    static const char *const lists[][2] = {
        {"hsw", "instructions,INST_RETIRED:ANY_P,hsw::instruction_retired,r00c0,rC0,r0x5300c0"},
        {"icl", "Instructions,INST_RETIRED:ANY,inst_retired.any_p,ICL::INST_RETIRED:0x0,Rc0,rc0"},
        {"zen2", "instructions,RETIRED_INSTRUCTIONS,zen2::Retired_Instructions,"
                 "amd64_fam17h_zen2::RETIRED_INSTRUCTIONS,r00c0,rc0"},
    };

    (void)state;
    for (size_t i = 0; i < ARRAY_SIZE(lists); i++) {
        const struct tally_event *events;

        use_cpu(lists[i][0]);
        events = parse(lists[i][1], 6);
        for (unsigned j = 0; j < 6; j++) {
            assert_int_equal(events[j].selector[0], 0x00c0 | BOTH);
            assert_string_equal(events[j].generic, "instructions");
        }
    }
}

static void codes_are_those_of_the_named_cpu(void **state)
{
    static const struct {
        const char *cpu, *event;
        uint64_t code;
    } cases[] = {
        {"hsw", "TLB_FLUSH:STLB_ANY", 0x20bd},
        {"hsw", "UOPS_RETIRED:ALL:c=2:i:e", 0x028401c2},
        {"hsw", "DTLB_LOAD_MISSES:STLB_HIT_4K", 0x2008}, /* not the generic dTLB-load-misses */
        {"hsw", "ref-cycles", 0x0300},
        {"hsw", "cache_misses", 0x412e},
        {"hsw", "L1-dcache-load-misses", 0x0151},
        {"hsw", "BRANCH_INSTRUCTIONS_RETIRED", 0x00c4},
        {"ivb", "dTLB-load-misses", 0x8208},
        {"spr", "dtlb-store-misses", 0x0e13},
        {"spr", "CPU_CLK_UNHALTED:THREAD", 0x003c},
        {"zen1", "cache-misses", 0x0964},
        {"zen2", "TLB_FLUSHES", 0xff78},
        {"zen2", "cpu-cycles", 0x0076},
        {"zen3", "branches", 0x00c2},
        {"zen4", "ref-cycles", 0x100000120},
        {"interlagos", "LS_DISPATCH:LOADS:STORES", 0x0329},
    };

    (void)state;
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        use_cpu(cases[i].cpu);
        assert_selector(cases[i].event, cases[i].code | BOTH);
    }
}

static void modifiers_combine(void **state)
{
    static const struct {
        const char *text;
        uint64_t levels;
        bool guest, host;
    } cases[] = {
        {"cycles", BOTH, true, true},
        {"cycles:u", USER, true, true},
        {"r76:kH", KERNEL, false, true},
        {"cycles:G:u", USER, true, false},
        {"cycles:ukGH", BOTH, true, true},
        {"CYCLES_NOT_IN_HALT:h", BOTH, false, true},
        {"CYCLES_NOT_IN_HALT:u=0:g=1", KERNEL, true, false},
        {"{cycles:k}:G", KERNEL, true, false},
    };

    (void)state;
    use_cpu("zen2");
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        const struct tally_event *event = parse(cases[i].text, 1);

        assert_int_equal(event->selector[0], 0x76 | cases[i].levels);
        assert_int_equal(event->guest, cases[i].guest);
        assert_int_equal(event->host, cases[i].host);
    }
}

static void groups_keep_their_order_and_lend_their_modifiers(void **state)
{
    static const char *const names[] = {"cycles", "loads:u", "r1c2:G:u", "stores", "branches"};
    const struct tally_event *events;

    (void)state;
    use_cpu("hsw");
    events = parse(" cycles , { loads, r1c2:G }:u,{stores},\tbranches\r\n", 5);
    for (unsigned i = 0; i < 5; i++) {
        assert_string_equal(events[i].name, names[i]);
        assert_int_equal(events[i].joins_group, i == 2);
    }
}

static void mistakes_are_explained(void **state)
{
    static const char *const cases[][2] = {
        {"cylces", "event 'cylces': unknown event; did you mean cycles"},
        {"tlb_flsh:stlb_any", "did you mean TLB_FLUSH"},
        {"TLB_FLUSH:STLB_AN", "did you mean STLB_ANY?"},
        {"TLB_FLUSH", "the choices are DTLB_THREAD, STLB_ANY"},
        {"INST_RETIRED:u", "it needs a umask"},
        {"TLB_FLUSH:STLB_ANY:zz", "it takes DTLB_THREAD, STLB_ANY, G, H, k, u, e, i, c=N"},
        {"TLB_FLUSH:STLB_ANY:c=999", "value"},
        {"qqqqqqqqqqqq", "'tally list' shows those of hsw"},
        {"MEM_TRANS_RETIRED:LOAD_LATENCY", "only with PEBS"},
        {"UOPS_RETIRED:ALL:t", "sibling thread"},
        {"UOPS_RETIRED:ALL:intx", "no TSX"},
        {"r100000000c0", "bits 0x10000000000 "},
        {"r0100", "event 0"},
        {"skl::INST_RETIRED:ANY_P", "the target's CPU is hsw, not skl"},
        {"nope::X", "unknown CPU 'nope'"},
        {"cycles:pq", "unknown modifier 'pq'"},
        {"cycles:pppp", "the most precise"},
        {"task-clok", "did you mean task-clock"},
        {"L1-dcache-laods", "did you mean L1-dcache-loads"},
        {"iTLB-stores", "did you mean"},
        {"cycels:u", "did you mean cycles"},
        {"mem_load_uops_retired.l1_mis", "did you mean"},
        {"cpu/evnet=0xc0/", "unknown term 'evnet'; did you mean event"},
        {"cpu/event=0xc0,edeg/", "edge"},
        {"cpu/instrucions/", "did you mean instructions"},
        {"cpu/cycles,loads/", "unknown term 'loads'"},
        {"cpo/event=0xc0/", "did you mean cpu"},
        {"cpo/cycles/", "unknown PMU 'cpo'"},
        {"cpu/event=0x1c0/", "event= has only 8 bits"},
        {"cpu/event=c0/", "needs a number"},
        {"cpu/event=-1/", "needs a number"},
        {"cpu/config=0x1ffffffffffffffff/", "only 64 bits"},
        {"cpu/event=0xc0,inv=2/", "only 1 bit"},
        {"cpu/event=0xc0", "closing slash"},
        {"cpu/event=0xc0,/", "empty term"},
        {"cpu//", "it needs event="},
        {"cpu/event=0xc0,name=/", "needs a name"},
        {"cpu/event=0xc0/z", "unknown modifier 'z'"},
        {"cpu/event=0xc0,name=\033[2J/", "printable"},
        {"task-clock/cmask=1/", "no selector"},
        {"cycles:", "must follow"},
        {"cycles:u=0:k=0", "nothing to count"},
        {"", "empty name"},
        {"cycles,,loads", "empty name"},
        {"{}", "empty name"},
        {"{cycles", "a group"},
        {"cycles}", "a group"},
        {"{cycles,{loads}}", "a group"},
        {"{cycles}u", "a group"},
    };

    (void)state;
    use_cpu("hsw");
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++)
        assert_refused(cases[i][0], cases[i][1]);
    assert_null(events_parse_with(&cpu, "cs,cylces", TALLY_SET_KEEP_UNAVAILABLE));
    use_cpu("icl");
    assert_selector("TOPDOWN:BACKEND_BOUND_SLOTS", 0x02a4 | BOTH); /* libpfm4's code is wrong */
    use_cpu("zen2");
    assert_refused("ref-cycles", "unavailable: this CPU has no such event");
}

static void limits_are_stated(void **state)
{
    char list[4 * (TALLY_MAX_SET_EVENTS + 1) + 1] = "";

    (void)state;
    use_cpu("hsw");
    for (size_t i = 0; i <= TALLY_MAX_SET_EVENTS; i++)
        snprintf(list + 4 * i, 5, "rc0%s", i < TALLY_MAX_SET_EVENTS ? "," : "");
    assert_refused(list, "the limit is 64 events");
    parse(list + 4, TALLY_MAX_SET_EVENTS);
    memset(list, 'x', sizeof(list) - 1);
    assert_refused(list, "at most 255 characters");
}

static void only_the_default_list_keeps_unavailable_events(void **state)
{
    const struct tally_event *events;

    (void)state;
    use_cpu("istanbul");
    events = parse(NULL, REPORTED_EVENTS);
    assert_int_equal(events[EVENT_STORES].selector[0], 0);
    assert_string_equal(events[EVENT_STORES].note, NO_SUCH_EVENT);
    assert_string_equal(events[EVENT_LOADS].note, "data-cache accesses: loads and stores");
    assert_refused("stores", "unavailable");
}

static void hybrid_parts_get_a_selector_for_each_kind_of_core(void **state)
{
    const struct tally_event *events;

    (void)state;
    use_model(VENDOR_INTEL, 6, 0x97, CORE_PERFORMANCE);
    cpu_describe(&cpu, &(struct cpu_model){VENDOR_INTEL, 6, 0x97, 0, CORE_EFFICIENT});
    events = parse("tlb-misses,L1D:REPLACEMENT,rc4:u", 3);
    assert_int_equal(events[0].selector[0], 0x0e12 | BOTH);
    assert_int_equal(events[0].selector[1], 0x0e08 | BOTH);
    assert_int_equal(events[1].selector[0], 0x0151 | BOTH);
    assert_int_equal(events[1].selector[1], 0);
    assert_non_null(strstr(events[1].note, "not counted on E-cores"));
    assert_int_equal(events[2].selector[1], 0xc4 | USER);
}

static void a_cpu_without_a_table_may_borrow_one(void **state)
{
    (void)state;
    use_model(VENDOR_AMD, 0x1a, 0x44, CORE_UNIFORM);
    assert_selector("loads", 0x0129 | BOTH);
    assert_selector("zen4::RETIRED_BRANCH_INSTRUCTIONS", 0xc2 | BOTH);
    use_model(VENDOR_AMD, 0x1b, 0, CORE_UNIFORM);
    assert_refused("RETIRED_FAR_CONTROL_TRANSFERS", "no table for this CPU");
    assert_refused("hsw::INSTRUCTION_RETIRED", "another vendor's");
}

static void every_table_is_one_that_libpfm4_has(void **state)
{
    unsigned found = 0;

    (void)state;
    for (unsigned i = 0x100; i < 0x20 * 0x100; i++) {
        struct cpu_model model = {i >> 8 == 6 ? VENDOR_INTEL : VENDOR_AMD, i >> 8, i & 0xff, 7, 0};
        pfm_event_info_t event = {0};

        if (cpu_table(&model)) {
            assert_true(catalog_next_event(cpu_table(&model), &event));
            found++;
        }
    }
    assert_true(found > 1000);
}

static void any_text_is_parsed_or_refused(void **state)
{
    static const char *const pieces[] = {"{", "}",  ",",   ":",      "::",       ".",        "u",
                                         "G", "=0", "c=3", "cycles", "r",        "c0",       "hsw",
                                         " ", "0x", "%s",  "\xff",   "STLB_ANY", "TLB_FLUSH"};
    unsigned seed = 1, parsed = 0;

    (void)state;
    use_cpu("hsw");
    for (unsigned round = 0; round < 3000; round++) {
        struct text text = {0};
        struct tally_events *events;

        for (int left = rand_r(&seed) % 6; left >= 0; left--)
            text_add(&text, "%s", pieces[(size_t)rand_r(&seed) % ARRAY_SIZE(pieces)]);
        events = events_parse(&cpu, text.chars);
        assert_true(events ? events->list[0].selector[0] & BOTH
                           : tally_status() == TALLY_BAD_INPUT);
        parsed += !!events;
        tally_events_free(events);
    }
    assert_true(parsed > 10);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(three_spellings_give_one_selector),
        cmocka_unit_test(codes_are_those_of_the_named_cpu),
        cmocka_unit_test(modifiers_combine),
        cmocka_unit_test(groups_keep_their_order_and_lend_their_modifiers),
        cmocka_unit_test(mistakes_are_explained),
        cmocka_unit_test(limits_are_stated),
        cmocka_unit_test(only_the_default_list_keeps_unavailable_events),
        cmocka_unit_test(hybrid_parts_get_a_selector_for_each_kind_of_core),
        cmocka_unit_test(a_cpu_without_a_table_may_borrow_one),
        cmocka_unit_test(every_table_is_one_that_libpfm4_has),
        cmocka_unit_test(any_text_is_parsed_or_refused),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
