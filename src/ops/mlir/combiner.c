#include "ops/mlir/combiner.h"

#include "ir/rewrite.h"
#include "ops/shared/composite.h"

#include <math.h>
#include <string.h>

fus_combiner fus_combiner_attribute(fus_lowering *node)
{
    static const fus_combiner combiners[] = {
        {.op = FUS_OP_ADD},
        {.op = FUS_OP_MUL},
        {.op = FUS_OP_AND},
        {.op = FUS_OP_OR},
        {.op = FUS_OP_XOR},
        {.op = FUS_OP_MAX},
        {.op = FUS_OP_MIN},
        {.op = FUS_OP_MAX, .is_unsigned = true},
        {.op = FUS_OP_MIN, .is_unsigned = true},
        {.op = FUS_OP_MAX, .skips_nan = true},
        {.op = FUS_OP_MIN, .skips_nan = true},
    };
    return combiners[fus_choice(node, "combiner",
                                "add mul and or xor max min umax umin maxnum minnum")];
}

fus_ref fus_as_combined(fus_graph *graph, fus_combiner combiner, fus_ref x)
{
    fus_dtype dtype = fus_type_of(graph, x);
    if (dtype == FUS_BOOL && combiner.op >= FUS_OP_AND && combiner.op <= FUS_OP_XOR)
        return x;
    if (dtype == FUS_BOOL) {
        /* In the top bit of a word, one bit wraps and compares as it would on its own. */
        fus_dtype word = combiner.is_unsigned ? FUS_U32 : FUS_I32;
        int64_t truth = combiner.op == FUS_OP_MUL ? 1 : INT32_MIN;
        return fus_select(graph, x, fus_int(graph, word, truth), fus_int(graph, word, 0));
    }
    if (combiner.is_unsigned && fus_is(dtype, FUS_SIGNED))
        x = fus_bitcast(graph, x, fus_dtype_of(FUS_UNSIGNED, fus_dtype_size(dtype)));
    return fus_widen(graph, x);
}

fus_ref fus_combine(fus_graph *graph, fus_combiner combiner, fus_ref a, fus_ref b)
{
    if (combiner.skips_nan) {
        a = fus_select(graph, fus_is_nan(graph, a), b, a);
        b = fus_select(graph, fus_is_nan(graph, b), a, b);
    }
    return fus_binary(graph, combiner.op, a, b);
}

typedef fus_ref accumulation(fus_graph *graph, fus_op combiner, fus_ref x, fus_axes axes);

static fus_ref accumulate(fus_graph *graph, accumulation *fold, fus_combiner combiner, fus_ref x,
                          fus_axes axes)
{
    if (!combiner.skips_nan || !fus_is(fus_type_of(graph, x), FUS_FLOAT))
        return fold(graph, combiner.op, x, axes);
    fus_ref is_number = fus_equal(graph, x, x);
    fus_ref loser = fus_like(graph, x, combiner.op == FUS_OP_MAX ? -INFINITY : INFINITY);
    fus_ref extreme = fold(graph, combiner.op, fus_select(graph, is_number, x, loser), axes);
    fus_ref has_number = fold(graph, FUS_OP_OR, is_number, axes);
    return fus_select(graph, has_number, extreme, fus_like(graph, x, NAN));
}

fus_ref fus_reduce_by(fus_graph *graph, fus_combiner combiner, fus_ref x, fus_axes axes)
{
    return axes ? accumulate(graph, fus_reduce, combiner, x, axes) : x;
}

static fus_ref scan_along(fus_graph *graph, fus_op combiner, fus_ref x, fus_axes axes)
{
    return fus_scan(graph, combiner, x, fus_next_bit(axes, 0));
}

fus_ref fus_scan_by(fus_graph *graph, fus_combiner combiner, fus_ref x, int axis)
{
    return accumulate(graph, scan_along, combiner, x, fus_bit(axis));
}

