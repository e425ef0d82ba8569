/* The MC146818 real-time clock and its CMOS memory. */
#pragma once

#include "arch/x86/vdev/vclock.h"

#define VRTC_PORT       0x70
#define VRTC_PORTS      2
#define VRTC_CMOS_BYTES 128
#define VRTC_CENTURY    0x32 /* its place in the CMOS */

struct board;
struct board_setup;

struct vrtc {
    uint64_t deadline;
    uint64_t tick;    /* the oscillator's, when the state below was last brought up to date */
    uint64_t divider; /* the ticks that the chip has counted; its low 15 bits divide the second */
    struct vclock clock;
    uint8_t cmos[VRTC_CMOS_BYTES]; /* times are binary and 24-hour, whatever the guest sees */
    uint8_t selected;
};

void vrtc_power_on(struct vrtc *rtc, const struct board_setup *setup);
uint8_t vrtc_read(struct board *board, uint16_t port);
void vrtc_write(struct board *board, uint16_t port, uint8_t value);
void vrtc_poll(struct board *board);
