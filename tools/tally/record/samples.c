#include "samples.h"

#include <string.h>

struct page {
    struct space space;
    uint64_t core, number;
};

int space_compare(const struct space *a, const struct space *b)
{
    return memcmp(a, b, sizeof(*a));
}

static int page_compare(const void *a, const void *b, void *unused)
{
    (void)unused;
    return memcmp(a, b, sizeof(struct page));
}

static guint hash_code_bytes(gconstpointer key)
{
    return g_int64_hash(&((const struct code_bytes *)key)->address);
}

static gboolean are_same_code_bytes(gconstpointer one, gconstpointer other)
{
    const struct code_bytes *a = one, *b = other;

    return a->address == b->address && a->size == b->size &&
           memcmp(a->bytes, b->bytes, a->size) == 0;
}

void samples_init(struct samples *samples)
{
    samples->list = g_array_new(false, false, sizeof(struct taken_sample));
    samples->addresses = g_array_new(false, false, sizeof(uint64_t));
    samples->regions = g_ptr_array_new();
    samples->all_code_bytes =
        g_hash_table_new_full(hash_code_bytes, are_same_code_bytes, g_free, NULL);
    samples->pages = g_tree_new_full(page_compare, NULL, g_free, NULL);
}

void samples_release(struct samples *samples)
{
    g_array_unref(samples->list);
    g_array_unref(samples->addresses);
    g_ptr_array_unref(samples->regions);
    g_hash_table_unref(samples->all_code_bytes);
    g_tree_unref(samples->pages);
}

static const struct code_bytes *code_bytes_for(struct samples *samples, const struct space *space,
                                               const struct tally_sample *sample)
{
    struct page page = {*space, sample->core, sample->addresses[0] / PAGE_BYTES};
    struct code_bytes sent = {.address = sample->addresses[0]}, *code_bytes;

    if (!sample->code_size)
        return g_tree_lookup(samples->pages, &page);
    sent.size = MIN(sample->code_size, sizeof(sent.bytes));
    memcpy(sent.bytes, sample->code, sent.size);
    if (!(code_bytes = g_hash_table_lookup(samples->all_code_bytes, &sent)))
        g_hash_table_add(samples->all_code_bytes, code_bytes = g_memdup2(&sent, sizeof(sent)));
    g_tree_insert(samples->pages, g_memdup2(&page, sizeof(page)), code_bytes);
    return code_bytes;
}

void samples_take(void *context, const struct tally_sample *sample)
{
    struct samples *samples = context;
    struct taken_sample taken = {
        .tsc = sample->tsc,
        .period = sample->period,
        .space = {(unsigned)(sample->vm + 1), sample->run, sample->page_table},
        .lstar = sample->lstar,
        .first_address = samples->addresses->len,
        .depth = (uint16_t)sample->depth,
        .place = (uint8_t)sample->place,
        .event = (uint8_t)sample->event,
        .vcpu = (uint8_t)sample->vcpu,
        .core = (uint16_t)sample->core,
        .throttled = sample->throttled,
    };

    if (taken.depth && !sample_is_in_host(&taken))
        taken.code_bytes = code_bytes_for(samples, &taken.space, sample);
    g_array_append_vals(samples->addresses, sample->addresses, sample->depth);
    g_ptr_array_set_size(samples->regions, (int)samples->addresses->len);
    g_array_append_val(samples->list, taken);
}

void samples_drop_last(struct samples *samples)
{
    unsigned last = samples->list->len - 1;

    g_array_set_size(samples->addresses, (unsigned)samples_at(samples, last)->first_address);
    g_ptr_array_set_size(samples->regions, (int)samples->addresses->len);
    g_array_set_size(samples->list, last);
}

void samples_clear(struct samples *samples)
{
    g_array_set_size(samples->list, 0);
    g_array_set_size(samples->addresses, 0);
    g_ptr_array_set_size(samples->regions, 0);
}

static int compare_times(const void *a, const void *b)
{
    const struct taken_sample *first = a, *second = b;

    return (first->tsc > second->tsc) - (first->tsc < second->tsc);
}

void samples_sort_by_time(struct samples *samples)
{
    g_array_sort(samples->list, compare_times);
}
