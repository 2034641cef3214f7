/* Window functions: sums of cosines, computed in f64. */
#include "program/lowering.h"

#include <math.h>

/* Of the cosines of 0, 1 and 2 turns over the window. */
static fus_ref cosine_sum(fus_graph *graph, fus_lowering *node, const double weights[3])
{
    int64_t size = fus_known_int(node, "size", 0);
    fus_shape shape = fus_shape_from(graph, &size, 1);
    double period = (double)shape.dims[0] - !fus_flag(node, "periodic", true);
    fus_ref positions = fus_cast(graph, fus_iota(graph, shape.dims[0]), FUS_F64);
    fus_ref sum = fus_like(graph, positions, weights[0]);
    for (int turns = 1; turns < 3; turns++) {
        fus_ref angles = fus_with(graph, positions, FUS_OP_MUL, 2 * M_PI * turns / period);
        fus_ref cosines = fus_unary(graph, FUS_OP_COS, angles);
        sum = fus_add(graph, sum, fus_with(graph, cosines, FUS_OP_MUL, weights[turns]));
    }
    return sum;
}

static fus_ref lower_hann(fus_graph *graph, fus_lowering *node)
{
    return cosine_sum(graph, node, (const double[]){0.5, -0.5, 0});
}

static fus_ref lower_hamming(fus_graph *graph, fus_lowering *node)
{
    return cosine_sum(graph, node, (const double[]){25.0 / 46, -21.0 / 46, 0});
}

static fus_ref lower_blackman(fus_graph *graph, fus_lowering *node)
{
    return cosine_sum(graph, node, (const double[]){0.42, -0.5, 0.08});
}

static int64_t window_dtype(const fus_call *node, uint32_t slot, int64_t declared)
{
    (void)slot;
    return fus_peek_int(node, "output_datatype", declared);
}

/* clang-format off */
#define WINDOW(name, function)                                                              \
    {name, 17, FUS_INDICES, FUS_SLOTS({"size", FUS_T}), FUS_SLOTS({"output", FUS_ONLY(F32)}), \
     .attributes = "output_datatype periodic", .infer_dtype = window_dtype, .lower = function}

const fus_operator fus_signal_operators[] = {
    WINDOW("BlackmanWindow", lower_blackman),
    WINDOW("HammingWindow", lower_hamming),
    WINDOW("HannWindow", lower_hann),
    {0},
};
/* clang-format on */
