/* Elementwise primitives: from any dtype and shapes that broadcast, to carriers of one shape. */
#include "base/integer.h"
#include "ir/intern.h"

#include <float.h>
#include <math.h>

/* The axes of `shape` along which x, broadcast to it, can change. */
static fus_axes varying_axes(const fus_node *x, const fus_shape *shape)
{
    fus_axes axes = 0;
    for (int a = 0; a < x->shape.rank; a++)
        if (x->op == FUS_OP_VIEW ? x->view->moves[a].step != 0 : x->shape.dims[a] != 1)
            axes |= fus_bit(a + shape->rank - x->shape.rank);
    return axes;
}

static bool common_shape(fus_graph *graph, const fus_ref *args, int count, fus_shape *shape)
{
    *shape = (fus_shape){0};
    for (int a = 0; a < count; a++)
        if (!fus_broadcast_shape(graph, shape, &fus_at(graph, args[a])->shape))
            return false;
    return true;
}

fus_ref fus_add_scalar_op(fus_graph *graph, fus_op op, fus_dtype dtype, const fus_ref *args)
{
    int arity = fus_op_info(op)->arity;
    fus_shape shape;
    if (!common_shape(graph, args, arity, &shape))
        return FUS_NO_REF;

    /* Along an axis where no operand changes, compute once and repeat the result. */
    fus_axes varying = 0;
    for (int a = 0; a < arity; a++)
        varying |= varying_axes(fus_at(graph, args[a]), &shape);
    fus_ref operands[3];
    fus_node node = {
        .op = op, .dtype = dtype, .shape = shape, .args = operands, .arg_count = (uint32_t)arity};
    for (int a = 0; a < shape.rank; a++)
        if (!fus_has_bit(varying, a))
            node.shape.dims[a] = 1;
    for (int a = 0; a < arity; a++)
        operands[a] = fus_stretch(graph, args[a], &node.shape);
    return fus_stretch(graph, fus_add_node(graph, node), &shape);
}

/* The one-element const that x repeats, or NULL. */
static const fus_node *repeated_const(const fus_graph *graph, fus_ref x)
{
    const fus_node *node = fus_at(graph, x);
    if (node->op == FUS_OP_VIEW && node->arg_count == 1)
        node = fus_at(graph, node->args[0]);
    return node->op == FUS_OP_CONST && fus_elements(&node->shape) == 1 ? node : NULL;
}

/* Widens, computes and narrows. */
static fus_ref compute_in_carrier(fus_graph *graph, fus_op op, const fus_ref *args, int count)
{
    const fus_op_row *info = fus_op_info(op);
    fus_dtype dtype = fus_at(graph, args[0])->dtype;
    if (!fus_check_kind(graph, info->name, dtype, info->kinds))
        return FUS_NO_REF;
    fus_ref wide[3] = {0};
    for (int a = 0; a < count; a++)
        wide[a] = fus_widen(graph, args[a]);
    if (info->traits & FUS_COMPARES)
        return fus_add_scalar_op(graph, op, FUS_BOOL, wide);
    return fus_cast(graph, fus_add_scalar_op(graph, op, fus_carrier(dtype), wide), dtype);
}

static bool check_operands(fus_graph *graph, fus_op op, const fus_ref *args, int count)
{
    const fus_op_row *info = fus_op_info(op);
    if (info->arity != count || op == FUS_OP_CAST || op == FUS_OP_BITCAST)
        fus_reject(graph, FUS_INTERNAL, "%s is not built from %d operands alone", info->name,
                   count);
    int first = op == FUS_OP_SELECT;
    for (int a = first + 1; a < count; a++)
        fus_check_dtype(graph, info->name, args[a], fus_at(graph, args[first])->dtype);
    return !fus_failed(graph);
}

/* By way of the bits, because a trip through f32 would change those of a NaN. */
static fus_ref change_narrow_sign(fus_graph *graph, fus_op op, fus_ref x)
{
    const int64_t sign = 0x8000;
    fus_ref bits = fus_bitcast(graph, x, FUS_U16);
    bits = op == FUS_OP_NEG ? fus_binary(graph, FUS_OP_XOR, bits, fus_int(graph, FUS_U16, sign))
                            : fus_binary(graph, FUS_OP_AND, bits, fus_int(graph, FUS_U16, ~sign));
    return fus_bitcast(graph, bits, fus_at(graph, x)->dtype);
}

fus_ref fus_unary(fus_graph *graph, fus_op op, fus_ref x)
{
    if (!check_operands(graph, op, &x, 1))
        return FUS_NO_REF;
    const fus_node *node = fus_at(graph, x);
    if (op == FUS_OP_ABS && fus_is(node->dtype, FUS_UNSIGNED | FUS_BOOLEAN))
        return x;
    if ((op == FUS_OP_NOT || op == FUS_OP_NEG) && node->op == op)
        return node->args[0];
    if ((op == FUS_OP_NEG || op == FUS_OP_ABS) &&
        (node->dtype == FUS_F16 || node->dtype == FUS_BF16))
        return change_narrow_sign(graph, op, x);
    return compute_in_carrier(graph, op, &x, 1);
}

