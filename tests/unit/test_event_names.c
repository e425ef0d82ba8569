/* Links: -Itools tools/libtally/catalog.c tools/libtally/cpu.c tools/libtally/events.c
 * tools/libtally/errors.c tools/libtally/foreign.c tools/libtally/generic.c
 * tools/libtally/generic_codes.c tools/libtally/nearest.c tools/libtally/lab_events.c
 * tools/libtally/spelling.c tools/libtally/spelling_encode.c tools/libtally/terms.c
 * tools/libtally/perf_events.c tools/libtally/perf_table.c tools/libtally/mapfile.c
 * tools/libtally/table_folder.c tools/libtally/path.c tools/libtally/process.c
 * tools/lab/model/events.c pmu/events.c core/lib/text.c -ljansson -lpfm */
#include <setjmp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "libtally/catalog.h"
#include "libtally/events.h"
#include "libtally/generic.h"
#include "libtally/lab_events.h"

#include <cmocka.h>

#define USER   TALLY_SELECT_USER
#define KERNEL TALLY_SELECT_KERNEL
#define BOTH   (USER | KERNEL)

static struct cpu cpu;

static void use_cpu(const char *name)
{
    struct cpu_model model;

    assert_true(cpu_model_of_table(name, &model));
    cpu = (struct cpu){0};
    cpu_describe(&cpu, &model);
}

static void use_model(enum cpu_vendor vendor, unsigned family, unsigned model, enum core_type type)
{
    cpu = (struct cpu){0};
    cpu_describe(&cpu, &(struct cpu_model){vendor, family, model, 0, type});
}

/* The list lasts until the next call. */
static struct tally_events *parsed_list;

static const struct tally_event *parse_with(const char *text, unsigned count, unsigned flags)
{
    tally_events_free(parsed_list);
    parsed_list = events_parse_with(&cpu, text, flags);
    assert_string_equal(parsed_list ? "" : tally_error(), "");
    assert_int_equal(parsed_list ? parsed_list->count : 0, count);
    return parsed_list ? parsed_list->list : NULL;
}

static const struct tally_event *parse(const char *text, unsigned count)
{
    return parse_with(text, count, 0);
}

static void assert_selector(const char *text, uint64_t selector)
{
    assert_int_equal(parse(text, 1)->selector[0], selector);
}

static void assert_refused(const char *text, const char *words)
{
    if (events_parse(&cpu, text))
        fail_msg("%s was accepted", text);
    assert_int_equal(tally_status(), TALLY_BAD_INPUT);
    if (!strstr(tally_error(), words))
        fail_msg("%s: %s", text, tally_error());
}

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

