/* Control flow: the scf dialect, and assertions.
 *
 * Where the instances of a kernel may part ways, they do as the threads of a GPU's warp do. All go
 * through both sides of a branch, and around a loop until the last is done. Those that are not
 * `active` there store nothing, fail no check, and keep their values.
 */
#include "frontend/mlir/flow.h"

#include <string.h>

/* Values */

static mlir_knowns operands_from(mlir_converter *converter, uint32_t first)
{
    mlir_knowns values = {0};
    for (uint32_t i = first; i < mlir_operand_count(converter); i++)
        FUS_PUSH(converter->arena, values, mlir_known_operand(converter, i));
    return values;
}

static mlir_values values_from(mlir_values values, uint32_t first)
{
    return first < values.count ? (mlir_values){values.items + first, values.count - first}
                                : (mlir_values){0};
}

static bool expect_types(mlir_converter *converter, const char *what, mlir_values found,
                         mlir_values expected)
{
    if (found.count != expected.count)
        mlir_reject(converter, FUS_INVALID, "%s: found %u values, expected %u", what, found.count,
                    expected.count);
    for (uint32_t i = 0; i < found.count && !mlir_rejected(converter); i++)
        mlir_expect_type(converter, what, &found.items[i]->type, &expected.items[i]->type);
    return !mlir_rejected(converter);
}

/* A view that has come through a branch or a loop has the static sizes of its type again. */
static mlir_known typed(mlir_converter *converter, mlir_known value, const mlir_type *type)
{
    if (!value.view || value.view->rank != type->shape.rank)
        return value;
    mlir_view *view = MLIR_KEEP(converter->arena, mlir_view, *value.view);
    for (int axis = 0; axis < view->rank; axis++)
        if (type->shape.dims[axis] != FUS_UNKNOWN)
            view->sizes[axis] = mlir_index(converter, view->bounds[axis] = type->shape.dims[axis]);
    return (mlir_known){.view = view};
}

static void set_results(mlir_converter *converter, mlir_knowns values)
{
    for (uint32_t i = 0; i < values.count && !mlir_rejected(converter); i++)
        mlir_set_known(converter, i,
                       typed(converter, values.items[i], mlir_result_type(converter, i)));
}

/* Regions */

/* The operator that ends the region, which must have this name. NULL after a failure. */
static const mlir_op *terminator(mlir_converter *converter, const mlir_region *region,
                                 const char *name)
{
    const mlir_op *last =
        region && region->ops.count > 0 ? region->ops.items[region->ops.count - 1] : NULL;
    if (!last || strcmp(last->name, name) != 0)
        mlir_reject(converter, FUS_INVALID, "expected a region that ends with %s", name);
    return mlir_rejected(converter) ? NULL : last;
}

/* Converts a region that has a terminator, and gives the operands of that. */
static mlir_knowns run_region(mlir_converter *converter, const mlir_region *region,
                              mlir_knowns arguments)
{
    mlir_bind_arguments(converter, region, arguments.items, arguments.count);
    for (uint32_t i = 0; i < arguments.count && !mlir_rejected(converter); i++) {
        const mlir_value *argument = region->arguments.items[i];
        converter->known[argument->index] = typed(converter, arguments.items[i], &argument->type);
    }
    if (mlir_enter(converter->in)) {
        mlir_convert_region(converter, region, converter->loops);
        mlir_leave(converter->in);
    }
    const mlir_values *operands = &region->ops.items[region->ops.count - 1]->operands;
    const mlir_knowns values = {FUS_NEW(converter->arena, mlir_known, operands->count),
                                operands->count, operands->count};
    for (uint32_t i = 0; i < operands->count; i++)
        values.items[i] = converter->known[operands->items[i]->index];
    return values;
}

/* Instances */

static fus_value_id both(mlir_converter *converter, fus_value_id earlier, fus_value_id condition)
{
    return earlier.index ? MLIR_EMIT(converter, "And", earlier, condition) : condition;
}

static fus_value_id greatest_of_all(mlir_converter *converter, fus_value_id x)
{
    if (!mlir_varies(converter, x))
        return x;
    x = mlir_emit_for_all(converter, "ReduceMax", &x, 1, false);
    mlir_with_int(converter, "keepdims", false);
    return x;
}

