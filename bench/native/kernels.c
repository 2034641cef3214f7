#include "kernels.h"

#include "base/integer.h"
#include "support/dice.h"

#include <math.h>

#define SHAPE(...) (&(fus_shape){FUS_COUNT(((int64_t[]){__VA_ARGS__})), {__VA_ARGS__}})

typedef struct {
    fus_graph *graph;
    dice luck;
    fus_dtype dtype;
    int64_t elements; /* Of the largest tensor, roughly. */
    uint32_t inputs;
} maker;

/* As likely in one octave as in the next. Half are round numbers, as in real models. */
static int64_t roll_size(maker *m, int64_t low, int64_t high)
{
    double position = (double)roll(&m->luck, 0, 1000) / 1000;
    int64_t size = llround((double)low * pow((double)fus_max(low, high) / (double)low, position));
    int64_t grain = INT64_C(1) << fus_max(0, ilogb((double)size) - 1);
    return one_in(&m->luck, 2) ? size : fus_max(low, size / grain * grain);
}

static int64_t rest_of(const maker *m, int64_t taken)
{
    return fus_max(2, m->elements / taken);
}

static fus_ref input_of(maker *m, fus_dtype dtype, const fus_shape *shape)
{
    fus_tensor layout = {.dtype = dtype, .rank = shape->rank};
    for (int a = 0; a < shape->rank; a++)
        layout.shape[a] = shape->dims[a];
    return fus_input(m->graph, m->inputs++, &layout);
}

static fus_ref input(maker *m, const fus_shape *shape)
{
    return input_of(m, m->dtype, shape);
}

static fus_ref constant(maker *m)
{
    return fus_int(m->graph, m->dtype, roll(&m->luck, 2, 5));
}

static fus_ref combine(maker *m, fus_ref a, fus_ref b)
{
    static const fus_op floats[] = {FUS_OP_ADD, FUS_OP_ADD, FUS_OP_MUL, FUS_OP_MUL,
                                    FUS_OP_SUB, FUS_OP_DIV, FUS_OP_MAX, FUS_OP_MIN},
                        integers[] = {FUS_OP_ADD, FUS_OP_SUB, FUS_OP_MUL, FUS_OP_XOR,
                                      FUS_OP_AND, FUS_OP_MAX, FUS_OP_MIN, FUS_OP_SHR};
    fus_op op = ROLL_FROM(&m->luck, *(fus_is(m->dtype, FUS_FLOAT) ? &floats : &integers));
    return fus_binary(m->graph, op, a, b);
}

/* Up to `most` elementwise operators. */
static fus_ref chain(maker *m, fus_ref x, int most)
{
    static const fus_op functions[] = {FUS_OP_EXP,  FUS_OP_TANH, FUS_OP_ERF,   FUS_OP_SIGMOID,
                                       FUS_OP_LOG,  FUS_OP_SQRT, FUS_OP_FLOOR, FUS_OP_NEG,
                                       FUS_OP_RINT, FUS_OP_SIN};
    /* In f64 these are scalar calls, which would take too long on a large tensor. */
    bool takes_functions =
        fus_is(m->dtype, FUS_FLOAT) && (m->dtype != FUS_F64 || m->elements < 1 << 17);
    for (int64_t left = roll(&m->luck, 0, most); left > 0; left--) {
        if (takes_functions && one_in(&m->luck, 3)) {
            x = fus_unary(m->graph, ROLL_FROM(&m->luck, functions), x);
        } else if (one_in(&m->luck, 6)) {
            fus_ref is_less = fus_binary(m->graph, FUS_OP_LT, x, constant(m));
            x = fus_ternary(m->graph, FUS_OP_SELECT, is_less, x, constant(m));
        } else {
            x = combine(m, x, constant(m));
        }
    }
    return x;
}

static fus_ref flat(maker *m)
{
    fus_ref x = chain(m, input(m, SHAPE(m->elements)), 4);
    x = chain(m, combine(m, x, one_in(&m->luck, 2) ? input(m, SHAPE(m->elements)) : constant(m)),
              4);
    return one_in(&m->luck, 4) ? fus_cast(m->graph, x, roll_dtype(&m->luck, FUS_NUMBER)) : x;
}

