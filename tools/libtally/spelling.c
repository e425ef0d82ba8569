/* The syntax of one event. */
#include "spelling.h"

#include <ctype.h>
#include <string.h>

#include "catalog.h"
#include "errors.h"
#include "foreign.h"

#define MAX_PRECISION 3

/* A bit for each, in this order. They count in either case, and so :h means the hypervisor. */
static const char basic_letters[] = "ukgh";
enum {
    USER = 1,
    KERNEL = 2,
    GUEST = 4,
    HOST = 8
};

/* The rest of perf's. Those that `take_perf_letter` passes over change nothing here. */
static const char perf_letters[] = "pPSDWIebR";

struct modifiers {
    unsigned on, off, precision;
};

static void take_perf_letter(struct spelling *spelling, struct modifiers *modifiers, char letter)
{
    modifiers->precision += letter == 'p';
    spelling->precise |= letter == 'p' || letter == 'P';
    spelling->pinned |= letter == 'D';
    spelling->weak |= letter == 'W';
    spelling->reads_group |= letter == 'S';
    if (letter == 'R')
        spelling->absence = "retirement latency needs PEBS, which Tallyvisor does not use";
}

/* Takes perf's form, such as uG, and libpfm4's, such as u=0. Else it changes nothing. */
static bool take_modifiers(struct spelling *spelling, struct modifiers *modifiers, const char *word,
                           bool allows_perf_letters)
{
    size_t length = strcspn(word, "=");
    bool is_off = strcmp(word + length, "=0") == 0;

    if (!length || (word[length] && !is_off && strcmp(word + length, "=1") != 0))
        return false;
    for (size_t i = 0; i < length; i++)
        if (!strchr(basic_letters, tolower((unsigned char)word[i])) &&
            !(allows_perf_letters && !word[length] && strchr(perf_letters, word[i])))
            return false;
    for (size_t i = 0; i < length; i++) {
        const char *letter = strchr(basic_letters, tolower((unsigned char)word[i]));

        if (letter)
            *(is_off ? &modifiers->off : &modifiers->on) |= 1U << (letter - basic_letters);
        else
            take_perf_letter(spelling, modifiers, word[i]);
    }
    return true;
}

/* Of a pair of which neither is asked for, both are meant. */
static unsigned choose(const struct modifiers *modifiers, unsigned pair)
{
    return (modifiers->on & pair ? modifiers->on & pair : pair) & ~modifiers->off;
}

/* A word that libpfm4 knows for this event, such as :e or the umask :S, is not taken for perf's. */
static bool take_words(struct spelling *spelling, const char *at, const char *table)
{
    struct modifiers modifiers = {0};
    pfm_event_info_t event;
    bool is_libpfm4s = *at && catalog_find(table, spelling->name.chars, &event);
    unsigned levels, sides;

    for (; *at; at += 1 + strcspn(at + 1, ":.")) {
        struct text word = {0};

        text_add(&word, "%.*s", (int)strcspn(at + 1, ":."), at + 1);
        if (!word.length)
            return tally_fail(TALLY_ERROR_INVALID, "a umask or modifier must follow '%c'", *at);
        if (take_modifiers(spelling, &modifiers, word.chars,
                           *at == ':' &&
                               !(is_libpfm4s && catalog_has_attribute(&event, word.chars))))
            continue;
        text_add(&spelling->attributes, ":%s", word.chars);
    }
    if (modifiers.precision > MAX_PRECISION)
        return tally_fail(TALLY_ERROR_INVALID, "the most precise is :ppp");
    levels = choose(&modifiers, USER | KERNEL);
    sides = choose(&modifiers, GUEST | HOST);
    spelling->levels =
        (levels & USER ? TALLY_SELECT_USER : 0) | (levels & KERNEL ? TALLY_SELECT_KERNEL : 0);
    spelling->guest = sides & GUEST;
    spelling->host = sides & HOST;
    return (levels && sides) ||
           tally_fail(TALLY_ERROR_INVALID, "its modifiers leave nothing to count");
}

