#include "perf_table.h"

#include <dirent.h>
#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "mapfile.h"
#include "table_folder.h"

#define EXTENSION ".json"
/* Newer tables have some metrics for every CPU, such as insn_per_cycle. */
#define COMMON_METRICS "../common/common/metrics.json"

struct loaded_table {
    struct perf_table public;
    struct loaded_table *next;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* over the two that follow */
static struct loaded_table *tables;
static struct mapfile map;

bool row_has_core_type(const json_t *row)
{
    return strncmp(row_text(row, "Unit") ?: "", "cpu_", strlen("cpu_")) == 0;
}

/* A part whose E-cores are absent or turned off does not call itself hybrid. */
bool row_is_for(const json_t *row, enum core_type type)
{
    return !row_has_core_type(row) ||
           strcmp(row_text(row, "Unit"), type == CORE_EFFICIENT ? "cpu_atom" : "cpu_core") == 0;
}

static bool read_file(struct perf_table *table, const char *folder, const char *name)
{
    struct path path = path_join(folder, name);
    json_error_t error;
    json_t *content = json_load_file(path.chars, 0, &error), *topic, *row;
    size_t index;

    if (!content)
        return tally_fail(TALLY_ERROR_FILE, "perf's table %s is damaged at line %d: %s", path.chars,
                          error.line, error.text);
    topic = json_stringn(name, strlen(name) - strlen(EXTENSION));
    json_array_foreach (content, index, row) {
        json_object_set(row, "Topic", topic);
        table->is_hybrid |= row_has_core_type(row);
    }
    if (json_is_array(content))
        json_array_extend(table->rows, content);
    else
        json_object_update(table->groups, content);
    json_decref(topic);
    json_decref(content);
    return true;
}

static int is_json(const struct dirent *entry)
{
    return *entry->d_name != '.' && strcmp(strrchr(entry->d_name, '.') ?: "", EXTENSION) == 0;
}

static bool read_folder(struct perf_table *table, const char *root)
{
    struct path folder = path_join(root, table->name);
    struct dirent **files;
    int count = scandir(folder.chars, &files, is_json, alphasort);
    bool worked = true;

    if (count < 0)
        return tally_fail(TALLY_ERROR_FILE, "cannot read perf's tables in %s: %s", folder.chars,
                          strerror(errno));
    for (int i = 0; i < count; i++) {
        worked = worked && read_file(table, folder.chars, files[i]->d_name);
        free(files[i]);
    }
    free(files);
    return worked;
}

static const struct perf_table *load(const char *root, const char *name)
{
    struct loaded_table *table = error_calloc(sizeof(*table));

    if (!table)
        return NULL;
    table->public =
        (struct perf_table){.name = name, .rows = json_array(), .groups = json_object()};
    if ((!name || read_folder(&table->public, root)) &&
        (access(path_join(root, COMMON_METRICS).chars, F_OK) ||
         read_file(&table->public, root, COMMON_METRICS))) {
        table->next = tables;
        tables = table;
        return &table->public;
    }
    json_decref(table->public.rows);
    json_decref(table->public.groups);
    free(table);
    return NULL;
}

static const struct perf_table *find_or_load(const struct cpu_model *model)
{
    struct path root;
    const char *name;

    if (!table_folder_fetch(&root) || (!map.count && !mapfile_read(&map, root.chars)))
        return NULL;
    name = mapfile_table(&map, model);
    for (const struct loaded_table *table = tables; table; table = table->next)
        if (table->public.name == name)
            return &table->public;
    return load(root.chars, name);
}

const struct perf_table *perf_table_of(const struct cpu_model *model)
{
    const struct perf_table *table;

    pthread_mutex_lock(&lock);
    table = find_or_load(model);
    pthread_mutex_unlock(&lock);
    return table;
}
