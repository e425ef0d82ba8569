#include "notes.h"

#include <glib.h>
#include <string.h>

enum verbosity verbosity;

static struct text kept;

enum verbosity_option {
    NOTES,
    QUIET
};

static const struct option_spec specs[] = {
    [NOTES] = {"v,notes", NULL, "show in full the notes that are the same in every run"},
    [QUIET] = {"q,quiet", NULL, "show errors, but no notes or warnings"},
};

static bool take_option(void *settings, unsigned index, const char *value, struct text *cause)
{
    (void)settings, (void)value, (void)cause;
    verbosity = index == QUIET ? VERBOSITY_QUIET : VERBOSITY_FULL;
    return true;
}

struct option_group verbosity_options(void)
{
    return (struct option_group){"Messages", specs, ARRAY_SIZE(specs), take_option, NULL};
}

__attribute__((format(printf, 1, 0))) static void say_list(const char *format, va_list arguments)
{
    g_autofree char *text = g_strdup_vprintf(format, arguments);

    say("%s", text);
}

void say_remark(const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    if (verbosity != VERBOSITY_QUIET)
        say_list(format, arguments);
    va_end(arguments);
}

bool usual_note_is_wanted(const char *brief)
{
    if (verbosity == VERBOSITY_USUAL && brief && !strstr(kept.chars, brief))
        text_add(&kept, "%s%s", kept.length ? "; " : "", brief);
    return verbosity == VERBOSITY_FULL;
}

void say_usual(const char *brief, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    if (usual_note_is_wanted(brief))
        say_list(format, arguments);
    va_end(arguments);
}

struct text usual_notes_take(void)
{
    struct text line = {0};

    if (kept.length)
        text_add(&line, "%s (-v explains)", kept.chars);
    text_clear(&kept);
    return line;
}

void say_usual_notes(void)
{
    struct text line = usual_notes_take();

    if (line.length)
        say("note: %s", line.chars);
}
