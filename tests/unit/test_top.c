/* Links: -Itools -Itools/tally tools/tally/top/frame.c tools/tally/format/sheet.c
 * tools/tally/format/cell.c tools/tally/cli/notes.c
 * tools/libtally/reading.c tools/libtally/errors.c core/lib/text.c -lm
 * -lglib-2.0 */
#include <setjmp.h>
#include <stdlib.h>
#include <string.h>

#include "libtally/reading.h"
#include "top/frame.h"

#include "guest_test.h"

bool tally_vm_is_halted(const struct tally *tally, unsigned index)
{
    (void)tally, (void)index;
    return false;
}

DO_NOTHING("processes_add_up, processes_notes, task_title, say, session_brief_caveat");

#define TSC_KHZ 1000UL
#define SECOND  (1000 * TSC_KHZ)

const char *session_caveat(const struct session *session)
{
    (void)session;
    return NULL;
}

void working_sets_print(const struct working_sets *sets, const struct tally_info *info, FILE *out)
{
    (void)sets, (void)info, (void)out;
}

/* It spends 70% in the guest, 20% in the host and 10% on the core's own work, at 100 exits/s. */
static void add_busy_core(struct reading *reading, unsigned vm, uint64_t ticks)
{
    unsigned number = reading->public.core_count;
    struct tally_core_row *core = reading_add_core(reading);
    struct tally_vcpu_row *vcpu = reading_add_vcpu(reading);
    struct tally_reason *reason = WRITABLE(struct tally_reason, &vcpu->reasons[TALLY_EXIT_IO]);

    core->core = vcpu->core = number;
    core->elapsed_tsc = ticks;
    core->work_tsc = vcpu->waiting_tsc = ticks / 10;
    vcpu->vm = vm;
    vcpu->guest_tsc = ticks * 7 / 10;
    vcpu->host_tsc = reason->tsc = ticks * 2 / 10;
    vcpu->exits = reason->exits = 100 * ticks / SECOND;
}

/* With one space wherever there are several. */
static char *frame_of(const struct reading *reading)
{
    static const struct tally_vm vms[] = {{.name = "one", .vcpu_count = 1},
                                          {.name = "two", .vcpu_count = 2}};
    static const struct tally_info info = {
        .brand = "CPU", .tsc_khz = TSC_KHZ, .vm_count = ARRAY_SIZE(vms), .vms = vms};
    static const struct session session = {.info = &info};
    char *text;
    size_t size, kept = 0;
    FILE *out = open_memstream(&text, &size);

    top_print_frame(out, &session, &(struct tally_events){0}, &reading->public, NULL, NULL, NULL);
    fclose(out);
    for (size_t i = 0; i <= size; i++)
        if (text[i] != ' ' || text[i + 1] != ' ')
            text[kept++] = text[i];
    return text;
}

static void shares_and_rates_go_by_each_cores_own_interval(void **state)
{
    static const char *const rows[] = {
        "\none off 70.0 20.0 10.0 100 ",
        "\ntwo off 140.0 40.0 20.0 200 ",
        "\nIO 100.00% 300 ",
        "\n0 0.0 70.0 20.0 10.0 100 ",
        "\n1 0.0 70.0 20.0 10.0 100 ",
        "\n2 0.0 70.0 20.0 10.0 100 ",
    };
    struct reading *reading = reading_create(0, 3, 3, TALLY_READ_REASONS);
    char *frame;

    (void)state;
    add_busy_core(reading, 0, SECOND);
    add_busy_core(reading, 1, SECOND * 9 / 10);
    add_busy_core(reading, 1, SECOND * 12 / 10);
    frame = frame_of(reading);
    for (size_t i = 0; i < ARRAY_SIZE(rows); i++)
        if (!strstr(frame, rows[i]))
            fail_msg("no row%s\nin %s", rows[i], frame);
    free(frame);
    tally_reading_free(&reading->public);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(shares_and_rates_go_by_each_cores_own_interval),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