/* The axes of each set in turn. */
static void list_axes(const fus_axes sets[4], int order[FUS_MAX_RANK])
{
    for (int i = 0; i < 4; i++)
        FUS_EACH_BIT (axis, sets[i])
            *order++ = axis;
}

/* x as a stack of matrices. It has size 1 on the last set of axes. */
static fus_ref as_matrices(fus_graph *graph, fus_ref x, const fus_axes sets[4])
{
    fus_shape shape = fus_shape_of(graph, x);
    fus_shape stack = {3, {0}};
    for (int i = 0; i < 3; i++)
        stack.dims[i] = fus_volume(&shape, sets[i]);
    int order[FUS_MAX_RANK] = {0};
    list_axes(sets, order);
    return fus_reshape(graph, fus_transpose(graph, x, order), &stack);
}

fus_ref fus_sum_of_products(fus_graph *graph, fus_ref a, fus_ref b, fus_axes axes)
{
    if (fus_failed(graph))
        return FUS_NO_REF;
    fus_shape left = fus_shape_of(graph, a);
    fus_shape right = fus_shape_of(graph, b);
    fus_axes rows = 0;
    fus_axes columns = 0;
    fus_axes kept = fus_axis_range(0, left.rank) & ~axes;
    FUS_EACH_BIT (axis, kept) {
        if (right.dims[axis] == 1)
            rows |= fus_bit(axis);
        else if (left.dims[axis] == 1)
            columns |= fus_bit(axis);
    }
    fus_axes batch = kept & ~rows & ~columns;
    a = as_matrices(graph, a, (fus_axes[]){batch, rows, axes, columns});
    b = as_matrices(graph, b, (fus_axes[]){batch, axes, columns, rows});

    int order[FUS_MAX_RANK] = {0};
    int inverse[FUS_MAX_RANK] = {0};
    list_axes((fus_axes[]){batch, rows, columns, axes}, order);
    fus_shape product = {.rank = left.rank};
    for (int i = 0; i < left.rank; i++) {
        const fus_shape *owner = fus_has_bit(columns, order[i]) ? &right : &left;
        product.dims[i] = fus_has_bit(axes, order[i]) ? 1 : owner->dims[order[i]];
        inverse[order[i]] = i;
    }
    if (rows | columns)
        fus_apply_precision(graph, FUS_IN_MATRIX_PRODUCTS, &a, &b);
    fus_ref sums = (kept ? fus_contract : fus_dot_products)(graph, a, b);
    return fus_transpose(graph, fus_reshape(graph, sums, &product), inverse);
}

bool fus_is_all_zero_bits(const fus_graph *graph, fus_ref x)
{
    const fus_node *node = fus_at(graph, x);
    if (node->op == FUS_OP_VIEW && node->arg_count == 1)
        node = fus_at(graph, node->args[0]);
    return node->op == FUS_OP_CONST && fus_elements(&node->shape) == 1 &&
           memcmp(node->data, &(uint64_t){0}, fus_dtype_size(node->dtype)) == 0;
}

fus_ref fus_accumulate_into(fus_graph *graph, fus_ref start, fus_ref sums)
{
    return fus_is_all_zero_bits(graph, start) ? sums
                                              : fus_add(graph, fus_widen(graph, start), sums);
}

fus_ref fus_scatter_by(fus_lowering *node, fus_ref base, fus_ref index, fus_ref updates)
{
    fus_graph *graph = node->graph;
    if (!fus_find_attribute(node->call, "combiner"))
        return fus_scatter(graph, base, index, updates, 0, FUS_OP_NONE);
    const fus_combiner combiner = fus_combiner_attribute(node);
    if (combiner.skips_nan)
        return fus_reject(graph, FUS_UNSUPPORTED, "a scatter cannot skip NaNs");
    return fus_scatter(graph, fus_as_combined(graph, combiner, base), index,
                       fus_as_combined(graph, combiner, updates), 0, combiner.op);
}
