/* Interpreting, looking at values while building, and folding constants. */
#include "reference/evaluation.h"
#include "support/graph.h"

static fus_status interpret(fus_graph *g, const void *input, void *output)
{
    return fus_interpret(g, &input, &output, g->error);
}

static void the_interpreter_reads_strided_inputs_and_skips_dead_work(void **state)
{
    fus_graph *g = *state;
    const float data[] = {4, 5, 0, 7, 8, 9};
    fus_ref x = fus_input(g, 0, &(fus_tensor){NULL, FUS_F32, 2, {3, 2}, (int64_t[]){-1, 3}});
    fus_scan(g, FUS_OP_ADD, fus_iota(g, INT64_C(1) << 50), 0); /* No memory would hold it. */
    fus_output(g, fus_binary(g, FUS_OP_ADD, x, fus_int(g, FUS_F32, 1)));
    float result[6];
    expect_ok(interpret(g, data + 2, result), g->error);
    assert_memory_equal(result, ((float[]){1, 10, 6, 9, 5, 8}), sizeof result);
}

static void a_broken_requirement_names_its_culprit(void **state)
{
    fus_graph *g = *state;
    g->origin = &(fus_origin){.op = "Gather", .name = "lookup"};
    fus_ref x = dense_input(g, 0, FUS_I32, SHAPE(3));
    fus_require(g, fus_binary(g, FUS_OP_LE, fus_int(g, FUS_I32, 0), x), x, "index ",
                " is negative");
    fus_output(g, x);
    int32_t result[3] = {0};
    expect_failure(interpret(g, (int32_t[]){7, -5, 9}, result), g->error, FUS_INVALID,
                   "node \"lookup\" (Gather): index -5 is negative");
    assert_int_equal(result[0], 0);
    expect_ok(interpret(g, (int32_t[]){7, 5, 9}, result), g->error);
    assert_int_equal(result[1], 5);
}

static void a_deep_graph_needs_no_deep_stack(void **state)
{
    fus_graph *g = *state;
    enum { DEPTH = 50000 };
    fus_ref one = fus_int(g, FUS_I64, 1), sum = fus_iota(g, 1), moved = fus_iota(g, 6);
    for (int i = 0; i < DEPTH; i++) {
        sum = fus_binary(g, FUS_OP_ADD, sum, one);
        /* No one view says two of these shuffles, and four restore the order. */
        moved = fus_transpose(g, fus_reshape(g, moved, SHAPE(2, 3)), (int[]){1, 0});
    }
    EXPECT_VALUES(g, sum, DEPTH);
    EXPECT_VALUES(g, moved, 0, 1, 2, 3, 4, 5);
}

static void a_huge_view_takes_no_memory(void **state)
{
    fus_graph *g = *state;
    const int64_t side = INT64_C(1) << 25;
    fus_ref square = fus_broadcast(g, fus_iota(g, side), SHAPE(side, side));
    fus_ref flat = fus_reshape(g, square, SHAPE(side * side));
    EXPECT_VALUES(g, fus_gather(g, flat, VECTOR(g, FUS_I64, 0x1p49 + 3), 0), 3);
}

static void memory_goes_when_nothing_needs_it(void **state)
{
    fus_graph *g = *state;
    fus_ref x = fus_iota(g, 1000);
    for (int i = 0; i < 10; i++)
        x = fus_slice(g, fus_binary(g, FUS_OP_ADD, x, x), 0, 999, -1, 1000);
    fus_evaluation evaluation = {.graph = g};
    const fus_array *array;
    fus_want(&evaluation, x);
    expect_ok(fus_get(&evaluation, x, &array, g->error), g->error);
    assert_int_equal(fus_get_element(array, 3), 3 << 10);
    int holders = 0;
    for (uint32_t i = 0; i < evaluation.cells.count; i++)
        holders += evaluation.cells.items[i]->memory != NULL;
    assert_int_equal(holders, 1);
    fus_release_evaluation(&evaluation);
}

static void evaluating_pins_only_the_inputs_that_it_reads(void **state)
{
    fus_graph *g = *state;
    fus_ref unread = dense_input(g, 0, FUS_I64, SHAPE(2)), x = dense_input(g, 1, FUS_I64, SHAPE(2));
    const void *inputs[] = {NULL, (int64_t[]){3, 4}};
    fus_ref square = fus_binary(g, FUS_OP_MUL, x, x);
    const int64_t *total = fus_evaluate(g, fus_reduce(g, FUS_OP_ADD, square, 1), inputs);
    assert_int_equal(*total, 25);
    assert_memory_equal(fus_evaluate(g, x, inputs), inputs[1], 16);
    assert_int_equal(g->pinned_inputs.count, 1);
    assert_int_equal(g->pinned_inputs.items[0], 1);

    /* What was met on the way is remembered. */
    EXPECT_VALUES(g, fus_unary(g, FUS_OP_NEG, square), -9, -16);
    assert_null(fus_evaluate(g, unread, inputs));
    expect_rejected(g, FUS_NO_REF, FUS_INVALID, "the values of input 0 are needed");
}