/* Branches */

static mlir_knowns run_side(mlir_converter *converter, int side)
{
    const mlir_op *op = converter->frame.op;
    const mlir_region *region = side == 0 ? op->region : op->second_region;
    const uint32_t buffers = converter->buffers.count;
    mlir_knowns values =
        region ? run_region(converter, region, (mlir_knowns){0}) : (mlir_knowns){0};
    mlir_drop_buffers(converter, buffers, values);
    return values;
}

/* `reached` is the converter's record of who gets here. */
static mlir_knowns run_both_sides(mlir_converter *converter, fus_value_id condition,
                                  fus_value_id *reached)
{
    const fus_value_id outer = *reached;
    mlir_knowns values[2];
    for (int side = 0; side < 2; side++) {
        *reached =
            both(converter, outer, side ? MLIR_EMIT(converter, "Not", condition) : condition);
        values[side] = run_side(converter, side);
        *reached = outer;
    }
    return mlir_select(converter, condition, values[0], values[1]);
}

static mlir_knowns run_one_side(mlir_converter *converter, fus_value_id condition)
{
    const mlir_scope outer = converter->scope;
    const mlir_buffer *before = mlir_save_buffers(converter);
    mlir_branch sides[2];
    for (int side = 0; side < 2 && !mlir_rejected(converter); side++) {
        for (uint32_t b = 0; b < converter->buffers.count; b++)
            converter->buffers.items[b] = before[b];
        converter->scope.guard = mlir_emit_for_all(
            converter, "If",
            MLIR_IDS(condition, mlir_truth(converter, side == 0), mlir_truth(converter, side != 0)),
            false);
        sides[side] = (mlir_branch){converter->scope, run_side(converter, side)};
        sides[side].buffers = mlir_save_buffers(converter);
        converter->scope = outer;
    }
    return mlir_rejected(converter) ? (mlir_knowns){0} : mlir_join(converter, condition, sides);
}

static bool yields_results(mlir_converter *converter, const mlir_region *region)
{
    const mlir_op *yield = terminator(converter, region, "scf.yield");
    return yield &&
           expect_types(converter, "what it yields", yield->operands, converter->frame.op->results);
}

static void convert_if(mlir_converter *converter)
{
    const mlir_op *op = converter->frame.op;
    const fus_value_id condition = mlir_operand(converter, 0);
    mlir_expect_type(converter, "its condition", mlir_operand_type(converter, 0),
                     &(mlir_type){FUS_BOOL});
    if (!yields_results(converter, op->region) || ((op->second_region || op->results.count > 0) &&
                                                   !yields_results(converter, op->second_region)))
        return;
    /* Under an If that changes with the trips, a node with a body would have the loop unrolled. */
    const bool is_in_grid_loop = converter->instances > 1 && converter->scope.block;
    if (converter->loops.space.index)
        set_results(converter, run_both_sides(converter, condition, &converter->loops.taken));
    else if (mlir_varies(converter, condition) || is_in_grid_loop)
        set_results(converter, run_both_sides(converter, condition, &converter->scope.active));
    else
        set_results(converter, run_one_side(converter, condition));
}

void mlir_select_memref(mlir_converter *converter)
{
    mlir_expect_type(converter, "its condition", mlir_operand_type(converter, 0),
                     &(mlir_type){FUS_BOOL});
    const fus_value_id condition = mlir_operand(converter, 0);
    mlir_knowns sides[2] = {0};
    for (uint32_t side = 0; side < 2; side++) {
        mlir_expect_type(converter, "its operands", mlir_operand_type(converter, 1 + side),
                         mlir_result_type(converter, 0));
        FUS_PUSH(converter->arena, sides[side], mlir_known_operand(converter, 1 + side));
    }
    set_results(converter, mlir_select(converter, condition, sides[0], sides[1]));
}

/* Counted loops */

typedef struct {
    fus_value_id first, step, count; /* As i64. */
} range;

