/*
 * `own_loop ROUNDS` runs rounds of 2,005 user instructions, each of which gives the CPU away, and
 * prints the TSC ticks that they took. `own_loop ROUNDS count` also counts them, and three more,
 * through perf_event_open.
 */
#include <err.h>
#include <inttypes.h>
#include <linux/perf_event.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>
#include <x86intrin.h>

static __attribute__((noipa)) void known_loop(long event, uint64_t rounds)
{
    uint64_t call = SYS_ioctl, request = PERF_EVENT_IOC_ENABLE;

    __asm__ volatile("syscall\n"
                     "0: mov $1000, %%ecx\n"
                     "1: dec %%ecx; jnz 1b\n"
                     "mov %[yield], %%eax; syscall\n"
                     "dec %[rounds]; jnz 0b\n"
                     "mov %[ioctl], %%eax; mov %[disable], %%esi; syscall"
                     : "+a"(call), "+S"(request), [rounds] "+r"(rounds)
                     : "D"(event), "d"(0), [yield] "i"(SYS_sched_yield), [ioctl] "i"(SYS_ioctl),
                       [disable] "i"(PERF_EVENT_IOC_DISABLE)
                     : "rcx", "r11", "memory", "cc");
}

static void count(uint64_t rounds)
{
    struct perf_event_attr attributes = {.type = PERF_TYPE_HARDWARE,
                                         .size = sizeof(attributes),
                                         .config = PERF_COUNT_HW_INSTRUCTIONS,
                                         .disabled = 1,
                                         .exclude_kernel = 1};
    long event = syscall(SYS_perf_event_open, &attributes, 0, -1, -1, 0);
    uint64_t instructions;
    struct rusage usage;

    if (event < 0)
        err(EXIT_FAILURE, "perf_event_open");
    known_loop(event, rounds);
    if (read((int)event, &instructions, sizeof(instructions)) < 0 || getrusage(RUSAGE_SELF, &usage))
        err(EXIT_FAILURE, "cannot read the counts");
    printf("own_loop: rounds=%" PRIu64 " instructions=%" PRIu64 " switches=%ld\n", rounds,
           instructions, usage.ru_nivcsw);
}

int main(int argc, char **argv)
{
    uint64_t rounds = argc > 1 ? strtoul(argv[1], NULL, 10) : 0, start = __rdtsc();

    if (!rounds)
        errx(EXIT_FAILURE, "usage: own_loop ROUNDS [count]");
    if (argc > 2) {
        count(rounds);
        return 0;
    }
    known_loop(-1, rounds);
    printf("own_loop: ticks=%llu end\n", __rdtsc() - start);
    return 0;
}
