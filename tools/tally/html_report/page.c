#include "page.h"

#include <math.h>
#include <string.h>

#include "core/lib/utf8.h"
#include "format/cell.h"

#define MAX_TEXT_BYTES 1000
#define MAX_NOTES      100
#define SLICES         120

static void add_character(GString *text, const char **at)
{
    gunichar character = g_utf8_get_char_validated(*at, -1);

    if (g_unichar_validate(character) && utf8_is_printable(character)) {
        g_string_append_unichar(text, character);
        *at = g_utf8_next_char(*at);
    } else {
        g_string_append_printf(text, "\\x%02x", (uint8_t) * (*at)++);
    }
}

json_t *page_text(const char *format, ...)
{
    g_autoptr(GString) text = g_string_new(NULL);
    char raw[MAX_TEXT_BYTES];
    va_list arguments;
    int length;

    va_start(arguments, format);
    length = vsnprintf(raw, sizeof(raw), format, arguments);
    va_end(arguments);
    for (const char *at = length < 0 ? "" : raw; *at;)
        add_character(text, &at);
    return json_sprintf("%s%s", text->str, length < MAX_TEXT_BYTES ? "" : "...");
}

struct page page_create(const char *file_name)
{
    return (struct page){
        json_pack("{so s[] s[]}", "file", page_text("%s", file_name), "notes", "sections"),
        json_array()};
}

void page_free(struct page *page)
{
    json_decref(page->root);
    json_decref(page->omissions);
    page->root = page->omissions = NULL;
}

void page_describe(struct page *page, json_t *description)
{
    json_object_set_new(page->root, "description", description);
}

void page_note(struct page *page, json_t *note)
{
    json_t *notes = json_object_get(page->root, "notes"), *earlier;
    bool is_wanted = json_array_size(notes) < MAX_NOTES;
    size_t i;

    json_array_foreach (notes, i, earlier)
        is_wanted &= !json_equal(earlier, note);
    if (is_wanted)
        json_array_append(notes, note);
    json_decref(note);
}

/* These come first, since other notes may have used up the room. */
void page_note_omission(struct page *page, json_t *note)
{
    json_array_insert(json_object_get(page->root, "notes"), json_array_size(page->omissions), note);
    json_array_append_new(page->omissions, note);
}

static json_t *add_section(struct page *page, const char *type, json_t *title, json_t *detail,
                           json_t *items)
{
    json_array_append_new(json_object_get(page->root, "sections"),
                          json_pack("{ss so so* so}", "type", type, "title", title, "detail",
                                    detail, "items", items));
    return items;
}

void page_add_console(struct page *page, json_t *title, json_t *lines)
{
    add_section(page, "console", title, NULL, lines);
}

json_t *page_add_table(struct page *page, json_t *title, json_t *headings)
{
    return add_section(page, "table", title, headings, json_array());
}

json_t *page_add_histograms(struct page *page, json_t *title)
{
    return add_section(page, "histograms", title, NULL, json_array());
}

json_t *page_add_flames(struct page *page, json_t *title, json_t *unit)
{
    return add_section(page, "flames", title, unit, json_object());
}

/* No frame's name has a line feed left in it. */
void page_add_stack(json_t *flames, const char *const *outermost_first, unsigned depth,
                    double weight)
{
    g_autoptr(GString) stack = g_string_new(NULL);

    for (unsigned i = 0; i < depth; i++) {
        json_auto_t *name = page_text("%s", outermost_first[i]);

        g_string_append_printf(stack, "%s%s", i ? "\n" : "", json_string_value(name));
    }
    weight += json_number_value(json_object_get(flames, stack->str));
    json_object_set_new(flames, stack->str, json_real(weight));
}

json_t *page_add_timeline(struct page *page, json_t *title, const char *axis)
{
    return add_section(page, "timeline", title, json_string(axis), json_array());
}

static void spread(const struct window *window, struct window slices[SLICES])
{
    double width = slices->to - slices->from, length = window->to - window->from;
    unsigned at = (unsigned)fmin(fmax((window->from - slices->from) / width, 0), SLICES - 1);

    do {
        double overlap = fmin(window->to, slices[at].to) - fmax(window->from, slices[at].from);
        double share = length > 0 ? fmax(overlap, 0) / length : 1;

        slices[at].guest += window->guest * share;
        slices[at].host += window->host * share;
    } while (++at < SLICES && slices[at].from < window->to);
}

static void slice(const struct window *windows, unsigned count, struct window slices[SLICES])
{
    double from = INFINITY, to = -INFINITY;

    for (unsigned i = 0; i < count; i++) {
        from = fmin(from, windows[i].from);
        to = fmax(to, windows[i].to);
    }
    for (unsigned i = 0; i < SLICES; i++)
        slices[i] = (struct window){.from = from + (to - from) * i / SLICES,
                                    .to = from + (to - from) * (i + 1) / SLICES};
    for (unsigned i = 0; i < count; i++)
        spread(&windows[i], slices);
}

static bool can_be_drawn(const struct window *windows, unsigned count)
{
    for (unsigned i = 0; i < count; i++)
        if (windows[i].to <= windows[i].from || (i && windows[i].from < windows[i - 1].to))
            return false;
    return count <= SLICES;
}

void page_add_measure(json_t *timeline, json_t *name, const GArray *windows)
{
    const struct window *list = (const struct window *)windows->data;
    struct window slices[SLICES];
    unsigned count = windows->len;
    json_t *bars = json_array();

    if (!can_be_drawn(list, count)) {
        slice(list, count, slices);
        list = slices;
        count = SLICES;
    }
    for (unsigned i = 0; i < count; i++)
        if (list[i].to > list[i].from)
            json_array_append_new(bars, json_pack("[ffff]", list[i].from, list[i].to,
                                                  fmax(list[i].guest, 0), list[i].host));
    if (json_array_size(bars))
        json_array_append_new(timeline, json_pack("{sO sO}", "name", name, "bars", bars));
    json_decref(name);
    json_decref(bars);
}

void page_add_profile(struct page *page, json_t *title, json_t *profile)
{
    add_section(page, "profile", title, NULL, profile);
}

bool page_is_empty(const struct page *page)
{
    return !json_array_size(json_object_get(page->root, "sections"));
}

json_t *page_cost_row(const char *name, uint64_t count, uint64_t cost, uint64_t whole_cost)
{
    return json_pack("[ossssf]", page_text("%s", name), cell_count(true, count).chars,
                     cell_count(true, cost).chars, cell_count(count, cost / MAX(count, 1)).chars,
                     cell_share(cost, whole_cost).chars, (double)cost / (double)MAX(whole_cost, 1));
}
