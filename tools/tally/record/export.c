/*
 * Puts a recording in perf's terms. Linux's processes and threads keep their IDs. The hypervisor is
 * one more process and each address space of another guest's another, and those have a thread for
 * every vCPU that they ran on.
 *
 * perf takes the records in the file's order. So each name and each mapping is written just before
 * the first sample that needs it, and again if another has taken its place.
 */
#include "record.h"

#include "core/lib/ratio.h"
#include "symbols/printable.h"

#define NS_PER_MS 1000000

#define MAX_PID (4 * MIB) /* Linux's PID_MAX_LIMIT */

/* What perf has been told about one ID. */
struct told {
    const struct guest_process *process;
    const struct guest_thread *thread; /* whose name it has */
    GArray *maps;                      /* of a PID; of struct told_map, with the newest last */
};

struct told_map {
    uint64_t start, end, offset;
    const void *source;
};

struct exporter {
    const struct record_job *job;
    struct perf_writer writer;
    GHashTable *told;    /* by TID */
    GHashTable *threads; /* the TIDs that are made up, by thread_key() */
    uint32_t next_tid;
    GHashTable *ids; /* build IDs, by path */
    struct perf_event_spec specs[TALLY_MAX_SAMPLE_EVENTS];
    uint64_t lost; /* that perf has been told of */
};

static void free_told(void *pointer)
{
    struct told *told = pointer;

    g_array_unref(told->maps);
    g_free(told);
}

static struct told *told_about(struct exporter *out, uint32_t tid)
{
    struct told *told = g_hash_table_lookup(out->told, GUINT_TO_POINTER(tid));

    if (!told) {
        told = g_new0(struct told, 1);
        told->maps = g_array_new(false, false, sizeof(struct told_map));
        g_hash_table_insert(out->told, GUINT_TO_POINTER(tid), told);
    }
    return told;
}

static const char *vm_name(const struct exporter *out, const struct taken_sample *sample)
{
    return out->job->session.info->vms[sample->space.vm - 1].name;
}

static void *thread_key(uint32_t pid, const struct taken_sample *sample)
{
    return (void *)((uint64_t)pid << 32 | sample->space.vm << 8 | sample->vcpu);
}

static struct perf_comm made_up_thread(struct exporter *out, const struct taken_sample *sample)
{
    uint32_t pid = PERF_HOST_PID + (sample->process ? 1 + sample->process->number : 0);
    struct perf_comm thread = {
        pid, GPOINTER_TO_UINT(g_hash_table_lookup(out->threads, thread_key(pid, sample)))};
    struct text name = {0};

    if (thread.tid)
        return thread;
    thread.tid = out->next_tid++;
    g_hash_table_insert(out->threads, thread_key(pid, sample), GUINT_TO_POINTER(thread.tid));
    if (sample->process)
        perf_write_comm(&out->writer, (struct perf_comm){pid, pid}, vm_name(out, sample));
    else
        text_add(&name, sample->space.vm ? "tallyvisor/" : "tallyvisor");
    if (sample->space.vm)
        text_add(&name, "%s", vm_name(out, sample));
    perf_write_comm(&out->writer, thread, name.chars);
    return thread;
}

static void put_command(struct exporter *out, const struct taken_sample *sample,
                        struct perf_comm thread)
{
    g_autofree char *comm = printable_copy(sample->thread->comm);
    struct text name = {0};

    if (!out->job->options.per_process)
        text_add(&name, "%s", vm_name(out, sample));
    else if (record_has_several_vms(out->job))
        text_add(&name, "%s/%s", vm_name(out, sample), comm);
    else
        text_add(&name, "%s", comm);
    perf_write_comm(&out->writer, thread, name.chars);
}

/* Linux uses IDs again, and then perf must forget what it knew about them. */
static struct told *claim(struct exporter *out, struct perf_comm thread,
                          const struct guest_process *process)
{
    struct told *told = told_about(out, thread.tid);

    if (told->process && told->process != process) {
        perf_write_fork(&out->writer, thread);
        g_array_set_size(told->maps, 0);
        told->thread = NULL;
    }
    told->process = process;
    return told;
}

static struct perf_comm linux_thread(struct exporter *out, const struct taken_sample *sample)
{
    const struct guest_process *process = sample->thread->process;
    uint32_t base = record_has_several_vms(out->job) ? (sample->space.vm - 1) * PERF_IDS_PER_VM : 0;
    struct perf_comm thread = {base + process->pid % MAX_PID, base + sample->thread->tid % MAX_PID};
    struct perf_comm leader = {thread.pid, thread.pid};
    struct told *told = claim(out, leader, process);

    /* Until the first thread is sampled itself, its name is not known. */
    if (!told->thread) {
        put_command(out, sample, leader);
        told->thread = sample->thread;
    }
    told = claim(out, thread, process);
    if (told->thread != sample->thread)
        put_command(out, sample, thread);
    told->thread = sample->thread;
    return thread;
}

static const struct told_map *told_map_at(const struct told *told, uint64_t address)
{
    for (unsigned i = told->maps->len; i--;) {
        const struct told_map *map = &g_array_index(told->maps, struct told_map, i);

        if (address >= map->start && address < map->end)
            return map;
    }
    return NULL;
}

/* False if another file has that path. */
static bool note_id(struct exporter *out, const char *path, const struct build_id *id)
{
    const struct build_id *noted = g_hash_table_lookup(out->ids, path);

    if (out->job->options.omits_build_ids)
        return false;
    if (!noted && id->size)
        g_hash_table_insert(out->ids, g_strdup(path), (void *)id);
    return id->size && (!noted || build_id_equal(noted, id));
}

/*
 * A file that was not found keeps its path if it has a build ID, so that perf can find it later.
 * Without one, perf would take this computer's file of that path, and give wrong names.
 */