/* Bounds may be 2^63 or more apart, so their distance is unsigned. No run ends that many trips. */
static range range_of(mlir_converter *converter, fus_value_id first, fus_value_id end,
                      fus_value_id step)
{
    const char *max =
        mlir_has_attribute(converter, "unsignedCmp") ? "hfusion.maxui" : "hfusion.max";
    const fus_value_id safe_step = MLIR_EMIT(converter, max, step, mlir_index(converter, 1));
    mlir_require(converter, MLIR_EMIT(converter, "hfusion.veq", step, safe_step),
                 "its step is not positive");
    fus_value_id count =
        MLIR_EMIT(converter, "hfusion.sub", MLIR_EMIT(converter, max, end, first), first);
    count = MLIR_EMIT(converter, "hfusion.ceildivui", count, safe_step);
    return (range){first, step,
                   MLIR_EMIT(converter, "hfusion.minui", count, mlir_index(converter, INT64_MAX))};
}

/* The trips of one loop within another. If they are too many to count, nearly INT64_MAX. */
static fus_value_id count_nested(mlir_converter *converter, fus_value_id outer, fus_value_id inner)
{
    const fus_value_id most =
        MLIR_EMIT(converter, "hfusion.divui", mlir_index(converter, INT64_MAX), inner);
    return MLIR_EMIT(converter, "hfusion.mul", MLIR_EMIT(converter, "hfusion.minui", outer, most),
                     inner);
}

static mlir_known value_at(mlir_converter *converter, range of, fus_value_id trip, fus_dtype dtype)
{
    fus_value_id x = MLIR_EMIT(converter, "hfusion.mul", trip, of.step);
    x = MLIR_EMIT(converter, "hfusion.add", of.first, x);
    return (mlir_known){mlir_convert_to(converter, x, dtype, FUS_TYPE_FN_CAST_SIGNED)};
}

/* Gives the next values, from the trip's number and the carried ones. */
typedef mlir_knowns trip_converter(mlir_converter *converter, const range *ranges,
                                   const mlir_loop *loop);

static void repeat(mlir_converter *converter, fus_value_id count, const range *ranges,
                   mlir_knowns initial, trip_converter *convert_trip)
{
    const bool diverges = mlir_varies(converter, count);
    if (diverges && converter->scope.active.index)
        count = MLIR_EMIT(converter, "hfusion.select", converter->scope.active, count,
                          mlir_index(converter, 0));
    const mlir_loop_control control = {greatest_of_all(converter, count)};
    mlir_loop loop = mlir_open_loop(converter, initial);
    if (diverges)
        converter->scope.active = MLIR_EMIT(converter, "hfusion.vlt", loop.trip, count);
    mlir_knowns next = convert_trip(converter, ranges, &loop);
    if (diverges)
        next = mlir_select(converter, converter->scope.active, next, loop.carried);
    set_results(converter, mlir_close_loop(converter, &loop, next, control));
}

static mlir_knowns with_carried(mlir_converter *converter, mlir_knowns indices,
                                const mlir_loop *loop)
{
    for (uint32_t i = 0; i < loop->carried.count; i++)
        FUS_PUSH(converter->arena, indices, loop->carried.items[i]);
    return indices;
}

static mlir_knowns convert_for_trip(mlir_converter *converter, const range *ranges,
                                    const mlir_loop *loop)
{
    mlir_knowns index = {0};
    FUS_PUSH(converter->arena, index,
             value_at(converter, ranges[0], loop->trip, mlir_operand_type(converter, 0)->dtype));
    return run_region(converter, converter->frame.op->region, with_carried(converter, index, loop));
}

/* The operands from `first` on, the results, and the arguments after `indices` have one type. */
static bool carries_results(mlir_converter *converter, uint32_t first, uint32_t indices)
{
    const mlir_op *op = converter->frame.op;
    return expect_types(converter, "what it carries", values_from(op->operands, first),
                        op->results) &&
           expect_types(converter, "its arguments", values_from(op->region->arguments, indices),
                        op->results);
}

