#include "processes.h"

#include <string.h>

#include "cli/say.h"
#include "core/lib/utf8.h"
#include "linux/task_name.h"

/* Parents come from the guest's memory, so they may form a loop. */
#define MAX_GENERATIONS 1000

/* A thread or a process, as it was seen last. */
struct name {
    uint64_t key, vm; /* these two are its key in the table, with `is_process` */
    uint64_t is_process;
    uint64_t task[TALLY_TASK_WORDS], seen_tsc;
};

enum process_option {
    PER_PROCESS,
    PER_THREAD,
    PID,
    TID,
    NO_INHERIT,
    SYMBOLS
};

static const struct option_spec specs[] = {
    [PER_PROCESS] = {"per-process", NULL, "list each of the guest's processes"},
    [PER_THREAD] = {"per-thread", NULL, "list each of the guest's threads"},
    [PID] = {"p,pid", "PID|NAME", "only these processes and their children, such as 12,nginx"},
    [TID] = {"t,tid", "TID|NAME", "only these threads"},
    [NO_INHERIT] = {"i,no-inherit", NULL,
                    "leave out the children of -p's processes, or of PROGRAM"},
    [SYMBOLS] = {"symbols", "FILE",
                 "the guest's kernel, if it cannot be found or fetched; " MAY_BE_REPEATED},
};

static bool take_option(void *settings, unsigned index, const char *value, struct text *cause)
{
    struct processes *processes = settings;

    processes->per_process |= index == PER_PROCESS;
    processes->per_thread |= index == PER_THREAD;
    if (index == SYMBOLS)
        kernels_offer(&processes->kernels, value);
    processes->skips_children |= index == NO_INHERIT;
    if (index != PID && index != TID)
        return true;
    options_extend_list(index == PID ? &processes->pids : &processes->tids, value);
    return value[strspn(value, ", ")] ||
           text_fail(cause, "expected a %s or a name", index == PID ? "PID" : "TID");
}

struct option_group processes_options(struct processes *processes)
{
    return (struct option_group){"Processes", specs, ARRAY_SIZE(specs), take_option, processes};
}

static guint hash_name(gconstpointer name)
{
    return g_int64_hash(name);
}

static gboolean is_same_name(gconstpointer one, gconstpointer other)
{
    return memcmp(one, other, offsetof(struct name, task)) == 0;
}

static const struct tally_script *script_for(struct processes *processes, unsigned vm)
{
    struct session *session = processes->counters->session;
    const struct vm_kernel *found = kernels_find(&processes->kernels, session, vm);
    struct text cause = found->why_not;

    if (!processes->scripts[vm] && found->kernel)
        processes->scripts[vm] = linux_scripts_create(found->kernel, NULL, &cause);
    if (processes->scripts[vm])
        return linux_script(processes->scripts[vm]);
    text_fail(&processes->notes[vm], "vm %s is counted by address space, since %s",
              session->info->vms[vm].name, cause.chars);
    return address_space_script();
}

bool processes_attach(struct processes *processes, struct counter_set *counters)
{
    struct session *session = counters->session;
    bool knows_any = false;

    processes->counters = counters;
    processes->kernels.skips_initrds = true;
    if (!processes->names) {
        processes->names = g_hash_table_new_full(hash_name, is_same_name, g_free, NULL);
        processes->unread = g_ptr_array_new_with_free_func(g_free);
    }
    for (unsigned vm = 0; vm < session->info->vm_count; vm++) {
        if (!session->info->vms[vm].vcpu_count || !choice_has_vm(&session->choice, vm))
            continue;
        if (!session_check(session,
                           tally_set_add_script(counters->set, vm, script_for(processes, vm))))
            return false;
        knows_any |= processes->scripts[vm] != NULL;
    }
    for (unsigned vm = 0; processes_are_chosen(processes) && !knows_any && vm < MAX_VMS; vm++)
        if (processes->notes[vm].length)
            return session_check(session,
                                 tally_fail(TALLY_ERROR_UNSUPPORTED, "-%c needs processes, but %s",
                                            processes->pids   ? 'p'
                                            : processes->tids ? 't'
                                                              : 'i',
                                            processes->notes[vm].chars));
    return true;
}

