/* What the builders share, rewrite and refuse. */
#include "support/graph.h"

#define assert_same_node(a, b) assert_int_equal((a).index, (b).index)

static void equal_nodes_are_shared(void **state)
{
    fus_graph *g = *state;
    fus_ref x = dense_input(g, 0, FUS_F32, SHAPE(3));
    fus_ref sum = fus_binary(g, FUS_OP_ADD, x, fus_float(g, FUS_F32, 0));
    assert_same_node(sum, fus_binary(g, FUS_OP_ADD, x, fus_int(g, FUS_F32, 0)));
    assert_int_not_equal(sum.index,
                         fus_binary(g, FUS_OP_ADD, x, fus_float(g, FUS_F32, -0.0)).index);
    assert_int_not_equal(x.index, dense_input(g, 1, FUS_F32, SHAPE(3)).index);
    assert_false(fus_at(g, sum)->is_constant);

    static const float zeros[1001];
    assert_same_node(fus_weight(g, FUS_F32, SCALAR, zeros),
                     fus_weight(g, FUS_F32, SCALAR, zeros + 1));
    assert_int_not_equal(fus_weight(g, FUS_F32, SHAPE(1000), zeros).index,
                         fus_weight(g, FUS_F32, SHAPE(1000), zeros + 1).index);
}

static void hashes_stand_for_values_in_any_graph(void **state)
{
    fus_graph *g = *state;
    static const float weights[2][4] = {{1, 2, 3, 4}, {5, 6, 7, 8}};
    fus_hash hashes[3];
    for (int i = 0; i < 3; i++) {
        restart_graph(g);
        fus_iota(g, i + 1);
        fus_ref matrix =
            fus_reshape(g, fus_weight(g, FUS_F32, SHAPE(4), weights[i / 2]), SHAPE(2, 2));
        assert_int_equal(fus_at(g, matrix)->op, FUS_OP_CONST);
        assert_ptr_equal(fus_at(g, matrix)->data, weights[i / 2]);
        fus_ref root = fus_unary(g, FUS_OP_SQRT, matrix);
        hashes[i] = fus_at(g, root)->hash;
    }
    assert_true(fus_hash_equal(hashes[0], hashes[1]));
    assert_false(fus_hash_equal(hashes[0], hashes[2]));
}

static void a_const_owns_its_data(void **state)
{
    fus_graph *g = *state;
    int32_t data[] = {1, 2};
    fus_ref x = fus_const(g, FUS_I32, SHAPE(2), data);
    data[0] = 7;
    EXPECT_VALUES(g, x, 1, 2);
    EXPECT_VALUES(g, fus_const(g, FUS_I32, SHAPE(2), data), 7, 2);
}

static void repeated_values_are_computed_once(void **state)
{
    fus_graph *g = *state;
    fus_ref row = fus_broadcast(g, dense_input(g, 0, FUS_F32, SHAPE(3)), SHAPE(100, 3));
    expect_dump(g, fus_binary(g, FUS_OP_MUL, row, fus_float(g, FUS_F32, 0.1)),
                "%1: f32[3] = input 0\n"
                "%2: f32[] = const 0.100000001\n"
                "%3: f32[1, 3] = view %1\n"
                "%4: f32[1, 3] = view %2 as [] at ()\n"
                "%5: f32[1, 3] = mul %3, %4\n"
                "%6: f32[100, 3] = view %5 as [1, 3] at (0, i1)\n"
                "output %6\n");
}

static void narrow_arithmetic_rounds_after_each_operator(void **state)
{
    fus_graph *g = *state;
    fus_ref x = dense_input(g, 0, FUS_F16, SHAPE(2));
    expect_dump(g, fus_unary(g, FUS_OP_SQRT, fus_binary(g, FUS_OP_ADD, x, x)),
                "%1: f16[2] = input 0\n"
                "%2: f32[2] = cast %1\n"
                "%3: f32[2] = add %2, %2\n"
                "%4: f16[2] = cast %3\n"
                "%5: f32[2] = cast %4\n"
                "%6: f32[2] = sqrt %5\n"
                "%7: f16[2] = cast %6\n"
                "output %7\n");
}

