/*
 * Input stays in the console's ring until the guest reads it, so it never overruns, and resetting
 * the FIFO does not lose it.
 */
#include "arch/x86/vdev/board_internal.h"
#include "core/lib/string.h"

enum uart_register {
    REG_DATA,
    REG_INTERRUPT_ENABLE,
    REG_INTERRUPT_ID, /* FIFO control when written */
    REG_LINE_CONTROL,
    REG_MODEM_CONTROL,
    REG_LINE_STATUS,
    REG_MODEM_STATUS,
    REG_SCRATCH,
};

#define IER_RECEIVED    BIT(0)
#define IER_TRANSMITTER BIT(1)
#define IER_LINE        BIT(2)
#define IER_MODEM       BIT(3)
#define IER_ALL         BITS(3, 0)

#define IIR_MODEM       0x00
#define IIR_NONE        0x01
#define IIR_TRANSMITTER 0x02
#define IIR_RECEIVED    0x04
#define IIR_LINE        0x06
#define IIR_FIFO        0xc0

#define FCR_ENABLE         BIT(0)
#define FCR_CLEAR_RECEIVER BIT(1)

#define LCR_8N1           0x03
#define LCR_DIVISOR_LATCH BIT(7)

#define MCR_DTR      BIT(0)
#define MCR_RTS      BIT(1)
#define MCR_OUT1     BIT(2)
#define MCR_OUT2     BIT(3)
#define MCR_LOOPBACK BIT(4)
#define MCR_ALL      BITS(4, 0)

#define LSR_DATA_READY       BIT(0)
#define LSR_OVERRUN          BIT(1)
#define LSR_TRANSMITTER_IDLE BITS(6, 5)

#define MSR_CTS          BIT(4)
#define MSR_DSR          BIT(5)
#define MSR_RING         BIT(6)
#define MSR_CARRIER      BIT(7)
#define MSR_CHANGE_SHIFT 4

#define DIVISOR_115200 1

void vuart_power_on(struct vuart *uart, struct ring *output, struct ring *input)
{
    *uart = (struct vuart){
        .output = output, .input = input, .line_control = LCR_8N1, .divisor = {DIVISOR_115200}};
}

static bool is_looped(const struct vuart *uart)
{
    return uart->modem_control & MCR_LOOPBACK;
}

static bool has_data(const struct vuart *uart)
{
    return uart->looped_count || (!is_looped(uart) && ring_used(uart->input));
}

static uint8_t interrupt_cause(const struct vuart *uart)
{
    if ((uart->interrupt_enable & IER_LINE) && uart->overrun)
        return IIR_LINE;
    if ((uart->interrupt_enable & IER_RECEIVED) && has_data(uart))
        return IIR_RECEIVED;
    if ((uart->interrupt_enable & IER_TRANSMITTER) && uart->transmitter_interrupt)
        return IIR_TRANSMITTER;
    if ((uart->interrupt_enable & IER_MODEM) && uart->modem_changes)
        return IIR_MODEM;
    return IIR_NONE;
}

static void set_irq(struct board *board, bool asserted)
{
    if (board->uart.irq_asserted == asserted)
        return;
    board->uart.irq_asserted = asserted;
    board_set_irq(board, BOARD_IRQ_UART, asserted);
}

/* A PC gates the line with OUT2. Kernels written on emulators often leave it clear, so we don't. */
void vuart_poll(struct board *board)
{
    set_irq(board, board->uart.interrupt_enable && interrupt_cause(&board->uart) != IIR_NONE);
}

static uint8_t modem_inputs(const struct vuart *uart)
{
    uint8_t outputs = uart->modem_control;

    if (!is_looped(uart))
        return MSR_CTS | MSR_DSR | MSR_CARRIER;
    return (outputs & MCR_RTS ? MSR_CTS : 0) | (outputs & MCR_DTR ? MSR_DSR : 0) |
           (outputs & MCR_OUT1 ? MSR_RING : 0) | (outputs & MCR_OUT2 ? MSR_CARRIER : 0);
}

static bool is_divisor(const struct vuart *uart, unsigned reg)
{
    return (uart->line_control & LCR_DIVISOR_LATCH) && reg < sizeof(uart->divisor);
}

static uint8_t read_data(struct board *board)
{
    struct vuart *uart = &board->uart;
    uint8_t byte = 0;

    if (is_divisor(uart, REG_DATA))
        return uart->divisor[REG_DATA];
    if (uart->looped_count) {
        byte = uart->looped[0];
        memmove(uart->looped, uart->looped + 1, --uart->looped_count);
    } else if (!is_looped(uart)) {
        ring_get(uart->input, &byte, 1);
    }
    if (!uart->fifo_enabled) /* the next byte brings an edge of its own */
        set_irq(board, false);
    vuart_poll(board);
    return byte;
}

