/* Tells which names mean the same event, with no machine at hand to ask. */
#include <string.h>

#include "measurement.h"
#include "tally/catalog.h"

/* Of these, only the privilege levels change what is counted. */
#define MODIFIERS "ukghUKGHpPISDWeb"

static const char *usual_name(const char *name)
{
    if (g_ascii_strcasecmp(name, "time") == 0 || g_ascii_strcasecmp(name, "ns") == 0)
        return SECONDS_NAME;
    return tally_event_usual_name(name);
}

static bool is_modifier(const char *word)
{
    return *word && !word[strspn(word, MODIFIERS)];
}

struct event_name event_name_parse(const char *name)
{
    const char *slash = strrchr(name, '/'), *table_end = strstr(name, "::");
    const char *start = table_end ? table_end + 2 : name;
    const char *rest = slash ? slash + 1 : start + strcspn(start, ":");
    g_autofree char *base = g_strndup(name, (size_t)(rest - name));
    g_auto(GStrv) words = g_strsplit(rest, ":", -1);
    GString *shown = g_string_new(base), *key = g_string_new(usual_name(base));
    struct event_name parsed = {0};
    bool user = false, kernel = false;

    for (char **word = words; *word; word++) {
        if (is_modifier(*word)) {
            user |= strpbrk(*word, "uU") != NULL;
            kernel |= strpbrk(*word, "kK") != NULL;
            parsed.guest |= strpbrk(*word, "gG") != NULL;
            parsed.host |= strpbrk(*word, "hH") != NULL;
        } else if (**word) {
            g_string_append_printf(shown, ":%s", *word);
            g_string_append_printf(key, ".%s", *word);
        }
    }
    if (user != kernel) {
        g_string_append_printf(shown, "%s%c", slash ? "" : ":", user ? 'u' : 'k');
        g_string_append(key, user ? ":u" : ":k");
    }
    parsed.shown = g_string_free(shown, false);
    parsed.key = g_string_free(g_string_ascii_down(key), false);
    return parsed;
}
