/* Modules, functions, regions, and the generic form of an operator. */
#include "frontend/mlir/parser.h"

#include "base/integer.h"
#include "frontend/mlir/dialect.h"
#include "program/operator.h"

#include <inttypes.h>
#include <string.h>

static void note_lack(mlir_parser *parser, const char *text, const char *at)
{
    if (parser->function)
        FUS_PUSH(parser->arena, parser->function->lacks, (mlir_lack){text, at});
    else
        mlir_fail_at(parser->in, at, FUS_UNSUPPORTED, "Fusile does not support %s", text);
}

static void skip_location(mlir_scanner *in)
{
    if (mlir_accept(in, "loc"))
        mlir_skip_brackets(in);
}

/* Values */

mlir_value *mlir_new_value(mlir_parser *parser, const char *name, mlir_type type)
{
    return MLIR_KEEP(parser->arena, mlir_value,
                     {name, type, .index = parser->module.value_count++});
}

/* A region's names go out of scope by being cut from the list; the table may still point there. */
static const mlir_binding *find_binding(const mlir_parser *parser, fus_hash key)
{
    uint32_t index = fus_table_get(&parser->scope_by_name, key);
    if (index >= parser->scope.count || !fus_hash_equal(parser->scope.items[index].key, key))
        return NULL;
    return &parser->scope.items[index];
}

static void bind(mlir_parser *parser, const char *name, const char *at, mlir_value *const *values,
                 uint32_t count)
{
    fus_hash key = fus_hash_text(name);
    if (find_binding(parser, key))
        mlir_fail_at(parser->in, at, FUS_INVALID, "%s is already defined", name);
    fus_table_set(parser->arena, &parser->scope_by_name, key, parser->scope.count);
    FUS_PUSH(parser->arena, parser->scope, (mlir_binding){key, values, count});
}

mlir_value *mlir_parse_operand(mlir_parser *parser)
{
    mlir_scanner *in = parser->in;
    const char *at = in->at;
    const char *name = mlir_name(in, '%', "a value");
    bool is_numbered = in->at == in->previous_end && mlir_accept(in, "#");
    int64_t number = is_numbered ? mlir_natural(in, "a result's number") : 0;
    const mlir_binding *binding = find_binding(parser, fus_hash_text(name));
    if (binding && number < binding->count) {
        binding->values[number]->use_count++;
        return binding->values[number];
    }
    mlir_fail_at(in, at, FUS_INVALID, "%s is not defined", mlir_text_since(in, at));
    return mlir_new_value(parser, name, (mlir_type){FUS_F32});
}

void mlir_check_types(mlir_parser *parser, const char *at, const mlir_op *op, uint32_t first,
                      mlir_types types)
{
    if (first + types.count != op->operands.count)
        mlir_fail_at(parser->in, at, FUS_INVALID,
                     "found %" PRIu32 " types, expected %" PRIu32 ", one for each value",
                     types.count, op->operands.count - first);
    for (uint32_t i = 0; i < types.count && !mlir_failed(parser->in); i++) {
        const mlir_value *value = op->operands.items[first + i];
        if (!mlir_same_type(&types.items[i], &value->type))
            mlir_fail_at(parser->in, at, FUS_INVALID, "found %s, expected %s, the type of %s",
                         mlir_type_text(parser->arena, &types.items[i]),
                         mlir_type_text(parser->arena, &value->type), value->name);
    }
}

mlir_types mlir_parse_signature(mlir_parser *parser, const mlir_op *op)
{
    const char *at = parser->in->at;
    mlir_check_types(parser, at, op, 0, mlir_parse_types(parser));
    mlir_expect(parser->in, "->");
    return mlir_parse_result_types(parser);
}

/* Regions */

/* The attributes of the arguments are added to `attributes`, a list for each. */
static void parse_arguments(mlir_parser *parser, mlir_region *region, mlir_entries *attributes)
{
    mlir_scanner *in = parser->in;
    mlir_expect(in, "(");
    while (mlir_has_item(in, region->arguments.count, ")")) {
        const char *at = in->at;
        bool is_named = mlir_sees(in, "%"); /* Those of a declaration are not. */
        const char *name = is_named ? mlir_name(in, '%', "an argument") : "";
        if (is_named)
            mlir_expect(in, ":");
        mlir_value *value = mlir_new_value(parser, name, mlir_parse_type(parser));
        if (value->type.lack)
            note_lack(parser, value->type.lack, at);
        FUS_PUSH(parser->arena, region->arguments, value);
        if (is_named)
            bind(parser, name, at, &region->arguments.items[region->arguments.count - 1], 1);
        static const mlir_attribute none = {MLIR_DICTIONARY};
        const mlir_attribute *own = mlir_sees(in, "{") ? mlir_parse_attribute(parser) : &none;
        if (attributes)
            FUS_PUSH(parser->arena, *attributes, (mlir_entry){.value = own});
        skip_location(in);
    }
}

