/* Matches a task against what the user gave to -p or -t. For any thread. */
#pragma once

#include <glib.h>
#include <string.h>

#include "guest_state.h"

/* A word is an ID or a name. Linux keeps only the start of a long name. */
static inline bool task_is_among(char *const *words, uint64_t id, const char *comm)
{
    for (uint64_t number; *words; words++)
        if (g_ascii_string_to_unsigned(*words, 10, 0, UINT64_MAX, &number, NULL)
                ? number == id
                : **words && strncmp(*words, comm, COMM_BYTES - 1) == 0)
            return true;
    return false;
}

/* The list has commas between its words, and may be NULL. */
static inline bool task_is_in_list(const char *list, uint64_t id, const char *comm)
{
    g_auto(GStrv) words = g_strsplit(list ?: "", ",", -1);

    for (char **word = words; *word; word++)
        g_strstrip(*word);
    return task_is_among(words, id, comm);
}
