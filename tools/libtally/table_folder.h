/*
 * Where perf's tables for x86 are: in $TALLY_EVENT_TABLES, among the installed files, or in the
 * lab's cache. Any thread may call this.
 */
#pragma once

#include "errors.h"
#include "path.h"

/* Finds the folder that holds mapfile.csv. It sets no error. */
bool table_folder_find(struct path *folder);

/* The same, but has the lab download them if need be, which it says on standard error. */
MUST_CHECK bool table_folder_fetch(struct path *folder);
