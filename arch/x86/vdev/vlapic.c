/* Section numbers are those of the Intel SDM, volume 3A, chapter 11. */
#include "arch/x86/vdev/vlapic.h"

#include "arch/x86/guest/memory.h"
#include "arch/x86/vdev/vclock.h"

#define MSR_APIC_BASE    0x1b
#define MSR_TSC_DEADLINE 0x6e0
#define MSR_X2APIC_FIRST 0x800

/* A register's number is its x2APIC MSR less 0x800, and its xAPIC offset divided by 16. */
enum apic_register {
    REG_ID = 0x02,
    REG_VERSION = 0x03,
    REG_TASK_PRIORITY = 0x08,
    REG_ARBITRATION_PRIORITY = 0x09,
    REG_PROCESSOR_PRIORITY = 0x0a,
    REG_EOI = 0x0b,
    REG_LOGICAL_ID = 0x0d,
    REG_DESTINATION_FORMAT = 0x0e,
    REG_SPURIOUS = 0x0f,
    REG_IN_SERVICE = 0x10,
    REG_TRIGGER_MODE = 0x18,
    REG_REQUEST = 0x20,
    REG_ERROR_STATUS = 0x28,
    REG_COMMAND = 0x30,
    REG_COMMAND_HIGH = 0x31,
    REG_LVT = 0x32,
    REG_INITIAL_COUNT = 0x38,
    REG_CURRENT_COUNT = 0x39,
    REG_DIVIDE = 0x3e,
    REG_SELF_IPI = 0x3f,
    REG_COUNT
};

#define REGISTER_SPACING 16

#define BASE_BSP      BIT(8)
#define BASE_X2APIC   BIT(10)
#define BASE_ENABLED  BIT(11)
#define MODE_DISABLED 0
#define MODE_XAPIC    BASE_ENABLED
#define MODE_X2APIC   (BASE_ENABLED | BASE_X2APIC)

#define VERSION          (0x14 | (VLAPIC_LVT_COUNT - 1) << 16)
#define VECTOR           BITS(7, 0)
#define FIRST_VECTOR     16
#define CLASS_SHIFT      4
#define SUBCLASS         BITS(3, 0)
#define XAPIC_ID_SHIFT   24
#define XAPIC_BROADCAST  0xff
#define X2APIC_BROADCAST UINT32_MAX
#define FORMAT_MODEL     BITS(31, 28) /* all ones for flat, zero for cluster */

#define SPURIOUS_ENABLED  BIT(8)
#define SPURIOUS_NO_FOCUS BIT(9)

#define ERROR_SENT_BAD_VECTOR     BIT(5)
#define ERROR_RECEIVED_BAD_VECTOR BIT(6)
#define ERROR_BAD_REGISTER        BIT(7)

#define DELIVERY_SHIFT     8
#define DELIVERY           BITS(10, 8)
#define COMMAND_LOGICAL    BIT(11)
#define COMMAND_ASSERT     BIT(14)
#define LEVEL_TRIGGERED    BIT(15)
#define COMMAND_SHORTHAND  BITS(19, 18)
#define SHORTHAND_SHIFT    18
#define COMMAND_LOW        BITS(31, 0)
#define COMMAND_HIGH_SHIFT 32

#define LVT_SEND_PENDING BIT(12)
#define LVT_ACTIVE_LOW   BIT(13)
#define LVT_REMOTE_IRR   BIT(14)
#define LVT_MASKED       BIT(16)
#define LVT_PERIODIC     BIT(17)
#define LVT_TSC_DEADLINE BIT(18)
#define LVT_READ_ONLY    (LVT_SEND_PENDING | LVT_REMOTE_IRR)
#define LVT_COMMON       (VECTOR | LVT_SEND_PENDING | LVT_MASKED)
#define LVT_PIN          (LVT_COMMON | DELIVERY | LVT_ACTIVE_LOW | LVT_REMOTE_IRR | LEVEL_TRIGGERED)

#define DIVIDE_LOW  BITS(1, 0)
#define DIVIDE_HIGH BIT(3)

