/* The 8254 interval timer, and the port that holds its third channel's gate and output. */
#pragma once

#include "arch/x86/vdev/vclock.h"

#define VPIT_PORT      0x40
#define VPIT_PORTS     4
#define VPIT_GATE_PORT 0x61
#define VPIT_CHANNELS  3

struct board;

struct vpit_channel {
    uint64_t start;  /* while counting: the tick at which it began */
    uint64_t held;   /* otherwise: the ticks that it had counted */
    uint32_t period; /* 0 until a count is written */
    uint16_t latched_count;
    uint8_t control, low_byte, latched_status;
    bool gate, counting, count_is_latched, status_is_latched, reads_high, writes_high;
};

struct vpit {
    uint64_t deadline; /* of the next interrupt, masked or not */
    uint64_t quiet_until;
    struct vclock clock;
    struct vpit_channel channels[VPIT_CHANNELS];
    uint8_t gate_port;
};

void vpit_power_on(struct vpit *pit, uint32_t tsc_khz);
uint8_t vpit_read(struct board *board, uint16_t port);
void vpit_write(struct board *board, uint16_t port, uint8_t value);
uint8_t vpit_gate_read(struct board *board, uint16_t port);
void vpit_gate_write(struct board *board, uint16_t port, uint8_t value);

/*
 * Raises the interrupt if it is due. The board sets no timer for it while it is masked, so the
 * interrupt controllers call this before the guest sees or changes their state.
 */
void vpit_poll(struct board *board);