static fus_ref broadcast(maker *m)
{
    int64_t columns = roll_size(m, 3, fus_min(8192, m->elements / 2)), rows = rest_of(m, columns);
    fus_ref x = input(m, SHAPE(rows, columns));
    x = combine(m, x, input(m, one_in(&m->luck, 3) ? SHAPE(rows, 1) : SHAPE(columns)));
    return chain(m, x, 5);
}

static fus_ref selection(maker *m)
{
    int64_t columns = roll_size(m, 8, fus_min(4096, m->elements / 2)), rows = rest_of(m, columns);
    const fus_shape *forms[] = {SHAPE(rows, columns), SHAPE(rows, 1), SHAPE(columns), SHAPE(1)};
    fus_ref mask = input_of(m, FUS_BOOL, forms[roll(&m->luck, 0, 2)]);
    fus_ref x = chain(m, input(m, forms[0]), 2);
    return fus_ternary(m->graph, FUS_OP_SELECT, mask, x, input(m, ROLL_FROM(&m->luck, forms)));
}

static fus_ref transposed(maker *m)
{
    int64_t columns = roll_size(m, 4, fus_min(4096, m->elements / 4)), rows = rest_of(m, columns);
    fus_ref x = fus_transpose(m->graph, input(m, SHAPE(columns, rows)), (int[]){1, 0});
    return chain(m, one_in(&m->luck, 3) ? x : combine(m, x, input(m, SHAPE(rows, columns))), 3);
}

/* A plain reduction, or one or two whose results are applied to the terms, as in a norm. */
static fus_ref reduced(maker *m, const fus_shape *shape, int axis)
{
    static const fus_op combiners[] = {FUS_OP_ADD, FUS_OP_ADD, FUS_OP_MAX};
    fus_ref x = chain(m, input(m, shape), 2);
    int64_t applied = roll(&m->luck, 0, 2);
    if (applied == 0)
        return fus_reduce(m->graph, ROLL_FROM(&m->luck, combiners), x, fus_bit(axis));
    for (; applied > 0; applied--) {
        fus_ref total = fus_reduce(m->graph, ROLL_FROM(&m->luck, combiners), x, fus_bit(axis));
        x = chain(m, combine(m, x, total), 2);
    }
    return x;
}

static fus_ref long_rows(maker *m)
{
    int64_t columns = roll_size(m, 32, fus_min(16384, m->elements / 2));
    return reduced(m, SHAPE(rest_of(m, columns), columns), 1);
}

static fus_ref short_rows(maker *m)
{
    int64_t columns = roll_size(m, 2, 31);
    return reduced(m, SHAPE(rest_of(m, columns), columns), 1);
}

static fus_ref outer_axis(maker *m)
{
    int64_t batch = one_in(&m->luck, 2) ? 1 : roll_size(m, 2, 16);
    int64_t columns = roll_size(m, 16, fus_min(4096, m->elements / batch / 8));
    return reduced(m, SHAPE(batch, rest_of(m, batch * columns), columns), 1);
}

static fus_ref total(maker *m)
{
    return fus_reduce(m->graph, FUS_OP_ADD, chain(m, input(m, SHAPE(m->elements)), 3), 1);
}

static fus_ref joined(maker *m)
{
    int64_t left = roll_size(m, 8, 512), right = roll_size(m, 8, 512);
    int64_t rows = rest_of(m, left + right);
    fus_ref first = chain(m, input(m, SHAPE(rows, left)), 1);
    return chain(m, fus_concat(m->graph, (fus_ref[]){first, input(m, SHAPE(rows, right))}, 2, 1),
                 2);
}

