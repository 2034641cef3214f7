#include "cases.h"

#include "ops/conv/convolve.h"
#include "ops/shared/composite.h"
#include "reference/array.h"
#include "support/graph.h"
#include "support/test.h"

#define CODES_IN_PAIRS (wants_all_tests() ? 1 << 15 : 1 << 11)

typedef enum { MODEST, WILD, COUNTING } filling;

/* Pairs of neighbouring codes, spread evenly over those of 16 bits. */
static uint64_t code_at(int64_t i, fus_dtype dtype)
{
    return (uint64_t)(fus_dtype_size(dtype) == 1 ? i
                                                 : i / 2 * ((1 << 16) / CODES_IN_PAIRS) + i % 2);
}

static fus_ref filled(generator *maker, fus_dtype dtype, const fus_shape *shape, filling how)
{
    void *data = FUS_NEW(maker->graph->arena, uint64_t, fus_elements(shape));
    for (int64_t i = 0; i < fus_elements(shape); i++)
        fus_set_element(data, dtype, i,
                        how == COUNTING ? code_at(i, dtype)
                                        : roll_element(&maker->luck, dtype, how == WILD));
    FUS_PUSH(maker->graph->arena, maker->inputs, data);
    return dense_input(maker->graph, maker->inputs.count - 1, dtype, shape);
}

#define INPUT(dtype, ...) filled(maker, FUS_##dtype, SHAPE(__VA_ARGS__), MODEST)
#define WILD_INPUT(dtype, ...) filled(maker, FUS_##dtype, SHAPE(__VA_ARGS__), WILD)

static void primitives(generator *maker)
{
    static const fus_dtype carriers[] = {FUS_BOOL, FUS_I32, FUS_U32, FUS_I64,
                                         FUS_U64,  FUS_F32, FUS_F64};
    fus_graph *g = maker->graph;
    for (int c = 0; c < FUS_COUNT(carriers); c++) {
        fus_ref x[3];
        for (int a = 0; a < 3; a++)
            x[a] = filled(maker, carriers[c], SHAPE(300), WILD);
        for (fus_op op = FUS_OP_NEG; op < FUS_OP_SELECT; op++) {
            const fus_op_row *info = fus_op_info(op);
            bool is_refused = carriers[c] == FUS_F64 && op >= FUS_OP_ERFC && op <= FUS_OP_I0;
            if (!fus_is(carriers[c], info->kinds) || op == FUS_OP_CAST || op == FUS_OP_BITCAST ||
                is_refused)
                continue;
            fus_output(g, info->arity == 1   ? fus_unary(g, op, x[0])
                          : info->arity == 2 ? fus_binary(g, op, x[0], x[1])
                                             : fus_ternary(g, op, x[0], x[1], x[2]));
        }
        for (int to = 1; to < FUS_COUNT(carriers); to++)
            fus_output(g, fus_cast(g, x[0], carriers[to]));
    }
}

/* Codes are widened, every one if all tests are wanted. So are the halfway points between codes,
 * narrowed, and wild numbers. */
static void narrow_types(generator *maker)
{
    static const fus_dtype narrow[] = {FUS_I8,   FUS_U8,       FUS_I16,    FUS_U16,    FUS_F16,
                                       FUS_BF16, FUS_F8E4M3FN, FUS_F8E5M2, FUS_F8E8M0, FUS_HIF8};
    fus_graph *g = maker->graph;
    for (int n = 0; n < FUS_COUNT(narrow); n++) {
        const int64_t count = fus_dtype_size(narrow[n]) == 1 ? 256 : 2 * CODES_IN_PAIRS;
        fus_ref wide = fus_widen(g, filled(maker, narrow[n], SHAPE(count), COUNTING));
        fus_ref sums = fus_add(g, fus_slice(g, wide, 0, 0, 1, count - 1),
                               fus_slice(g, wide, 0, 1, 1, count - 1));
        const fus_ref parts[] = {fus_with(g, sums, FUS_OP_DIV, 2),
                                 filled(maker, fus_carrier(narrow[n]), SHAPE(1001), WILD)};
        fus_output(g, fus_cast(g, fus_concat(g, parts, 2, 0), narrow[n]));
    }
}

static void vectors(generator *maker)
{
    fus_graph *g = maker->graph;
    fus_ref x = INPUT(BF16, 3, 48, 64);
    const fus_ref halves[] = {fus_unary(g, FUS_OP_NEG, fus_slice(g, x, 2, 32, 1, 32)),
                              fus_slice(g, x, 2, 0, 1, 32)};
    fus_ref turned = fus_add(g, fus_concat(g, halves, 2, 2), INPUT(BF16, 48, 64));
    fus_output(g, fus_select(g, INPUT(BOOL, 48, 64), turned, x));
    fus_output(g, fus_take(g, INPUT(F32, 5, 64), INPUT(I64, 70), 0));
    fus_output(g, fus_broadcast(g, INPUT(I16, 300, 1), SHAPE(300, 40)));
}

