/* What the names in a metric's formula mean on the target. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "events.h"
#include "generic.h"
#include "mapfile.h"
#include "metric_book.h"
#include "perf_events.h"

#define MAX_DEPTH 32 /* of metrics that refer to metrics */

#define FRONTEND_SLOTS                                                                             \
    "(IDQ_BUBBLES.CORE if has_event(IDQ_BUBBLES.CORE) else IDQ_UOPS_NOT_DELIVERED.CORE)"
#define EMPTY_CYCLES "IDQ_UOPS_NOT_DELIVERED.CYCLES_0_UOPS_DELIV.CORE"

/*
 * From Ice Lake on, perf reads the topdown-* events from the PERF_METRICS register. That holds
 * rounded fractions of all the slots so far, so it cannot be split between GUEST and HOST at each
 * exit. These are the general counters' events that Intel's own formulas use in its absence (those
 * of pmu-tools, where topdown_use_fixed is false). perf divides by the sum of the first four, and
 * Intel by the slots, so bad speculation is what the other three leave.
 */
static const struct substitute {
    const char *name, *formula, *note;
} substitutes[] = {
    {"topdown-retiring", .formula = "UOPS_RETIRED.SLOTS"},
    {"topdown-fe-bound", .formula = FRONTEND_SLOTS},
    {"topdown-be-bound", .formula = "TOPDOWN.BACKEND_BOUND_SLOTS"},
    {"topdown-bad-spec", .formula = "max(slots - topdown\\-retiring - topdown\\-fe\\-bound"
                                    " - topdown\\-be\\-bound, 0)"},
    {"topdown-heavy-ops", .formula = "UOPS_RETIRED.HEAVY"},
    {"topdown-br-mispredict", .formula = "TOPDOWN.BR_MISPREDICT_SLOTS"},
    {"topdown-mem-bound", .formula = "TOPDOWN.MEMORY_BOUND_SLOTS"},
    {"topdown-fetch-lat", .formula = "IDQ_BUBBLES.FETCH_LATENCY if has_event("
                                     "IDQ_BUBBLES.FETCH_LATENCY) else #slots * " EMPTY_CYCLES},
    {"slots", .formula = "TOPDOWN.SLOTS"},
    /* The formulas halve it to get a thread's share, and the sibling's belong to neither side. */
    {"INT_MISC.RECOVERY_CYCLES_ANY", "2 * INT_MISC.RECOVERY_CYCLES",
     "it takes this thread's recovery cycles in place of half the core's"},
};

struct binding {
    struct metric_book *book;
    struct definition *metric;
    const char *absent; /* the first event that has_event() did not find */
};

/* PMU@EVENT,TERMS@MODIFIERS, EVENT@TERMS@ or EVENT:MODIFIERS */
struct reference {
    struct text pmu, event, terms, modifiers; /* the terms begin with their comma */
};

static const struct cpu_model *model_of(const struct binding *binding)
{
    const struct cpu_kind *kinds = binding->book->cpu.kinds;
    unsigned kind = binding->metric->kind;

    return &kinds[kind == ALL_KINDS ? !kinds[CPU_USUAL_CORES].present : kind].model;
}

static const struct named_event *find_named(const struct binding *binding, const char *name)
{
    const struct named_event *event;

    return perf_events_find(model_of(binding), name, &event) ? event : NULL;
}

static struct reference split(const struct binding *binding, const char *name)
{
    const char *open = strchr(name, '@'), *close = strrchr(name, '@');
    struct reference reference = {0};
    int length = (int)strcspn(name, "@:");

    text_add(&reference.event, "%.*s", length, name);
    if (open == close) {
        text_add(&reference.modifiers, "%s", name + length + !!name[length]);
        return reference;
    }
    text_add(&reference.modifiers, "%s", close + 1);
    if (find_named(binding, reference.event.chars)) {
        text_add(&reference.terms, ",%.*s", (int)(close - open - 1), open + 1);
        return reference;
    }
    reference.pmu = reference.event;
    length = (int)strcspn(++open, ",@");
    text_clear(&reference.event);
    text_add(&reference.event, "%.*s", length, open);
    text_add(&reference.terms, "%.*s", (int)(close - open - length), open + length);
    return reference;
}

