#include "linux_guest.h"

#include "linux/orc.h"
#include "linux/task_name.h"
#include "perf/format.h"

#define KERNEL_HALF BIT(63)

/* Parents come from the guest's memory, so they may form a loop. */
#define MAX_GENERATIONS 1000

_Static_assert(UNWIND_REGISTERS == DWARF_REGISTERS, "samples have the unwinder's registers");

/* A process's, as one core last sent them. Another core's samples may be older or newer. */
struct mappings {
    uint64_t exec_id;
    unsigned count;
    const struct region *regions[]; /* in the order of their addresses */
};

/* One sample's. */
struct chain {
    struct linux_guest *guest;
    const struct linux_sample *state;
    const struct mappings *mappings; /* or NULL */
    unsigned depth;
    uint64_t addresses[PERF_MAX_FRAMES];
};

static guint hash_bytes(const void *key, size_t size)
{
    guint hash = 0;

    for (const uint8_t *at = key; size--; at++)
        hash = hash * 33 + *at;
    return hash;
}

/* A table whose entries are told apart by their first bytes. */
#define DEFINE_KEY(name, bytes)                                                                    \
    static guint hash_##name(gconstpointer key)                                                    \
    {                                                                                              \
        return hash_bytes(key, bytes);                                                             \
    }                                                                                              \
    static gboolean is_same_##name(gconstpointer one, gconstpointer other)                         \
    {                                                                                              \
        return memcmp(one, other, bytes) == 0;                                                     \
    }

DEFINE_KEY(process, offsetof(struct guest_process, pid))
DEFINE_KEY(thread, sizeof(struct guest_thread))
DEFINE_KEY(region, sizeof(struct region))

static void *intern(GHashTable *table, const void *entry, size_t size)
{
    void *kept = g_hash_table_lookup(table, entry);

    if (!kept)
        g_hash_table_add(table, kept = g_memdup2(entry, size));
    return kept;
}

static void free_process(void *pointer)
{
    struct guest_process *process = pointer;

    g_clear_pointer(&process->mappings, g_hash_table_unref);
    binary_free(process->jit_map);
    g_free(process);
}

struct linux_guest *linux_guest_create(const struct kernel *kernel, struct linux_scripts *scripts,
                                       struct file_sources sources, bool unwinds, char **chosen)
{
    struct linux_guest guest = {
        kernel,
        scripts,
        guest_files_create(sources),
        modules_create(kernel, sources.symfs, sources.initrd),
        unwinds,
        g_strdupv(chosen),
        .processes = g_hash_table_new_full(hash_process, is_same_process, free_process, NULL),
        .threads = g_hash_table_new_full(hash_thread, is_same_thread, g_free, NULL),
        .regions = g_hash_table_new_full(hash_region, is_same_region, g_free, NULL),
    };

    return g_memdup2(&guest, sizeof(guest));
}

void linux_guest_free(struct linux_guest *guest)
{
    if (!guest)
        return;
    g_strfreev(guest->chosen);
    g_hash_table_unref(guest->regions);
    g_hash_table_unref(guest->threads);
    g_hash_table_unref(guest->processes);
    modules_free(guest->modules);
    guest_files_free(guest->files);
    linux_scripts_free(guest->scripts);
    g_free(guest);
}

/* Until its first thread is seen, which may be never, it goes by the names of the others. */
static struct guest_process *note_process(struct linux_guest *guest, const struct guest_task *task,
                                          unsigned run)
{
    struct guest_process key = {task->pid ? task->process : TASK_KEY_IDLE, run, .pid = task->pid};
    struct guest_process *process = intern(guest->processes, &key, sizeof(key));
    bool is_leader = task->pid == task->tid;

    if (is_leader && !process->has_leader)
        process->is_named = false;
    process->has_leader |= is_leader;
    if (guest->chosen && task->pid && is_leader == process->has_leader)
        process->is_named |= task_is_among(guest->chosen, task->pid, task->comm);
    return process;
}

