/* Gathers the files that may name a recording's addresses, and says what became of them. */
#include <errno.h>

#include "cli/home.h"
#include "cli/say.h"
#include "perf/cache.h"
#include "record.h"

static struct candidate *candidate_at(const struct record_job *job, unsigned index)
{
    return &g_array_index(job->candidates, struct candidate, index);
}

/* Two of a kind would leave it open which one a guest runs. */
static void add_candidate(struct record_job *job, struct candidate candidate)
{
    for (unsigned i = 0; i < job->candidates->len; i++) {
        const struct candidate *other = candidate_at(job, i);

        if (other->vm == candidate.vm && other->shift == candidate.shift &&
            g_bytes_equal(other->binary->elf, candidate.binary->elf)) {
            binary_free(candidate.binary);
            return;
        }
    }
    g_array_append_val(job->candidates, candidate);
}

static bool read_address(const char *text, uint64_t *address)
{
    char *end;

    errno = 0;
    *address = strtoull(text, &end, 16);
    return g_ascii_isxdigit(*text) && !*end && !errno;
}

bool record_add_symbols(struct record_job *job, const char *value, struct text *cause)
{
    const char *mark = g_file_test(value, G_FILE_TEST_EXISTS) ? NULL : strrchr(value, '@');
    g_autofree char *path = mark ? g_strndup(value, (size_t)(mark - value)) : g_strdup(value);
    struct candidate candidate = {.is_chosen = true, .is_fixed = mark};
    uint64_t address = 0;

    if (record_add_jit_map(job, value))
        return true;
    if (mark && !read_address(mark + 1, &address))
        return text_fail(cause, "expected a hexadecimal address after the @");
    if (!(candidate.binary = binary_load(path, cause)))
        return false;
    if (!candidate.binary->functions.list->len)
        return text_fail(cause, "it has no symbols");
    if (candidate.binary->syscall_entry && candidate.binary->has_code)
        kernels_offer(&job->kernels, path);
    candidate.shift = mark ? address - candidate.binary->lowest_address : 0;
    add_candidate(job, candidate);
    return true;
}

bool record_check_symbols(const struct record_job *job)
{
    if (count_vms(job->session.info) == 1 || job->session.choice.vm_name)
        return true;
    for (unsigned i = 0; i < job->candidates->len; i++) {
        if (!candidate_at(job, i)->binary->has_code) {
            say("%s holds no code to tell the VMs apart by; --vm says which one it names",
                candidate_at(job, i)->binary->path);
            return false;
        }
    }
    return true;
}

static void add_file(struct record_job *job, unsigned vm, const char *path)
{
    struct candidate candidate = {binary_load(path, &(struct text){0}), .vm = vm + 1};

    if (candidate.binary && candidate.binary->has_code)
        add_candidate(job, candidate);
    else
        binary_free(candidate.binary);
}

/* A Linux whose processes are seen needs the layout only before it has found its place. */
static void add_kernel(struct record_job *job, unsigned vm, const char *path)
{
    const struct kernel *kernel = job->kernels.vms[vm].kernel;
    struct candidate candidate = {kernel ? kernel_binary(kernel) : NULL, .vm = vm + 1};

    if (candidate.binary)
        g_array_append_val(job->candidates, candidate);
    else if (path)
        add_file(job, vm, path);
}

static void add_known_files(struct record_job *job)
{
    const struct session *session = &job->session;
    const struct tally_config *config = session->target.config;
    unsigned own = session->own_vm.length ? session->choice.vm : 0;

    for (unsigned vm = 0; vm < session->info->vm_count; vm++) {
        const struct tally_config_vm *booted =
            session_has_own_vms(session) ? tally_config_vm(config, vm - own) : NULL;

        if (choice_has_vm(&session->choice, vm))
            add_kernel(job, vm, booted ? booted->kernel : NULL);
    }
    if (!session_has_own_vms(session) || job->vms[own].guest)
        return;
    for (const char *const *path = tally_config_program_files(config); *path; path++)
        if (!g_file_test(*path, G_FILE_TEST_IS_SYMLINK) && binary_is_elf(*path))
            add_file(job, own, *path);
}

static struct binary *load_hypervisor(const struct stream_reader *reader)
{
    struct binary *binary = binary_load(home_symbols(), &(struct text){0});
    struct blob code =
        binary ? binary_code_at(binary, reader->info->code_address) : (struct blob){0};

    if (tally_stream_runs_code(reader->stream, code.data, code.size))
        return binary;
    say("the hypervisor's samples have no names: %s is not the one that runs", home_symbols());
    binary_free(binary);
    return NULL;
}

static struct binary *make_placeholders(void)
{
    struct functions functions = functions_create();

    functions_add(&functions, RECORD_SWITCH_ADDRESS, 1, "[world switch]");
    functions_add(&functions, RECORD_HOST_ADDRESS, 1, "[hypervisor]");
    return binary_from_functions("no-address", functions);
}

