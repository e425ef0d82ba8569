/*
 * libpfm4 says which tables it has, but not for which CPUs: it can recognise only the one that it
 * runs on. So a target's table is found by the name that perf's mapfile gives its CPU. The models
 * that are listed here need no mapfile, and so no download.
 */
#include "cpu.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "catalog.h"
#include "mapfile.h"
#include "perf_table.h"
#include "table_folder.h"

#define INTEL_CORE_FAMILY     6
#define SKYLAKE_SERVER_MODEL  0x55
#define CASCADE_LAKE_STEPPING 5
#define MAX_MODELS            8
#define LAST_OLD_AMD_FAMILY   0x19

/* No CPU has this family. It marks one that is only named, with libpfm4's number as its model. */
#define TABLE_FAMILY 0

/* Golden and Raptor Cove in client parts have the core events of Sapphire Rapids. */
static const struct intel_table {
    const char *name;
    uint8_t models[MAX_MODELS], first_stepping;
} intel_tables[] = {
    {"nhm", {0x1a, 0x1e, 0x1f}, 0},
    {"nhm_ex", {0x2e}, 0},
    {"wsm", {0x25}, 0},
    {"wsm_dp", {0x2c, 0x2f}, 0},
    {"snb", {0x2a}, 0},
    {"snb_ep", {0x2d}, 0},
    {"ivb", {0x3a}, 0},
    {"ivb_ep", {0x3e}, 0},
    {"hsw", {0x3c, 0x45, 0x46}, 0},
    {"hsw_ep", {0x3f}, 0},
    {"bdw", {0x3d, 0x47}, 0},
    {"bdw_ep", {0x4f, 0x56}, 0},
    {"skl", {0x4e, 0x5e, 0x8e, 0x9e, 0xa5, 0xa6}, 0},
    {"skx", {SKYLAKE_SERVER_MODEL}, 0},
    {"clx", {SKYLAKE_SERVER_MODEL}, CASCADE_LAKE_STEPPING},
    {"icl", {0x7d, 0x7e, 0x8c, 0x8d, 0xa7}, 0},
    {"icx", {0x6a, 0x6c}, 0},
    {"spr", {0x8f, 0xcf, 0x97, 0x9a, 0xb7, 0xba, 0xbf}, 0},
    {"slm", {0x37, 0x4c, 0x4d}, 0},
    {"glm", {0x5c, 0x5f}, 0},
    {"tmt", {0x86}, 0},
    {"knl", {0x57}, 0},
    {"knm", {0x85}, 0},
    {"gnr", {0xad, 0xae}, 0},
};

/* The last row of the family that the model has reached applies. */
static const struct amd_table {
    const char *name;
    uint8_t family, first_model;
} amd_tables[] = {
    {"amd64_fam10h_barcelona", 0x10, 0}, {"amd64_fam10h_shanghai", 0x10, 4},
    {"amd64_fam10h_istanbul", 0x10, 8},  {"amd64_fam15h_interlagos", 0x15, 0},
    {"amd64_fam16h", 0x16, 0},           {"amd64_fam17h_zen1", 0x17, 0},
    {"amd64_fam17h_zen2", 0x17, 0x30},   {"amd64_fam17h_zen1", 0x18, 0},
    {"amd64_fam19h_zen3", 0x19, 0},      {"amd64_fam19h_zen4", 0x19, 0x10},
    {"amd64_fam19h_zen3", 0x19, 0x20},   {"amd64_fam19h_zen4", 0x19, 0x60},
    {"amd64_fam1ah_zen5", 0x1a, 0},      {NULL, 0x1a, 0x30},
};

#define TABLE_ROWS (ARRAY_SIZE(intel_tables) + ARRAY_SIZE(amd_tables))

