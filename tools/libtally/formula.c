#include "formula.h"

#include <math.h>

/* The largest of perf's, with all that it refers to, has a few thousand. */
#define MAX_NODES 30000

static bool is_true(double value)
{
    return fpclassify(value) != FP_ZERO && !isnan(value);
}

static bool is_false(double value)
{
    return fpclassify(value) == FP_ZERO;
}

static double operate(char sign, double left, double right)
{
    if (sign == '|' && (is_true(left) || is_true(right)))
        return 1;
    if (sign == '&' && (is_false(left) || is_false(right)))
        return 0;
    if (isnan(left) || isnan(right))
        return NAN;
    switch (sign) {
    case '|':
        return 0;
    case '&':
        return 1;
    case '^':
        return is_true(left) != is_true(right);
    case '<':
        return left < right;
    case '>':
        return left > right;
    case '+':
        return left + right;
    case '-':
        return left - right;
    case '*':
        return left * right;
    case '/':
        return is_false(right) ? NAN : left / right;
    default:
        return fmod(trunc(left), trunc(right));
    }
}

// NOLINTBEGIN(misc-no-recursion): a formula has a limited length
double node_evaluate(const struct node *node, const double *inputs)
{
    double first, second;

    // NOLINTNEXTLINE(clang-analyzer-core.NullDereference): each kind has its operands
    if (node->kind < NODE_SAME)
        return node->kind == NODE_INPUT ? inputs[node->input] : node->number;
    first = node_evaluate(node->operands[0], inputs);
    if (node->kind == NODE_SAME || node->kind == NODE_NEGATE)
        return node->kind == NODE_SAME ? first : -first;
    if (node->kind == NODE_IF)
        return isnan(first) ? NAN : node_evaluate(node->operands[is_true(first) ? 1 : 2], inputs);
    second = node_evaluate(node->operands[1], inputs);
    if (node->kind == NODE_OPERATOR)
        return operate(node->sign, first, second);
    if (isnan(first) || isnan(second))
        return NAN;
    if (node->kind == NODE_D_RATIO)
        return is_false(second) ? 0 : first / second;
    return node->kind == NODE_MIN ? fmin(first, second) : fmax(first, second);
}

/* The operands are bound. */
static bool settle(struct node *node)
{
    bool is_constant = node->kind != NODE_INPUT;
    double nothing = NAN;

    node->size = 1;
    for (size_t i = 0; i < ARRAY_SIZE(node->operands) && node->operands[i]; i++) {
        is_constant &= node->operands[i]->kind == NODE_NUMBER;
        node->size += node->operands[i]->size;
    }
    if (is_constant)
        *node =
            (struct node){.kind = NODE_NUMBER, .size = 1, .number = node_evaluate(node, &nothing)};
    return node->size <= MAX_NODES ||
           tally_fail(TALLY_ERROR_LIMIT, "its formula has more than %u parts", MAX_NODES);
}

bool node_bind(struct node *node, node_binder *bind, void *context)
{
    if (node->kind < NODE_SAME)
        return (node->kind <= NODE_INPUT || bind(context, node)) && settle(node);
    for (size_t i = 0; i < ARRAY_SIZE(node->operands) && node->operands[i]; i++) {
        const struct node *first = node->operands[0];

        if (!node_bind(node->operands[i], bind, context))
            return false;
        if (node->kind == NODE_IF && first->kind == NODE_NUMBER && !isnan(first->number)) {
            struct node *chosen = node->operands[is_true(first->number) ? 1 : 2];

            *node = (struct node){.kind = NODE_SAME, .operands = {chosen}};
            return node_bind(chosen, bind, context) && settle(node);
        }
    }
    return settle(node);
}

void node_list_inputs(const struct node *node, bool *used)
{
    if (node->kind == NODE_INPUT)
        used[node->input] = true;
    for (size_t i = 0; i < ARRAY_SIZE(node->operands) && node->operands[i]; i++)
        node_list_inputs(node->operands[i], used);
}
// NOLINTEND(misc-no-recursion)
