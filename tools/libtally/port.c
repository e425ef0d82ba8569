#include "port.h"

#include <errno.h>
#include <fcntl.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <termios.h>
#include <unistd.h>

#include "core/lib/config.h"

#define CONNECT_SECONDS  4
#define HIGHEST_TCP_PORT 65535

#define SOCKET_BUFFER_BYTES (2 * MIB)

/* Closes the file, keeps errno, and returns -1. */
static int discard(int file)
{
    int cause = errno;

    if (file >= 0)
        close(file);
    errno = cause;
    return -1;
}

static int open_error(enum tally_error_code code, const char *name, const char *cause)
{
    tally_fail(code, "cannot open %s: %s", name, cause);
    return -1;
}

static int connect_to(const void *address, socklen_t size)
{
    const struct timeval patience = {.tv_sec = CONNECT_SECONDS};
    int file = socket(((const struct sockaddr *)address)->sa_family, SOCK_STREAM | SOCK_CLOEXEC, 0);

    if (file >= 0 && !setsockopt(file, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof(patience)) &&
        !connect(file, address, size) && !fcntl(file, F_SETFL, O_NONBLOCK))
        return file;
    if (errno == EINPROGRESS)
        errno = ETIMEDOUT;
    return discard(file);
}

/* Returns the port's number as text, or NULL. An IPv6 address may stand in brackets. */
static const char *split_host(const char *place, char host[static NI_MAXHOST])
{
    const char *colon = strrchr(place, ':');
    char *end;
    unsigned long number = colon ? strtoul(colon + 1, &end, 10) : 0;
    bool bracketed;

    if (!number || number > HIGHEST_TCP_PORT || *end || colon == place)
        return NULL;
    bracketed = *place == '[' && colon[-1] == ']';
    snprintf(host, NI_MAXHOST, "%.*s", (int)(colon - place) - 2 * bracketed, place + bracketed);
    return colon + 1;
}

int port_open_tcp(struct port *port)
{
    const char *name = port->name;
    struct addrinfo *found;
    char host[NI_MAXHOST];
    const char *service = split_host(port->place, host);
    int file = -1, on = 1, fault;

    if (!service)
        return open_error(TALLY_ERROR_INVALID, name, "expected tcp:HOST:PORT");
    fault = getaddrinfo(host, service, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &found);
    if (fault)
        return open_error(TALLY_ERROR_LINK, name, gai_strerror(fault));
    for (const struct addrinfo *it = found; it && file < 0; it = it->ai_next)
        file = connect_to(it->ai_addr, it->ai_addrlen);
    if (file < 0 || setsockopt(file, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on))) {
        discard(file);
        file = open_error(TALLY_ERROR_LINK, name, strerror(errno));
    }
    freeaddrinfo(found);
    return file;
}

int port_open_udp(struct port *port)
{
    const struct addrinfo wanted = {.ai_family = AF_INET, .ai_socktype = SOCK_DGRAM};
    struct addrinfo *found;
    char host[NI_MAXHOST];
    struct text place = {0};
    const char *service;
    int file, fault;

    text_add(&place, "%s", port->place);
    if (!strchr(port->place, ':'))
        text_add(&place, ":%u", DEFAULT_LINK_PORT);
    service = split_host(place.chars, host);
    if (!service || strchr(host, ':'))
        return open_error(TALLY_ERROR_INVALID, port->name,
                          "expected udp:HOST[:PORT], with a host that has an IPv4 address");
    fault = getaddrinfo(host, service, &wanted, &found);
    if (fault)
        return open_error(TALLY_ERROR_LINK, port->name, gai_strerror(fault));
    file = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (file < 0 || connect(file, found->ai_addr, found->ai_addrlen)) {
        discard(file);
        file = open_error(TALLY_ERROR_LINK, port->name, strerror(errno));
    } else {
        port_widen(file);
    }
    freeaddrinfo(found);
    return file;
}

