/* Links: tools/tally/debug/server.c tools/tally/debug/server_io.c tools/tally/debug/stops.c
 * tools/tally/debug/packet.c tools/tally/debug/points.c
 * tools/tally/debug/registers.c tools/libtally/errors.c tests/unit/mock_debugger.c -lglib-2.0 */
/* Whatever comes from gdb, the answers are whole packets, and the VM is asked for nothing unsound.
 */
#include "fuzz.h"

#include "mock_debugger.h"

/* The first byte of a piece. A packet gets its frame here, so that few die at their checksum. */
enum piece {
    RAW,
    PACKET,
    STOP,
    PIECE_KINDS
};

static void seed_packets(const char *packets)
{
    struct wire_writer seed = {(uint8_t[SEED_BYTES]){ARCH_X86_64}, SEED_BYTES, 1, false};
    g_auto(GStrv) words = g_strsplit(packets, " ", -1);

    for (char **word = words; *word; word++) {
        g_autofree char *piece = g_strconcat(**word > STOP ? "\1" : "", *word, NULL);

        piece_put(&seed, piece, strlen(piece));
    }
    piece_put(&seed, "\0$?#3f-\3$g#00", 14);
    seed_add(seed.bytes, seed.size);
}

void fuzz_make_seeds(void)
{
    seed_packets("qSupported:swbreak+;hwbreak+ qXfer:features:read:target.xml:0,1000 qAttached qC "
                 "qfThreadInfo qsThreadInfo qThreadExtraInfo,2 qOffsets qRcmd,6869 T1 ? "
                 "QStartNoAckMode D");
    seed_packets("Hg2 g p10 P0=0102030405060708 P22=ff3f0000 G00 m10,20 m7ff0,4000 M8,2:abcd "
                 "X8,3:a}b vKill;1");
    seed_packets("Z0,0,1 Z1,20,1 Z2,0,d Z4,8,8 Z3,0,1 \2\3\3\4 vCont? vCont;s:1;c vCont;C05 "
                 "z0,0,1 Hc2 s c \2\1\1\1\3 c c k");
}

static void choose_stops(struct blob bytes)
{
    for (size_t vcpu = 0; vcpu < MIN(bytes.size, MOCK_VCPUS); vcpu++)
        mock.next_stops[vcpu].reason = bytes.data[vcpu] % (TALLY_STOP_ACCESS + 1);
    if (bytes.size > MOCK_VCPUS && mock.info.state != TALLY_DEBUG_ENDED) {
        mock.next_state = TALLY_DEBUG_RUNNING + (bytes.data[MOCK_VCPUS] + 2) % 3;
        mock.outcome = bytes.size % TALLY_VM_NO_OUTCOME;
    }
}

void fuzz_one(struct wire_reader *input)
{
    g_autoptr(GString) frame = g_string_new("");

    mock_open(wire_get(input) == ARCH_X86_64 ? ARCH_X86_64 : ARCH_I386);
    while (input_is_left(input)) {
        struct blob piece = piece_get(input), rest;

        if (!piece.size)
            continue;
        rest = (struct blob){piece.data + 1, piece.size - 1};
        if (*piece.data % PIECE_KINDS == STOP) {
            choose_stops(rest);
        } else if (*piece.data % PIECE_KINDS == RAW) {
            server_take(&mock.server, rest.data, rest.size);
        } else {
            packet_frame(g_string_truncate(frame, 0), '$', (const char *)rest.data, rest.size);
            server_take(&mock.server, frame->str, frame->len);
        }
        server_poll(&mock.server);
        g_string_truncate(mock.heard, 0);
    }
}
