/* A scenario for the PIC, the PIT and the RTC, programmed as small kernels do. */
#include "runtime.h"

#define PIC_PRIMARY   0x20
#define PIC_SECONDARY 0xa0
#define PIC_INIT      0x11
#define PIC_AUTO_EOI  0x03
#define PIC_CASCADE   2
#define VECTOR_PIT    0x20
#define VECTOR_RTC    0x28

#define PIT_CHANNEL_0 0x40
#define PIT_COMMAND   0x43
#define PIT_PERIODIC  0x34
#define PIT_10_MS     11932
#define TICKS         5

#define RTC_INDEX       0x70
#define RTC_DATA        0x71
#define RTC_YEAR        0x09
#define RTC_CONTROL     0x0b
#define RTC_CAUSE       0x0c
#define RTC_CENTURY     0x32
#define RTC_ON_PERIODIC BIT(6)

static void pic_init(uint16_t port, uint8_t vector, uint8_t cascade, uint8_t enabled)
{
    port_write(port, PIC_INIT);
    port_write(port + 1, vector);
    port_write(port + 1, cascade);
    port_write(port + 1, PIC_AUTO_EOI);
    port_write(port + 1, (uint8_t)~enabled);
}

static uint8_t rtc_read(uint8_t index)
{
    port_write(RTC_INDEX, index);
    return port_read(RTC_DATA);
}

SCENARIO(legacy)
{
    uint64_t start = tsc_read();

    port_write(PIT_COMMAND, PIT_PERIODIC);
    port_write(PIT_CHANNEL_0, PIT_10_MS & UINT8_MAX);
    port_write(PIT_CHANNEL_0, PIT_10_MS >> 8);
    pic_init(PIC_PRIMARY, VECTOR_PIT, BIT(PIC_CASCADE), BIT(0) | BIT(PIC_CASCADE));
    pic_init(PIC_SECONDARY, VECTOR_RTC, PIC_CASCADE, BIT(0));
    interrupt_await(VECTOR_PIT, TICKS + 1); /* programming the PIT may give one at once */
    say_number("five_ticks_ms", (tsc_read() - start) / cpuid(CPUID_TIMING, 0).eax);

    port_write(RTC_DATA, rtc_read(RTC_CONTROL) | RTC_ON_PERIODIC);
    interrupt_await(VECTOR_RTC, 1);
    say_number("rtc_cause", rtc_read(RTC_CAUSE));
    say("year=%02x%02x", rtc_read(RTC_CENTURY), rtc_read(RTC_YEAR));
    port_write(PIC_PRIMARY + 1, UINT8_MAX);
}