static bool is(const struct text *text, const char *word)
{
    return strcasecmp(text->chars, word) == 0;
}

static bool has_core_pmu(const struct reference *reference)
{
    return !reference->pmu.length || is(&reference->pmu, "cpu") ||
           is(&reference->pmu, "cpu_core") || is(&reference->pmu, "cpu_atom");
}

static struct text spell(const struct binding *binding, const struct reference *reference)
{
    const char *type = binding->metric->public.core_type;
    const char *pmu = !type                                      ? "cpu"
                      : binding->metric->kind == CPU_USUAL_CORES ? "cpu_core"
                                                                 : "cpu_atom";
    struct text name = {0};

    if (type || reference->terms.length || strchr(reference->event.chars, '='))
        text_add(&name, "%s/%s%s/", pmu, reference->event.chars, reference->terms.chars);
    else
        text_add(&name, "%s%s", reference->event.chars, reference->modifiers.length ? ":" : "");
    text_add(&name, "%s", reference->modifiers.chars);
    return name;
}

/* What -e would make of it on the metric's cores. */
static struct encoding try_event(const struct binding *binding, const struct reference *reference,
                                 bool is_modelled)
{
    struct cpu cpu = binding->book->cpu;
    struct encoding encoding = {0};
    struct tally_events *events;
    unsigned kind;

    cpu.is_modelled = is_modelled;
    events = events_parse_with(&cpu, spell(binding, reference).chars, TALLY_SET_KEEP_UNAVAILABLE);
    if (!events) {
        text_add(&encoding.note, "%s",
                 tally_error_code() == TALLY_ERROR_NOT_FOUND ? NO_SUCH_EVENT : tally_error());
        return encoding;
    }
    kind = !events->list->selector[CPU_USUAL_CORES];
    encoding.available = tally_event_is_available(events->list);
    encoding.code = events->list->selector[kind] & ~EVTSEL_LEVELS;
    encoding.extra = events_details(events, 0)->extra[kind];
    text_add(&encoding.note, "%s", events->list->note ?: "");
    tally_events_free(events);
    return encoding;
}

/* To -e, a name is libpfm4's first, and a few of those have another code than perf's. */
static void insist_on_code(const struct binding *binding, struct reference *reference,
                           const struct named_event *named)
{
    struct encoding bare =
        try_event(binding, &(struct reference){.event = reference->event}, false);

    if (bare.available && bare.code == named->code && bare.extra == named->extra_value)
        return;
    text_fail(&reference->event, "config=0x%lx", named->code);
    if (named->extra_value)
        text_add(&reference->event, ",config1=0x%lx", named->extra_value);
}

static void describe_event(const struct binding *binding, struct reference reference,
                           struct input *input)
{
    const struct named_event *named = find_named(binding, reference.event.chars);
    const struct generic *generic = generic_find(reference.event.chars);
    struct encoding encoding;

    if (is(&reference.modifiers, "R")) {
        input->constant = named ? named->typical_latency : 0;
        input->kind = input->constant > 0 ? INPUT_CONSTANT : INPUT_MISSING;
        text_add(&input->note, "%s",
                 input->constant > 0
                     ? "it takes Intel's typical latencies in place of measured ones"
                     : "a retirement latency needs precise sampling");
        return;
    }
    /* So that cycles and cpu-cycles share a counter. */
    if (!named && generic)
        text_fail(&reference.event, "%s", generic->name);
    input->name = spell(binding, &reference);
    if (named && !named->uncore)
        insist_on_code(binding, &reference, named);
    encoding = try_event(binding, &reference, binding->book->cpu.is_modelled);
    input->note = encoding.note;
    if (encoding.available) {
        input->kind = INPUT_EVENT;
        input->name = spell(binding, &reference);
    }
}

