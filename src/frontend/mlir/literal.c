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

/* Bytes in hexadecimal. Most of a file with weights is these. */

static unsigned char digit_value(unsigned char c, unsigned char *is_wrong)
{
    const unsigned char digit = c - '0', letter = (c | ' ') - 'a';
    *is_wrong |= digit > 9 && letter > 5;
    return digit > 9 ? letter + 10 : digit;
}

/* False if there is anything but digits. */
static inline bool decode_run(const char *restrict digits, unsigned char *restrict bytes,
                              int64_t count)
{
    unsigned char is_wrong = 0;
    for (int64_t i = 0; i < count; i++)
        bytes[i] = (unsigned char)(digit_value((unsigned char)digits[2 * i], &is_wrong) << 4 |
                                   digit_value((unsigned char)digits[2 * i + 1], &is_wrong));
    return !is_wrong;
}

/* "0x", `skipped` bytes, and then `count` more. NULL if the text is anything else. */
static unsigned char *decode(mlir_parser *parser, mlir_span text, int64_t skipped, int64_t count)
{
    enum { RUN = 256 }; /* A loop of a fixed length is vectorised. */
    if (text.length != 2 * (1 + skipped + count) || strncmp(text.start, "0x", 2) != 0)
        return NULL;
    const char *digits = text.start + 2 * (1 + skipped);
    unsigned char *bytes = fus_alloc_weights(parser->weights, (size_t)count);
    int64_t done = 0;
    for (; done + RUN <= count; done += RUN)
        if (!decode_run(digits + 2 * done, bytes + done, RUN))
            return NULL;
    return decode_run(digits + 2 * done, bytes + done, count - done) ? bytes : NULL;
}

static void expected_digits(mlir_scanner *in, const char *at, int64_t bytes)
{
    mlir_fail_at(in, at, FUS_INVALID, "expected 0x and %" PRId64 " hexadecimal digits", 2 * bytes);
}

/* "0x...": the little-endian bytes of one element or of all. Booleans lie eight to a byte. */
static void parse_bytes(mlir_parser *parser, fus_literal *literal)
{
    const char *at = parser->in->at;
    const mlir_span text = mlir_raw_string(parser->in);
    const int64_t width = (int64_t)fus_dtype_size(literal->dtype);
    const bool is_packed = literal->dtype == FUS_BOOL;
    const int64_t all = fus_elements(&literal->shape);
    const int64_t expected = is_packed ? fus_ceil_div(all, 8) : all * width;
    const bool is_splat = expected != width && text.length == 2 * (1 + width);
    const unsigned char *bytes = decode(parser, text, 0, is_splat ? width : expected);
    literal->shape = is_splat ? (fus_shape){0} : literal->shape;
    literal->data = bytes;
    if (!bytes)
        expected_digits(parser->in, at, expected);
    if (!bytes || !is_packed)
        return;
    const int64_t count = fus_elements(&literal->shape);
    unsigned char *truths = fus_alloc_weights(parser->weights, (size_t)count);
    for (int64_t i = 0; i < count; i++)
        truths[i] = bytes[i / 8] >> i % 8 & 1;
    literal->data = truths;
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

/* Resources. A literal names one, and the notes at the end of the file give its bytes. */

const fus_literal *mlir_want_resource(mlir_parser *parser, const char *at, const mlir_type *type)
{
    if (mlir_failed(parser->in) || type->lack)
        return NULL;
    const char *resume = parser->in->previous_end;
    mlir_move(parser->in, at);
    mlir_wanted_resource wanted = {
        mlir_word_or_string(parser->in, "a resource's name"), at,
        MLIR_KEEP(parser->weights, fus_literal, {type->dtype, type->shape}),
        parser->function ? parser->module.functions.count : FUS_ABSENT};
    mlir_expect(parser->in, ">");
    mlir_move(parser->in, resume);
    FUS_PUSH(parser->arena, parser->wanted_resources, wanted);
    return wanted.literal;
}

/* "name: value, ...", where a value may be such a list in braces. */
static void parse_note_list(mlir_parser *parser, const char *section, const char *closer)
{
    mlir_scanner *in = parser->in;
    if (!mlir_enter(in))
        return;
    for (uint32_t i = 0; mlir_has_item(in, i, closer); i++) {
        const char *name = mlir_word_or_string(in, "a name");
        mlir_expect(in, ":");
        if (mlir_accept(in, "{")) {
            parse_note_list(parser, name, "}");
        } else if (strcmp(section, "builtin") == 0) {
            fus_table_set(parser->arena, &parser->resources_by_name, fus_hash_text(name),
                          parser->resources.count);
            FUS_PUSH(parser->arena, parser->resources, (mlir_resource){mlir_raw_string(in)});
        } else {
            mlir_skip_one(in);
        }
    }
    mlir_leave(in);
}

void mlir_parse_notes(mlir_parser *parser)
{
    mlir_expect(parser->in, "{-#");
    parse_note_list(parser, "", "#-}");
}

/* The first four bytes say how the rest was aligned. A boolean takes a byte. */
static void fill(mlir_parser *parser, fus_literal *literal, mlir_resource *resource)
{
    enum { ALIGNMENT_BYTES = 4 };
    const int64_t count = (int64_t)fus_literal_bytes(literal);
    const bool is_bool = literal->dtype == FUS_BOOL;
    const void **decoded = &resource->decoded[is_bool];
    if (*decoded && resource->text.length == 2 * (1 + ALIGNMENT_BYTES + count)) {
        literal->data = *decoded;
        return;
    }
    unsigned char *bytes = decode(parser, resource->text, ALIGNMENT_BYTES, count);
    if (!bytes)
        expected_digits(parser->in, resource->text.start - 1, ALIGNMENT_BYTES + count);
    for (int64_t i = 0; bytes && is_bool && i < count; i++)
        bytes[i] = bytes[i] != 0;
    literal->data = *decoded = bytes;
}

void mlir_read_resources(mlir_parser *parser)
{
    for (uint32_t i = 0; i < parser->wanted_resources.count && !mlir_failed(parser->in); i++) {
        const mlir_wanted_resource *wanted = &parser->wanted_resources.items[i];
        const uint32_t found =
            fus_table_get(&parser->resources_by_name, fus_hash_text(wanted->name));
        if (found != FUS_ABSENT)
            fill(parser, wanted->literal, &parser->resources.items[found]);
        else if (wanted->function != FUS_ABSENT)
            FUS_PUSH(parser->arena, parser->module.functions.items[wanted->function].lacks,
                     (mlir_lack){fus_format(parser->arena,
                                            "dense_resource<%s>, whose bytes the file leaves out",
                                            wanted->name),
                                 wanted->at});
    }
}