static void transposes(generator *maker)
{
    fus_graph *g = maker->graph;
    fus_output(g,
               fus_add(g, INPUT(F32, 2, 70, 100), fus_swap_axes(g, INPUT(F32, 2, 100, 70), 1, 2)));
    fus_output(g, fus_swap_axes(g, INPUT(BOOL, 1001, 3), 0, 1));
}

static void rows(generator *maker)
{
    fus_graph *g = maker->graph;
    fus_output(g, fus_softmax(g, INPUT(F32, 37, 128), fus_bit(1)));
    fus_output(g, fus_softmax(g, INPUT(F32, 3, 2001), fus_bit(1)));
    fus_output(g, fus_softmax(g, INPUT(F32, 2, 8400), fus_bit(1)));
    fus_output(g, fus_arg_extreme(g, FUS_OP_MAX, WILD_INPUT(F64, 5, 700), 1, false));
    /* Its axes cannot merge, and the last is no multiple of a run. */
    fus_output(g, fus_sum(g, fus_slice(g, INPUT(F32, 3, 12, 9), 2, 0, 1, 7), fus_axis_range(1, 3)));
}

static void two_stages(generator *maker)
{
    fus_graph *g = maker->graph;
    fus_output(g, fus_sum(g, INPUT(F32, 16500, 2), fus_bit(0)));
}

static void columns(generator *maker)
{
    fus_graph *g = maker->graph;
    fus_output(g, fus_softmax(g, INPUT(F32, 600, 10), fus_bit(1)));
    fus_ref x = INPUT(F32, 2100, 8);
    fus_ref centered = fus_sub(g, x, fus_mean(g, x, fus_bit(0)));
    fus_output(g, fus_mean(g, fus_mul(g, centered, centered), fus_bit(0)));
    fus_output(g, fus_reduce(g, FUS_OP_XOR, INPUT(BOOL, 3, 100, 5), fus_bit(1)));
}

static void scans_and_sorts(generator *maker)
{
    fus_graph *g = maker->graph;
    fus_output(g, fus_scan(g, FUS_OP_ADD, INPUT(F32, 2, 5000), 1));
    fus_output(g, fus_scan(g, FUS_OP_MAX, WILD_INPUT(F32, 50, 7), 0));
    fus_output(g, fus_scan(g, FUS_OP_MUL, INPUT(I64, 20, 300), 0));
    fus_output(g, fus_argsort(g, WILD_INPUT(F32, 2, 1100)));
    fus_output(g, fus_argsort(g, WILD_INPUT(I8, 70, 13)));
}

static void scatters(generator *maker)
{
    fus_graph *g = maker->graph;
    fus_ref index = INPUT(I64, 90, 33), base = INPUT(F32, 6, 33);
    fus_output(g, fus_scatter(g, base, index, INPUT(F32, 90, 33), 0, FUS_OP_ADD));
    fus_output(g, fus_scatter(g, INPUT(F16, 90, 4), index, INPUT(F16, 90, 33), 1, FUS_OP_NONE));
}

/* Padding takes the positions past 2^32 without any tensor being large. */
static void far_positions(generator *maker)
{
    fus_graph *g = maker->graph;
    const int64_t far = INT64_C(1) << 32;
    const fus_view view = {*SHAPE(5, 6), {-far, 0}, .moves = {{0, far}, {0, 1}, {1, 1}}};
    fus_ref x = fus_view_of(g, INPUT(F32, 5, 6), SHAPE(3, 5, 6), &view, fus_float(g, FUS_F32, 7));
    fus_output(g, fus_add(g, x, INPUT(F32, 5, 1)));
}

static fus_ref product(generator *maker, fus_ref a, fus_ref b)
{
    return fus_matmul(maker->graph, a, b);
}

static void generated_products(generator *maker)
{
    fus_graph *g = maker->graph;
    fus_ref left = fus_with(g, INPUT(F32, 2, 35, 70), FUS_OP_MUL, 3), right = INPUT(F32, 2, 19, 70);
    fus_ref sums = product(maker, left, fus_swap_axes(g, right, 1, 2));
    fus_output(g, fus_unary(g, FUS_OP_TANH, fus_add(g, sums, INPUT(F32, 19))));
    left = INPUT(F32, 300, 3, 4);
    fus_output(g, product(maker, left, INPUT(F32, 300, 4, 2)));
    left = INPUT(I8, 9, 33);
    fus_output(g, product(maker, left, INPUT(I8, 33, 40)));
    left = INPUT(F64, 3, 4100);
    fus_output(g, product(maker, left, INPUT(F64, 4100, 2)));
}

/* Each factor lies along its terms and along its lines, in vectors and not, thick and thin. */
static void products_in(generator *maker, fus_dtype dtype)
{
    static const int64_t sizes[][3] = {{40, 48, 200}, {33, 9, 131}, {1, 72, 328}, {70, 2, 24}};
    fus_graph *g = maker->graph;
    for (int p = 0; p < FUS_COUNT(sizes) * (wants_all_tests() ? 4 : 1); p++) {
        const int64_t *size = sizes[p % FUS_COUNT(sizes)], turns = p / FUS_COUNT(sizes) + p + 3;
        fus_ref factors[2];
        for (int side = 0; side < 2; side++) {
            const bool is_turned = turns >> side & 1;
            const fus_ref x =
                filled(maker, dtype,
                       is_turned == side ? SHAPE(size[side], size[2]) : SHAPE(size[2], size[side]),
                       MODEST);
            factors[side] = is_turned ? fus_swap_axes(g, x, 0, 1) : x;
        }
        fus_output(g, fus_cast(g, product(maker, factors[0], factors[1]), dtype));
    }
}

