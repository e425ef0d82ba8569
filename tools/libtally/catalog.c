#include "catalog.h"

#include <ctype.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "errors.h"
#include "nearest.h"

#define SELECT_EVENT        BITS(7, 0)
#define SELECT_UMASK        BITS(15, 8)
#define SELECT_EDGE         BIT(18)
#define SELECT_PIN_CONTROL  BIT(19) /* which changes no count */
#define SELECT_ANY_THREAD   BIT(21)
#define SELECT_INVERT       BIT(23)
#define SELECT_THRESHOLD    BITS(31, 24)
#define SELECT_TRANSACTIONS BITS(33, 32)
#define SELECT_AMD_EVENT    BITS(35, 32)

/* What libpfm4 gives for the events of Intel's first two fixed counters. */
#define PSEUDO_INSTRUCTIONS 0x0100
#define PSEUDO_CYCLES       0x0200

#define MAX_REGISTERS 8

/* Only its environment can make libpfm4 encode for CPUs other than the one that it runs on. */
static void start_libpfm(void)
{
    setenv("LIBPFM_ENCODE_INACTIVE", "1", true);
    pfm_initialize();
    unsetenv("LIBPFM_ENCODE_INACTIVE");
}

/* The library that is loaded may have more tables than the header that we were built with. */
bool catalog_next_table(pfm_pmu_info_t *table)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, start_libpfm);
    for (unsigned pmu = table->pmu + 1; pmu < 2 * PFM_PMU_MAX; pmu++) {
        *table = (pfm_pmu_info_t){.size = sizeof(*table)};
        if (pfm_get_pmu_info(pmu, table) == PFM_SUCCESS && table->type == PFM_PMU_TYPE_CORE)
            return true;
    }
    return false;
}

static int first_event(const char *name)
{
    pfm_pmu_info_t table = {0};

    while (name && catalog_next_table(&table))
        if (strcmp(table.name, name) == 0)
            return table.first_event;
    return -1;
}

bool catalog_next_event(const char *table, pfm_event_info_t *event)
{
    int index = event->name ? pfm_get_event_next(event->idx) : first_event(table);

    *event = (pfm_event_info_t){.size = sizeof(*event)};
    return index >= 0 && pfm_get_event_info(index, PFM_OS_NONE, event) == PFM_SUCCESS;
}

bool catalog_next_attribute(const pfm_event_info_t *event, pfm_event_attr_info_t *attribute)
{
    int index = attribute->name ? attribute->idx + 1 : 0;

    *attribute = (pfm_event_attr_info_t){.size = sizeof(*attribute)};
    return index < event->nattrs &&
           pfm_get_event_attr_info(event->idx, index, PFM_OS_NONE, attribute) == PFM_SUCCESS;
}

bool catalog_find(const char *table, const char *name, pfm_event_info_t *event)
{
    *event = (pfm_event_info_t){0};
    while (catalog_next_event(table, event))
        if (strcasecmp(event->name, name) == 0)
            return true;
    return false;
}

/* Lists the umasks or the modifiers. Returns how many there are, without aliases. */
static unsigned list_attributes(const pfm_event_info_t *event, bool umasks,
                                char names[static PATH_MAX])
{
    pfm_event_attr_info_t attribute = {0};
    unsigned count = 0;

    *names = '\0';
    while (catalog_next_attribute(event, &attribute)) {
        size_t length = strlen(names);

        if ((attribute.type == PFM_ATTR_UMASK) != umasks)
            continue;
        snprintf(names + length, PATH_MAX - length, "%s%s%s", length ? ", " : "", attribute.name,
                 attribute.type == PFM_ATTR_MOD_INTEGER ? "=N" : "");
        count += !attribute.equiv;
    }
    return count;
}

static bool check_attribute(const pfm_event_info_t *event, const char *word, bool *has_umask)
{
    pfm_event_attr_info_t attribute = {0};
    struct nearest nearest = {.word = word};
    char umasks[PATH_MAX], modifiers[PATH_MAX];

    while (catalog_next_attribute(event, &attribute)) {
        if (strcasecmp(attribute.name, word) == 0) {
            *has_umask |= attribute.type == PFM_ATTR_UMASK;
            return true;
        }
        if (attribute.type == PFM_ATTR_UMASK)
            nearest_offer(&nearest, attribute.name);
    }
    if (isdigit((unsigned char)word[0]) && tolower((unsigned char)word[1]) == 'x') {
        *has_umask = true;
        return true;
    }
    if (nearest.count)
        return tally_fail(TALLY_ERROR_NOT_FOUND, "unknown umask '%s'; did you mean %s?", word,
                          nearest_names(&nearest).chars);
    list_attributes(event, true, umasks);
    list_attributes(event, false, modifiers);
    return tally_fail(TALLY_ERROR_NOT_FOUND,
                      "unknown umask or modifier '%s'; it takes %s%sG, H, %s", word, umasks,
                      *umasks ? ", " : "", modifiers);
}

bool catalog_needs_umask(const pfm_event_info_t *event)
{
    char umasks[PATH_MAX];

    return !event->equiv && list_attributes(event, true, umasks) > 1;
}