static uint8_t read_interrupt_enable(struct board *board)
{
    const struct vuart *uart = &board->uart;

    return is_divisor(uart, REG_INTERRUPT_ENABLE) ? uart->divisor[REG_INTERRUPT_ENABLE]
                                                  : uart->interrupt_enable;
}

static uint8_t read_interrupt_id(struct board *board)
{
    struct vuart *uart = &board->uart;
    uint8_t cause = interrupt_cause(uart);

    if (cause == IIR_TRANSMITTER) {
        uart->transmitter_interrupt = false;
        vuart_poll(board);
    }
    return cause | (uart->fifo_enabled ? IIR_FIFO : 0);
}

static uint8_t read_line_control(struct board *board)
{
    return board->uart.line_control;
}

static uint8_t read_modem_control(struct board *board)
{
    return board->uart.modem_control;
}

static uint8_t read_line_status(struct board *board)
{
    struct vuart *uart = &board->uart;
    uint8_t status = LSR_TRANSMITTER_IDLE | (has_data(uart) ? LSR_DATA_READY : 0);

    if (!uart->overrun)
        return status;
    uart->overrun = false;
    vuart_poll(board);
    return status | LSR_OVERRUN;
}

static uint8_t read_modem_status(struct board *board)
{
    struct vuart *uart = &board->uart;
    uint8_t status = modem_inputs(uart) | uart->modem_changes;

    uart->modem_changes = 0;
    vuart_poll(board);
    return status;
}

static uint8_t read_scratch(struct board *board)
{
    return board->uart.scratch;
}

/* A table, so that the simple registers do not pay for the stack frame of the others. */
uint8_t vuart_read(struct board *board, uint16_t port)
{
    static uint8_t (*const readers[VUART_PORTS])(struct board *) = {
        [REG_DATA] = read_data,
        [REG_INTERRUPT_ENABLE] = read_interrupt_enable,
        [REG_INTERRUPT_ID] = read_interrupt_id,
        [REG_LINE_CONTROL] = read_line_control,
        [REG_MODEM_CONTROL] = read_modem_control,
        [REG_LINE_STATUS] = read_line_status,
        [REG_MODEM_STATUS] = read_modem_status,
        [REG_SCRATCH] = read_scratch,
    };

    return readers[port % VUART_PORTS](board);
}

static void transmit(struct board *board, uint8_t byte)
{
    struct vuart *uart = &board->uart;

    /* The transmitter is full for an instant, so that each byte ends in a new edge. */
    uart->transmitter_interrupt = false;
    vuart_poll(board);
    uart->transmitter_interrupt = true;

    if (!is_looped(uart))
        ring_put(uart->output, &byte, 1);
    else if (uart->looped_count < (uart->fifo_enabled ? VUART_FIFO_BYTES : 1))
        uart->looped[uart->looped_count++] = byte;
    else
        uart->overrun = true;
}

static void write_interrupt_enable(struct vuart *uart, uint8_t value)
{
    if (value & ~uart->interrupt_enable & IER_TRANSMITTER)
        uart->transmitter_interrupt = true;
    uart->interrupt_enable = value & IER_ALL;
}

static void write_fifo_control(struct vuart *uart, uint8_t value)
{
    bool enable = value & FCR_ENABLE;

    if (enable != uart->fifo_enabled || (enable && (value & FCR_CLEAR_RECEIVER)))
        uart->looped_count = 0;
    uart->fifo_enabled = enable;
}

static void write_modem_control(struct vuart *uart, uint8_t value)
{
    uint8_t before = modem_inputs(uart);

    uart->modem_control = value & MCR_ALL;

    uint8_t after = modem_inputs(uart);

    /* The ring indicator counts as changed only when it ends. */
    uart->modem_changes |= ((before ^ after) & ~(after & MSR_RING)) >> MSR_CHANGE_SHIFT;
}

void vuart_write(struct board *board, uint16_t port, uint8_t value)
{
    struct vuart *uart = &board->uart;
    unsigned reg = port % VUART_PORTS;

    if (is_divisor(uart, reg))
        uart->divisor[reg] = value;
    else if (reg == REG_DATA)
        transmit(board, value);
    else if (reg == REG_INTERRUPT_ENABLE)
        write_interrupt_enable(uart, value);
    else if (reg == REG_INTERRUPT_ID)
        write_fifo_control(uart, value);
    else if (reg == REG_LINE_CONTROL)
        uart->line_control = value;
    else if (reg == REG_MODEM_CONTROL)
        write_modem_control(uart, value);
    else if (reg == REG_SCRATCH)
        uart->scratch = value;
    vuart_poll(board);
}
