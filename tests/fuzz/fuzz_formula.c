/* Links: tools/libtally/formula.c tools/libtally/formula_parse.c tools/libtally/errors.c -lm */
/* Any text is a formula or an error, and working out its constants early changes no result. */
#include "fuzz.h"

#include <math.h>
#include <stdlib.h>

#include "libtally/formula.h"

static const double values[] = {0, 1, -2.5, 1e300};

void fuzz_make_seeds(void)
{
    static const char *const seeds[] = {
        "max(1 - (a + bb), 0) if #smt_on else d_ratio(cpu@x\\,cmask\\=1@k, 2e3)",
        "has_event(a\\-b) & 1 < -source_count(abc) % 7 | strcmp_cpuid_str(x) ^ NaN"};

    for (size_t i = 0; i < ARRAY_SIZE(seeds); i++)
        seed_add(seeds[i], strlen(seeds[i]));
}

static bool bind(void *kind, struct node *node)
{
    unsigned input = strlen(node->name) % ARRAY_SIZE(values);

    *node = (struct node){*(enum node_kind *)kind, .input = input, .number = values[input]};
    return true;
}

void fuzz_one(struct wire_reader *input)
{
    struct blob bytes = wire_get_rest(input);
    char *text = strndup(bytes.size ? (const char *)bytes.data : "", bytes.size);
    enum node_kind kinds[] = {NODE_NUMBER, NODE_INPUT};
    double results[ARRAY_SIZE(kinds)];

    for (size_t i = 0; i < ARRAY_SIZE(kinds); i++) {
        struct formula *formula = formula_parse(text);

        results[i] = formula && node_bind(formula->root, bind, &kinds[i])
                         ? node_evaluate(formula->root, values)
                         : NAN;
        free(formula);
    }
    assert_true(results[0] == results[1] || (isnan(results[0]) && isnan(results[1])));
    free(text);
}