static void convert_for(mlir_converter *converter)
{
    enum { BOUNDS = 3 };
    const mlir_op *op = converter->frame.op;
    if (!yields_results(converter, op->region) || !carries_results(converter, BOUNDS, 1))
        return;
    const mlir_type *type = mlir_operand_type(converter, 0);
    if (op->region->arguments.count == 0 || type->is_tensor || !fus_is(type->dtype, FUS_INTEGER)) {
        mlir_reject(converter, FUS_INVALID, "expected a variable, and integers as its bounds");
        return;
    }
    const bool is_unsigned = mlir_has_attribute(converter, "unsignedCmp");
    fus_value_id bounds[BOUNDS];
    for (uint32_t i = 0; i < BOUNDS; i++) {
        mlir_expect_type(converter, "its bounds", mlir_operand_type(converter, i),
                         &op->region->arguments.items[0]->type);
        bounds[i] =
            mlir_convert_to(converter, mlir_operand(converter, i), FUS_I64,
                            is_unsigned ? FUS_TYPE_FN_CAST_UNSIGNED : FUS_TYPE_FN_CAST_SIGNED);
    }
    const range trips = range_of(converter, bounds[0], bounds[1], bounds[2]);
    repeat(converter, trips.count, &trips, operands_from(converter, BOUNDS), convert_for_trip);
}

/* The threads of a forall take their turns, in row-major order. */

static int count_dimensions(const mlir_op *op)
{
    return (int)(op->region->arguments.count - op->results.count);
}

static void insert_in_parallel(mlir_converter *converter, const mlir_op *insertion,
                               mlir_values shared, mlir_knowns next)
{
    const mlir_frame outer = mlir_enter_op(converter, insertion);
    uint32_t i = 0;
    const mlir_value *target = insertion->operands.count > 1 ? insertion->operands.items[1] : NULL;
    while (i < shared.count && shared.items[i] != target)
        i++;
    if (i >= next.count || strcmp(insertion->name, "tensor.parallel_insert_slice") != 0)
        mlir_reject(converter, FUS_INVALID,
                    "expected a tensor.parallel_insert_slice into one of shared_outs");
    else
        next.items[i].id = mlir_insert_slice(converter, next.items[i].id);
    mlir_leave_op(converter, outer);
}

static mlir_knowns convert_forall_trip(mlir_converter *converter, const range *ranges,
                                       const mlir_loop *loop)
{
    const mlir_region *body = converter->frame.op->region;
    const int rank = count_dimensions(converter->frame.op);
    mlir_knowns indices = {FUS_NEW(converter->arena, mlir_known, rank), rank, rank};
    fus_value_id rest = loop->trip;
    for (int axis = rank; axis-- > 0;) {
        const fus_value_id count = ranges[axis].count;
        indices.items[axis] = value_at(converter, ranges[axis],
                                       MLIR_EMIT(converter, "hfusion.mod", rest, count), FUS_I64);
        rest = MLIR_EMIT(converter, "hfusion.div", rest, count);
    }
    run_region(converter, body, with_carried(converter, indices, loop));
    const mlir_knowns next = with_carried(converter, (mlir_knowns){0}, loop);
    const mlir_region *insertions = body->ops.items[body->ops.count - 1]->region;
    for (uint32_t i = 0; insertions && i < insertions->ops.count && !mlir_rejected(converter); i++)
        insert_in_parallel(converter, insertions->ops.items[i],
                           values_from(body->arguments, (uint32_t)rank), next);
    return next;
}

static void convert_forall(mlir_converter *converter)
{
    static const char *const names[] = {"staticLowerBound", "staticUpperBound", "staticStep"};
    const mlir_op *op = converter->frame.op;
    const int rank = mlir_integers(converter, "staticUpperBound").count;
    if (!terminator(converter, op->region, "scf.forall.in_parallel"))
        return;
    if (count_dimensions(op) != rank)
        mlir_reject(converter, FUS_INVALID, "expected a variable for each of %d bounds", rank);
    fus_value_id bounds[FUS_COUNT(names)][FUS_MAX_RANK];
    uint32_t next = 0;
    for (int i = 0; i < FUS_COUNT(names); i++) {
        for (int axis = 0; axis < rank; axis++)
            bounds[i][axis] = mlir_index(converter, i > 0);
        if (mlir_has_attribute(converter, names[i]))
            mlir_mixed_indices(converter, names[i], rank, &next, bounds[i]);
    }
    if (!carries_results(converter, next, (uint32_t)rank))
        return;
    range ranges[FUS_MAX_RANK];
    fus_value_id count = mlir_index(converter, 1);
    for (int axis = 0; axis < rank; axis++) {
        mlir_expect_type(converter, "its variables", &op->region->arguments.items[axis]->type,
                         &(mlir_type){FUS_I64, .is_index = true});
        ranges[axis] = range_of(converter, bounds[0][axis], bounds[1][axis], bounds[2][axis]);
        count = count_nested(converter, count, ranges[axis].count);
    }
    repeat(converter, count, ranges, operands_from(converter, next), convert_forall_trip);
}