/* Sets of registers. */
#define LVT_REGISTERS BITS(REG_LVT + VLAPIC_LVT_COUNT - 1, REG_LVT)
#define READ_WRITE                                                                                 \
    (BIT(REG_TASK_PRIORITY) | BIT(REG_SPURIOUS) | BIT(REG_ERROR_STATUS) | BIT(REG_COMMAND) |       \
     LVT_REGISTERS | BIT(REG_INITIAL_COUNT) | BIT(REG_DIVIDE))
#define X2APIC_READABLE                                                                            \
    (READ_WRITE | BIT(REG_ID) | BIT(REG_VERSION) | BIT(REG_PROCESSOR_PRIORITY) |                   \
     BIT(REG_LOGICAL_ID) | BITS(REG_ERROR_STATUS - 1, REG_IN_SERVICE) | BIT(REG_CURRENT_COUNT))
#define X2APIC_WRITABLE (READ_WRITE | BIT(REG_EOI) | BIT(REG_SELF_IPI))
#define XAPIC_PRESENT                                                                              \
    (X2APIC_READABLE | BIT(REG_ARBITRATION_PRIORITY) | BIT(REG_EOI) |                              \
     BIT(REG_DESTINATION_FORMAT) | BIT(REG_COMMAND_HIGH))

/* The bits that a write may set. The xAPIC ignores others, and the x2APIC faults (11.12.1.3). */
static const uint32_t defined_bits[REG_COUNT] = {
    [REG_TASK_PRIORITY] = VECTOR,
    [REG_LOGICAL_ID] = BITS(31, XAPIC_ID_SHIFT),
    [REG_DESTINATION_FORMAT] = FORMAT_MODEL,
    [REG_SPURIOUS] = VECTOR | SPURIOUS_ENABLED | SPURIOUS_NO_FOCUS,
    [REG_COMMAND] =
        VECTOR | DELIVERY | COMMAND_LOGICAL | COMMAND_ASSERT | LEVEL_TRIGGERED | COMMAND_SHORTHAND,
    [REG_COMMAND_HIGH] = BITS(31, XAPIC_ID_SHIFT),
    [REG_LVT + VLAPIC_LVT_TIMER] = LVT_COMMON | LVT_PERIODIC | LVT_TSC_DEADLINE,
    [REG_LVT + VLAPIC_LVT_THERMAL] = LVT_COMMON | DELIVERY,
    [REG_LVT + VLAPIC_LVT_COUNTERS] = LVT_COMMON | DELIVERY,
    [REG_LVT + VLAPIC_LVT_LINT0] = LVT_PIN,
    [REG_LVT + VLAPIC_LVT_LINT1] = LVT_PIN,
    [REG_LVT + VLAPIC_LVT_ERROR] = LVT_COMMON,
    [REG_INITIAL_COUNT] = UINT32_MAX,
    [REG_DIVIDE] = DIVIDE_HIGH | DIVIDE_LOW,
    [REG_SELF_IPI] = VECTOR,
};

/* For fields that another core may be writing. */
#define PEEK(field) __atomic_load_n(&(field), __ATOMIC_RELAXED)

static bool is_bsp(const struct vlapic *lapic)
{
    return lapic->id == 0;
}

void vlapic_receive_init(struct vlapic *lapic)
{
    *lapic = (struct vlapic){
        .timer_deadline = NEVER,
        .id = lapic->id,
        .mode = lapic->mode,
        .destination_format = FORMAT_MODEL,
        .spurious = VECTOR,
        .lvt = {[0 ... VLAPIC_LVT_COUNT - 1] = LVT_MASKED},
        .min_period = lapic->min_period,
    };
}

void vlapic_power_on(struct vlapic *lapic, uint32_t id, uint64_t min_period)
{
    *lapic = (struct vlapic){.id = id, .mode = MODE_XAPIC, .min_period = min_period};
    vlapic_receive_init(lapic);
    if (is_bsp(lapic)) { /* virtual-wire mode, as firmware leaves it */
        lapic->spurious |= SPURIOUS_ENABLED;
        lapic->lvt[VLAPIC_LVT_LINT0] = IRQ_EXTINT << DELIVERY_SHIFT;
        lapic->lvt[VLAPIC_LVT_LINT1] = IRQ_NMI << DELIVERY_SHIFT;
    }
}

