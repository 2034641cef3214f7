/* What each primitive means, on values worked out by hand. */
#include "support/graph.h"

#include <math.h>

static void a_nan_counts_wherever_it_stands(void **state)
{
    fus_graph *g = *state;
    fus_ref a = VECTOR(g, FUS_F32, NAN, 3, -1, 0, -0.0), b = VECTOR(g, FUS_F32, 2, NAN, 5, -0.0, 0);
    EXPECT_VALUES(g, fus_binary(g, FUS_OP_MAX, a, b), NAN, NAN, 5, 0, 0);
    EXPECT_VALUES(g, fus_binary(g, FUS_OP_MIN, a, b), NAN, NAN, -1, -0.0, -0.0);
    EXPECT_VALUES(g, fus_binary(g, FUS_OP_LE, a, b), 0, 0, 1, 1, 1);
    EXPECT_VALUES(g, fus_binary(g, FUS_OP_LT, a, b), 0, 0, 1, 0, 0);
    EXPECT_VALUES(g, fus_cast(g, a, FUS_BOOL), 1, 1, 1, 0, 0);
    EXPECT_VALUES(g, fus_reduce(g, FUS_OP_MAX, MATRIX(g, FUS_F16, 2, 2, NAN, 3, 3, NAN), 2), NAN,
                  NAN);
}

static void integers_wrap_in_their_own_type(void **state)
{
    fus_graph *g = *state;
    fus_ref x = VECTOR(g, FUS_I32, 2000000000), small = VECTOR(g, FUS_I8, -128, 100);
    EXPECT_VALUES(g, fus_cast(g, fus_binary(g, FUS_OP_ADD, x, x), FUS_I64), -294967296);
    EXPECT_VALUES(g, fus_binary(g, FUS_OP_MUL, small, small), 0, 16);
    EXPECT_VALUES(g, fus_unary(g, FUS_OP_ABS, small), -128, 100);
    EXPECT_VALUES(g, fus_unary(g, FUS_OP_NEG, VECTOR(g, FUS_U16, 1, 0)), 65535, 0);
    EXPECT_VALUES(g, fus_cast(g, small, FUS_U32), 4294967168, 100);
    EXPECT_VALUES(g, fus_cast(g, fus_cast(g, x, FUS_I16), FUS_I32), -27648);
    EXPECT_VALUES(g, fus_binary(g, FUS_OP_LT, VECTOR(g, FUS_U64, -1, 0), VECTOR(g, FUS_U64, 1)), 0,
                  1);
}

static void division_and_shifts_are_total(void **state)
{
    fus_graph *g = *state;
    static const fus_dtype dtypes[] = {FUS_I8, FUS_I16, FUS_I32, FUS_I64};
    for (int i = 0; i < FUS_COUNT(dtypes); i++) {
        int width = 8 << i;
        double least = -ldexp(1, width - 1);
        fus_ref a = VECTOR(g, dtypes[i], -7, 7, 6, least), b = VECTOR(g, dtypes[i], 2, -2, 0, -1);
        EXPECT_VALUES(g, fus_binary(g, FUS_OP_DIV, a, b), -3, -3, -1, least);
        EXPECT_VALUES(g, fus_binary(g, FUS_OP_REM, a, b), -1, 1, -1, 0);
        fus_ref counts = VECTOR(g, dtypes[i], 1, width, -1, width - 1);
        EXPECT_VALUES(g, fus_binary(g, FUS_OP_SHR, a, counts), -4, 0, 0, -1);
        EXPECT_VALUES(g, fus_binary(g, FUS_OP_SHL, VECTOR(g, dtypes[i], 3), counts), 6, 0, 0,
                      least);
    }
    fus_ref high = VECTOR(g, FUS_U8, 200);
    EXPECT_VALUES(g, fus_binary(g, FUS_OP_DIV, high, VECTOR(g, FUS_U8, 0, 255, 3)), 255, 0, 66);
    EXPECT_VALUES(g, fus_binary(g, FUS_OP_SHR, high, VECTOR(g, FUS_U8, 3, 8)), 25, 0);
}