static struct name *find_name(const struct processes *processes, unsigned vm, uint64_t key,
                              bool is_process)
{
    return g_hash_table_lookup(processes->names,
                               &(struct name){.key = key, .vm = vm, .is_process = is_process});
}

static bool is_leader(const uint64_t *task)
{
    return task[TALLY_TASK_PID] == task[TALLY_TASK_TID];
}

/* A process has its first thread's name, and stays the child of its first parent. */
static void remember(struct processes *processes, const struct tally_task_row *row, bool is_process)
{
    uint64_t key = row->task[is_process ? TALLY_TASK_PROCESS : TALLY_TASK_KEY];
    struct name *name = find_name(processes, row->vm, key, is_process);
    uint64_t parent = (name ? name->task : row->task)[TALLY_TASK_PARENT];

    if (!name) {
        name = g_memdup2(&(struct name){.key = key, .vm = row->vm, .is_process = is_process},
                         sizeof(*name));
        g_hash_table_add(processes->names, name);
    } else if (is_leader(row->task) == is_leader(name->task) ? row->seen_tsc < name->seen_tsc
                                                             : is_leader(name->task)) {
        return;
    }
    memcpy(name->task, row->task, sizeof(name->task));
    name->task[TALLY_TASK_PARENT] = parent;
    name->seen_tsc = row->seen_tsc;
}

struct task_counts *task_counts_create(unsigned event_count)
{
    struct task_counts *task =
        g_malloc0(sizeof(*task) + 2 * (size_t)event_count * sizeof(*task->counts));

    task->row.guest = task->counts;
    task->row.host = task->counts + event_count;
    return task;
}

void task_counts_add(struct task_counts *sum, const struct task_counts *more, unsigned event_count)
{
    sum->row.exits += more->row.exits;
    sum->row.emulated += more->row.emulated;
    sum->row.guest_tsc += more->row.guest_tsc;
    sum->row.host_tsc += more->row.host_tsc;
    for (unsigned i = 0; i < 2 * event_count; i++)
        tally_count_add(&sum->counts[i], &more->counts[i]);
}

static void take_row(void *context, const struct tally_task_row *given)
{
    struct processes *processes = context;
    unsigned event_count = processes->counters->info->events->count;
    struct task_counts *task = task_counts_create(event_count);
    struct tally_task_row row = *given;
    uint64_t key = row.task[TALLY_TASK_KEY];

    if (key <= TASK_KEY_IDLE || key == TALLY_TASK_OTHERS)
        row.task[TALLY_TASK_PROCESS] = key;
    processes->has_others |= key == TALLY_TASK_OTHERS;
    remember(processes, &row, false);
    remember(processes, &row, true);
    task->row = (struct tally_vcpu_row){row.core,
                                        row.vm,
                                        row.vcpu,
                                        .exits = row.exits,
                                        .emulated = row.emulated,
                                        .guest_tsc = row.guest_tsc,
                                        .host_tsc = row.host_tsc,
                                        .guest = task->row.guest,
                                        .host = task->row.host};
    task->key = key;
    task->process = row.task[TALLY_TASK_PROCESS];
    memcpy(task->counts, row.guest, event_count * sizeof(*task->counts));
    memcpy(task->counts + event_count, row.host, event_count * sizeof(*task->counts));
    g_ptr_array_add(processes->unread, task);
}

static int compare_numbers(uint64_t one, uint64_t other)
{
    return (one > other) - (one < other);
}

static int by_task_and_vcpu(gconstpointer a, gconstpointer b)
{
    const struct task_counts *one = *(void *const *)a, *other = *(void *const *)b;

    return compare_numbers(one->row.vm, other->row.vm) ?: compare_numbers(one->key, other->key) ?: compare_numbers(one->row.vcpu, other->row.vcpu);
}