static void single_products(generator *maker)
{
    products_in(maker, FUS_F32);
}

static void brain_float_products(generator *maker)
{
    products_in(maker, FUS_BF16);
}

static void half_products(generator *maker)
{
    products_in(maker, FUS_F16);
}

static void library_products(generator *maker)
{
    fus_graph *g = maker->graph;
    fus_ref x = fus_unary(g, FUS_OP_TANH, INPUT(F32, 2, 60, 96));
    fus_ref sums = product(maker, x, fus_swap_axes(g, INPUT(F32, 100, 96), 0, 1));
    fus_ref heads = fus_reshape(g, fus_add(g, sums, INPUT(F32, 100)), SHAPE(120, 4, 25));
    heads = fus_swap_axes(g, heads, 0, 1);
    fus_output(g, product(maker, heads, fus_swap_axes(g, heads, 1, 2)));
    x = fus_swap_axes(g, fus_slice(g, INPUT(F64, 101, 120), 1, 1, 1, 103), 0, 1);
    fus_output(g, product(maker, x, INPUT(F64, 101, 102)));
}

static void narrow_products(generator *maker)
{
    fus_graph *g = maker->graph;
    fus_ref x = INPUT(BF16, 104, 96);
    fus_output(g, fus_cast(g, product(maker, x, INPUT(BF16, 96, 112)), FUS_BF16));
}

static fus_ref convolve(generator *maker, fus_ref image, const fus_shape *filter, fus_slide slide,
                        bool has_channels_last)
{
    fus_ref weights = filled(maker, FUS_F32, filter, MODEST);
    if (has_channels_last) /* cuDNN wants each filter's own elements together. */
        weights = fus_transpose(maker->graph, weights, (int[]){1, 2, 3, 0});
    return fus_convolve(maker->graph,
                        &(fus_convolution){image, weights, has_channels_last, .groups = 1,
                                           .window = {2, {slide, slide}}});
}

static void convolutions(generator *maker)
{
    fus_graph *g = maker->graph;
    const fus_slide halving = {3, 2, 1, 1, 1}, dilated = {3, 1, 2, 2, 2}, uneven = {3, 2, 1, 0, 1};
    fus_ref x = convolve(maker, INPUT(F32, 2, 24, 18, 16), SHAPE(36, 24, 3, 3), halving, false);
    fus_output(g,
               convolve(maker, fus_with(g, x, FUS_OP_MAX, 0), SHAPE(24, 36, 3, 3), dilated, false));
    fus_output(g, convolve(maker, INPUT(F32, 1, 12, 12, 32), SHAPE(26, 3, 3, 32), dilated, true));
    fus_output(g, convolve(maker, INPUT(F32, 1, 12, 18, 18), SHAPE(120, 12, 3, 3), uneven, false));
}

const cuda_case cuda_cases[] = {
    {"primitives", primitives, .schedules = {"elements"}},
    {"narrow types", narrow_types, .schedules = {"elements"}},
    {"vectors", vectors, .schedules = {"x 8 points"}},
    {"transposes", transposes, .schedules = {"transposed, 16 x 16 threads with 4 x 4 points"}},
    {"rows", rows, .schedules = {"x 8 threads", "x 128 threads", "looping"}},
    {"two stages", two_stages, .schedules = {"x 16 threads with 8 x 2 points each\n", "looping"}},
    {"columns", columns, .schedules = {"through shared memory", "looping"}},
    {"scans and sorts", scans_and_sorts, .schedules = {"rows", "columns"}},
    {"scatters", scatters, .schedules = {"columns"}},
    {"far positions", far_positions, .schedules = {"elements"}},
    {"generated products", generated_products, .schedules = {"tiles of", "a thread to a result"}},
    {"f32 products", single_products, .schedules = {"product, tiles of 1 x", "8 deep"}},
    {"bf16 products", brain_float_products, .schedules = {"on tensor cores, tiles of 1 x"}},
    {"f16 products", half_products, .schedules = {"on tensor cores"}},
    {"library products", library_products,
     .schedules = {"cuBLASLt, 1 x 120 x 100 x 96 in float32, with a bias",
                   "cuBLASLt, 4 x 120 x 120 x 25", "cuBLASLt, 1 x 103 x 102 x 101 in float64"}},
    {"narrow products", narrow_products, .schedules = {"cuBLASLt, 1 x 104 x 112 x 96 in bfloat16"}},
    {"strict narrow products", narrow_products, {"cuBLASLt, 1 x 104 x 112 x 96 in float32"}, true},
    {"convolutions", convolutions,
     .schedules = {"cuDNN, 36 filters", "cuDNN, 24 filters", "cuDNN, 26 filters",
                   "cuBLASLt, 1 x 120"}},
    {0},
};
