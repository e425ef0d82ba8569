#include "drivers/acpi.h"

#include "core/lib/string.h"

struct PACKED rsdp {
    char signature[8];
    uint8_t checksum, oem[6], revision;
    uint32_t rsdt, length;
    uint64_t xsdt;
};

struct PACKED table {
    char signature[4];
    uint32_t length;
    uint8_t rest[28];
};

/* The entries of the MADT and the SRAT (ACPI 6.5, sections 5.2.12 and 5.2.16). */
struct PACKED entry {
    uint8_t type, length;
    union {
        struct PACKED {
            uint8_t uid, id;
            uint32_t flags;
        } apic;
        struct PACKED {
            uint16_t reserved;
            uint32_t id, flags;
        } x2apic;
        struct PACKED {
            uint8_t domain_low, id;
            uint32_t flags, sapic_and_domain_high;
        } apic_node;
        struct PACKED {
            uint32_t domain;
            uint16_t reserved0;
            uint64_t base, size;
            uint32_t reserved1, flags;
        } memory_node;
        struct PACKED {
            uint16_t reserved;
            uint32_t domain, id, flags;
        } x2apic_node;
    };
};

enum {
    MADT_APIC = 0,
    MADT_X2APIC = 9
};
enum {
    SRAT_APIC = 0,
    SRAT_MEMORY = 1,
    SRAT_X2APIC = 2
};

#define MADT_ENTRIES_AT 44
#define SRAT_ENTRIES_AT 48
#define ENTRY_ENABLED   1
#define ENTRY_HEADER    2
#define XAPIC_NO_ID     0xff
#define X2APIC_NO_ID    UINT32_MAX

static const struct table *madt, *srat;

static const struct table *table_find(const struct rsdp *rsdp, const char *signature)
{
    bool extended = rsdp->revision >= 2 && rsdp->xsdt;
    const struct table *root = (const struct table *)(extended ? rsdp->xsdt : rsdp->rsdt);
    size_t width = extended ? sizeof(uint64_t) : sizeof(uint32_t);

    for (size_t at = sizeof(*root); root && at + width <= root->length; at += width) {
        const struct table *table = NULL;

        memcpy(&table, (const uint8_t *)root + at, width);
        if (table && memcmp(table->signature, signature, sizeof(table->signature)) == 0)
            return table;
    }
    return NULL;
}

void acpi_init(const void *rsdp)
{
    madt = rsdp ? table_find(rsdp, "APIC") : NULL;
    srat = rsdp ? table_find(rsdp, "SRAT") : NULL;
}

/* The entry at offset `*at`, which moves on to the next; NULL at the end. */
static const struct entry *entry_next(const struct table *table, size_t *at)
{
    const struct entry *entry;

    if (!table || *at + ENTRY_HEADER > table->length)
        return NULL;
    entry = (const struct entry *)((const uint8_t *)table + *at);
    *at += entry->length;
    return entry->length >= ENTRY_HEADER && *at <= table->length ? entry : NULL;
}

static uint32_t entry_apic_id(const struct entry *entry, uint32_t lowest_x2apic_id)
{
    if (entry->type == MADT_APIC && entry->apic.flags & ENTRY_ENABLED &&
        entry->apic.id != XAPIC_NO_ID)
        return entry->apic.id;
    if (entry->type == MADT_X2APIC && entry->x2apic.flags & ENTRY_ENABLED &&
        entry->x2apic.id >= lowest_x2apic_id)
        return entry->x2apic.id;
    return X2APIC_NO_ID;
}

unsigned acpi_list_cores(uint32_t *apic_ids, unsigned capacity)
{
    const struct entry *entry;
    uint32_t lowest_x2apic_id = 0;
    unsigned count = 0;

    /* Beside xAPIC entries, x2APIC entries with low IDs are copies or dummies. */
    for (size_t at = MADT_ENTRIES_AT; (entry = entry_next(madt, &at));)
        if (entry->type == MADT_APIC && entry_apic_id(entry, 0) != X2APIC_NO_ID)
            lowest_x2apic_id = XAPIC_NO_ID;
    for (size_t at = MADT_ENTRIES_AT; (entry = entry_next(madt, &at));) {
        uint32_t id = entry_apic_id(entry, lowest_x2apic_id);
        bool skip = id == X2APIC_NO_ID;

        for (unsigned i = 0; i < LESSER(count, capacity); i++)
            skip |= apic_ids[i] == id;
        if (!skip && count++ < capacity)
            apic_ids[count - 1] = id;
    }
    return count;
}

unsigned acpi_core_node(uint32_t apic_id)
{
    const struct entry *entry;

    for (size_t at = SRAT_ENTRIES_AT; (entry = entry_next(srat, &at));) {
        if (entry->type == SRAT_APIC && entry->apic_node.flags & ENTRY_ENABLED &&
            entry->apic_node.id == apic_id)
            return (entry->apic_node.sapic_and_domain_high & BITS(31, 8)) |
                   entry->apic_node.domain_low;
        if (entry->type == SRAT_X2APIC && entry->x2apic_node.flags & ENTRY_ENABLED &&
            entry->x2apic_node.id == apic_id)
            return entry->x2apic_node.domain;
    }
    return 0;
}

struct memory_range acpi_memory_node(hpa_t start, hpa_t end)
{
    struct memory_range range = {start, end, 0};
    const struct entry *entry;

    for (size_t at = SRAT_ENTRIES_AT; (entry = entry_next(srat, &at));) {
        hpa_t first, limit;

        if (entry->type != SRAT_MEMORY || !(entry->memory_node.flags & ENTRY_ENABLED))
            continue;
        first = ALIGN_UP(entry->memory_node.base, PAGE_BYTES);
        limit = ALIGN_UP(entry->memory_node.base + entry->memory_node.size, PAGE_BYTES);
        if (first > start) {
            range.end = LESSER(range.end, first);
        } else if (limit > start) {
            range.end = LESSER(range.end, limit);
            range.node = entry->memory_node.domain;
        }
    }
    return range;
}
