#include "arch/x86/vdev/board_internal.h"

#define INPUTS         8
#define NO_INPUT       INPUTS
#define CASCADE_INPUT  2
#define SPURIOUS_INPUT 7
#define DATA_PORT      BIT(0)

#define BIOS_MASTER_VECTORS 0x08
#define BIOS_SLAVE_VECTORS  0x70

/* The timer, keyboard, cascade, RTC and FPU lines are always edge-triggered. */
#define MASTER_ELCR_WRITABLE 0xf8
#define SLAVE_ELCR_WRITABLE  0xde

#define ICW1              BIT(4)
#define ICW1_WITH_ICW4    BIT(0)
#define ICW1_SINGLE       BIT(1)
#define ICW2_VECTOR_BASE  BITS(7, 3)
#define ICW4_AUTO_EOI     BIT(1)
#define ICW4_FULLY_NESTED BIT(4)
#define AWAIT_ICW2        BIT(2)
#define AWAIT_ICW3        BIT(3)
#define AWAIT_ICW4        BIT(4)

#define OCW2_INPUT    BITS(2, 0)
#define OCW2_EOI      BIT(5)
#define OCW2_SPECIFIC BIT(6)
#define OCW2_ROTATE   BIT(7)

#define OCW3                  BIT(3)
#define OCW3_READ_IN_SERVICE  BIT(0)
#define OCW3_SET_READ         BIT(1)
#define OCW3_POLL             BIT(2)
#define OCW3_SPECIAL_MASK     BIT(5)
#define OCW3_SET_SPECIAL_MASK BIT(6)

#define POLL_FOUND BIT(7)

void vpic_power_on(struct vpic *pic)
{
    pic->master = (struct vpic_chip){.masked = UINT8_MAX, .vector_base = BIOS_MASTER_VECTORS};
    pic->slave = (struct vpic_chip){.masked = UINT8_MAX,
                                    .vector_base = BIOS_SLAVE_VECTORS,
                                    .level_triggered = BOARD_LEVEL_IRQS >> INPUTS};
}

static uint8_t chip_requests(const struct vpic_chip *chip)
{
    return (chip->asserted & chip->level_triggered) | (chip->edges & ~chip->level_triggered);
}

/* The one of `inputs` that has the highest priority, or NO_INPUT. */
static unsigned chip_first(const struct vpic_chip *chip, unsigned inputs)
{
    unsigned rotated = (inputs | inputs << INPUTS) >> chip->top_priority;

    return inputs ? ((unsigned)__builtin_ctz(rotated) + chip->top_priority) % INPUTS : NO_INPUT;
}

static unsigned chip_blockers(const struct vpic_chip *chip)
{
    return chip->in_service & ~(chip->special_mask ? chip->masked : 0);
}

static unsigned chip_pending(const struct vpic_chip *chip)
{
    unsigned requests = chip_requests(chip) & ~chip->masked, blockers = chip_blockers(chip);

    if (chip->fully_nested) /* the slave may preempt its own interrupt */
        blockers &= ~(requests & BIT(CASCADE_INPUT));

    unsigned input = chip_first(chip, requests | blockers);

    return blockers & BIT(input) ? NO_INPUT : input;
}

static void chip_make_last(struct vpic_chip *chip, unsigned input)
{
    chip->top_priority = (input + 1) % INPUTS;
}

static unsigned chip_acknowledge(struct vpic_chip *chip)
{
    unsigned input = chip_pending(chip);

    if (input == NO_INPUT)
        return NO_INPUT;
    chip->edges &= ~BIT(input);
    if (!chip->auto_eoi)
        chip->in_service |= BIT(input);
    else if (chip->auto_rotate)
        chip_make_last(chip, input);
    return input;
}

static void update_output(struct board *board)
{
    struct vpic *pic = &board->pic;
    bool before = board->pic_output;

    pic->master.edges &= ~BIT(CASCADE_INPUT);
    if (chip_pending(&pic->slave) != NO_INPUT)
        pic->master.edges |= BIT(CASCADE_INPUT);
    board->pic_output = chip_pending(&pic->master) != NO_INPUT;
    if (board->pic_output && !before)
        board_on_change(board);
}

