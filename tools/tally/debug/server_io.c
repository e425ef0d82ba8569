#include "server_io.h"

#include <string.h>

#define OUTPUT_BYTES 512

void server_send_packet(struct server *server, const GString *data)
{
    packet_frame(g_string_truncate(server->last_sent, 0), '$', data->str, data->len);
    server->ops->send(server, server->last_sent->str, server->last_sent->len);
}

void server_send_output(struct server *server, const char *text)
{
    g_autoptr(GString) data = g_string_new("");

    for (size_t size; (size = strnlen(text, OUTPUT_BYTES)); text += size) {
        packet_add_hex(g_string_assign(data, "O"), text, size);
        server_send_packet(server, data);
    }
}

bool server_check(struct server *server, bool worked)
{
    if (!worked && tally_status() != TALLY_BAD_INPUT)
        server->state = SERVER_FAILED;
    return worked;
}

const struct tally_registers *server_registers(struct server *server, unsigned vcpu)
{
    struct server_vcpu *own = &server->vcpus[vcpu];

    if (!own->has_registers)
        own->has_registers = server_check(
            server, tally_debug_get_registers(server->debugger, vcpu, &own->registers));
    return own->has_registers ? &own->registers : NULL;
}
