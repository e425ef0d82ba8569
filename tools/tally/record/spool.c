#include "spool.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#define BATCH_SAMPLES 4096

static FILE *open_nameless(const char *beside)
{
    g_autofree char *path = g_strconcat(beside, ".XXXXXX", NULL);
    int file = mkostemp(path, O_CLOEXEC);

    if (file < 0)
        return NULL;
    unlink(path);
    return fdopen(file, "w+");
}

static bool put(FILE *file, const void *items, size_t size, size_t count)
{
    return fwrite(items, size, count, file) == count;
}

bool spool_add(struct spool *spool, const struct samples *samples)
{
    for (unsigned i = 0; i < samples->list->len; i++) {
        const struct taken_sample *sample = samples_at(samples, i);
        struct spool_core *core = &spool->cores[sample->core % MAX_CORES];

        spool->core_count = MAX(spool->core_count, sample->core % MAX_CORES + 1U);
        if (!core->file && !(core->file = open_nameless(spool->beside)))
            return false;
        if (!put(core->file, sample, sizeof(*sample), 1))
            return false;
        if (sample->depth && !(put(core->file, samples_addresses(samples, sample), sizeof(uint64_t),
                                   sample->depth) &&
                               put(core->file, samples->regions->pdata + sample->first_address,
                                   sizeof(void *), sample->depth)))
            return false;
    }
    for (unsigned i = 0; i < spool->core_count; i++)
        if (spool->cores[i].file && fflush(spool->cores[i].file))
            return false;
    return true;
}

static void look_ahead(struct spool *spool, struct spool_core *core)
{
    core->has_next = fread(&core->next, sizeof(core->next), 1, core->file);
    if (ferror(core->file))
        spool->error = errno;
}

void spool_rewind(struct spool *spool)
{
    for (unsigned i = 0; i < spool->core_count; i++) {
        if (!spool->cores[i].file)
            continue;
        rewind(spool->cores[i].file);
        look_ahead(spool, &spool->cores[i]);
    }
}

static struct spool_core *earliest(struct spool *spool)
{
    struct spool_core *found = NULL;

    for (struct spool_core *core = spool->cores; core < spool->cores + spool->core_count; core++)
        if (core->has_next && (!found || core->next.tsc < found->next.tsc))
            found = core;
    return found;
}

static bool take_next(struct spool_core *core, struct samples *samples)
{
    unsigned first = samples->addresses->len, depth = core->next.depth;

    core->next.first_address = first;
    g_array_append_val(samples->list, core->next);
    if (!depth)
        return true;
    g_array_set_size(samples->addresses, first + depth);
    g_ptr_array_set_size(samples->regions, (int)(first + depth));
    return fread(&g_array_index(samples->addresses, uint64_t, first), sizeof(uint64_t), depth,
                 core->file) == depth &&
           fread(samples->regions->pdata + first, sizeof(void *), depth, core->file) == depth;
}

bool spool_read(struct spool *spool, struct samples *samples)
{
    struct spool_core *core;

    samples_clear(samples);
    while (!spool->error && samples->list->len < BATCH_SAMPLES && (core = earliest(spool))) {
        if (take_next(core, samples))
            look_ahead(spool, core);
        else
            spool->error = ferror(core->file) ? errno : EIO;
    }
    return !spool->error && samples->list->len;
}

void spool_close(struct spool *spool)
{
    for (unsigned i = 0; i < spool->core_count; i++)
        g_clear_pointer(&spool->cores[i].file, fclose);
    spool->core_count = 0;
}