bool guest_process_is_chosen(const struct guest_process *process)
{
    for (unsigned i = 0; process && i < MAX_GENERATIONS; i++, process = process->parent)
        if (process->is_named)
            return true;
    return false;
}

static const struct guest_thread *note_thread(struct linux_guest *guest,
                                              const struct linux_sample *state, unsigned run)
{
    struct guest_thread thread = {note_process(guest, &state->task, run), state->task.tid, {0}};
    struct guest_process *child = thread.process;

    for (unsigned i = 0; i < state->ancestor_count; i++) {
        struct guest_process *parent = note_process(guest, &state->ancestors[i], run);

        child->parent = child->parent ?: parent;
        child = parent;
    }
    /* Each CPU's idle task has a name of its own, but perf has one for all. */
    g_strlcpy(thread.comm, thread.tid ? state->task.comm : "swapper", sizeof(thread.comm));
    return intern(guest->threads, &thread, sizeof(thread));
}

static struct mappings *copy_mappings(struct linux_guest *guest, const struct linux_sample *state)
{
    struct mappings *list = g_malloc(sizeof(*list) + state->mapping_count * sizeof(void *));

    *list = (struct mappings){state->exec_id, state->mapping_count};
    for (unsigned i = 0; i < list->count; i++) {
        const struct guest_mapping *mapping = &state->mappings[i];
        struct region region = {REGION_ANONYMOUS, mapping->start, .end = mapping->end};

        if (*mapping->path) {
            region.kind = REGION_FILE;
            region.offset = mapping->offset;
            region.file = guest_files_get(guest->files, mapping);
        }
        list->regions[i] = intern(guest->regions, &region, sizeof(region));
    }
    return list;
}

static const struct mappings *note_mappings(struct linux_guest *guest,
                                            struct guest_process *process,
                                            const struct linux_sample *state, unsigned core)
{
    const struct mappings *list;

    if (!process->mappings)
        process->mappings = g_hash_table_new_full(NULL, NULL, NULL, g_free);
    if (state->has_mappings)
        g_hash_table_insert(process->mappings, GUINT_TO_POINTER(core), copy_mappings(guest, state));
    list = g_hash_table_lookup(process->mappings, GUINT_TO_POINTER(core));
    return list && list->exec_id == state->exec_id ? list : NULL;
}

static int compare_address(const void *key, const void *entry)
{
    const struct region *region = *(const struct region *const *)entry;
    uint64_t address = *(const uint64_t *)key;

    return address < region->start ? -1 : address >= region->end;
}

static const struct region *user_region(const struct chain *chain, uint64_t address)
{
    const struct region *const *found =
        chain->mappings ? bsearch(&address, chain->mappings->regions, chain->mappings->count,
                                  sizeof(void *), compare_address)
                        : NULL;

    if (found && (*found)->file)
        guest_files_seek(chain->guest->files, (*found)->file);
    return found ? *found : NULL;
}

static const struct region *region_at(const struct chain *chain, uint64_t address)
{
    struct region region = {REGION_KERNEL, KERNEL_HALF, UINT64_MAX, .offset = chain->state->slide};
    struct module *module;

    if (address < KERNEL_HALF)
        return user_region(chain, address);
    if ((module = modules_at(chain->guest->modules, address)))
        region = (struct region){REGION_MODULE, module->start, module->start + module->size,
                                 .module = module};
    return intern(chain->guest->regions, &region, sizeof(region));
}

static bool find_code(void *context, uint64_t address, struct cfi **cfi, uint64_t *linked)
{
    const struct region *region = user_region(context, address);
    const struct guest_file *file = region ? region->file : NULL;

    if (file && file->cfi && !file->differs &&
        binary_address_of(file->binary, address - region->start + region->offset, linked))
        *cfi = file->cfi;
    return region;
}

/*
 * The hypervisor has followed frame pointers, also in 32-bit code and beyond the stack's copy. Its
 * chain takes over from the last address that the two have in common.
 */
