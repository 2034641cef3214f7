/* Any cast, spelled with the few that ir/op.h allows. */
#include "ir/intern.h"

/* Whether a cast to `through` and back changes no value. */
static bool survives_trip(fus_dtype dtype, fus_dtype through)
{
    return fus_is(dtype, FUS_FLOAT) == fus_is(through, FUS_FLOAT) &&
           fus_dtype_size(through) >= fus_dtype_size(dtype);
}

static fus_ref primitive_cast(fus_graph *graph, fus_ref x, fus_dtype dtype)
{
    const fus_node *node = fus_at(graph, x);
    if (node->dtype == dtype)
        return x;
    if (node->op == FUS_OP_CAST && fus_at(graph, node->args[0])->dtype == dtype &&
        survives_trip(dtype, node->dtype))
        return node->args[0];
    return fus_add_scalar_op(graph, FUS_OP_CAST, dtype, &x);
}

fus_ref fus_widen(fus_graph *graph, fus_ref x)
{
    return primitive_cast(graph, x, fus_carrier(fus_at(graph, x)->dtype));
}

/* Rounding twice goes wrong when the first step lands on a tie of the second. So on the way to a
 * narrow float, the first step rounds to odd: it truncates, and sets the last bit if that lost
 * anything. An odd number is never such a tie. */

static fus_ref integer_to_odd_f64(fus_graph *graph, fus_ref x)
{
    fus_dtype dtype = fus_at(graph, x)->dtype;
    fus_ref nearest = primitive_cast(graph, x, FUS_F64);
    if (fus_dtype_size(dtype) < 8)
        return nearest;

    /* The low 11 bits, which an f64 may not hold, carry into the next if any of them is set. */
    fus_ref low = fus_int(graph, dtype, 0x7ff);
    fus_ref carried = fus_binary(graph, FUS_OP_ADD, fus_binary(graph, FUS_OP_AND, x, low), low);
    fus_ref sticky = fus_binary(graph, FUS_OP_OR, x, carried);
    fus_ref odd = fus_binary(graph, FUS_OP_AND, sticky, fus_int(graph, dtype, ~0x7ff));

    fus_ref size = fus_unary(graph, FUS_OP_ABS, nearest);
    fus_ref is_exact = fus_binary(graph, FUS_OP_LT, size, fus_float(graph, FUS_F64, 0x1p53));
    return fus_ternary(graph, FUS_OP_SELECT, is_exact, nearest,
                       primitive_cast(graph, odd, FUS_F64));
}

static fus_ref f64_to_odd_f32(fus_graph *graph, fus_ref x)
{
    fus_ref nearest = primitive_cast(graph, x, FUS_F32);
    fus_ref size = fus_unary(graph, FUS_OP_ABS, x);
    fus_ref rounded_size = fus_unary(graph, FUS_OP_ABS, primitive_cast(graph, nearest, FUS_F64));
    fus_ref grew = fus_cast(graph, fus_binary(graph, FUS_OP_LT, size, rounded_size), FUS_U32);
    fus_ref shrank = fus_cast(graph, fus_binary(graph, FUS_OP_LT, rounded_size, size), FUS_U32);

    fus_ref truncated = fus_binary(graph, FUS_OP_SUB, fus_bitcast(graph, nearest, FUS_U32), grew);
    fus_ref is_inexact = fus_binary(graph, FUS_OP_OR, grew, shrank);
    return fus_bitcast(graph, fus_binary(graph, FUS_OP_OR, truncated, is_inexact), FUS_F32);
}

/* x as an f32 that rounds to the narrow float `dtype` just as x itself would. */
static fus_ref f32_on_the_way_to(fus_graph *graph, fus_ref x, fus_dtype dtype)
{
    fus_dtype from = fus_at(graph, x)->dtype;
    if (from == FUS_F64)
        return f64_to_odd_f32(graph, x);
    /* An integer that f32 cannot hold overflows a short range however it is rounded. */
    if (fus_largest_float(dtype) > 0x1p24 && fus_is(from, FUS_INTEGER) && fus_dtype_size(from) >= 4)
        return f64_to_odd_f32(graph, integer_to_odd_f64(graph, x));
    return primitive_cast(graph, fus_widen(graph, x), FUS_F32);
}

/* x in the carrier of `dtype`, ready to be narrowed. */
static fus_ref carried_toward(fus_graph *graph, fus_ref x, fus_dtype dtype)
{
    if (fus_is(dtype, FUS_FLOAT) && fus_carrier(dtype) != dtype)
        return f32_on_the_way_to(graph, x, dtype);
    return primitive_cast(graph, fus_widen(graph, x), fus_carrier(dtype));
}

