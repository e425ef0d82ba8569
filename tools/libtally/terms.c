#include "terms.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "errors.h"
#include "nearest.h"

enum effect {
    FIELD_OF_ANY,
    FIELD_OF_INTEL,
    EXTRA,
    LABEL,
    PERIOD,
    FREQUENCY,
    NOTHING, /* it says what the kernel puts in a sample, or passes to a child */
    IGNORED, /* the event is counted without it, and has a note unless it is 0 or "no" */
    ABSENT,  /* the event cannot be counted, with the same exceptions */
};

/* The fields are those of IA32_PERFEVTSELx and PerfEvtSeln, with the names of Linux's sysfs. */
static const struct term {
    const char *name;
    enum effect effect;
    uint64_t mask; /* a field's, or an extra register's */
    const char *reason;
} known[] = {
    {"event", FIELD_OF_ANY, .mask = BITS(7, 0)},
    {"umask", FIELD_OF_ANY, .mask = BITS(15, 8)},
    {"edge", FIELD_OF_ANY, .mask = BIT(18)},
    {"inv", FIELD_OF_ANY, .mask = BIT(23)},
    {"cmask", FIELD_OF_ANY, .mask = BITS(31, 24)},
    {"config", FIELD_OF_ANY, .mask = UINT64_MAX},
    {"pc", FIELD_OF_INTEL, .mask = BIT(19)},
    {"any", FIELD_OF_INTEL, .mask = BIT(21)},
    {"in_tx", FIELD_OF_INTEL, .mask = BIT(32)},
    {"in_tx_cp", FIELD_OF_INTEL, .mask = BIT(33)},
    {"eq", FIELD_OF_INTEL, .mask = BIT(36)},
    {"config1", EXTRA, .mask = UINT64_MAX},
    {"offcore_rsp", EXTRA, .mask = UINT64_MAX},
    {"snoop_rsp", EXTRA, .mask = UINT64_MAX},
    {"ldlat", EXTRA, .mask = BITS(15, 0)},
    {"frontend", EXTRA, .mask = BITS(23, 0)},
    {"name", .effect = LABEL},
    {"period", PERIOD, .mask = UINT64_MAX},
    {"freq", FREQUENCY, .mask = UINT64_MAX},
    {"config2", ABSENT, .reason = "no event of the cores uses config2"},
    {"config3", ABSENT, .reason = "no event of the cores uses config3"},
    {"aux-output", ABSENT, .reason = "Tallyvisor does not use processor tracing"},
    {"aux-sample-size", ABSENT, .reason = "Tallyvisor does not use processor tracing"},
    {"percore", IGNORED,
     .reason = "without percore: a core's threads are never added up by themselves"},
    {"branch_type", IGNORED, .reason = "without branch_type: Tallyvisor keeps no branch records"},
    {"overwrite", IGNORED, .reason = "without overwrite: a recording keeps every sample"},
    {"call-graph", IGNORED, .reason = "without call-graph: -g takes call chains, for all events"},
    {"stack-size", .effect = NOTHING},
    {"max-stack", .effect = NOTHING},
    {"nr", .effect = NOTHING},
    {"time", .effect = NOTHING},
    {"inherit", .effect = NOTHING},
    {"no-inherit", .effect = NOTHING},
    {"no-overwrite", .effect = NOTHING},
    {"metric-id", .effect = NOTHING},
};

void terms_offer(struct nearest *nearest)
{
    for (size_t i = 0; i < ARRAY_SIZE(known); i++)
        nearest_offer(nearest, known[i].name);
}

/* Spreads a value over a mask's bits, from the lowest. False if it is too large. */
static bool deposit(uint64_t value, uint64_t mask, uint64_t *bits)
{
    *bits = 0;
    for_each_bit (bit, mask) {
        *bits |= (value & 1) << bit;
        value >>= 1;
    }
    return !value;
}

/* As in perf, a number is decimal unless it begins with 0x, and a term without one means 1. */
static bool read_number(const char *name, const char *value, uint64_t mask, uint64_t *bits)
{
    char *end;
    uint64_t number;

    errno = 0;
    number = strtoull(value, &end, strncasecmp(value, "0x", 2) == 0 ? 16 : 10);
    if (!isdigit((unsigned char)*value) || *end)
        return tally_fail(TALLY_ERROR_INVALID, "%s= needs a number, such as 60 or 0x3c", name);
    return (!errno && deposit(number, mask, bits)) ||
           tally_fail(TALLY_ERROR_INVALID, "%s= has only %u bit%s", name, count_bits(mask),
                      plural(count_bits(mask)));
}

