/* Links: arch/x86/guest/registers.c */
#include "arch/x86/guest/registers.h"
#include "arch/x86/guest/run.h"
#include "arch/x86/guest/state.h"
#include "guest_test.h"

static struct guest_vcpu guest;
static uint64_t registers[GUEST_REGISTER_COUNT];
static unsigned blocking;

static uint64_t get(struct vcpu *vcpu, enum guest_register name)
{
    (void)vcpu;
    return registers[name];
}

static void set(struct vcpu *vcpu, enum guest_register name, uint64_t value)
{
    (void)vcpu;
    registers[name] = value;
}

static unsigned blocks(struct vcpu *vcpu)
{
    (void)vcpu;
    return blocking;
}

const struct backend *backend = &(struct backend){.get = get, .set = set, .blocks = blocks};

DO_NOTHING("guest_code_size, guest_paging_state");

bool guest_load_state(struct vcpu *vcpu)
{
    (void)vcpu;
    return true;
}

static void flags_that_the_next_entry_needs_cannot_be_cleared(void **state)
{
    enum {
        SHADOW = BLOCKS_INTERRUPTS | BLOCKS_NMI
    };
    static const struct {
        unsigned blocking;
        uint64_t old, new;
        bool is_taken;
    } cases[] = {
        {SHADOW, 0x202, 0x002, false},
        {SHADOW, 0x102, 0x002, false},
        {SHADOW | BLOCKS_BY_INJECTION, 0x202, 0x002, false},
        {SHADOW, 0x203, 0x242, true},
        {SHADOW, 0x002, 0x302, true},
        {0, 0x302, 0x002, true},
        {BLOCKS_NMI, 0x202, 0x002, true},
        {BLOCKS_INTERRUPTS, 0x102, 0x002, true},
    };
    struct tally_registers wanted = {0};
    uint8_t fpu[512] ALIGNED(16);

    (void)state;
    __asm__ volatile("fxsave64 %0" : "=m"(fpu));
    memcpy(wanted.fxsave, fpu, sizeof(fpu));
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        blocking = cases[i].blocking;
        registers[GUEST_RFLAGS] = cases[i].old;
        wanted.rflags = cases[i].new;
        assert_int_equal(guest_registers_set(&guest.vcpu, &wanted), cases[i].is_taken);
        assert_int_equal(registers[GUEST_RFLAGS], cases[i].is_taken ? cases[i].new : cases[i].old);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(flags_that_the_next_entry_needs_cannot_be_cleared),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
