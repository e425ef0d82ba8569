/* What libtally and the init of a program guest agree on. */
#pragma once

#include <stdint.h>

#define HANDOVER_FOLDER ".tally"
#define HANDOVER_INIT   HANDOVER_FOLDER "/init"

/* Strings that each end in NUL: the working folder, the program's path, and its argv. */
#define HANDOVER_COMMAND HANDOVER_FOLDER "/command"
/* The same for a program that takes turns with it, or empty. */
#define HANDOVER_SECOND_COMMAND HANDOVER_FOLDER "/second-command"
/* Likewise, NAME=VALUE. */
#define HANDOVER_ENVIRONMENT HANDOVER_FOLDER "/environment"

/* Likewise, where each writable path is to be mounted. */
#define HANDOVER_WRITABLE HANDOVER_FOLDER "/writable"
/* Likewise, what to fetch before the program runs: an enum prefetch, and a path. */
#define HANDOVER_PREFETCH HANDOVER_FOLDER "/prefetch"
/* Kernel modules, named by their order from 0 up. */
#define HANDOVER_MODULES     HANDOVER_FOLDER "/module"
#define HANDOVER_MAX_MODULES 8

enum prefetch {
    PREFETCH_NAME = 'n',
    PREFETCH_CONTENTS = 'c', /* of a file or a folder */
};

/* Words of the kernel's command line, which init finds in its environment. */
#define HANDOVER_BAUD    "tally_baud"
#define HANDOVER_WARMUPS "tally_warmups"
#define HANDOVER_MARKS   "tally_marks" /* if it is there, init marks each counted run as a region */

/* The tags of the two virtio-fs devices. fuse_server.h says what they hold. */
#define HANDOVER_TREE_TAG "tally0"
#define HANDOVER_IO_TAG   "tally1"

/* Init reads one of these from `control` before its first run, and after each counted one. */
struct handover_order {
    uint64_t unix_ns;
    uint32_t input_kind; /* an enum fuse_input_kind */
    uint16_t runs;       /* 1, or 0 to stop */
    uint16_t wants_jit_maps;
};

/* It writes one of these there before and after each counted run. */
struct handover_news {
    uint32_t has_ended;
    int32_t status;        /* as a shell gives it */
    uint64_t input_offset; /* the farthest that any run has read */
    uint64_t elapsed_ns;
};

/* And before the second, if it is asked, each /tmp/perf-PID.map in parts that begin like this. */
#define HANDOVER_JIT_MAP 2

struct handover_jit_map {
    uint32_t kind; /* HANDOVER_JIT_MAP, where news has 0 or 1 */
    uint32_t pid;
};

/*
 * Under a kernel without virtio-fs, init speaks on the console instead, in records: a start, a
 * kind, the contents and an end. They consist of printable ASCII, which the hypervisor passes
 * unchanged; any other byte, and these three, become the escape and two hexadecimal digits.
 * Whatever stands between records is the kernel's.
 */
#define RECORD_START  '^'
#define RECORD_END    '`'
#define RECORD_ESCAPE '%'

#define RECORD_MAX_BYTES 160 /* escaped, they still fit one line of the hypervisor's */

enum record_kind {
    RECORD_OUTPUT = '1',
    RECORD_ERRORS = '2',
    RECORD_STATUS = 's', /* the last: the status, the bytes in all others, and the nanoseconds */
};
