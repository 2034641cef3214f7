/* The parser. It checks syntax, that values are defined before they are used, and that each type
 * written beside a value is that value's. Failures are kept in the scanner, and a function that
 * has failed returns something harmless, never NULL. */
#pragma once

#include "frontend/mlir/scanner.h"
#include "frontend/mlir/tree.h"

/* The values under one name: %r, or %r#0, %r#1, ... */
typedef struct {
    fus_hash key;
    mlir_value *const *values;
    uint32_t count;
} mlir_binding;

typedef struct {
    mlir_scanner *in;
    fus_arena *arena;
    fus_arena *weights; /* The program's, for literals. */
    mlir_module module;
    mlir_function *function; /* That is being read; NULL between functions. */
    int op_count;

    FUS_LIST(mlir_binding) scope;
    FUS_LIST(const mlir_attribute *) aliases;
    fus_table scope_by_name, aliases_by_name;
} mlir_parser;

mlir_module mlir_parse(mlir_scanner *in, fus_arena *weights);

/* type.c */

mlir_type mlir_parse_type(mlir_parser *parser);
/* "a, b", or "(a, b)", which may be empty. */
mlir_types mlir_parse_types(mlir_parser *parser);
/* As above, but without parentheses there is one type. */
mlir_types mlir_parse_result_types(mlir_parser *parser);

/* attribute.c */

const mlir_attribute *mlir_parse_attribute(mlir_parser *parser);
/* The same, but a colon after a number belongs to the operator. */
const mlir_attribute *mlir_parse_untyped_attribute(mlir_parser *parser);
void mlir_parse_dictionary(mlir_parser *parser, mlir_entries *entries);
/* "#name = attribute" or "!name = type". */
void mlir_parse_alias(mlir_parser *parser);
/* NULL if there is none. */
const mlir_attribute *mlir_find_alias(const mlir_parser *parser, const char *name);
void mlir_add_attribute(mlir_parser *parser, mlir_op *op, const char *name, mlir_attribute value);

/* literal.c */

/* Reads the number, or the contents of dense<...>, at `at` as `type`, then returns to where the
 * scanner was. NULL if it fails or Fusile lacks the type. */
const fus_literal *mlir_parse_literal(mlir_parser *parser, const char *at, const mlir_type *type);

/* affine.c */

mlir_map mlir_parse_map(mlir_parser *parser);

/* syntax.c */

/* Reads what follows an operator's name by its definition, and returns the types of its results. */
mlir_types mlir_parse_syntax(mlir_parser *parser, mlir_op *op);

/* parser.c */

mlir_value *mlir_new_value(mlir_parser *parser, const char *name, mlir_type type);
mlir_value *mlir_parse_operand(mlir_parser *parser);
/* Fails at `at` unless the operands from `first` on have exactly these types. */
void mlir_check_types(mlir_parser *parser, const char *at, const mlir_op *op, uint32_t first,
                      mlir_types types);
/* "(operand types) -> result types". Returns the latter. */
mlir_types mlir_parse_signature(mlir_parser *parser, const mlir_op *op);
/* "{ ... }", with the arguments in parentheses before it or after a label within it. */
const mlir_region *mlir_parse_region(mlir_parser *parser);
/* Whether the brace here opens attributes, and not a region. */
bool mlir_sees_dictionary(mlir_parser *parser);
/* The definition of the operator named at `at`. If there is none, notes a lack or fails. */
const mlir_definition *mlir_look_up(mlir_parser *parser, const char *name, const char *at);