static void terms_set_the_selectors_fields(void **state)
{
    static const struct {
        const char *cpu, *event;
        uint64_t selector;
    } cases[] = {
        {"hsw", "cpu/event=0xc0/", 0x00c0 | BOTH},
        {"hsw", "CPU/Event=192, umask = 0X1 /u", 0x01c0 | USER},
        {"hsw", "cpu/event=0xa8,umask=0x1,cmask=2,inv,edge=1,pc/kpp", 0x028401a8 | KERNEL},
        {"hsw", "cpu/config=0x1a8,any=0,in_tx=0,percore=0/:u", 0x01a8 | USER},
        {"hsw", "cpu/r1a8/", 0x01a8 | BOTH},
        {"hsw", "cpu/r0x1a8,cmask=1/", 0x010001a8 | BOTH},
        {"hsw", "cpu/cpu-cycles,period=1000/", 0x003c | BOTH},
        {"hsw", "cpu/event=branches/", 0x00c4 | BOTH},
        {"hsw", "cpu/L1-dcache-load-misses/", 0x0151 | BOTH},
        {"hsw", "cpu/uops_issued.stall_cycles,cmask=2,inv=0/", 0x0200010e | BOTH},
        {"hsw", "cpu/TLB_FLUSH:STLB_ANY/", 0x20bd | BOTH},
        {"hsw", "cpu_core/instructions/u", 0x00c0 | USER},
        {"hsw", "cycles/freq=99,no-inherit/k", 0x003c | KERNEL},
        {"hsw", "rc4//u", 0x00c4 | USER},
        {"hsw", "{cpu/event=0xc4,umask=1/}:u", 0x01c4 | USER},
        {"zen3", "cpu/event=0x28f,umask=0x03/", 0x20000038f | BOTH},
        {"zen3", "cpu/r20000038f/", 0x20000038f | BOTH},
        {"zen3", "op_cache_hit_miss.op_cache_hit:u", 0x20000038f | USER},
        {"zen2", "ex_ret_cond", 0x00d1 | BOTH},
    };
    const struct tally_event *events;

    (void)state;
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        use_cpu(cases[i].cpu);
        assert_selector(cases[i].event, cases[i].selector);
    }
    events =
        parse("{cpu/event=0xc0,name='a,b:c={}/'/,cpu/rc2,name=br,period=0x100/H},loads/freq=9/", 3);
    assert_string_equal(events[0].name, "a,b:c={}/");
    assert_string_equal(events[0].generic, "instructions");
    assert_string_equal(events[1].name, "br");
    assert_true(events[1].joins_group && !events[1].guest && !events[2].joins_group);
    assert_int_equal(events_details(parsed_list, 1)->period, 256);
    assert_int_equal(events_details(parsed_list, 2)->frequency, 9);
    assert_non_null(strstr(parse("cycles/call-graph=fp/", 1)->note, "-g takes"));
    assert_null(parse("cycles/call-graph=no/", 1)->note);
}

static void perfs_modifiers_are_taken_unless_they_are_libpfm4s(void **state)
{
    const struct tally_event *events;

    (void)state;
    use_cpu("hsw");
    events =
        parse("cycles:ppp,cycles:uP,cycles:ISeb,{loads,stores}:WD,UOPS_RETIRED:ALL:c=1:e:pp", 6);
    for (unsigned i = 0; i < 6; i++) {
        assert_int_equal(events[i].asks_precision, i < 2 || i == 5);
        assert_int_equal(events_details(parsed_list, i)->weak, i == 3 || i == 4);
        assert_int_equal(events_details(parsed_list, i)->pinned, i == 3 || i == 4);
    }
    assert_int_equal(events[1].selector[0], 0x3c | USER);
    assert_int_equal(events[2].selector[0], 0x3c | BOTH);
    assert_int_equal(events[5].selector[0], 0x010401c2 | BOTH);
    assert_selector("L2_LINES_IN:S", 0x02f1 | BOTH);
    assert_selector("l2_lines_in.e:pk", 0x04f1 | KERNEL);
    assert_int_equal(parse_with("cycles:u", 1, TALLY_SET_ALL_KERNEL)->selector[0], 0x3c | KERNEL);
    assert_int_equal(parse_with(NULL, 6, TALLY_SET_ALL_USER)->selector[0], 0xc0 | USER);
}

static void every_spelling_of_a_cache_event_names_it(void **state)
{
    static const char *const cases[][2] = {
        {"l1d", "loads"},
        {"L1-data-write", "stores"},
        {"l1-d-misses", "L1-dcache-load-misses"},
        {"l1i-miss-speculative-read", "L1-icache-prefetch-misses"},
        {"L1-instruction-refs", "L1-icache-loads"},
        {"L2-store-miss", "LLC-store-misses"},
        {"LLC-misses", "LLC-load-misses"},
        {"Data-TLB-read-misses", "tlb-misses"},
        {"i-tlb-load-access", "iTLB-loads"},
        {"bpu-misses", "branch-load-misses"},
        {"branches-loads", "branch-loads"},
        {"node-prefetches-ops", "node-prefetches"},
        {"idle-cycles-backend", "stalled-cycles-backend"},
        {"faults", "page-faults"},
        {"duration-time", "duration_time"},
    };

    (void)state;
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++)
        assert_string_equal(generic_find(cases[i][0])->name, cases[i][1]);
    assert_null(generic_find("LLC-"));
    assert_null(generic_find("LLC-loads-stores"));
    assert_null(generic_find("misses"));
}

