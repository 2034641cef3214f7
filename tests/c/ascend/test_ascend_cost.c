/* The worked examples and closed forms of Huawei's cost model, and the solvers against exhaustive
 * search. FUSILE_TEST_ALL=1 searches more cases. */
#include "support/graph.h"
#include "support/test.h"
#include "target/ascend/cube.h"
#include "target/ascend/translate.h"
#include "target/ascend/vector.h"

#include <math.h>
#include <stdlib.h>

#define expect_near(found, expected) assert_float_equal(found, expected, 0.051)

static ascend_module compiled(fus_graph *graph, const ascend_settings *settings,
                              const ascend_module *pattern)
{
    ascend_module module;
    fus_error error;
    expect_ok(ascend_compile(graph, settings, pattern, graph->arena, &module, &error), &error);
    return module;
}

static void a_dense_add_on_the_950_is_bound_by_its_loads(void **state)
{
    enum { CORES = 56, TILES = 10, TILE = 8192 };
    const ascend_chip *chip = &ascend_950;
    expect_near(ascend_transfer_cycles(chip, &(ascend_transfer){false, 1, TILE, 0, 4}, CORES),
                2902.70);
    expect_near(ascend_transfer_cycles(chip, &(ascend_transfer){true, 1, TILE, 0, 4}, CORES),
                2900.42);
    expect_near(ascend_vector_cycles(chip, ASCEND_ADD, false, FUS_F32, FUS_F32, 1, TILE), 152);

    fus_graph *graph = *state;
    const fus_shape *shape = SHAPE(CORES * TILES * TILE);
    fus_output(graph, fus_binary(graph, FUS_OP_ADD, dense_input(graph, 0, FUS_F32, shape),
                                 dense_input(graph, 1, FUS_F32, shape)));
    ascend_settings settings = ascend_default_settings(chip);
    settings.blocks = CORES;
    ascend_launch launch = {.tiling = {1, TILE, FUS_NO_AXIS, 0, .is_resident = true}};
    const ascend_module pattern = {.launches = {&launch, 1, 1}};
    const ascend_cycles cycles = compiled(graph, &settings, &pattern).launches.items[0].cycles;
    expect_near(cycles.pipes[ASCEND_MTE2], 59228.4);
    expect_near(cycles.pipes[ASCEND_MTE3], 29575.2);
    expect_near(cycles.pipes[ASCEND_V], 2694.3);
    expect_near(cycles.total, 59228.4);
}

static void each_kind_of_transfer_has_its_formula(void **state)
{
    (void)state;
    enum { N = 8 };
    const double load = 9.9074 + 15.8960 / N, small = 7.9052 + 7.31 / N, store = 9.96 + 3.79 / N;
    const struct {
        const ascend_chip *chip;
        ascend_transfer transfer;
        double cycles;
    } cases[] = {
        {&ascend_910b, {false, 1, 6250, 0, 4}, 25000 / load + 27.01},
        {&ascend_910b, {false, 4, 64, 300, 4}, 1024 / small + 27.01 + 0.07 * 4 * 44},
        {&ascend_910b, {false, 4, 7, 300, 4}, 4 * 512 / small + 27.01},
        {&ascend_910b, {true, 4, 64, 300, 4}, 1024 / store + 12.09 + 0.02 * 4 * 44},
        {&ascend_910b, {true, 1, 513, 0, 4}, (2052 - 512) / store + 256},
        {&ascend_910b, {true, 2, 9, 5, 4}, 72 / 2.0 + 1.3},
        {&ascend_910b, {true, 3, 1, 5, 4}, 3 * ((-0.101 * N - 2.2) * 4 + 8.89 * N + 96.24) + 12.09},
        {&ascend_950, {false, 2, 8, 2000, 4}, 256 / (13.1355 + 6.4088 / N) + 160 + 0.005 * 8192},
        {&ascend_950, {true, 2, 64, 10, 4}, 512 / (11.774 + 10.265 / N) + 160 + 0.0385 * 80},
    };
    for (int i = 0; i < FUS_COUNT(cases); i++)
        expect_near(ascend_transfer_cycles(cases[i].chip, &cases[i].transfer, N), cases[i].cycles);
    expect_near(ascend_vector_cycles(&ascend_910b, ASCEND_DIV, false, FUS_F32, FUS_F32, 10, 100),
                45.4 + 29.0892);
    expect_near(ascend_vector_cycles(&ascend_950, ASCEND_EXP, false, FUS_F32, FUS_F32, 2, 65),
                20 + 13 + 4 * 4);
}

/* Where */

/* No two axes of these merge. */
static ascend_where padded(const fus_shape *extents, bool is_scalar0, bool is_scalar1)
{
    fus_shape room = *extents;
    for (int a = 0; a < room.rank; a++)
        room.dims[a]++;
    int64_t strides[FUS_MAX_RANK];
    fus_dense_strides(&room, strides);
    return ascend_record_where(extents, strides, is_scalar0, is_scalar1);
}

