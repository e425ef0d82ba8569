/* tally/catalog.h: the generic events, libpfm4's and perf's, with what becomes of each on one CPU.
 */
#include <cpuid.h>
#include <stdlib.h>
#include <string.h>

#include "catalog.h"
#include "client.h"
#include "generic.h"
#include "lab_events.h"
#include "machine.h"
#include "metric_book.h"
#include "metrics.h"
#include "perf_table.h"
#include "tally/catalog.h"

/* An entry's `note` is its own. Its other strings are constants, ours or a table's. */
struct tally_catalog {
    struct tally_catalog_entry *entries;
    unsigned count, capacity;
    struct metric_book *book; /* it has the CPU too */
    const struct perf_table *table;
};

static bool add_entry(struct tally_catalog *catalog, const struct cpu *cpu,
                      const struct cpu_kind *kind, struct tally_catalog_entry entry)
{
    if (catalog->count == catalog->capacity) {
        unsigned capacity = 2 * catalog->capacity + 1;
        struct tally_catalog_entry *entries =
            reallocarray(catalog->entries, capacity, sizeof(entry));

        if (!entries)
            return error_from_errno("allocate memory");
        catalog->entries = entries;
        catalog->capacity = capacity;
    }
    entry.core_type = core_type_name(kind->model.type);
    entry.table = entry.table ?: cpu_table(&kind->model);
    if (entry.has_code && lab_lacks(cpu, kind, entry.code)) {
        entry.support = TALLY_UNAVAILABLE;
        entry.note = NOT_MODELLED;
    }
    if (entry.note && !(entry.note = strdup(entry.note)))
        return error_from_errno("allocate memory");
    catalog->entries[catalog->count++] = entry;
    return true;
}

/* `umask` is NULL for the event itself. */
static bool add_own_event(struct tally_catalog *catalog, const struct cpu *cpu,
                          const struct cpu_kind *kind, const pfm_event_info_t *event,
                          const pfm_event_attr_info_t *umask)
{
    struct tally_catalog_entry entry = {
        .name = event->name, .description = event->desc, .category = "pfm"};
    struct text attributes = {0};
    struct encoding encoding = {0};

    if (umask) {
        entry.umask = umask->name;
        entry.description = umask->desc;
        text_add(&attributes, ":%s", umask->name);
    }
    entry.has_code = catalog_encode(event, attributes.chars, &kind->model, &encoding);
    entry.code = encoding.code;
    entry.extra = encoding.extra;
    if (!entry.has_code && !umask && catalog_needs_umask(event)) {
        entry.support = TALLY_NEEDS_UMASK;
    } else if (!entry.has_code) {
        entry.support = TALLY_NOT_ACCEPTED;
        entry.note = tally_error();
    }
    return add_entry(catalog, cpu, kind, entry);
}

static bool add_kind(struct tally_catalog *catalog, const struct cpu *cpu,
                     const struct cpu_kind *kind)
{
    pfm_event_info_t event = {0};
    bool added = true;

    for (const struct generic *generic = generics; added && generic->name; generic++) {
        struct encoding encoding = generic_encode(generic, kind);

        added = add_entry(catalog, cpu, kind,
                          (struct tally_catalog_entry){
                              .name = generic->name,
                              .alias = generic->alias,
                              .description = generic->description,
                              .note = encoding.note.length ? encoding.note.chars : NULL,
                              .code = encoding.code,
                              .support = encoding.available ? TALLY_SUPPORTED : TALLY_UNAVAILABLE,
                              .has_code = encoding.available && !generic->source,
                              .extra = encoding.extra,
                              .category = generic->category,
                              .generic = true});
    }
    while (added && catalog_next_event(cpu_table(&kind->model), &event)) {
        pfm_event_attr_info_t attribute = {0};

        added = add_own_event(catalog, cpu, kind, &event, NULL);
        while (added && catalog_next_attribute(&event, &attribute))
            added = attribute.type != PFM_ATTR_UMASK ||
                    add_own_event(catalog, cpu, kind, &event, &attribute);
    }
    return added;
}

static bool add_perf_events(struct tally_catalog *catalog, const struct cpu_kind *kind,
                            bool with_uncore)
{
    const struct named_events *events = perf_events_of(&kind->model);

    for (unsigned i = 0; events && i < events->count; i++) {
        const struct named_event *event = &events->list[i];
        struct encoding encoding = {0};
        bool has_code = catalog_take_named(event, &kind->model, &encoding);

        if ((with_uncore || !event->uncore) &&
            !add_entry(catalog, &catalog->book->cpu, kind,
                       (struct tally_catalog_entry){.name = event->name,
                                                    .description = event->description,
                                                    .note = has_code ? NULL : tally_error(),
                                                    .table = events->table,
                                                    .code = encoding.code,
                                                    .support = has_code ? TALLY_SUPPORTED
                                                                        : TALLY_NOT_ACCEPTED,
                                                    .has_code = has_code,
                                                    .deprecated = event->deprecated,
                                                    .category = "pmu",
                                                    .topic = event->topic,
                                                    .long_description = event->long_description,
                                                    .uncore = event->uncore,
                                                    .extra = encoding.extra}))
            return false;
    }
    return events;
}

