/* Damaged MLIR never crashes the reader or a lowering, and the reader's own rows stay its own. */
#include "frontend/load.h"
#include "support/test.h"

#include <fusile/hfusion.h>
#include <string.h>

static const char text[] =
    "#m = affine_map<(i, j) -> (j + 1, i mod 2)>\n"
    "!T = tensor<2x4xf32>\n"
    "func.func @f() -> (!T, tensor<2xi32>) attributes {hacc.entry} {\n"
    "%n = arith.constant 2 : index\n"
    "%c = arith.constant dense<[1.5, 0x7F800000]> : tensor<2xf32>\n"
    "%i = tensor.empty() : tensor<2xi32>\n"
    "%e = tensor.empty(%n) : tensor<5x?xf32>\n"
    "%o = call @g(%c) : (tensor<2xf32>) -> !T\n"
    "%g = linalg.generic {indexing_maps = [#m, affine_map<(i, j) -> (i, j)>], iterator_types = "
    "[\"parallel\", \"parallel\"]} ins(%e : tensor<5x?xf32>) outs(%o : !T) {\n"
    "^b(%x: f32, %y: f32): %z = \"arith.addf\"(%x, %y) : (f32, f32) -> f32\n"
    "linalg.yield %z : f32 } -> !T\n"
    "%r = linalg.reduce { arith.subf } ins(%g : !T) outs(%c : tensor<2xf32>) dimensions = [1]\n"
    "%s = tensor.insert_slice %r into %g[1, 0] [1, %n] [1, 2] : tensor<2xf32> into !T\n"
    "%p = tensor.pad %s low[0, 1] high[0, -1] { ^b(%a: index, %b: index):\n"
    "%v = tensor.extract %c[%a] : tensor<2xf32> tensor.yield %v : f32 } : !T to !T\n"
    "%k = tensor.collapse_shape %p [[0, 1]] : !T into tensor<8xf32>\n"
    "%q = tensor.pack %k inner_dims_pos = [0] inner_tiles = [4] into %o : tensor<8xf32> -> !T\n"
    "%w:2 = hfusion.reduce_with_index <max> ins(%q : !T) outs(%c, %i : tensor<2xf32>, "
    "tensor<2xi32>) dimensions = [1] -> tensor<2xf32>, tensor<2xi32>\n"
    "return %q, %w#1 : !T, tensor<2xi32> }\n"
    "func.func @g(%c: tensor<2xf32>) -> !T { %e = tensor.empty() : !T\n"
    "%b = linalg.broadcast ins(%c : tensor<2xf32>) outs(%e : !T) dimensions = [1]\n"
    "return %b : !T }";

static fus_status lower(void *program, fus_error *error)
{
    fus_arena *arena = &((fus_program *)program)->arena;
    fus_graph graph;
    fus_graph_init(&graph, arena, NULL, error);
    return fus_lower(program, NULL, &graph);
}

static fus_status read_and_lower(const char *bytes, size_t size, fus_error *error)
{
    fus_program *program;
    *error = (fus_error){.status = FUS_OK};
    FUS_TRY(fus_read_bytes(bytes, size, NULL, &program, error));
    fus_status status = program->inputs.count == 0 ? fus_guarded(lower, program, error) : FUS_OK;
    fus_program_free(program);
    return status;
}

static void every_cut_is_refused_at_a_place(void **state)
{
    (void)state;
    fus_error error;
    expect_ok(read_and_lower(text, strlen(text), &error), &error);
    for (size_t size = 1; size < strlen(text); size++) {
        assert_int_not_equal(read_and_lower(text, size, &error), FUS_OK);
        assert_non_null(strstr(error.message, "<bytes>:"));
    }
}

static void every_changed_character_is_read_or_refused_at_a_place(void **state)
{
    (void)state;
    static const char changes[] = " 03?%\"";
    char changed[sizeof text];
    for (size_t at = 1; at < strlen(text); at++) {
        for (const char *change = changes; *change; change++) {
            memcpy(changed, text, sizeof text);
            changed[at] = *change;
            fus_error error;
            fus_status status = read_and_lower(changed, strlen(text), &error);
            assert_in_range(status, FUS_OK, FUS_UNSUPPORTED);
            if (status != FUS_OK)
                assert_non_null(strstr(error.message, "<bytes>:"));
        }
    }
}

static fus_builder *one_node(const char *op)
{
    static int8_t bytes[] = {3, -1, 7};
    fus_builder *builder;
    assert_int_equal(fus_builder_new(21, &builder, NULL), FUS_OK);
    fus_builder_constant(builder, "x",
                         &(fus_tensor){.data = bytes, .dtype = FUS_I8, .rank = 1, .shape = {3}});
    fus_builder_node(builder, op, (const char *[]){"x", NULL}, (const char *[]){"y", "i", NULL});
    fus_builder_output(builder, "i");
    return builder;
}

static void the_builder_reduces_with_an_index(void **state)
{
    (void)state;
    fus_builder *builder = one_node("hfusion.reduce_with_index");
    fus_builder_ints(builder, "axis", &(int64_t){0}, 1);
    fus_builder_ints(builder, "reduce_kind", &(int64_t){FUS_REDUCE_WITH_INDEX_KIND_MAXUI}, 1);
    fus_error error;
    fus_model *model;
    fus_context *context;
    fus_tensor index = {0};
    expect_ok(fus_builder_finish(builder, NULL, &model, &error), &error);
    expect_ok(fus_context_new(model, &context, &error), &error);
    expect_ok(fus_run(context, NULL, &index, &error), &error);
    assert_int_equal(*(const int64_t *)index.data, 1);
    fus_tensor_free(&index);
    fus_context_free(context);
    fus_model_free(model);
}

static void the_builder_cannot_use_the_readers_rows(void **state)
{
    (void)state;
    fus_error error;
    fus_model *model;
    expect_failure(fus_builder_finish(one_node("mlir.sort"), NULL, &model, &error), &error,
                   FUS_UNSUPPORTED, "operator mlir.sort");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_cut_is_refused_at_a_place),
        cmocka_unit_test(every_changed_character_is_read_or_refused_at_a_place),
        cmocka_unit_test(the_builder_reduces_with_an_index),
        cmocka_unit_test(the_builder_cannot_use_the_readers_rows),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
