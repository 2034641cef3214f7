/* Reading the attributes of the operator that is being converted. */
#include "base/enums.h"
#include "frontend/mlir/convert.h"
#include "program/operator.h"
#include "reference/arithmetic.h"

#include <inttypes.h>
#include <string.h>

static const mlir_attribute *find(mlir_converter *converter, const char *name, bool is_required)
{
    const mlir_attribute *attribute = mlir_find_entry(&converter->frame.op->attributes, name);
    if (!attribute && is_required)
        mlir_reject(converter, FUS_INVALID, "attribute \"%s\" is missing", name);
    return attribute;
}

bool mlir_has_attribute(const mlir_converter *converter, const char *name)
{
    return mlir_find_entry(&converter->frame.op->attributes, name);
}

const mlir_attribute *mlir_attribute_of(mlir_converter *converter, const char *name, unsigned kind,
                                        bool is_required)
{
    static const char *const kinds[] = {[MLIR_INTEGER] = "an integer",
                                        [MLIR_TEXT] = "a name",
                                        [MLIR_ARRAY] = "a list",
                                        [MLIR_MAP] = "an affine map",
                                        [MLIR_SIGNATURE] = "a function type"};
    const mlir_attribute *attribute = find(converter, name, is_required);
    if (!attribute || attribute->kind == kind)
        return attribute;
    mlir_reject(converter, FUS_INVALID, "attribute \"%s\": expected %s", name, kinds[kind]);
    return NULL;
}

int64_t mlir_integer(mlir_converter *converter, const char *name, int64_t fallback)
{
    bool is_required = fallback == MLIR_REQUIRED;
    const mlir_attribute *attribute = mlir_attribute_of(converter, name, MLIR_INTEGER, is_required);
    return attribute ? attribute->integer : is_required ? 0 : fallback;
}

static int64_t literal_item(const fus_literal *literal, int index)
{
    uint64_t bits = 0;
    size_t size = fus_dtype_size(literal->dtype);
    memcpy(&bits, (const char *)literal->data + (size_t)index * size, size);
    return (int64_t)fus_extend_integer(literal->dtype, bits);
}

mlir_ints mlir_integers_in(mlir_converter *converter, const char *name, const mlir_attribute *list)
{
    if (list->kind == MLIR_INTEGER)
        return (mlir_ints){{list->integer}, 1};
    bool is_dense =
        list->literal && list->literal->data && fus_is(list->literal->dtype, FUS_INTEGER);
    int64_t count = is_dense ? fus_elements(&list->literal->shape) : list->entries.count;
    bool fits = (is_dense || list->kind == MLIR_ARRAY) && count <= FUS_MAX_RANK;
    mlir_ints result = {0};
    for (int i = 0; fits && i < count; i++) {
        fits = is_dense || list->entries.items[i].value->kind == MLIR_INTEGER;
        result.items[result.count++] =
            is_dense ? literal_item(list->literal, i) : list->entries.items[i].value->integer;
    }
    if (!fits)
        mlir_reject(converter, FUS_INVALID,
                    "attribute \"%s\": expected a list of at most %d integers", name, FUS_MAX_RANK);
    return result;
}

mlir_ints mlir_integers(mlir_converter *converter, const char *name)
{
    const mlir_attribute *list = find(converter, name, true);
    return list ? mlir_integers_in(converter, name, list) : (mlir_ints){0};
}

static void reject_axis(mlir_converter *converter, const char *name, int64_t axis, int rank)
{
    mlir_reject(converter, FUS_INVALID, "%s: found axis %" PRId64 ", but there are %d axes", name,
                axis, rank);
}

mlir_ints mlir_integers_for(mlir_converter *converter, const char *name, int count)
{
    const mlir_ints list = mlir_integers(converter, name);
    if (list.count != count)
        mlir_reject(converter, FUS_INVALID, "%s: found %d values, expected %d", name, list.count,
                    count);
    return list;
}

void mlir_mixed_indices(mlir_converter *converter, const char *name, int count, uint32_t *next,
                        fus_value_id *indices)
{
    const mlir_ints list = mlir_integers_for(converter, name, count);
    for (int i = 0; i < count; i++)
        indices[i] = list.items[i] == MLIR_DYNAMIC ? mlir_index_operand(converter, (*next)++)
                                                   : mlir_index(converter, list.items[i]);
}

mlir_ints mlir_axes(mlir_converter *converter, const char *name, int rank)
{
    mlir_ints axes = mlir_integers(converter, name);
    fus_axes seen = 0;
    for (int i = 0; i < axes.count; i++) {
        int64_t axis = axes.items[i];
        if (axis < 0 || axis >= rank)
            reject_axis(converter, name, axis, rank);
        else if (fus_has_bit(seen, (int)axis))
            mlir_reject(converter, FUS_INVALID, "%s: axis %" PRId64 " is listed twice", name, axis);
        else
            seen |= fus_bit((int)axis);
    }
    return mlir_rejected(converter) ? (mlir_ints){0} : axes;
}

fus_axes mlir_axis_set(const mlir_ints *axes)
{
    fus_axes set = 0;
    for (int i = 0; i < axes->count; i++)
        set |= axes->items[i] < 0 ? 0 : fus_bit((int)axes->items[i]);
    return set;
}

int mlir_axis(mlir_converter *converter, const char *name, int rank)
{
    mlir_ints list = mlir_integers(converter, name);
    int64_t axis = list.items[0];
    if (list.count != 1)
        mlir_reject(converter, FUS_INVALID, "%s: found %d axes, expected one", name, list.count);
    else if (axis < -rank || axis >= rank)
        reject_axis(converter, name, axis, rank);
    return mlir_rejected(converter) ? 0 : (int)(axis < 0 ? axis + rank : axis);
}

int mlir_position_among(const mlir_attribute *attribute, const char *words)
{
    if (attribute && attribute->kind == MLIR_TEXT)
        return fus_word_position(words, attribute->text);
    int count = 1;
    for (const char *at = words; *at; at++)
        count += *at == ' ';
    bool is_position = attribute && attribute->kind == MLIR_INTEGER && attribute->integer >= 0 &&
                       attribute->integer < count;
    return is_position ? (int)attribute->integer : -1;
}

int mlir_choice(mlir_converter *converter, const char *name, const char *words, int fallback)
{
    const mlir_attribute *attribute = find(converter, name, fallback == MLIR_REQUIRED);
    if (!attribute)
        return fallback == MLIR_REQUIRED ? 0 : fallback;
    int position = mlir_position_among(attribute, words);
    if (position >= 0)
        return position;
    mlir_reject(converter, FUS_INVALID, "attribute \"%s\": found '%s', expected one of: %s", name,
                attribute->kind == MLIR_TEXT ? attribute->text : "another value", words);
    return 0;
}

int mlir_enumerator(mlir_converter *converter, const char *name, const char *key, int fallback)
{
    fus_enum type = (fus_enum)fus_enum_keyed(key);
    bool is_shorthand = !mlir_has_attribute(converter, name) && mlir_has_attribute(converter, key);
    name = is_shorthand ? key : name;
    const mlir_attribute *word =
        mlir_attribute_of(converter, name, MLIR_TEXT, fallback == MLIR_REQUIRED);
    if (!word)
        return fallback == MLIR_REQUIRED ? 0 : fallback;
    int value = fus_enum_value(type, word->text);
    if (value >= 0)
        return value;
    mlir_reject(converter, FUS_INVALID, "attribute \"%s\": found '%s', expected %s", name,
                word->text, fus_enum_choices(converter->arena, type));
    return 0;
}