bool vlapic_is_enabled(const struct vlapic *lapic)
{
    return lapic->mode != MODE_DISABLED;
}

bool vlapic_is_mapped(const struct vlapic *lapic)
{
    return lapic->mode == MODE_XAPIC;
}

bool vlapic_passes_extint(const struct vlapic *lapic)
{
    if (!vlapic_is_enabled(lapic))
        return is_bsp(lapic);
    return (lapic->lvt[VLAPIC_LVT_LINT0] & (LVT_MASKED | DELIVERY)) == IRQ_EXTINT << DELIVERY_SHIFT;
}

unsigned vlapic_cr8(const struct vlapic *lapic)
{
    return lapic->task_priority >> CLASS_SHIFT;
}

void vlapic_set_cr8(struct vlapic *lapic, unsigned priority)
{
    lapic->task_priority = (priority << CLASS_SHIFT) & VECTOR;
}

/* The cluster in the upper half, and one of its sixteen members in the lower (11.12.10.2). */
static uint32_t x2apic_logical_id(const struct vlapic *lapic)
{
    return (lapic->id >> 4) << 16 | 1U << (lapic->id & 15);
}

static bool cluster_matches(uint32_t own, uint32_t destination, unsigned member_bits)
{
    return own >> member_bits == destination >> member_bits &&
           (own & destination & (BIT(member_bits) - 1));
}

bool vlapic_is_addressed(const struct vlapic *lapic, const struct irq_message *message)
{
    uint32_t mode = PEEK(lapic->mode);

    if (mode == MODE_DISABLED)
        return false;
    if (!message->logical)
        return message->destination == lapic->id;
    if (mode == MODE_X2APIC)
        return cluster_matches(x2apic_logical_id(lapic), message->destination, 16);

    bool flat = PEEK(lapic->destination_format) == FORMAT_MODEL;

    return cluster_matches(PEEK(lapic->logical_id) >> XAPIC_ID_SHIFT, message->destination,
                           flat ? 8 : 4);
}

static bool is_level_triggered(const struct vlapic *lapic, uint8_t vector)
{
    return PEEK(lapic->level_triggered[vector / 64]) >> (vector % 64) & 1;
}

static void accept(struct vlapic *lapic, uint8_t vector, bool level_triggered)
{
    unsigned word = vector / 64;
    uint64_t bit = BIT(vector % 64);

    if (UNLIKELY(is_level_triggered(lapic, vector) != level_triggered)) {
        if (level_triggered)
            __atomic_fetch_or(&lapic->level_triggered[word], bit, __ATOMIC_SEQ_CST);
        else
            __atomic_fetch_and(&lapic->level_triggered[word], ~bit, __ATOMIC_SEQ_CST);
    }
    __atomic_fetch_or(&lapic->requested[word], bit, __ATOMIC_SEQ_CST);
}

static NOINLINE void report_error(struct vlapic *lapic, uint32_t error)
{
    uint32_t lvt = PEEK(lapic->lvt[VLAPIC_LVT_ERROR]);

    __atomic_fetch_or(&lapic->new_errors, error, __ATOMIC_SEQ_CST);
    if (!(lvt & LVT_MASKED) && (lvt & VECTOR) >= FIRST_VECTOR)
        accept(lapic, lvt & VECTOR, false);
}

void vlapic_request(struct vlapic *lapic, uint8_t vector, bool level_triggered)
{
    if (UNLIKELY(!(PEEK(lapic->spurious) & SPURIOUS_ENABLED)))
        return;
    if (UNLIKELY(vector < FIRST_VECTOR))
        report_error(lapic, ERROR_RECEIVED_BAD_VECTOR);
    else
        accept(lapic, vector, level_triggered);
}

static unsigned highest_bit(uint64_t bits)
{
    return 63 ^ (unsigned)__builtin_clzl(bits);
}

