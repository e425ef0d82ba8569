/* Gathers the files perf-PID.map, which name the code that a guest's processes have compiled. */
#include <sys/stat.h>

#include "record.h"
#include "symbols/jit_map.h"

/* For all that come from a guest, and for each that is found here. */
#define MAX_MAP_BYTES (256 * MIB)
#define MAX_MAPS      65536

static void add_bytes(struct record_job *job, unsigned pid, const char *bytes, size_t size)
{
    GByteArray *map = g_hash_table_lookup(job->jit_maps, GUINT_TO_POINTER(pid));

    if (!map)
        g_hash_table_insert(job->jit_maps, GUINT_TO_POINTER(pid), map = g_byte_array_new());
    g_byte_array_append(map, (const uint8_t *)bytes, (unsigned)size);
}

void record_take_jit_map(void *context, unsigned pid, const char *bytes, size_t size)
{
    struct record_job *job = context;

    job->jit_bytes += size;
    if (job->jit_bytes <= MAX_MAP_BYTES && g_hash_table_size(job->jit_maps) < MAX_MAPS)
        add_bytes(job, pid, bytes, size);
}

static char *read_map(const char *path, time_t oldest, size_t *size)
{
    struct stat facts;
    char *contents;

    return stat(path, &facts) == 0 && S_ISREG(facts.st_mode) && facts.st_mtime >= oldest &&
                   (uint64_t)facts.st_size <= MAX_MAP_BYTES &&
                   g_file_get_contents(path, &contents, size, NULL)
               ? contents
               : NULL;
}

bool record_add_jit_map(struct record_job *job, const char *path)
{
    const char *name = basename(path);
    g_autofree char *contents = NULL;
    size_t size;

    if (!g_regex_match_simple("^perf-[0-9]{1,7}\\.map$", name, 0, 0) ||
        !(contents = read_map(path, 0, &size)))
        return false;
    add_bytes(job, (unsigned)strtoul(name + strlen("perf-"), NULL, 10), contents, size);
    return true;
}

/* This computer's own /tmp has the maps of its own processes, unless a program has written there.
 */
static char *find_map(const struct record_job *job, const char *name, size_t *size)
{
    g_autofree char *own = g_build_filename("/tmp", name, NULL);
    const char *symfs = job->options.symfs;
    char *contents = NULL;

    if (symfs) {
        g_autofree char *under = g_build_filename(symfs, own, NULL);
        g_autofree char *within = g_build_filename(symfs, name, NULL);

        contents = read_map(under, 0, size) ?: read_map(within, 0, size);
    }
    for (const char *const *path = job->session.target.writable.words; !contents && *path; path++) {
        g_autofree char *real = realpath(*path, NULL);

        if (g_strcmp0(real, "/tmp") == 0)
            contents = read_map(own, job->began, size);
    }
    return contents;
}

struct binary *record_jit_map(const struct record_job *job, struct guest_process *process)
{
    g_autofree char *name = NULL, *contents = NULL;
    const GByteArray *given;
    struct blob text = {0};

    if (process->sought_jit_map || !job->has_ended)
        return process->jit_map;
    process->sought_jit_map = true;
    name = g_strdup_printf("perf-%u.map", process->pid);
    if ((given = g_hash_table_lookup(job->jit_maps, GUINT_TO_POINTER(process->pid))))
        text = (struct blob){given->data, given->len};
    else if ((contents = find_map(job, name, &text.size)))
        text.data = (const uint8_t *)contents;
    return process->jit_map = text.data ? jit_map_read(name, text) : NULL;
}
