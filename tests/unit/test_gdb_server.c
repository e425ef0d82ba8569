/* Links: tools/tally/debug/server.c tools/tally/debug/server_io.c tools/tally/debug/stops.c
 * tools/tally/debug/packet.c tools/tally/debug/points.c
 * tools/tally/debug/registers.c tools/libtally/errors.c tests/unit/mock_debugger.c core/lib/text.c
 * -Itools/tally -lglib-2.0 */
/* What real gdb seldom causes: damaged packets, limits, and vCPUs that stop at the same time. */
#include "guest_test.h"

#include "mock_debugger.h"

static const char *send_raw(const char *bytes)
{
    g_string_truncate(mock.heard, 0);
    server_take(&mock.server, bytes, strlen(bytes));
    server_poll(&mock.server);
    return g_strchomp(mock.heard->str);
}

static const char *ask(const char *packet)
{
    g_autoptr(GString) frame = g_string_new("");

    packet_frame(frame, '$', packet, strlen(packet));
    return send_raw(frame->str);
}

#define EXPECT(packet, answer) assert_string_equal(ask(packet), answer)

static int set_up(void **state)
{
    (void)state;
    mock_open(ARCH_X86_64);
    ask("qSupported:swbreak+;hwbreak+");
    return 0;
}

static void stop_next(unsigned vcpu, enum tally_stop_reason reason, uint64_t address)
{
    mock.next_stops[vcpu] = (struct tally_vcpu_stop){.reason = reason, .address = address};
    mock.registers[vcpu].rip = address;
}

static void damaged_and_overlong_packets_do_nothing(void **state)
{
    g_autofree char *digits = g_strnfill(PACKET_MAX_BYTES, '1');
    g_autofree char *overlong = g_strconcat("M0,2000:", digits, NULL);

    (void)state;
    assert_string_equal(send_raw("$M0,1:ff#00"), "");
    assert_string_equal(send_raw("$M0,1:f$?#3f"), "T05thread:1;");
    assert_string_equal(send_raw("-"), "T05thread:1;");
    EXPECT(overlong, "E16");
    EXPECT("M0,2:ff", "E16");
    EXPECT("m10000000000000000,1", "E16");
    EXPECT("Hg4", "E16");
    EXPECT("qNoSuchThing", "");
    EXPECT("m0,1", "00");
}

static void memory_takes_any_byte_and_a_read_ends_where_it_does(void **state)
{
    (void)state;
    EXPECT("X7ffc,4:$#}*", "OK");
    EXPECT("m7ffc,10", "24237d2a");
    EXPECT("m8000,1", "E0e");
    EXPECT("M7fff,2:0000", "E0e");
}

static void a_watched_range_takes_as_many_registers_as_it_needs_or_none(void **state)
{
    (void)state;
    EXPECT("Z2,1001,7", "OK");
    EXPECT("Z4,2004,8", "E1c");
    EXPECT("Z2,0,ffffffffffffffff", "E1c");
    EXPECT("Z4,2000,8", "OK");
    stop_next(0, TALLY_STOP_WRITE, 0x1004);
    EXPECT("c", "T05thread:1;watch:1004;");
    assert_int_equal(mock.point_count, 4);
    EXPECT("z2,1001,7", "OK");
    ask("c");
    assert_int_equal(mock.point_count, 1);
}

static void hits_at_the_same_time_are_told_one_by_one(void **state)
{
    (void)state;
    EXPECT("Z0,10,1", "OK");
    stop_next(1, TALLY_STOP_BREAKPOINT, 0x10);
    stop_next(2, TALLY_STOP_BREAKPOINT, 0x10);
    EXPECT("vCont;c", "T05thread:2;swbreak:;");

    /* gdb steps over the breakpoint with the others held. */
    stop_next(1, TALLY_STOP_STEP, 0x11);
    stop_next(2, TALLY_STOP_NONE, 0x10);
    EXPECT("z0,10,1", "OK");
    EXPECT("vCont;s:2", "T05thread:2;");
    assert_true(!mock.actions[0] && mock.actions[1] == TALLY_VCPU_STEP && !mock.actions[2]);
    EXPECT("Z0,10,1", "OK");
    EXPECT("vCont;c", "T05thread:3;swbreak:;");
    assert_int_equal(mock.resumes, 2);
}

static void a_hit_that_waits_goes_with_its_breakpoint(void **state)
{
    (void)state;
    EXPECT("Z1,10,1", "OK");
    stop_next(0, TALLY_STOP_STEP, 0x20);
    stop_next(1, TALLY_STOP_BREAKPOINT, 0x10);
    EXPECT("vCont;s:1;c", "T05thread:1;");
    EXPECT("z1,10,1", "OK");
    memset(mock.next_stops, 0, sizeof(mock.next_stops));
    mock.next_state = TALLY_DEBUG_RUNNING;
    EXPECT("vCont;c", "");
    assert_string_equal(send_raw("\3"), "T02thread:1;");
}

static void a_failure_is_a_stop_at_its_vcpu_and_then_the_end(void **state)
{
    (void)state;
    mock.next_state = TALLY_DEBUG_ENDED;
    mock.outcome = TALLY_VM_FAILED;
    stop_next(2, TALLY_STOP_END, 0);
    EXPECT("c", "T0bthread:3;");
    EXPECT("m0,1", "00");
    EXPECT("C0b", "X0b");
    assert_int_equal(mock.server.state, SERVER_EXITED);
}

static void all_registers_come_back_as_they_went(void **state)
{
    (void)state;
    for (enum arch arch = ARCH_I386; arch <= ARCH_X86_64; arch++) {
        struct tally_registers before;
        g_autofree char *packet = NULL;

        mock_open(arch);
        for (size_t i = 0; i < sizeof(before); i++)
            ((uint8_t *)&before)[i] = (uint8_t)random_word();
        mock.registers[0] = before;
        packet = g_strconcat("G", ask("g"), NULL);
        EXPECT(packet, "OK");
        assert_memory_equal(&mock.registers[0], &before, sizeof(before));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup(damaged_and_overlong_packets_do_nothing, set_up),
        cmocka_unit_test_setup(memory_takes_any_byte_and_a_read_ends_where_it_does, set_up),
        cmocka_unit_test_setup(a_watched_range_takes_as_many_registers_as_it_needs_or_none, set_up),
        cmocka_unit_test_setup(hits_at_the_same_time_are_told_one_by_one, set_up),
        cmocka_unit_test_setup(a_hit_that_waits_goes_with_its_breakpoint, set_up),
        cmocka_unit_test_setup(a_failure_is_a_stop_at_its_vcpu_and_then_the_end, set_up),
        cmocka_unit_test(all_registers_come_back_as_they_went),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
