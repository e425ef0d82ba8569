#include "core/memory.h"

#include "core/lib/string.h"

/* More pieces than any firmware's map has. Beyond it, memory goes unused. */
#define MAX_FREE_RANGES 1024

static struct memory_range ranges[MAX_FREE_RANGES];
static size_t range_count;
static uint64_t taken_bytes;

void memory_add(struct memory_range range)
{
    if (range.start >= range.end)
        return;
    for (size_t i = range_count; i--;) {
        const struct memory_range *other = &ranges[i];

        if (other->node == range.node && (other->end == range.start || other->start == range.end)) {
            range.start = LESSER(range.start, other->start);
            range.end = GREATER(range.end, other->end);
            ranges[i] = ranges[--range_count];
        }
    }
    if (range_count < MAX_FREE_RANGES)
        ranges[range_count++] = range;
}

uint64_t memory_free_bytes(void)
{
    uint64_t bytes = 0;

    for (size_t i = 0; i < range_count; i++)
        bytes += ranges[i].end - ranges[i].start;
    return bytes;
}

uint64_t memory_taken_bytes(void)
{
    return taken_bytes;
}

static uint64_t range_room(const struct memory_range *range, uint64_t alignment)
{
    hpa_t start = ALIGN_UP(range->start, alignment);

    return start < range->end ? range->end - start : 0;
}

uint64_t memory_largest(uint64_t alignment, unsigned node)
{
    uint64_t largest = 0;

    for (size_t i = 0; i < range_count; i++)
        if (ranges[i].node == node)
            largest = GREATER(largest, range_room(&ranges[i], alignment));
    return largest;
}

/* The smallest range is best, so that large ones stay whole for large pages. */
static bool range_is_better(const struct memory_range *range, const struct memory_range *best,
                            unsigned node)
{
    if ((range->node == node) != (best->node == node))
        return range->node == node;
    return range->end - range->start < best->end - best->start;
}

hpa_t memory_take(uint64_t size, uint64_t alignment, unsigned node)
{
    struct memory_range *best = NULL, whole;
    hpa_t start;

    for (struct memory_range *range = ranges; range < ranges + range_count; range++)
        if (range_room(range, alignment) >= size && (!best || range_is_better(range, best, node)))
            best = range;
    if (!best)
        return 0;
    taken_bytes += size;
    whole = *best;
    *best = ranges[--range_count];
    start = ALIGN_UP(whole.start, alignment);
    memory_add((struct memory_range){start + size, whole.end, whole.node});
    memory_add((struct memory_range){whole.start, start, whole.node});
    return start;
}

void *memory_allocate(size_t size, unsigned node)
{
    void *pages = (void *)memory_take(ALIGN_UP(size, PAGE_BYTES), PAGE_BYTES, node);

    return pages ? memset(pages, 0, ALIGN_UP(size, PAGE_BYTES)) : NULL;
}

void memory_release(void *pages, size_t size, unsigned node)
{
    taken_bytes -= ALIGN_UP(size, PAGE_BYTES);
    memory_add(
        (struct memory_range){(hpa_t)pages, (hpa_t)pages + ALIGN_UP(size, PAGE_BYTES), node});
}
