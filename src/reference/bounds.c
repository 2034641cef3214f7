#include "reference/bounds.h"

#include "reference/arithmetic.h"
#include "reference/attend.h"
#include "reference/primitives.h"

#include <float.h>
#include <math.h>

bool fus_is_inexact(const fus_node *node)
{
    bool accumulates = (node->op == FUS_OP_REDUCE || node->op == FUS_OP_SCAN) &&
                       (node->combiner == FUS_OP_ADD || node->combiner == FUS_OP_MUL);
    return fus_has_trait(node->op, FUS_TRANSCENDENTAL) || node->op == FUS_OP_ATTEND ||
           (fus_is(node->dtype, FUS_FLOAT) && (accumulates || node->op == FUS_OP_CONTRACT));
}

static double finite_magnitude(double term)
{
    return isfinite(term) ? fabs(term) : 0;
}

static double growing_factor(double term)
{
    return fmax(finite_magnitude(term), 1);
}

static double shrinking_factor(double term)
{
    return term == 0 ? 1 : fmin(fabs(term), 1);
}

/* The node's result when every term is distorted. */
static fus_array compute_distorted(const fus_bound *bound, double (*distort)(double),
                                   fus_arena *arena)
{
    const fus_node *node = bound->node;
    fus_array *distorted = FUS_NEW(arena, fus_array, node->arg_count);
    const fus_array **operands = FUS_NEW(arena, const fus_array *, node->arg_count);
    for (uint32_t a = 0; a < node->arg_count; a++) {
        distorted[a] = *bound->operands[a];
        distorted[a].distort = distort;
        operands[a] = &distorted[a];
    }
    void *result = fus_alloc(arena, (size_t)fus_node_bytes(node), 1);
    fus_compute(node, operands, result, arena);
    return (fus_array){.node = node, .data = result};
}

fus_bound fus_bound_for(const fus_node *node, const fus_array *const *operands, fus_arena *arena)
{
    fus_bound bound = {.node = node, .operands = operands};
    if (node->op == FUS_OP_ATTEND) {
        float *errors = FUS_NEW(arena, float, fus_elements(&node->shape));
        fus_bound_attention(node, operands, errors, arena);
        bound.largest = (fus_array){.node = node, .data = errors};
    } else if (node->combiner == FUS_OP_MUL) {
        bound.largest = compute_distorted(&bound, growing_factor, arena);
        bound.smallest = compute_distorted(&bound, shrinking_factor, arena);
    } else if (!fus_is_scalar_op(node->op)) {
        bound.largest = compute_distorted(&bound, finite_magnitude, arena);
    }
    return bound;
}

static double real_at(const fus_array *array, int64_t index)
{
    return fus_decode_float(array->node->dtype, fus_get_element(array, index));
}

/* The floats from one to the other. A zero or an infinity among the operands, or a change of sign,
 * allows none. */
static double ulps_between(const fus_bound *bound, int64_t index, uint64_t found, uint64_t expected)
{
    fus_dtype dtype = bound->node->dtype;
    for (uint32_t a = 0; a < bound->node->arg_count; a++) {
        double operand = real_at(bound->operands[a], index);
        if (operand == 0 || isinf(operand))
            return INFINITY;
    }
    double a = fus_decode_float(dtype, found), b = fus_decode_float(dtype, expected);
    if (isnan(a) || isnan(b) || !signbit(a) != !signbit(b))
        return INFINITY;
    return (double)(found > expected ? found - expected : expected - found);
}

static double term_count(const fus_bound *bound)
{
    const fus_node *node = bound->node;
    const fus_shape *shape = &bound->operands[0]->node->shape;
    if (node->op == FUS_OP_REDUCE)
        return (double)fus_elements(shape) / (double)fus_elements(&node->shape);
    if (node->op == FUS_OP_SCAN)
        return (double)shape->dims[node->axis];
    const fus_dot_row *words = fus_dot_info(node->combiner);
    return (double)shape->dims[2] * (words ? words->parts : 1);
}

typedef struct {
    double roundoff, tiniest, smallest_normal, largest;
} float_limits;

static double share_of_bound(const fus_bound *bound, int64_t index, double found, double expected)
{
    const float_limits limits = bound->node->dtype == FUS_F32
                                    ? (float_limits){0x1p-24, FLT_TRUE_MIN, FLT_MIN, FLT_MAX}
                                    : (float_limits){0x1p-53, DBL_TRUE_MIN, DBL_MIN, DBL_MAX};
    bool is_product = bound->node->combiner == FUS_OP_MUL;
    double largest = real_at(&bound->largest, index);

    /* Where a partial result can leave the range, the order decides, and any order is allowed. */
    if (!(largest <= limits.largest / 2) ||
        (is_product && real_at(&bound->smallest, index) < 2 * limits.smallest_normal))
        return 0;
    if (!isfinite(found) || !isfinite(expected))
        return INFINITY;

    if (bound->node->op == FUS_OP_ATTEND)
        return fabs(found - expected) / largest;

    double terms = term_count(bound);
    /* The contract's figure is for f32 sums. Others may round once for each term. */
    bool is_f32_sum = bound->node->dtype == FUS_F32 && !is_product;
    double roundings = is_f32_sum ? 8 + fmin(sqrt(terms), 256) : terms;
    double allowed = limits.roundoff * roundings * (is_product ? fabs(expected) : largest);
    /* The result's own rounding, and that of products too small to be normal. */
    const bool flushes = bound->node->combiner == FUS_OP_DOT_FTZ;
    allowed += limits.roundoff * fabs(expected) +
               terms * (flushes ? limits.smallest_normal : limits.tiniest);
    return fabs(found - expected) / allowed;
}

double fus_error_at(const fus_bound *bound, int64_t index, uint64_t found, uint64_t expected)
{
    fus_dtype dtype = bound->node->dtype;
    if (found == expected || (fus_encodes_nan(dtype, found) && fus_encodes_nan(dtype, expected)))
        return 0;
    if (fus_is_scalar_op(bound->node->op))
        return ulps_between(bound, index, found, expected);
    return share_of_bound(bound, index, fus_decode_float(dtype, found),
                          fus_decode_float(dtype, expected));
}