/* Whole rows of a table, as in an embedding, or single elements of each row. */
static fus_ref gathered(maker *m)
{
    int64_t columns = roll_size(m, 16, 1024), rows = rest_of(m, 2 * columns);
    int axis = one_in(&m->luck, 3);
    fus_ref index = input_of(m, FUS_I64, SHAPE(rows, axis ? columns : 1));
    int64_t mask = (INT64_C(1) << ilogb((double)(axis ? columns : rows))) - 1;
    index = fus_binary(m->graph, FUS_OP_AND, index, fus_int(m->graph, FUS_I64, mask));
    index = fus_broadcast(m->graph, index, SHAPE(rows, columns));
    return chain(m, fus_gather(m->graph, input(m, SHAPE(rows, columns)), index, axis), 2);
}

static fus_ref product(maker *m)
{
    m->dtype = one_in(&m->luck, 8) ? FUS_F64 : FUS_F32;
    int64_t most = m->dtype == FUS_F32 ? 768 : 128;
    int64_t batch = one_in(&m->luck, 4) ? roll_size(m, 2, 12) : 1;
    int64_t rows = one_in(&m->luck, 6) ? 1 : roll_size(m, 4, most / 2);
    int64_t depth = roll_size(m, 16, 2 * most / batch),
            columns = roll_size(m, 16, 2 * most / batch);
    fus_ref left = input(m, SHAPE(batch, rows, depth)), right;
    if (batch == 1 && one_in(&m->luck, 2))
        right = fus_weight(m->graph, m->dtype, SHAPE(1, depth, columns),
                           FUS_NEW(m->graph->arena, double, depth *columns));
    else if (one_in(&m->luck, 2))
        right = fus_transpose(m->graph, input(m, SHAPE(batch, columns, depth)), (int[]){0, 2, 1});
    else
        right = input(m, SHAPE(batch, depth, columns));
    return chain(m, fus_contract(m->graph, left, right), 3);
}

/* A scan, a sort or a scatter.  */
static fus_ref ordered(maker *m)
{

    int64_t columns = roll_size(m, 8, 512), rows = rest_of(m, columns), kind = roll(&m->luck, 0, 3);
    fus_ref x = input(m, SHAPE(rows, columns));
    if (kind < 2)
        return fus_scan(m->graph, FUS_OP_ADD, x, (int)kind);
    if (kind == 2)
        return fus_argsort(m->graph, x);
    fus_ref index = fus_binary(m->graph, FUS_OP_AND, input_of(m, FUS_I64, SHAPE(rows, columns)),
                               fus_int(m->graph, FUS_I64, 7));
    return fus_scatter(m->graph, x, index, input(m, SHAPE(rows, columns)), 1, FUS_OP_ADD);
}

const char *roll_kernel(fus_graph *graph, uint64_t seed)
{
    static const struct {
        const char *name;
        fus_ref (*make)(maker *m);
        int64_t most_elements; /* Fewer where kernels are slow, or have dozens of candidates. */
    } families[] = {
        {"flat", flat, 16 << 20},         {"broadcast", broadcast, 10 << 20},
        {"select", selection, 5 << 20},   {"transposed", transposed, 5 << 20},
        {"rows", long_rows, 12 << 20},    {"short rows", short_rows, 5 << 20},
        {"columns", outer_axis, 5 << 20}, {"total", total, 16 << 20},
        {"concat", joined, 8 << 20},      {"gather", gathered, 4 << 20},
        {"matmul", product, 1 << 20},     {"ordered", ordered, 1 << 17},
    };
    static const fus_dtype others[] = {FUS_F16, FUS_BF16, FUS_F64, FUS_F64, FUS_I32,
                                       FUS_I64, FUS_I8,   FUS_U8,  FUS_I16, FUS_U32};
    maker m = {graph, {seed}, .dtype = FUS_F32};
    if (one_in(&m.luck, 2))
        m.dtype = ROLL_FROM(&m.luck, others);
    /* Kernels of other dtypes do more work for each byte, so they stop sooner. */
    m.elements = roll_size(&m, 1 << 10, m.dtype == FUS_F32 ? 1 << 24 : 1 << 22);
    uint64_t family = seed % FUS_COUNT(families);
    m.elements = fus_min(m.elements, families[family].most_elements);
    fus_output(graph, families[family].make(&m));
    return families[family].name;
}
