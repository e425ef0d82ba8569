/* Links: core/control/console.c core/lib/ring.c */
/* What a terminal sends to a guest that reads late, slowly or not at all. */
#include "guest_test.h"

#include <stdlib.h>
#include <string.h>

#include "core/control/drops.h"
#include "core/control/operation.h"
#include "core/memory/allocator.h"
#include "telemetry/serial.h"

#define KEY_DETACH 0x1d
#define RING_BYTES (4 * KIB)

static struct vm vm;
static bool will_start;
static unsigned complaints;
uint64_t machine_drops[MACHINE_DROP_KINDS];

hpa_t memory_take(uint64_t size, uint64_t alignment, unsigned node)
{
    (void)node;
    return (hpa_t)aligned_alloc(alignment, size);
}

void memory_release(void *pages, size_t size)
{
    (void)size;
    free(pages);
}

bool supervisor_will_start(const struct vm *any)
{
    (void)any;
    return will_start;
}

void serial_say(const char *format, ...)
{
    complaints += strstr(format, "input") != NULL;
}

DO_NOTHING("vcpu_request, call_fail, command_run, serial_redirect, serial_resume_line,"
           "serial_write, serial_end_line");

static uint8_t byte_at(uint64_t place)
{
    return (uint8_t)(' ' + place % 89);
}

static void paste(enum vm_state state, uint64_t size)
{
    static const struct config_vm config = {.name = "a"};
    static uint8_t bytes[RING_BYTES];

    vm = (struct vm){.state = state, .config = &config};
    ring_init(&vm.console_input, bytes, sizeof(bytes));
    complaints = 0;
    assert_true(op_console(&(struct call){.vm = &vm}, NULL, NULL));
    for (uint64_t i = 0; i < size; i++)
        console_receive(byte_at(i));
    console_receive(KEY_DETACH);
}

/* Returns how many bytes came, all in their order. */
static uint64_t read_all(void)
{
    uint64_t count = 0;
    uint8_t byte;

    while (ring_used(&vm.console_input) || vm.console_backlog.bytes) {
        for (unsigned i = 0; i < 1000 && ring_get(&vm.console_input, &byte, 1); i++)
            assert_true(byte == byte_at(count++));
        if (vm.console_backlog.bytes)
            console_pass_backlog(&vm);
    }
    return count;
}

static void a_megabyte_waits_for_a_guest_that_has_yet_to_start(void **state)
{
    (void)state;
    will_start = true;
    paste(VM_OFF, MIB);
    console_pass_backlog(&vm);
    assert_int_equal(ring_used(&vm.console_input), 0);
    will_start = false;
    vm.state = VM_RUNNING;
    assert_int_equal(read_all(), MIB);
    assert_int_equal(complaints, 0);
}

static void what_is_beyond_the_limit_is_said_at_once_and_counted_at_the_end(void **state)
{
    (void)state;
    paste(VM_RUNNING, 4 * MIB + RING_BYTES + 9);
    assert_int_equal(complaints, 2);
    assert_int_equal(machine_drops[TALLY_DROP_INPUT_BYTES], 9);
    assert_int_equal(read_all(), 4 * MIB + RING_BYTES);
}

static void a_stop_frees_what_waits_and_says_so(void **state)
{
    (void)state;
    paste(VM_RUNNING, 2 * RING_BYTES);
    vm.state = VM_OFF;
    console_pass_backlog(&vm);
    assert_null(vm.console_backlog.bytes);
    assert_int_equal(complaints, 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_megabyte_waits_for_a_guest_that_has_yet_to_start),
        cmocka_unit_test(what_is_beyond_the_limit_is_said_at_once_and_counted_at_the_end),
        cmocka_unit_test(a_stop_frees_what_waits_and_says_so),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
