#include "base/integer.h"
#include "frontend/mlir/parser.h"
#include "program/operator.h"

#include <inttypes.h>
#include <string.h>

/* The first name of a dtype is the one that messages use. */
static const struct {
    const char *name;
    fus_dtype dtype;
} scalars[] = {
    {"f16", FUS_F16},           {"bf16", FUS_BF16},     {"f32", FUS_F32},  {"f64", FUS_F64},
    {"f8E4M3FN", FUS_F8E4M3FN}, {"f8E5M2", FUS_F8E5M2}, {"i1", FUS_BOOL},  {"i8", FUS_I8},
    {"i16", FUS_I16},           {"i32", FUS_I32},       {"i64", FUS_I64},  {"ui8", FUS_U8},
    {"ui16", FUS_U16},          {"ui32", FUS_U32},      {"ui64", FUS_U64}, {"si8", FUS_I8},
    {"si16", FUS_I16},          {"si32", FUS_I32},      {"si64", FUS_I64}, {"index", FUS_I64},
};

static bool is_other_scalar(const char *name)
{
    const char *width = name + (name[0] == 's' || name[0] == 'u') + 1;
    bool is_integer = width[-1] == 'i' && *width && !width[strspn(width, "0123456789")];
    bool is_float = name[0] == 'f' && name[1] && strchr("468", name[1]) && name[2] == 'E';
    return is_integer || is_float || fus_word_position("tf32 f80 f128 none", name) >= 0;
}

static mlir_type lacking(mlir_parser *parser, const char *name)
{
    return (mlir_type){FUS_F32, .lack = fus_format(parser->arena, "type %s", name)};
}

/* "<4x?xf32", which a tensor, a memref and a vector all start with. */
static mlir_type parse_shaped(mlir_parser *parser, const char *kind, const char *start)
{
    mlir_scanner *in = parser->in;
    mlir_expect(in, "<");
    fus_shape shape = {0};
    int rank = 0;
    for (; mlir_sees_digit(in) || mlir_sees(in, "?") || mlir_sees(in, "*"); rank++) {
        bool is_open = mlir_accept(in, "?") || mlir_accept(in, "*");
        int64_t size = is_open ? FUS_UNKNOWN : mlir_natural(in, "a size");
        if (rank < FUS_MAX_RANK)
            shape.dims[shape.rank++] = size;
        if (*in->at != 'x')
            mlir_expected(in, "'x'");
        mlir_move(in, in->at + 1);
    }
    const char *element = in->at;
    mlir_type type = mlir_parse_type(parser);
    if (type.is_tensor || type.is_memref)
        mlir_fail_at(in, element, FUS_INVALID, "found a %s, expected an element type",
                     type.is_tensor ? "tensor" : "memref");
    if (rank > FUS_MAX_RANK)
        return lacking(parser, fus_format(parser->arena, "%s of rank %d (the limit is %d)", kind,
                                          rank, FUS_MAX_RANK));
    type.shape = shape;
    type.is_vector = false;
    for (int axis = 0; axis < rank; axis++)
        shape.dims[axis] = shape.dims[axis] == FUS_UNKNOWN ? 1 : shape.dims[axis];
    if (!fus_shape_is_valid(&shape))
        mlir_fail_at(in, start, FUS_UNSUPPORTED,
                     "this %s has more than 2^56 elements, which is the limit", kind);
    return type;
}

/* The first character in the angle brackets that open here. */
static char first_inside(const mlir_scanner *in)
{
    mlir_scanner ahead = *in;
    mlir_accept(&ahead, "<");
    return *ahead.at;
}

static mlir_type parse_tensor(mlir_parser *parser, const char *start)
{
    mlir_scanner *in = parser->in;
    const bool is_unranked = first_inside(in) == '*';
    mlir_type type = parse_shaped(parser, "tensor", start);
    type.is_tensor = true;
    if (mlir_accept(in, ",")) {
        mlir_parse_attribute(parser);
        type = lacking(parser, "tensor with an encoding");
    }
    mlir_expect(in, ">");
    return is_unranked ? lacking(parser, "tensor of unknown rank") : type;
}

/* The operators that make a memref decide its layout, and there is only one memory space. */
static mlir_type parse_memref(mlir_parser *parser, const char *start)
{
    mlir_scanner *in = parser->in;
    mlir_type type = parse_shaped(parser, "memref", start);
    type.is_memref = true;
    while (mlir_accept(in, ",")) {
        type.has_layout |= mlir_sees(in, "strided");
        type.has_layout |= mlir_parse_attribute(parser)->kind == MLIR_MAP;
    }
    mlir_expect(in, ">");
    return type;
}

