/* The I/O APIC. Its inputs are asserted or not, whatever polarity the guest programs. */
#pragma once

#include "core/lib/base.h"

#define VIOAPIC_PINS  24
#define VIOAPIC_BYTES PAGE_BYTES

struct board;

struct vioapic {
    uint64_t entries[VIOAPIC_PINS];
    uint32_t asserted, id;
    uint8_t selected;
};

void vioapic_power_on(struct vioapic *ioapic);
uint32_t vioapic_read(const struct vioapic *ioapic, unsigned offset);
void vioapic_write(struct board *board, unsigned offset, uint32_t value);
void vioapic_set_pin(struct board *board, unsigned pin, bool asserted);
bool vioapic_is_masked(const struct vioapic *ioapic, unsigned pin);
