#include "support/random_graph.h"

#include "reference/arithmetic.h"
#include "reference/array.h"

#include "base/integer.h"

/* A step makes a new value from x, or returns x if it does not apply. */
typedef fus_ref step(generator *maker, fus_ref x);

static fus_shape shape_of(const generator *maker, fus_ref x)
{
    return fus_at(maker->graph, x)->shape;
}

static fus_dtype dtype_of(const generator *maker, fus_ref x)
{
    return fus_at(maker->graph, x)->dtype;
}

static int random_axis(generator *maker, const fus_shape *shape)
{
    return (int)roll(&maker->luck, 0, shape->rank - 1);
}

/* How long `axis` may become. */
static int64_t room_along(const generator *maker, fus_shape shape, int axis)
{
    shape.dims[axis] = 1;
    return maker->most_elements / fus_max(fus_elements(&shape), 1);
}

static fus_ref as_kind(generator *maker, fus_ref x, unsigned kinds)
{
    return fus_is(dtype_of(maker, x), kinds)
               ? x
               : fus_cast(maker->graph, x, random_dtype(maker, kinds));
}

/* The bits of a computed NaN are not promised, so they must not become a number. */
static fus_ref bitcast(generator *maker, fus_ref x)
{
    fus_graph *graph = maker->graph;
    fus_dtype from = dtype_of(maker, x), to;
    do
        to = roll_dtype(&maker->luck, FUS_NUMBER);
    while (fus_dtype_size(to) != fus_dtype_size(from));
    if (fus_is(from, FUS_FLOAT)) {
        fus_ref is_number = fus_binary(graph, FUS_OP_EQ, x, x);
        x = fus_ternary(graph, FUS_OP_SELECT, is_number, x, fus_int(graph, from, 1));
    }
    return fus_bitcast(graph, x, to);
}

static fus_ref apply(generator *maker, fus_op op, fus_ref x)
{
    fus_graph *graph = maker->graph;
    x = as_kind(maker, x, fus_op_info(op)->kinds);
    if (op == FUS_OP_CAST)
        return fus_cast(graph, x, random_dtype(maker, FUS_ANY_KIND));
    if (op == FUS_OP_BITCAST)
        return bitcast(maker, x);
    if (fus_op_info(op)->arity == 1)
        return fus_unary(graph, op, x);

    fus_shape shape = shape_of(maker, x);
    fus_ref y = random_partner(maker, dtype_of(maker, x), &shape);
    bool is_swapped = one_in(&maker->luck, 3);
    fus_ref a = is_swapped ? y : x, b = is_swapped ? x : y;
    if (fus_op_info(op)->arity == 2)
        return fus_binary(graph, op, a, b);
    fus_dtype first = op == FUS_OP_SELECT ? FUS_BOOL : dtype_of(maker, x);
    return fus_ternary(graph, op, random_partner(maker, first, &shape), a, b);
}

static fus_ref any_scalar_op(generator *maker, fus_ref x)
{
    for (;;) {
        fus_op op = (fus_op)roll(&maker->luck, 0, FUS_OP_CONTRACT);
        const fus_op_row *info = fus_op_info(op);
        if (info->arity > 0 && (fus_is(dtype_of(maker, x), info->kinds) || one_in(&maker->luck, 8)))
            return apply(maker, op, x);
    }
}

static fus_ref common_scalar_op(generator *maker, fus_ref x)
{
    static const fus_op ops[] = {FUS_OP_ADD, FUS_OP_SUB,    FUS_OP_MUL,
                                 FUS_OP_MAX, FUS_OP_SELECT, FUS_OP_CAST};
    return apply(maker, ROLL_FROM(&maker->luck, ops), x);
}

static fus_ref transpose(generator *maker, fus_ref x)
{
    int permutation[FUS_MAX_RANK];
    roll_permutation(&maker->luck, shape_of(maker, x).rank, permutation);
    return fus_transpose(maker->graph, x, permutation);
}

/* Deals the prime factors of the size out to new axes, in order or not. */
static fus_ref reshape(generator *maker, fus_ref x)
{
    const fus_shape old = shape_of(maker, x);
    fus_shape shape = {(int)roll(&maker->luck, 1, 4), {1, 1, 1, 1}};
    bool is_in_order = !one_in(&maker->luck, 4);
    int axis = 0;
    for (int a = 0; a < old.rank; a++) {
        shape.dims[axis] *= old.dims[a] != 0;
        for (int64_t left = old.dims[a], factor = 2; left > 1; left /= factor) {
            while (left % factor != 0)
                factor++;
            shape.dims[axis] *= factor;
            if (!is_in_order)
                axis = random_axis(maker, &shape);
            else if (axis + 1 < shape.rank && one_in(&maker->luck, left == factor ? 2 : 5))
                axis++;
        }
    }
    return fus_reshape(maker->graph, x, &shape);
}