/* The kernel's binary leaves out the functions that it frees after its boot. */
static void gather_boot_code(const struct record_job *job, const struct taken_sample *sample,
                             GHashTable *functions[MAX_VMS])
{
    unsigned vm = (unsigned)sample->space.vm - 1;
    const struct kernel *kernel = sample->thread ? job->vms[vm].guest->kernel : NULL;
    const struct binary *lasting = kernel ? kernel_binary(kernel) : NULL;

    for (unsigned frame = 0; lasting && frame < sample->depth; frame++) {
        const struct region *region = samples_region(&job->samples, sample, frame);
        const struct function *function;
        uint64_t linked;

        if (!region || region->kind != REGION_KERNEL)
            continue;
        linked = samples_addresses(&job->samples, sample)[frame] - region->offset;
        if (binary_segment_at(lasting, linked) || !(function = kernel_function_at(kernel, linked)))
            continue;
        functions[vm] = functions[vm] ?: g_hash_table_new(NULL, NULL);
        g_hash_table_add(functions[vm], (void *)function);
    }
}

/* It takes the set over. */
static struct binary *make_boot_code(GHashTable *sampled)
{
    struct functions functions = functions_create();
    GHashTableIter walk;
    void *key;

    for (g_hash_table_iter_init(&walk, sampled); g_hash_table_iter_next(&walk, &key, NULL);) {
        const struct function *function = key;

        functions_add(&functions, function->address, function->size, function->name);
    }
    g_hash_table_unref(sampled);
    functions_finish(&functions);
    return binary_from_functions("kernel-init", functions);
}

/* What one pass has done with the files that its samples lie in. */
struct keeping {
    GHashTable *seen;
    bool fills_perf_cache;
    struct text not_kept, not_cached;
};

static void keep_batch(const struct record_job *job, struct keeping *keeping)
{
    for (unsigned i = 0; i < job->samples.list->len; i++) {
        const struct taken_sample *sample = samples_at(&job->samples, i);

        for (unsigned frame = 0; frame < MAX(sample->depth, 1U); frame++) {
            struct binary *binary = record_locate(job, sample, frame).binary;

            /* A file that a checkpoint has kept may have found its symbols since. */
            if (binary && g_hash_table_add(keeping->seen, binary) &&
                ((binary->kept_path && !job->has_ended) ||
                 binary_keep(binary, &keeping->not_kept)) &&
                binary->build_id.size && keeping->fills_perf_cache)
                perf_cache_add(binary, &keeping->not_cached);
        }
    }
}

void record_keep_binaries(const struct record_job *job)
{
    g_autoptr(GHashTable) seen = g_hash_table_new(NULL, NULL);

    keep_batch(job, &(struct keeping){.seen = seen});
}

static void keep_all_binaries(struct record_job *job)
{
    g_autoptr(GHashTable) seen = g_hash_table_new(NULL, NULL);
    struct keeping keeping = {.seen = seen, .fills_perf_cache = !job->options.skips_perf_cache};

    for (record_rewind(job); record_next_batch(job);)
        keep_batch(job, &keeping);
    if (keeping.not_kept.length)
        say("some samples have no names: %s", keeping.not_kept.chars);
    if (keeping.not_cached.length)
        say("'perf archive' will lack files: %s; -N does not try", keeping.not_cached.chars);
}

void record_prepare_names(struct record_job *job)
{
    if (job->placeholders)
        return;
    add_known_files(job);
    job->hypervisor = load_hypervisor(&job->reader);
    job->placeholders = make_placeholders();
}

void record_rewind(struct record_job *job)
{
    spool_rewind(&job->spool);
    layout_rewind(&job->layout);
}

bool record_next_batch(struct record_job *job)
{
    if (!spool_read(&job->spool, &job->samples))
        return false;
    record_filter(job);
    layout_recall(&job->layout, &job->samples);
    return true;
}

void record_find_names(struct record_job *job)
{
    GHashTable *boot_code[MAX_VMS] = {0};

    record_prepare_names(job);
    job->layout = layout_begin(job->candidates);
    for (spool_rewind(&job->spool); spool_read(&job->spool, &job->samples);) {
        record_filter(job);
        layout_add(&job->layout, &job->samples);
        job->sample_count += job->samples.list->len;
        for (unsigned i = 0; i < job->samples.list->len; i++) {
            job->throttled_count += samples_at(&job->samples, i)->throttled;
            gather_boot_code(job, samples_at(&job->samples, i), boot_code);
        }
    }
    layout_finish(&job->layout);
    for (unsigned vm = 0; vm < MAX_VMS; vm++)
        job->vms[vm].boot_code = boot_code[vm] ? make_boot_code(boot_code[vm]) : NULL;
    keep_all_binaries(job);
}
