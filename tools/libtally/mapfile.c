#include "mapfile.h"

#include <errno.h>
#include <regex.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "errors.h"
#include "path.h"

#define LAST_MODEL    0xff
#define LAST_STEPPING 0xf

bool mapfile_read(struct mapfile *map, const char *folder)
{
    struct path path = path_join(folder, "mapfile.csv");
    FILE *file = fopen(path.chars, "re");
    char line[TEXT_CAPACITY];

    if (!file)
        return tally_fail(TALLY_ERROR_FILE, "cannot open %s: %s", path.chars, strerror(errno));
    for (map->count = 0; map->count < MAPFILE_MAX_ROWS && fgets(line, sizeof(line), file);) {
        struct mapfile_row *row = &map->rows[map->count];

        map->count += sscanf(line, "%127[^,],%*[^,],%63[^,/]", row->pattern, row->table) == 2 &&
                      strpbrk(row->pattern, "0123456789") && *row->pattern != '#';
    }
    fclose(file);
    return map->count || tally_fail(TALLY_ERROR_FILE, "%s names no CPU", path.chars);
}

static bool compile(regex_t *compiled, const char *pattern)
{
    struct text whole = {0};

    text_add(&whole, "^(%s)(-[0-9A-F])?$", pattern);
    return regcomp(compiled, whole.chars, REG_EXTENDED | REG_NOSUB) == 0;
}

static bool fits(const regex_t *compiled, const struct cpu_model *model)
{
    char name[TEXT_CAPACITY];

    snprintf(name, sizeof(name), "%s-%u-%X-%X",
             model->vendor == VENDOR_INTEL ? "GenuineIntel" : "AuthenticAMD", model->family,
             model->model, model->stepping);
    return regexec(compiled, name, 0, NULL, 0) == 0;
}

bool mapfile_matches(const char *pattern, const struct cpu_model *model)
{
    regex_t compiled;
    bool matches;

    if (!compile(&compiled, pattern))
        return false;
    matches = fits(&compiled, model);
    regfree(&compiled);
    return matches;
}

const char *mapfile_table(const struct mapfile *map, const struct cpu_model *model)
{
    for (unsigned i = 0; i < map->count; i++)
        if (mapfile_matches(map->rows[i].pattern, model))
            return map->rows[i].table;
    return NULL;
}

/* An earlier row may take some of the models that fit this one. */
static bool find_model(const struct mapfile *map, const struct mapfile_row *row,
                       struct cpu_model *model)
{
    const char *family = strchr(row->pattern, '-');
    regex_t compiled;
    bool found = false;

    if (!family || !compile(&compiled, row->pattern))
        return false;
    *model = (struct cpu_model){.vendor = strstr(row->pattern, "Intel") ? VENDOR_INTEL : VENDOR_AMD,
                                .family = (unsigned)strtoul(family + 1, NULL, 10)};
    for (unsigned i = 0; !found && i < (LAST_MODEL + 1) * (LAST_STEPPING + 1); i++) {
        model->model = i % (LAST_MODEL + 1);
        model->stepping = i / (LAST_MODEL + 1);
        found = fits(&compiled, model) && mapfile_table(map, model) == row->table;
    }
    regfree(&compiled);
    return found;
}

bool mapfile_model(const struct mapfile *map, const char *table, struct cpu_model *model)
{
    for (unsigned i = 0; i < map->count; i++)
        if (strcasecmp(map->rows[i].table, table) == 0 && find_model(map, &map->rows[i], model))
            return true;
    return false;
}