static fus_ref slice(generator *maker, fus_ref x)
{
    static const int64_t steps[] = {1, 1, 1, 1, 2, 3, -1, -2};
    const fus_shape shape = shape_of(maker, x);
    int axis = random_axis(maker, &shape);
    int64_t size = shape.dims[axis], stride = ROLL_FROM(&maker->luck, steps);
    if (size == 0)
        return x;
    int64_t skipped = roll(&maker->luck, 0, size / 2);
    int64_t most = fus_ceil_div(size - skipped, stride < 0 ? -stride : stride);
    return fus_slice(maker->graph, x, axis, stride < 0 ? size - 1 - skipped : skipped, stride,
                     roll(&maker->luck, (most + 1) / 2, most));
}

static fus_ref random_fill(generator *maker, fus_ref x)
{
    return random_partner(maker, dtype_of(maker, x), &(fus_shape){0});
}

static fus_ref pad(generator *maker, fus_ref x)
{
    const fus_shape shape = shape_of(maker, x);
    int64_t before[FUS_MAX_RANK] = {0}, after[FUS_MAX_RANK] = {0};
    for (int64_t i = roll(&maker->luck, 1, 2); i > 0; i--) {
        int axis = random_axis(maker, &shape);
        before[axis] = roll(&maker->luck, -(shape.dims[axis] > 1), 3);
        after[axis] = roll(&maker->luck, 0, shape.dims[axis] > 16 ? 20 : 2);
    }
    return fus_pad(maker->graph, x, before, after, random_fill(maker, x));
}

/* Adds an axis: a repeat, or a window that slides along another and may hang over its ends. */
static fus_ref add_axis(generator *maker, fus_ref x)
{
    dice *luck = &maker->luck;
    fus_shape shape = shape_of(maker, x);
    if (shape.rank >= MOST_RANDOM_RANK)
        return x;
    fus_view view = fus_identity_view(&shape);
    int added = shape.rank;
    shape.dims[added] = random_extent(maker, maker->most_elements / (fus_elements(&shape) + 1));
    if (added > 0 && one_in(luck, 2)) {
        int axis = random_axis(maker, &shape);
        shape.dims[added] = roll(luck, 2, 3);
        view.moves[added] = (fus_move){axis, roll(luck, 1, 2)};
        view.moves[axis] = (fus_move){axis, roll(luck, 1, 3)};
        view.origin[axis] = -roll(luck, 0, 1);
        int64_t span = shape.dims[axis] - view.moves[added].step * (shape.dims[added] - 1);
        shape.dims[axis] =
            fus_max(fus_ceil_div(span - 2 * view.origin[axis], view.moves[axis].step), 1);
    }
    shape.rank++;
    x = fus_view_of(maker->graph, x, &shape, &view, random_fill(maker, x));
    return one_in(luck, 2) ? transpose(maker, x) : x;
}

static fus_ref diagonal(generator *maker, fus_ref x)
{
    const fus_shape old = shape_of(maker, x);
    if (old.rank < 2 || old.dims[old.rank - 1] == 0)
        return x;
    int row = old.rank - 2;
    fus_shape shape = old;
    shape.dims[row] *= shape.dims[--shape.rank];
    fus_view view = fus_identity_view(&shape);
    view.moves[row] = (fus_move){row, old.dims[row + 1] + 1};
    shape.dims[row] = fus_min(old.dims[row], old.dims[row + 1]);
    return fus_view_of(maker->graph, x, &shape, &view, FUS_NO_REF);
}

static fus_ref concat(generator *maker, fus_ref x)
{
    fus_ref parts[24];
    fus_shape shape = shape_of(maker, x);
    int axis = random_axis(maker, &shape);
    int64_t count = roll(&maker->luck, 2, one_in(&maker->luck, 5) ? FUS_COUNT(parts) : 4);
    int64_t place = roll(&maker->luck, 0, count - 1);
    for (int64_t i = 0; i < count; i++) {
        shape = shape_of(maker, x);
        if (count > 3 || one_in(&maker->luck, 2))
            shape.dims[axis] = random_extent(maker, room_along(maker, shape, axis) / count);
        parts[i] = i == place ? x : random_tensor(maker, dtype_of(maker, x), &shape);
        if (one_in(&maker->luck, 3))
            parts[i] = fus_binary(maker->graph, FUS_OP_ADD, parts[i], parts[i]);
    }
    return fus_concat(maker->graph, parts, (uint32_t)count, axis);
}

