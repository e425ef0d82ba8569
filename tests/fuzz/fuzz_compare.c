/* Links: -Itools -Itools/tally tools/tally/compare/change.c tools/tally/compare/comparison.c
 * tools/tally/compare/event_name.c tools/tally/compare/gates.c tools/tally/compare/measurement.c
 * tools/tally/compare/metric_rows.c tools/tally/compare/print.c tools/tally/compare/read.c
 * tools/tally/compare/warnings.c tools/tally/format/cell.c tools/tally/format/sheet.c
 * tools/libtally/reading.c tools/libtally/errors.c core/lib/utf8.c -lglib-2.0 -lgsl -lgslcblas
 * -ljansson -lm */
/* `tally compare` refuses a file with a cause, or prints of it what a terminal shows as it is. */
#include "fuzz.h"

#include "compare/compare.h"

DO_NOTHING("say, need_memory");

const char *tally_event_usual_name(const char *name)
{
    return name;
}

#define ROW(run, side, value, more)                                                                \
    "{\"run\": " #run ", \"vm\": \"a\", \"vcpu\": 0, \"side\": \"" side                            \
    "\", \"event\": \"cycles:u\", \"value\": " #value ", \"ns\": " #value                          \
    ", \"exits\": 3, \"cpu\": \"x\"" more "}\n"

#define METRIC(run, value, more)                                                                   \
    "{\"run\": " #run                                                                              \
    ", \"side\": \"GUEST\", \"metric\": \"CPI:u\", \"metric_value\": " #value more "}\n"

/* The first line is a list of limits. */
void fuzz_make_seeds(void)
{
    static const char *const seeds[] = {
        "cycles:u=1%\n" ROW(1, "GUEST", 10, "") ROW(2, "GUEST", 20, "") ROW(3, "GUEST", 11, "")
            ROW(4, "GUEST", 22, ", \"error_bound\": 1, \"coverage\": 0.5"),
        "cpi:u=1%\n" METRIC(1, 0.5, ", \"vm\": \"a\"") METRIC(2, 2, ", \"core\": 1")
            METRIC(4, -1, ", \"core_type\": \"P\""),
        "exits,cpu/a=1,b/H=2%\n" ROW(1, "HOST", 5, ", \"reason\": \"IO\", \"interval\": 1.5")
            ROW(2, "HOST", null, ", \"note\": \"`|\"") ROW(2, "SELF", 0, ", \"comm\": \"sh\""),
    };

    for (size_t i = 0; i < ARRAY_SIZE(seeds); i++)
        seed_add(seeds[i], strlen(seeds[i]));
}

/* Names are printed as they were written, so a "nan" of the input may show. */
static void check_output(const struct measurement sides[2], const struct compare_options *options,
                         bool input_has_nan)
{
    char *text;
    size_t size;
    FILE *out = open_memstream(&text, &size);

    compare(sides, options, out);
    fclose(out);
    assert_true(size && g_utf8_validate(text, (gssize)size, NULL));
    for (size_t i = 0; i < size; i++)
        assert_true(text[i] == '\n' || !g_ascii_iscntrl(text[i]));
    assert_true(input_has_nan || (!strstr(text, "+nan%") && !strstr(text, "-nan%")));
    free(text);
}

void fuzz_one(struct wire_reader *input)
{
    struct blob file = wire_get_rest(input);
    g_autofree char *limits = g_strndup(file.size ? (const char *)file.data : "", file.size);
    struct measurement sides[2] = {{.title = "a"}, {.title = limits}};
    struct compare_options options = {0};
    struct text cause = {0};
    bool is_sound = true;

    limits[strcspn(limits, "\n")] = '\0';
    if (!gates_parse(&options.gates, limits, &cause))
        g_array_set_size(options.gates, 0);
    for (unsigned i = 0; i < 2; i++)
        is_sound &= measurement_read(&sides[i], file.size ? (const char *)file.data : "", file.size,
                                     (struct row_choice){.turn = i, .turns = 2}, &cause);
    assert_true(is_sound || cause.length);
    for (; is_sound && options.format <= COMPARE_JSON; options.format++)
        check_output(sides, &options, memmem(file.data, file.size, "nan%", strlen("nan%")));
    measurement_release(&sides[0]);
    measurement_release(&sides[1]);
    g_array_unref(options.gates);
}