/* 0 if there is none. */
static unsigned highest_request(const struct vlapic *lapic)
{
#pragma GCC unroll 4
    for (unsigned word = VLAPIC_VECTOR_WORDS; word-- > 0;) {
        uint64_t bits = PEEK(lapic->requested[word]);

        if (bits)
            return word * 64 + highest_bit(bits);
    }
    return 0;
}

static unsigned class_in_service(const struct vlapic *lapic)
{
    return highest_bit(lapic->classes_in_service | 1);
}

static uint32_t processor_priority(const struct vlapic *lapic)
{
    return GREATER(lapic->task_priority, class_in_service(lapic) << CLASS_SHIFT);
}

int vlapic_pending(const struct vlapic *lapic)
{
    unsigned vector = highest_request(lapic);

    return vector && vector > (processor_priority(lapic) | SUBCLASS) ? (int)vector : -1;
}

void vlapic_acknowledge(struct vlapic *lapic, uint8_t vector)
{
    __atomic_fetch_and(&lapic->requested[vector / 64], ~BIT(vector % 64), __ATOMIC_SEQ_CST);
    lapic->classes_in_service |= 1U << (vector >> CLASS_SHIFT);
    lapic->in_service[vector >> CLASS_SHIFT] = vector;
}

void vlapic_end_of_interrupt(struct vlapic *lapic)
{
    if (!lapic->classes_in_service)
        return;

    unsigned class = class_in_service(lapic);
    uint8_t vector = lapic->in_service[class];

    lapic->classes_in_service &= ~(1U << class);
    if (is_level_triggered(lapic, vector))
        vlapic_on_level_eoi(lapic, vector);
}

bool vlapic_eoi_can_wait(const struct vlapic *lapic)
{
    unsigned class = class_in_service(lapic);

    return lapic->classes_in_service == 1U << class && !highest_request(lapic) &&
           !is_level_triggered(lapic, lapic->in_service[class]);
}

static bool timer_has(const struct vlapic *lapic, uint32_t lvt_bits)
{
    return lapic->lvt[VLAPIC_LVT_TIMER] & lvt_bits;
}

/* The three bits count from "divide by 2" up, and wrap round to "divide by 1". */
static unsigned timer_shift(const struct vlapic *lapic)
{
    uint32_t bits = lapic->divide_configuration;

    return (((bits & DIVIDE_HIGH) >> 1 | (bits & DIVIDE_LOW)) + 1) & 7;
}

static uint32_t timer_current_count(const struct vlapic *lapic, uint64_t now)
{
    unsigned shift = timer_shift(lapic);

    if (!lapic->timer_end || timer_has(lapic, LVT_TSC_DEADLINE))
        return 0;
    if (now < lapic->timer_end)
        return (uint32_t)(ALIGN_UP(lapic->timer_end - now, BIT(shift)) >> shift);
    if (!timer_has(lapic, LVT_PERIODIC))
        return 0;
    return lapic->initial_count -
           (uint32_t)vclock_phase((now - lapic->timer_end) >> shift, lapic->initial_count);
}

/* Moves a periodic timer on to the period that holds `now`, and sets the deadline. */
static NOINLINE void timer_schedule(struct vlapic *lapic, uint64_t now)
{
    uint64_t period = (uint64_t)lapic->initial_count << timer_shift(lapic);
    bool periodic = timer_has(lapic, LVT_PERIODIC);

    if (lapic->timer_end && now >= lapic->timer_end)
        lapic->timer_end =
            periodic ? now + period - vclock_phase(now - lapic->timer_end, period) : 0;
    if (!lapic->timer_end || timer_has(lapic, LVT_MASKED))
        lapic->timer_deadline = NEVER;
    else
        lapic->timer_deadline = GREATER(lapic->timer_end, periodic ? lapic->quiet_until : 0);
}

void vlapic_timer_expire(struct vlapic *lapic, uint64_t now)
{
    if (now < lapic->timer_deadline)
        return;
    if (timer_has(lapic, LVT_PERIODIC)) {
        lapic->quiet_until = now + lapic->min_period;
        timer_schedule(lapic, now);
    } else {
        lapic->timer_end = 0;
        lapic->timer_deadline = NEVER;
    }
    vlapic_request(lapic, lapic->lvt[VLAPIC_LVT_TIMER] & VECTOR, false);
}