static void views_compose(void **state)
{
    fus_graph *g = *state;
    fus_ref x = dense_input(g, 0, FUS_I8, SHAPE(4, 6));
    fus_ref turned = fus_transpose(g, x, (int[]){1, 0});
    assert_same_node(fus_transpose(g, turned, (int[]){1, 0}), x);
    assert_same_node(fus_reshape(g, fus_reshape(g, x, SHAPE(3, 8)), SHAPE(4, 6)), x);
    expect_dump(g, fus_slice(g, fus_reshape(g, turned, SHAPE(2, 3, 4)), 2, 3, -2, 2),
                "%1: i8[4, 6] = input 0\n"
                "%2: i8[2, 3, 2] = view %1 as [4, 6] at (3 - 2 i2, 3 i0 + i1)\n"
                "output %2\n");

    fus_ref padded = fus_pad(g, x, (int64_t[]){1, 0}, (int64_t[]){1, 0}, fus_int(g, FUS_I8, -1));
    assert_same_node(fus_slice(g, padded, 0, 1, 1, 4), x);
    expect_dump(g, fus_slice(g, padded, 0, 0, 2, 3),
                "%1: i8[4, 6] = input 0\n"
                "%2: i8[] = const -1\n"
                "%3: i8[3, 6] = view %1, %2 as [4, 6] at (-1 + 2 i0, i1)\n"
                "output %3\n");
}

static void a_strided_input_is_a_view_of_its_span(void **state)
{
    fus_graph *g = *state;
    const fus_tensor flipped = {NULL, FUS_F32, 2, {2, 3}, (int64_t[]){-10, 2}};
    expect_dump(g, fus_input(g, 0, &flipped),
                "%1: f32[15] = input 0 from -10\n"
                "%2: f32[2, 3] = view %1 as [15] at (10 - 10 i0 + 2 i1)\n"
                "output %2\n");
    const fus_tensor dense = {NULL, FUS_F32, 2, {1, 3}, (int64_t[]){99, 1}};
    assert_same_node(fus_input(g, 0, &dense), dense_input(g, 0, FUS_F32, SHAPE(1, 3)));
}

static void needless_work_vanishes(void **state)
{
    fus_graph *g = *state;
    fus_ref x = dense_input(g, 0, FUS_F16, SHAPE(1, 2)),
            y = dense_input(g, 1, FUS_F16, SHAPE(1, 2));
    fus_ref flag = dense_input(g, 2, FUS_BOOL, SHAPE(1, 2));
    fus_ref nothing = dense_input(g, 3, FUS_F16, SHAPE(1, 0));
    assert_same_node(fus_cast(g, fus_cast(g, x, FUS_F32), FUS_F16), x);
    assert_same_node(fus_bitcast(g, fus_bitcast(g, x, FUS_I16), FUS_F16), x);
    assert_same_node(fus_unary(g, FUS_OP_NOT, fus_unary(g, FUS_OP_NOT, flag)), flag);
    assert_same_node(fus_ternary(g, FUS_OP_SELECT, fus_int(g, FUS_BOOL, 5), x, y), x);
    assert_same_node(fus_ternary(g, FUS_OP_SELECT, fus_int(g, FUS_BOOL, 0), x, y), y);
    assert_same_node(fus_ternary(g, FUS_OP_SELECT, fus_unary(g, FUS_OP_NOT, flag), x, y),
                     fus_ternary(g, FUS_OP_SELECT, flag, y, x));
    assert_same_node(fus_concat(g, (fus_ref[]){nothing, x, nothing}, 3, 1), x);
    assert_same_node(fus_reduce(g, FUS_OP_ADD, x, 1), x);
    assert_same_node(fus_unary(g, FUS_OP_EXP, nothing), nothing);
    assert_int_equal(fus_at(g, nothing)->op, FUS_OP_CONST);
}

