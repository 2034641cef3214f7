/* Shorthand over ir/build.h, so that a lowering reads like its formula. */
#pragma once

#include "base/integer.h"
#include "ir/build.h"

/* By value, because building a node moves the others. */
static inline fus_shape fus_shape_of(const fus_graph *graph, fus_ref x)
{
    return fus_at(graph, x)->shape;
}

static inline int fus_rank_of(const fus_graph *graph, fus_ref x)
{
    return fus_at(graph, x)->shape.rank;
}

static inline int64_t fus_extent_of(const fus_graph *graph, fus_ref x, int axis)
{
    return fus_at(graph, x)->shape.dims[axis];
}

static inline fus_dtype fus_type_of(const fus_graph *graph, fus_ref x)
{
    return fus_at(graph, x)->dtype;
}

/* The axes from `first` up to, but not including, `end`. */
static inline fus_axes fus_axis_range(int first, int end)
{
    return (fus_bit(end) - 1) & ~(fus_bit(first) - 1);
}

/* A scalar with the dtype of x. */
static inline fus_ref fus_like(fus_graph *graph, fus_ref x, double value)
{
    return fus_float(graph, fus_type_of(graph, x), value);
}

#define FUS_SHORTHAND(name, op)                                              \
    static inline fus_ref fus_##name(fus_graph *graph, fus_ref a, fus_ref b) \
    {                                                                        \
        return fus_binary(graph, FUS_OP_##op, a, b);                         \
    }
FUS_SHORTHAND(add, ADD)
FUS_SHORTHAND(sub, SUB)
FUS_SHORTHAND(mul, MUL)
FUS_SHORTHAND(div, DIV)
FUS_SHORTHAND(maximum, MAX)
FUS_SHORTHAND(minimum, MIN)
FUS_SHORTHAND(equal, EQ)
FUS_SHORTHAND(less, LT)
FUS_SHORTHAND(and, AND)
FUS_SHORTHAND(or, OR)
#undef FUS_SHORTHAND

static inline fus_ref fus_not(fus_graph *graph, fus_ref x)
{
    return fus_unary(graph, FUS_OP_NOT, x);
}

static inline fus_ref fus_select(fus_graph *graph, fus_ref condition, fus_ref a, fus_ref b)
{
    return fus_ternary(graph, FUS_OP_SELECT, condition, a, b);
}

/* x `op` a number. */
static inline fus_ref fus_with(fus_graph *graph, fus_ref x, fus_op op, double number)
{
    return fus_binary(graph, op, x, fus_like(graph, x, number));
}

/* The same, for an integer that a double might not hold. */
static inline fus_ref fus_with_int(fus_graph *graph, fus_ref x, fus_op op, int64_t number)
{
    return fus_binary(graph, op, x, fus_int(graph, fus_type_of(graph, x), number));
}

/* The product of some dimensions. Past FUS_MAX_ELEMENTS, it is one more than that. */
int64_t fus_volume(const fus_shape *shape, fus_axes axes);
/* The dimensions of `shape` from `first` up to `end`, added to the end of `to`. */
void fus_append_dims(fus_graph *graph, fus_shape *to, const fus_shape *shape, int first, int end);

/* A tensor whose elements all equal `value`. */
fus_ref fus_filled(fus_graph *graph, fus_dtype dtype, const fus_shape *shape, double value);
/* x with axes of size 1 around its own, so that it has `rank` and its first axis is `axis`. */
fus_ref fus_align(fus_graph *graph, fus_ref x, int axis, int rank);
/* 0, 1, ..., count - 1 as i64, along one axis of a tensor of `rank`. */
fus_ref fus_positions(fus_graph *graph, int64_t count, int axis, int rank);
/* x without these axes, which have size 1. */
fus_ref fus_squeeze(fus_graph *graph, fus_ref x, fus_axes axes);
fus_ref fus_swap_axes(fus_graph *graph, fus_ref x, int first, int second);
fus_ref fus_flip(fus_graph *graph, fus_ref x, int axis);
/* x with the axes from `first` up to `end` as one. If there are none, that one has size 1. */
fus_ref fus_join_axes(fus_graph *graph, fus_ref x, int first, int end);
/* x, with one axis taken out and put back at another place. */
fus_ref fus_move_axis(fus_graph *graph, fus_ref x, int from, int to);
/* x, with `axis` cut into groups and their members. */
fus_ref fus_split_axis(fus_graph *graph, fus_ref x, int axis, int64_t groups);
/* One position of an axis, which is left out. */
fus_ref fus_entry(fus_graph *graph, fus_ref x, int axis, int64_t position);
/* Parts of one shape, along a new axis. */
fus_ref fus_stack(fus_graph *graph, const fus_ref *parts, uint32_t count, int axis);
/* A constant is stored in its present order, once. Anything else is not worth a kernel. */
fus_ref fus_settle(fus_graph *graph, fus_ref x);
