#include "arch/x86/vdev/board_internal.h"

#define OFFSET_SELECT 0x00
#define OFFSET_WINDOW 0x10
#define OFFSET_EOI    0x40

#define REG_ID          0x00
#define REG_VERSION     0x01
#define REG_ARBITRATION 0x02
#define REG_ENTRIES     0x10 /* two for each pin */

#define ID_BITS BITS(27, 24)
#define VERSION (0x20 | (VIOAPIC_PINS - 1) << 16) /* 0x20 has the EOI register */

#define ENTRY_VECTOR(entry)      FIELD(entry, 7, 0)
#define ENTRY_DELIVERY(entry)    FIELD(entry, 10, 8)
#define ENTRY_LOGICAL            BIT(11)
#define ENTRY_ACTIVE_LOW         BIT(13)
#define ENTRY_REMOTE_IRR         BIT(14)
#define ENTRY_LEVEL              BIT(15)
#define ENTRY_MASKED             BIT(16)
#define ENTRY_DESTINATION(entry) FIELD(entry, 63, 56)
#define ENTRY_WRITABLE           (BITS(63, 56) | BITS(11, 0) | ENTRY_ACTIVE_LOW | ENTRY_LEVEL | ENTRY_MASKED)

#define BROADCAST 0xff

#define VECTORED_DELIVERIES (BIT(IRQ_FIXED) | BIT(IRQ_LOWEST_PRIORITY))
#define DELIVERIES          (VECTORED_DELIVERIES | BIT(IRQ_SMI) | BIT(IRQ_NMI) | BIT(IRQ_INIT))

void vioapic_power_on(struct vioapic *ioapic)
{
    *ioapic = (struct vioapic){.entries = {[0 ... VIOAPIC_PINS - 1] = ENTRY_MASKED}};
}

bool vioapic_is_masked(const struct vioapic *ioapic, unsigned pin)
{
    return ioapic->entries[pin] & ENTRY_MASKED;
}

/* NMI, INIT and SMI get no EOI, and are edge-triggered whatever the entry says. */
static bool is_level(uint64_t entry)
{
    return (entry & ENTRY_LEVEL) && (BIT(ENTRY_DELIVERY(entry)) & VECTORED_DELIVERIES);
}

static void deliver(struct board *board, unsigned pin)
{
    uint64_t entry = board->ioapic.entries[pin];

    if ((entry & (ENTRY_MASKED | ENTRY_REMOTE_IRR)) || !(BIT(ENTRY_DELIVERY(entry)) & DELIVERIES))
        return;

    struct irq_message message = {
        .destination = ENTRY_DESTINATION(entry),
        .vector = ENTRY_VECTOR(entry),
        .delivery = ENTRY_DELIVERY(entry),
        .shorthand = ENTRY_DESTINATION(entry) == BROADCAST ? IRQ_TO_ALL : IRQ_TO_DESTINATION,
        .logical = entry & ENTRY_LOGICAL,
        .level_triggered = is_level(entry),
    };

    if (message.level_triggered)
        board->ioapic.entries[pin] |= ENTRY_REMOTE_IRR;
    board_on_interrupt(board, &message);
}

void vioapic_set_pin(struct board *board, unsigned pin, bool asserted)
{
    struct vioapic *ioapic = &board->ioapic;

    if (!asserted) {
        ioapic->asserted &= ~BIT(pin);
    } else if (!(ioapic->asserted & BIT(pin))) {
        ioapic->asserted |= BIT(pin);
        deliver(board, pin);
    }
}

void board_level_eoi(struct board *board, uint8_t vector)
{
    struct vioapic *ioapic = &board->ioapic;

    for (unsigned pin = 0; pin < VIOAPIC_PINS; pin++) {
        uint64_t entry = ioapic->entries[pin];

        if (!(entry & ENTRY_REMOTE_IRR) || ENTRY_VECTOR(entry) != vector)
            continue;
        ioapic->entries[pin] &= ~ENTRY_REMOTE_IRR;
        if (ioapic->asserted & BIT(pin))
            deliver(board, pin);
    }
}

/* VIOAPIC_PINS or more if the selected register is not half of an entry. */
static unsigned selected_pin(const struct vioapic *ioapic)
{
    return ((unsigned)ioapic->selected - REG_ENTRIES) / 2;
}

static unsigned selected_shift(const struct vioapic *ioapic)
{
    return ioapic->selected % 2 * 32;
}

uint32_t vioapic_read(const struct vioapic *ioapic, unsigned offset)
{
    if (offset == OFFSET_SELECT)
        return ioapic->selected;
    if (offset != OFFSET_WINDOW)
        return 0;
    if (selected_pin(ioapic) < VIOAPIC_PINS)
        return (uint32_t)(ioapic->entries[selected_pin(ioapic)] >> selected_shift(ioapic));
    if (ioapic->selected == REG_ID || ioapic->selected == REG_ARBITRATION)
        return ioapic->id;
    return ioapic->selected == REG_VERSION ? VERSION : 0;
}

static void write_entry(struct board *board, uint32_t value)
{
    struct vioapic *ioapic = &board->ioapic;
    unsigned pin = selected_pin(ioapic), shift = selected_shift(ioapic);
    uint64_t *entry = &ioapic->entries[pin];
    uint64_t written = ENTRY_WRITABLE & (uint64_t)UINT32_MAX << shift;

    vpit_poll(board);
    *entry = (*entry & ~written) | ((uint64_t)value << shift & written);
    if (!is_level(*entry)) /* how software clears the bit where there is no EOI register */
        *entry &= ~ENTRY_REMOTE_IRR;
    else if (ioapic->asserted & BIT(pin))
        deliver(board, pin);
    board_schedule(board);
}

void vioapic_write(struct board *board, unsigned offset, uint32_t value)
{
    struct vioapic *ioapic = &board->ioapic;

    if (offset == OFFSET_SELECT)
        ioapic->selected = (uint8_t)value;
    else if (offset == OFFSET_EOI)
        board_level_eoi(board, (uint8_t)value);
    else if (offset == OFFSET_WINDOW && selected_pin(ioapic) < VIOAPIC_PINS)
        write_entry(board, value);
    else if (offset == OFFSET_WINDOW && ioapic->selected == REG_ID)
        ioapic->id = value & ID_BITS;
}