static void floats_truncate_clamp_and_wrap(void **state)
{
    fus_graph *g = *state;
    EXPECT_VALUES(g, fus_cast(g, VECTOR(g, FUS_F32, -1.5, -3, 2.9, 255.9), FUS_U8), 255, 253, 2,
                  255);
    fus_ref x = VECTOR(g, FUS_F64, NAN, INFINITY, -INFINITY, 0x1p63, 0x1p32 + 5, -1);
    EXPECT_VALUES(g, fus_cast(g, x, FUS_I32), 0, -1, 0, -1, 5, -1);
    const int64_t as_signed[] = {0, INT64_MAX, INT64_MIN, INT64_MAX, 0x100000005, -1};
    const uint64_t as_unsigned[] = {0, UINT64_MAX, 0, UINT64_C(1) << 63, 0x100000005, 0};
    assert_memory_equal(fus_evaluate(g, fus_cast(g, x, FUS_I64), NULL), as_signed,
                        sizeof as_signed);
    assert_memory_equal(fus_evaluate(g, fus_cast(g, x, FUS_U64), NULL), as_unsigned,
                        sizeof as_unsigned);
}

static void a_written_cast_always_rounds(void **state)
{
    fus_graph *g = *state;
    EXPECT_VALUES(g, fus_cast(g, fus_cast(g, VECTOR(g, FUS_F32, 2049, 0.1), FUS_F16), FUS_F32),
                  2048, 0.0999755859375);
    EXPECT_VALUES(g, fus_cast(g, fus_cast(g, VECTOR(g, FUS_F32, 257, 259), FUS_BF16), FUS_F32), 256,
                  260);
    EXPECT_VALUES(g, fus_cast(g, fus_cast(g, VECTOR(g, FUS_I32, 16777217), FUS_F32), FUS_I32),
                  16777216);
    EXPECT_VALUES(g, fus_float(g, FUS_F16, 2049.0000001), 2050);
    EXPECT_VALUES(g, fus_int(g, FUS_BF16, (INT64_C(257) << 54) + 1), 258 * 0x1p54);
}

static void a_narrow_nan_keeps_its_bits(void **state)
{
    fus_graph *g = *state;
    fus_ref signalling = fus_const(g, FUS_F16, SHAPE(1), (uint16_t[]){0xfc01});
    assert_int_equal(bits_at(g, fus_unary(g, FUS_OP_NEG, signalling), 0), 0x7c01);
    assert_int_equal(bits_at(g, fus_unary(g, FUS_OP_ABS, signalling), 0), 0x7c01);
    fus_ref chosen = fus_ternary(g, FUS_OP_SELECT, VECTOR(g, FUS_BOOL, 1, 0), signalling,
                                 fus_int(g, FUS_F16, 1));
    assert_int_equal(bits_at(g, chosen, 0), 0xfc01);
}

static void a_bool_is_true_unless_zero(void **state)
{
    fus_graph *g = *state;
    fus_ref a = VECTOR(g, FUS_BOOL, 0, 0, 2, 255), b = VECTOR(g, FUS_BOOL, 0, 1, 0, 1);
    EXPECT_VALUES(g, fus_binary(g, FUS_OP_ADD, a, b), 0, 1, 1, 1);
    EXPECT_VALUES(g, fus_binary(g, FUS_OP_MIN, a, b), 0, 0, 0, 1);
    EXPECT_VALUES(g, fus_binary(g, FUS_OP_EQ, a, b), 1, 0, 0, 1);
    EXPECT_VALUES(g, fus_binary(g, FUS_OP_LT, a, b), 0, 1, 0, 0);
    EXPECT_VALUES(g, fus_binary(g, FUS_OP_LE, a, b), 1, 1, 0, 1);
    EXPECT_VALUES(g, fus_cast(g, a, FUS_BF16), 0, 0, 1, 1);
    EXPECT_VALUES(g, fus_scan(g, FUS_OP_MAX, b, 0), 0, 1, 1, 1);
}

