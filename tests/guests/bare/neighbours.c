/* Scenarios for guests that have company, on their core or on their machine. */
#include "apic.h"
#include "core/lib/string.h"
#include "runtime.h"

#define CR4_OSFXSR   BIT(9)
#define XCR0_AVX     7 /* with x87 and SSE */
#define DR6_AT_RESET 0xffff0ff0
#define DR7_AT_RESET 0x400
#define DR6_HITS     BITS(3, 0)
#define DR7_KINDS    0x11110000 /* of breakpoints that stay disabled */
#define VECTOR_WORDS (16 * 4)
#define LONG_GAP_US  2000

#define AREA_START   (2 * MIB)
#define REREAD_BYTES (2 * MIB)
#define STREAM_BYTES (16 * MIB)

#define EACH_YMM(instruction) ".irp n,0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15\n" instruction "\n.endr"

extern const char image_end[];

/* SYSENTER_EIP, STAR, LSTAR, CSTAR, SFMASK, the three segment bases and TSC_AUX. */
static const uint32_t msrs[] = {0x176,      0xc0000081, 0xc0000082, 0xc0000083, 0xc0000084,
                                0xc0000100, 0xc0000101, 0xc0000102, 0xc0000103};

/* All zero at reset. */
struct registers {
    uint64_t vectors[VECTOR_WORDS], msrs[ARRAY_SIZE(msrs)], addresses[4], dr6, dr7, cr2, mm0;
};

static struct registers registers_read(void)
{
    struct registers now = {
        .addresses = {dr0_read(), dr1_read(), dr2_read(), dr3_read()},
        .dr6 = dr6_read() ^ DR6_AT_RESET,
        .dr7 = dr7_read() ^ DR7_AT_RESET,
        .cr2 = cr2_read(),
    };

    __asm__ volatile(EACH_YMM("vmovdqu %%ymm\\n, 32*\\n(%0)") : : "r"(now.vectors) : "memory");
    __asm__ volatile("movq %%mm0, %0" : "=r"(now.mm0));
    for (size_t i = 0; i < ARRAY_SIZE(msrs); i++)
        now.msrs[i] = msr_read(msrs[i]);
    return now;
}

static struct registers registers_fill(uint32_t mark)
{
    struct registers set = {
        .addresses = {mark, mark, mark, mark},
        .dr6 = mark & DR6_HITS,
        .dr7 = mark * 0x1111U << 16 & DR7_KINDS,
        .cr2 = mark,
        .mm0 = mark,
    };

    for (size_t i = 0; i < VECTOR_WORDS; i++)
        set.vectors[i] = mark + i;
    for (size_t i = 0; i < ARRAY_SIZE(msrs); i++)
        msr_write(msrs[i], set.msrs[i] = mark);
    __asm__ volatile(EACH_YMM("vmovdqu 32*\\n(%0), %%ymm\\n") : : "r"(set.vectors) : "memory");
    __asm__ volatile("movq %0, %%mm0" : : "r"(set.mm0));
    dr0_write(mark);
    dr1_write(mark);
    dr2_write(mark);
    dr3_write(mark);
    dr6_write(set.dr6 | DR6_AT_RESET);
    dr7_write(set.dr7 | DR7_AT_RESET);
    cr2_write(mark);
    return set;
}

/* A bit for each word of the structure that differs; the vectors share the first. */
static uint64_t registers_changed(const struct registers *wanted)
{
    struct registers now = registers_read();
    const uint64_t *a = (const uint64_t *)&now, *b = (const uint64_t *)wanted;
    uint64_t changed = 0;

    for (size_t i = 0; i < sizeof(now) / sizeof(*a); i++)
        changed |= (uint64_t)(a[i] != b[i]) << (i < VECTOR_WORDS ? 0 : i - VECTOR_WORDS + 1);
    return changed;
}

static void registers_enable(void)
{
    cr4_write(cr4_read() | CR4_OSFXSR | CR4_OSXSAVE);
    xcr0_write(XCR0_AVX);
    say_number("inherited_registers", registers_changed(&(struct registers){0}));
}

/* Fills the registers from `number`, and watches them for ever. Speaks after each lost turn. */
SCENARIO(registers)
{
    uint64_t long_gap = cpuid(CPUID_TIMING, 0).eax * (uint64_t)LONG_GAP_US / 1000, changed = 0;
    struct registers mine;

    registers_enable();
    mine = registers_fill(number);
    for (uint64_t gaps = 0, before = tsc_read(), now;; before = now) {
        now = tsc_read();
        changed |= registers_changed(&mine);
        if (now - before > long_gap && count_bits(++gaps) == 1)
            say("changed_after_%lu_gaps=%lu", gaps, changed);
    }
}

/* Looks for what an earlier instance left in registers, memory and devices, and leaves the same. */
SCENARIO(traces)
{
    uint64_t end = MIB + boot_info->upper_kib * KIB, marked = 0;

    registers_enable();
    registers_fill(UINT16_MAX);
    for (uint64_t at = ALIGN_UP((uint64_t)image_end, PAGE_BYTES); at < end; at += PAGE_BYTES / 2) {
        marked += *(volatile uint64_t *)physical(at) != 0;
        *(volatile uint64_t *)physical(at) = at;
    }
    marked += port_read(UART_SCRATCH) != 0;
    marked += apic_read(APIC_PRIORITY) != 0;
    port_write(UART_SCRATCH, UINT8_MAX);
    apic_write(APIC_PRIORITY, UINT8_MAX);
    say_number("inherited_marks", marked);
}

static void read_every_line(uint64_t bytes)
{
    const volatile uint8_t *area = physical(AREA_START);

    for (uint64_t at = 0; at < bytes; at += CACHE_LINE_BYTES)
        (void)area[at];
}

/* Reads the same 2 MiB `number` times. The guest needs 4 MiB. */
SCENARIO(reread)
{
    for (uint64_t pass = 0; pass < number; pass++)
        read_every_line(REREAD_BYTES);
}

/* Reads 16 MiB over and over. The guest needs 18 MiB. */
SCENARIO(stream)
{
    for (;;)
        read_every_line(STREAM_BYTES);
}

/* Prints `number` numbered lines of one length. */
SCENARIO(flood)
{
    for (uint64_t line = 0; line < number; line++)
        say("%08lu=abcdefghijklmnopqrstuvwxyzabcdefghijklmnopqrstuv", line);
}

/* Waits for an NMI, which the runtime takes for a failure. */
SCENARIO(halt)
{
    halt_forever();
}
