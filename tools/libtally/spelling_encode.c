/* What a spelling means on one kind of core: a generic name, a code, libpfm4's name or perf's. */
#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "catalog.h"
#include "errors.h"
#include "foreign.h"
#include "generic.h"
#include "spelling.h"

#define MAX_RAW_DIGITS 16

static bool read_raw(const char *name, uint64_t *code)
{
    const char *digits = name + (strncasecmp(name, "r0x", 3) == 0 ? 3 : 1);
    size_t count = tolower((unsigned char)*name) == 'r' ? strlen(digits) : 0;

    if (!count || count > MAX_RAW_DIGITS || strspn(digits, "0123456789abcdefABCDEF") != count)
        return false;
    *code = strtoull(digits, NULL, 16);
    return true;
}

/* As perf's tables have it, with dots. */
static struct text whole_name(const struct spelling *spelling)
{
    struct text name = spelling->name;

    for (const char *at = spelling->attributes.chars; *at; at++)
        text_add(&name, "%c", *at == ':' ? '.' : *at);
    return name;
}

static bool unknown_event_error(const struct spelling *spelling, const struct cpu_model *model,
                                const char *table)
{
    struct text whole = whole_name(spelling);
    struct nearest nearest = {.word = spelling->name.chars}, of_perf = {.word = whole.chars};
    pfm_event_info_t event = {0};

    for (const struct generic *generic = generics; generic->name; generic++) {
        nearest_offer(&nearest, generic->name);
        if (generic->alias)
            nearest_offer(&nearest, generic->alias);
    }
    while (catalog_next_event(table, &event))
        nearest_offer(&nearest, event.name);
    if (spelling->names_pmu) {
        terms_offer(&nearest);
    } else if (strchr(spelling->text, '/')) {
        nearest_offer(&nearest, "cpu");
        nearest_offer(&nearest, "cpu_core");
        nearest_offer(&nearest, "cpu_atom");
    }
    perf_events_offer(model, &of_perf);
    if (of_perf.count && (!nearest.count || of_perf.best[0].distance < nearest.best[0].distance))
        nearest = of_perf;
    if (nearest.count)
        return tally_fail(TALLY_ERROR_NOT_FOUND, "unknown event; did you mean %s?",
                          nearest_names(&nearest).chars);
    return tally_fail(
        TALLY_ERROR_NOT_FOUND, "unknown event; 'tally list' shows those of %s.%s",
        table ?: "this CPU",
        table ? "" : " libpfm4 has no table for this CPU, but a relative's TABLE::NAME works");
}

/* Another CPU's code could count anything, so its table serves only a CPU that has none. */
static bool choose_table(const struct spelling *spelling, const struct cpu_model *model,
                         const char **table)
{
    const char *own = cpu_table(model);
    struct cpu_model named;

    *table = own;
    if (!spelling->table.length)
        return true;
    if (!cpu_model_of_table(spelling->table.chars, &named))
        return false;
    *table = cpu_table(&named);
    if ((own && strcmp(own, *table) == 0) ||
        (cpu_may_borrow_table(model) && named.vendor == model->vendor))
        return true;
    return tally_fail(TALLY_ERROR_INVALID, "the target's CPU is %s, not %s",
                      own ? own : "another vendor's", *table);
}

/* Only perf's tables say which counters an event can use, so its own spellings try them first. */
static bool prefers_perf(const struct spelling *spelling)
{
    return !spelling->table.length && (spelling->names_pmu || strchr(spelling->text, '.')) &&
           perf_events_at_hand();
}

/* Otherwise they come last, since they may have to be fetched. */
static bool encode_named(const struct spelling *spelling, const struct cpu_model *model,
                         struct encoding *encoding)
{
    const struct named_event *named = NULL;
    const char *table, *foreign = foreign_event(spelling->text);
    struct text tables_error = {0};
    pfm_event_info_t event;
    struct error first;
    bool is_known;