static char *name_of(struct exporter *out, const struct place *place)
{
    const struct region *region = place->region;
    g_autofree char *name = NULL;

    if (place->binary && place->binary->kept_path) {
        note_id(out, place->binary->kept_path, &place->binary->build_id);
        return g_strdup(place->binary->kept_path);
    }
    if (!region || region->kind == REGION_KERNEL)
        return g_strdup(place->is_changed ? "[changed code]" : "[unknown]");
    if (region->kind == REGION_ANONYMOUS)
        return g_strdup("[anonymous]");
    name = printable_copy(region->file ? region->file->path : region->module->name);
    if (region->file && !place->binary && *name == '/' && strlen(name) < PATH_MAX &&
        note_id(out, name, &region->file->build_id))
        return g_steal_pointer(&name);
    return g_strdup_printf("[%.*s, not found]", NAME_MAX, basename(name));
}

static void put_map(struct exporter *out, uint32_t pid, const struct place *place)
{
    struct told *told = told_about(out, pid);
    const struct told_map *old = told_map_at(told, place->address);
    struct told_map map = {place->start, place->end, place->offset, place->binary};
    bool is_unknown = !place->binary && (!place->region || place->region->kind == REGION_KERNEL);
    g_autofree char *name = NULL;

    if (!place->binary && !is_unknown)
        map.source = place->region;
    if (old ? old->source == map.source &&
                  (is_unknown || old->start - old->offset == map.start - map.offset)
            : is_unknown && !place->is_changed)
        return;
    for (unsigned i = told->maps->len; i--;) {
        old = &g_array_index(told->maps, struct told_map, i);
        if (old->start >= map.start && old->end <= map.end)
            g_array_remove_index(told->maps, i);
    }
    g_array_append_val(told->maps, map);
    name = name_of(out, place);
    perf_write_mmap(&out->writer,
                    (struct perf_mmap){pid, pid, map.start, map.end - map.start, map.offset}, name);
}

/* Mappings without names go first, since one with names may lie within one of those. */
static void put_sample(struct exporter *out, const struct taken_sample *sample)
{
    const struct record_job *job = out->job;
    struct perf_comm thread =
        sample->thread ? linux_thread(out, sample) : made_up_thread(out, sample);
    struct perf_sample fields = {
        .id = sample->event + 1UL,
        .pid = thread.pid,
        .tid = thread.tid,
        .time = ratio_scale(sample->tsc, NS_PER_MS, job->session.info->tsc_khz),
        .cpu = sample->core,
        .period = sample->period,
    };
    struct place places[PERF_MAX_FRAMES];
    unsigned depth = sample->depth ?: 1;

    for (unsigned i = 0; i < depth; i++) {
        places[i] = record_locate(job, sample, i);
        if (!places[i].binary)
            put_map(out, thread.pid, &places[i]);
    }
    for (unsigned i = 0; i < depth; i++)
        if (places[i].binary)
            put_map(out, thread.pid, &places[i]);
    perf_write_sample(&out->writer, fields,
                      samples_addresses(&job->samples, sample) ?: &places->address, depth);
}

bool exporter_commit(struct exporter *out)
{
    g_autoptr(GArray) ids = g_array_new(false, false, sizeof(struct perf_file_id));
    const struct session *session = &out->job->session;
    g_autofree char *cpu = g_strconcat(
        session->info->brand, session_is_modelled(session) ? PERF_MODELLED_MARK : "", NULL);
    uint64_t lost = out->job->reader.info->lost;
    GHashTableIter walk;
    void *path, *id;

    if (lost > out->lost)
        perf_write_lost(&out->writer, lost - out->lost);
    out->lost = lost;
    for (g_hash_table_iter_init(&walk, out->ids); g_hash_table_iter_next(&walk, &path, &id);)
        g_array_append_val(ids, ((struct perf_file_id){path, *(const struct build_id *)id}));
    out->writer.ids = (const struct perf_file_id *)ids->data;
    out->writer.id_count = ids->len;
    out->writer.cpu = cpu;
    return perf_write_commit(&out->writer);
}

void exporter_add_batch(struct exporter *out)
{
    for (unsigned i = 0; i < out->job->samples.list->len; i++)
        put_sample(out, samples_at(&out->job->samples, i));
}

struct exporter *exporter_open(const struct record_job *job, FILE *file, unsigned process_count)
{
    const struct tally_events *events = job->reader.info->events;
    struct exporter *out = g_new(struct exporter, 1);

    *out = (struct exporter){
        .job = job,
        .writer = {.file = file,
                   .events = out->specs,
                   .event_count = events->count,
                   .callchains = job->options.call_graph != CALL_GRAPH_NONE,
                   .is_pipe = record_goes_to_pipe(&job->options),
                   .compression = job->options.compression},
        .lost = job->part.lost,
        .told = g_hash_table_new_full(NULL, NULL, NULL, free_told),
        .threads = g_hash_table_new(NULL, NULL),
        .next_tid = PERF_HOST_PID + 1 + process_count,
        .ids = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL),
    };
    for (unsigned i = 0; i < events->count; i++) {
        const struct tally_event *event = &events->list[i];

        out->specs[i] =
            (struct perf_event_spec){event->name, event->selector[0] ?: event->selector[1],
                                     job->options.period, job->options.frequency};
    }
    perf_write_begin(&out->writer);
    perf_write_comm(&out->writer, (struct perf_comm){PERF_HOST_PID, PERF_HOST_PID}, "tallyvisor");
    return out;
}

void exporter_free(struct exporter *out)
{
    perf_write_release(&out->writer);
    g_hash_table_unref(out->told);
    g_hash_table_unref(out->threads);
    g_hash_table_unref(out->ids);
    g_free(out);
}
