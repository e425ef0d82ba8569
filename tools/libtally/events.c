#include "events.h"

#include <stdlib.h>
#include <string.h>

#include "errors.h"
#include "generic.h"
#include "lab_events.h"
#include "spelling.h"

#define SPACES " \t\r\n"

#define CODE_MASK BITS(15, 0) /* the event and its umask */

struct event_list {
    struct tally_events public;
    const struct cpu *cpu;
    unsigned flags;
    struct tally_event events[TALLY_MAX_SET_EVENTS];
    struct event_details details[TALLY_MAX_SET_EVENTS];
    struct text names[TALLY_MAX_SET_EVENTS], notes[TALLY_MAX_SET_EVENTS];
};

static const enum core_type hybrid_types[CPU_KINDS] = {CORE_PERFORMANCE, CORE_EFFICIENT};

static bool is_hybrid(const struct cpu *cpu)
{
    return cpu->kinds[CPU_USUAL_CORES].present && cpu->kinds[CPU_E_CORES].present;
}

static const struct cpu_kind *first_kind(const struct cpu *cpu)
{
    return &cpu->kinds[cpu->kinds[CPU_USUAL_CORES].present ? CPU_USUAL_CORES : CPU_E_CORES];
}

/* cpu_core/ and cpu_atom/ also serve on a CPU that has only cores of their kind. */
static bool is_meant(const struct spelling *spelling, const struct cpu_model *model)
{
    bool is_e_core = model->vendor == VENDOR_INTEL && event_intel_core(model) == INTEL_ATOM;

    return !spelling->cores || (spelling->cores == CORE_EFFICIENT) == is_e_core;
}

/* A name that only one kind of core knows is no mistake. */
static bool encode(const struct cpu *cpu, const struct spelling *spelling,
                   struct encoding encodings[CPU_KINDS], const struct generic **generic)
{
    struct error mistake = {0};
    bool is_known = false;

    for (unsigned kind = 0; kind < CPU_KINDS; kind++) {
        const struct generic *own;

        if (!cpu->kinds[kind].present)
            continue;
        if (!is_meant(spelling, &cpu->kinds[kind].model)) {
            text_add(&encodings[kind].note, "its PMU is that of %ss",
                     core_type_name(spelling->cores));
        } else if (spelling_encode(spelling, &cpu->kinds[kind], &encodings[kind], &own)) {
            is_known = true;
            *generic = *generic ?: own;
        } else {
            mistake = mistake.code ? mistake : error_save();
            encodings[kind] = (struct encoding){0};
            text_add(&encodings[kind].note, "they have no event of that name");
        }
    }
    if (mistake.code && !is_known)
        error_restore(&mistake);
    return is_known || !mistake.code;
}

static void write_note(struct text *note, const struct cpu *cpu,
                       const struct encoding encodings[CPU_KINDS])
{
    bool differs = is_hybrid(cpu) && strcmp(encodings[0].note.chars, encodings[1].note.chars) != 0;

    for (unsigned kind = 0; kind < CPU_KINDS; kind++) {
        const struct encoding *encoding = &encodings[kind];

        if (encoding->note.length && differs)
            text_add(note, "%s%son %ss: %s", note->length ? "; " : "",
                     encoding->available ? "" : "not counted ", core_type_name(hybrid_types[kind]),
                     encoding->note.chars);
        else if (encoding->note.length)
            *note = encoding->note;
    }
}

/* Whether an earlier event has put another value into this code's extra register. */
static bool clashes(const struct event_list *list, unsigned index, unsigned kind, uint64_t code,
                    uint64_t extra)
{
    for (unsigned i = 0; i < index; i++)
        if ((list->events[i].selector[kind] & CODE_MASK) == (code & CODE_MASK) &&
            list->details[i].extra[kind] != extra)
            return true;
    return false;
}

/* There are two off-core registers, each with its own code, and tables name only the first. */
static uint64_t spread_off_core(const struct event_list *list, unsigned index, unsigned kind,
                                const struct encoding *encoding)
{
    const struct cpu_model *model = &list->cpu->kinds[kind].model;
    uint64_t code = encoding->code, second = code & ~CODE_MASK;

    if (event_extra_msr(model, code) != MSR_OFFCORE_RSP_0 ||
        !clashes(list, index, kind, code, encoding->extra))
        return code;
    second |= (code & CODE_MASK) == 0x012a            ? 0x012b
              : event_intel_core(model) == INTEL_ATOM ? 0x02b7
                                                      : 0x01bb;
    /* Where both are taken, neighbours still get one each, so that they can be a group. */
    return !clashes(list, index, kind, second, encoding->extra) ||
                   (list->events[index - 1].selector[kind] & CODE_MASK) == (code & CODE_MASK)
               ? second
               : code;
}