static const char *listed_table(const struct cpu_model *model)
{
    bool is_intel_core = model->vendor == VENDOR_INTEL && model->family == INTEL_CORE_FAMILY &&
                         model->model && model->type != CORE_EFFICIENT;
    const char *name = NULL;

    for (size_t i = 0; is_intel_core && i < ARRAY_SIZE(intel_tables); i++)
        if (memchr(intel_tables[i].models, (int)model->model, MAX_MODELS) &&
            model->stepping >= intel_tables[i].first_stepping)
            name = intel_tables[i].name;
    for (size_t i = 0; model->vendor != VENDOR_INTEL && i < ARRAY_SIZE(amd_tables); i++)
        if (model->family == amd_tables[i].family && model->model >= amd_tables[i].first_model)
            name = amd_tables[i].name;
    return name;
}

/* Whether libpfm4's "Intel Knights Landing" is perf's knightslanding, or its Zen6 amdzen6. */
static bool is_same_cpu(const pfm_pmu_info_t *table, const char *perf_name)
{
    struct text squeezed = {0};
    bool is_amd = strstr(table->name, "amd64_");

    text_add(&squeezed, "%s", is_amd ? "amd" : "");
    for (const char *at = (is_amd ? strrchr(table->desc, ' ') : strchr(table->desc, ' ')) ?: "";
         *at; at++)
        if (isalnum((unsigned char)*at))
            text_add(&squeezed, "%c", *at);
    return strcasecmp(squeezed.chars, perf_name) == 0;
}

static const char *discover_table(const struct cpu_model *model)
{
    const char *listed = listed_table(model), *perf_name = NULL;
    pfm_pmu_info_t table = {0};
    struct mapfile map;
    struct path folder;

    if (!listed && model->type != CORE_EFFICIENT && table_folder_find(&folder) &&
        mapfile_read(&map, folder.chars))
        perf_name = mapfile_table(&map, model);
    while (catalog_next_table(&table))
        if (model->family == TABLE_FAMILY ? model->model == table.pmu
            : listed                      ? strcmp(listed, table.name) == 0
                                          : perf_name && is_same_cpu(&table, perf_name))
            return table.name;
    return NULL;
}

const char *cpu_table(const struct cpu_model *model)
{
    static _Thread_local struct {
        struct cpu_model model;
        const char *table;
    } last[CPU_KINDS];
    typeof(&last[0]) known = &last[model->type == CORE_EFFICIENT];

    if (memcmp(&known->model, model, sizeof(*model)) != 0) {
        known->table = discover_table(model);
        known->model = *model;
    }
    return known->table;
}

bool cpu_may_borrow_table(const struct cpu_model *model)
{
    const char *listed = listed_table(model);

    return !listed || strcmp(listed, "gnr") == 0 || model->family > LAST_OLD_AMD_FAMILY;
}

/* The first model of a row, counting through both lists. */
static struct cpu_model model_of_row(size_t row)
{
    if (row < ARRAY_SIZE(intel_tables))
        return (struct cpu_model){VENDOR_INTEL, INTEL_CORE_FAMILY, intel_tables[row].models[0],
                                  intel_tables[row].first_stepping, CORE_UNIFORM};
    row -= ARRAY_SIZE(intel_tables);
    return (struct cpu_model){VENDOR_AMD, amd_tables[row].family, amd_tables[row].first_model, 0,
                              CORE_UNIFORM};
}

/* AMD's long names may also go by their last word, such as zen2. */
static bool table_is_called(const char *table, const char *name)
{
    return strcasecmp(table, name) == 0 ||
           (strstr(table, "amd64_") && strcasecmp(strrchr(table, '_') + 1, name) == 0);
}

static bool find_listed_model(const char *name, struct cpu_model *model)
{
    for (size_t row = 0; row < TABLE_ROWS; row++) {
        *model = model_of_row(row);
        if (table_is_called(listed_table(model) ?: "-", name))
            return true;
    }
    return false;
}