/* while */

/* The first region gives a condition, and then what the second takes. It is converted once before
 * the loop, and once at the end of the body. */
static mlir_knowns run_test(mlir_converter *converter, mlir_knowns arguments)
{
    const mlir_knowns values = run_region(converter, converter->frame.op->region, arguments);
    values.items[0].id = both(converter, converter->scope.active, values.items[0].id);
    return values;
}

static mlir_knowns after_first(mlir_knowns values)
{
    return (mlir_knowns){values.items + 1, values.count - 1};
}

static void convert_while(mlir_converter *converter)
{
    const mlir_op *op = converter->frame.op;
    const mlir_op *test = terminator(converter, op->region, "scf.condition");
    const mlir_op *yield = terminator(converter, op->second_region, "scf.yield");
    if (!test || !yield)
        return;
    if (test->operands.count == 0 ||
        !mlir_same_type(&test->operands.items[0]->type, &(mlir_type){FUS_BOOL}))
        mlir_reject(converter, FUS_INVALID, "expected an i1 as its condition");
    expect_types(converter, "its arguments", op->region->arguments, op->operands);
    expect_types(converter, "what it yields", yield->operands, op->operands);
    expect_types(converter, "what it passes on", values_from(test->operands, 1), op->results);
    if (!expect_types(converter, "its arguments", op->second_region->arguments, op->results))
        return;

    const mlir_knowns initial = run_test(converter, operands_from(converter, 0));
    mlir_loop_control control = {.starts = greatest_of_all(converter, initial.items[0].id)};
    if (mlir_rejected(converter))
        return;
    mlir_loop loop = mlir_open_loop(converter, initial);
    const bool may_diverge = converter->instances > 1;
    if (may_diverge)
        converter->scope.active = loop.carried.items[0].id;
    mlir_knowns next =
        run_test(converter, run_region(converter, op->second_region, after_first(loop.carried)));
    if (may_diverge)
        next = mlir_select(converter, converter->scope.active, next, loop.carried);
    control.goes_on = greatest_of_all(converter, next.items[0].id);
    set_results(converter, after_first(mlir_close_loop(converter, &loop, next, control)));
}

/* Assertions */

void mlir_assert(mlir_converter *converter, const mlir_attribute *message)
{
    fus_value_id holds = mlir_operand(converter, 0);
    if (converter->loops.taken.index)
        holds =
            MLIR_EMIT(converter, "Or", holds, MLIR_EMIT(converter, "Not", converter->loops.taken));
    MLIR_EMIT(converter, "mlir.assert", holds);
    mlir_with_text(converter, "message",
                   message && message->kind == MLIR_TEXT ? message->text : "it does not hold");
}

static void convert_assert(mlir_converter *converter)
{
    mlir_assert(converter, mlir_attribute_of(converter, "msg", MLIR_TEXT, true));
}

/* clang-format off */
const mlir_definition mlir_control_ops[] = {
    {"scf.if",     "", convert_if,    .memory = MLIR_BY_REFERENCE},
    {"scf.for",    "", convert_for,   .memory = MLIR_BY_REFERENCE},
    {"scf.while",  "", convert_while, .memory = MLIR_BY_REFERENCE},
    {"scf.forall", "", convert_forall},
    {"scf.yield",              MLIR_YIELD},
    {"scf.condition",          "( % ) %* ?( : @later_types )?"},
    {"scf.forall.in_parallel", "@bare_region"},

    {"cf.assert",      "% , $msg", convert_assert},
    {"hfusion.assert", "$msg % : @first_type", convert_assert},
    {0},
};
/* clang-format on */
