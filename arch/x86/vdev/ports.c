/* The guest's I/O ports. As on the ISA bus, a wide access is one access for each byte. */
#include "arch/x86/vdev/board.h"

#define EXIT_PORT 0xf4

enum port_owner {
    UNKNOWN,
    EMPTY,
    UART,
    PIC,
    ELCR,
    PIT,
    PIT_GATE,
    RTC,
    POWER,
    RESET,
    PCI_DATA,
    OWNER_COUNT
};

static const uint8_t owners[VPCI_LAST_PORT + 1] = {
    [EXIT_PORT] = EMPTY, /* but see board_port_write() */
    [VUART_PORT... VUART_PORT + VUART_PORTS - 1] = UART,
    [VPIC_MASTER_PORT... VPIC_MASTER_PORT + 1] = PIC,
    [VPIC_SLAVE_PORT... VPIC_SLAVE_PORT + 1] = PIC,
    [VPIC_ELCR_PORT... VPIC_ELCR_PORT + 1] = ELCR,
    [VPIT_PORT... VPIT_PORT + VPIT_PORTS - 1] = PIT,
    [VPIT_GATE_PORT] = PIT_GATE,
    [VRTC_PORT... VRTC_PORT + VRTC_PORTS - 1] = RTC,
    [VPOWER_EVENT_PORT... VPOWER_EVENT_PORT + VPOWER_EVENT_PORTS - 1] = POWER,
    [VPOWER_CONTROL_PORT... VPOWER_CONTROL_PORT + VPOWER_CONTROL_PORTS - 1] = POWER,
    [VPOWER_TIMER_PORT... VPOWER_TIMER_PORT + VPOWER_TIMER_PORTS - 1] = POWER,
    [VPOWER_KEYBOARD_PORT] = RESET,
    [VPOWER_FAST_RESET_PORT] = RESET,
    [VPOWER_RESET_PORT] = RESET,
    [VPCI_DATA_PORT... VPCI_LAST_PORT] = PCI_DATA,

    /* PC software pokes these as a matter of course, so their absence is not worth a message. */
    [0x00 ... 0x1f] = EMPTY,   /* first DMA controller */
    [0x22 ... 0x23] = EMPTY,   /* interrupt mode register */
    [0x2e ... 0x2f] = EMPTY,   /* Super I/O */
    [0x4e ... 0x4f] = EMPTY,   /* Super I/O */
    [0x60] = EMPTY,            /* keyboard data */
    [0x80 ... 0x8f] = EMPTY,   /* POST code and DMA pages */
    [0xc0 ... 0xdf] = EMPTY,   /* second DMA controller */
    [0xed] = EMPTY,            /* I/O delay */
    [0xf0 ... 0xf1] = EMPTY,   /* coprocessor */
    [0x278 ... 0x27f] = EMPTY, /* LPT2 */
    [0x2e8 ... 0x2ef] = EMPTY, /* COM4 */
    [0x2f8 ... 0x2ff] = EMPTY, /* COM2 */
    [0x378 ... 0x37f] = EMPTY, /* LPT1 */
    [0x3b0 ... 0x3df] = EMPTY, /* VGA */
    [0x3e8 ... 0x3ef] = EMPTY, /* COM3 */
    [0x3f0 ... 0x3f7] = EMPTY, /* floppy */
    [0xcf8] = EMPTY,           /* PCI configuration mechanism 2 */
    [0xcfa ... 0xcfb] = EMPTY,
};

static uint8_t empty_read(struct board *board, uint16_t port)
{
    (void)board, (void)port;
    return UINT8_MAX;
}

static void empty_write(struct board *board, uint16_t port, uint8_t value)
{
    (void)board, (void)port, (void)value;
}

static const struct {
    uint8_t (*read)(struct board *board, uint16_t port);
    void (*write)(struct board *board, uint16_t port, uint8_t value);
} handlers[OWNER_COUNT] = {
    [UNKNOWN] = {empty_read, empty_write},
    [EMPTY] = {empty_read, empty_write},
    [UART] = {vuart_read, vuart_write},
    [PIC] = {vpic_read, vpic_write},
    [ELCR] = {vpic_elcr_read, vpic_elcr_write},
    [PIT] = {vpit_read, vpit_write},
    [PIT_GATE] = {vpit_gate_read, vpit_gate_write},
    [RTC] = {vrtc_read, vrtc_write},
    [POWER] = {vpower_read, vpower_write},
    [RESET] = {vpower_reset_read, vpower_reset_write},
    [PCI_DATA] = {vpci_data_read, vpci_data_write},
};

static enum port_owner port_owner(unsigned port)
{
    return port < ARRAY_SIZE(owners) ? owners[port] : UNKNOWN;
}

static uint8_t byte_read(struct board *board, unsigned port)
{
    return handlers[port_owner(port)].read(board, (uint16_t)port);
}

static NOINLINE uint32_t wide_read(struct board *board, uint16_t port, unsigned size)
{
    uint32_t value = 0;

    if (size == 4 && port == VPCI_ADDRESS_PORT)
        return board->pci.address;
    if (size == 4 && port == VPOWER_TIMER_PORT)
        return vpower_timer(&board->power);
    for (unsigned i = 0; i < size; i++)
        value |= (uint32_t)byte_read(board, port + i) << 8 * i;
    return value;
}

bool board_port_read(struct board *board, uint16_t port, unsigned size, uint32_t *value)
{
    if (UNLIKELY(port_owner(port) == UNKNOWN)) {
        *value = (uint32_t)BITS(8 * size - 1, 0);
        return false;
    }
    *value = LIKELY(size == 1) ? byte_read(board, port) : wide_read(board, port, size);
    return true;
}

static void byte_write(struct board *board, unsigned port, uint8_t value)
{
    handlers[port_owner(port)].write(board, (uint16_t)port, value);
}

static NOINLINE void wide_write(struct board *board, uint16_t port, unsigned size, uint32_t value)
{
    if (size == 4 && port == VPCI_ADDRESS_PORT)
        vpci_set_address(&board->pci, value);
    else
        for (unsigned i = 0; i < size; i++)
            byte_write(board, port + i, (uint8_t)(value >> 8 * i));
}

bool board_port_write(struct board *board, uint16_t port, unsigned size, uint32_t value)
{
    if (port_owner(port) == UNKNOWN)
        return false;
    if (port == EXIT_PORT)
        board_on_stop(board, BOARD_EXIT_PORT, value & BITS(8 * size - 1, 0));
    else if (LIKELY(size == 1))
        byte_write(board, port, (uint8_t)value);
    else
        wide_write(board, port, size, value);
    return true;
}
