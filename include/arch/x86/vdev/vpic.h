/* The two cascaded 8259A interrupt controllers, and the chipset's edge/level control (ELCR). */
#pragma once

#include "core/lib/base.h"

/* Each is the first of two ports. */
#define VPIC_MASTER_PORT 0x20
#define VPIC_SLAVE_PORT  0xa0
#define VPIC_ELCR_PORT   0x4d0

struct board;

struct vpic_chip {
    uint8_t asserted, edges, level_triggered, masked, in_service; /* a bit for each input */
    uint8_t vector_base, top_priority;
    uint8_t awaited_words; /* bit N: initialisation command word N is still to come */
    bool auto_eoi, auto_rotate, fully_nested, special_mask, reads_in_service, polled;
};

struct vpic {
    struct vpic_chip master, slave;
};

void vpic_power_on(struct vpic *pic);
uint8_t vpic_read(struct board *board, uint16_t port);
void vpic_write(struct board *board, uint16_t port, uint8_t value);
uint8_t vpic_elcr_read(struct board *board, uint16_t port);
void vpic_elcr_write(struct board *board, uint16_t port, uint8_t value);
void vpic_set_irq(struct board *board, unsigned irq, bool asserted);