static void only_an_exact_reciprocal_of_a_weight_replaces_division(void **state)
{
    fus_graph *g = *state;
    static const float divisors[] = {-8, 3, 0x1p-149F, 0x1p127F, 0};
    fus_ref x = dense_input(g, 0, FUS_F32, SHAPE(2));
    for (int i = 0; i < FUS_COUNT(divisors); i++) {
        fus_ref quotient =
            fus_binary(g, FUS_OP_DIV, x, fus_weight(g, FUS_F32, SCALAR, &divisors[i]));
        if (i == 0)
            assert_same_node(quotient, fus_binary(g, FUS_OP_MUL, x, fus_float(g, FUS_F32, -0.125)));
        else
            assert_int_equal(fus_at(g, quotient)->op, FUS_OP_DIV);
    }
    fus_ref mean = fus_binary(g, FUS_OP_DIV, x, fus_int(g, FUS_F32, 128));
    assert_int_equal(fus_at(g, mean)->op, FUS_OP_DIV);
}

static void wrong_dtypes_are_named(void **state)
{
    fus_graph *g = *state;
    fus_ref real = dense_input(g, 0, FUS_F32, SHAPE(2)),
            whole = dense_input(g, 1, FUS_I8, SHAPE(2));
    expect_rejected(g, fus_binary(g, FUS_OP_ADD, real, whole), FUS_INVALID,
                    "add: found int8, expected float32");
    expect_rejected(g, fus_unary(g, FUS_OP_EXP, whole), FUS_INVALID,
                    "exp: found int8, expected a floating-point type");
    expect_rejected(g, fus_reduce(g, FUS_OP_XOR, real, 1), FUS_INVALID,
                    "xor: found float32, expected an integer type or bool");
    expect_rejected(g, fus_ternary(g, FUS_OP_SELECT, real, real, real), FUS_INVALID,
                    "select: found float32, expected bool");
    expect_rejected(g, fus_bitcast(g, real, FUS_I64), FUS_INVALID, "differ in width");
    expect_rejected(g, fus_cast(g, real, (fus_dtype)8), FUS_INVALID, "8 is not a dtype");
    expect_rejected(g, fus_gather(g, real, whole, 0), FUS_INVALID, "found int8, expected int64");
    expect_rejected(g, fus_concat(g, (fus_ref[]){real, whole}, 2, 0), FUS_INVALID,
                    "concat: found int8, expected float32");
}

static void wrong_shapes_are_named(void **state)
{
    fus_graph *g = *state;
    fus_ref x = dense_input(g, 0, FUS_I64, SHAPE(2, 3)),
            y = dense_input(g, 1, FUS_I64, SHAPE(3, 2));
    fus_ref zero = fus_int(g, FUS_I64, 0);
    expect_rejected(g, fus_binary(g, FUS_OP_ADD, x, y), FUS_INVALID,
                    "shapes [2, 3] and [3, 2] do not broadcast");
    expect_rejected(g, fus_broadcast(g, x, SHAPE(2, 1)), FUS_INVALID, "[2, 3] to [2, 1]");
    expect_rejected(g, fus_reshape(g, x, SHAPE(7)), FUS_INVALID, "cannot reshape [2, 3] to [7]");
    expect_rejected(g, fus_transpose(g, x, (int[]){1, 1}), FUS_INVALID, "axis 1 is named twice");
    expect_rejected(g, fus_scan(g, FUS_OP_ADD, x, 2), FUS_INVALID, "[2, 3] has no axis 2");
    expect_rejected(g, fus_slice(g, x, 1, 1, 2, 2), FUS_INVALID, "do not fit an axis of size 3");
    expect_rejected(g, fus_pad(g, x, (int64_t[]){-2, 0}, (int64_t[]){-1, 0}, zero), FUS_INVALID,
                    "cannot pad an axis of size 2 by -2 and -1");
    expect_rejected(g, fus_concat(g, (fus_ref[]){x, y}, 2, 0), FUS_INVALID,
                    "may differ only along axis 0");
    expect_rejected(g, fus_gather(g, fus_iota(g, 0), fus_iota(g, 2), 0), FUS_INVALID,
                    "no element to take");
    expect_rejected(g, fus_scatter(g, x, x, y, 0, FUS_OP_NONE), FUS_INVALID,
                    "the updates are [3, 2] and the indices [2, 3]");
    expect_rejected(g, fus_contract(g, x, y), FUS_INVALID, "cannot multiply [2, 3] by [3, 2]");
    expect_rejected(g, fus_argsort(g, zero), FUS_INVALID, "no axis to sort");
}