/* Accounts for all that was due under the timer's present settings. */
static void timer_catch_up(struct vlapic *lapic, uint64_t now)
{
    vlapic_timer_expire(lapic, now);
    timer_schedule(lapic, now);
}

static void timer_count_from(struct vlapic *lapic, uint32_t count, uint64_t now)
{
    lapic->timer_end = count ? now + ((uint64_t)count << timer_shift(lapic)) : 0;
    timer_schedule(lapic, now);
}

static void timer_set_divider(struct vlapic *lapic, uint32_t value, uint64_t now)
{
    timer_catch_up(lapic, now);

    uint32_t count = timer_current_count(lapic, now);

    lapic->divide_configuration = value;
    if (count)
        timer_count_from(lapic, count, now);
}

static void timer_set_initial_count(struct vlapic *lapic, uint32_t count, uint64_t now)
{
    if (timer_has(lapic, LVT_TSC_DEADLINE))
        return;
    vlapic_timer_expire(lapic, now);
    lapic->initial_count = count;
    timer_count_from(lapic, count, now);
}

static void timer_set_tsc_deadline(struct vlapic *lapic, uint64_t deadline)
{
    if (!timer_has(lapic, LVT_TSC_DEADLINE))
        return;
    lapic->timer_end = deadline;
    lapic->timer_deadline = deadline && !timer_has(lapic, LVT_MASKED) ? deadline : NEVER;
}

static void timer_set_lvt(struct vlapic *lapic, uint32_t value, uint64_t now)
{
    timer_catch_up(lapic, now);
    if (value & LVT_TSC_DEADLINE) /* both bits together are reserved */
        value &= ~LVT_PERIODIC;
    if ((value ^ lapic->lvt[VLAPIC_LVT_TIMER]) & LVT_TSC_DEADLINE) { /* disarms it (11.5.4.1) */
        lapic->initial_count = 0;
        lapic->timer_end = 0;
    }
    lapic->lvt[VLAPIC_LVT_TIMER] = value;
    timer_schedule(lapic, now);
}

static void set_lvt(struct vlapic *lapic, unsigned entry, uint32_t value, uint64_t now)
{
    value &= ~LVT_READ_ONLY;
    if (!(lapic->spurious & SPURIOUS_ENABLED)) /* 11.4.7.2 */
        value |= LVT_MASKED;
    if (entry == VLAPIC_LVT_TIMER)
        timer_set_lvt(lapic, value, now);
    else
        lapic->lvt[entry] = value;
}

static void set_spurious(struct vlapic *lapic, uint32_t value, uint64_t now)
{
    lapic->spurious = value;
    for (unsigned entry = 0; entry < VLAPIC_LVT_COUNT; entry++)
        set_lvt(lapic, entry, lapic->lvt[entry], now);
}

static void send_ipi(struct vlapic *lapic, uint64_t command)
{
    bool x2apic = lapic->mode == MODE_X2APIC;
    struct irq_message message = {
        .destination = (uint32_t)(command >> COMMAND_HIGH_SHIFT) >> (x2apic ? 0 : XAPIC_ID_SHIFT),
        .vector = command & VECTOR,
        .delivery = (command & DELIVERY) >> DELIVERY_SHIFT,
        .shorthand = (command & COMMAND_SHORTHAND) >> SHORTHAND_SHIFT,
        .logical = command & COMMAND_LOGICAL,
    };
    bool deassert = (command & (LEVEL_TRIGGERED | COMMAND_ASSERT)) == LEVEL_TRIGGERED;

    if (message.shorthand == IRQ_TO_DESTINATION &&
        message.destination == (x2apic ? X2APIC_BROADCAST : XAPIC_BROADCAST))
        message.shorthand = IRQ_TO_ALL;

    switch (message.delivery) {
    case IRQ_FIXED:
    case IRQ_LOWEST_PRIORITY:
        if (message.vector < FIRST_VECTOR)
            report_error(lapic, ERROR_SENT_BAD_VECTOR);
        break;
    case IRQ_INIT:
        if (deassert) /* it only ever set the arbitration IDs of the old APIC bus */
            return;
        break;
    case IRQ_SMI:
    case IRQ_NMI:
    case IRQ_STARTUP:
        break;
    default:
        return;
    }
    vlapic_on_ipi(lapic, &message);
}