static int by_name(gconstpointer a, gconstpointer b)
{
    const struct task_counts *one = *(void *const *)a, *other = *(void *const *)b;

    return compare_numbers(one->row.vm, other->row.vm) ?: compare_numbers(one->pid, other->pid) ?: compare_numbers(one->tid, other->tid) ?: strcmp(one->comm, other->comm);
}

static int by_size(gconstpointer a, gconstpointer b)
{
    const struct task_counts *one = *(void *const *)a, *other = *(void *const *)b;

    return compare_numbers(other->counts->value, one->counts->value) ?: compare_numbers(other->row.guest_tsc, one->row.guest_tsc) ?: by_name(a, b);
}

/* Leaves one for each run of tasks that compare as equal. */
static void merge(GPtrArray *tasks, GCompareFunc compare, unsigned event_count)
{
    unsigned kept = 0;

    g_ptr_array_sort(tasks, compare);
    for (unsigned i = 0; i < tasks->len; i++) {
        void *task = g_steal_pointer(&tasks->pdata[i]);

        if (kept && compare(&tasks->pdata[kept - 1], &task) == 0) {
            task_counts_add(tasks->pdata[kept - 1], task, event_count);
            g_free(task);
        } else {
            tasks->pdata[kept++] = task;
        }
    }
    g_ptr_array_set_size(tasks, (int)kept);
}

bool processes_fetch(struct processes *processes)
{
    struct counter_set *counters = processes->counters;
    bool fetched =
        tally_set_read_tasks(counters->set, take_row, processes, &processes->missed_switches);

    merge(processes->unread, by_task_and_vcpu, counters->info->events->count);
    return session_check(counters->session, fetched);
}

static bool is_named(const char *list, const struct name *name, unsigned id_word)
{
    return task_is_in_list(list, name->task[id_word], (const char *)&name->task[TALLY_TASK_COMM]);
}

static bool is_chosen(const struct processes *processes, const struct task_counts *task)
{
    const struct name *name = find_name(processes, task->row.vm, task->process, true);

    if (!processes->scripts[task->row.vm] || task->key <= TASK_KEY_IDLE ||
        task->key == TALLY_TASK_OTHERS)
        return false;
    if (is_named(processes->tids, find_name(processes, task->row.vm, task->key, false),
                 TALLY_TASK_TID))
        return true;
    /* A PROGRAM is the only child of its guest's init. */
    if (processes->chooses_program)
        return name->task[TALLY_TASK_PARENT] > TASK_KEY_IDLE &&
               TASK_KEY_ID(name->task[TALLY_TASK_PARENT]) == 1;
    for (unsigned i = 0;
         name && name->key > TASK_KEY_IDLE && i < (processes->skips_children ? 1 : MAX_GENERATIONS);
         i++) {
        if (is_named(processes->pids, name, TALLY_TASK_PID))
            return true;
        name = find_name(processes, task->row.vm, name->task[TALLY_TASK_PARENT], true);
    }
    return false;
}

static void give_name(const struct processes *processes, struct task_counts *task)
{
    const struct name *name;

    task->key = processes->per_thread ? task->key : task->process;
    name = find_name(processes, task->row.vm, task->key, !processes->per_thread);
    if (task->key == TALLY_TASK_OTHERS) {
        g_strlcpy(task->comm, "[others]", sizeof(task->comm));
    } else if (!processes->scripts[task->row.vm]) {
        snprintf(task->comm, sizeof(task->comm), "[cr3 0x%lx]", task->key);
    } else if (task->key <= TASK_KEY_IDLE) {
        g_strlcpy(task->comm, task->key == TASK_KEY_IDLE ? "[idle]" : "[early boot]",
                  sizeof(task->comm));
        task->has_pid = task->key == TASK_KEY_IDLE;
    } else {
        task->has_pid = true;
        task->pid = (uint32_t)name->task[TALLY_TASK_PID];
        task->tid = (uint32_t)name->task[processes->per_thread ? TALLY_TASK_TID : TALLY_TASK_PID];
        memcpy(task->comm, &name->task[TALLY_TASK_COMM], COMM_BYTES);
    }
}