static void empty_tensors_are_ordinary(void **state)
{
    fus_graph *g = *state;
    fus_ref none = fus_const(g, FUS_BF16, SHAPE(1, 2, 0), NULL);
    EXPECT_VALUES(g, fus_contract(g, none, fus_reshape(g, none, SHAPE(1, 0, 2))), 0, 0, 0, 0);
    EXPECT_VALUES(g, fus_reduce(g, FUS_OP_ADD, none, 4), 0, 0);
    EXPECT_VALUES(g, fus_reduce(g, FUS_OP_MUL, none, 4), 1, 1);
    EXPECT_VALUES(g, fus_reduce(g, FUS_OP_MAX, none, 6), -INFINITY);
    EXPECT_VALUES(g, fus_reduce(g, FUS_OP_MAX, fus_cast(g, none, FUS_I8), 6), -128);
    EXPECT_VALUES(g, fus_reduce(g, FUS_OP_MIN, fus_cast(g, none, FUS_I16), 6), 32767);
    EXPECT_VALUES(
        g, fus_pad(g, none, (int64_t[]){0, 0, 1}, (int64_t[3]){0}, fus_int(g, FUS_BF16, 7)), 7, 7);
}

static void sums_are_taken_in_a_wider_type(void **state)
{
    fus_graph *g = *state;
    fus_ref x = VECTOR(g, FUS_F32, 0x1p24, 1, 1, -0x1p24);
    EXPECT_VALUES(g, fus_reduce(g, FUS_OP_ADD, x, 1), 2);
    EXPECT_VALUES(g, fus_scan(g, FUS_OP_ADD, x, 0), 0x1p24, 0x1p24, 0x1p24 + 2, 2);
    EXPECT_VALUES(g, fus_reduce(g, FUS_OP_ADD, VECTOR(g, FUS_F64, 0x1p53, 1, -0x1p53), 1), 1);
    EXPECT_VALUES(g, fus_reduce(g, FUS_OP_ADD, VECTOR(g, FUS_F16, 2048, 1, 1), 1), 2050);
    fus_ref ones = fus_broadcast(g, fus_int(g, FUS_F32, 1), SHAPE(1, 4, 1));
    EXPECT_VALUES(g, fus_contract(g, fus_reshape(g, x, SHAPE(1, 1, 4)), ones), 2);
}

static void reductions_take_any_axes(void **state)
{
    fus_graph *g = *state;
    fus_ref x = fus_reshape(g, fus_iota(g, 12), SHAPE(2, 3, 2));
    EXPECT_VALUES(g, fus_reduce(g, FUS_OP_ADD, x, 5), 14, 22, 30);
    EXPECT_VALUES(g, fus_reduce(g, FUS_OP_MUL, x, 2), 0, 15, 480, 693);
    EXPECT_VALUES(g, fus_scan(g, FUS_OP_ADD, x, 1), 0, 1, 2, 4, 6, 9, 6, 7, 14, 16, 24, 27);

    const int64_t count = 300007; /* More than one row reduction takes. */
    fus_ref longer = fus_reshape(g, fus_iota(g, 2 * count), SHAPE(count, 2));
    EXPECT_VALUES(g, fus_reduce(g, FUS_OP_ADD, longer, 1), count * (count - 1), count * count);
    EXPECT_VALUES(g, fus_reduce(g, FUS_OP_ADD, longer, 3), count * (2 * count - 1));
}