/* Returns what follows the name. */
static const char *take_name(struct spelling *spelling, const char *text)
{
    size_t length = strcspn(text, ":.");

    if (length && strncmp(text + length, "::", 2) == 0) {
        text_add(&spelling->table, "%.*s", (int)length, text);
        text += length + 2;
        length = strcspn(text, ":.");
    }
    text_add(&spelling->name, "%.*s", (int)length, text);
    return text + length;
}

/* The slash that closes the terms which `open` begins, or NULL. A quoted name may hold anything. */
static const char *closing_slash(const char *open)
{
    bool is_quoted = false;

    for (const char *at = open + 1; *at; at++) {
        is_quoted ^= *at == '\'';
        if (*at == '/' && !is_quoted)
            return at;
    }
    return NULL;
}

/* The slash that begins an event's terms, or NULL. In mem:ADDRESS/LENGTH, the first does not. */
static const char *opening_slash(const char *text)
{
    const char *at = text + strcspn(text, "/,{}");

    if (*at == '/' && strncmp(text, "mem:", 4) == 0 && isdigit((unsigned char)at[1]))
        at += 1 + strcspn(at + 1, "/,{}");
    return *at == '/' ? at : NULL;
}

size_t spelling_length(const char *text)
{
    const char *open = opening_slash(text), *rest = open ? closing_slash(open) : text;

    return rest ? (size_t)(rest - text) + strcspn(rest, ",{}") : strlen(text);
}

/* What stands before the slash is a PMU, or an event as in cycles/period=1000/. */
static bool take_slashes(struct spelling *spelling, const char *open, const struct cpu_model *model)
{
    const char *close = closing_slash(open), *text = spelling->text;
    char *head = strndupa(text, (size_t)(open - text));
    struct text words = {0};

    if (!close)
        return tally_fail(TALLY_ERROR_INVALID,
                          "its terms need a closing slash, as in cpu/event=0x3c/");
    spelling->cores = strcasecmp(head, "cpu_core") == 0   ? CORE_PERFORMANCE
                      : strcasecmp(head, "cpu_atom") == 0 ? CORE_EFFICIENT
                                                          : CORE_UNIFORM;
    spelling->names_pmu = spelling->cores || strcasecmp(head, "cpu") == 0;
    if (!spelling->names_pmu)
        spelling->absence = foreign_pmu(head) ?: foreign_event(head);
    if (!spelling->absence &&
        !terms_parse(&spelling->terms, strndupa(open + 1, (size_t)(close - open - 1)),
                     model->vendor))
        return false;
    spelling->absence = spelling->absence ?: spelling->terms.absence;
    if (!spelling->names_pmu && spelling->terms.event.length)
        return tally_fail(
            TALLY_ERROR_NOT_FOUND,
            "unknown PMU '%s' or term '%s'; the cores' PMUs are cpu, cpu_core and cpu_atom", head,
            spelling->terms.event.chars);
    if (spelling->names_pmu && !spelling->terms.event.length && !spelling->terms.mask)
        return tally_fail(TALLY_ERROR_INVALID, "it needs event=, config= or an event's name");
    text_add(&words, "%s%s%s",
             take_name(spelling, spelling->names_pmu ? spelling->terms.event.chars : head),
             close[1] && close[1] != ':' ? ":" : "", close + 1);
    return take_words(spelling, words.chars, NULL);
}

bool spelling_parse(struct spelling *spelling, const char *text, const struct cpu_model *model)
{
    const char *open = opening_slash(text), *rest;
    struct cpu_model named = *model;

    *spelling = (struct spelling){.text = text};
    /* A name is shown in every format, also when it stands for nothing that we know. */
    for (const char *at = text; *at; at++)
        if (*at < ' ' || *at > '~' || *at == '"' || *at == '\\')
            return tally_fail(TALLY_ERROR_INVALID,
                              "it may hold only printable ASCII, without \" or \\");
    if (open)
        return take_slashes(spelling, open, model);
    rest = take_name(spelling, text);
    return (!spelling->table.length || cpu_model_of_table(spelling->table.chars, &named)) &&
           take_words(spelling, rest, cpu_table(&named));
}