/* The expected events are looked up in perf's tables, which are independent of our numbers. */
static void generic_events_agree_with_perfs_tables(void **state)
{
    static const struct {
        unsigned family, model;
        const char *pair;
    } cases[] = {
        {6, 0x2a, "stalled-cycles-frontend,uops_issued.stall_cycles"},
        {6, 0x2a, "L1-dcache-store-misses,l1d.all_m_replacement"},
        {6, 0x2a, "L1-dcache-prefetch-misses,hw_pre_req.dl1_miss"},
        {6, 0x3c, "L1-icache-load-misses,icache.misses"},
        {6, 0x3c, "LLC-load-misses,OFFCORE_RESPONSE_0:DMND_DATA_RD:L3_MISS:SNP_ANY"},
        {6, 0x55, "LLC-loads,offcore_response.demand_data_rd.any_response"},
        {6, 0x55, "L1-icache-load-misses,icache_64b.iftag_miss"},
        {6, 0x55, "iTLB-loads,itlb_misses.stlb_hit"},
        {6, 0x6a, "node-load-misses,ocr.demand_data_rd.remote_dram"},
        {6, 0x6a, "slots,topdown.slots_p"},
        {6, 0x8f, "LLC-store-misses,ocr.demand_rfo.l3_miss"},
        {6, 0xad, "LLC-loads,ocr.demand_data_rd.any_response"},
        {6, 0xad, "L1-dcache-load-misses,l1d.replacement"},
        {6, 0xad, "L1-icache-load-misses,l2_rqsts.all_code_rd"},
        {6, 0xad, "iTLB-load-misses,itlb_misses.walk_completed"},
        {6, 0xad, "dTLB-store-misses,dtlb_store_misses.walk_completed"},
        {6, 0xaf, "L1-icache-loads,icache.accesses"},
        {6, 0xaf, "L1-icache-load-misses,icache.misses"},
        {6, 0xaf, "iTLB-load-misses,itlb_misses.walk_completed"},
        {6, 0xaf, "dTLB-store-misses,dtlb_store_misses.walk_completed"},
        {0x17, 0x01, "stalled-cycles-frontend,ic_fetch_stall.ic_stall_dq_empty"},
        {0x17, 0x01, "stalled-cycles-backend,ic_fetch_stall.ic_stall_back_pressure"},
        {0x17, 0x31, "L1-icache-load-misses,ic_fw32_miss"},
        {0x17, 0x31, "iTLB-load-misses,bp_l1_tlb_miss_l2_tlb_miss"},
        {0x19, 0x21, "L1-icache-loads,ic_fw32"},
        {0x19, 0x21, "node-loads,ls_dmnd_fills_from_sys.mem_io_local"},
        {0x19, 0x11, "L1-icache-loads,ic_tag_hit_miss.all_instruction_cache_accesses"},
        {0x1a, 0x44, "L1-icache-load-misses,ic_tag_hit_miss.instruction_cache_miss"},
        {0x1a, 0x44, "stalled-cycles-frontend,de_op_queue_empty"},
        {0x1a, 0x44, "iTLB-loads,bp_l1_tlb_miss_l2_tlb_hit"},
        {0x1a, 0x44, "node-load-misses,ls_dmnd_fills_from_sys.dram_io_far"},
        {0x1a, 0x44, "ref-cycles,ls_not_halted_p0_cyc.p0_freq_cyc"},
    };

    (void)state;
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        const struct tally_event *events;

        use_model(cases[i].family == 6 ? VENDOR_INTEL : VENDOR_AMD, cases[i].family, cases[i].model,
                  CORE_UNIFORM);
        events = parse(cases[i].pair, 2);
        if (events[0].selector[0] != events[1].selector[0] ||
            events_details(parsed_list, 0)->extra[0] != events_details(parsed_list, 1)->extra[0])
            fail_msg("model %#x: %s", cases[i].model, cases[i].pair);
    }
}

