/* ACPI's fixed registers and timer, and the ports that reset a PC. */
#pragma once

#include "arch/x86/vdev/vclock.h"

/* These and the sleep type are QEMU's, so kernels that hard-code its power-off need no change. */
#define VPOWER_EVENT_PORT    0x600
#define VPOWER_EVENT_PORTS   4
#define VPOWER_CONTROL_PORT  0x604
#define VPOWER_CONTROL_PORTS 2
#define VPOWER_TIMER_PORT    0x608
#define VPOWER_TIMER_PORTS   4
#define VPOWER_SLEEP_TYPE_S5 0

#define VPOWER_KEYBOARD_PORT   0x64
#define VPOWER_FAST_RESET_PORT 0x92
#define VPOWER_RESET_PORT      0xcf9
#define VPOWER_RESET_CPU       BIT(2)

struct board;

struct vpower {
    uint64_t deadline;
    uint64_t carry_tick; /* when the timer's status bit is set */
    struct vclock clock;
    uint16_t enable, control;
};

void vpower_power_on(struct vpower *power, uint32_t tsc_khz);
uint8_t vpower_read(struct board *board, uint16_t port);
void vpower_write(struct board *board, uint16_t port, uint8_t value);
uint32_t vpower_timer(const struct vpower *power);
void vpower_poll(struct board *board);

uint8_t vpower_reset_read(struct board *board, uint16_t port);
void vpower_reset_write(struct board *board, uint16_t port, uint8_t value);