    if (!choose_table(spelling, model, &table))
        return false;
    if (prefers_perf(spelling) && perf_events_find(model, whole_name(spelling).chars, &named) &&
        named)
        return catalog_take_named(named, model, encoding);
    is_known = catalog_find(table, spelling->name.chars, &event);
    if (is_known && catalog_encode(&event, spelling->attributes.chars, model, encoding))
        return true;
    if (!is_known && foreign)
        return tally_fail(TALLY_ERROR_UNSUPPORTED, "%s", foreign);
    first = error_save();
    if (!spelling->table.length && !perf_events_find(model, whole_name(spelling).chars, &named))
        text_add(&tables_error, "%s", tally_error());
    if (named)
        return catalog_take_named(named, model, encoding);
    if (is_known)
        error_restore(&first);
    else
        unknown_event_error(spelling, model, table);
    if (tables_error.length && tally_error_code() != TALLY_ERROR_UNSUPPORTED)
        tally_fail(tally_error_code(), "%s (perf's names were not tried: %s)", tally_error(),
                   tables_error.chars);
    return false;
}

/* libpfm4's DTLB_LOAD_MISSES and ITLB are spelt as generic events are. It wins where it can serve.
 */
static const struct generic *find_generic(const struct spelling *spelling,
                                          const struct cpu_model *model)
{
    const struct generic *generic = generic_find(spelling->name.chars);
    pfm_event_info_t event;

    if (!generic || spelling->table.length)
        return NULL;
    if (catalog_find(cpu_table(model), spelling->name.chars, &event))
        return spelling->attributes.length || !catalog_needs_umask(&event) ? NULL : generic;
    /* So is perf's l1d.replacement, on a CPU that libpfm4 does not know. */
    return strchr(spelling->text, '.') && spelling->attributes.length ? NULL : generic;
}

static bool encode_base(const struct spelling *spelling, const struct cpu_kind *kind,
                        struct encoding *encoding, const struct generic *generic)
{
    bool is_code = spelling->names_pmu && !spelling->name.length;

    if (!generic && !is_code &&
        (spelling->table.length || !read_raw(spelling->name.chars, &encoding->code)))
        return encode_named(spelling, &kind->model, encoding);
    if (spelling->attributes.length)
        return tally_fail(
            TALLY_ERROR_INVALID,
            "unknown modifier '%s'; it takes u, k, G, H, h, I, p, P, S, D, W, e and b",
            spelling->attributes.chars + 1);
    if (!generic)
        return true;
    *encoding = generic_encode(generic, kind);
    return encoding->available || tally_fail(TALLY_ERROR_UNSUPPORTED, "%s", encoding->note.chars);
}

/* A term replaces the field that the event's name gave. */
static bool apply_terms(const struct terms *terms, const struct cpu_model *model,
                        struct encoding *encoding, const struct generic **generic)
{
    if (*generic && (*generic)->source != TALLY_FROM_COUNTER)
        return !(terms->mask | terms->extra) ||
               tally_fail(TALLY_ERROR_INVALID, "a time has no selector for its terms to change");
    if (terms->mask | terms->extra)
        *generic = NULL;
    encoding->code = (encoding->code & ~terms->mask) | terms->bits;
    encoding->extra = terms->extra ?: encoding->extra;
    return catalog_check(model, encoding);
}

bool spelling_encode(const struct spelling *spelling, const struct cpu_kind *kind,
                     struct encoding *encoding, const struct generic **generic)
{
    /* Another PMU's names are its own, but a mistake beside a term that we lack is still one. */
    bool is_foreign = spelling->absence && !spelling->names_pmu && strchr(spelling->text, '/');
    bool worked;

    *encoding = (struct encoding){0};
    *generic = is_foreign ? NULL : find_generic(spelling, &kind->model);
    worked = is_foreign || (encode_base(spelling, kind, encoding, *generic) &&
                            apply_terms(&spelling->terms, &kind->model, encoding, generic));
    if (!worked && tally_error_code() != TALLY_ERROR_UNSUPPORTED)
        return false;
    encoding->available = worked && !spelling->absence;
    if (!encoding->available)
        text_fail(&encoding->note, "%s", spelling->absence ?: tally_error());
    return true;
}
