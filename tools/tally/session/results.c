#include "results.h"

#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "cli/output.h"

FILE *results_open(struct session *session, const char *path, FILE *usual)
{
    FILE *out = !path ? usual : strcmp(path, "-") == 0 ? stdout : output_open(path, O_APPEND);

    session->output.file = out == stdout ? stderr : stdout;
    session->errors.file = stderr;
    return out;
}

void results_replace(FILE *out)
{
    if (out != stdout && out != stderr)
        (void)!ftruncate(output_descriptor(out),
                         0); /* a pipe or a device refuses, and needs none */
}

bool results_flush(struct session *session, FILE *out)
{
    return output_flush(out) || session_lose_output(session);
}