/* Indices along `axis` of x. Most are in range, and they need not change along the other axes. */
static fus_ref random_indices(generator *maker, fus_ref x, int axis)
{
    fus_graph *graph = maker->graph;
    fus_shape shape = shape_of(maker, x);
    int64_t extent = shape.dims[axis];
    shape.dims[axis] = random_extent(maker, room_along(maker, shape, axis));
    fus_shape varying = shape;
    for (int a = 0; a < shape.rank; a++)
        if (a != axis && !one_in(&maker->luck, 3))
            varying.dims[a] = 1;
    fus_ref indices = random_tensor(maker, FUS_I64, &varying);
    if (extent > 9) {
        indices = fus_binary(graph, FUS_OP_MUL, indices, fus_int(graph, FUS_I64, extent / 9 + 1));
        indices = fus_unary(graph, FUS_OP_ABS, indices);
    }
    return fus_broadcast(graph, indices, &shape);
}

static fus_ref gather(generator *maker, fus_ref x)
{
    const fus_shape shape = shape_of(maker, x);
    int axis = random_axis(maker, &shape);
    return shape.dims[axis] ? fus_gather(maker->graph, x, random_indices(maker, x, axis), axis) : x;
}

static fus_op random_combiner(generator *maker, fus_ref x)
{
    static const fus_op ops[] = {FUS_OP_ADD, FUS_OP_ADD, FUS_OP_ADD, FUS_OP_MUL, FUS_OP_MAX,
                                 FUS_OP_MIN, FUS_OP_AND, FUS_OP_OR,  FUS_OP_XOR};
    return ops[roll(&maker->luck, 0, fus_is(dtype_of(maker, x), FUS_FLOAT) ? 5 : 8)];
}

static fus_ref scatter(generator *maker, fus_ref x)
{
    fus_shape shape = shape_of(maker, x);
    int axis = random_axis(maker, &shape);
    fus_ref indices = random_indices(maker, x, axis);
    shape = shape_of(maker, indices);
    fus_ref updates = random_tensor(maker, dtype_of(maker, x), &shape);
    fus_op combiner = one_in(&maker->luck, 2) ? FUS_OP_NONE : random_combiner(maker, x);
    return fus_scatter(maker->graph, x, indices, updates, axis, combiner);
}

static fus_ref scan(generator *maker, fus_ref x)
{
    int axis = random_axis(maker, &fus_at(maker->graph, x)->shape);
    return fus_scan(maker->graph, random_combiner(maker, x), x, axis);
}

static fus_ref sort(generator *maker, fus_ref x)
{
    fus_ref order = fus_argsort(maker->graph, x);
    return one_in(&maker->luck, 2)
               ? order
               : fus_gather(maker->graph, x, order, shape_of(maker, x).rank - 1);
}

static fus_axes random_axes(generator *maker, fus_ref x)
{
    int rank = shape_of(maker, x).rank;
    return one_in(&maker->luck, 3) ? fus_bit(rank - 1)
                                   : (fus_axes)roll(&maker->luck, 1, fus_bit(rank) - 1);
}

static fus_ref reduce(generator *maker, fus_ref x)
{
    fus_axes axes = random_axes(maker, x);
    return fus_reduce(maker->graph, random_combiner(maker, x), x, axes);
}

/* Reduce, broadcast, reduce, as in a softmax or a norm. */
static fus_ref normalize(generator *maker, fus_ref x)
{
    static const fus_op ops[] = {FUS_OP_SUB, FUS_OP_DIV, FUS_OP_MUL};
    fus_axes axes = random_axes(maker, x);
    x = as_kind(maker, x, FUS_NUMBER);
    for (int64_t i = roll(&maker->luck, 1, 3); i > 0; i--) {
        fus_ref total = fus_reduce(maker->graph, random_combiner(maker, x), x, axes);
        if (one_in(&maker->luck, 2))
            total = apply(maker, FUS_OP_ADD, total);
        FUS_PUSH(maker->graph->arena, maker->values, total);
        x = fus_binary(maker->graph, ROLL_FROM(&maker->luck, ops), x, total);
    }
    return x;
}

