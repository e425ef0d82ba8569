#include "arch/x86/vdev/board.h"

#define ADDRESS_ENABLED           BIT(31)
#define ADDRESS_FUNCTION(address) FIELD(address, 23, 8) /* bus, slot and function */
#define ADDRESS_REGISTER          BITS(7, 2)
#define ADDRESS_WRITABLE          (ADDRESS_ENABLED | BITS(23, 2))

#define ECAM_FUNCTION_BYTES 4096
#define FUNCTIONS_PER_SLOT  8
#define HOST_BRIDGE         0
#define CLASS_BRIDGE        0x06

/* Intel's ID for a virtual host bridge, to which kernels apply no chipset quirks. */
static const struct vpci_header host_bridge = {
    .vendor = 0x8086, .device = 0x0d57, .class = CLASS_BRIDGE};

static bool is_disk(const struct board *board, unsigned function)
{
    return function == VPCI_DISK_SLOT * FUNCTIONS_PER_SLOT && board->disk.bytes;
}

static uint8_t config_read(struct board *board, unsigned function, unsigned offset)
{
    if (function == HOST_BRIDGE)
        return offset < sizeof(host_bridge) ? ((const uint8_t *)&host_bridge)[offset] : 0;
    return is_disk(board, function) ? virtio_config_read(board, offset) : UINT8_MAX;
}

static void config_write(struct board *board, unsigned function, unsigned offset, uint8_t value)
{
    if (is_disk(board, function))
        virtio_config_write(board, offset, value);
}

void vpci_set_address(struct vpci *pci, uint32_t address)
{
    pci->address = address & ADDRESS_WRITABLE;
}

static unsigned addressed_offset(const struct vpci *pci, uint16_t port)
{
    return (pci->address & ADDRESS_REGISTER) + port - VPCI_DATA_PORT;
}

uint8_t vpci_data_read(struct board *board, uint16_t port)
{
    const struct vpci *pci = &board->pci;

    if (!(pci->address & ADDRESS_ENABLED))
        return UINT8_MAX;
    return config_read(board, ADDRESS_FUNCTION(pci->address), addressed_offset(pci, port));
}

void vpci_data_write(struct board *board, uint16_t port, uint8_t value)
{
    const struct vpci *pci = &board->pci;

    if (pci->address & ADDRESS_ENABLED)
        config_write(board, ADDRESS_FUNCTION(pci->address), addressed_offset(pci, port), value);
}

uint64_t vpci_ecam_read(struct board *board, uint32_t offset, unsigned size)
{
    uint64_t value = 0;

    for (unsigned i = 0; i < size; i++, offset++)
        value |=
            (uint64_t)config_read(board, offset / ECAM_FUNCTION_BYTES, offset % ECAM_FUNCTION_BYTES)
            << 8 * i;
    return value;
}

void vpci_ecam_write(struct board *board, uint32_t offset, unsigned size, uint64_t value)
{
    for (unsigned i = 0; i < size; i++, offset++)
        config_write(board, offset / ECAM_FUNCTION_BYTES, offset % ECAM_FUNCTION_BYTES,
                     (uint8_t)(value >> 8 * i));
}