static bool check_attributes(const pfm_event_info_t *event, const char *attributes)
{
    bool has_umask = false;
    char umasks[PATH_MAX];

    for (const char *at = attributes; *at; at += 1 + strcspn(at + 1, ":")) {
        struct text word = {0};

        text_add(&word, "%.*s", (int)strcspn(at + 1, ":="), at + 1);
        if (!check_attribute(event, word.chars, &has_umask))
            return false;
    }
    if (has_umask || !catalog_needs_umask(event))
        return true;
    list_attributes(event, true, umasks);
    return tally_fail(TALLY_ERROR_INVALID, "it needs a umask, as in %s:%.*s; the choices are %s",
                      event->name, (int)strcspn(umasks, ","), umasks, umasks);
}

bool catalog_has_attribute(const pfm_event_info_t *event, const char *word)
{
    pfm_event_attr_info_t attribute = {0};

    while (catalog_next_attribute(event, &attribute))
        if (strcasecmp(attribute.name, word) == 0)
            return true;
    return false;
}

static const char *check_extra(const struct cpu_model *model, const struct encoding *encoding)
{
    uint16_t msr = event_extra_msr(model, encoding->code);

    if (!msr)
        return encoding->extra ? "it has no extra register that Tallyvisor knows" : NULL;
    if (event_check_extra_msr(model, msr))
        return event_check_extra_msr(model, msr);
    return encoding->extra ? NULL
                           : "it needs a value for its extra register, as in "
                             "cpu/CODE,config1=VALUE/";
}

bool catalog_check(const struct cpu_model *model, struct encoding *encoding)
{
    bool is_intel = model->vendor == VENDOR_INTEL;
    uint64_t allowed = SELECT_EVENT | SELECT_UMASK | SELECT_EDGE | SELECT_INVERT |
                       SELECT_THRESHOLD | (is_intel ? 0 : SELECT_AMD_EVENT);
    uint64_t code = encoding->code &=
        ~(EVTSEL_LEVELS | EVTSEL_INT | EVTSEL_EN | SELECT_PIN_CONTROL);
    const char *error = check_extra(model, encoding);

    if (is_intel && code & SELECT_ANY_THREAD)
        error = "it would count the sibling thread's events too";
    else if (is_intel && code & SELECT_TRANSACTIONS)
        error = "it counts by transactions, and guests have no TSX";
    else if (code & ~allowed)
        return tally_fail(TALLY_ERROR_UNSUPPORTED, "the selector bits %#lx are not supported",
                          code & ~allowed);
    else if (is_intel && !(code & SELECT_EVENT) && code != CODE_INTEL_REF_CYCLES)
        error = "no general counter can count event 0";
    return !error || tally_fail(TALLY_ERROR_UNSUPPORTED, "%s", error);
}

bool catalog_take_named(const struct named_event *event, const struct cpu_model *model,
                        struct encoding *encoding)
{
    if (event->uncore)
        return tally_fail(TALLY_ERROR_UNSUPPORTED, NO_UNCORE);
    encoding->code = event->code;
    encoding->extra = event->extra_value;
    encoding->counters = (uint8_t)event->counters;
    if (event->counters && !encoding->counters)
        return tally_fail(TALLY_ERROR_UNSUPPORTED, "Tallyvisor uses only the first eight counters");
    return catalog_check(model, encoding);
}

/* Other events have these codes too, by mistake, so the name must agree. */
static uint64_t replace_pseudo_code(const char *name, uint64_t code)
{
    uint64_t event = code & (SELECT_EVENT | SELECT_UMASK);

    if (event == PSEUDO_INSTRUCTIONS && strcmp(name, "INST_RETIRED") == 0)
        return code - event + CODE_INSTRUCTIONS;
    if (event == PSEUDO_CYCLES && strcmp(name, "CPU_CLK_UNHALTED") == 0)
        return code - event + CODE_INTEL_CYCLES;
    return code;
}

bool catalog_encode(const pfm_event_info_t *event, const char *attributes,
                    const struct cpu_model *model, struct encoding *encoding)
{
    uint64_t codes[MAX_REGISTERS];
    pfm_pmu_encode_arg_t encoded = {
        .codes = codes, .size = sizeof(encoded), .count = MAX_REGISTERS};
    pfm_pmu_info_t table = {.size = sizeof(table)};
    char spelling[2 * TEXT_CAPACITY];
    pfm_err_t error;

    if (!check_attributes(event, attributes))
        return false;
    pfm_get_pmu_info(event->pmu, &table);
    snprintf(spelling, sizeof(spelling), "%s::%s%s", table.name, event->name, attributes);
    error = pfm_get_os_event_encoding(spelling, PFM_PLM0 | PFM_PLM3, PFM_OS_NONE, &encoded);
    if (error != PFM_SUCCESS)
        return tally_fail(TALLY_ERROR_INVALID, "%s", pfm_strerror(error));
    encoding->code =
        model->vendor == VENDOR_INTEL ? replace_pseudo_code(event->name, codes[0]) : codes[0];
    encoding->extra = encoded.count > 1 ? codes[1] : 0;
    return catalog_check(model, encoding);
}
