#include "scratch.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static bool start_cleaner(struct scratch *scratch)
{
    const char *arguments[] = {"/bin/sh", "-c", "read -r _; command -p rm -rf -- \"$0\"",
                               scratch->path, NULL};
    struct process_spec spec = {.arguments = arguments,
                                .output = PROCESS_NO_FILE,
                                .outlives_us = true,
                                .is_shielded = true};
    int ends[2];
    bool started;

    if (pipe2(ends, O_CLOEXEC))
        return error_from_errno("make a pipe");
    spec.input = ends[0];
    scratch->keepalive = ends[1];
    started = process_start(&spec, &scratch->cleaner);
    close(ends[0]);
    if (!started)
        close(ends[1]);
    return started;
}

static bool create(struct scratch *scratch, const char *parent, const char *advice)
{
    char pattern[PATH_MAX];

    snprintf(pattern, sizeof(pattern), "%s/tally.XXXXXX", parent);
    if (!mkdtemp(pattern))
        return tally_fail(TALLY_ERROR_SYSTEM, "cannot make a folder in %s: %s%s", parent,
                          strerror(errno), advice);
    if (realpath(pattern, scratch->path) ? start_cleaner(scratch)
                                         : error_from_errno("find the temporary folder"))
        return true;
    rmdir(pattern);
    return false;
}

bool scratch_create(struct scratch *scratch)
{
    const char *parent = getenv("TMPDIR");

    return create(scratch, parent && *parent ? parent : P_tmpdir, "; TMPDIR names another place");
}

bool scratch_create_in(struct scratch *scratch, const char *parent)
{
    return create(scratch, parent, "");
}

void scratch_remove(struct scratch *scratch)
{
    if (!scratch->cleaner)
        return;
    close(scratch->keepalive);
    process_wait(scratch->cleaner);
    scratch->cleaner = 0;
}
