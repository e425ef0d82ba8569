/* Links: boot/time.c -include tests/unit/trace_test.h -ffunction-sections -Wl,--gc-sections
 * -isystem/usr/include/efi -isystem/usr/include/efi/x86_64 -DGNU_EFI_USE_MS_ABI */
/* The TSC's rate, against a firmware whose stalls can be coarse, and can lose the CPU. */
#include "boot/firmware.h"

#include "arch/x86/cpu/cpu.h"
#include "guest_test.h"

#define TICKS_PER_US 2450UL
#define CALL_TICKS   3000
#define AWAY_US      12000

uint64_t test_tsc;

static struct {
    uint64_t step_us, slice_us, stalled_us;
} host;

/* CPUID states no rate. */
struct cpuid_regs cpu_leaf(uint32_t leaf, uint32_t subleaf)
{
    (void)leaf, (void)subleaf;
    return (struct cpuid_regs){0};
}

static EFIAPI EFI_STATUS stall(UINTN microseconds)
{
    microseconds = (microseconds + host.step_us - 1) / host.step_us * host.step_us;
    host.stalled_us += microseconds;
    test_tsc += CALL_TICKS + TICKS_PER_US * (microseconds > host.slice_us ? AWAY_US : microseconds);
    return EFI_SUCCESS;
}

static EFIAPI EFI_STATUS get_time(EFI_TIME *time, EFI_TIME_CAPABILITIES *capabilities)
{
    (void)time, (void)capabilities;
    return EFI_UNSUPPORTED;
}

static uint32_t measure(uint64_t step_us, uint64_t slice_us)
{
    static struct machine machine;
    EFI_SYSTEM_TABLE system = {.RuntimeServices = &(EFI_RUNTIME_SERVICES){.GetTime = get_time}};
    struct firmware firmware = {NULL, &system, &(EFI_BOOT_SERVICES){.Stall = stall}};

    host = (typeof(host)){step_us, slice_us, 0};
    assert_true(firmware_measure_clock(&firmware, &machine));
    return machine.tsc_khz;
}

static void a_machine_of_its_own_is_measured_once(void **state)
{
    (void)state;
    for (uint64_t step_us = 1; step_us <= 1000; step_us *= 10) {
        assert_int_equal(measure(step_us, NEVER), TICKS_PER_US * 1000);
        assert_in_range(host.stalled_us, 30000, 42000);
    }
}

static void short_time_slices_do_not_change_the_rate(void **state)
{
    (void)state;
    for (uint64_t slice_us = 750; slice_us <= 6000; slice_us += 250)
        assert_int_equal(measure(1, slice_us), TICKS_PER_US * 1000);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_machine_of_its_own_is_measured_once),
        cmocka_unit_test(short_time_slices_do_not_change_the_rate),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