static struct input describe(const struct binding *binding, const char *name,
                             const struct reference *reference)
{
    struct input input = {INPUT_MISSING, name, .core_kind = binding->metric->kind};

    text_add(&input.name, "%s", name);
    if (is(&reference->event, "duration_time"))
        input.kind = INPUT_SECONDS;
    else if (is(&reference->event, "task-clock") || is(&reference->event, "cpu-clock"))
        input.kind = INPUT_NANOSECONDS;
    else if (is(&reference->event, "tsc"))
        input.kind = INPUT_TICKS;
    else if (is(&reference->pmu, "software"))
        describe_event(binding, (struct reference){.event = reference->event}, &input);
    else if (has_core_pmu(reference))
        describe_event(binding, *reference, &input);
    else
        text_add(&input.note, "only the cores' performance counters can be split by side");
    return input;
}

static bool become_input(struct metric_book *book, struct node *node, const struct input *input)
{
    unsigned index = 0;

    while (index < book->input_count && (book->inputs[index]->kind != input->kind ||
                                         !is(&book->inputs[index]->name, input->name.chars)))
        index++;
    if (index == MAX_INPUTS)
        return tally_fail(TALLY_ERROR_LIMIT, "the limit is %u events in all formulas", MAX_INPUTS);
    if (index == book->input_count) {
        if (!(book->inputs[index] = error_calloc(sizeof(*input))))
            return false;
        *book->inputs[book->input_count++] = *input;
    }
    *node = (struct node){.kind = NODE_INPUT, .input = index};
    return true;
}

static bool become_number(struct node *node, double number)
{
    *node = (struct node){.kind = NODE_NUMBER, .number = number};
    return true;
}

static bool become_same(struct node *node, struct node *other)
{
    *node = (struct node){.kind = NODE_SAME, .operands = {other}};
    return other;
}

static bool bind_node(void *context, struct node *node);

static struct node *parse_and_bind(struct binding *binding, const char *text)
{
    struct metric_book *book = binding->book;
    struct formula *formula = formula_parse(text);
    bool is_bound;

    if (!formula)
        return NULL;
    formula->next = book->formulas;
    book->formulas = formula;
    is_bound = ++book->depth < MAX_DEPTH
                   ? node_bind(formula->root, bind_node, binding)
                   : tally_fail(TALLY_ERROR_LIMIT, "its formula goes through more than %u others",
                                MAX_DEPTH);
    book->depth--;
    return is_bound ? formula->root : NULL;
}

static const struct substitute *find_substitute(const struct reference *reference)
{
    for (size_t i = 0; has_core_pmu(reference) && i < ARRAY_SIZE(substitutes); i++)
        if (is(&reference->event, substitutes[i].name) && !reference->terms.length &&
            !reference->modifiers.length)
            return &substitutes[i];
    return NULL;
}

static bool bind_name(struct binding *binding, struct node *node)
{
    struct definition *other = book_find(binding->book, node->name, binding->metric->kind);
    struct reference reference = split(binding, node->name);
    const struct substitute *substitute = find_substitute(&reference);
    struct text *note = &binding->metric->note;
    struct input input;

    /* Within a metric's own formula, its name is an event's. */
    if (other && !other->is_binding) {
        book_bind(binding->book, other);
        if (!note->length && other->public.available)
            *note = other->note;
        return become_same(node, other->root) ||
               tally_fail(TALLY_ERROR_INVALID, "%s", other->note.chars);
    }
    if (substitute && substitute->note && !note->length)
        text_add(note, "%s", substitute->note);
    if (substitute)
        return become_same(node, parse_and_bind(binding, substitute->formula));
    for (unsigned i = 0; i < binding->book->input_count; i++) {
        const struct input *known = binding->book->inputs[i];

        if (known->source && known->core_kind == binding->metric->kind &&
            strcmp(known->source, node->name) == 0)
            return become_input(binding->book, node, known);
    }
    input = describe(binding, node->name, &reference);
    return become_input(binding->book, node, &input);
}

static double if_known(unsigned count)
{
    return count ? (double)count : NAN;
}

