/* Links: tools/tally/record/layout.c tools/tally/record/samples.c tools/tally/symbols/binary.c
 * tools/tally/symbols/cache.c tools/tally/symbols/functions.c tools/tally/symbols/kallsyms.c
 * tools/tally/symbols/bzimage.c tools/tally/symbols/elf_write.c core/lib/frame.c core/lib/text.c
 * -Itools -Itools/tally -lglib-2.0 -lelf -larchive
 */
#include "guest_test.h"
#include "record/layout.h"
#include "symbols/elf_write.h"

#define PAGES  8
#define LINKED (16 * MIB)
#define MOVED  (GIB + 5 * PAGE_BYTES)
#define KERNEL 0
#define USER   PAGE_BYTES

static uint8_t codes[2][PAGES * PAGE_BYTES];
static GArray *candidates;
static struct layout layout;
static GPtrArray *all_code_bytes;
static struct samples samples;

static struct candidate *candidate(unsigned index)
{
    return &g_array_index(candidates, struct candidate, index);
}

static struct candidate *offer(const uint8_t *code, const char *function)
{
    struct functions functions = functions_create();
    g_autoptr(GBytes) elf = NULL;
    struct candidate added = {0};

    functions_add(&functions, LINKED, sizeof(*codes), function);
    elf = elf_write(&functions, LINKED, (struct blob){code, code ? sizeof(*codes) : 0});
    added.binary = binary_from_bytes(function, elf, &(struct text){0});
    functions_release(&functions);
    g_array_append_val(candidates, added);
    return candidate(candidates->len - 1);
}

/* A sample in that page of code that the guest has at `base`. */
static struct taken_sample *take(uint64_t root, const uint8_t *code, uint64_t base, unsigned page)
{
    size_t at = page * PAGE_BYTES + random_below(PAGE_BYTES - TALLY_CODE_BYTES);
    struct code_bytes *code_bytes = g_new(struct code_bytes, 1);
    struct taken_sample sample = {.space = {1, 1, root}, .code_bytes = code_bytes};

    *code_bytes = (struct code_bytes){base + at, TALLY_CODE_BYTES, {0}};
    memcpy(code_bytes->bytes, code + at, TALLY_CODE_BYTES);
    g_ptr_array_add(all_code_bytes, code_bytes);
    g_array_append_val(samples.list, sample);
    return samples_at(&samples, samples.list->len - 1);
}

/* A later pass gets the samples one by one and without their processes, as from the spool. */
static void make_layout(void)
{
    struct samples again = {.list = g_array_new(false, false, sizeof(struct taken_sample))};

    layout = layout_begin(candidates);
    layout_add(&layout, &samples);
    layout_finish(&layout);
    layout_rewind(&layout);
    g_array_set_size(again.list, 1);
    for (unsigned i = 0; i < samples.list->len; i++) {
        *samples_at(&again, 0) = *samples_at(&samples, i);
        samples_at(&again, 0)->process = NULL;
        layout_recall(&layout, &again);
        assert_ptr_equal(samples_at(&again, 0)->process, samples_at(&samples, i)->process);
    }
    g_array_unref(again.list);
}

static const char *file_of(unsigned index)
{
    const struct taken_sample *sample = samples_at(&samples, index);
    const struct placement *placement;

    if (!layout.processes)
        make_layout();
    placement = layout_find(sample->process, sample->code_bytes->address);
    return placement ? placement->candidate->binary->path : "none";
}

static int begin(void **state)
{
    (void)state;
    for (size_t i = 0; i < sizeof(codes); i++)
        codes[i % 2][i / 2] = (uint8_t)random_below(256);
    candidates = g_array_new(false, false, sizeof(struct candidate));
    all_code_bytes = g_ptr_array_new_with_free_func(g_free);
    samples_init(&samples);
    return 0;
}

static int end(void **state)
{
    (void)state;
    for (unsigned i = 0; i < candidates->len; i++)
        binary_free(candidate(i)->binary);
    g_array_unref(candidates);
    layout_release(&layout);
    samples_release(&samples);
    g_ptr_array_unref(all_code_bytes);
    return 0;
}

static void files_are_found_wherever_they_were_loaded(void **state)
{
    (void)state;
    offer(codes[0], "program");
    offer(codes[1], "library");
    take(USER, codes[0], LINKED, 2);
    take(USER, codes[1], MOVED, 5);
    assert_string_equal(file_of(0), "program");
    assert_string_equal(file_of(1), "library");
    assert_int_equal(layout.processes->len, 1);
    assert_int_equal(layout_placement(layout.processes->pdata[0], 1)->shift, MOVED - LINKED);
}

