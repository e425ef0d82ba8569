#include "layout.h"

#include <string.h>

/* Linux moves itself by multiples of this. */
#define KERNEL_ALIGNMENT LARGE_PAGE_BYTES

static void process_free(void *pointer)
{
    struct process *process = pointer;

    g_array_unref(process->placements);
    g_array_unref(process->holes);
    g_hash_table_unref(process->all_code_bytes);
    g_free(process);
}

static struct process *process_begin(struct layout *layout, const struct space *space)
{
    struct process *process = g_new(struct process, 1);

    *process = (struct process){
        .space = *space,
        .number = layout->processes->len,
        .first_sample = layout->sample_count,
        .placements = g_array_new(false, false, sizeof(struct placement)),
        .holes = g_array_new(false, false, sizeof(uint64_t)),
        .all_code_bytes = g_hash_table_new(NULL, NULL),
    };
    g_ptr_array_add(layout->processes, process);
    g_tree_replace(layout->current, &process->space, process);
    return process;
}

static bool covers(const struct placement *placement, uint64_t address)
{
    return binary_segment_at(placement->candidate->binary, address - placement->shift);
}

static const struct placement *placement_at(const struct process *process, uint64_t address)
{
    for (unsigned i = 0; i < process->placements->len; i++)
        if (covers(layout_placement(process, i), address))
            return layout_placement(process, i);
    return NULL;
}

bool layout_is_hole(const struct process *process, uint64_t address)
{
    for (unsigned i = 0; i < process->holes->len; i++)
        if (g_array_index(process->holes, uint64_t, i) == ALIGN_DOWN(address, PAGE_BYTES))
            return true;
    return false;
}

const struct placement *layout_find(const struct process *process, uint64_t address)
{
    return layout_is_hole(process, address) ? NULL : placement_at(process, address);
}

/* Linux patches and relocates its code, so there half of the bytes will do. */
static bool matches_code(const struct code_bytes *code_bytes, const struct placement *placement,
                         bool is_user)
{
    const struct binary *binary = placement->candidate->binary;
    struct blob code = binary_code_at(binary, code_bytes->address - placement->shift);
    size_t size = MIN(code.size, code_bytes->size), same = 0;

    if (!code.size)
        return covers(placement, code_bytes->address);
    for (size_t i = 0; i < size; i++)
        same += code.data[i] == code_bytes->bytes[i];
    return is_user || !binary->syscall_entry ? same == size : 2 * same >= size;
}

/* Where the user, the guest's LSTAR or the linker says that it lies. */
static bool is_where_expected(struct placement *placement, const struct taken_sample *sample)
{
    const struct candidate *candidate = placement->candidate;
    uint64_t entry = candidate->binary->syscall_entry;

    placement->shift = candidate->shift;
    if (entry && !candidate->is_fixed) {
        placement->shift = sample->lstar - entry;
        if (!sample->lstar || placement->shift % KERNEL_ALIGNMENT)
            return false;
    }
    return matches_code(sample->code_bytes, placement, sample->space.root);
}

/* Counts the pages of the file that hold those bytes at that place. */
static unsigned search(struct placement *placement, const struct code_bytes *code_bytes)
{
    const struct binary *binary = placement->candidate->binary;
    unsigned count = 0;

    for (unsigned i = 0; i < binary->segments->len; i++) {
        uint64_t start = binary_segment(binary, i)->address;
        struct blob code = binary_code_at(binary, start);

        for (size_t at = (code_bytes->address - start) % PAGE_BYTES;
             at + sizeof(code_bytes->bytes) <= code.size; at += PAGE_BYTES) {
            if (memcmp(code.data + at, code_bytes->bytes, sizeof(code_bytes->bytes)) == 0) {
                placement->shift = code_bytes->address - (start + at);
                count++;
            }
        }
    }
    return count;
}

static unsigned count_fits(struct placement *placement, const struct taken_sample *sample)
{
    const struct candidate *candidate = placement->candidate;

    if (candidate->vm && candidate->vm != sample->space.vm)
        return 0;
    if (is_where_expected(placement, sample))
        return 1;
    if (candidate->is_fixed || sample->code_bytes->size < sizeof(sample->code_bytes->bytes) ||
        (candidate->binary->syscall_entry && sample->space.root))
        return 0;
    return search(placement, sample->code_bytes);
}

/* Returns how many placements fit. `found` is one of them. */
static unsigned find(const struct layout *layout, const struct taken_sample *sample, bool chosen,
                     struct placement *found)
{
    unsigned count = 0;

    for (unsigned i = 0; i < layout->candidates->len; i++) {
        struct placement trial = {&g_array_index(layout->candidates, struct candidate, i), 0};
        unsigned fits = trial.candidate->is_chosen == chosen ? count_fits(&trial, sample) : 0;

        if (fits)
            *found = trial;
        count += fits;
    }
    return count;
}

