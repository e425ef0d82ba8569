#include "arch/x86/page_table.h"

#include "arch/x86/registers.h"
#include "core/memory.h"

#define ROOT_SHIFT  39
#define LEVEL_SHIFT 9
#define INDEX_MASK  (BIT(LEVEL_SHIFT) - 1)

/* The entry for the page of that size, with tables made on the way. */
static uint64_t *entry_for(struct page_table *table, uint64_t address, uint64_t page)
{
    uint64_t *entries;

    if (!table->root)
        table->root = memory_allocate(PAGE_BYTES, table->node);
    entries = table->root;
    for (unsigned shift = ROOT_SHIFT; entries; shift -= LEVEL_SHIFT) {
        uint64_t *entry = &entries[address >> shift & INDEX_MASK];

        if (BIT(shift) == page)
            return entry;
        if (!*entry) {
            void *next = memory_allocate(PAGE_BYTES, table->node);

            *entry = next ? (uint64_t)next | table->link_bits : 0;
        }
        entries = (uint64_t *)(*entry & PTE_ADDRESS);
    }
    return NULL;
}

bool page_table_map(struct page_table *table, uint64_t address, hpa_t target, uint64_t size,
                    uint64_t leaf_bits)
{
    for (uint64_t done = 0, page; done < size; done += page) {
        uint64_t *entry;

        page = table->largest_page;
        while (page > PAGE_BYTES &&
               (page > size - done || ((address + done) | (target + done)) & (page - 1)))
            page >>= LEVEL_SHIFT;
        entry = entry_for(table, address + done, page);
        if (!entry)
            return false;
        *entry = (target + done) | leaf_bits | (page > PAGE_BYTES ? PTE_LARGE : 0);
    }
    return true;
}