static void programs_that_follow_each_other_in_one_space_keep_their_own_names(void **state)
{
    (void)state;
    offer(codes[0], "first");
    offer(codes[1], "second");
    for (unsigned i = 0; i < 6; i++)
        take(USER, codes[i % 2], MOVED, i / 2);
    for (unsigned i = 0; i < 6; i++)
        assert_string_equal(file_of(i), i % 2 ? "second" : "first");
}

static void a_program_that_follows_an_unknown_one_in_its_space_has_names(void **state)
{
    (void)state;
    offer(codes[0], "known");
    take(USER, codes[1], LINKED, 1);
    take(USER, codes[1], LINKED, 2);
    take(USER, codes[0], LINKED, 2);
    assert_string_equal(file_of(0), "none");
    assert_string_equal(file_of(1), "none");
    assert_string_equal(file_of(2), "known");
}

static void code_that_two_files_share_names_neither_until_more_is_seen(void **state)
{
    (void)state;
    memcpy(codes[1], codes[0], PAGE_BYTES);
    offer(codes[0], "first");
    offer(codes[1], "second");
    take(USER, codes[1], MOVED, 0);
    take(2 * USER, codes[1], MOVED, 0);
    take(2 * USER, codes[1], MOVED, 1);
    assert_string_equal(file_of(0), "none");
    assert_string_equal(file_of(1), "second");
}

static void the_users_file_comes_before_a_stripped_copy(void **state)
{
    (void)state;
    offer(codes[0], "stripped");
    offer(codes[0], "chosen")->is_chosen = true;
    take(KERNEL, codes[0], LINKED, 0);
    assert_string_equal(file_of(0), "chosen");
}

static void a_file_names_only_its_own_vm_and_only_at_the_address_given(void **state)
{
    (void)state;
    offer(codes[0], "other")->vm = 2;
    offer(codes[0], "misplaced")->is_fixed = true;
    take(KERNEL, codes[0], MOVED, 0);
    assert_string_equal(file_of(0), "none");
    assert_int_equal(candidate(0)->uses + candidate(1)->uses, 0);
}

static void pages_that_differ_have_no_names(void **state)
{
    (void)state;
    offer(codes[0], "stale");
    for (unsigned page = 0; page < PAGES; page++)
        take(KERNEL, codes[page == 3], LINKED, page);
    for (unsigned page = 0; page < PAGES; page++)
        assert_string_equal(file_of(page), page == 3 ? "none" : "stale");
}

static void a_file_that_mostly_differs_names_nothing(void **state)
{
    (void)state;
    offer(codes[0], "stale");
    for (unsigned page = 0; page < PAGES; page++)
        take(KERNEL, codes[page > 2], LINKED, page);
    assert_string_equal(file_of(0), "none");
    assert_int_equal(candidate(0)->uses, 0);
}

static void linux_is_placed_by_its_lstar_though_it_has_patched_itself(void **state)
{
    (void)state;
    offer(codes[0], "entry_SYSCALL_64");
    for (size_t i = 0; i < sizeof(*codes); i += 4)
        codes[0][i]++;
    take(KERNEL, codes[0], GIB, 1);
    take(KERNEL, codes[0], GIB, 2)->lstar = GIB;
    assert_string_equal(file_of(0), "entry_SYSCALL_64");
}

static void no_other_kernel_is_named_by_code_that_is_only_similar(void **state)
{
    (void)state;
    offer(codes[0], "similar");
    for (size_t i = 0; i < sizeof(*codes); i += 16)
        codes[0][i]++;
    take(KERNEL, codes[0], LINKED, 1);
    assert_string_equal(file_of(0), "none");
}

static void a_list_for_linux_needs_an_lstar_that_fits(void **state)
{
    (void)state;
    offer(NULL, "entry_SYSCALL_64");
    take(KERNEL, codes[0], GIB, 1)->lstar = GIB + 64;
    take(KERNEL, codes[0], GIB, 1)->lstar = GIB;
    samples_at(&samples, 1)->space.run++;
    assert_string_equal(file_of(0), "none");
    assert_string_equal(file_of(1), "entry_SYSCALL_64");
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, begin, end)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(files_are_found_wherever_they_were_loaded),
        TEST(programs_that_follow_each_other_in_one_space_keep_their_own_names),
        TEST(a_program_that_follows_an_unknown_one_in_its_space_has_names),
        TEST(code_that_two_files_share_names_neither_until_more_is_seen),
        TEST(the_users_file_comes_before_a_stripped_copy),
        TEST(a_file_names_only_its_own_vm_and_only_at_the_address_given),
        TEST(pages_that_differ_have_no_names),
        TEST(a_file_that_mostly_differs_names_nothing),
        TEST(linux_is_placed_by_its_lstar_though_it_has_patched_itself),
        TEST(no_other_kernel_is_named_by_code_that_is_only_similar),
        TEST(a_list_for_linux_needs_an_lstar_that_fits),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