static uint64_t mask_of(const struct term *term, enum cpu_vendor vendor)
{
    /* AMD's events have twelve bits, and Intel's newest umasks sixteen. */
    if (vendor != VENDOR_INTEL && strcmp(term->name, "event") == 0)
        return term->mask | BITS(35, 32);
    if (vendor == VENDOR_INTEL && strcmp(term->name, "umask") == 0)
        return term->mask | BITS(47, 40);
    return term->mask;
}

static bool take_known(struct terms *terms, const struct term *term, const char *value,
                       enum cpu_vendor vendor)
{
    uint64_t mask = mask_of(term, vendor), bits = 0;

    if (mask && !read_number(term->name, value ?: "1", mask, &bits))
        return false;
    if (term->effect == FIELD_OF_INTEL && vendor != VENDOR_INTEL) {
        terms->absence = bits ? "one of its terms exists only on Intel's CPUs" : terms->absence;
    } else if (term->effect <= FIELD_OF_INTEL) {
        terms->mask |= mask;
        terms->bits |= bits;
    } else if (term->effect == EXTRA) {
        terms->extra |= bits;
    } else if (term->effect == PERIOD || term->effect == FREQUENCY) {
        terms->period = term->effect == PERIOD ? bits : 0;
        terms->frequency = term->effect == FREQUENCY ? bits : 0;
    } else if (term->effect == LABEL) {
        text_fail(&terms->label, "%s", value ?: "");
        return terms->label.length || tally_fail(TALLY_ERROR_INVALID, "name= needs a name");
    } else if (term->reason && (!value || (strcmp(value, "0") != 0 && strcmp(value, "no") != 0))) {
        *(term->effect == ABSENT ? &terms->absence : &terms->note) = term->reason;
    }
    return true;
}

static bool take_term(struct terms *terms, const char *name, const char *value,
                      enum cpu_vendor vendor)
{
    struct nearest nearest = {.word = name};

    /* perf also takes an event's name as event=NAME. */
    if (strcasecmp(name, "event") == 0 && value && isalpha((unsigned char)*value) &&
        value[strspn(value, "0123456789abcdefABCDEF")]) {
        name = value;
        value = NULL;
    }
    for (const struct term *term = known; term < known + ARRAY_SIZE(known); term++)
        if (strcasecmp(term->name, name) == 0)
            return take_known(terms, term, value, vendor);
    if (!*name)
        return tally_fail(TALLY_ERROR_INVALID, "it has an empty term");
    if (!value && !terms->event.length) {
        text_add(&terms->event, "%s", name);
        return true;
    }
    terms_offer(&nearest);
    if (nearest.count)
        return tally_fail(TALLY_ERROR_NOT_FOUND, "unknown term '%s'; did you mean %s?", name,
                          nearest_names(&nearest).chars);
    return tally_fail(TALLY_ERROR_NOT_FOUND,
                      "unknown term '%s'; the usual ones are event, umask, edge, inv, cmask, "
                      "config, config1, name, period, freq, and one event's name",
                      name);
}

/* Takes a name or a value, without its quotes and the spaces outside them. */
static struct text take_part(const char **at, const char *ends)
{
    struct text part = {0};
    bool is_quoted = false;

    for (; **at && (is_quoted || !strchr(ends, **at)); ++*at) {
        if (**at == '\'')
            is_quoted = !is_quoted;
        else if (is_quoted || **at != ' ' || (part.length && !strchr("=, ", (*at)[1])))
            text_add(&part, "%c", **at);
    }
    return part;
}

bool terms_parse(struct terms *terms, const char *text, enum cpu_vendor vendor)
{
    if (!*text)
        return true;
    do {
        struct text name = take_part(&text, "=,"), value = {0};
        bool has_value = *text == '=';

        if (has_value) {
            text++;
            value = take_part(&text, ",");
        }
        if (!take_term(terms, name.chars, has_value ? value.chars : NULL, vendor))
            return false;
    } while (*text++);
    return true;
}