static double by_b(ascend_where where, int64_t width)
{
    return ascend_where_cycles(&where, width, 0, false);
}

static void the_examples_of_where_hold(void **state)
{
    (void)state;
    for (int flags = 0; flags < 4; flags++)
        expect_near(by_b(padded(SHAPE(1000), flags & 1, flags & 2), 4), 121);
    expect_near(by_b(padded(SHAPE(3, 8, 200), false, false), 2), 375);
    expect_near(by_b(padded(SHAPE(2, 4, 100), false, false), 8), 242);
    expect_near(ascend_where_cycles(&(ascend_where){0}, 4, 1000, false), 39);
    const ascend_where with_scalar = padded(SHAPE(1000), false, true);
    expect_near(ascend_where_cycles(&with_scalar, 4, 0, true), 125);
}

static void revision_b_has_its_closed_forms(void **state)
{
    (void)state;
    enum { R = 3, ROWS = 5, C = 7 };
    static const struct {
        int64_t width, lanes, flat, with_rows;
    } forms[] = {{1, 256, 46 + 2 * R, (46 + 4 * ROWS * R) * C},
                 {2, 128, 53 + 3 * R, (45 + (3 * R + 4) * ROWS) * C},
                 {4, 64, 57 + 4 * R, (49 + (4 * R + 3) * ROWS) * C},
                 {8, 64, 65 + 7 * R, (65 + 7 * ROWS * R) * C}};
    for (int i = 0; i < FUS_COUNT(forms); i++) {
        const int64_t count = forms[i].lanes * (R - 1) + 1;
        expect_near(by_b(padded(SHAPE(count), false, false), forms[i].width), forms[i].flat);
        expect_near(by_b(padded(SHAPE(C, ROWS, count), false, false), forms[i].width),
                    forms[i].with_rows);
    }
}

static void a_record_merges_what_is_contiguous(void **state)
{
    (void)state;
    ascend_where where = ascend_record_where(SHAPE(3, 8, 16), (int64_t[]){128, 16, 1}, true, false);
    assert_true(where.valid && where.is_bcast_src0 && !where.is_bcast_src1);
    assert_true(where.rank == 1 && where.output_dims[0] == 384 && where.outer_call_count == 1);

    where = ascend_record_where(SHAPE(2, 3, 8, 13), (int64_t[]){999, 128, 16, 1}, false, false);
    assert_true(where.rank == 2 && where.outer_call_count == 2);
    assert_memory_equal(where.output_dims, ((int64_t[]){24, 13}), sizeof where.output_dims);
    assert_memory_equal(where.mask_strides, ((int64_t[]){16, 1}), sizeof where.mask_strides);
}

/* The solvers */

static double best_of_all_vector_tilings(const ascend_module *module)
{
    const fus_kernel *kernel = module->launches.items[0].kernel;
    const ascend_body body = ascend_translate(module, kernel, ascend_ranges_of(module, kernel));
    const int64_t *extents = body.space.dims;
    double best = INFINITY;
    for (int column = 0; column < body.space.rank; column++) {
        for (int row = FUS_NO_AXIS; row < body.space.rank; row++) {
            const int64_t height = row == column ? 0 : row < 0 ? 1 : extents[row];
            for (int64_t rows = 1; rows <= height; rows++) {
                for (int64_t columns = 8; columns < extents[column] + 8; columns += 8) {
                    ascend_tiling tiling = {rows, columns, row, column, .depth = 0};
                    tiling.is_resident = ascend_holds_all_terms(&body, &tiling);
                    best = fmin(best, ascend_try_vector(module, &body, &tiling));
                    tiling.is_dense = row != FUS_NO_AXIS;
                    best = fmin(best, ascend_try_vector(module, &body, &tiling));
                }
            }
        }
    }
    return best;
}

enum { SUM, BIAS, TRANSPOSED, CENTRED_ROWS, COLUMN_SUMS, TANH, PROGRAM_COUNT };

static fus_ref small_program(fus_graph *graph, int which, int64_t rows, int64_t columns)
{
    const fus_ref x = dense_input(graph, 0, FUS_F32, SHAPE(rows, columns));
    const fus_ref turned = dense_input(graph, 1, FUS_F32, SHAPE(columns, rows));
    switch (which) {
    case SUM:
        return fus_binary(graph, FUS_OP_ADD, x, fus_reshape(graph, turned, SHAPE(rows, columns)));
    case BIAS:
        return fus_binary(graph, FUS_OP_ADD, x, dense_input(graph, 2, FUS_F32, SHAPE(columns)));
    case TRANSPOSED:
        return fus_binary(graph, FUS_OP_ADD, x, fus_transpose(graph, turned, (int[]){1, 0}));
    case CENTRED_ROWS:
        return fus_binary(graph, FUS_OP_SUB, x, fus_reduce(graph, FUS_OP_MAX, x, fus_bit(1)));
    case COLUMN_SUMS:
        return fus_reduce(graph, FUS_OP_ADD, x, fus_bit(0));
    default:
        return fus_unary(graph, FUS_OP_TANH, x);
    }
}

