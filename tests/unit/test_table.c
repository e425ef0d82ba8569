/* Links: telemetry/table.c */
#include "guest_test.h"
#include "telemetry/table.h"

#define KEYS 200
#define TAGS 4

static struct table_entry entries[4096], truth[KEYS][TAGS];

/* Returns how many values were missed. An entry that exists must have missed none. */
static uint64_t fill_and_compare(size_t capacity)
{
    const unsigned values = 20000;
    struct table table = {memset(entries, 0, sizeof(entries)), capacity, 0};
    uint64_t kept = 0;

    memset(truth, 0, sizeof(truth));
    for (unsigned i = 0; i < values; i++) {
        uint64_t page = random_below(KEYS), tag = random_below(TAGS), value = random_word() >> 16;

        table_add(&table, page * PAGE_BYTES, tag, value);
        truth[page][tag].count++;
        truth[page][tag].sum += value;
    }
    for (const struct table_entry *entry = entries; entry < entries + capacity; entry++) {
        const struct table_entry *expected = &truth[entry->key / PAGE_BYTES][entry->tag];

        if (!entry->count)
            continue;
        assert_int_equal(entry->count, expected->count);
        assert_int_equal(entry->sum, expected->sum);
        kept += entry->count;
    }
    assert_int_equal(kept + table.missed, values);
    return table.missed;
}

static void each_key_and_tag_has_its_own_count_and_sum(void **state)
{
    (void)state;
    assert_int_equal(fill_and_compare(ARRAY_SIZE(entries)), 0);
}

static void a_full_table_counts_what_it_misses_and_keeps_the_rest_exact(void **state)
{
    (void)state;
    for (size_t capacity = 1; capacity < KEYS * TAGS; capacity *= 2)
        assert_int_not_equal(fill_and_compare(capacity), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_key_and_tag_has_its_own_count_and_sum),
        cmocka_unit_test(a_full_table_counts_what_it_misses_and_keeps_the_rest_exact),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
