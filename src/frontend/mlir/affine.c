/* Affine maps: (d0, d1)[s0] -> (d0 * 2 + d1, s0 mod 3). */
#include "frontend/mlir/parser.h"

#include <string.h>

/* Bounds the depth of an expression, and the search for a variable. */
enum { MOST_TERMS = 1000 };

typedef struct {
    mlir_scanner *in;
    FUS_LIST(const char *) variables;
    int terms;
    mlir_parser *parser;
    mlir_op *user; /* Of subscripts, whose variables are its operands from `first` on. */
    uint32_t first;
} map_parser;

static const mlir_affine *make(map_parser *parser, mlir_affine expression)
{
    if (++parser->terms > MOST_TERMS)
        mlir_fail_at(parser->in, parser->in->at, FUS_UNSUPPORTED,
                     "this map has more than %d terms, which is the limit", MOST_TERMS);
    return MLIR_KEEP(parser->in->arena, mlir_affine, expression);
}

static const mlir_affine *negated(map_parser *parser, const mlir_affine *x)
{
    const mlir_affine *minus_one = make(parser, (mlir_affine){MLIR_CONSTANT, .value = -1});
    return make(parser, (mlir_affine){MLIR_PRODUCT, .left = x, .right = minus_one});
}

static const mlir_affine *parse_value(map_parser *parser)
{
    const bool is_symbol = mlir_accept(parser->in, "symbol");
    if (is_symbol)
        mlir_expect(parser->in, "(");
    mlir_values *operands = &parser->user->operands;
    FUS_PUSH(parser->in->arena, *operands, mlir_parse_operand(parser->parser));
    if (is_symbol)
        mlir_expect(parser->in, ")");
    return make(parser, (mlir_affine){MLIR_VARIABLE, operands->count - 1 - parser->first});
}

static const mlir_affine *parse_variable(map_parser *parser)
{
    if (parser->user)
        return parse_value(parser);
    const char *at = parser->in->at;
    const char *name = mlir_word(parser->in, "a dimension, a symbol or a number");
    for (uint32_t i = 0; i < parser->variables.count; i++)
        if (strcmp(parser->variables.items[i], name) == 0)
            return make(parser, (mlir_affine){MLIR_VARIABLE, .value = i});
    mlir_fail_at(parser->in, at, FUS_INVALID, "found '%s', expected one of the map's variables",
                 name);
    return make(parser, (mlir_affine){MLIR_CONSTANT});
}

static const mlir_affine *parse_sum(map_parser *parser);

static const mlir_affine *parse_factor(map_parser *parser)
{
    mlir_scanner *in = parser->in;
    if (mlir_sees_digit(in))
        return make(parser, (mlir_affine){MLIR_CONSTANT, .value = mlir_natural(in, "a number")});
    if (!(mlir_sees(in, "-") || mlir_sees(in, "(")) || !mlir_enter(in))
        return parse_variable(parser);
    const mlir_affine *factor;
    if (mlir_accept(in, "-")) {
        factor = negated(parser, parse_factor(parser));
    } else {
        mlir_expect(in, "(");
        factor = parse_sum(parser);
        mlir_expect(in, ")");
    }
    mlir_leave(in);
    return factor;
}

static const mlir_affine *parse_product(map_parser *parser)
{
    for (const mlir_affine *left = parse_factor(parser);;) {
        mlir_affine product = {.left = left};
        if (mlir_accept(parser->in, "*"))
            product.kind = MLIR_PRODUCT;
        else if (mlir_accept(parser->in, "mod"))
            product.kind = MLIR_MOD;
        else if (mlir_accept(parser->in, "floordiv"))
            product.kind = MLIR_FLOORDIV;
        else if (mlir_accept(parser->in, "ceildiv"))
            product.kind = MLIR_CEILDIV;
        else
            return left;
        product.right = parse_factor(parser);
        left = make(parser, product);
    }
}

static const mlir_affine *parse_sum(map_parser *parser)
{
    for (const mlir_affine *left = parse_product(parser);;) {
        bool subtracts = mlir_accept(parser->in, "-");
        if (!subtracts && !mlir_accept(parser->in, "+"))
            return left;
        const mlir_affine *right = parse_product(parser);
        right = subtracts ? negated(parser, right) : right;
        left = make(parser, (mlir_affine){MLIR_SUM, .left = left, .right = right});
    }
}

static void parse_variables(map_parser *parser, const char *closer)
{
    for (uint32_t i = 0; mlir_has_item(parser->in, i, closer); i++) {
        FUS_PUSH(parser->in->arena, parser->variables, mlir_word(parser->in, "a variable's name"));
        parser->terms++;
    }
}

mlir_map mlir_parse_map(mlir_parser *parser)
{
    mlir_scanner *in = parser->in;
    map_parser state = {.in = in};
    mlir_expect(in, "<");
    mlir_expect(in, "(");
    parse_variables(&state, ")");
    if (mlir_accept(in, "["))
        parse_variables(&state, "]");
    mlir_expect(in, "->");
    mlir_expect(in, "(");
    mlir_map map = {.variable_count = state.variables.count};
    while (mlir_has_item(in, map.results.count, ")"))
        FUS_PUSH(parser->arena, map.results, parse_sum(&state));
    mlir_expect(in, ">");
    return map;
}

mlir_map mlir_parse_subscripts(mlir_parser *parser, mlir_op *op)
{
    map_parser state = {parser->in, .parser = parser, .user = op, .first = op->operands.count};
    mlir_map map = {0};
    mlir_expect(parser->in, "[");
    while (mlir_has_item(parser->in, map.results.count, "]"))
        FUS_PUSH(parser->arena, map.results, parse_sum(&state));
    map.variable_count = op->operands.count - state.first;
    return map;
}
