/* A file is the magic, a version, the length of a header, and the header: a Python dict such as
 * {'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }. The elements follow. */
#include "tools/npy.h"

#include "base/integer.h"
#include "base/writer.h"
#include "ir/dtype.h"
#include "ir/shape.h"

#include <ctype.h>
#include <inttypes.h>
#include <string.h>

#define HOST_ORDER (__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__ ? '<' : '>')

#define HIF8_DESCR "[('hifloat8', '|u1')]" /* That of Python's fusile.hifloat8. */

enum { MAGIC_BYTES = sizeof FUS_NPY_MAGIC - 1, VERSION_BYTES = 2, HEADER_ALIGNMENT = 64 };

typedef struct {
    fus_dtype dtype;
    fus_shape shape;
    bool is_swapped, is_fortran;
} header;

static bool is_raw_byte(fus_dtype dtype)
{
    return fus_is_float8(dtype) || fus_is(dtype, FUS_CODED);
}

/* A descr without its byte order. A number that NumPy has no code for is saved as raw bytes. */
static const char *type_code(fus_arena *arena, fus_dtype dtype)
{
    static const char letters[] = {[FUS_BOOLEAN] = 'b',
                                   [FUS_SIGNED] = 'i',
                                   [FUS_UNSIGNED] = 'u',
                                   [FUS_FLOAT] = 'f',
                                   [FUS_COMPLEX] = 'c'};
    bool is_raw = dtype == FUS_BF16 || is_raw_byte(dtype);
    return fus_format(arena, "%c%zu", is_raw ? 'V' : letters[fus_dtype_kind(dtype)],
                      fus_dtype_size(dtype));
}

/* The header */

static bool take(const char **text, const char *token)
{
    *text += strspn(*text, " \t\r\n");
    if (strncmp(*text, token, strlen(token)) != 0)
        return false;
    *text += strlen(token);
    return true;
}

static const char *take_string(fus_arena *arena, const char **text)
{
    if (!take(text, "'") && !take(text, "\""))
        return NULL;
    const char *start = *text;
    const char *end = strchr(start, start[-1]);
    if (!end)
        return NULL;
    *text = end + 1;
    return fus_format(arena, "%.*s", (int)(end - start), start);
}

static fus_status expected(const char *what, const char *text, fus_error *error)
{
    return fus_fail(error, FUS_INVALID, "damaged .npy header: expected %s at \"%.*s\"", what,
                    (int)fus_min(24, (int64_t)strcspn(text, "\n")), text);
}

/* out->dtype starts as the one that the model wants. */
static fus_status parse_descr(fus_arena *arena, const char **text, header *out, fus_error *error)
{
    if (take(text, HIF8_DESCR)) {
        out->dtype = FUS_HIF8;
        return FUS_OK;
    }
    if (take(text, "["))
        return fus_fail(error, FUS_UNSUPPORTED, "structured arrays are not supported");
    const char *descr = take_string(arena, text);
    if (!descr)
        return expected("a dtype", *text, error);
    out->is_swapped = (*descr == '<' || *descr == '>') && *descr != HOST_ORDER;
    const char *code = descr + strspn(descr, "<>|=");
    if (*code == 'O')
        return fus_fail(error, FUS_UNSUPPORTED, "arrays of Python objects are not supported");
    if (strcmp(code, "f1") == 0) { /* What numpy.save calls it, and numpy.load refuses. */
        out->dtype = FUS_F8E5M2;
        return FUS_OK;
    }
    if (strcmp(code, "V1") == 0)
        return is_raw_byte(out->dtype)
                   ? FUS_OK
                   : fus_fail(error, FUS_INVALID,
                              "dtype '%s' stands for an 8-bit float, but the input is %s", descr,
                              fus_dtype_name(out->dtype));
#define AS_ID(id, ...) FUS_##id,
    static const fus_dtype dtypes[] = {FUS_DTYPES(AS_ID)};
#undef AS_ID
    for (int i = 0; i < FUS_COUNT(dtypes); i++) {
        out->dtype = dtypes[i];
        if (strcmp(code, type_code(arena, out->dtype)) == 0)
            return FUS_OK;
    }
    return fus_fail(error, FUS_UNSUPPORTED, "dtype '%s' is not supported", descr);
}

static fus_status parse_order(fus_arena *arena, const char **text, header *out, fus_error *error)
{
    (void)arena;
    out->is_fortran = take(text, "True");
    if (!out->is_fortran && !take(text, "False"))
        return expected("True or False", *text, error);
    return FUS_OK;
}

static fus_status parse_shape(fus_arena *arena, const char **text, header *out, fus_error *error)
{
    fus_shape shape = {0};
    if (!take(text, "("))
        return expected("a shape", *text, error);
    for (bool may_go_on = true; !take(text, ")"); may_go_on = take(text, ",")) {
        if (!may_go_on || !isdigit((unsigned char)**text))
            return expected("an extent", *text, error);
        if (shape.rank == FUS_MAX_RANK)
            return fus_fail(error, FUS_UNSUPPORTED, "the array's rank is over the limit of %d",
                            FUS_MAX_RANK);
        char *end = NULL;
        shape.dims[shape.rank++] = strtoimax(*text, &end, 10);
        *text = end + (*end == 'L'); /* As Python 2 wrote it. */
    }
    if (!fus_shape_is_valid(&shape))
        return fus_fail(error, FUS_INVALID, "shape %s is too large: the limit is 2^56 elements",
                        fus_shape_text(arena, &shape));
    out->shape = shape;
    return FUS_OK;
}