static void contraction_is_a_batch_of_matrix_products(void **state)
{
    fus_graph *g = *state;
    fus_ref x = fus_cast(g, fus_reshape(g, fus_iota(g, 8), SHAPE(2, 2, 2)), FUS_F64);
    EXPECT_VALUES(g, fus_contract(g, x, x), 2, 3, 6, 11, 46, 55, 66, 79);
    fus_ref bytes = fus_broadcast(g, fus_int(g, FUS_U8, 255), SHAPE(1, 4, 4));
    assert_int_equal(bits_at(g, fus_contract(g, bytes, bytes), 15), 4 * 255 * 255);
    fus_ref row = fus_reshape(g, VECTOR(g, FUS_I8, -128, 3, -5), SHAPE(1, 1, 3));
    fus_ref column = fus_reshape(g, VECTOR(g, FUS_I8, 127, -2, -7), SHAPE(1, 3, 1));
    EXPECT_VALUES(g, fus_contract(g, row, column), -128 * 127 - 6 + 35);

    fus_ref tall = fus_reshape(g, fus_iota(g, 600), SHAPE(2, 300, 1));
    fus_ref product =
        fus_contract(g, tall, fus_reshape(g, VECTOR(g, FUS_I64, 2, -3), SHAPE(2, 1, 1)));
    for (int64_t i = 0; i < 600; i++)
        assert_int_equal(bits_at(g, product, i), i * (i < 300 ? 2 : -3));
}

static void indices_are_clamped_or_skipped(void **state)
{
    fus_graph *g = *state;
    fus_ref x = MATRIX(g, FUS_I8, 2, 3, 1, 2, 3, 4, 5, 6);
    EXPECT_VALUES(g, fus_gather(g, x, MATRIX(g, FUS_I64, 2, 2, 2, -9, 1, 9), 1), 3, 1, 5, 6);
    EXPECT_VALUES(g, fus_gather(g, x, MATRIX(g, FUS_I64, 1, 3, 1, 0, 1), 0), 4, 2, 6);
    fus_ref at = MATRIX(g, FUS_I64, 2, 2, 0, 0, -1, 3);
    fus_ref updates = MATRIX(g, FUS_I8, 2, 2, 100, 50, 7, 8);
    EXPECT_VALUES(g, fus_scatter(g, x, at, updates, 1, FUS_OP_NONE), 50, 2, 3, 4, 5, 6);
    EXPECT_VALUES(g, fus_scatter(g, x, at, updates, 1, FUS_OP_ADD), -105, 2, 3, 4, 5, 6);
    EXPECT_VALUES(g, fus_concat(g, (fus_ref[]){updates, x}, 2, 1), 100, 50, 1, 2, 3, 7, 8, 4, 5, 6);
}

static void sorting_is_stable(void **state)
{
    fus_graph *g = *state;
    EXPECT_VALUES(g, fus_argsort(g, VECTOR(g, FUS_F32, NAN, 0, INFINITY, -0.0, -NAN, -1)), 5, 1, 3,
                  2, 0, 4);
    EXPECT_VALUES(g, fus_argsort(g, MATRIX(g, FUS_I8, 2, 3, 1, -1, 1, 0, -128, 127)), 1, 0, 2, 1, 0,
                  2);
    EXPECT_VALUES(g, fus_argsort(g, VECTOR(g, FUS_U64, -1, 1)), 1, 0);
    EXPECT_VALUES(g, fus_argsort(g, VECTOR(g, FUS_BOOL, 2, 0, 1)), 1, 0, 2);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        test_with_graph(a_nan_counts_wherever_it_stands),
        test_with_graph(integers_wrap_in_their_own_type),
        test_with_graph(division_and_shifts_are_total),
        test_with_graph(floats_truncate_clamp_and_wrap),
        test_with_graph(a_written_cast_always_rounds),
        test_with_graph(a_narrow_nan_keeps_its_bits),
        test_with_graph(a_bool_is_true_unless_zero),
        test_with_graph(empty_tensors_are_ordinary),
        test_with_graph(sums_are_taken_in_a_wider_type),
        test_with_graph(reductions_take_any_axes),
        test_with_graph(contraction_is_a_batch_of_matrix_products),
        test_with_graph(indices_are_clamped_or_skipped),
        test_with_graph(sorting_is_stable),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
