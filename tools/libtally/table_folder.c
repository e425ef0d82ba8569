#include "table_folder.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "process.h"
#include "tally/config.h"

#define OWN_FOLDER "TALLY_EVENT_TABLES"
#define TABLES     "pmu-events/x86"

static const char *variable(const char *name)
{
    const char *value = getenv(name);

    return value && *value ? value : NULL;
}

static bool has_tables(const char *base, const char *below, struct path *folder)
{
    if (!base)
        return false;
    *folder = path_join(base, below);
    return access(path_join(folder->chars, "mapfile.csv").chars, R_OK) == 0;
}

bool table_folder_find(struct path *folder)
{
    if (variable(OWN_FOLDER))
        return has_tables(variable(OWN_FOLDER), ".", folder);
    if (has_tables(tally_home(), TABLES, folder))
        return true;
    if (variable("TALLY_CACHE"))
        return has_tables(variable("TALLY_CACHE"), TABLES, folder);
    if (variable("XDG_CACHE_HOME"))
        return has_tables(variable("XDG_CACHE_HOME"), "tallyvisor/" TABLES, folder);
    return has_tables(variable("HOME"), ".cache/tallyvisor/" TABLES, folder);
}

/* What came of it shows in the cache, and the lab says why if it fails. */
static void run_lab(void)
{
    struct path lab = path_join(tally_home() ?: "", "lab/lab");
    const char *arguments[] = {"/bin/sh", "-c", "exec \"$0\" fetch event-tables >/dev/null",
                               lab.chars, NULL};
    struct process_spec spec = {
        .arguments = arguments, .input = PROCESS_NO_FILE, .output = STDERR_FILENO};
    int status;

    if (!process_run(&spec, &status))
        fprintf(stderr, "%s\n", tally_error());
}

bool table_folder_fetch(struct path *folder)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    if (table_folder_find(folder))
        return true;
    if (variable(OWN_FOLDER))
        return tally_fail(TALLY_ERROR_FILE,
                          OWN_FOLDER " is %s, which has no mapfile.csv; it should name a copy of "
                                     "Linux's tools/perf/pmu-events/arch/x86",
                          variable(OWN_FOLDER));
    pthread_once(&once, run_lab);
    return table_folder_find(folder) ||
           tally_fail(TALLY_ERROR_NOT_FOUND,
                      "perf's tables of events and metrics could not be downloaded from Debian; "
                      "without a network, set " OWN_FOLDER
                      " to a copy of Linux's tools/perf/pmu-events/arch/x86");
}
