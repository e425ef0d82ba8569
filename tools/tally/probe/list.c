#include "list.h"

#include <string.h>

#include "cli/notes.h"
#include "open.h"
#include "tally/catalog.h"
#include "values.h"

struct listing {
    const char *pattern;
    bool shows_fields, json;
    GHashTable *seen;
};

/* A pattern may leave out the point's type. */
static bool matches(const char *pattern, const char *name)
{
    for (const char *part = name; part; part = strchr(part, ':'), part += part != NULL)
        if (!pattern || g_pattern_match_simple(pattern, part))
            return true;
    return false;
}

/* Takes the name over. */
static bool offer(struct listing *listing, char *name)
{
    g_autoptr(GString) line =
        g_string_new(listing->json ? "{\"type\": \"point\", \"data\": " : name);

    if (!matches(listing->pattern, name) || g_hash_table_contains(listing->seen, name)) {
        g_free(name);
        return false;
    }
    g_hash_table_add(listing->seen, name);
    if (listing->json) {
        json_append_string(line, name);
        g_string_append(line, "}");
    }
    puts(line->str);
    return true;
}

static void list_events(struct listing *listing, const struct session *session)
{
    struct tally_catalog *catalog =
        session->tally ? tally_catalog_open(session->tally) : tally_catalog_for_cpu(NULL, NULL);
    const struct tally_catalog_entry *entry;

    for (unsigned i = 0; catalog && (entry = tally_catalog_entry(catalog, i)); i++)
        if (entry->generic && entry->has_code &&
            (!session->tally || entry->support == TALLY_SUPPORTED))
            offer(listing, g_strdup_printf("hardware:%s:", entry->name));
    tally_catalog_close(catalog);
}

static void list_fixed_points(struct listing *listing, const struct session *session)
{
    static const char *const units[] = {"hz", "s", "ms", "us"};

    offer(listing, g_strdup("BEGIN"));
    offer(listing, g_strdup("END"));
    list_events(listing, session);
    for (size_t i = 0; i < 2 * ARRAY_SIZE(units); i++)
        offer(listing, g_strdup_printf("%s:%s:", i < ARRAY_SIZE(units) ? "interval" : "profile",
                                       units[i % ARRAY_SIZE(units)]));
    for (unsigned point = 0; point < TALLY_POINT_COUNT; point++) {
        if (!offer(listing, g_strdup_printf("tracepoint:tally:%s", probe_trace_point_name(point))))
            continue;
        for_each_bit (field, listing->shows_fields ? tally_point_fields(point) : 0)
            if (probe_field_name(field))
                printf("    args.%s\n", probe_field_name(field));
    }
}

static int compare_names(const void *a, const void *b)
{
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

/* Each function has a kretprobe too, which is listed only when it is asked for. */
static void list_functions(struct listing *listing, const struct probe_target *target)
{
    bool wants_returns = listing->pattern && g_str_has_prefix(listing->pattern, "kretprobe:");
    g_autoptr(GPtrArray) names = g_ptr_array_new();

    if (!target->symbol_count)
        say("note: a kernel's functions have no names: %s", target->why_no_symbols);
    for (unsigned i = 0; i < target->symbol_count; i++)
        if (target->symbols[i].is_function)
            g_ptr_array_add(names, (void *)target->symbols[i].name);
    g_ptr_array_sort(names, compare_names);
    for (unsigned i = 0; i < names->len; i++)
        offer(listing,
              g_strconcat(wants_returns ? "kretprobe:" : "kprobe:", names->pdata[i], NULL));
}

static void list_kernel(struct listing *listing, struct session *session, struct kernels *kernels,
                        unsigned vm)
{
    struct probe_kernel *kernel = probe_kernel_find(kernels, session, vm);

    list_functions(listing, &kernel->target);
    probe_kernel_free(kernel);
}

static bool list_own_kernels(struct listing *listing, struct session *session,
                             struct kernels *kernels)
{
    const char *wanted = session->choice.vm_name;
    const struct tally_config_vm *it;
    bool is_found = false;

    session->has_machine = true;
    for (unsigned vm = 0; (it = tally_config_vm(session->target.config, vm)); vm++) {
        if (!wanted || g_str_equal(wanted, it->name)) {
            list_kernel(listing, session, kernels, vm);
            is_found = true;
        }
    }
    return is_found || tally_fail(TALLY_ERROR_NOT_FOUND, "there is no VM called '%s'", wanted);
}

int probe_list(struct session *session, struct kernels *kernels, const char *pattern, bool json)
{
    struct target *target = &session->target;
    g_autoptr(GHashTable) seen = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    struct listing listing = {pattern, verbosity == VERBOSITY_FULL && !json, json, seen};
    bool has_files = target_has_guest(target) || target->file;

    if (has_files ? !session_check(session, target_load(target))
                  : target->port && !session_open(session))
        return session_close(session);
    list_fixed_points(&listing, session);
    if (has_files)
        session_check(session, list_own_kernels(&listing, session, kernels));
    for (unsigned vm = 0; session->tally && vm < session->info->vm_count; vm++)
        if (session->info->vms[vm].vcpu_count && choice_has_vm(&session->choice, vm))
            list_kernel(&listing, session, kernels, vm);
    if (!has_files && !session->tally)
        say("note: with a TARGET, this lists its kernel's functions too");
    if (!g_hash_table_size(seen) && !session->cut_short)
        session_check(session, tally_fail(TALLY_ERROR_NOT_FOUND, "no point matches '%s'", pattern));
    return session_close(session);
}
