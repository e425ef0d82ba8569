/*
 * The language of perf's metrics. A formula is parsed into a tree, then its names are bound, and
 * then it can be evaluated. Any thread may call this, on data of its own.
 */
#pragma once

#include "errors.h"

#define FORMULA_MAX_LENGTH 16384

enum node_kind {
    NODE_NUMBER,
    NODE_INPUT, /* a number that each evaluation is given */

    /* These have a name, and binding replaces them. */
    NODE_NAME,    /* an event or a metric */
    NODE_LITERAL, /* #smt_on and the like, without the # */
    NODE_HAS_EVENT,
    NODE_SOURCE_COUNT,
    NODE_CPUID,

    /* These have operands. */
    NODE_SAME, /* as its operand, which is bound already and may be another formula's */
    NODE_NEGATE,
    NODE_IF, /* the condition comes first */
    NODE_MIN,
    NODE_MAX,
    NODE_D_RATIO,
    NODE_OPERATOR,
};

struct node {
    enum node_kind kind;
    char sign; /* of an operator, such as '+' */
    unsigned input;
    unsigned size; /* once bound: how many nodes an evaluation may visit */
    double number;
    const char *name; /* without its backslashes */
    struct node *operands[3];
};

struct formula {
    struct node *root;
    struct formula *next; /* for its owner */
    struct node nodes[];
};

/* NULL, with an error, if it is malformed. free() frees it. */
struct formula *formula_parse(const char *text);

/* Turns a node that has a name into a NODE_NUMBER, a NODE_INPUT or a NODE_SAME. */
typedef bool node_binder(void *context, struct node *node);

/*
 * Binds every name that can matter, and works out what is constant. So a branch that this CPU never
 * takes needs no counter.
 */
MUST_CHECK bool node_bind(struct node *node, node_binder *bind, void *context);

/* Marks the inputs that a bound node uses. */
void node_list_inputs(const struct node *node, bool *used);

/* NAN if it divides by zero, or depends on an input that is NAN. */
double node_evaluate(const struct node *node, const double *inputs);

/* As strtod(), but with a decimal point in any locale. */
double formula_read_number(const char *text, const char **end);