static mlir_type parse_vector(mlir_parser *parser, const char *start)
{
    mlir_scanner *in = parser->in;
    const char *opening = in->at;
    mlir_type vector = lacking(parser, "vector");
    mlir_skip_brackets(in);
    if (mlir_failed(in) || memchr(opening, '[', (size_t)(in->previous_end - opening)))
        return vector; /* It is scalable. */
    mlir_move(in, opening);
    const mlir_type type = parse_shaped(parser, "vector", start);
    mlir_expect(in, ">");
    vector.dtype = type.dtype;
    vector.shape = type.shape;
    vector.is_vector = !type.lack && !mlir_is_dynamic(&type);
    return vector;
}

static mlir_type parse_dialect_type(mlir_parser *parser)
{
    mlir_scanner *in = parser->in;
    const char *at = in->at;
    const char *name = mlir_name(in, '!', "a type");
    const mlir_attribute *alias = mlir_find_alias(parser, name);
    if (alias)
        return *alias->type;
    if (mlir_sees(in, "<"))
        mlir_skip_brackets(in);
    else if (!strchr(name, '.'))
        mlir_fail_at(in, at, FUS_INVALID, "alias %s is not defined", name);
    return lacking(parser, name);
}

static mlir_type parse_builtin_type(mlir_parser *parser)
{
    mlir_scanner *in = parser->in;
    const char *start = in->at;
    for (int i = 0; i < FUS_COUNT(scalars); i++)
        if (mlir_accept(in, scalars[i].name))
            return (mlir_type){scalars[i].dtype, .is_index = strcmp(scalars[i].name, "index") == 0};
    if (mlir_accept(in, "tensor"))
        return parse_tensor(parser, start);
    if (mlir_accept(in, "memref"))
        return parse_memref(parser, start);
    if (mlir_accept(in, "vector"))
        return parse_vector(parser, start);

    const char *name = mlir_word(in, "a type");
    if (fus_word_position("complex tuple", name) >= 0)
        mlir_skip_brackets(in);
    else if (*name && !is_other_scalar(name))
        mlir_fail_at(in, start, FUS_INVALID, "found '%s', expected a type", name);
    return lacking(parser, name);
}

mlir_type mlir_parse_type(mlir_parser *parser)
{
    if (!mlir_enter(parser->in))
        return (mlir_type){FUS_F32};
    mlir_type type =
        mlir_sees(parser->in, "!") ? parse_dialect_type(parser) : parse_builtin_type(parser);
    mlir_leave(parser->in);
    return type;
}

mlir_types mlir_parse_result_types(mlir_parser *parser)
{
    mlir_types types = {0};
    if (!mlir_accept(parser->in, "(")) {
        FUS_PUSH(parser->arena, types, mlir_parse_type(parser));
        return types;
    }
    while (mlir_has_item(parser->in, types.count, ")")) {
        FUS_PUSH(parser->arena, types, mlir_parse_type(parser));
        if (mlir_sees(parser->in, "{"))
            mlir_parse_attribute(parser);
    }
    return types;
}

mlir_types mlir_parse_types(mlir_parser *parser)
{
    bool is_bare = !mlir_sees(parser->in, "(");
    mlir_types types = mlir_parse_result_types(parser);
    while (is_bare && mlir_accept(parser->in, ","))
        FUS_PUSH(parser->arena, types, mlir_parse_type(parser));
    return types;
}

bool mlir_has_memref(const mlir_values *values)
{
    for (uint32_t i = 0; i < values->count; i++)
        if (values->items[i]->type.is_memref)
            return true;
    return false;
}

bool mlir_same_type(const mlir_type *a, const mlir_type *b)
{
    return a->lack || b->lack ||
           (a->dtype == b->dtype && a->is_tensor == b->is_tensor && a->is_index == b->is_index &&
            a->is_memref == b->is_memref && fus_shape_equal(&a->shape, &b->shape));
}

mlir_type mlir_element_type(const mlir_type *type)
{
    return (mlir_type){type->dtype, .is_index = type->is_index, .lack = type->lack};
}

mlir_type mlir_value_type(const mlir_type *type)
{
    mlir_type value = *type;
    value.is_tensor |= type->is_memref;
    value.is_memref = value.has_layout = false;
    return value;
}

bool mlir_is_dynamic(const mlir_type *type)
{
    for (int axis = 0; axis < type->shape.rank; axis++)
        if (type->shape.dims[axis] == FUS_UNKNOWN)
            return true;
    return false;
}

const char *mlir_type_text(fus_arena *arena, const mlir_type *type)
{
    int row = 0;
    while (scalars[row].dtype != type->dtype)
        row++;
    const char *element = type->is_index ? "index" : scalars[row].name;
    if (!type->is_tensor && !type->is_memref)
        return element;
    fus_writer sizes = {.arena = arena};
    for (int axis = 0; axis < type->shape.rank; axis++) {
        if (type->shape.dims[axis] == FUS_UNKNOWN)
            fus_write(&sizes, "?x");
        else
            fus_write(&sizes, "%" PRId64 "x", type->shape.dims[axis]);
    }
    return fus_format(arena, "%s<%s%s>", type->is_tensor ? "tensor" : "memref", fus_text(&sizes),
                      element);
}