static uint64_t levels_of(const struct event_list *list, const struct spelling *spelling,
                          enum tally_source source)
{
    if (time_needs_cycles(source))
        return source == TALLY_FROM_USER_TIME ? TALLY_SELECT_USER : TALLY_SELECT_KERNEL;
    return list->flags & TALLY_SET_ALL_USER     ? TALLY_SELECT_USER
           : list->flags & TALLY_SET_ALL_KERNEL ? TALLY_SELECT_KERNEL
                                                : spelling->levels;
}

static void take_encoding(struct event_list *list, unsigned index, unsigned kind,
                          const struct encoding *encoding, bool is_time)
{
    struct tally_event *event = &list->events[index];
    struct event_details *details = &list->details[index];
    const struct generic *generic;

    if (is_time && !encoding->code)
        return;
    event->selector[kind] = spread_off_core(list, index, kind, encoding) | details->levels;
    details->extra[kind] = encoding->extra;
    details->counters[kind] = encoding->counters;
    if (!event->generic && !(kind && event->selector[0]) &&
        (generic = generic_recognise(&list->cpu->kinds[kind], encoding->code)))
        event->generic = generic->name;
}

static bool fill_event(struct event_list *list, unsigned index)
{
    struct tally_event *event = &list->events[index];
    struct text *note = &list->notes[index];
    struct encoding encodings[CPU_KINDS] = {0};
    const struct generic *generic = NULL;
    struct spelling spelling;
    enum tally_source source;

    if (!spelling_parse(&spelling, event->name, &first_kind(list->cpu)->model) ||
        !encode(list->cpu, &spelling, encodings, &generic))
        return false;
    source = generic ? generic->source : TALLY_FROM_COUNTER;
    event->generic = generic ? generic->name : NULL;
    event->guest = spelling.guest || source >= TALLY_FROM_USER_TIME;
    event->host = spelling.host && source < TALLY_FROM_USER_TIME;
    event->asks_precision = spelling.precise;
    list->details[index] = (struct event_details){.levels = levels_of(list, &spelling, source),
                                                  .period = spelling.terms.period,
                                                  .frequency = spelling.terms.frequency,
                                                  .pinned = spelling.pinned,
                                                  .weak = spelling.weak,
                                                  .reads_group = spelling.reads_group};
    for (unsigned kind = 0; kind < CPU_KINDS; kind++) {
        if (!encodings[kind].available)
            continue;
        event->source = (uint8_t)source;
        take_encoding(list, index, kind, &encodings[kind], source != TALLY_FROM_COUNTER);
    }
    write_note(note, list->cpu, encodings);
    if (tally_event_is_clock(event) && list->details[index].levels != EVTSEL_LEVELS)
        text_add(note, "the time in all rings, as in perf; user_time and system_time split it");
    if (spelling.terms.note && tally_event_is_available(event))
        text_add(note, "%s%s", note->length ? "; " : "", spelling.terms.note);
    event->note = note->length ? note->chars : NULL;
    if (!tally_event_is_available(event) && !(list->flags & TALLY_SET_KEEP_UNAVAILABLE))
        return tally_fail(TALLY_ERROR_UNSUPPORTED, "it is unavailable: %s", note->chars);
    if (spelling.terms.label.length)
        list->names[index] = spelling.terms.label;
    return true;
}

/* A piece of the list, which is not terminated. */
struct span {
    const char *start;
    size_t length;
};

/* Takes what comes before the next comma or brace, without the spaces around it. */
static struct span take_word(const char **at)
{
    struct span word = {*at + strspn(*at, SPACES), 0};

    word.length = spelling_length(word.start);
    *at = word.start + word.length;
    while (word.length && strchr(SPACES, word.start[word.length - 1]))
        word.length--;
    return word;
}

static bool add_event(struct event_list *list, struct span word, struct span group_modifiers,
                      bool joins_group)
{
    unsigned index = list->public.count;

    if (!word.length)
        return tally_fail(TALLY_ERROR_INVALID, "the list of events has an empty name");
    if (index == TALLY_MAX_SET_EVENTS)
        return tally_fail(TALLY_ERROR_LIMIT, "the limit is %u events", TALLY_MAX_SET_EVENTS);
    if (word.length + group_modifiers.length > SPELLING_MAX_LENGTH)
        return tally_fail(TALLY_ERROR_LIMIT, "an event's name has at most %u characters",
                          SPELLING_MAX_LENGTH);
    text_add(&list->names[index], "%.*s%.*s", (int)word.length, word.start,
             (int)group_modifiers.length, group_modifiers.start);
    list->events[index] =
        (struct tally_event){.name = list->names[index].chars, .joins_group = joins_group};
    list->public.count++;
    if (!fill_event(list, index))
        return tally_fail(tally_error_code(), "event '%s': %s", list->names[index].chars,
                          tally_error());
    /* This says nothing about what is counted, and every metric's group has it. */
    if (group_modifiers.length == strlen(":W") && group_modifiers.start[1] == 'W' &&
        strncmp(list->names[index].chars, word.start, word.length) == 0)
        text_fail(&list->names[index], "%.*s", (int)word.length, word.start);
    return true;
}