static void sizes_are_checked_before_they_overflow(void **state)
{
    fus_graph *g = *state;
    const int64_t huge = FUS_MAX_ELEMENTS;
    fus_ref longest = fus_iota(g, huge), zero = fus_int(g, FUS_I64, 0);
    fus_ref x = dense_input(g, 0, FUS_I64, SHAPE(2, 1000));
    expect_rejected(g, fus_iota(g, -1), FUS_INVALID, "shape [-1] has a negative dimension");
    expect_rejected(g, fus_binary(g, FUS_OP_ADD, longest, fus_reshape(g, longest, SHAPE(huge, 1))),
                    FUS_INVALID, "or more than 72057594037927936 elements");
    expect_rejected(g, fus_concat(g, (fus_ref[]){longest, longest}, 2, 0), FUS_INVALID,
                    "more than");
    expect_rejected(g, fus_slice(g, x, 1, 0, INT64_MAX, 3), FUS_INVALID, "do not fit");
    expect_rejected(g, fus_pad(g, x, (int64_t[]){INT64_MAX, 0}, (int64_t[]){INT64_MAX, 0}, zero),
                    FUS_INVALID, "cannot pad");
    expect_rejected(g, fus_pad(g, x, (int64_t[]){huge, 0}, (int64_t[]){-huge, 0}, zero),
                    FUS_UNSUPPORTED, "padding or strides reach more than");
    const fus_tensor sparse = {NULL, FUS_F32, 1, {3}, (int64_t[]){INT64_MIN}};
    expect_rejected(g, fus_input(g, 0, &sparse), FUS_INVALID, "of axis 0 spans more than");
    expect_rejected(g, fus_input(g, 0, &(fus_tensor){.dtype = FUS_F32, .rank = 13}),
                    FUS_UNSUPPORTED, "rank 13; the limit is 12");
}

static void the_first_failure_is_kept(void **state)
{
    fus_graph *g = *state;
    fus_ref x = dense_input(g, 0, FUS_F32, SHAPE(2));
    fus_ref none = fus_reject(g, FUS_UNSUPPORTED, "the first");
    const fus_ref later[] = {fus_cast(g, x, FUS_F32),        fus_reshape(g, x, SHAPE(2)),
                             fus_broadcast(g, x, SHAPE(2)),  fus_reshape(g, x, SHAPE(3)),
                             fus_concat(g, &x, 1, 0),        fus_reduce(g, FUS_OP_ADD, x, 0),
                             fus_unary(g, FUS_OP_ABS, none), fus_argsort(g, none),
                             fus_float(g, FUS_BF16, 0.1)};
    for (int i = 0; i < FUS_COUNT(later); i++)
        assert_int_equal(later[i].index, 0);
    assert_null(fus_evaluate(g, x, NULL));
    expect_rejected(g, none, FUS_UNSUPPORTED, "the first");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        test_with_graph(equal_nodes_are_shared),
        test_with_graph(hashes_stand_for_values_in_any_graph),
        test_with_graph(a_const_owns_its_data),
        test_with_graph(repeated_values_are_computed_once),
        test_with_graph(narrow_arithmetic_rounds_after_each_operator),
        test_with_graph(views_compose),
        test_with_graph(a_strided_input_is_a_view_of_its_span),
        test_with_graph(needless_work_vanishes),
        test_with_graph(only_an_exact_reciprocal_of_a_weight_replaces_division),
        test_with_graph(wrong_dtypes_are_named),
        test_with_graph(wrong_shapes_are_named),
        test_with_graph(sizes_are_checked_before_they_overflow),
        test_with_graph(the_first_failure_is_kept),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
