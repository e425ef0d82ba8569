/*
 * The benchmark's /init. It times things by the TSC, which on a deterministic lab machine counts
 * instructions. The first two figures include the few instructions that read the TSC.
 */
#include <cpuid.h>
#include <err.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/io.h>
#include <sys/prctl.h>
#include <sys/reboot.h>
#include <termios.h>
#include <time.h>
#include <unistd.h>
#include <x86intrin.h>

#define SAMPLES           1000
#define UART_SCRATCH      0x3ff
#define SLEEP_NS          100000
#define LOOP_INSTRUCTIONS 200000000

static int64_t time_cpuid(void)
{
    uint64_t start = __rdtsc();
    unsigned eax, ebx, ecx, edx;

    __cpuid(0, eax, ebx, ecx, edx);
    return (int64_t)(__rdtsc() - start);
}

static int64_t time_port_read(void)
{
    uint64_t start = __rdtsc();

    inb(UART_SCRATCH);
    return (int64_t)(__rdtsc() - start);
}

static int64_t time_sleep(void)
{
    uint64_t start = __rdtsc();

    nanosleep(&(struct timespec){.tv_nsec = SLEEP_NS}, NULL);
    return (int64_t)(__rdtsc() - start);
}

static int64_t time_loop(void)
{
    uint64_t trips = LOOP_INSTRUCTIONS / 2, start = __rdtsc();

    __asm__ volatile("1: dec %0; jnz 1b" : "+r"(trips));
    return (int64_t)(__rdtsc() - start);
}

static int64_t clock_ns(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000 + now.tv_nsec;
}

/* The ticks that the kernel takes for the length of one sleep. */
static int64_t sleep_ticks(void)
{
    int64_t start_ns = clock_ns();
    uint64_t start = __rdtsc();

    sleep(1);
    return (int64_t)(__rdtsc() - start) * SLEEP_NS / (clock_ns() - start_ns);
}

static int compare(const void *a, const void *b)
{
    int64_t first = *(const int64_t *)a, second = *(const int64_t *)b;

    return (first > second) - (first < second);
}

static int64_t median(int64_t (*measure)(void))
{
    int64_t samples[SAMPLES];

    for (int i = 0; i < SAMPLES; i++)
        samples[i] = measure();
    qsort(samples, SAMPLES, sizeof(*samples), compare);
    return samples[SAMPLES / 2];
}

int main(void)
{
    if (getpid() != 1)
        errx(EXIT_FAILURE,
             "this program powers the machine off, so it runs only as a guest's /init");
    if (ioperm(UART_SCRATCH, 1, 1) != 0 || prctl(PR_SET_TIMERSLACK, 1) != 0)
        err(EXIT_FAILURE, "cannot prepare");

    int64_t asked = sleep_ticks();
    int64_t cpuid = median(time_cpuid);
    int64_t port = median(time_port_read);
    int64_t lateness = median(time_sleep) - asked;
    int64_t excess = time_loop() - LOOP_INSTRUCTIONS;

    printf("exit_cost: cpuid=%ld port=%ld sleep=%ld loop=%ld end\n", cpuid, port, lateness, excess);
    fflush(stdout);
    tcdrain(STDOUT_FILENO);
    return reboot(RB_POWER_OFF);
}