static void bind_metrics(struct metric_book *book)
{
    for (unsigned i = 0; i < book->count; i++)
        book_bind(book, &book->metrics[i]);
}

bool tally_catalog_add_tables(struct tally_catalog *catalog)
{
    const struct cpu_kind *kinds = catalog->book->cpu.kinds;

    if (catalog->table)
        return true;
    for (const struct cpu_kind *kind = kinds; kind < kinds + CPU_KINDS; kind++) {
        if (kind->present && !add_perf_events(catalog, kind, !catalog->table))
            return false;
        if (kind->present)
            catalog->table = perf_table_of(&kind->model);
    }
    if (!book_add_tables(catalog->book))
        return false;
    bind_metrics(catalog->book);
    return true;
}

static struct tally_catalog *list_events(const struct cpu *cpu, uint64_t tsc_khz)
{
    struct tally_catalog *catalog = error_calloc(sizeof(*catalog));
    bool worked = catalog && (catalog->book = book_open(cpu, tsc_khz));

    for (unsigned kind = 0; worked && kind < CPU_KINDS; kind++)
        worked = !cpu->kinds[kind].present || add_kind(catalog, cpu, &cpu->kinds[kind]);
    if (!worked) {
        tally_catalog_close(catalog);
        return NULL;
    }
    bind_metrics(catalog->book);
    return catalog;
}

struct tally_catalog *tally_catalog_open(struct tally *tally)
{
    struct cpu cpu = metrics_describe_target(tally);

    return list_events(&cpu, tally->description.info.tsc_khz);
}

/* Intel SDM volume 2A, CPUID leaf 1. */
static struct cpu_model own_model(void)
{
    unsigned signature, ebx, ecx, edx, family;

    __cpuid(1, signature, ebx, ecx, edx);
    family = FIELD(signature, 11, 8);
    return (struct cpu_model){.vendor = __builtin_cpu_is("intel") ? VENDOR_INTEL : VENDOR_AMD,
                              .family =
                                  family + (family == BITS(3, 0) ? FIELD(signature, 27, 20) : 0),
                              .model = FIELD(signature, 19, 16) << 4 | FIELD(signature, 7, 4),
                              .stepping = FIELD(signature, 3, 0)};
}

struct tally_catalog *tally_catalog_for_cpu(const char *cpu, const char *machine)
{
    static const char *const lab_cpus[MACHINE_KIND_COUNT] = {[MACHINE_QEMU_AMD] = "zen2",
                                                             [MACHINE_BOCHS_INTEL] = "hsw",
                                                             [MACHINE_BOCHS_AMD] = "zen1",
                                                             [MACHINE_KVM_INTEL] = "hsw",
                                                             [MACHINE_KVM_AMD] = "zen1"};
    struct cpu_model model = own_model();
    struct cpu described = {.threads = 1, .physical_cores = 1, .dies = 1, .packages = 1};
    enum machine_kind kind;

    if (!machine_read_kind(machine, &kind))
        return NULL;
    cpu = cpu ? cpu : lab_cpus[kind];
    if (cpu && !cpu_describe_named(&described, cpu))
        return NULL;
    described.is_modelled = kind != MACHINE_AUTO && tally_machine_is_modelled(machine_names[kind]);
    if (!cpu)
        cpu_describe(&described, &model);
    for (unsigned i = 0; i < CPU_KINDS; i++)
        described.kinds[i].lacks_extra_registers = described.is_modelled;
    return list_events(&described, 0);
}

void tally_catalog_close(struct tally_catalog *catalog)
{
    if (!catalog)
        return;
    for (unsigned i = 0; i < catalog->count; i++)
        free((char *)catalog->entries[i].note);
    free(catalog->entries);
    book_close(catalog->book);
    free(catalog);
}

const struct tally_catalog_entry *tally_catalog_entry(const struct tally_catalog *catalog,
                                                      unsigned index)
{
    return index < catalog->count ? &catalog->entries[index] : NULL;
}

const struct tally_metric *tally_catalog_metric(const struct tally_catalog *catalog, unsigned index)
{
    return index < catalog->book->count ? &catalog->book->metrics[index].public : NULL;
}

const char *tally_catalog_group(const struct tally_catalog *catalog, const char *name)
{
    return catalog->table ? row_text(catalog->table->groups, name) : NULL;
}