GPtrArray *processes_read(struct processes *processes)
{
    GPtrArray *tasks = processes->unread;

    if (!processes_fetch(processes))
        return NULL;
    processes->unread = g_ptr_array_new_with_free_func(g_free);
    for (unsigned i = tasks->len; i--;) {
        if (!processes_are_chosen(processes) || is_chosen(processes, tasks->pdata[i]))
            give_name(processes, tasks->pdata[i]);
        else
            g_ptr_array_remove_index_fast(tasks, i);
    }
    processes->has_matched |= tasks->len > 0;
    merge(tasks, by_task_and_vcpu, processes->counters->info->events->count);
    return tasks;
}

static void add_copies(GPtrArray *sums, const GPtrArray *tasks, unsigned event_count)
{
    for (unsigned i = 0; i < tasks->len; i++) {
        struct task_counts *copy = task_counts_create(event_count);

        memcpy(copy, tasks->pdata[i],
               sizeof(*copy) + 2 * (size_t)event_count * sizeof(*copy->counts));
        copy->row.guest = copy->counts;
        copy->row.host = copy->counts + event_count;
        g_ptr_array_add(sums, copy);
    }
}

void processes_keep(GPtrArray *sums, const GPtrArray *tasks, unsigned event_count)
{
    add_copies(sums, tasks, event_count);
    merge(sums, by_task_and_vcpu, event_count);
}

void processes_add_up(GPtrArray *sums, const GPtrArray *tasks, unsigned event_count)
{
    add_copies(sums, tasks, event_count);
    merge(sums, by_name, event_count);
    g_ptr_array_sort(sums, by_size);
}

struct text task_title(const struct task_counts *task, const struct session *session)
{
    struct text title = {0};

    if (!session->choice.vm_name && count_vms(session->info) > 1)
        text_add(&title, "%s/", session->info->vms[task->row.vm].name);
    for (const char *at = task->comm; *at;) {
        gunichar code = g_utf8_get_char_validated(at, -1);
        int length =
            g_unichar_validate(code) && utf8_is_printable(code) && *at != '"' && *at != '\\'
                ? g_unichar_to_utf8(code, NULL)
                : 0;

        if (length)
            text_add(&title, "%.*s", length, at);
        else
            text_add(&title, "\\x%02x", (uint8_t)*at);
        at += MAX(length, 1);
    }
    return title;
}

char **processes_notes(const struct processes *processes)
{
    GPtrArray *notes = g_ptr_array_new();

    for (unsigned vm = 0; vm < MAX_VMS; vm++)
        if (processes->notes[vm].length)
            g_ptr_array_add(notes, g_strdup_printf("%s.", processes->notes[vm].chars));
    if (processes->tids && !processes->has_matched)
        g_ptr_array_add(
            notes, g_strdup("No thread that -t names has run; --per-thread lists those that do."));
    if (processes->pids && !processes->has_matched)
        g_ptr_array_add(
            notes,
            g_strdup("No process that -p names has run; --per-process lists those that do."));
    if (processes->has_others)
        g_ptr_array_add(
            notes,
            g_strdup(
                "[others] are tasks that could not be read, or that were too many for the table."));
    if (processes->missed_switches)
        g_ptr_array_add(notes,
                        g_strdup("Warning: for a time the guest used all its debug registers, so "
                                 "switches were missed and counts went to the wrong process."));
    g_ptr_array_add(notes, NULL);
    return (char **)g_ptr_array_free(notes, false);
}

void processes_release(struct processes *processes)
{
    for (unsigned vm = 0; vm < MAX_VMS; vm++)
        if (processes->scripts[vm])
            linux_scripts_free(processes->scripts[vm]);
    kernels_release(&processes->kernels);
    if (processes->names) {
        g_hash_table_unref(processes->names);
        g_ptr_array_unref(processes->unread);
    }
}