static void what_cannot_be_counted_is_kept_with_its_reason(void **state)
{
    static const char *const cases[][2] = {
        {"cs", "'tally trace -e sched'"},
        {"page-faults:u", "guest's kernel"},
        {"stalled-cycles-backend", "--topdown"},
        {"sched:sched_switch", "tracepoint"},
        {"syscalls:sys_enter_*", "tracepoint"},
        {"ext4:ext4_sync_fs", "tracepoint"},
        {"sdt_libc:setjmp", "tracepoint"},
        {"kvm:kvm_exit", "--per-reason"},
        {"mem:0x1000", "breakpoints"},
        {"mem:0x1000/8:w", "breakpoints"},
        {"mem:0x1000/8:rw/name=x/", "breakpoints"},
        {"msr/tsc/", "task-clock"},
        {"power/energy-pkg/", "energy"},
        {"intel_pt//u", "tracing"},
        {"uncore_imc_0/event=4,umask=3,chan=1/", "cores' counters"},
        {"*imc*/cas_count_read/", "cores' counters"},
        {"unc_cbo_cache_lookup.any_i", "cores' counters"},
        {"cpu_atom/cycles/", "E-cores"},
        {"cpu/event=0x3c,any=1/", "sibling"},
        {"cpu/event=0x3c,in_tx/", "TSX"},
        {"cpu/event=0xcd,umask=1,ldlat=30/P", "PEBS"},
        {"cpu/mem-loads,ldlat=30/", "PEBS"},
        {"cpu/event=0xc0,offcore_rsp=1/", "no extra register"},
        {"cpu/event=0xb7,umask=1/", "needs a value"},
        {"cpu/cycles,config2=1/", "config2"},
    };

    (void)state;
    use_cpu("hsw");
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        struct text list = {0};
        const struct tally_event *events;

        text_add(&list, "{%s,cycles},cpu/rc0/", cases[i][0]);
        events = parse_with(list.chars, 3, TALLY_SET_KEEP_UNAVAILABLE);
        if (tally_event_is_available(events) || !strstr(events->note, cases[i][1]))
            fail_msg("%s: %s", cases[i][0], events->note);
        assert_int_equal(events[1].selector[0], 0x3c | BOTH);
        assert_refused(list.chars, "it is unavailable");
    }
}

static void times_are_events_without_a_counter_of_their_own(void **state)
{
    const struct tally_event *events;

    (void)state;
    use_cpu("zen2");
    events = parse("task-clock,cpu-clock:u,duration_time,user_time,system_time:u", 5);
    assert_true(tally_event_is_clock(&events[0]) && !events[0].selector[0] && !events[0].note);
    assert_non_null(strstr(events[1].note, "all rings"));
    assert_true(events[2].source == TALLY_FROM_DURATION && !events[2].host);
    assert_int_equal(events[3].selector[0], 0x76 | USER);
    assert_int_equal(events[4].selector[0], 0x76 | KERNEL);
    assert_string_equal(events[4].generic, "system_time");
}

static void extra_registers_get_their_values_and_are_shared_out(void **state)
{
    const struct tally_event *events;

    (void)state;
    use_cpu("skl");
    events = parse("OFFCORE_RESPONSE_0:DMND_DATA_RD:ANY_RESPONSE,cpu/r1b7,offcore_rsp=0x10002/,"
                   "LLC-loads:u,frontend_retired.dsb_miss,cpu/r1c6,frontend=0x12/",
                   5);
    for (unsigned i = 0; i < 5; i++) {
        assert_int_equal(events[i].selector[0] & 0xffff,
                         ((int[]){0x1b7, 0x1bb, 0x1b7, 0x1c6, 0x1c6})[i]);
        assert_int_equal(events_details(parsed_list, i)->extra[0],
                         ((int[]){0x10001, 0x10002, 0x10001, 0x11, 0x12})[i]);
    }
    use_cpu("spr");
    assert_int_equal(parse("LLC-loads,LLC-load-misses", 2)[1].selector[0], 0x012b | BOTH);
    parse("topdown.bad_spec_slots", 1);
    assert_int_equal(events_details(parsed_list, 0)->counters[0], 1);
    lab_describe(&cpu, &(struct tally_info){.nested = true});
    assert_selector("LLC-load-misses", 0x412e | BOTH);
    assert_refused("LLC-stores", "extra register");
}

