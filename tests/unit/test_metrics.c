/* Links: -Itools tools/libtally/catalog.c tools/libtally/cpu.c tools/libtally/events.c
 * tools/libtally/errors.c tools/libtally/foreign.c tools/libtally/generic.c
 * tools/libtally/generic_codes.c tools/libtally/nearest.c tools/libtally/lab_events.c
 * tools/libtally/spelling.c tools/libtally/spelling_encode.c tools/libtally/terms.c
 * tools/libtally/perf_events.c tools/libtally/perf_table.c tools/libtally/mapfile.c
 * tools/libtally/table_folder.c tools/libtally/path.c tools/libtally/process.c
 * tools/lab/model/events.c pmu/events.c core/lib/text.c tools/libtally/formula.c
 * tools/libtally/formula_parse.c tools/libtally/metrics.c tools/libtally/metric_bind.c
 * tools/libtally/metric_book.c tools/libtally/metric_choose.c tools/libtally/metric_plan.c
 * tools/libtally/reading.c  tools/libtally/string_list.c -ljansson -lm -lpfm
 */
/* perf's formulas on made-up counts, since the lab has no pipeline. */
#include <glob.h>
#include <math.h>
#include <setjmp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "libtally/events.h"
#include "libtally/formula.h"
#include "libtally/metrics.h"
#include "libtally/perf_table.h"
#include "libtally/table_folder.h"

#include <cmocka.h>

#define TSC_KHZ 2000000

#define assert_near(a, b) assert_float_equal(a, b, 1e-4)

static struct cpu cpu;
static struct tally_core cores[2];
static struct tally_metrics *metrics;
static struct tally_events *events;
static struct tally_count counts[2][TALLY_SELF][TALLY_MAX_SET_EVENTS];
static struct tally_vcpu_row rows[2];

/* Two cores with a vCPU each. On a hybrid CPU, the second is an E-core. */
static void use_cpu(const char *name, bool smt)
{
    cpu = (struct cpu){.general_counters = 8, .threads = 2, .physical_cores = smt ? 1 : 2};
    assert_true(cpu_describe_named(&cpu, name));
    cores[1].type = cpu.kinds[CPU_E_CORES].present ? TALLY_E_CORE : TALLY_ONLY_CORE_TYPE;
}

static bool try_open(struct tally_metric_options options)
{
    tally_metrics_close(metrics);
    metrics = metrics_open(
        &cpu, &(struct tally_info){.tsc_khz = TSC_KHZ, .core_count = 2, .cores = cores}, &options);
    return metrics;
}

static void open_with(struct tally_metric_options options)
{
    assert_string_equal(try_open(options) ? "" : tally_error(), "");
    tally_events_free(events);
    events = events_parse_with(&cpu, tally_metrics_events(metrics), TALLY_SET_KEEP_UNAVAILABLE);
    assert_non_null(events);
    memset(counts, 0, sizeof(counts));
    for (unsigned i = 0; i < events->count; i++) /* so one that a case leaves out has no value */
        counts[0][TALLY_GUEST][i].enabled = counts[0][TALLY_HOST][i].enabled = 1;
    for (unsigned core = 0; core < ARRAY_SIZE(rows); core++)
        rows[core] = (struct tally_vcpu_row){core, .guest_tsc = 3000, .host_tsc = 1000,
                                             .guest = counts[core][TALLY_GUEST],
                                             .host = counts[core][TALLY_HOST]};
}

static void open_named(const char *names)
{
    open_with((struct tally_metric_options){.names = names});
}

/* By the code that a counter would get, which the cases take from the makers' manuals. */
static void count_on(unsigned core, uint64_t code, uint64_t guest, uint64_t host)
{
    bool found = false;

    for (unsigned i = 0; i < events->count; i++) {
        if ((events->list[i].selector[core] & ~EVTSEL_LEVELS) != code)
            continue;
        counts[core][TALLY_GUEST][i] = (struct tally_count){guest, .counted = 1, .enabled = 1};
        counts[core][TALLY_HOST][i] = (struct tally_count){host, .counted = 1, .enabled = 1};
        found = true;
    }
    if (!found)
        fail_msg("%#lx is not among %s", code, tally_metrics_events(metrics));
}

