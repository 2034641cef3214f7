/* Numbers and dense tensors, as the bits of their type. */
#include "base/integer.h"
#include "frontend/mlir/parser.h"
#include "reference/arithmetic.h"
#include "reference/array.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    mlir_scanner *in;
    const mlir_type *type;
    void *data;
    int64_t count;
} filling;

static uint64_t parse_element(mlir_scanner *in, const mlir_type *type)
{
    const char *at = in->at;
    fus_dtype dtype = type->dtype;
    if (dtype == FUS_BOOL && (mlir_accept(in, "true") || mlir_accept(in, "false")))
        return *at == 't';
    mlir_number number = mlir_read_number(in);
    if (fus_is(dtype, FUS_FLOAT) && number.form != MLIR_HEXADECIMAL)
        return fus_encode_float(dtype, number.real);

    /* Without a sign of its own, an integer may be written as signed or as unsigned. */
    uint64_t mask = dtype == FUS_BOOL ? 1 : UINT64_MAX >> (64 - 8 * fus_dtype_size(dtype));
    uint64_t most_negative = fus_is(dtype, FUS_SIGNED | FUS_BOOLEAN) ? mask / 2 + 1 : 0;
    if (number.form == MLIR_REAL ||
        number.magnitude > (number.is_negative ? most_negative : mask)) {
        mlir_type element = mlir_element_type(type);
        mlir_fail_at(in, at, FUS_INVALID, "found %s, expected a value of type %s",
                     mlir_text_since(in, at), mlir_type_text(in->arena, &element));
    }
    return (number.is_negative ? -number.magnitude : number.magnitude) & mask;
}

static void parse_axis(filling *state, int axis)
{
    mlir_scanner *in = state->in;
    const fus_shape *shape = &state->type->shape;
    if (axis == shape->rank) {
        fus_set_element(state->data, state->type->dtype, state->count++,
                        parse_element(in, state->type));
        return;
    }
    const char *at = in->at;
    mlir_expect(in, "[");
    uint32_t found = 0;
    for (; mlir_has_item(in, found, "]") && found <= shape->dims[axis]; found++) {
        if (found < shape->dims[axis])
            parse_axis(state, axis + 1);
        else
            mlir_fail_at(in, in->at, FUS_INVALID, "found more items, expected only %" PRIu32,
                         found);
    }
    if (found != shape->dims[axis])
        mlir_fail_at(in, at, FUS_INVALID, "found %" PRIu32 " items, expected %" PRId64, found,
                     shape->dims[axis]);
}

/* "0x...": the little-endian bytes of one element or of all. Booleans lie eight to a byte. */
static void parse_bytes(mlir_parser *parser, fus_literal *literal)
{
    const char *at = parser->in->at;
    const char *text = mlir_string(parser->in);
    const char *digits = strncmp(text, "0x", 2) == 0 ? text + 2 : "?";
    int64_t length = (int64_t)strlen(digits);
    int64_t width = (int64_t)fus_dtype_size(literal->dtype);
    bool is_packed = literal->dtype == FUS_BOOL;
    int64_t count = fus_elements(&literal->shape);
    int64_t expected = is_packed ? fus_ceil_div(count, 8) : count * width;
    if (length != 2 * expected && length == 2 * width) {
        literal->shape = (fus_shape){0};
        count = 1;
    } else if (length != 2 * expected) {
        digits = "?";
    }
    if (digits[strspn(digits, "0123456789abcdefABCDEF")]) {
        mlir_fail_at(parser->in, at, FUS_INVALID, "expected 0x and %" PRId64 " hexadecimal digits",
                     2 * expected);
        return;
    }
    unsigned char *bytes = fus_alloc_weights(parser->weights, (size_t)(count * width));
    for (int64_t i = 0; i < count * width; i++) {
        const char *pair = digits + 2 * (is_packed ? i / 8 : i);
        unsigned long byte = strtoul((char[]){pair[0], pair[1], 0}, NULL, 16);
        bytes[i] = (unsigned char)(is_packed ? byte >> i % 8 & 1 : byte);
    }
    literal->data = bytes;
}

static void parse_elements(mlir_parser *parser, const mlir_type *type, fus_literal *literal)
{
    mlir_scanner *in = parser->in;
    bool is_absent = mlir_sees(in, ">") && fus_elements(&type->shape) == 0;
    bool is_splat = !mlir_sees(in, "[") && !is_absent;
    literal->shape = is_splat ? (fus_shape){0} : type->shape;
    /* Each element takes a character, so a count beyond the text's length is never reached. */
    int64_t room = fus_min(fus_elements(&literal->shape), in->end - in->at + 1);
    filling state = {
        in, type, fus_alloc_weights(parser->weights, (size_t)room * fus_dtype_size(type->dtype))};
    literal->data = state.data;
    if (!is_absent)
        parse_axis(&state, is_splat ? type->shape.rank : 0);
}

const fus_literal *mlir_parse_literal(mlir_parser *parser, const char *at, const mlir_type *type)
{
    mlir_scanner *in = parser->in;
    if (mlir_failed(in) || type->lack)
        return NULL;
    const char *resume = in->previous_end;
    fus_literal *literal = FUS_NEW(parser->weights, fus_literal, 1);
    *literal = (fus_literal){type->dtype, type->shape};
    mlir_move(in, at);
    if (mlir_sees(in, "\""))
        parse_bytes(parser, literal);
    else
        parse_elements(parser, type, literal);
    if (type->is_tensor)
        mlir_expect(in, ">");
    mlir_move(in, resume);
    return mlir_failed(in) ? NULL : literal;
}
