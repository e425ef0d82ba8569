/*
 * What `tally report` shows: sections that the readers of files add, as JSON that page.js draws.
 * Every string goes through page_text(), and the script never takes one for markup. For tally's
 * main thread.
 */
#pragma once

#include <glib.h>
#include <jansson.h>
#include <stdio.h>

#include "core/lib/text.h"

struct page {
    json_t *root;
    json_t *omissions; /* the notes on what was left out */
};

/* What each side gained between two times. */
struct window {
    double from, to, guest, host;
};

/* What is not printable UTF-8 becomes \xNN, and a very long text is cut off. */
json_t *page_text(const char *format, ...) PRINTF(1);

struct page page_create(const char *file_name);
void page_free(struct page *page);

/* These take over their JSON arguments. A note stands at the top, once. */
void page_describe(struct page *page, json_t *description);
void page_note(struct page *page, json_t *note);
void page_note_omission(struct page *page, json_t *note);
void page_add_console(struct page *page, json_t *title, json_t *lines);

/* Returns an array for rows. One is an array of strings, then a bar's length from 0 to 1. */
json_t *page_add_table(struct page *page, json_t *title, json_t *headings);

/* A row with the name, the count, the cost, the cost of each, and its share. */
json_t *page_cost_row(const char *name, uint64_t count, uint64_t cost, uint64_t whole_cost);

/* Returns an array for objects of histogram_describe(), which also have "title", "count", "of". */
json_t *page_add_histograms(struct page *page, json_t *title);

/* Returns an object for page_add_stack(). `unit` is that of the weights. */
json_t *page_add_flames(struct page *page, json_t *title, json_t *unit);
void page_add_stack(json_t *flames, const char *const *outermost_first, unsigned depth,
                    double weight);

/* Returns an array for page_add_measure(). `axis` is the unit of the windows' times. */
json_t *page_add_timeline(struct page *page, json_t *title, const char *axis);

/* Windows that overlap, or are too many to draw, are spread over equal slices of their time. */
void page_add_measure(json_t *timeline, json_t *name, const GArray *windows);

/* `profile` is what recording.c makes of one event. */
void page_add_profile(struct page *page, json_t *title, json_t *profile);

bool page_is_empty(const struct page *page);

/* write.c */
void page_write(const struct page *page, FILE *out);

/* print.c: only the notes and tables, as plain text. */
void page_print(const struct page *page, FILE *out);