static void count(uint64_t code, uint64_t guest, uint64_t host)
{
    count_on(0, code, guest, host);
}

static unsigned find(const char *name, const char *core_type)
{
    const struct tally_metric *metric;

    for (unsigned i = 0; (metric = tally_metric(metrics, i)); i++)
        if (strcmp(metric->name, name) == 0 && strcmp(metric->core_type ?: "", core_type) == 0)
            return i;
    fail_msg("%s was not chosen", name);
    return 0;
}

static struct tally_metric_value compute(unsigned index, enum tally_side side)
{
    struct tally_core_row core = {.elapsed_tsc = 8000};

    return tally_metric_compute(metrics, index, events,
                                &(struct tally_reading){events->count, 1, 2, &core, rows}, side);
}

static void assert_typed(const char *name, const char *core_type, double guest, double host)
{
    for (enum tally_side side = TALLY_GUEST; side <= TALLY_HOST; side++) {
        struct tally_metric_value value = compute(find(name, core_type), side);

        assert_string_equal(value.known ? "" : value.note, "");
        assert_near(value.value, side == TALLY_GUEST ? guest : host);
    }
}

static void assert_metric(const char *name, double guest, double host)
{
    assert_typed(name, "", guest, host);
}

static void assert_has(const char *text, const char *words)
{
    if (!text || !strstr(text, words))
        fail_msg("'%s' lacks '%s'", text, words);
}

static void assert_unsupported(const char *name, const char *words)
{
    struct tally_metric_value value = compute(find(name, ""), TALLY_GUEST);

    assert_false(value.available || value.known);
    assert_has(value.note, words);
}

static bool bind_to_length(void *context, struct node *node)
{
    (void)context;
    *node = (struct node){.kind = NODE_NUMBER, .number = (double)strlen(node->name)};
    return true;
}

static void the_language_is_perfs(void **state)
{
    static const struct {
        const char *text;
        double value;
    } cases[] = {
        {"1 + 2 * 3", 7},
        {"8 - 2 - 1", 5},
        {"8 / 2 / 2", 2},
        {"-2 * -(1 + 2)", 6},
        {"7.9 % 4", 3},
        {"1e3 + .5 + 2.5e-1", 1000.75},
        {"min(1, 2) + max(10, 20)", 21},
        {"d_ratio(1, 4)", 0.25},
        {"d_ratio(1, 0)", 0},
        {"1 + 1 if 0 else 3 if 2 > 1 else 4", 3},
        {"1 > 0.5 & 2 < 1 | 3 > 2", 1},
        {"1 | 1 & 0", 1},
        {"1 ^ 2", 0},
        {"1 < 1 + 1", 1},
        {"0 & NaN", 0},
        {"a\\-b - c", 2},
        {"cpu@a\\,b\\=1@k", 11},
        {"msr@a\\,b=c@", 10},
        {"4k_walks + minimum + iffy", 19},
        {"#SMT_on+source_count(a)+has_event( a.b:k )", 12},
    };
    static const char *const malformed[] = {"",       "1 +",   "(1",     "1)", "1 2",
                                            "min(1)", "min 1", "1 if 2", "#",  "has_event(1 + 1)",
                                            "a\\",    "$"};
    char deep[1000] = "";

    (void)state;
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        struct formula *formula = formula_parse(cases[i].text);

        assert_true(formula && node_bind(formula->root, bind_to_length, NULL));
        assert_near(node_evaluate(formula->root, NULL), cases[i].value);
        free(formula);
    }
    for (size_t i = 0; i < ARRAY_SIZE(malformed); i++)
        assert_null(formula_parse(malformed[i]));
    assert_null(formula_parse(memset(deep, '(', sizeof(deep) - 1)));
    assert_has(tally_error(), "nested");
}