/* An unknown syntax cannot be followed, so this goes to the end of the region. On the way it notes
 * the other operators that are lacking: dotted words that follow "%name =" or start a line. */
static void skip_region(mlir_parser *parser)
{
    mlir_scanner *in = parser->in;
    bool follows_value = false, follows_results = false;
    for (int64_t open = 0; *in->at && (open > 0 || !mlir_sees(in, "}"));) {
        const char *at = in->at;
        bool starts_op = follows_results || memchr(in->previous_end, '\n', at - in->previous_end);
        follows_results = follows_value && *at == '=';
        follows_value = *at == '%' || (follows_value && (*at == ':' || mlir_sees_digit(in)));
        open += (*at == '{') - (*at == '}');
        if (*at == '%') {
            mlir_name(in, '%', "a value");
        } else if (starts_op && (mlir_sees_word(in) || *at == '"')) {
            const char *name = mlir_word_or_string(in, "an operator");
            bool is_attribute = mlir_sees(in, "=") || mlir_sees(in, ",");
            if (!is_attribute && !mlir_find_definition(name) && mlir_may_exist(name))
                mlir_look_up(parser, name, at);
        } else {
            mlir_skip_one(in);
        }
    }
}

static const mlir_op *parse_op(mlir_parser *parser);

static void parse_block(mlir_parser *parser, mlir_region *region)
{
    mlir_scanner *in = parser->in;
    mlir_expect(in, "{");
    if (!mlir_enter(in))
        return;
    if (mlir_sees(in, "^")) {
        mlir_name(in, '^', "a label");
        if (mlir_sees(in, "("))
            parse_arguments(parser, region, NULL);
        mlir_expect(in, ":");
    }
    while (*in->at && !mlir_sees(in, "}")) {
        if (mlir_sees(in, "^"))
            note_lack(parser, "regions of several blocks", in->at);
        const mlir_op *op = mlir_sees(in, "^") ? NULL : parse_op(parser);
        if (op)
            FUS_PUSH(parser->arena, region->ops, op);
        else
            skip_region(parser);
    }
    mlir_expect(in, "}");
    mlir_leave(in);
}

mlir_region *mlir_parse_region(mlir_parser *parser)
{
    return mlir_parse_region_of(parser, (mlir_values){0});
}

mlir_region *mlir_parse_region_of(mlir_parser *parser, mlir_values arguments)
{
    mlir_region *region = MLIR_KEEP(parser->arena, mlir_region, {arguments});
    uint32_t outer_names = parser->scope.count;
    for (uint32_t i = 0; i < arguments.count; i++)
        bind(parser, arguments.items[i]->name, parser->in->at, &arguments.items[i], 1);
    if (mlir_sees(parser->in, "("))
        parse_arguments(parser, region, NULL);
    parse_block(parser, region);
    parser->scope.count = outer_names;
    return region;
}

bool mlir_sees_dictionary(mlir_parser *parser)
{
    mlir_scanner ahead = *parser->in;
    if (!mlir_accept(&ahead, "{"))
        return false;
    if (mlir_sees_word(&ahead) || mlir_sees(&ahead, "\""))
        mlir_skip_one(&ahead);
    if (mlir_failed(&ahead))
        *parser->in = ahead;
    return mlir_sees(&ahead, "=") || mlir_sees(&ahead, ",") || mlir_sees(&ahead, "}");
}

/* Operators */

