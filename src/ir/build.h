/* Building a graph. Equal nodes are shared, and rewrites that hold for every value are applied, as
 * the nodes are made.
 *
 * A builder checks its operands. The first failure is kept in graph->error, with what was found and
 * what was expected; from then on every builder returns FUS_NO_REF. So a lowering is straight-line
 * code that is checked once, at its end.
 *
 * A result with no elements is a const, so no other node has an empty operand.
 */
#pragma once

#include "ir/graph.h"

static inline bool fus_failed(const fus_graph *graph)
{
    return graph->error->status != FUS_OK;
}

/* Records a failure, unless there is one already, and returns FUS_NO_REF. */
fus_ref fus_reject(fus_graph *graph, fus_status status, const char *format, ...) FUS_PRINTF(3, 4);

/* For a lowering that cannot work with an open size: as fus_fix, and the graph fails if it is. */
int64_t fus_fixed(fus_graph *graph, int64_t size);
void fus_fix_shape(fus_graph *graph, fus_ref x);

/* The primitive of x, which is no part of a loop's frame, on other operands of the same types. */
fus_ref fus_rebuild(fus_graph *graph, fus_ref x, const fus_ref *args);

/* Makes room for about so many more. A list that doubles leaves as much again behind in its arena.
 */
void fus_expect_nodes(fus_graph *graph, size_t count);

/* Leaves */

/* The model's input number `index`, with the dtype, shape and strides of `layout`. A strided tensor
 * becomes a view of a flat input. */
fus_ref fus_input(fus_graph *graph, uint32_t index, const fus_tensor *layout);
/* The data is copied, and known by its content. */
fus_ref fus_const(fus_graph *graph, fus_dtype dtype, const fus_shape *shape, const void *data);
/* The data is borrowed from the model. Unless it is small, it is known by its address. */
fus_ref fus_weight(fus_graph *graph, fus_dtype dtype, const fus_shape *shape, const void *data);
/* Scalars of any dtype, converted as fus_cast would. The integer may be an open size. */
fus_ref fus_float(fus_graph *graph, fus_dtype dtype, double value);
fus_ref fus_int(fus_graph *graph, fus_dtype dtype, int64_t value);
/* The i64 vector 0, 1, ..., count - 1. */
fus_ref fus_iota(fus_graph *graph, int64_t count);

/* Scalar primitives, as ir/op.h defines them, but on any dtype of the right kind, and with
 * operands broadcast as in NumPy. Operands have one dtype. */

fus_ref fus_unary(fus_graph *graph, fus_op op, fus_ref x);
fus_ref fus_binary(fus_graph *graph, fus_op op, fus_ref a, fus_ref b);
fus_ref fus_ternary(fus_graph *graph, fus_op op, fus_ref a, fus_ref b, fus_ref c);
/* Between any two dtypes, rounding once. To bool it is x != 0. */
fus_ref fus_cast(fus_graph *graph, fus_ref x, fus_dtype dtype);
/* The same, but what is beyond the dtype's finite range gives the nearer end of it. NaN gives 0 in
 * HiFloat8, as it does in integers. */
fus_ref fus_saturating_cast(fus_graph *graph, fus_ref x, fus_dtype dtype);
fus_ref fus_bitcast(fus_graph *graph, fus_ref x, fus_dtype dtype);
/* x in its carrier type. */
fus_ref fus_widen(fus_graph *graph, fus_ref x);

/* Movement. Axes are not negative. */

/* See ir/view.h. `fill` is a scalar that stands wherever the view leaves its source. It may be
 * FUS_NO_REF if the view never does, and the node then has no second operand. */
fus_ref fus_view_of(fus_graph *graph, fus_ref x, const fus_shape *shape, const fus_view *view,
                    fus_ref fill);
fus_ref fus_reshape(fus_graph *graph, fus_ref x, const fus_shape *shape);
/* Axis i of the result is axis permutation[i] of x. */
fus_ref fus_transpose(fus_graph *graph, fus_ref x, const int *permutation);
fus_ref fus_broadcast(fus_graph *graph, fus_ref x, const fus_shape *shape);
/* Elements start, start + step, ... of one axis; all `count` of them must exist. */
fus_ref fus_slice(fus_graph *graph, fus_ref x, int axis, int64_t start, int64_t step,
                  int64_t count);
/* A negative amount crops. */
fus_ref fus_pad(fus_graph *graph, fus_ref x, const int64_t *before, const int64_t *after,
                fus_ref fill);
fus_ref fus_concat(fus_graph *graph, const fus_ref *parts, uint32_t count, int axis);
/* x, of rank 1 or more, in memory of its own: a concat of one part, which is never fused away. */
fus_ref fus_stored_copy(fus_graph *graph, fus_ref x);
/* Widens *shape to what it and `other` broadcast to. Records a failure if there is no such shape.
 */