/* The system gives what its limits allow, and what then finds no room is repeated. */
void port_widen(int file)
{
    const int bytes = SOCKET_BUFFER_BYTES;

    setsockopt(file, SOL_SOCKET, SO_SNDBUF, &bytes, sizeof(bytes));
    setsockopt(file, SOL_SOCKET, SO_RCVBUF, &bytes, sizeof(bytes));
}

bool port_unix_address(const char *name, struct sockaddr_un *address)
{
    static const char prefix[] = "unix:";
    const char *path = strncasecmp(name, prefix, strlen(prefix)) ? NULL : name + strlen(prefix);

    *address = (struct sockaddr_un){.sun_family = AF_UNIX};
    if (!path || !*path)
        return tally_fail(TALLY_ERROR_INVALID, "expected unix:PATH, not '%s'", name);
    if (strlen(path) >= sizeof(address->sun_path))
        return tally_fail(TALLY_ERROR_LIMIT, "%s: a socket's path has at most %zu bytes", name,
                          sizeof(address->sun_path) - 1);
    memcpy(address->sun_path, path, strlen(path));
    return true;
}

int port_open_unix(struct port *port)
{
    const char *name = port->name;
    struct sockaddr_un address;
    int file;

    if (!port_unix_address(name, &address))
        return -1;
    file = connect_to(&address, sizeof(address));
    return file < 0 ? open_error(TALLY_ERROR_LINK, name, strerror(errno)) : file;
}

/* Returns what is wrong, or NULL. */
static const char *prepare_tty(int file, unsigned baud, enum tally_error_code *code)
{
    struct termios mode;

    *code = TALLY_ERROR_INVALID;
    if (tcgetattr(file, &mode))
        return "it is not a tty; other ports are udp:HOST, tcp:HOST:PORT, unix:PATH and "
               "exec:COMMAND";
    cfmakeraw(&mode);
    mode.c_iflag &= ~(tcflag_t)(IXOFF | IXANY);
    mode.c_cflag = (mode.c_cflag & ~(tcflag_t)(CSTOPB | CRTSCTS | HUPCL)) | CLOCAL | CREAD;
    if (cfsetspeed(&mode, baud))
        return "that baud rate is not a standard one";
    *code = TALLY_ERROR_LINK;
    /* Two readers would each get half of the bytes. */
    if (flock(file, LOCK_EX | LOCK_NB))
        return "another program is using it; 'tally attach' lets several share a port";
    return tcsetattr(file, TCSANOW, &mode) || tcflush(file, TCIFLUSH) ? strerror(errno) : NULL;
}

int port_open_tty(struct port *port)
{
    const char *path = port->name;
    int file = open(path, O_RDWR | O_NOCTTY | O_NONBLOCK | O_CLOEXEC);
    enum tally_error_code code = TALLY_ERROR_LINK;
    const char *fault = file < 0 ? strerror(errno) : prepare_tty(file, port->baud, &code);

    if (!fault)
        return file;
    discard(file);
    return open_error(code, path, fault);
}

/* A killed listener leaves its socket behind. Nothing else is ever removed. */
static void remove_if_stale(const struct sockaddr_un *address)
{
    struct stat facts;

    if (lstat(address->sun_path, &facts) || !S_ISSOCK(facts.st_mode))
        return;
    errno = 0;
    discard(connect_to(address, sizeof(*address)));
    if (errno == ECONNREFUSED)
        unlink(address->sun_path);
}

int port_listen(const struct sockaddr_un *address)
{
    int file = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);

    remove_if_stale(address);
    if (file >= 0 && !fchmod(file, S_IRUSR | S_IWUSR) &&
        !bind(file, (const struct sockaddr *)address, sizeof(*address)) && !listen(file, SOMAXCONN))
        return file;
    tally_fail(TALLY_ERROR_FILE, "cannot listen at %s: %s", address->sun_path, strerror(errno));
    return discard(file);
}