static bool overlap(const struct placement *a, const struct placement *b)
{
    for (unsigned i = 0; i < a->candidate->binary->segments->len; i++)
        if (covers(b, binary_segment(a->candidate->binary, i)->address + a->shift))
            return true;
    return false;
}

static bool has_room(const struct process *process, const struct placement *placement)
{
    for (unsigned i = 0; i < process->placements->len; i++)
        if (overlap(layout_placement(process, i), placement) ||
            overlap(placement, layout_placement(process, i)))
            return false;
    return true;
}

static bool is_contradicted(const struct process *process, const struct placement *placement)
{
    GHashTableIter walk;
    void *key;

    for (g_hash_table_iter_init(&walk, process->all_code_bytes);
         g_hash_table_iter_next(&walk, &key, NULL);) {
        const struct code_bytes *code_bytes = key;

        if (covers(placement, code_bytes->address) && !matches_code(code_bytes, placement, true))
            return true;
    }
    return false;
}

/* Page tables are used again by later programs. What contradicts a process begins the next. */
static struct process *hear(struct layout *layout, struct process *process,
                            const struct taken_sample *sample)
{
    const struct placement *known = placement_at(process, sample->code_bytes->address);
    bool is_user = sample->space.root;
    struct placement found;

    if (known && (!is_user || matches_code(sample->code_bytes, known, true)))
        return process;
    if (known)
        process = process_begin(layout, &sample->space);
    if ((find(layout, sample, true, &found) ?: find(layout, sample, false, &found)) != 1)
        return process;
    if (is_user && (!has_room(process, &found) || is_contradicted(process, &found)))
        process = process_begin(layout, &sample->space);
    if (has_room(process, &found))
        g_array_append_val(process->placements, found);
    return process;
}

/*
 * It stands if most of the sampled code matches, and the pages of the others become holes. But
 * Linux patches its hottest code the most, and a bzImage that fits elsewhere fits there too.
 */
static bool stands(struct process *process, const struct placement *placement)
{
    g_autoptr(GArray) holes = g_array_new(false, false, sizeof(uint64_t));
    unsigned agreeing = 0;
    GHashTableIter walk;
    void *key;

    for (g_hash_table_iter_init(&walk, process->all_code_bytes);
         g_hash_table_iter_next(&walk, &key, NULL);) {
        const struct code_bytes *code_bytes = key;
        uint64_t page = ALIGN_DOWN(code_bytes->address, PAGE_BYTES);

        if (matches_code(code_bytes, placement, process->space.root))
            agreeing++;
        else if (covers(placement, code_bytes->address))
            g_array_append_val(holes, page);
    }
    if (placement->candidate->binary->syscall_entry)
        return agreeing > 3 * holes->len;
    if (agreeing > holes->len)
        g_array_append_vals(process->holes, holes->data, holes->len);
    return agreeing > holes->len;
}

static void judge(struct process *process)
{
    for (unsigned i = process->placements->len; i--;)
        if (stands(process, layout_placement(process, i)))
            layout_placement(process, i)->candidate->uses++;
        else
            g_array_remove_index(process->placements, i);
}

struct layout layout_begin(GArray *candidates)
{
    return (struct layout){.candidates = candidates,
                           .processes = g_ptr_array_new_with_free_func(process_free),
                           .current = g_tree_new((GCompareFunc)space_compare)};
}

void layout_release(struct layout *layout)
{
    g_clear_pointer(&layout->current, g_tree_unref);
    g_clear_pointer(&layout->processes, g_ptr_array_unref);
}

void layout_add(struct layout *layout, struct samples *samples)
{
    for (unsigned i = 0; i < samples->list->len; i++, layout->sample_count++) {
        struct taken_sample *sample = samples_at(samples, i);
        struct process *process;

        if (sample_is_in_host(sample))
            continue;
        process =
            g_tree_lookup(layout->current, &sample->space) ?: process_begin(layout, &sample->space);
        if (sample->code_bytes &&
            !g_hash_table_contains(process->all_code_bytes, sample->code_bytes)) {
            process = hear(layout, process, sample);
            g_hash_table_add(process->all_code_bytes, (void *)sample->code_bytes);
        }
        sample->process = process;
    }
}

void layout_finish(struct layout *layout)
{
    for (unsigned i = 0; i < layout->processes->len; i++)
        judge(layout->processes->pdata[i]);
}

void layout_rewind(struct layout *layout)
{
    layout->sample_count = layout->next_process = 0;
}

void layout_recall(struct layout *layout, struct samples *samples)
{
    for (unsigned i = 0; i < samples->list->len; i++, layout->sample_count++) {
        struct taken_sample *sample = samples_at(samples, i);

        for (; layout->next_process < layout->processes->len; layout->next_process++) {
            struct process *process = layout->processes->pdata[layout->next_process];

            if (process->first_sample > layout->sample_count)
                break;
            g_tree_replace(layout->current, &process->space, process);
        }
        sample->process =
            sample_is_in_host(sample) ? NULL : g_tree_lookup(layout->current, &sample->space);
    }
}
