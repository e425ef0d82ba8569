/* Parses lists of events for a CPU that the test chooses. */
#pragma once

#include <setjmp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "libtally/catalog.h"
#include "libtally/events.h"
#include "libtally/generic.h"
#include "libtally/lab_events.h"

#include <cmocka.h>

#define USER   TALLY_SELECT_USER
#define KERNEL TALLY_SELECT_KERNEL
#define BOTH   (USER | KERNEL)

static struct cpu cpu;

static inline void use_cpu(const char *name)
{
    struct cpu_model model;

    assert_true(cpu_model_of_table(name, &model));
    cpu = (struct cpu){0};
    cpu_describe(&cpu, &model);
}

static inline void use_model(enum cpu_vendor vendor, unsigned family, unsigned model,
                             enum core_type type)
{
    cpu = (struct cpu){0};
    cpu_describe(&cpu, &(struct cpu_model){vendor, family, model, 0, type});
}

/* The list lasts until the next call. */
static struct tally_events *parsed_list;

static inline const struct tally_event *parse_with(const char *text, unsigned count, unsigned flags)
{
    tally_events_free(parsed_list);
    parsed_list = events_parse_with(&cpu, text, flags);
    assert_string_equal(parsed_list ? "" : tally_error(), "");
    assert_int_equal(parsed_list ? parsed_list->count : 0, count);
    return parsed_list ? parsed_list->list : NULL;
}

static inline const struct tally_event *parse(const char *text, unsigned count)
{
    return parse_with(text, count, 0);
}

static inline void assert_selector(const char *text, uint64_t selector)
{
    assert_int_equal(parse(text, 1)->selector[0], selector);
}

static inline void assert_refused(const char *text, const char *words)
{
    if (events_parse(&cpu, text))
        fail_msg("%s was accepted", text);
    assert_int_equal(tally_status(), TALLY_BAD_INPUT);
    if (!strstr(tally_error(), words))
        fail_msg("%s: %s", text, tally_error());
}