static fus_ref swap_last_axes(generator *maker, fus_ref x)
{
    return fus_transpose(maker->graph, x, (int[]){0, 2, 1});
}

static fus_ref contract(generator *maker, fus_ref x)
{
    fus_graph *graph = maker->graph;
    x = as_kind(maker, x, FUS_NUMBER);
    const fus_shape old = shape_of(maker, x);
    fus_shape left = {3, {1, 1, old.dims[old.rank - 1]}};
    int batch_rank = (int)roll(&maker->luck, 0, fus_max(old.rank - 2, 0));
    for (int a = 0; a + 1 < old.rank; a++)
        left.dims[a >= batch_rank] *= old.dims[a];
    x = fus_reshape(graph, x, &left);

    int64_t room = fus_min(room_along(maker, left, 1), room_along(maker, left, 2));
    fus_shape right = {3, {left.dims[0], left.dims[2], random_extent(maker, fus_min(room, 1001))}};
    const fus_shape turned = {3, {right.dims[0], right.dims[2], right.dims[1]}};
    fus_ref other = one_in(&maker->luck, 3)
                        ? swap_last_axes(maker, random_tensor(maker, dtype_of(maker, x), &turned))
                        : random_tensor(maker, dtype_of(maker, x), &right);
    if (one_in(&maker->luck, 4))
        other = apply(maker, FUS_OP_MUL, other);
    if (one_in(&maker->luck, 3)) {
        other = swap_last_axes(maker, other);
        return fus_contract(graph, other, swap_last_axes(maker, x));
    }
    return fus_contract(graph, x, other);
}

/* A requirement that holds, though only the data shows it. */
static fus_ref require(generator *maker, fus_ref x)
{
    fus_ref values = fus_cast(maker->graph, x, FUS_I32);
    fus_require(maker->graph, fus_binary(maker->graph, FUS_OP_LE, values, values), values, "", "");
    return x;
}

static step *random_step(generator *maker, fus_ref x)
{
    static step *const on_scalars[] = {any_scalar_op, common_scalar_op, add_axis, reshape};
    static step *const elementwise[] = {any_scalar_op, common_scalar_op};
    static step *const others[] = {transpose, transpose, reshape,   reshape,  slice,    slice,
                                   pad,       add_axis,  add_axis,  diagonal, concat,   concat,
                                   gather,    gather,    scatter,   scan,     sort,     reduce,
                                   reduce,    normalize, normalize, contract, contract, require};
    if (shape_of(maker, x).rank == 0)
        return ROLL_FROM(&maker->luck, on_scalars);
    return one_in(&maker->luck, 2) ? ROLL_FROM(&maker->luck, elementwise)
                                   : ROLL_FROM(&maker->luck, others);
}

static fus_ref random_value(generator *maker)
{
    return maker->values.items[roll(&maker->luck, 0, maker->values.count - 1)];
}

generator grow_random_graph(fus_graph *graph, uint64_t seed)
{
    static const int64_t sizes[] = {200, 1000, 1000, 5000, 20000, 150000, 600000};
    generator maker = {.luck = {seed}, .graph = graph, .memory = {.arena = graph->arena}};
    maker.most_elements = ROLL_FROM(&maker.luck, sizes);
    maker.is_mostly_f32 = one_in(&maker.luck, 2);
    const fus_shape shape = random_shape(&maker);
    fus_ref x = random_leaf(&maker, random_dtype(&maker, FUS_ANY_KIND), &shape);

    for (int64_t i = roll(&maker.luck, 2, 14); i > 0; i--) {
        FUS_PUSH(graph->arena, maker.values, x);
        if (one_in(&maker.luck, 6)) {
            fus_output(graph, x);
            x = random_value(&maker);
        }
        fus_ref next = random_step(&maker, x)(&maker, x);
        if (fus_elements(&fus_at(graph, next)->shape) <= 2 * maker.most_elements)
            x = next;
    }
    fus_output(graph, x);
    if (one_in(&maker.luck, 3))
        fus_output(graph, random_value(&maker));
    return maker;
}

bool have_same_bits(const fus_node *node, const void *first, const void *second)
{
    for (int64_t i = 0; i < fus_elements(&node->shape); i++) {
        uint64_t a = fus_get_element(&(fus_array){.node = node, .data = first}, i);
        uint64_t b = fus_get_element(&(fus_array){.node = node, .data = second}, i);
        if (a != b && !(fus_encodes_nan(node->dtype, a) && fus_encodes_nan(node->dtype, b)))
            return false;
    }
    return true;
}