static void every_formula_of_every_table_parses(void **state)
{
    static char text[4 * MIB];
    unsigned parsed = 0;
    struct path folder;
    glob_t files;

    (void)state;
    assert_true(table_folder_find(&folder));
    assert_int_equal(glob(path_join(folder.chars, "../*/*/*.json").chars, 0, NULL, &files), 0);
    for (char **path = files.gl_pathv; *path; path++) {
        FILE *file = fopen(*path, "re");
        size_t size = fread(text, 1, sizeof(text), file), index;
        json_t *table, *row;

        fclose(file);
        if (!memmem(text, size, "MetricExpr", strlen("MetricExpr")))
            continue;
        assert_non_null(table = json_load_file(*path, 0, NULL));
        json_array_foreach (table, index, row) {
            const char *sources[] = {row_text(row, "MetricExpr"), row_text(row, "MetricThreshold")};

            for (size_t i = 0; i < ARRAY_SIZE(sources); i++) {
                struct formula *formula = formula_parse(sources[i] ?: "0");

                if (!formula)
                    fail_msg("%s: %s: %s", *path, sources[i], tally_error());
                parsed += !!sources[i];
                free(formula);
            }
        }
        json_decref(table);
    }
    globfree(&files);
    assert_true(parsed > 6000);
}

static void assert_level_1(const char *prefix, const char *core_type, const double guest[4],
                           const double host[4])
{
    static const char *const names[] = {"frontend_bound", "bad_speculation", "backend_bound",
                                        "retiring"};

    for (size_t i = 0; i < ARRAY_SIZE(names); i++) {
        struct text name = {0};

        text_add(&name, "%s%s", prefix, names[i]);
        assert_typed(name.chars, core_type, guest[i], host[i]);
        assert_int_equal(*tally_metric(metrics, find(name.chars, core_type))->unit, '%');
    }
}

#define SHARES(...) ((const double[]){__VA_ARGS__})

static void topdown_on_skylake_needs_no_count_of_the_sibling(void **state)
{
    (void)state;
    for (unsigned smt = 0; smt <= 1; smt++) {
        use_cpu("skl", smt);
        open_named("TopdownL1");
        /* With SMT, a thread that is never alone has half of the core's cycles. */
        count(0x003c, 1000 << smt, 100 << smt);
        if (smt) {
            count(0x023c, 0, 0);
            count(0x013c, 40, 4);
        }
        count(0x019c, 400, 200);  /* slots with no micro-op delivered */
        count(0x010e, 2200, 100); /* issued */
        count(0x02c2, 2000, 80);  /* retired */
        count(0x010d, 50, 5);     /* recovery cycles */
        assert_level_1("tma_", "", SHARES(10, 10, 30, 50), SHARES(50, 10, 20, 20));
        assert_int_equal(!!tally_metric(metrics, find("tma_bad_speculation", ""))->note, smt);
    }
}

static void count_slots(uint64_t dropped_code)
{
    count(0x01a4, 10000, 1000); /* all slots */
    count(0x019c, 2100, 420);   /* front-end bubbles */
    count(dropped_code, 100, 20);
    count(0x02a4, 3000, 100); /* back-end bound */
    count(0x02c2, 4000, 300); /* retiring */
}

/* (bubbles - dropped) / slots, what is left, back-end / slots and retiring / slots. */
static void topdown_from_ice_lake_on_uses_general_counters(void **state)
{
    static const char *const golden_coves[] = {"spr", "gnr"};

    (void)state;
    for (size_t i = 0; i < ARRAY_SIZE(golden_coves); i++) {
        use_cpu(golden_coves[i], true);
        open_named("TopdownL1");
        assert_int_equal(events->count, 5);
        assert_true(events->list[4].joins_group);
        count_slots(0x10ad);
        assert_level_1("tma_", "", SHARES(20, 10, 30, 40), SHARES(40, 20, 10, 30));
    }
    assert_true(compute(find("tma_backend_bound", ""), TALLY_GUEST).past_threshold);
    assert_false(compute(find("tma_backend_bound", ""), TALLY_HOST).past_threshold);

    /* Ice Lake adds five slots for each clear to the back end's. */
    use_cpu("icl", true);
    open_named("TopdownL1");
    count_slots(0x100d);
    count(0x0104010d, 100, 20);
    assert_level_1("tma_", "", SHARES(20, 5, 35, 40), SHARES(40, 10, 20, 30));
}