bool fus_broadcast_shape(fus_graph *graph, fus_shape *shape, const fus_shape *other);

/* result[.., j, ..] = x[.., index[.., j, ..], ..]. `index` is i64, and has the shape of x except
 * along `axis`. It is clamped to that axis, which must not be empty; see fus_require. */
fus_ref fus_gather(fus_graph *graph, fus_ref x, fus_ref index, int axis);
/* A copy of `base` in which, for each j in order, [.., index[.., j, ..], ..] is combined with
 * updates[.., j, ..], or replaced by it if `combiner` is FUS_OP_NONE. `index` is i64; it and
 * `updates` have the shape of `base` except along `axis`. An index out of range is skipped. */
fus_ref fus_scatter(fus_graph *graph, fus_ref base, fus_ref index, fus_ref updates, int axis,
                    fus_op combiner);

/* Reductions. A narrow dtype is accumulated in its carrier and narrowed once. */

/* The scalar that the combiner leaves any value unchanged by. */
fus_ref fus_identity(fus_graph *graph, fus_op combiner, fus_dtype dtype);
/* Reduced axes keep size 1. Over no elements, the result is the combiner's identity. */
fus_ref fus_reduce(fus_graph *graph, fus_op combiner, fus_ref x, fus_axes axes);
/* Inclusive, in order. */
fus_ref fus_scan(fus_graph *graph, fus_op combiner, fus_ref x, int axis);
/* The i64 positions that sort the last axis upward. Stable; NaN is largest; -0 ties with +0. */
fus_ref fus_argsort(fus_graph *graph, fus_ref x);
/* [B, M, K] times [B, K, N] gives [B, M, N], in the operands' carrier type: the caller narrows. */
fus_ref fus_contract(fus_graph *graph, fus_ref a, fus_ref b);
/* The same, sooner but in another order, where the operator itself makes M and N 1. */
fus_ref fus_dot_products(fus_graph *graph, fus_ref a, fus_ref b);

/* select(condition, product, otherwise), where the condition seldom holds. If it is in memory and
 * the product is a contraction, a back end skips the tiles of that which nothing selects. */
fus_ref fus_select_seldom(fus_graph *graph, fus_ref condition, fus_ref product, fus_ref otherwise);

/* Processors multiply 16-bit integers two to a lane, exactly. An integer sum may take its terms in
 * any order, so the first half of an axis is paired with the second, and both are read in order. */

/* Whether x is carried in i32, and evidently has only values that i16 can hold. */
bool fus_fits_i16(const fus_graph *graph, fus_ref x);
/* The i32 pairs of such a tensor. `axis` is halved, after a zero is added if it is odd. */
fus_ref fus_pair_up(fus_graph *graph, fus_ref x, int axis);
/* As fus_contract, but of pairs or other words; see FUS_DOT_OPS. With FUS_OP_NONE, just that. */
fus_ref fus_contract_by(fus_graph *graph, fus_op term, fus_ref a, fus_ref b);

/* Values that are no tensors. They only pass between lowerings: nothing is computed from them. */

/* The items are its operands. */
fus_ref fus_list(fus_graph *graph, fus_dtype dtype, fus_refs items);
/* An optional value that is not there. */
fus_ref fus_absent(fus_graph *graph, fus_dtype dtype);

static inline bool fus_is_tensor(const fus_graph *graph, fus_ref x)
{
    return fus_at(graph, x)->op != FUS_OP_LIST && fus_at(graph, x)->op != FUS_OP_ABSENT;
}

static inline bool fus_are_like_tensors(const fus_graph *graph, fus_ref a, fus_ref b)
{
    return fus_is_tensor(graph, a) && fus_is_tensor(graph, b) &&
           fus_shape_equal(&fus_at(graph, a)->shape, &fus_at(graph, b)->shape);
}

/* Records a failure if x, which `what` names, is not one. False if the graph has failed. */
bool fus_expect_tensor(fus_graph *graph, fus_ref x, const char *what);

/* Roots */

void fus_output(fus_graph *graph, fus_ref x);
/* A scalar that reduces all of x, by a combiner whose result repeats cannot change. So those of a
 * broadcast are not visited. */
fus_ref fus_reduce_distinct(fus_graph *graph, fus_op combiner, fus_ref x);
/* Makes a run fail unless `holds` is true everywhere. The message names the current origin, then
 * gives `before`, an element of the integer tensor `values` where it is false (unless that is
 * FUS_NO_REF), and `after`. The texts must live as long as the graph. */
void fus_require(fus_graph *graph, fus_ref holds, fus_ref values, const char *before,
                 const char *after);