static uint32_t in_service_register(const struct vlapic *lapic, unsigned index)
{
    uint32_t bits = 0;

    for_each_bit (class, lapic->classes_in_service)
        if (lapic->in_service[class] / 32 == index)
            bits |= 1U << (lapic->in_service[class] % 32);
    return bits;
}

static uint32_t bitmap_register(const uint64_t *words, unsigned index)
{
    return (uint32_t)(PEEK(words[index / 2]) >> (index % 2 * 32));
}

static uint64_t register_read(struct vlapic *lapic, unsigned reg, uint64_t now)
{
    bool x2apic = lapic->mode == MODE_X2APIC;

    switch (reg) {
    case REG_ID:
        return x2apic ? lapic->id : lapic->id << XAPIC_ID_SHIFT;
    case REG_VERSION:
        return VERSION;
    case REG_TASK_PRIORITY:
        return lapic->task_priority;
    case REG_PROCESSOR_PRIORITY:
        return processor_priority(lapic);
    case REG_LOGICAL_ID:
        return x2apic ? x2apic_logical_id(lapic) : lapic->logical_id;
    case REG_DESTINATION_FORMAT:
        return lapic->destination_format | (uint32_t)~FORMAT_MODEL;
    case REG_SPURIOUS:
        return lapic->spurious;
    case REG_IN_SERVICE ... REG_TRIGGER_MODE - 1:
        return in_service_register(lapic, reg - REG_IN_SERVICE);
    case REG_TRIGGER_MODE ... REG_REQUEST - 1:
        return bitmap_register(lapic->level_triggered, reg - REG_TRIGGER_MODE);
    case REG_REQUEST ... REG_ERROR_STATUS - 1:
        return bitmap_register(lapic->requested, reg - REG_REQUEST);
    case REG_ERROR_STATUS:
        return lapic->error_status;
    case REG_COMMAND:
        return lapic->command;
    case REG_COMMAND_HIGH:
        return lapic->command >> COMMAND_HIGH_SHIFT;
    case REG_LVT ... REG_LVT + VLAPIC_LVT_COUNT - 1:
        return lapic->lvt[reg - REG_LVT];
    case REG_INITIAL_COUNT:
        return lapic->initial_count;
    case REG_CURRENT_COUNT:
        return timer_current_count(lapic, now);
    case REG_DIVIDE:
        return lapic->divide_configuration;
    default:
        return 0;
    }
}

static void register_write(struct vlapic *lapic, unsigned reg, uint32_t value, uint64_t now)
{
    switch (reg) {
    case REG_TASK_PRIORITY:
        lapic->task_priority = value;
        break;
    case REG_EOI:
        vlapic_end_of_interrupt(lapic);
        break;
    case REG_LOGICAL_ID:
        lapic->logical_id = value;
        break;
    case REG_DESTINATION_FORMAT:
        lapic->destination_format = value;
        break;
    case REG_SPURIOUS:
        set_spurious(lapic, value, now);
        break;
    case REG_ERROR_STATUS: /* a write publishes the errors since the last one (11.5.3) */
        lapic->error_status = __atomic_exchange_n(&lapic->new_errors, 0, __ATOMIC_SEQ_CST);
        break;
    case REG_COMMAND:
        lapic->command = (lapic->command & ~COMMAND_LOW) | value;
        send_ipi(lapic, lapic->command);
        break;
    case REG_COMMAND_HIGH:
        lapic->command = (lapic->command & COMMAND_LOW) | (uint64_t)value << COMMAND_HIGH_SHIFT;
        break;
    case REG_LVT ... REG_LVT + VLAPIC_LVT_COUNT - 1:
        set_lvt(lapic, reg - REG_LVT, value, now);
        break;
    case REG_INITIAL_COUNT:
        timer_set_initial_count(lapic, value, now);
        break;
    case REG_DIVIDE:
        timer_set_divider(lapic, value, now);
        break;
    case REG_SELF_IPI:
        send_ipi(lapic, value | IRQ_TO_SELF << SHORTHAND_SHIFT);
        break;
    default:
        break;
    }
}