static void level_2_does_too(void **state)
{
    (void)state;
    use_cpu("spr", false);
    open_named("TopdownL2");
    count_slots(0x10ad);
    count(0x0600019c, 200, 20); /* cycles in which all six slots were bubbles */
    count(0x08a4, 700, 50);
    count(0x10a4, 2500, 40);
    count(0x01c2, 1000, 100);
    assert_metric("tma_fetch_latency", 11, 10);
    assert_metric("tma_fetch_bandwidth", 9, 30);
    assert_metric("tma_branch_mispredicts", 7, 5);
    assert_metric("tma_machine_clears", 3, 15);
    assert_metric("tma_memory_bound", 25, 4);
    assert_metric("tma_core_bound", 5, 6);
    assert_metric("tma_heavy_operations", 10, 10);
    assert_metric("tma_light_operations", 30, 20);
}

static void topdown_on_zen_4_and_5(void **state)
{
    static const struct {
        const char *name;
        uint64_t width;
    } zens[] = {{"zen4", 6}, {"zen5", 8}};

    (void)state;
    for (size_t i = 0; i < ARRAY_SIZE(zens); i++) {
        uint64_t width = zens[i].width;

        use_cpu(zens[i].name, true);
        open_named("TopdownL1");
        count(0x0076, 1000, 100);
        count(0x1000001a0, 200 * width, 40 * width);
        count(0x100001ea0, 250 * width, 10 * width);
        count(0x1000060a0, 50 * width, 0);
        count(0x07aa, 500 * width, 50 * width);
        count(0x00c1, 400 * width, 30 * width);
        assert_level_1("", "", SHARES(20, 10, 25, 40), SHARES(40, 20, 10, 30));
        assert_metric("smt_contention", 5, 0);
    }
}

static void each_type_of_core_has_its_own_metrics_and_rows(void **state)
{
    (void)state;
    use_cpu("alderlake", false);
    open_named("TopdownL1,IPC");
    count_slots(0x10ad);
    count_on(1, 0x003c, 200, 20); /* of five slots each */
    count_on(1, 0x0071, 100, 50);
    count_on(1, 0x0074, 200, 10);
    count_on(1, 0x00c2, 600, 20);
    assert_level_1("tma_", "P-core", SHARES(20, 10, 30, 40), SHARES(40, 20, 10, 30));
    assert_level_1("tma_", "E-core", SHARES(10, 10, 20, 60), SHARES(50, 20, 10, 20));
    count(0x003c, 300, 80);
    count(0x00c0, 900, 30);
    count_on(1, 0x00c0, 100, 20);
    assert_metric("IPC", 2, 0.5);
}

static void times_and_units_enter_the_value(void **state)
{
    (void)state;
    use_cpu("spr", false);
    open_named("cpu_operating_frequency,tma_info_system_cpus_utilized,tma_info_system_time");
    count(0x003c, 1500, 250);
    count(0x0300, 3000, 1000);
    assert_metric("cpu_operating_frequency", 1, 0.5); /* in GHz, of a TSC with 2 */
    assert_metric("tma_info_system_cpus_utilized", 0.5, 0.5);
    assert_near(compute(find("tma_info_system_time", ""), TALLY_GUEST).value * 1e6, 4);
}