/* Adds the names that it passes to `known`. */
static bool find_libpfm_model(const char *name, struct cpu_model *model,
                              char known[static PATH_MAX])
{
    pfm_pmu_info_t table = {0};

    while (catalog_next_table(&table)) {
        size_t length = strlen(known);

        if (table_is_called(table.name, name)) {
            if (!find_listed_model(table.name, model))
                *model = (struct cpu_model){.vendor = strstr(table.name, "amd64_") ? VENDOR_AMD
                                                                                   : VENDOR_INTEL,
                                            .family = TABLE_FAMILY,
                                            .model = table.pmu};
            return true;
        }
        snprintf(known + length, PATH_MAX - length, "%s%s", length ? ", " : "", table.name);
    }
    return false;
}

bool cpu_model_of_table(const char *name, struct cpu_model *model)
{
    char known[PATH_MAX] = "";

    return find_libpfm_model(name, model, known) ||
           tally_fail(TALLY_ERROR_NOT_FOUND, "unknown CPU '%s'; the known ones are %s", name,
                      known);
}

/* Intel's short name for a CPU, such as adl, is that of its file of metrics. */
static bool find_perf_model(const struct mapfile *map, const char *folder, const char *name,
                            struct cpu_model *model)
{
    struct text amd = {0}, file = {0};

    text_add(&amd, "amd%s", name);
    if (mapfile_model(map, name, model) || mapfile_model(map, amd.chars, model))
        return true;
    for (; *name; name++)
        text_add(&file, "%c", tolower((unsigned char)*name));
    text_add(&file, "-metrics.json");
    for (unsigned i = 0; i < map->count; i++)
        if (access(path_join(path_join(folder, map->rows[i].table).chars, file.chars).chars,
                   F_OK) == 0)
            return mapfile_model(map, map->rows[i].table, model);
    return false;
}

static bool describe_from_perf(struct cpu *cpu, struct cpu_model model)
{
    const struct perf_table *table = perf_table_of(&model);

    if (!table)
        return false;
    if (table->is_hybrid) {
        model.type = CORE_EFFICIENT;
        cpu_describe(cpu, &model);
        model.type = CORE_PERFORMANCE;
    }
    cpu_describe(cpu, &model);
    return true;
}

bool cpu_describe_named(struct cpu *cpu, const char *name)
{
    char known[PATH_MAX] = "";
    struct cpu_model model, unlisted;
    struct mapfile map;
    struct path folder;
    bool is_libpfm = find_libpfm_model(name, &unlisted, known), has_map;

    if (find_listed_model(name, &model)) {
        cpu_describe(cpu, &model);
        return true;
    }
    has_map = (is_libpfm ? table_folder_find(&folder) : table_folder_fetch(&folder)) &&
              mapfile_read(&map, folder.chars);
    if (has_map && find_perf_model(&map, folder.chars, name, &model))
        return describe_from_perf(cpu, model);
    if (is_libpfm) {
        cpu_describe(cpu, &unlisted);
        return true;
    }
    for (unsigned i = 0; has_map && i < map.count; i++)
        snprintf(known + strlen(known), PATH_MAX - strlen(known), ", %s", map.rows[i].table);
    return tally_fail(TALLY_ERROR_NOT_FOUND,
                      "unknown CPU '%s'; the known ones are %s, zen5 and gnr%s%s", name, known,
                      has_map ? "" : "; ", has_map ? "" : tally_error());
}

void cpu_describe(struct cpu *cpu, const struct cpu_model *model)
{
    struct cpu_kind *kind = cpu_kind_of(cpu, model->type);

    *kind = (struct cpu_kind){.present = true, .model = *model};
    for (enum default_event event = 0; event < REPORTED_EVENTS; event++) {
        struct event_definition definition = event_define(model, event);
        struct encoding *encoding = &kind->defaults[event];

        encoding->available = definition.code;
        encoding->code = definition.code;
        if (!definition.code || definition.meaning)
            text_add(&encoding->note, "%s", definition.code ? definition.meaning : NO_SUCH_EVENT);
    }
}
