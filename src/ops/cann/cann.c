/* CANN's operators, but for its convolutions. */
#include "ops/cann/combine.h"
#include "ops/cann/scale_word.h"
#include "program/lowering.h"

enum { HIGHEST_RANK = 8 };

static void check_count(fus_graph *graph, const fus_shape *shape)
{
    int64_t count = 1;
    bool overflows = false;
    for (int axis = 0; axis < shape->rank; axis++) {
        if (shape->dims[axis] == 0 || shape->dims[axis] == FUS_UNKNOWN)
            return;
        overflows |= __builtin_mul_overflow(count, fus_estimate(shape->dims[axis]), &count);
    }
    if (overflows)
        fus_reject(graph, FUS_INVALID, "the element count of shape %s overflows int64",
                   fus_shape_text(graph->arena, shape));
}

static int64_t dim_from_end(const fus_shape *shape, int distance)
{
    return distance <= shape->rank ? shape->dims[shape->rank - distance] : 1;
}

static fus_shape shape_of_sum(fus_lowering *node, const fus_shape *shapes)
{
    fus_graph *graph = node->graph;
    fus_check_rank(node, 0, &shapes[0], 0, HIGHEST_RANK);
    fus_check_rank(node, 1, &shapes[1], 0, HIGHEST_RANK);
    if (shapes[0].rank == FUS_UNKNOWN || shapes[1].rank == FUS_UNKNOWN)
        return (fus_shape){.rank = FUS_UNKNOWN};
    fus_shape sum = {.rank = (int)fus_max(shapes[0].rank, shapes[1].rank)};
    for (int distance = 1; distance <= sum.rank; distance++) {
        int64_t a = dim_from_end(&shapes[0], distance), b = dim_from_end(&shapes[1], distance);
        bool a_yields = a == 1 || (a == FUS_UNKNOWN && b != 1);
        if (!a_yields && b != 1 && b != FUS_UNKNOWN && !fus_failed(graph) && fus_clash(a, b))
            fus_reject(graph, FUS_INVALID, "inputs x1 and x2: shapes %s and %s do not broadcast",
                       fus_shape_text(graph->arena, &shapes[0]),
                       fus_shape_text(graph->arena, &shapes[1]));
        sum.dims[sum.rank - distance] = a_yields ? b : a;
    }
    check_count(graph, &sum);
    return sum;
}

/* A complex tensor has an axis of pairs at its end, so it broadcasts and adds like any other. */
static fus_ref lower_add(fus_graph *graph, fus_lowering *node)
{
    shape_of_sum(node, fus_operand_shapes(node));
    return fus_lower_binary(graph, node);
}

static fus_shape shape_of_copy(fus_lowering *node, const fus_shape *shapes)
{
    fus_check_rank(node, 0, &shapes[0], 1, HIGHEST_RANK);
    check_count(node->graph, &shapes[0]);
    return shapes[0];
}

static fus_ref lower_redirect(fus_graph *graph, fus_lowering *node)
{
    shape_of_copy(node, fus_operand_shapes(node));
    return fus_stored_copy(graph, fus_operand(node, 0));
}

static fus_ref lower_pack(fus_graph *graph, fus_lowering *node)
{
    fus_ref scales = fus_operand(node, 0);
    fus_ref offsets = fus_has_operand(node, 1) ? fus_operand(node, 1) : fus_like(graph, scales, 0);
    return fus_pack_scale_words(graph, scales, offsets, fus_flag(node, "round_mode", false));
}

#define KERNEL_FLOATS (FUS_FLOATS & ~FUS_ONLY(F64))

/* clang-format off */
const fus_operator fus_cann_operators[] = {
    {"AddV2", 1, KERNEL_FLOATS | FUS_SIGNED_INTS | FUS_ONLY(U8) | FUS_ONLY(C64),
     FUS_SLOTS({"x1", FUS_T}, {"x2", FUS_T}), FUS_SLOTS({"y", FUS_T}),
     .infer_shape = shape_of_sum, .lower = lower_add, .primitive = FUS_OP_ADD, .domain = "cann"},
    {"TensorRedirect", 1, KERNEL_FLOATS | FUS_INTS,
     FUS_SLOTS({"x", FUS_T}), FUS_SLOTS({"output_x", FUS_T}),
     .infer_shape = shape_of_copy, .lower = lower_redirect, .domain = "cann"},
    {"TransQuantParamV2", 1, FUS_ONLY(F32),
     FUS_SLOTS({"scale", FUS_T}, {"offset", FUS_T | FUS_OPTIONAL}), FUS_SLOTS({"y", FUS_ONLY(U64)}),
     .attributes = "round_mode", .lower = lower_pack, .domain = "cann"},
    {"MoeCombineRows", 1, FUS_ONLY(F16) | FUS_ONLY(BF16),
     FUS_SLOTS({"rows", FUS_ONLY(U8)}, {"expert_scales", FUS_ONLY(F32)},
               {"x_active_mask", FUS_ONLY(BOOL) | FUS_OPTIONAL},
               {"shared_expert_x", FUS_T | FUS_OPTIONAL}),
     FUS_SLOTS({"x", FUS_ONLY(BF16)}), "hidden", "comm_quant_mode dtype",
     .infer_dtype = fus_infer_combined_dtype, .check = fus_check_combine,
     .lower = fus_lower_combine, .domain = "cann"},
    {0},
};
/* clang-format on */
