#include <stdlib.h>
#include <string.h>

#include "compare.h"

#define LEAST_CONFIDENCE 50
#define MOST_CONFIDENCE  99.99

enum compare_option {
    FAIL_ABOVE,
    CONFIDENCE,
    MARKDOWN
};

static const struct option_spec specs[] = {
    [FAIL_ABOVE] = {"fail-above", "LIMITS",
                    "end with status 4 on a rise above, say, instructions=1%; " MAY_BE_REPEATED},
    [CONFIDENCE] = {"confidence", "PERCENT", "the confidence of the intervals (default 95)"},
    [MARKDOWN] = {"markdown", NULL, "write the comparison as Markdown"},
};

static bool take(void *settings, unsigned index, const char *value, struct text *cause)
{
    struct compare_options *options = settings;
    char *end;

    options->given = specs[index].name;
    if (index == FAIL_ABOVE)
        return gates_parse(&options->gates, value, cause);
    if (index == MARKDOWN) {
        options->format = COMPARE_MARKDOWN;
        return true;
    }
    options->confidence = strtod(value, &end);
    return ((!*end || strcmp(end, "%") == 0) && options->confidence >= LEAST_CONFIDENCE &&
            options->confidence <= MOST_CONFIDENCE) ||
           text_fail(cause, "expected a percentage from " G_STRINGIFY(
                                LEAST_CONFIDENCE) " to " G_STRINGIFY(MOST_CONFIDENCE));
}

struct option_group compare_option_group(struct compare_options *options)
{
    return (struct option_group){"Comparison", specs, ARRAY_SIZE(specs), take, options};
}