static bool extend(struct chain *chain, const struct tally_sample *sample)
{
    unsigned depth = chain->depth, from = sample->depth;

    while (from > 1 && sample->addresses[from - 1] - 1 != chain->addresses[depth - 1])
        from--;
    if (from == 1 && depth > 1)
        return false;
    for (; from < sample->depth && chain->depth < PERF_MAX_FRAMES; from++)
        chain->addresses[chain->depth++] = sample->addresses[from] - 1;
    return chain->depth > depth;
}

static enum unwind_end add_user_frames(struct chain *chain)
{
    const struct linux_sample *state = chain->state;
    struct unwind_input input = {state->user, state->user_stack.address, state->user_stack.bytes,
                                 find_code, chain};
    unsigned count = PERF_MAX_FRAMES - chain->depth;
    enum unwind_end end = unwind_stack(&input, chain->addresses + chain->depth, &count);

    chain->depth += count;
    return end;
}

static enum unwind_end add_kernel_frames(struct chain *chain)
{
    struct kernel_chain found;

    orc_unwind(chain->guest->kernel, chain->guest->modules, chain->state, &found);
    for (unsigned i = 0; i < found.count; i++)
        chain->addresses[chain->depth++] = found.addresses[i];
    return found.end == CHAIN_CUT_SHORT ? UNWIND_LOST : UNWIND_WHOLE;
}

/* As in perf, the user's frames follow even a kernel's chain that was cut short. */
static void unwind(struct chain *chain, const struct tally_sample *sample)
{
    const struct linux_sample *state = chain->state;
    struct chain_counts *counts = &chain->guest->chains;
    enum unwind_end end = state->in_kernel ? add_kernel_frames(chain) : UNWIND_WHOLE;

    if (state->has_user) {
        enum unwind_end user_end = add_user_frames(chain);

        end = end == UNWIND_WHOLE ? user_end : end;
    }
    if (!chain->depth || chain->addresses[0] != sample->addresses[0]) {
        chain->addresses[0] = sample->addresses[0];
        chain->depth = 1;
    }
    counts->all++;
    if (!state->in_kernel && !state->has_user) {
        counts->without_stack++;
        extend(chain, sample);
    } else if (end != UNWIND_WHOLE && (state->in_kernel || !extend(chain, sample))) {
        counts->out_of_stack += end == UNWIND_OUT_OF_STACK;
        counts->lost += end == UNWIND_LOST;
    }
}

/* Early in its boot, a kernel has no task yet, and at first not even its place. */
static bool is_placed(const struct linux_guest *guest, const struct linux_sample *state,
                      const struct tally_sample *sample)
{
    return state->task.process != TASK_KEY_EARLY_BOOT ||
           (sample->lstar && kernel_slide(guest->kernel, sample->lstar) == state->slide);
}

void linux_guest_take(struct linux_guest *guest, struct samples *samples,
                      const struct tally_sample *sample)
{
    const struct linux_sample *state = linux_decode_sample(guest->scripts, sample);
    struct chain chain = {guest, state, .depth = 0};
    struct tally_sample whole = *sample;
    const struct guest_thread *thread;
    const struct region *leaf;
    struct taken_sample *taken;

    guest->kernel_differs |= state && state->kernel_differs;
    if (!state || state->kernel_differs || !sample->depth || !is_placed(guest, state, sample)) {
        samples_take(samples, sample);
        return;
    }
    modules_update(guest->modules, state);
    thread = note_thread(guest, state, sample->run);
    chain.mappings = note_mappings(guest, thread->process, state, sample->core);
    leaf = user_region(&chain, sample->addresses[0]);
    if (leaf && leaf->file && sample->code_size)
        guest_file_check(leaf->file, sample->addresses[0] - leaf->start + leaf->offset,
                         (struct blob){sample->code, sample->code_size});
    if (guest->unwinds) {
        unwind(&chain, sample);
        whole.addresses = chain.addresses;
        whole.depth = chain.depth;
    }
    samples_take(samples, &whole);
    taken = samples_at(samples, samples->list->len - 1);
    taken->thread = thread;
    for (unsigned i = 0; i < whole.depth; i++)
        samples->regions->pdata[taken->first_address + i] =
            (void *)region_at(&chain, whole.addresses[i]);
}
