#include "drivers/uart.h"

#include "arch/x86/instructions.h"

enum uart_register {
    DATA = 0,
    DIVISOR_LOW = 0,
    INTERRUPT_ENABLE = 1,
    DIVISOR_HIGH = 1,
    FIFO_CONTROL = 2,
    INTERRUPT_ID = 2,
    LINE_CONTROL = 3,
    MODEM_CONTROL = 4,
    LINE_STATUS = 5,
    SCRATCH = 7,
};

#define FIFO_ENABLE      0x01
#define FIFO_TRIGGER_14  0xc0
#define ID_FIFO_ENABLED  0xc0
#define LINE_8N1         0x03
#define LINE_DIVISOR     0x80
#define MODEM_DTR_RTS    0x03
#define STATUS_RECEIVED  0x01
#define STATUS_OVERRUN   0x02
#define STATUS_FIFO_FREE 0x20
#define STATUS_IDLE      0x40

#define BASE_BAUD     115200
#define FIFO_BYTES    16
#define BITS_PER_BYTE 10
#define US_PER_SECOND 1000000UL

/* A port read takes about a microsecond, so this is far longer than any FIFO takes to drain. */
#define MAX_STATUS_READS 2000000

static uint16_t base;
static unsigned fifo_bytes = FIFO_BYTES;
static uint64_t fifo_us = US_PER_SECOND;
static uint64_t overruns;

static bool uart_answers(uint16_t port)
{
    static const uint8_t patterns[] = {0x5a, 0xa5};

    for (size_t i = 0; i < ARRAY_SIZE(patterns); i++) {
        port_write(port + SCRATCH, patterns[i]);
        if (port_read(port + SCRATCH) != patterns[i])
            return false;
    }
    return true;
}

static uint16_t uart_find(void)
{
    static const uint16_t ports[] = {0x3f8, 0x2f8, 0x3e8, 0x2e8};

    for (size_t i = 0; i < ARRAY_SIZE(ports); i++)
        if (uart_answers(ports[i]))
            return ports[i];
    return 0;
}

/* Reading the status clears the overrun bit, so every read counts it. */
static uint8_t uart_status(void)
{
    uint8_t status = base ? port_read(base + LINE_STATUS) : STATUS_FIFO_FREE | STATUS_IDLE;

    overruns += (status & STATUS_OVERRUN) != 0;
    return status;
}

static void uart_await(uint8_t status)
{
    for (unsigned i = 0; i < MAX_STATUS_READS && !(uart_status() & status); i++)
        spin_pause();
}

bool uart_open(uint16_t port, uint32_t baud)
{
    uint32_t divisor = GREATER(BASE_BAUD / baud, 1);

    base = !port ? uart_find() : uart_answers(port) ? port : 0;
    if (!base)
        return false;
    uart_await(STATUS_IDLE);
    port_write(base + LINE_CONTROL, LINE_DIVISOR);
    port_write(base + DIVISOR_LOW, (uint8_t)divisor);
    port_write(base + DIVISOR_HIGH, (uint8_t)(divisor >> 8));
    port_write(base + LINE_CONTROL, LINE_8N1);
    port_write(base + INTERRUPT_ENABLE, 0);
    /* A UART that holds the sender back does so at the trigger level, so that is set high. */
    port_write(base + FIFO_CONTROL, FIFO_ENABLE | FIFO_TRIGGER_14);
    port_write(base + MODEM_CONTROL, MODEM_DTR_RTS);
    fifo_bytes =
        (port_read(base + INTERRUPT_ID) & ID_FIFO_ENABLED) == ID_FIFO_ENABLED ? FIFO_BYTES : 1;
    fifo_us = US_PER_SECOND * fifo_bytes * BITS_PER_BYTE * divisor / BASE_BAUD + 1;
    return true;
}

uint16_t uart_port(void)
{
    return base;
}

unsigned uart_room(void)
{
    return uart_status() & STATUS_FIFO_FREE ? fifo_bytes : 0;
}

void uart_send(uint8_t byte)
{
    if (base)
        port_write(base + DATA, byte);
}

int uart_receive(void)
{
    return uart_status() & STATUS_RECEIVED ? port_read(base + DATA) : -1;
}

uint64_t uart_overruns(void)
{
    return overruns;
}

uint64_t uart_fifo_us(void)
{
    return fifo_us;
}

void uart_send_now(const char *bytes, size_t size)
{
    for (size_t i = 0; i < size; i++) {
        uart_await(STATUS_FIFO_FREE);
        uart_send((uint8_t)bytes[i]);
    }
    uart_await(STATUS_IDLE);
}
