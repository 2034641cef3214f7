/* The syntax of scf's operators. They declare the arguments of their regions among their own
 * words, which the notation of syntax.c cannot say:
 *
 *     %sum = scf.for %i = %first to %end step %one iter_args(%partial = %zero) -> (f32) { ... }
 */
#include "frontend/mlir/dialect.h"
#include "frontend/mlir/parser.h"

static const mlir_type index_type = {FUS_I64, .is_index = true};

static mlir_value *parse_operand_of(mlir_parser *parser, mlir_op *op)
{
    mlir_value *operand = mlir_parse_operand(parser);
    FUS_PUSH(parser->arena, op->operands, operand);
    return operand;
}

/* "(%argument = %operand, ...)" */
static void parse_assignments(mlir_parser *parser, mlir_op *op, mlir_values *arguments)
{
    mlir_scanner *in = parser->in;
    mlir_expect(in, "(");
    for (uint32_t i = 0; mlir_has_item(in, i, ")"); i++) {
        const char *name = mlir_name(in, '%', "an argument");
        mlir_expect(in, "=");
        const mlir_type type = parse_operand_of(parser, op)->type;
        FUS_PUSH(parser->arena, *arguments, mlir_new_value(parser, name, type));
    }
}

static mlir_types parse_results(mlir_parser *parser)
{
    return mlir_accept(parser->in, "->") ? mlir_parse_result_types(parser) : (mlir_types){0};
}

/* A region that yields nothing need not say so. */
static const mlir_region *parse_body(mlir_parser *parser, mlir_values arguments,
                                     const char *terminator)
{
    mlir_region *region = mlir_parse_region_of(parser, arguments);
    const mlir_op *last = region->ops.count > 0 ? region->ops.items[region->ops.count - 1] : NULL;
    if (!last || !last->definition || last->definition->convert) {
        const mlir_op yield = {terminator, parser->in->previous_end - 1,
                               mlir_find_definition(terminator)};
        FUS_PUSH(parser->arena, region->ops, MLIR_KEEP(parser->arena, mlir_op, yield));
    }
    return region;
}

static void parse_attributes(mlir_parser *parser, mlir_op *op)
{
    if (mlir_sees(parser->in, "{"))
        mlir_parse_dictionary(parser, &op->attributes);
}

mlir_types mlir_parse_for(mlir_parser *parser, mlir_op *op)
{
    mlir_scanner *in = parser->in;
    if (mlir_accept(in, "unsigned"))
        mlir_add_attribute(parser, op, "unsignedCmp", (mlir_attribute){MLIR_OPAQUE});
    mlir_values arguments = {0};
    FUS_PUSH(parser->arena, arguments,
             mlir_new_value(parser, mlir_name(in, '%', "the loop's variable"), index_type));
    static const char *const words[] = {"=", "to", "step"};
    for (int i = 0; i < FUS_COUNT(words); i++) {
        mlir_expect(in, words[i]);
        parse_operand_of(parser, op);
    }
    if (mlir_accept(in, "iter_args"))
        parse_assignments(parser, op, &arguments);
    const mlir_types results = parse_results(parser);
    if (mlir_accept(in, ":"))
        arguments.items[0]->type = mlir_parse_type(parser);
    op->region = parse_body(parser, arguments, "scf.yield");
    parse_attributes(parser, op);
    return results;
}

mlir_types mlir_parse_if(mlir_parser *parser, mlir_op *op)
{
    parse_operand_of(parser, op);
    const mlir_types results = parse_results(parser);
    op->region = parse_body(parser, (mlir_values){0}, "scf.yield");
    if (mlir_accept(parser->in, "else"))
        op->second_region = parse_body(parser, (mlir_values){0}, "scf.yield");
    parse_attributes(parser, op);
    return results;
}

mlir_types mlir_parse_while(mlir_parser *parser, mlir_op *op)
{
    mlir_scanner *in = parser->in;
    mlir_values arguments = {0};
    if (mlir_sees(in, "("))
        parse_assignments(parser, op, &arguments);
    mlir_expect(in, ":");
    const mlir_types results = mlir_parse_signature(parser, op);
    op->region = mlir_parse_region_of(parser, arguments);
    mlir_expect(in, "do");
    op->second_region = mlir_parse_region(parser);
    if (mlir_accept(in, "attributes"))
        mlir_parse_dictionary(parser, &op->attributes);
    return results;
}

static void parse_bounds(mlir_parser *parser, mlir_op *op, const char *word, const char *name)
{
    mlir_expect(parser->in, word);
    mlir_expect(parser->in, "(");
    mlir_parse_mixed_list(parser, op, name, ")");
}

/* "(%i, %j) in (4, %n)", or "(%i) = (0) to (%n) step (2)". */
mlir_types mlir_parse_forall(mlir_parser *parser, mlir_op *op)
{
    mlir_scanner *in = parser->in;
    mlir_values arguments = {0};
    mlir_expect(in, "(");
    while (mlir_has_item(in, arguments.count, ")"))
        FUS_PUSH(parser->arena, arguments,
                 mlir_new_value(parser, mlir_name(in, '%', "a loop's variable"), index_type));
    if (mlir_sees(in, "in")) {
        parse_bounds(parser, op, "in", "staticUpperBound");
    } else {
        parse_bounds(parser, op, "=", "staticLowerBound");
        parse_bounds(parser, op, "to", "staticUpperBound");
        parse_bounds(parser, op, "step", "staticStep");
    }
    if (mlir_accept(in, "shared_outs"))
        parse_assignments(parser, op, &arguments);
    const mlir_types results = parse_results(parser);
    op->region = parse_body(parser, arguments, "scf.forall.in_parallel");
    parse_attributes(parser, op);
    return results;
}
