#include "frontend/mlir/parser.h"
#include "program/operator.h"

#include <string.h>

void mlir_add_attribute(mlir_parser *parser, mlir_op *op, const char *name, mlir_attribute value)
{
    if (mlir_find_entry(&op->attributes, name))
        mlir_fail_at(parser->in, op->at, FUS_INVALID, "attribute \"%s\" is given twice", name);
    FUS_PUSH(parser->arena, op->attributes,
             (mlir_entry){name, MLIR_KEEP(parser->arena, mlir_attribute, value), op->at, op->at});
}

const mlir_attribute *mlir_find_entry(const mlir_entries *entries, const char *name)
{
    for (uint32_t i = 0; i < entries->count; i++)
        if (strcmp(entries->items[i].name, name) == 0)
            return entries->items[i].value;
    return NULL;
}

const mlir_attribute *mlir_find_alias(const mlir_parser *parser, const char *name)
{
    uint32_t index = fus_table_get(&parser->aliases_by_name, fus_hash_text(name));
    return index == FUS_ABSENT ? NULL : parser->aliases.items[index];
}

static mlir_attribute parse_number(mlir_parser *parser, bool takes_type)
{
    mlir_scanner *in = parser->in;
    const char *at = in->at;
    mlir_attribute attribute = {MLIR_INTEGER, .integer = mlir_sees(in, "true")};
    mlir_type type = {FUS_BOOL};
    if (!mlir_accept(in, "true") && !mlir_accept(in, "false")) {
        mlir_number number = mlir_read_number(in);
        attribute.integer = (int64_t)(number.is_negative ? -number.magnitude : number.magnitude);
        type.dtype = number.form == MLIR_REAL ? FUS_F64 : FUS_I64;
    }
    if (takes_type && mlir_accept(in, ":"))
        type = mlir_parse_type(parser);
    if (type.is_tensor || type.is_memref)
        mlir_fail_at(in, at, FUS_INVALID, "found a number, expected dense<...> for a tensor");
    attribute.kind = fus_is(type.dtype, FUS_FLOAT) ? MLIR_OPAQUE : MLIR_INTEGER;
    if (takes_type) {
        attribute.type = MLIR_KEEP(parser->arena, mlir_type, type);
        attribute.literal = mlir_parse_literal(parser, at, &type);
    }
    return attribute;
}

/* The type comes last, so the elements are stepped over, and read once it is known. */
static mlir_attribute parse_dense(mlir_parser *parser, const char *form)
{
    mlir_scanner *in = parser->in;
    const char *contents = in->at + 1;
    if (!mlir_sees(in, "<"))
        mlir_expected(in, "'<'");
    mlir_skip_brackets(in);
    mlir_expect(in, ":");
    const char *at = in->at;
    mlir_type type = mlir_parse_type(parser);
    if (strcmp(form, "sparse") == 0)
        type.lack = "sparse literals";
    else if (!type.lack && (!type.is_tensor || mlir_is_dynamic(&type)))
        mlir_fail_at(in, at, FUS_INVALID, "found %s, expected a tensor with a static shape",
                     mlir_type_text(parser->arena, &type));
    mlir_attribute dense = {MLIR_OPAQUE, .type = MLIR_KEEP(parser->arena, mlir_type, type)};
    if (strcmp(form, "dense_resource") == 0)
        dense.literal = mlir_want_resource(parser, contents, &type);
    else if (type.is_vector && strcmp(form, "dense") == 0)
        dense.literal = mlir_parse_literal(parser, contents,
                                           &(mlir_type){type.dtype, type.shape, .is_tensor = true});
    else
        dense.literal = mlir_parse_literal(parser, contents, &type);
    return dense;
}

static mlir_attribute parse_items(mlir_parser *parser, const char *closer,
                                  const mlir_attribute *(*parse_item)(mlir_parser *))
{
    mlir_attribute array = {MLIR_ARRAY};
    while (mlir_has_item(parser->in, array.entries.count, closer))
        FUS_PUSH(parser->arena, array.entries, (mlir_entry){.value = parse_item(parser)});
    return array;
}

/* array<i64: 1, 2> */
static mlir_attribute parse_number_array(mlir_parser *parser)
{
    mlir_expect(parser->in, "<");
    mlir_parse_type(parser);
    mlir_accept(parser->in, ":");
    return parse_items(parser, ">", mlir_parse_untyped_attribute);
}

/* <word>, or anything else in angle brackets, which is opaque. */
static mlir_attribute parse_enumerator(mlir_parser *parser, const char *tag)
{
    mlir_scanner *in = parser->in;
    const char *start = in->at;
    mlir_expect(in, "<");
    const char *word = mlir_sees_word(in) ? mlir_word(in, "a word") : NULL;
    if (word && mlir_accept(in, ">"))
        return (mlir_attribute){MLIR_TEXT, .text = word, .tag = tag};
    mlir_move(in, start);
    mlir_skip_brackets(in);
    return (mlir_attribute){MLIR_OPAQUE, .tag = tag};
}

static mlir_attribute parse_dialect_attribute(mlir_parser *parser)
{
    mlir_scanner *in = parser->in;
    const char *at = in->at;
    const char *name = mlir_name(in, '#', "an attribute");
    if (mlir_sees(in, "<"))
        return parse_enumerator(parser, name + 1);
    const mlir_attribute *alias = mlir_find_alias(parser, name);
    if (!alias && !strchr(name, '.'))
        mlir_fail_at(in, at, FUS_INVALID, "alias %s is not defined", name);
    return alias ? *alias : (mlir_attribute){MLIR_OPAQUE};
}

