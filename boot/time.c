#include "boot/firmware.h"

#include "arch/x86/cpu/cpu.h"
#include "arch/x86/cpu/features.h"
#include "arch/x86/cpu/instructions.h"
#include "core/lib/ratio.h"

#define SHORT_STALL_US 100
#define STALL_TRIES    6

/* An exact figure from tally.conf or CPUID is believed if our measurement is within this part of
 * it. */
#define AGREEMENT 50

/* Whatever disturbs a stall makes it longer, so the shortest is the truest. */
static uint64_t stall_ticks(const struct firmware *firmware, UINTN microseconds)
{
    uint64_t shortest = NEVER;

    for (unsigned i = 0; i < STALL_TRIES; i++) {
        uint64_t start = tsc_read(), took;

        firmware->services->Stall(microseconds);
        took = tsc_read() - start;
        shortest = MIN(shortest, took);
    }
    return shortest;
}

/*
 * Under a hypervisor whose host is busy, every long stall may lose the CPU. The rate then comes
 * out higher than the short stall allows, and one that fits in a time slice is tried instead.
 */
static uint64_t measure_khz(const struct firmware *firmware)
{
    static const unsigned long_stalls_us[] = {5100, 2100, 1100, 600};
    uint64_t short_ticks = stall_ticks(firmware, SHORT_STALL_US), khz = 0;
    uint64_t most = ratio_scale(short_ticks, 1000, SHORT_STALL_US);

    for (size_t i = 0; i < ARRAY_SIZE(long_stalls_us) && (!i || khz > most + most / AGREEMENT); i++)
        /* The difference leaves out the cost of the call itself. */
        khz = ratio_scale(stall_ticks(firmware, long_stalls_us[i]) - short_ticks, 1000,
                          long_stalls_us[i] - SHORT_STALL_US);
    return khz;
}

/* Years are counted from March, so that the leap day comes last. */
static uint64_t unix_time(const EFI_TIME *time)
{
    const uint64_t days_to_1970 = 719468;
    uint64_t year = time->Year - (time->Month < 3U), month = (time->Month + 9U) % 12;
    uint64_t days = year * 365 + year / 4 - year / 100 + year / 400 + (month * 153 + 2) / 5 +
                    time->Day - 1 - days_to_1970;

    return ((days * 24 + time->Hour) * 60 + time->Minute) * 60 + time->Second;
}

bool firmware_measure_clock(const struct firmware *firmware, struct machine *machine)
{
    uint64_t measured = measure_khz(firmware);
    /* Leaf 0x15 has the crystal's frequency in ECX, and the TSC's ratio to it in EBX / EAX. */
    struct cpuid_regs leaf = cpu_leaf(CPUID_LEAF_TSC, 0);
    uint64_t stated = machine->config.tsc_khz ? machine->config.tsc_khz
                      : leaf.eax              ? ratio_scale(leaf.ecx, leaf.ebx, leaf.eax * 1000UL)
                                              : 0;
    bool agree = MAX(stated, measured) - MIN(stated, measured) < stated / AGREEMENT;
    EFI_TIME now;

    if (measured < MIN_TSC_KHZ || measured > MAX_TSC_KHZ)
        return false;
    machine->tsc_khz = (uint32_t)(agree ? stated : measured);
    machine->tsc_source = !agree                    ? "measured against the firmware's timer"
                          : machine->config.tsc_khz ? "from tally.conf"
                                                    : "from CPUID";
    /* The time zone is left out: it is only what some system once set, not kept by the clock. */
    if (!firmware->system->RuntimeServices->GetTime(&now, NULL) && now.Year > 1970) {
        uint64_t seconds = unix_time(&now), uptime = tsc_read() / machine->tsc_khz / 1000;

        machine->epoch_seconds = seconds - MIN(seconds, uptime);
    }
    return true;
}
