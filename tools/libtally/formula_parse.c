/* The grammar is that of Linux's tools/perf/util/expr.y. */
#include <ctype.h>
#include <locale.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "formula.h"

#define MAX_NESTING 200

/* From the loosest to the tightest. All group from the left. */
static const char *const operator_levels[] = {"|", "^", "&", "<>", "+-", "*/%"};

static const struct function {
    const char *name;
    enum node_kind kind;
} functions[] = {
    {"min", NODE_MIN},
    {"max", NODE_MAX},
    {"d_ratio", NODE_D_RATIO},
    {"has_event", NODE_HAS_EVENT},
    {"source_count", NODE_SOURCE_COUNT},
    {"strcmp_cpuid_str", NODE_CPUID},
};

/* Each node and each name's end takes up at least one character, so neither can run out. */
struct parser {
    const char *text, *at;
    struct node *nodes;
    char *names;
    unsigned nesting;
};

double formula_read_number(const char *text, const char **end)
{
    locale_t plain = newlocale(LC_ALL_MASK, "C", NULL);
    char *rest;
    double number = strtod_l(text, &rest, plain);

    freelocale(plain);
    *end = rest;
    return number;
}

static struct node *expected(const struct parser *parser, const char *what)
{
    tally_fail(TALLY_ERROR_INVALID, "its formula lacks %s at character %zu", what,
               (size_t)(parser->at - parser->text) + 1);
    return NULL;
}

static char peek(struct parser *parser)
{
    parser->at += strspn(parser->at, " \t\r\n");
    return *parser->at;
}

static bool take(struct parser *parser, char c)
{
    bool is_there = peek(parser) == c;

    parser->at += is_there;
    return is_there;
}

/* The terms between two @ are sometimes written with a bare =. */
static size_t name_length(const char *at)
{
    bool in_terms = false;
    size_t length = 0;

    for (char c; (c = at[length]); length++) {
        if (c == '\\' && at[length + 1])
            length++;
        else if (!isalnum((unsigned char)c) && !strchr(in_terms ? "_.:@?=" : "_.:@?", c))
            break;
        in_terms ^= c == '@';
    }
    return length;
}

static bool take_word(struct parser *parser, const char *word)
{
    bool is_there = peek(parser) && name_length(parser->at) == strlen(word) &&
                    strncmp(parser->at, word, strlen(word)) == 0;

    parser->at += is_there ? strlen(word) : 0;
    return is_there;
}

static struct node *add(struct parser *parser, struct node node)
{
    *parser->nodes = node;
    return parser->nodes++;
}

static struct node *take_name(struct parser *parser, enum node_kind kind)
{
    const char *name = parser->names, *end;

    peek(parser);
    end = parser->at + name_length(parser->at);
    if (end == parser->at)
        return expected(parser, "a name or a number");
    while (parser->at < end) {
        parser->at += *parser->at == '\\';
        *parser->names++ = *parser->at++;
    }
    *parser->names++ = '\0';
    return add(parser, (struct node){.kind = kind, .name = name});
}

// NOLINTBEGIN(misc-no-recursion): parse_choice() limits the depth
static struct node *parse_choice(struct parser *parser);

static struct node *close_bracket(struct parser *parser, struct node *inner)
{
    return !inner || take(parser, ')') ? inner : expected(parser, "a ')'");
}

static struct node *parse_call(struct parser *parser, enum node_kind kind)
{
    struct node *first, *second;

    if (!take(parser, '('))
        return expected(parser, "a '('");
    if (kind < NODE_SAME)
        return close_bracket(parser, take_name(parser, kind));
    if (!(first = parse_choice(parser)))
        return NULL;
    if (!take(parser, ','))
        return expected(parser, "a ','");
    second = close_bracket(parser, parse_choice(parser));
    return second ? add(parser, (struct node){.kind = kind, .operands = {first, second}}) : NULL;
}

static struct node *parse_term(struct parser *parser)
{
    const char *end;
    double number;

    if (take(parser, '('))
        return close_bracket(parser, parse_choice(parser));
    if (take(parser, '#'))
        return take_name(parser, NODE_LITERAL);
    if (take_word(parser, "NaN"))
        return add(parser, (struct node){.kind = NODE_NUMBER, .number = NAN});
    for (size_t i = 0; i < ARRAY_SIZE(functions); i++)
        if (take_word(parser, functions[i].name))
            return parse_call(parser, functions[i].kind);
    /* A name may begin with a digit, and the longer reading wins. */
    number = formula_read_number(parser->at, &end);
    if ((!isdigit((unsigned char)*parser->at) && *parser->at != '.') ||
        end < parser->at + name_length(parser->at))
        return take_name(parser, NODE_NAME);
    parser->at = end;
    return add(parser, (struct node){.kind = NODE_NUMBER, .number = number});
}

static struct node *parse_signed(struct parser *parser)
{
    bool is_negative = false;
    struct node *term;

    while (take(parser, '-'))
        is_negative = !is_negative;
    term = parse_term(parser);
    return term && is_negative ? add(parser, (struct node){.kind = NODE_NEGATE, .operands = {term}})
                               : term;
}

static struct node *parse_level(struct parser *parser, size_t level)
{
    struct node *left, *right;

    if (level == ARRAY_SIZE(operator_levels))
        return parse_signed(parser);
    left = parse_level(parser, level + 1);
    while (left && peek(parser) && strchr(operator_levels[level], *parser->at)) {
        char sign = *parser->at++;

        if (!(right = parse_level(parser, level + 1)))
            return NULL;
        left = add(parser, (struct node){NODE_OPERATOR, sign, .operands = {left, right}});
    }
    return left;
}

/* A if CONDITION else B */
static struct node *parse_choice(struct parser *parser)
{
    struct node *value, *condition, *other;

    if (++parser->nesting > MAX_NESTING) {
        tally_fail(TALLY_ERROR_LIMIT, "its formula is nested more than %u deep", MAX_NESTING);
        return NULL;
    }
    value = parse_level(parser, 0);
    if (value && take_word(parser, "if")) {
        if (!(condition = parse_level(parser, 0)))
            return NULL;
        if (!take_word(parser, "else"))
            return expected(parser, "an 'else'");
        if (!(other = parse_choice(parser)))
            return NULL;
        value = add(parser, (struct node){.kind = NODE_IF, .operands = {condition, value, other}});
    }
    parser->nesting--;
    return value;
}
// NOLINTEND(misc-no-recursion)

struct formula *formula_parse(const char *text)
{
    size_t length = strlen(text);
    struct formula *formula;
    struct parser parser;

    if (length > FORMULA_MAX_LENGTH) {
        tally_fail(TALLY_ERROR_LIMIT, "its formula has more than %u characters",
                   FORMULA_MAX_LENGTH);
        return NULL;
    }
    formula = error_calloc(sizeof(*formula) + length * (sizeof(struct node) + 2));
    if (!formula)
        return NULL;
    parser = (struct parser){text, text, formula->nodes, (char *)(formula->nodes + length), 0};
    formula->root = parse_choice(&parser);
    if (formula->root && (!peek(&parser) || expected(&parser, "an operator")))
        return formula;
    free(formula);
    return NULL;
}