fus_ref fus_cast(fus_graph *graph, fus_ref x, fus_dtype dtype)
{
    if (!fus_check_kind(graph, "cast", dtype, FUS_ANY_KIND))
        return FUS_NO_REF;
    fus_dtype from = fus_at(graph, x)->dtype;
    if (from == dtype)
        return x;
    if (from == FUS_BOOL) {
        fus_ref one = fus_int(graph, dtype, 1);
        return fus_ternary(graph, FUS_OP_SELECT, x, one, fus_scalar_bits(graph, dtype, 0));
    }
    if (dtype == FUS_BOOL) {
        fus_ref zero = fus_scalar_bits(graph, fus_carrier(from), 0);
        return fus_unary(graph, FUS_OP_NOT,
                         fus_binary(graph, FUS_OP_EQ, fus_widen(graph, x), zero));
    }
    return primitive_cast(graph, carried_toward(graph, x, dtype), dtype);
}

/* Saturation */

static uint64_t highest_integer(fus_dtype dtype)
{
    return UINT64_MAX >> (64 - 8 * fus_dtype_size(dtype) + fus_is(dtype, FUS_SIGNED));
}

static int64_t lowest_integer(fus_dtype dtype)
{
    return fus_is(dtype, FUS_SIGNED) ? -(int64_t)highest_integer(dtype) - 1 : 0;
}

static fus_ref bounded(fus_graph *graph, fus_ref x, fus_op extreme, double bound)
{
    return fus_binary(graph, extreme, x, fus_float(graph, fus_at(graph, x)->dtype, bound));
}

static fus_ref saturate_to_float(fus_graph *graph, fus_ref x, fus_dtype dtype)
{
    double largest = fus_largest_float(dtype);
    x = bounded(graph, carried_toward(graph, x, dtype), FUS_OP_MIN, largest);
    x = bounded(graph, x, FUS_OP_MAX, dtype == FUS_F8E8M0 ? 1 / largest : -largest);
    if (dtype == FUS_HIF8) {
        fus_ref is_number = fus_binary(graph, FUS_OP_EQ, x, x);
        x = fus_ternary(graph, FUS_OP_SELECT, is_number, x, fus_float(graph, FUS_F32, 0));
    }
    return fus_cast(graph, x, dtype);
}

static fus_ref saturate_float_to_integer(fus_graph *graph, fus_ref x, fus_dtype dtype)
{
    uint64_t highest = highest_integer(dtype);
    x = bounded(graph, x, FUS_OP_MAX, (double)lowest_integer(dtype));
    if (fus_dtype_size(dtype) < 4)
        return fus_cast(graph, bounded(graph, x, FUS_OP_MIN, (double)highest), dtype);
    /* The float may not hold the highest integer, but it does the power of two above. */
    fus_ref beyond = fus_float(graph, fus_at(graph, x)->dtype, (double)highest + 1);
    fus_ref is_beyond = fus_binary(graph, FUS_OP_LE, beyond, x);
    fus_ref limit = fus_scalar_bits(graph, dtype, highest);
    return fus_ternary(graph, FUS_OP_SELECT, is_beyond, limit, fus_cast(graph, x, dtype));
}

static fus_ref saturate_integer(fus_graph *graph, fus_ref x, fus_dtype dtype)
{
    fus_dtype from = fus_at(graph, x)->dtype;
    if (lowest_integer(from) < lowest_integer(dtype))
        x = fus_binary(graph, FUS_OP_MAX, x, fus_int(graph, from, lowest_integer(dtype)));
    if (highest_integer(from) > highest_integer(dtype))
        x = fus_binary(graph, FUS_OP_MIN, x, fus_scalar_bits(graph, from, highest_integer(dtype)));
    return fus_cast(graph, x, dtype);
}

fus_ref fus_saturating_cast(fus_graph *graph, fus_ref x, fus_dtype dtype)
{
    fus_dtype from = fus_at(graph, x)->dtype;
    if (!fus_is(from, FUS_NUMBER) || !fus_is(dtype, FUS_NUMBER))
        return fus_cast(graph, x, dtype);
    if (fus_is(dtype, FUS_FLOAT))
        return saturate_to_float(graph, x, dtype);
    return fus_is(from, FUS_FLOAT) ? saturate_float_to_integer(graph, fus_widen(graph, x), dtype)
                                   : saturate_integer(graph, fus_widen(graph, x), dtype);
}

fus_ref fus_bitcast(fus_graph *graph, fus_ref x, fus_dtype dtype)
{
    const fus_node *node = fus_at(graph, x);
    if (!fus_check_kind(graph, "bitcast", node->dtype, FUS_NUMBER) ||
        !fus_check_kind(graph, "bitcast", dtype, FUS_NUMBER))
        return FUS_NO_REF;
    if (fus_dtype_size(node->dtype) != fus_dtype_size(dtype))
        return fus_reject(graph, FUS_INVALID, "bitcast: %s and %s differ in width",
                          fus_dtype_name(node->dtype), fus_dtype_name(dtype));
    if (node->op == FUS_OP_BITCAST)
        return fus_bitcast(graph, node->args[0], dtype);
    return node->dtype == dtype ? x : fus_add_scalar_op(graph, FUS_OP_BITCAST, dtype, &x);
}
