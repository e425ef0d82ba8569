/* Links: -Itools tools/libtally/catalog.c tools/libtally/cpu.c tools/libtally/events.c
 * tools/libtally/errors.c tools/libtally/foreign.c tools/libtally/generic.c
 * tools/libtally/generic_codes.c tools/libtally/nearest.c tools/libtally/lab_events.c
 * tools/libtally/spelling.c tools/libtally/spelling_encode.c tools/libtally/terms.c
 * tools/libtally/perf_events.c tools/libtally/perf_table.c tools/libtally/mapfile.c
 * tools/libtally/table_folder.c tools/libtally/path.c tools/libtally/process.c
 * tools/lab/model/events.c pmu/events.c core/lib/text.c -ljansson -lpfm */
/* perf's forms of events: terms, modifiers, and cache, software and tool events. */
#include "event_names_test.h"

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

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(terms_set_the_selectors_fields),
        cmocka_unit_test(perfs_modifiers_are_taken_unless_they_are_libpfm4s),
        cmocka_unit_test(every_spelling_of_a_cache_event_names_it),
        cmocka_unit_test(generic_events_agree_with_perfs_tables),
        cmocka_unit_test(what_cannot_be_counted_is_kept_with_its_reason),
        cmocka_unit_test(times_are_events_without_a_counter_of_their_own),
        cmocka_unit_test(extra_registers_get_their_values_and_are_shared_out),
        cmocka_unit_test(a_hybrids_pmus_choose_their_cores),
        cmocka_unit_test(libpfm4s_names_keep_their_meaning),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
