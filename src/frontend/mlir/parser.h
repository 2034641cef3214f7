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
    mlir_span text;
    const void *decoded[2]; /* As bytes and as booleans, once a literal has needed that. */
} mlir_resource;

typedef struct {
    const char *name, *at;
    fus_literal *literal;
    uint32_t function; /* That it is in, or FUS_ABSENT. */
} mlir_wanted_resource;

typedef struct {
    mlir_scanner *in;
    fus_arena *arena;
    fus_arena *weights; /* The program's, for literals. */
    mlir_module module;
    mlir_function *function; /* That is being read; NULL between functions. */
    int op_count;

    FUS_LIST(mlir_binding) scope;
    FUS_LIST(const mlir_attribute *) aliases;
    FUS_LIST(mlir_resource) resources;
    FUS_LIST(mlir_wanted_resource) wanted_resources;
    fus_table scope_by_name, aliases_by_name, resources_by_name;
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
/* The same for dense_resource<...>, but it has no data before mlir_read_resources. */
const fus_literal *mlir_want_resource(mlir_parser *parser, const char *at, const mlir_type *type);
/* "{-# ... #-}" */
void mlir_parse_notes(mlir_parser *parser);
/* Once the whole file is parsed. */
void mlir_read_resources(mlir_parser *parser);

/* affine.c */

mlir_map mlir_parse_map(mlir_parser *parser);
/* "[%i + 1, symbol(%n)]". The values become operands, and the variables of the map. */
mlir_map mlir_parse_subscripts(mlir_parser *parser, mlir_op *op);

/* control_syntax.c. As mlir_parse_syntax, for the operators of scf that have regions. */

mlir_types mlir_parse_for(mlir_parser *parser, mlir_op *op);
mlir_types mlir_parse_if(mlir_parser *parser, mlir_op *op);
mlir_types mlir_parse_while(mlir_parser *parser, mlir_op *op);
mlir_types mlir_parse_forall(mlir_parser *parser, mlir_op *op);

/* syntax.c */

/* Reads what follows an operator's name by its definition, and returns the types of its results. */
mlir_types mlir_parse_syntax(mlir_parser *parser, mlir_op *op);
/* Integers and values up to `closer`. The values become operands, and the list an attribute. */
void mlir_parse_mixed_list(mlir_parser *parser, mlir_op *op, const char *name, const char *closer);

/* parser.c */

mlir_value *mlir_new_value(mlir_parser *parser, const char *name, mlir_type type);
mlir_value *mlir_parse_operand(mlir_parser *parser);
/* Fails at `at` unless the operands from `first` on have exactly these types. */
void mlir_check_types(mlir_parser *parser, const char *at, const mlir_op *op, uint32_t first,
                      mlir_types types);
/* "(operand types) -> result types". Returns the latter. */
mlir_types mlir_parse_signature(mlir_parser *parser, const mlir_op *op);
/* "{ ... }", with the arguments in parentheses before it or after a label within it. */
mlir_region *mlir_parse_region(mlir_parser *parser);
/* The same, where the operator's own syntax has declared the arguments. */
mlir_region *mlir_parse_region_of(mlir_parser *parser, mlir_values arguments);
/* Whether the brace here opens attributes, and not a region. */
bool mlir_sees_dictionary(mlir_parser *parser);
/* The definition of the operator named at `at`. If there is none, notes a lack or fails. */
const mlir_definition *mlir_look_up(mlir_parser *parser, const char *name, const char *at);