static void the_vector_solver_is_near_exhaustive_search(void **state)
{
    static const int64_t shapes[][2] = {{37, 101}, {7, 700}, {150, 33}, {64, 64}, {100, 300}};
    fus_graph *graph = *state;
    double worst = 1;
    const int shape_count = wants_all_tests() ? FUS_COUNT(shapes) : 2;
    for (int n = 0; n < 2 * PROGRAM_COUNT * shape_count; n++) {
        const int64_t *shape = shapes[n / 2 / PROGRAM_COUNT];
        const ascend_settings settings =
            ascend_default_settings(n % 2 ? &ascend_950 : &ascend_910b);
        restart_graph(graph);
        fus_output(graph, small_program(graph, n / 2 % PROGRAM_COUNT, shape[0], shape[1]));
        ascend_module module = compiled(graph, &settings, NULL);
        assert_int_equal(module.launches.count, 1);
        const double ratio =
            module.launches.items[0].cycles.total / best_of_all_vector_tilings(&module);
        if (ratio < 1 - 1e-9 || ratio > 1.05)
            fail_msg("case %d costs %.3f times the best", n, ratio);
        worst = fmax(worst, ratio);
    }
    print_message("The worst costs %.4f times the best.\n", worst);
}

static double best_of_all_cube_tilings(fus_graph *graph, const ascend_module *solved,
                                       const int64_t sides[3])
{
    ascend_launch launch = solved->launches.items[0];
    const ascend_module pattern = {.launches = {&launch, 1, 1}};
    const int64_t across = fus_ceil_div(sides[1], 16), deep = fus_ceil_div(sides[2], 16);
    double best = INFINITY;
    for (int64_t n = 0; n < 4 * fus_ceil_div(sides[0], 16) * across * deep; n++) {
        ascend_tiling *tiling = &launch.tiling;
        tiling->depth = 16 * (1 + n / 4 % deep);
        tiling->columns = 16 * (1 + n / 4 / deep % across);
        tiling->rows = 16 * (1 + n / 4 / deep / across);
        const int64_t steps = fus_ceil_div(sides[2], tiling->depth);
        tiling->kept_tiles[ASCEND_X] = n & 1 ? steps * fus_ceil_div(sides[0], tiling->rows) : 0;
        tiling->kept_tiles[ASCEND_FILTER] =
            n & 2 ? steps * fus_ceil_div(sides[1], tiling->columns) : 0;
        fus_arena scratch = {0};
        ascend_module module;
        fus_error error;
        if (ascend_compile(graph, solved->settings, &pattern, &scratch, &module, &error) == FUS_OK)
            best = fmin(best, module.launches.items[0].cycles.total);
        fus_arena_release(&scratch);
    }
    return best;
}

static void the_cube_solver_is_near_exhaustive_search(void **state)
{
    static const int64_t cases[][3] = {{67, 45, 101}, {200, 90, 40}, {33, 150, 70}};
    fus_graph *graph = *state;
    double worst = 1;
    for (int n = 0; n < 2 * FUS_COUNT(cases); n++) {
        const int64_t *sides = cases[n / 2];
        const ascend_settings settings =
            ascend_default_settings(n % 2 ? &ascend_950 : &ascend_910b);
        restart_graph(graph);
        fus_output(graph,
                   fus_contract(graph, dense_input(graph, 0, FUS_F16, SHAPE(1, sides[0], sides[2])),
                                dense_input(graph, 1, FUS_F16, SHAPE(1, sides[2], sides[1]))));
        const ascend_module module = compiled(graph, &settings, NULL);
        const double ratio =
            module.launches.items[0].cycles.total / best_of_all_cube_tilings(graph, &module, sides);
        if (ratio < 1 - 1e-9 || ratio > 1.05)
            fail_msg("case %d costs %.3f times the best", n, ratio);
        worst = fmax(worst, ratio);
    }
    print_message("The worst costs %.4f times the best.\n", worst);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        test_with_graph(a_dense_add_on_the_950_is_bound_by_its_loads),
        cmocka_unit_test(each_kind_of_transfer_has_its_formula),
        cmocka_unit_test(the_examples_of_where_hold),
        cmocka_unit_test(revision_b_has_its_closed_forms),
        cmocka_unit_test(a_record_merges_what_is_contiguous),
        test_with_graph(the_vector_solver_is_near_exhaustive_search),
        test_with_graph(the_cube_solver_is_near_exhaustive_search),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
