/*
 * A TCP server and its client, for docs/recipes.md. A request has 100 bytes. Each end marks COUNT
 * requests as a region, after a few that warm the connection up.
 */
#include <arpa/inet.h>
#include <err.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tally/guest.h"

#define PORT          7000
#define REQUEST_BYTES 100
#define MOST_BYTES    (1 << 20)
#define WARM_UP       20
#define RETRY_US      100000

static int accept_client(const struct sockaddr_in *address)
{
    int listener = socket(AF_INET, SOCK_STREAM, 0), client;

    if (listener < 0 || bind(listener, (const void *)address, sizeof(*address)) ||
        listen(listener, 1) || (client = accept(listener, NULL, NULL)) < 0)
        err(EXIT_FAILURE, "cannot serve");
    return client;
}

/* The server's VM may still be booting. */
static int connect_to_server(const struct sockaddr_in *address)
{
    for (;; usleep(RETRY_US)) {
        int server = socket(AF_INET, SOCK_STREAM, 0);

        if (server < 0)
            err(EXIT_FAILURE, "cannot make a socket");
        if (connect(server, (const void *)address, sizeof(*address)) == 0)
            return server;
        close(server);
    }
}

static void exchange(int peer, bool is_server, long count, long reply_bytes)
{
    static char bytes[MOST_BYTES];

    for (long i = 0; i < count; i++) {
        bool worked = is_server ? recv(peer, bytes, REQUEST_BYTES, MSG_WAITALL) == REQUEST_BYTES &&
                                      send(peer, bytes, reply_bytes, 0) == reply_bytes
                                : send(peer, bytes, REQUEST_BYTES, 0) == REQUEST_BYTES &&
                                      recv(peer, bytes, reply_bytes, MSG_WAITALL) == reply_bytes;

        if (!worked)
            errx(EXIT_FAILURE, "the connection broke at request %ld", i);
    }
}

int main(int argc, char **argv)
{
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_port = htons(PORT)};
    long count = argc == 5 ? strtol(argv[3], NULL, 10) : 0;
    long reply_bytes = argc == 5 ? strtol(argv[4], NULL, 10) : 0;

    if (count <= 0 || reply_bytes <= 0 || reply_bytes > MOST_BYTES ||
        inet_pton(AF_INET, argv[2], &address.sin_addr) != 1)
        errx(EXIT_FAILURE, "usage: requests serve|ask SERVER_ADDRESS COUNT REPLY_BYTES");

    bool is_server = strcmp(argv[1], "serve") == 0;
    int peer = is_server ? accept_client(&address) : connect_to_server(&address);

    exchange(peer, is_server, WARM_UP, reply_bytes);
    tally_region_begin(1);
    exchange(peer, is_server, count, reply_bytes);
    tally_region_end(1);
    /* The VM powers off next, so the server waits until the client has all and hangs up. */
    if (is_server && recv(peer, &(char){0}, 1, 0) != 0)
        errx(EXIT_FAILURE, "the client did not close the connection");
    printf("%ld requests\n", count);
    return EXIT_SUCCESS;
}
