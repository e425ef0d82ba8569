#include "telemetry/table.h"

#define MAX_PROBES 32

void table_add(struct table *table, uint64_t key, uint64_t tag, uint64_t value)
{
    uint64_t hash = table_hash(key, tag) >> 32;

    for (unsigned i = 0; i < MAX_PROBES; i++) {
        struct table_entry *entry = &table->entries[(hash + i) & (table->capacity - 1)];

        if (!entry->count || (entry->key == key && entry->tag == tag)) {
            *entry = (struct table_entry){key, tag, entry->count + 1, entry->sum + value};
            return;
        }
    }
    table->missed++;
}