static void parse_function(mlir_parser *parser, mlir_op *op)
{
    mlir_scanner *in = parser->in;
    if (!mlir_accept(in, "private") && !mlir_accept(in, "public"))
        mlir_accept(in, "nested");
    if (!mlir_sees(in, "@"))
        mlir_expected(in, "the function's @name");
    mlir_add_attribute(parser, op, "sym_name", *mlir_parse_attribute(parser));

    mlir_region *body = FUS_NEW(parser->arena, mlir_region, 1);
    mlir_attribute of_arguments = {MLIR_ARRAY};
    mlir_attribute signature = {MLIR_SIGNATURE};
    uint32_t outer_names = parser->scope.count;
    parse_arguments(parser, body, &of_arguments.entries);
    if (mlir_accept(in, "->"))
        signature.results = mlir_parse_result_types(parser);
    mlir_add_attribute(parser, op, "arg_attrs", of_arguments);
    mlir_add_attribute(parser, op, "function_type", signature);
    if (mlir_accept(in, "attributes"))
        mlir_parse_dictionary(parser, &op->attributes);
    if (mlir_sees(in, "{")) {
        parse_block(parser, body);
        op->region = body;
    }
    parser->scope.count = outer_names;
}

static void parse_module(mlir_parser *parser, mlir_op *op)
{
    if (mlir_sees(parser->in, "@"))
        mlir_parse_attribute(parser);
    if (mlir_accept(parser->in, "attributes"))
        mlir_parse_dictionary(parser, &op->attributes);
    op->region = mlir_parse_region(parser);
}

/* (operands) <{attributes}> (regions) {attributes} : signature */
static mlir_types parse_generic_form(mlir_parser *parser, mlir_op *op)
{
    mlir_scanner *in = parser->in;
    mlir_expect(in, "(");
    while (mlir_has_item(in, op->operands.count, ")"))
        FUS_PUSH(parser->arena, op->operands, mlir_parse_operand(parser));
    if (mlir_sees(in, "[")) /* The blocks that it branches to. */
        mlir_skip_brackets(in);
    if (mlir_accept(in, "<")) {
        mlir_parse_dictionary(parser, &op->attributes);
        mlir_expect(in, ">");
    }
    bool has_regions = mlir_accept(in, "(");
    for (uint32_t i = 0; has_regions && mlir_has_item(in, i, ")"); i++) {
        const mlir_region *region = mlir_parse_region(parser);
        if (i < 2 && region->ops.count > 0)
            *(i == 0 ? &op->region : &op->second_region) = region;
    }
    if (mlir_sees(in, "{"))
        mlir_parse_dictionary(parser, &op->attributes);
    mlir_expect(in, ":");
    return mlir_parse_signature(parser, op);
}

const mlir_function *mlir_find_function(const mlir_module *module, const char *name)
{
    uint32_t index = fus_table_get(&module->functions_by_name, fus_hash_text(name));
    return index == FUS_ABSENT ? NULL : &module->functions.items[index];
}

static void define_function(mlir_parser *parser, mlir_op *op, bool is_generic)
{
    mlir_function function = {.op = op};
    parser->function = &function;
    if (is_generic)
        parse_generic_form(parser, op);
    else
        parse_function(parser, op);
    parser->function = NULL;

    const mlir_attribute *name = mlir_find_entry(&op->attributes, "sym_name");
    function.name = name && name->kind == MLIR_TEXT ? name->text : "";
    mlir_module *module = &parser->module;
    if (!*function.name)
        mlir_fail_at(parser->in, op->at, FUS_INVALID, "this function has no name");
    if (mlir_find_function(module, function.name))
        mlir_fail_at(parser->in, op->at, FUS_INVALID, "@%s is already defined", function.name);
    fus_table_set(parser->arena, &module->functions_by_name, fus_hash_text(function.name),
                  module->functions.count);
    FUS_PUSH(parser->arena, module->functions, function);
}

const mlir_definition *mlir_look_up(mlir_parser *parser, const char *name, const char *at)
{
    const mlir_definition *definition = mlir_find_definition(name);
    if (!definition && mlir_may_exist(name))
        note_lack(parser, fus_format(parser->arena, "operator %s", name), at);
    else if (!definition)
        mlir_fail_at(parser->in, at, FUS_INVALID, "found '%s', expected an operator", name);
    return definition;
}

/* "%r:2" */
typedef struct {
    const char *name, *at;
    uint32_t count;
} result_name;

typedef FUS_LIST(result_name) result_names;