enum { SIDE = 300 };

static const float *weight_data(void)
{
    static float data[SIDE * SIDE];
    for (int i = 0; i < SIDE * SIDE; i++)
        data[i] = (float)i;
    return data;
}

static const fus_node *folded(fus_graph *g, fus_ref x)
{
    fus_output(g, x);
    expect_ok(fus_fold_constants(g, g->error), g->error);
    return fus_at(g, x);
}

static void plans_share_a_folded_weight(void **state)
{
    fus_graph *g = *state;
    const float *first = NULL;
    for (int plan = 0; plan < 2; plan++) {
        restart_graph(g);
        fus_ref weight = fus_weight(g, FUS_F32, SHAPE(SIDE, SIDE), weight_data());
        fus_ref scaled = fus_binary(g, FUS_OP_MUL, weight, fus_int(g, FUS_F32, 2));
        fus_ref result = fus_unary(g, FUS_OP_NEG, fus_transpose(g, scaled, (int[]){1, 0}));
        fus_hash hash = fus_at(g, result)->hash;
        fus_ref x = dense_input(g, 0, FUS_F32, SHAPE(plan + 1, 1, 1));
        assert_int_equal(folded(g, fus_binary(g, FUS_OP_ADD, x, result))->op, FUS_OP_ADD);

        const fus_node *node = fus_at(g, result);
        assert_true(node->op == FUS_OP_CONST && fus_hash_equal(node->hash, hash));
        assert_int_equal(g->leases->entries.count, plan + 1);
        first = first ? first : node->data;
        assert_ptr_equal(node->data, first);
        assert_true(first[1] == -2 * SIDE);
    }
}

static void folding_neither_copies_nor_expands(void **state)
{
    fus_graph *g = *state;
    fus_ref weight = fus_weight(g, FUS_F32, SHAPE(SIDE, SIDE), weight_data());
    assert_int_equal(folded(g, fus_transpose(g, weight, (int[]){1, 0}))->op, FUS_OP_VIEW);

    fus_ref column = fus_reshape(g, fus_iota(g, SIDE), SHAPE(SIDE, 1));
    fus_ref mask = fus_binary(g, FUS_OP_LE, fus_iota(g, SIDE), column);
    assert_int_equal(folded(g, mask)->op, FUS_OP_LE);
    assert_int_equal(folded(g, fus_reduce(g, FUS_OP_OR, mask, 2))->op, FUS_OP_REDUCE);

    fus_ref matrix = fus_reshape(g, weight, SHAPE(1, SIDE, SIDE));
    assert_int_equal(folded(g, fus_contract(g, matrix, matrix))->op, FUS_OP_CONTRACT);
    assert_int_equal(g->leases->entries.count, 0);
    assert_int_equal(folded(g, fus_binary(g, FUS_OP_MUL, column, column))->op, FUS_OP_CONST);
}

static void a_constant_requirement_is_settled(void **state)
{
    fus_graph *g = *state;
    fus_ref indices = fus_iota(g, 5), x = dense_input(g, 0, FUS_I64, SHAPE(5));
    fus_require(g, fus_binary(g, FUS_OP_LT, indices, fus_int(g, FUS_I64, 5)), x, "never", "");
    fus_require(g, fus_binary(g, FUS_OP_LT, indices, x), indices, "later", "");
    expect_ok(fus_fold_constants(g, g->error), g->error);
    assert_int_equal(g->requirements.count, 1);
    assert_string_equal(g->requirements.items[0].before, "later");

    fus_require(g, fus_binary(g, FUS_OP_LT, indices, fus_int(g, FUS_I64, 4)), indices, "index ",
                "!");
    expect_failure(fus_fold_constants(g, g->error), g->error, FUS_INVALID, "index 4!");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        test_with_graph(the_interpreter_reads_strided_inputs_and_skips_dead_work),
        test_with_graph(a_broken_requirement_names_its_culprit),
        test_with_graph(a_deep_graph_needs_no_deep_stack),
        test_with_graph(a_huge_view_takes_no_memory),
        test_with_graph(memory_goes_when_nothing_needs_it),
        test_with_graph(evaluating_pins_only_the_inputs_that_it_reads),
        test_with_graph(plans_share_a_folded_weight),
        test_with_graph(folding_neither_copies_nor_expands),
        test_with_graph(a_constant_requirement_is_settled),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