static fus_op as_logic(fus_op op)
{
    if (op == FUS_OP_ADD || op == FUS_OP_MAX)
        return FUS_OP_OR;
    return op == FUS_OP_MUL || op == FUS_OP_MIN ? FUS_OP_AND : op;
}

fus_op fus_combiner_for(fus_graph *graph, fus_op combiner, fus_dtype dtype)
{
    fus_op op = dtype == FUS_BOOL ? as_logic(combiner) : combiner;
    const fus_op_row *info = fus_op_info(op);
    if (!(info->traits & FUS_REDUCES))
        fus_reject(graph, FUS_INTERNAL, "%s is not a combiner", info->name);
    return fus_check_kind(graph, info->name, dtype, info->kinds) ? op : FUS_OP_NONE;
}

static fus_ref binary_on_bools(fus_graph *graph, fus_op op, fus_ref a, fus_ref b)
{
    switch (op) {
    case FUS_OP_EQ:
        return fus_unary(graph, FUS_OP_NOT, fus_binary(graph, FUS_OP_XOR, a, b));
    case FUS_OP_LT:
        return fus_binary(graph, FUS_OP_AND, fus_unary(graph, FUS_OP_NOT, a), b);
    case FUS_OP_LE:
        return fus_binary(graph, FUS_OP_OR, fus_unary(graph, FUS_OP_NOT, a), b);
    default:
        return compute_in_carrier(graph, as_logic(op), (fus_ref[]){a, b}, 2);
    }
}

/* 1 / divisor if that is exact, else no node. Only a weight counts: a divisor that comes from a
 * shape is a power of two at some sizes, which would then need kernels of their own. */
static fus_ref exact_reciprocal(fus_graph *graph, fus_ref divisor)
{
    const fus_node *node = repeated_const(graph, divisor);
    if (!node || !node->is_weight || (node->dtype != FUS_F32 && node->dtype != FUS_F64))
        return FUS_NO_REF;
    double value =
        node->dtype == FUS_F32 ? *(const float *)node->data : *(const double *)node->data;
    int exponent;
    if (fabs(frexp(value, &exponent)) != 0.5 || !isnormal((float)(1 / value)))
        return FUS_NO_REF;
    fus_ref reciprocal = fus_float(graph, node->dtype, 1 / value);
    return fus_broadcast(graph, reciprocal, &fus_at(graph, divisor)->shape);
}

/* The f32 tensor that has just the values of an f64 one, if that is evident; else no node. */
static fus_ref as_exact_f32(fus_graph *graph, fus_ref x)
{
    const fus_node *node = fus_at(graph, x), *number = repeated_const(graph, x);
    if (node->op == FUS_OP_CAST && fus_at(graph, node->args[0])->dtype == FUS_F32)
        return node->args[0];
    const double value = number && number->is_weight ? *(const double *)number->data : NAN;
    if (!isinf(value) && !(fabs(value) <= FLT_MAX && (float)value == value))
        return FUS_NO_REF;
    const fus_shape shape = node->shape;
    return fus_broadcast(graph, fus_float(graph, FUS_F32, value), &shape);
}

fus_ref fus_binary(fus_graph *graph, fus_op op, fus_ref a, fus_ref b)
{
    const fus_ref args[] = {a, b};
    if (!check_operands(graph, op, args, 2))
        return FUS_NO_REF;
    if (fus_at(graph, a)->dtype == FUS_BOOL)
        return binary_on_bools(graph, op, a, b);
    if (fus_has_trait(op, FUS_COMPARES) && fus_at(graph, a)->dtype == FUS_F64) {
        const fus_ref narrow[] = {as_exact_f32(graph, a), as_exact_f32(graph, b)};
        if (narrow[0].index && narrow[1].index)
            return fus_binary(graph, op, narrow[0], narrow[1]);
    }
    fus_ref reciprocal = op == FUS_OP_DIV ? exact_reciprocal(graph, b) : FUS_NO_REF;
    if (reciprocal.index)
        return fus_binary(graph, FUS_OP_MUL, a, reciprocal);
    return compute_in_carrier(graph, op, args, 2);
}

static fus_ref select_between(fus_graph *graph, fus_ref condition, fus_ref a, fus_ref b)
{
    const fus_ref args[] = {condition, a, b};
    fus_shape shape;
    if (!fus_check_dtype(graph, "select", condition, FUS_BOOL) ||
        !common_shape(graph, args, 3, &shape))
        return FUS_NO_REF;
    const fus_node *known = repeated_const(graph, condition);
    if (known || a.index == b.index)
        return fus_broadcast(graph, known && *(const uint8_t *)known->data ? a : b, &shape);
    if (fus_at(graph, condition)->op == FUS_OP_NOT)
        return select_between(graph, fus_at(graph, condition)->args[0], b, a);
    return fus_add_scalar_op(graph, FUS_OP_SELECT, fus_at(graph, a)->dtype, args);
}

fus_ref fus_ternary(fus_graph *graph, fus_op op, fus_ref a, fus_ref b, fus_ref c)
{
    const fus_ref args[] = {a, b, c};
    if (!check_operands(graph, op, args, 3))
        return FUS_NO_REF;
    return op == FUS_OP_SELECT ? select_between(graph, a, b, c)
                               : compute_in_carrier(graph, op, args, 3);
}