static bool is_among(unsigned reg, uint64_t registers)
{
    return reg < REG_COUNT && (registers & BIT(reg));
}

static bool mmio_check(struct vlapic *lapic, unsigned offset)
{
    if (offset % REGISTER_SPACING == 0 && is_among(offset / REGISTER_SPACING, XAPIC_PRESENT))
        return true;
    report_error(lapic, ERROR_BAD_REGISTER);
    return false;
}

uint32_t vlapic_mmio_read(struct vlapic *lapic, unsigned offset, uint64_t now)
{
    if (!mmio_check(lapic, offset))
        return 0;
    return (uint32_t)register_read(lapic, offset / REGISTER_SPACING, now);
}

void vlapic_mmio_write(struct vlapic *lapic, unsigned offset, uint32_t value, uint64_t now)
{
    unsigned reg = offset / REGISTER_SPACING;

    if (mmio_check(lapic, offset))
        register_write(lapic, reg, value & defined_bits[reg], now);
}

/* The x2APIC is entered only from xAPIC mode, and left only by disabling it (11.12.5). */
static NOINLINE bool base_write(struct vlapic *lapic, uint64_t value)
{
    uint32_t mode = value & MODE_X2APIC;

    if ((value & ~(MODE_X2APIC | BASE_BSP)) != GUEST_LAPIC_BASE || mode == BASE_X2APIC ||
        (mode == MODE_X2APIC && lapic->mode == MODE_DISABLED) ||
        (mode == MODE_XAPIC && lapic->mode == MODE_X2APIC))
        return false;
    lapic->mode = mode;
    if (mode == MODE_DISABLED)
        vlapic_receive_init(lapic);
    return true;
}

static NOINLINE bool x2apic_write(struct vlapic *lapic, unsigned reg, uint64_t value, uint64_t now)
{
    uint64_t destination = reg == REG_COMMAND ? ~COMMAND_LOW : 0;

    if (lapic->mode != MODE_X2APIC || !is_among(reg, X2APIC_WRITABLE) ||
        (value & ~(defined_bits[reg] | destination)))
        return false;
    if (reg == REG_COMMAND)
        lapic->command = value;
    register_write(lapic, reg, (uint32_t)value, now);
    return true;
}

bool vlapic_msr_read(struct vlapic *lapic, uint32_t msr, uint64_t *value, uint64_t now)
{
    if (msr == MSR_APIC_BASE) {
        *value = GUEST_LAPIC_BASE | lapic->mode | (is_bsp(lapic) ? BASE_BSP : 0);
    } else if (msr == MSR_TSC_DEADLINE) {
        timer_catch_up(lapic, now);
        *value = timer_has(lapic, LVT_TSC_DEADLINE) ? lapic->timer_end : 0;
    } else if (lapic->mode == MODE_X2APIC && is_among(msr - MSR_X2APIC_FIRST, X2APIC_READABLE)) {
        *value = register_read(lapic, msr - MSR_X2APIC_FIRST, now);
    } else {
        return false;
    }
    return true;
}

/* The first two cases come with every timer tick. */
bool vlapic_msr_write(struct vlapic *lapic, uint32_t msr, uint64_t value, uint64_t now)
{
    if (msr == MSR_TSC_DEADLINE)
        timer_set_tsc_deadline(lapic, value);
    else if (msr == MSR_X2APIC_FIRST + REG_EOI && value == 0 && lapic->mode == MODE_X2APIC)
        vlapic_end_of_interrupt(lapic);
    else if (msr == MSR_APIC_BASE)
        return base_write(lapic, value);
    else
        return x2apic_write(lapic, msr - MSR_X2APIC_FIRST, value, now);
    return true;
}
