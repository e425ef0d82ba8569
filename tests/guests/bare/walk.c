/* A scenario that runs the same instructions over more or less memory. */
#include "runtime.h"

#define AREA_START        (16 * MIB)
#define AREA_BYTES        (64 * MIB)
#define ENTRIES_PER_TABLE 512
#define PAGE_WRITABLE     3 /* and present */
#define LOADS             500000

/* An odd number of lines, so the walk comes to every line, and to a new page at each step. */
#define STRIDE (PAGE_BYTES + CACHE_LINE_BYTES)

extern uint64_t page_directories[];

static void area_map_in_small_pages(void)
{
    static uint64_t entries[AREA_BYTES / PAGE_BYTES] ALIGNED(PAGE_BYTES);

    for (size_t page = 0; page < ARRAY_SIZE(entries); page++)
        entries[page] = (AREA_START + page * PAGE_BYTES) | PAGE_WRITABLE;
    for (size_t table = 0; table < AREA_BYTES / LARGE_PAGE_BYTES; table++)
        page_directories[AREA_START / LARGE_PAGE_BYTES + table] =
            (uint64_t)&entries[table * ENTRIES_PER_TABLE] | PAGE_WRITABLE;
    cr3_write(cr3_read());
}

/* Reads all over `number` KiB: a power of two, up to 64 MiB. The guest needs 80 MiB. */
SCENARIO(walk)
{
    const volatile uint8_t *area = physical(AREA_START);

    area_map_in_small_pages();
    for (uint64_t i = 0; i < LOADS; i++)
        (void)area[i * STRIDE & (number * KIB - 1)];
}
