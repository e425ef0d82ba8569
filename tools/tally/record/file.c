/* The recording's file, which never costs the user the one before it. */
#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cli/output.h"
#include "cli/say.h"
#include "record.h"

static bool refuse(const char *path, const char *cause)
{
    say("cannot write %s: %s", path, cause);
    return false;
}

static char *temporary_name(const char *path)
{
    return g_strconcat(path, ".XXXXXX", NULL);
}

bool record_check_file(const char *path)
{
    g_autofree char *trial = temporary_name(path);
    struct stat facts;
    int file;

    if (strcmp(path, "-") == 0)
        return !isatty(STDOUT_FILENO) ||
               refuse("a recording to a terminal", "'-o -' is for a pipe");
    if (lstat(path, &facts) == 0 && !S_ISREG(facts.st_mode))
        return refuse(path, "it is not a regular file");
    if ((file = mkostemp(trial, O_CLOEXEC)) < 0) {
        output_refuse(path);
        return false;
    }
    close(file);
    unlink(trial);
    return true;
}

static bool export_all(struct record_job *job, FILE *file)
{
    struct exporter *out = exporter_open(job, file, job->layout.processes->len);
    bool written = true;

    for (record_rewind(job); written && record_next_batch(job);) {
        exporter_add_batch(out);
        written = exporter_commit(out);
    }
    written = written && exporter_commit(out);
    exporter_free(out);
    errno = job->spool.error ?: errno;
    return written && !job->spool.error;
}

static bool write_whole(struct record_job *job, int descriptor)
{
    FILE *file = fdopen(descriptor, "w");
    bool written = file && export_all(job, file);

    return file && fclose(file) == 0 && written;
}

bool record_save_file(struct record_job *job, const char *path)
{
    g_autofree char *temporary = temporary_name(path), *old = g_strconcat(path, ".old", NULL);
    int file;

    if (record_goes_to_pipe(&job->options))
        return export_all(job, stdout) || (job->spool.error && refuse(path, strerror(errno)));
    file = mkostemp(temporary, O_CLOEXEC);
    if (file < 0)
        return refuse(path, strerror(errno));
    if (!write_whole(job, file)) {
        refuse(path, strerror(errno));
        unlink(temporary);
        return false;
    }
    if ((rename(path, old) == 0 || errno == ENOENT) && rename(temporary, path) == 0)
        return true;
    say("cannot replace %s: %s; the recording is in %s", path, strerror(errno), temporary);
    return false;
}
