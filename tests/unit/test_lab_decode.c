/* Links: tools/lab/model/decode.c */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "../../tools/lab/model/decode.h"

#define DECODE(bits, text) decode((const uint8_t *)(text), sizeof(text) - 1, bits)
#define TRAITS(bits, text) DECODE(bits, text).traits
#define LOAD               TRAIT_LOAD
#define STORE              TRAIT_STORE
#define BRANCH             TRAIT_BRANCH

static void the_operand_decides_between_memory_and_none(void **state)
{
    (void)state;
    assert_int_equal(TRAITS(64, "\x48\x8b\x03"), LOAD);           /* mov rax, [rbx] */
    assert_int_equal(TRAITS(64, "\x48\x89\x03"), STORE);          /* mov [rbx], rax */
    assert_int_equal(TRAITS(64, "\x48\x89\xc3"), TRAIT_HARMLESS); /* mov rbx, rax */
    assert_int_equal(TRAITS(32, "\x83\x03\x01"), LOAD | STORE);   /* add [ebx], 1 */
    assert_int_equal(TRAITS(32, "\x83\x3b\x01"), LOAD);           /* cmp [ebx], 1 */
    assert_int_equal(TRAITS(16, "\x8d\x07"), 0);                  /* lea ax, [bx] */
    assert_int_equal(TRAITS(64, "\x0f\x18\x0b"), 0);              /* prefetcht0 [rbx] */
    assert_int_equal(TRAITS(64, "\xdd\x1b"), STORE);              /* fstp qword [rbx] */
    assert_int_equal(TRAITS(64, "\xff\x33"), LOAD | STORE);       /* push [rbx] */
}

static void what_can_fault_is_not_harmless(void **state)
{
    (void)state;
    assert_int_equal(TRAITS(64, "\xf7\xf1"), 0);     /* div ecx */
    assert_int_equal(TRAITS(64, "\xf0\x01\xc3"), 0); /* lock add ebx, eax */
    assert_int_equal(TRAITS(64, "\x0f\xa2"), 0);     /* cpuid */
    assert_int_equal(TRAITS(64, "\xf3\x90"), 0);     /* pause */
}

static void branches_count_their_stack_but_not_interrupt_frames(void **state)
{
    (void)state;
    assert_int_equal(TRAITS(64, "\x75\x00"), BRANCH);
    assert_int_equal(TRAITS(64, "\xff\x13"), BRANCH | LOAD | STORE); /* call [rbx] */
    assert_int_equal(TRAITS(64, "\xf3\xc3"), BRANCH | LOAD);         /* rep ret */
    assert_int_equal(TRAITS(64, "\x48\xcf"), BRANCH | TRAIT_FAR | LOAD);
    assert_int_equal(TRAITS(64, "\x0f\x05"), BRANCH | TRAIT_FAR);
    assert_int_equal(TRAITS(16, "\xcd\x10"), BRANCH | TRAIT_FAR | TRAIT_SOFTWARE_INTERRUPT);
}

static void prefixes_depend_on_the_mode(void **state)
{
    (void)state;
    assert_int_equal(TRAITS(64, "\xa4"), LOAD | STORE);
    assert_int_equal(TRAITS(64, "\x66\xf3\x48\xab"), STORE | TRAIT_REPEAT);
    assert_int_equal(DECODE(64, "\x67\xf3\xaa").address_bits, 32);
    assert_int_equal(DECODE(32, "\x67\xf3\xaa").address_bits, 16);
    assert_int_equal(TRAITS(32, "\x48"), TRAIT_HARMLESS);       /* dec eax, not REX */
    assert_int_equal(TRAITS(32, "\xc5\x03"), LOAD);             /* lds, not VEX */
    assert_int_equal(TRAITS(32, "\xc5\xfc\x11\x03"), STORE);    /* vmovups [ebx], ymm0 */
    assert_int_equal(TRAITS(64, "\x66\x0f\x7e\x03"), STORE);    /* movd [rbx], xmm0 */
    assert_int_equal(TRAITS(64, "\xf3\x0f\x7e\x03"), LOAD);     /* movq xmm0, [rbx] */
    assert_int_equal(TRAITS(64, "\x0f\x38\xf1\x03"), STORE);    /* movbe [rbx], eax */
    assert_int_equal(TRAITS(64, "\xf2\x0f\x38\xf1\x03"), LOAD); /* crc32 eax, [rbx] */
    assert_int_equal(DECODE(64, "\x3e\x48\x0f\x33").action, ACTION_RDPMC);
}

static void the_audit_knows_its_instructions(void **state)
{
    (void)state;
    assert_int_equal(DECODE(64, "\x0f\x30").action, ACTION_WRMSR);
    assert_int_equal(DECODE(64, "\x0f\x32").action, ACTION_RDMSR);
    assert_int_equal(DECODE(64, "\x41\x0f\x78\xc0").action, ACTION_VMREAD);
    assert_int_equal(DECODE(64, "\x0f\x79\x03").action, ACTION_VMWRITE);
    assert_int_equal(DECODE(64, "\x66\x0f\x79\xc1").action, ACTION_NONE); /* extrq */
    assert_int_equal(DECODE(64, "\x0f\x01\xd9").action, ACTION_NONE);     /* vmmcall */
    assert_int_equal(DECODE(64, "\x0f\x01\xda").action, ACTION_VMLOAD);
    assert_int_equal(DECODE(64, "\x0f\x01\xdb").action, ACTION_VMSAVE);
    assert_int_equal(DECODE(64, "\x66\x87\xdb").action, ACTION_MARK);
    assert_int_equal(DECODE(64, "\x87\xdb").action, ACTION_NONE); /* xchg ebx, ebx */
}

static void a_flush_names_its_address(void **state)
{
    /* clflush [r13 + r10 * 4 - 8] */
    struct instruction flush = DECODE(64, "\x43\x0f\xae\x7c\x95\xf8");

    (void)state;
    assert_int_equal(flush.action, ACTION_FLUSH_LINE);
    assert_true(flush.operand.known);
    assert_int_equal(flush.operand.base, 13);
    assert_int_equal(flush.operand.index, 10);
    assert_int_equal(flush.operand.scale, 4);
    assert_int_equal(flush.operand.displacement, -8);
    assert_false(DECODE(64, "\x65\x0f\xae\x3b").operand.known);       /* clflush gs:[rbx] */
    assert_int_equal(DECODE(64, "\x0f\xae\xf8").action, ACTION_NONE); /* sfence */
}

/* The sanitizers catch a short row in a table, or a read past the last byte. */
static void any_three_bytes_decode(void **state)
{
    (void)state;
    for (uint32_t pattern = 0; pattern < 1 << 16; pattern++) {
        const uint8_t bytes[] = {0x0f, (uint8_t)pattern, (uint8_t)(pattern >> 8)};

        for (size_t skipped = 0; skipped < 2; skipped++) {
            unsigned traits = decode(bytes + skipped, sizeof bytes - skipped, 64).traits;

            assert_true(!(traits & TRAIT_HARMLESS) || traits == TRAIT_HARMLESS);
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_operand_decides_between_memory_and_none),
        cmocka_unit_test(what_can_fault_is_not_harmless),
        cmocka_unit_test(branches_count_their_stack_but_not_interrupt_frames),
        cmocka_unit_test(prefixes_depend_on_the_mode),
        cmocka_unit_test(the_audit_knows_its_instructions),
        cmocka_unit_test(a_flush_names_its_address),
        cmocka_unit_test(any_three_bytes_decode),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