static result_names parse_result_names(mlir_parser *parser)
{
    mlir_scanner *in = parser->in;
    result_names names = {0};
    bool has_results = mlir_sees(in, "%");
    while (has_results && mlir_has_item(in, names.count, "=")) {
        result_name result = {.at = in->at, .count = 1};
        result.name = mlir_name(in, '%', "a result's name");
        if (mlir_accept(in, ":"))
            result.count = (uint32_t)fus_min(mlir_natural(in, "a count of results"), INT32_MAX);
        FUS_PUSH(parser->arena, names, result);
    }
    return names;
}

static void define_results(mlir_parser *parser, mlir_op *op, result_names names, mlir_types types)
{
    uint64_t named = 0;
    for (uint32_t i = 0; i < names.count; i++)
        named += names.items[i].count;
    if (names.count > 0 && named != types.count)
        mlir_fail_at(parser->in, names.items[0].at, FUS_INVALID,
                     "found names for %" PRIu64 " results, expected %" PRIu32, named, types.count);
    for (uint32_t i = 0; i < types.count; i++) {
        FUS_PUSH(parser->arena, op->results, mlir_new_value(parser, "", types.items[i]));
        op->results.items[i]->producer = op;
        if (types.items[i].lack)
            note_lack(parser, types.items[i].lack, op->at);
    }
    for (uint32_t i = 0, first = 0; i < names.count && !mlir_failed(parser->in); i++) {
        const result_name *result = &names.items[i];
        for (uint32_t k = 0; k < result->count; k++)
            op->results.items[first + k]->name = result->name;
        if (result->count > 0)
            bind(parser, result->name, result->at, &op->results.items[first], result->count);
        first += result->count;
    }
}

/* Between functions there are only functions and modules. */
static void parse_outer_op(mlir_parser *parser, mlir_op *op, bool is_generic)
{
    bool is_module = fus_word_position("module builtin.module", op->name) >= 0;
    if (strcmp(op->name, "func.func") == 0)
        define_function(parser, op, is_generic);
    else if (is_module && is_generic)
        parse_generic_form(parser, op);
    else if (is_module)
        parse_module(parser, op);
    else if (mlir_look_up(parser, op->name, op->at))
        mlir_fail_at(parser->in, op->at, FUS_INVALID, "found '%s', expected func.func or module",
                     op->name);
}

static void note_memory_use(mlir_parser *parser, mlir_op *op)
{
    if (!op->definition || !mlir_has_memref(&op->operands))
        return;
    op->spare_values = parser->module.value_count;
    parser->module.value_count += 2 * op->operands.count;
    if (op->definition->memory == MLIR_STORES && op->operands.count == 2)
        op->operands.items[0]->store_count++;
}

/* NULL if Fusile lacks the operator, and so cannot tell where it ends. */
static const mlir_op *parse_op(mlir_parser *parser)
{
    mlir_scanner *in = parser->in;
    if (++parser->op_count > MLIR_MAX_OPS)
        mlir_fail_at(in, in->at, FUS_UNSUPPORTED,
                     "the file has more than %d operators, which is the limit", MLIR_MAX_OPS);
    result_names names = parse_result_names(parser);
    mlir_op *op = FUS_NEW(parser->arena, mlir_op, 1);
    bool is_generic = mlir_sees(in, "\"");
    op->at = in->at;
    op->name = mlir_word_or_string(in, "an operator");
    if (fus_word_position("return call", op->name) >= 0)
        op->name = fus_format(parser->arena, "func.%s", op->name);

    mlir_types types = {0};
    if (!parser->function) {
        parse_outer_op(parser, op, is_generic);
    } else {
        op->definition = mlir_look_up(parser, op->name, op->at);
        if (!op->definition && !is_generic)
            return NULL;
        types = is_generic ? parse_generic_form(parser, op) : mlir_parse_syntax(parser, op);
        if (strcmp(op->name, "func.call") == 0)
            FUS_PUSH(parser->arena, parser->function->calls, op);
        note_memory_use(parser, op);
    }
    skip_location(in);
    define_results(parser, op, names, types);
    return op;
}

mlir_module mlir_parse(mlir_scanner *in, fus_arena *weights)
{
    mlir_parser parser = {in, in->arena, weights};
    while (*in->at) {
        if (mlir_sees(in, "#") || mlir_sees(in, "!"))
            mlir_parse_alias(&parser);
        else if (mlir_sees(in, "{-#"))
            mlir_parse_notes(&parser);
        else
            parse_op(&parser);
    }
    mlir_read_resources(&parser);
    return parser.module;
}
