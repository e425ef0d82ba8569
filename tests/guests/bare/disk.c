/* A scenario with the least of a virtio block driver. It takes the BAR's layout for granted. */
#include "runtime.h"

#define BAR             0xc0000000
#define FEATURE_SELECT  (*(volatile uint32_t *)physical(BAR + 0x08))
#define DRIVER_FEATURES (*(volatile uint32_t *)physical(BAR + 0x0c))
#define DEVICE_STATUS   (*(volatile uint8_t *)physical(BAR + 0x14))
#define QUEUE_SIZE      (*(volatile uint16_t *)physical(BAR + 0x18))
#define QUEUE_ENABLE    (*(volatile uint16_t *)physical(BAR + 0x1c))
#define QUEUE_PART(n)   (*(volatile uint32_t *)physical(BAR + 0x20 + 8 * (n)))
#define QUEUE_NOTIFY    (*(volatile uint16_t *)physical(BAR + 0x100))

#define STATUS_FEATURES_OK 0x0b
#define STATUS_DRIVER_OK   0x0f
#define HAS_NEXT           1
#define DEVICE_WRITES      2
#define ENTRIES            4

enum direction {
    READ,
    WRITE
};

static volatile struct descriptor {
    const volatile void *address;
    uint32_t length;
    uint16_t flags, next;
} descriptors[ENTRIES] ALIGNED(16);

static volatile struct {
    uint16_t flags, index;
    uint32_t entries[2 * ENTRIES + 1];
} available, used;

static volatile uint8_t sector[512];

static void disk_init(void)
{
    FEATURE_SELECT = 1;
    DRIVER_FEATURES = 1; /* VIRTIO_F_VERSION_1 */
    DEVICE_STATUS = STATUS_FEATURES_OK;
    QUEUE_SIZE = ENTRIES;
    QUEUE_PART(0) = (uintptr_t)descriptors;
    QUEUE_PART(1) = (uintptr_t)&available;
    QUEUE_PART(2) = (uintptr_t)&used;
    QUEUE_ENABLE = 1;
    DEVICE_STATUS = STATUS_DRIVER_OK;
}

static void move_first_sector(enum direction direction)
{
    static volatile uint64_t header[2];
    static volatile uint8_t status;

    header[0] = direction;
    status = UINT8_MAX;
    descriptors[0] = (struct descriptor){header, sizeof(header), HAS_NEXT, 1};
    descriptors[1] = (struct descriptor){sector, sizeof(sector),
                                         HAS_NEXT | (direction == READ ? DEVICE_WRITES : 0), 2};
    descriptors[2] = (struct descriptor){&status, sizeof(status), DEVICE_WRITES, 0};
    available.index++;
    QUEUE_NOTIFY = 0;
    while (used.index != available.index)
        spin_pause();
    if (status)
        guest_fail("status=%u", status);
}

/* Adds one to the disk's first byte. */
SCENARIO(disk)
{
    disk_init();
    move_first_sector(READ);
    sector[0]++;
    move_first_sector(WRITE);
    say_number("wrote", sector[0]);
}