static fus_status parse_header(fus_arena *arena, const char *text, header *out, fus_error *error)
{
    static const struct {
        const char *key;
        fus_status (*parse)(fus_arena *, const char **, header *, fus_error *);
    } fields[] = {{"descr", parse_descr}, {"fortran_order", parse_order}, {"shape", parse_shape}};

    if (!take(&text, "{"))
        return expected("a dict", text, error);
    uint32_t seen = 0;
    for (; !take(&text, "}"); (void)take(&text, ",")) {
        const char *start = text;
        const char *key = take_string(arena, &text);
        int i = 0;
        while (key && i < FUS_COUNT(fields) && strcmp(key, fields[i].key) != 0)
            i++;
        if (!key || i == FUS_COUNT(fields) || !take(&text, ":"))
            return expected("descr, fortran_order or shape", start, error);
        FUS_TRY(fields[i].parse(arena, &text, out, error));
        seen |= fus_bit(i);
    }
    for (int i = 0; i < FUS_COUNT(fields); i++)
        if (!fus_has_bit(seen, i))
            return fus_fail(error, FUS_INVALID, "damaged .npy header: it has no %s", fields[i].key);
    return FUS_OK;
}

/* Finds the header's text, and the offset of the elements. */
static fus_status parse_preamble(fus_arena *arena, const unsigned char *bytes, size_t size,
                                 const char **text, size_t *offset, fus_error *error)
{
    size_t at = MAGIC_BYTES + VERSION_BYTES;
    if (size < at || memcmp(bytes, FUS_NPY_MAGIC, MAGIC_BYTES) != 0)
        return fus_fail(error, FUS_INVALID, "not a .npy file");
    int version = bytes[MAGIC_BYTES];
    if (version < 1 || version > 3)
        return fus_fail(error, FUS_UNSUPPORTED, ".npy format %d is not supported; 1 to 3 are",
                        version);

    size_t length_bytes = version == 1 ? 2 : 4;
    size_t length = 0;
    for (size_t i = 0; i < length_bytes && at + i < size; i++)
        length |= (size_t)bytes[at + i] << 8 * i;
    at += length_bytes;
    if (at + length > size)
        return fus_fail(error, FUS_INVALID, "the file is cut short in its header");
    *text = fus_format(arena, "%.*s", (int)fus_min((int64_t)length, INT32_MAX), bytes + at);
    *offset = at + length;
    return FUS_OK;
}

/* The elements */

/* Where a file in Fortran order keeps the element that has this row-major position. */
static int64_t fortran_position(const fus_shape *shape, int64_t position)
{
    int64_t result = 0;
    for (int i = shape->rank; i-- > 0; position /= shape->dims[i])
        result = result * shape->dims[i] + position % shape->dims[i];
    return result;
}

static void *read_elements(fus_arena *arena, const header *head, const char *source)
{
    size_t width = fus_dtype_size(head->dtype);
    int64_t count = fus_elements(&head->shape);
    if (!head->is_fortran && !head->is_swapped)
        return fus_copy(arena, source, (size_t)count, width);
    char *elements = fus_alloc(arena, (size_t)count, width);
    size_t number_width = fus_is(head->dtype, FUS_COMPLEX) ? width / 2 : width;
    for (int64_t i = 0; i < count; i++) {
        const char *from =
            source + width * (head->is_fortran ? fortran_position(&head->shape, i) : i);
        for (size_t byte = 0; byte < width; byte++)
            elements[width * i + byte] = from[head->is_swapped ? byte ^ (number_width - 1) : byte];
    }
    return elements;
}

fus_status fus_parse_npy(fus_arena *arena, const void *bytes, size_t size, fus_dtype wanted,
                         fus_tensor *tensor, fus_error *error)
{
    const char *text = NULL;
    size_t offset = 0;
    header head = {.dtype = wanted};
    FUS_TRY(parse_preamble(arena, bytes, size, &text, &offset, error));
    FUS_TRY(parse_header(arena, text, &head, error));

    size_t needed = (size_t)fus_elements(&head.shape) * fus_dtype_size(head.dtype);
    if (size - offset != needed)
        return fus_fail(error, FUS_INVALID, "the file %s: %s %s takes %zu bytes, but there are %zu",
                        size - offset < needed ? "is cut short" : "goes on after its array",
                        fus_dtype_name(head.dtype), fus_shape_text(arena, &head.shape), needed,
                        size - offset);
    *tensor = (fus_tensor){.data = read_elements(arena, &head, (const char *)bytes + offset),
                           .dtype = head.dtype,
                           .rank = head.shape.rank};
    memcpy(tensor->shape, head.shape.dims, sizeof tensor->shape);
    return FUS_OK;
}

const char *fus_npy_header(fus_arena *arena, const fus_tensor *tensor, size_t *size)
{
    fus_writer text = {.arena = arena};
    fus_write(&text, "%s\x01%c..", FUS_NPY_MAGIC, 0); /* Format 1.0, and room for the length. */
    size_t start = text.length;
    int order = fus_dtype_size(tensor->dtype) == 1 ? '|' : HOST_ORDER;
    const char *descr = fus_format(arena, "'%c%s'", order, type_code(arena, tensor->dtype));
    fus_write(&text, "{'descr': %s, 'fortran_order': False, 'shape': (",
              tensor->dtype == FUS_HIF8 ? HIF8_DESCR : descr);
    for (int i = 0; i < tensor->rank; i++)
        fus_write(&text, "%s%" PRId64, i ? ", " : "", tensor->shape[i]);
    fus_write(&text, "%s), }", tensor->rank == 1 ? "," : "");

    *size = (size_t)fus_round_up((int64_t)text.length + 1, HEADER_ALIGNMENT);
    fus_line(&text, "%*s", (int)(*size - text.length - 1), "");
    text.text[start - 2] = (char)((*size - start) & UINT8_MAX);
    text.text[start - 1] = (char)((*size - start) >> 8);
    return text.text;
}
