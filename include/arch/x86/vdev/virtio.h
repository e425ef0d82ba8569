/* The disk's PCI function: the virtio transport (virtio 1.2, section 4.1), with INTx. */
#pragma once

#include "arch/x86/vdev/virtqueue.h"
#include "arch/x86/vdev/vpci.h"

#define VIRTIO_BAR_BYTES PAGE_BYTES

/* Tells the driver where in the BAR a group of registers lies. */
struct virtio_capability {
    uint8_t id, next, length, type, bar, padding[3];
    uint32_t offset, size;
    uint32_t data; /* only some types have it */
};

struct virtio_pci_config {
    struct vpci_header header;
    struct virtio_capability common, notify, interrupt, device;
    struct virtio_capability window; /* reaches the BAR through configuration space */
};

/* What a reset clears. */
struct virtio_state {
    uint64_t driver_features;
    uint32_t device_feature_select, driver_feature_select;
    uint16_t queue_select, queue_size;
    uint8_t status, interrupt_causes;
    bool queue_enabled;
    struct virtqueue_place place;
    struct virtqueue queue;
};

struct virtio {
    uint64_t deadline; /* for requests that one notification left unserved */
    struct virtio_pci_config config;
    struct virtio_state state;
    struct virtqueue_request request; /* too large for the stack */
};

void virtio_power_on(struct virtio *virtio);
uint8_t virtio_config_read(struct board *board, unsigned offset);
void virtio_config_write(struct board *board, unsigned offset, uint8_t value);

bool virtio_decodes(const struct virtio *virtio, gpa_t address);
uint64_t virtio_read(struct board *board, unsigned offset, unsigned size);
void virtio_write(struct board *board, unsigned offset, unsigned size, uint64_t value);

/* Serves a bounded share of the waiting requests. */
void virtio_poll(struct board *board);
