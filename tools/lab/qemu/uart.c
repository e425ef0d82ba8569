/* Holds COM1's transmitter to a baud rate. QEMU's own UART sends each byte at once. */
#include "plugin.h"

#include <stdio.h>

#define PORT_DATA             0x3f8
#define PORT_LINE_CONTROL     0x3fb
#define PORT_LINE_STATUS      0x3fd
#define CONTROL_DIVISOR_LATCH 0x80
#define STATUS_FIFO_EMPTY     UINT64_C(0x20)
#define STATUS_IDLE           UINT64_C(0x40)
#define FIFO_BYTES            16
#define BITS_PER_BYTE         10
#define NS_PER_SECOND         UINT64_C(1000000000)

static GMutex lock;
static int64_t byte_ns;
/* When the last byte written will have left the shift register. */
static int64_t idle_at;
static bool divisor_latched, overrun_reported;

static int64_t backlog_ns(int64_t now)
{
    return MAX(idle_at - now, 0);
}

static uint64_t lab_inb(struct x86 *x86, uint32_t port)
{
    uint64_t value = helper_inb(x86, port);

    if (port != PORT_LINE_STATUS)
        return value;
    g_mutex_lock(&lock);
    int64_t backlog = backlog_ns(qemu_clock_get_ns(CLOCK_VIRTUAL));
    g_mutex_unlock(&lock);
    if (backlog > byte_ns)
        value &= ~STATUS_FIFO_EMPTY;
    return backlog > 0 ? value & ~STATUS_IDLE : value;
}

/* False if the FIFO is full, in which case the byte is lost, as on hardware. */
static bool enqueue(void)
{
    int64_t now = qemu_clock_get_ns(CLOCK_VIRTUAL);

    if (backlog_ns(now) <= FIFO_BYTES * byte_ns) {
        idle_at = now + backlog_ns(now) + byte_ns;
        return true;
    }
    if (!overrun_reported)
        fputs("lab: COM1's transmit FIFO overflowed, and bytes were lost\n", stderr);
    overrun_reported = true;
    return false;
}

static void lab_outb(struct x86 *x86, uint32_t port, uint32_t value)
{
    g_mutex_lock(&lock);
    if (port == PORT_LINE_CONTROL)
        divisor_latched = value & CONTROL_DIVISOR_LATCH;
    bool accepted = port != PORT_DATA || divisor_latched || enqueue();
    g_mutex_unlock(&lock);
    if (accepted)
        helper_outb(x86, port, value);
}

void uart_install(uint64_t baud)
{
    byte_ns = (int64_t)(BITS_PER_BYTE * NS_PER_SECOND / baud);
    REPLACE_HELPER(inb, lab_inb);
    REPLACE_HELPER(outb, lab_outb);
}
