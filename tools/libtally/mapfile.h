/* perf's mapfile.csv, which says which folder has a CPU's tables. Any thread may call this. */
#pragma once

#include "cpu.h"

#define MAPFILE_MAX_ROWS 256

struct mapfile {
    unsigned count;
    struct mapfile_row {
        char pattern[128], table[64];
    } rows[MAPFILE_MAX_ROWS];
};

MUST_CHECK bool mapfile_read(struct mapfile *map, const char *folder);

/* The table's name, such as "haswell", or NULL if there is none. */
const char *mapfile_table(const struct mapfile *map, const struct cpu_model *model);

/* The other way round: the first model that has that table. It sets no error. */
bool mapfile_model(const struct mapfile *map, const char *table, struct cpu_model *model);

/* Whether the CPU fits a pattern such as GenuineIntel-6-55-[01234]. The stepping is optional. */
bool mapfile_matches(const char *pattern, const struct cpu_model *model);