static bool braces_error(void)
{
    return tally_fail(TALLY_ERROR_INVALID,
                      "a group of events is written {A,B} or {A,B}:MODIFIERS, and holds no other");
}

static bool add_group(struct event_list *list, const char **at)
{
    const char *member = *at, *end = member;
    struct span modifiers;

    do {
        end++;
        take_word(&end);
    } while (*end == ',');
    if (*end != '}')
        return braces_error();
    *at = end + 1;
    modifiers = take_word(at);
    if (modifiers.length && *modifiers.start != ':')
        return braces_error();
    while (member < end) {
        bool joins_group = *member++ == ',';

        if (!add_event(list, take_word(&member), modifiers, joins_group))
            return false;
    }
    return true;
}

static bool add_all(struct event_list *list, const char *at)
{
    do {
        struct span word = take_word(&at);

        if (*at == '{' && !word.length ? !add_group(list, &at)
                                       : !add_event(list, word, (struct span){"", 0}, false))
            return false;
        if (*at && *at != ',')
            return braces_error();
    } while (*at++);
    return true;
}

static void mark_if_unmodelled(const struct cpu *cpu, struct tally_event *event, struct text *note)
{
    for (unsigned kind = 0; kind < CPU_KINDS; kind++) {
        if (!event->selector[kind] || !lab_lacks(cpu, &cpu->kinds[kind], event->selector[kind]))
            continue;
        event->selector[kind] = 0;
        if (event->selector[!kind]) {
            text_add(note, "%snot counted on %ss: ", note->length ? "; " : "",
                     core_type_name(hybrid_types[kind]));
        } else {
            text_clear(note);
        }
        text_add(note, NOT_MODELLED);
        event->note = note->chars;
    }
}

unsigned events_group_end(const struct tally_events *events, unsigned first)
{
    do
        first++;
    while (first < events->count && events->list[first].joins_group);
    return first;
}

/* These stay in the list, since the same command counts them on silicon. */
static void mark_unmodelled(struct event_list *list)
{
    for (unsigned first = 0, end; first < list->public.count; first = end) {
        end = events_group_end(&list->public, first);
        if (lab_leaves_to_hypervisor(list->cpu, &list->events[first], end - first))
            continue;
        for (unsigned i = first; i < end; i++)
            mark_if_unmodelled(list->cpu, &list->events[i], &list->notes[i]);
    }
}

struct tally_events *events_parse_with(const struct cpu *cpu, const char *text, unsigned flags)
{
    struct event_list *list;
    struct text defaults = {0};

    if (flags & TALLY_SET_ALL_USER && flags & TALLY_SET_ALL_KERNEL) {
        tally_fail(TALLY_ERROR_INVALID,
                   "events cannot count both only in user mode and only in the kernel");
        return NULL;
    }
    if (!(list = error_calloc(sizeof(*list))))
        return NULL;
    list->public.list = list->events;
    list->cpu = cpu;
    list->flags = text ? flags : flags | TALLY_SET_KEEP_UNAVAILABLE;
    for (unsigned i = 0; i < REPORTED_EVENTS; i++)
        text_add(&defaults, "%s%s", i ? "," : "", generics[i].name);
    if (!add_all(list, text ? text : defaults.chars)) {
        free(list);
        return NULL;
    }
    mark_unmodelled(list);
    return &list->public;
}

struct tally_events *events_parse(const struct cpu *cpu, const char *text)
{
    return events_parse_with(cpu, text, 0);
}

const struct event_details *events_details(const struct tally_events *events, unsigned index)
{
    return &((const struct event_list *)events)->details[index];
}

void events_give_up(struct tally_events *events, unsigned index, const char *reason)
{
    struct event_list *list = (struct event_list *)events;
    struct tally_event *event = &list->events[index];

    event->selector[0] = event->selector[1] = 0;
    event->source = TALLY_FROM_COUNTER;
    text_fail(&list->notes[index], "%s", reason);
    event->note = list->notes[index].chars;
    mark_unmodelled(list);
}

void events_split_group(struct tally_events *events, unsigned first)
{
    struct event_list *list = (struct event_list *)events;

    for (unsigned end = events_group_end(events, first); first < end; first++)
        list->events[first].joins_group = false;
    mark_unmodelled(list);
}

/* The names and notes stay where they are, and the events go on pointing to them. */
void events_remove(struct tally_events *events, unsigned index)
{
    struct event_list *list = (struct event_list *)events;

    for (events->count--; index < events->count; index++) {
        list->events[index] = list->events[index + 1];
        list->details[index] = list->details[index + 1];
    }
}

void tally_events_free(struct tally_events *events)
{
    free(events);
}