static void nothing_is_invented(void **state)
{
    (void)state;
    use_cpu("skl", false);
    open_named("IPC,tma_info_system_dram_bw_use,tsx_transactional_cycles,TopdownL1");
    assert_unsupported("tma_info_system_dram_bw_use", "it needs UNC_");
    assert_unsupported("tsx_transactional_cycles", "cycles-t");
    count(0x00c0, 5, 5);
    assert_has(compute(0, TALLY_GUEST).note, "never had a counter");
    count(0x003c, 0, 10);
    assert_has(compute(0, TALLY_GUEST).note, "divides by zero");
    rows[0].host_tsc = rows[1].host_tsc = 0;
    assert_has(compute(0, TALLY_HOST).note, "did not run");

    cpu.physical_cores = 0;
    open_named("TopdownL1");
    assert_unsupported("tma_retiring", "does not say");
    use_cpu("zen2", false);
    open_named("TopdownL1");
    assert_unsupported("TopdownL1", "no such metrics");
    assert_null(tally_metrics_events(metrics));
}

static void what_does_not_fit_is_left_out(void **state)
{
    (void)state;
    use_cpu("gnr", false);
    for (unsigned gated = 0; gated <= 1; gated++) {
        const struct tally_metric *metric;
        unsigned available = 0, crowded = 0;

        open_with((struct tally_metric_options){.names = "all", .gated = gated});
        assert_in_range(events->count, 60 >> gated, 64 >> gated);
        for (unsigned i = 0; (metric = tally_metric(metrics, i)); i++) {
            available += metric->available;
            crowded += !metric->available && strstr(metric->note, "do not fit");
        }
        assert_true(available > 10 && crowded > 10);
    }
}

static void assert_events(struct tally_metric_options options, const char *list)
{
    open_with(options);
    assert_string_equal(tally_metrics_events(metrics), list);
}

static void events_are_shared_and_grouped(void **state)
{
    (void)state;
    use_cpu("hsw", false);
    assert_events((struct tally_metric_options){.names = " ipc , CPI,IPC"},
                  "{instructions,cycles}:W");
    assert_null(tally_metric(metrics, 2));
    assert_events((struct tally_metric_options){.names = "IPC", .events = "cycles,loads"},
                  "cycles,loads,instructions");
    assert_events((struct tally_metric_options){.names = "IPC", .no_group = true},
                  "instructions,cycles");
    assert_events((struct tally_metric_options){.names = "IPC,CPI", .no_merge = true},
                  "{instructions,cycles}:W,{instructions,cycles}:W");
    assert_events((struct tally_metric_options){.names = "IPC:uG"},
                  "{instructions:uG,cycles:uG}:W");
    assert_false(tally_metric(metrics, 0)->host);
}

static void a_typo_is_an_error(void **state)
{
    static const char *const cases[][2] = {{"tma_retirng", "did you mean tma_retiring"},
                                           {"IPC,TopdwnL1", "did you mean TopdownL1"},
                                           {"zzzzzzzzzzzzzzzzzzzz", "those of haswell"},
                                           {"IPC,", "empty name"},
                                           {"IPC:x", "its modifiers"}};

    (void)state;
    use_cpu("hsw", false);
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        assert_false(try_open((struct tally_metric_options){.names = cases[i][0]}));
        assert_int_equal(tally_status(), TALLY_BAD_INPUT);
        assert_has(tally_error(), cases[i][1]);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_language_is_perfs),
        cmocka_unit_test(every_formula_of_every_table_parses),
        cmocka_unit_test(topdown_on_skylake_needs_no_count_of_the_sibling),
        cmocka_unit_test(topdown_from_ice_lake_on_uses_general_counters),
        cmocka_unit_test(level_2_does_too),
        cmocka_unit_test(topdown_on_zen_4_and_5),
        cmocka_unit_test(each_type_of_core_has_its_own_metrics_and_rows),
        cmocka_unit_test(times_and_units_enter_the_value),
        cmocka_unit_test(nothing_is_invented),
        cmocka_unit_test(what_does_not_fit_is_left_out),
        cmocka_unit_test(events_are_shared_and_grouped),
        cmocka_unit_test(a_typo_is_an_error),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