/* @name, or the last of @outer::@name. */
static mlir_attribute parse_symbol(mlir_scanner *in)
{
    const char *name;
    do {
        mlir_expect(in, "@");
        name = mlir_word_or_string(in, "a symbol's name");
    } while (mlir_accept(in, "::"));
    return (mlir_attribute){MLIR_TEXT, .text = name};
}

static mlir_attribute parse_function_type(mlir_parser *parser)
{
    mlir_parse_result_types(parser);
    mlir_expect(parser->in, "->");
    return (mlir_attribute){MLIR_SIGNATURE, .results = mlir_parse_result_types(parser)};
}

static mlir_attribute parse_keyword(mlir_parser *parser)
{
    mlir_scanner *in = parser->in;
    const char *word = mlir_word(in, "an attribute");
    if (fus_word_position("dense dense_resource sparse", word) >= 0)
        return parse_dense(parser, word);
    if (strcmp(word, "array") == 0)
        return parse_number_array(parser);
    if (strcmp(word, "affine_map") == 0)
        return (mlir_attribute){MLIR_MAP, .map = mlir_parse_map(parser)};
    if (!mlir_sees(in, "<") && strcmp(word, "loc") != 0)
        return (mlir_attribute){MLIR_TEXT, .text = word};
    mlir_skip_brackets(in);
    return (mlir_attribute){MLIR_OPAQUE};
}

static mlir_attribute parse_value(mlir_parser *parser, bool takes_type)
{
    mlir_scanner *in = parser->in;
    mlir_attribute attribute = {MLIR_OPAQUE};
    if (mlir_sees_digit(in) || mlir_sees(in, "-") || mlir_sees(in, "true") ||
        mlir_sees(in, "false"))
        return parse_number(parser, takes_type);
    switch (*in->at) {
    case '"':
        attribute = (mlir_attribute){MLIR_TEXT, .text = mlir_string(in)};
        if (takes_type && mlir_accept(in, ":"))
            mlir_parse_type(parser);
        return attribute;
    case '[':
        mlir_expect(in, "[");
        return parse_items(parser, "]", mlir_parse_attribute);
    case '{':
        attribute.kind = MLIR_DICTIONARY;
        mlir_parse_dictionary(parser, &attribute.entries);
        return attribute;
    case '!':
        mlir_parse_type(parser);
        return attribute;
    case '(':
        return parse_function_type(parser);
    case '<':
        return parse_enumerator(parser, NULL);
    case '#':
        return parse_dialect_attribute(parser);
    case '@':
        return parse_symbol(in);
    default:
        return parse_keyword(parser);
    }
}

static const mlir_attribute *parse_nested(mlir_parser *parser, bool takes_type)
{
    mlir_attribute attribute = {MLIR_OPAQUE};
    if (mlir_enter(parser->in)) {
        attribute = parse_value(parser, takes_type);
        mlir_leave(parser->in);
    }
    return MLIR_KEEP(parser->arena, mlir_attribute, attribute);
}

const mlir_attribute *mlir_parse_attribute(mlir_parser *parser)
{
    return parse_nested(parser, true);
}

const mlir_attribute *mlir_parse_untyped_attribute(mlir_parser *parser)
{
    return parse_nested(parser, false);
}

void mlir_parse_dictionary(mlir_parser *parser, mlir_entries *entries)
{
    enum { MOST_ENTRIES = 1000 };
    static const mlir_attribute unit = {MLIR_OPAQUE};
    mlir_scanner *in = parser->in;
    mlir_expect(in, "{");
    for (uint32_t i = 0; mlir_has_item(in, i, "}"); i++) {
        const char *at = in->at;
        mlir_entry entry = {mlir_word_or_string(in, "an attribute's name"), &unit, at, at};
        if (mlir_find_entry(entries, entry.name))
            mlir_fail_at(in, at, FUS_INVALID, "attribute \"%s\" is given twice", entry.name);
        if (entries->count == MOST_ENTRIES)
            mlir_fail_at(in, at, FUS_UNSUPPORTED,
                         "found more than %d attributes, which is the limit", MOST_ENTRIES);
        if (mlir_accept(in, "=")) {
            entry.at = in->at;
            entry.value = mlir_parse_attribute(parser);
            entry.end = in->previous_end;
        }
        FUS_PUSH(parser->arena, *entries, entry);
    }
}

void mlir_parse_alias(mlir_parser *parser)
{
    mlir_scanner *in = parser->in;
    const char *at = in->at;
    const char *name = mlir_name(in, *at, "an alias");
    if (mlir_find_alias(parser, name))
        mlir_fail_at(in, at, FUS_INVALID, "alias %s is already defined", name);
    mlir_expect(in, "=");
    mlir_attribute value = {MLIR_OPAQUE};
    if (*at == '#')
        value = *mlir_parse_attribute(parser);
    else
        value.type = MLIR_KEEP(parser->arena, mlir_type, mlir_parse_type(parser));
    fus_table_set(parser->arena, &parser->aliases_by_name, fus_hash_text(name),
                  parser->aliases.count);
    FUS_PUSH(parser->arena, parser->aliases, MLIR_KEEP(parser->arena, mlir_attribute, value));
}