void vpic_set_irq(struct board *board, unsigned irq, bool asserted)
{
    struct vpic_chip *chip = irq < INPUTS ? &board->pic.master : &board->pic.slave;
    uint8_t bit = BIT(irq % INPUTS);

    if (asserted) {
        chip->edges |= bit & ~chip->asserted;
        chip->asserted |= bit;
    } else {
        chip->asserted &= ~bit;
    }
    if (!(chip->masked & bit))
        update_output(board);
}

uint8_t board_acknowledge_pic(struct board *board)
{
    struct vpic_chip *chip = &board->pic.master;
    unsigned input = chip_acknowledge(chip);

    if (input == CASCADE_INPUT) {
        chip = &board->pic.slave;
        input = chip_acknowledge(chip);
    }
    update_output(board);
    return chip->vector_base + (input == NO_INPUT ? SPURIOUS_INPUT : input);
}

static struct vpic_chip *chip_at(struct board *board, uint16_t port)
{
    return port < VPIC_SLAVE_PORT ? &board->pic.master : &board->pic.slave;
}

uint8_t vpic_read(struct board *board, uint16_t port)
{
    struct vpic_chip *chip = chip_at(board, port);

    vpit_poll(board);
    if (chip->polled) {
        unsigned input = chip_acknowledge(chip);

        chip->polled = false;
        update_output(board);
        return input == NO_INPUT ? 0 : POLL_FOUND | input;
    }
    if (port & DATA_PORT)
        return chip->masked;
    return chip->reads_in_service ? chip->in_service : chip_requests(chip);
}

static void write_icw1(struct vpic_chip *chip, uint8_t value)
{
    *chip = (struct vpic_chip){
        .asserted = chip->asserted,
        .level_triggered = chip->level_triggered,
        .vector_base = chip->vector_base,
        .awaited_words = AWAIT_ICW2 | (value & ICW1_SINGLE ? 0 : AWAIT_ICW3) |
                         (value & ICW1_WITH_ICW4 ? AWAIT_ICW4 : 0),
    };
}

/* ICW3 says how the chips are wired, which cannot change. */
static void write_data(struct vpic_chip *chip, uint8_t value)
{
    if (!chip->awaited_words) {
        chip->masked = value;
    } else if (chip->awaited_words & AWAIT_ICW2) {
        chip->vector_base = value & ICW2_VECTOR_BASE;
    } else if (chip->awaited_words == AWAIT_ICW4) {
        chip->auto_eoi = value & ICW4_AUTO_EOI;
        chip->fully_nested = value & ICW4_FULLY_NESTED;
    }
    chip->awaited_words &= chip->awaited_words - 1;
}

static void write_ocw2(struct vpic_chip *chip, uint8_t value)
{
    unsigned input =
        value & OCW2_SPECIFIC ? value & OCW2_INPUT : chip_first(chip, chip_blockers(chip));

    if (!(value & (OCW2_EOI | OCW2_SPECIFIC))) {
        chip->auto_rotate = value & OCW2_ROTATE;
    } else if (input != NO_INPUT) {
        if (value & OCW2_EOI)
            chip->in_service &= ~BIT(input);
        if (value & OCW2_ROTATE)
            chip_make_last(chip, input);
    }
}

static void write_ocw3(struct vpic_chip *chip, uint8_t value)
{
    chip->polled = value & OCW3_POLL;
    if (value & OCW3_SET_READ)
        chip->reads_in_service = value & OCW3_READ_IN_SERVICE;
    if (value & OCW3_SET_SPECIAL_MASK)
        chip->special_mask = value & OCW3_SPECIAL_MASK;
}

void vpic_write(struct board *board, uint16_t port, uint8_t value)
{
    struct vpic_chip *chip = chip_at(board, port);

    vpit_poll(board);
    if (port & DATA_PORT)
        write_data(chip, value);
    else if (value & ICW1)
        write_icw1(chip, value);
    else if (value & OCW3)
        write_ocw3(chip, value);
    else
        write_ocw2(chip, value);
    update_output(board);
    board_schedule(board);
}

uint8_t vpic_elcr_read(struct board *board, uint16_t port)
{
    return (port == VPIC_ELCR_PORT ? &board->pic.master : &board->pic.slave)->level_triggered;
}

void vpic_elcr_write(struct board *board, uint16_t port, uint8_t value)
{
    if (port == VPIC_ELCR_PORT)
        board->pic.master.level_triggered = value & MASTER_ELCR_WRITABLE;
    else
        board->pic.slave.level_triggered = value & SLAVE_ELCR_WRITABLE;
    update_output(board);
}