static void a_hybrids_pmus_choose_their_cores(void **state)
{
    const struct tally_event *events;

    (void)state;
    use_model(VENDOR_INTEL, 6, 0x97, CORE_PERFORMANCE);
    cpu_describe(&cpu, &(struct cpu_model){VENDOR_INTEL, 6, 0x97, 0, CORE_EFFICIENT});
    events = parse("cpu_core/cycles/pp,cpu_atom/event=0xc4/,icache.misses,LLC-loads,LLC-stores", 5);
    assert_true(events[0].selector[0] == (0x3c | BOTH) && !events[0].selector[1]);
    assert_true(events[1].selector[1] == (0xc4 | BOTH) && !events[1].selector[0]);
    assert_true(events[2].selector[1] == (0x0280 | BOTH) && !events[2].selector[0]);
    assert_non_null(strstr(events[2].note, "not counted on P-cores"));
    assert_int_equal(events[4].selector[0], 0x012b | BOTH);
    assert_int_equal(events[4].selector[1], 0x02b7 | BOTH);
}

/* Our names and perf's letters must not take over any of libpfm4's. */
static void libpfm4s_names_keep_their_meaning(void **state)
{
    static const char *const tables[] = {"nhm", "ivb", "hsw", "slm", "interlagos", "zen2"};

    (void)state;
    for (size_t i = 0; i < ARRAY_SIZE(tables); i++) {
        const struct cpu_model *model = &cpu.kinds[CPU_USUAL_CORES].model;
        pfm_event_info_t event = {0};

        use_cpu(tables[i]);
        while (catalog_next_event(cpu_table(model), &event)) {
            pfm_event_attr_info_t umask = {0};
            struct encoding own = {0};

            if (generic_find(event.name) && catalog_encode(&event, "", model, &own))
                assert_selector(event.name, own.code | BOTH);
            while (catalog_next_attribute(&event, &umask)) {
                struct text name = {0};

                text_add(&name, "%s:%s", event.name, umask.name);
                if (umask.type == PFM_ATTR_UMASK && strlen(umask.name) <= 2 &&
                    catalog_encode(&event, strchr(name.chars, ':'), model, &own))
                    assert_selector(name.chars, own.code | BOTH);
            }
        }
    }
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
        cmocka_unit_test(what_the_lab_does_not_model_is_unavailable_in_every_spelling),
        cmocka_unit_test(real_counters_have_no_model),
        cmocka_unit_test(the_model_is_asked_for_each_kind_of_core),
        cmocka_unit_test(the_lab_hides_no_refusal),
        cmocka_unit_test(the_lab_models_every_default_event),
        cmocka_unit_test(a_cpu_without_a_table_may_borrow_one),
        cmocka_unit_test(every_table_is_one_that_libpfm4_has),
        cmocka_unit_test(terms_set_the_selectors_fields),
        cmocka_unit_test(perfs_modifiers_are_taken_unless_they_are_libpfm4s),
        cmocka_unit_test(every_spelling_of_a_cache_event_names_it),
        cmocka_unit_test(generic_events_agree_with_perfs_tables),
        cmocka_unit_test(what_cannot_be_counted_is_kept_with_its_reason),
        cmocka_unit_test(times_are_events_without_a_counter_of_their_own),
        cmocka_unit_test(extra_registers_get_their_values_and_are_shared_out),
        cmocka_unit_test(a_hybrids_pmus_choose_their_cores),
        cmocka_unit_test(libpfm4s_names_keep_their_meaning),
        cmocka_unit_test(any_text_is_parsed_or_refused),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