/* NAN if it is not known. */
static double literal_value(const struct binding *binding, const char *name)
{
    const struct cpu *cpu = &binding->book->cpu;
    double threads = if_known(cpu->threads), cores = if_known(cpu->physical_cores);
    double smt_on = cpu->physical_cores ? (double)(threads > cores) : NAN;
    const struct named_event *empty_cycles = find_named(binding, EMPTY_CYCLES);
    const struct {
        const char *name;
        double value;
    } literals[] = {
        {"smt_on", smt_on},
        /* A side's counts are those of one thread at a time, never a whole core's. */
        {"core_wide", 1 - smt_on},
        {"num_cpus", threads},
        {"num_cpus_online", threads},
        {"num_cores", cores},
        {"num_dies", if_known(cpu->dies)},
        {"num_packages", if_known(cpu->packages)},
        {"system_tsc_freq", (double)binding->book->tsc_khz * 1e3},
        /* That event counts the cycles in which as many slots are empty as there are. */
        {"slots", empty_cycles ? (double)FIELD(empty_cycles->code, 31, 24) : NAN},
        {"has_pmem", 0},
        {"target_cpu", 0},
    };

    for (size_t i = 0; i < ARRAY_SIZE(literals); i++)
        if (strcasecmp(literals[i].name, name) == 0)
            return literals[i].value;
    return NAN;
}

static bool bind_literal(struct binding *binding, struct node *node)
{
    double value = literal_value(binding, node->name);
    struct input input = {.kind = INPUT_MISSING};

    if (!isnan(value))
        return become_number(node, value);
    text_add(&input.name, "#%s", node->name);
    text_add(&input.note, "the target does not say what that is");
    return become_input(binding->book, node, &input);
}

/* The lab's model has no say in which formula a CPU gets. */
static bool has_event(struct binding *binding, const char *name)
{
    struct reference reference = split(binding, name);

    if (has_core_pmu(&reference) && (find_named(binding, reference.event.chars) ||
                                     try_event(binding, &reference, false).available))
        return true;
    binding->absent = binding->absent ?: name;
    return false;
}

static bool bind_node(void *context, struct node *node)
{
    struct binding *binding = context;

    switch (node->kind) {
    case NODE_NAME:
        return bind_name(binding, node);
    case NODE_LITERAL:
        return bind_literal(binding, node);
    case NODE_HAS_EVENT:
        return become_number(node, has_event(binding, node->name));
    case NODE_CPUID:
        return become_number(node, mapfile_matches(node->name, model_of(binding)));
    default: /* source_count(): only an uncore event is the sum of several units' */
        return become_number(node, 1);
    }
}

void book_bind(struct metric_book *book, struct definition *metric)
{
    struct binding binding = {.book = book, .metric = metric};
    bool used[MAX_INPUTS] = {0}, available = true;

    if (metric->root || metric->public.note)
        return;
    metric->is_binding = true;
    metric->root = parse_and_bind(&binding, metric->public.formula);
    metric->is_binding = false;
    if (metric->root)
        node_list_inputs(metric->root, used);
    /* perf's formulas give 0 for want of an event, but that is no measurement. */
    if (!metric->root)
        available = text_fail(&metric->note, "%s", tally_error());
    else if (metric->root->kind == NODE_NUMBER && binding.absent)
        available = text_fail(&metric->note, "it needs %s, but " NO_SUCH_EVENT, binding.absent);
    for (unsigned i = 0; available && i < book->input_count; i++) {
        const struct input *input = book->inputs[i];

        if (used[i] && input->kind == INPUT_MISSING)
            available = text_fail(&metric->note, "it needs %s, but %s", input->name.chars,
                                  input->note.chars);
        else if (used[i] && input->kind == INPUT_CONSTANT)
            metric->note = input->note;
    }
    metric->public.available = available;
    metric->public.note = metric->note.length ? metric->note.chars : NULL;
}

const struct node *book_bind_threshold(struct metric_book *book, struct definition *metric)
{
    struct definition copy = *metric; /* takes the notes of what the threshold refers to */

    return parse_and_bind(&(struct binding){.book = book, .metric = &copy},
                          metric->public.threshold);
}
