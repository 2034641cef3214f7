/* The algebra of views, against brute force. */
#include "support/dice.h"
#include "support/graph.h"

enum { TRIALS = 20000, OUTSIDE = -1 };

/* The source's element at this row-major position of the space, straight from the definition. */
static int64_t look_up(const fus_view *view, const fus_shape *space, int64_t index)
{
    fus_view moved = *view;
    for (int a = space->rank; a-- > 0; index /= space->dims[a])
        moved.origin[view->moves[a].dim] += index % space->dims[a] * view->moves[a].step;
    int64_t position = 0;
    for (int d = 0; d < view->source.rank; d++) {
        if (moved.origin[d] < 0 || moved.origin[d] >= view->source.dims[d])
            return OUTSIDE;
        position = position * view->source.dims[d] + moved.origin[d];
    }
    return position;
}

static fus_shape shape_with(dice *luck, int64_t elements)
{
    fus_shape shape = {(int)roll(luck, 1, 4), {1, 1, 1, 1}};
    for (int64_t factor = 2; elements > 1; factor++)
        for (; elements % factor == 0; elements /= factor)
            shape.dims[roll(luck, 0, shape.rank - 1)] *= factor;
    return shape;
}

/* Most are permutations, some slice or repeat, and a few slide or leave the source. */
static fus_view random_view(dice *luck, const fus_shape *source, fus_shape *space)
{
    int order[FUS_MAX_RANK];
    roll_permutation(luck, source->rank, order);
    bool is_permuted = one_in(luck, 2);
    fus_view view = {.source = *source};
    *space = *source;
    for (int a = 0; a < source->rank; a++) {
        int dim = is_permuted ? order[a] : a;
        view.moves[a] = (fus_move){dim, 1};
        space->dims[a] = source->dims[dim];
        if (one_in(luck, 3)) {
            int64_t step = view.moves[a].step = roll(luck, -2, 2);
            space->dims[a] = roll(luck, 1, fus_max(source->dims[dim] / 2, 2));
            view.origin[dim] = step < 0 ? source->dims[dim] - 1 : roll(luck, 0, 1);
            view.origin[dim] -= one_in(luck, 5);
        }
    }
    if (space->rank < 4 && one_in(luck, 4)) {
        view.moves[space->rank] = (fus_move){order[0], roll(luck, 0, 1)};
        space->dims[space->rank++] = 2;
    }
    fus_normalize_view(&view, space);
    return view;
}

static fus_view random_start(dice *luck, fus_shape *space)
{
    static const int64_t sizes[] = {1, 6, 12, 16, 24, 30, 36, 72};
    const fus_shape source = shape_with(luck, ROLL_FROM(luck, sizes));
    return random_view(luck, &source, space);
}

static void queries_agree_with_every_point(void **state)
{
    (void)state;
    dice luck = {1};
    for (int trial = 0; trial < TRIALS; trial++) {
        fus_shape space;
        const fus_view view = random_start(&luck, &space);
        const fus_affine position = fus_view_position(&view);
        bool leaves = false, is_in_order = fus_elements(&space) == fus_elements(&view.source);
        for (int64_t i = 0; i < fus_elements(&space); i++) {
            int64_t expected = look_up(&view, &space, i), found = position.origin, rest = i;
            for (int a = space.rank; a-- > 0; rest /= space.dims[a])
                found += rest % space.dims[a] * position.strides[a];
            assert_true(expected == OUTSIDE || found == expected);
            leaves |= expected == OUTSIDE;
            is_in_order &= expected == i;
        }
        assert_int_equal(fus_padded_dims(&view, &space) != 0, leaves);
        assert_int_equal(fus_view_is_reshape(&view, &space), is_in_order);
    }
}

static void composition_is_one_look_up_after_another(void **state)
{
    (void)state;
    dice luck = {2};
    for (int trial = 0; trial < TRIALS; trial++) {
        fus_shape middle, space;
        const fus_view inner = random_start(&luck, &middle);
        const fus_view outer = random_view(&luck, &middle, &space);
        const fus_view both = fus_compose_views(&outer, &inner);
        for (int64_t i = 0; i < fus_elements(&space); i++) {
            int64_t between = look_up(&outer, &space, i);
            if (between != OUTSIDE)
                assert_int_equal(look_up(&both, &space, i), look_up(&inner, &middle, between));
        }
    }
}

static void a_reshaped_view_finds_the_same_elements(void **state)
{
    (void)state;
    dice luck = {3};
    int restated = 0, cuts = 0;
    for (int trial = 0; trial < TRIALS; trial++) {
        fus_shape space;
        const fus_view old = random_start(&luck, &space);
        const fus_shape source = shape_with(&luck, fus_elements(&old.source));
        fus_view view = old;
        fus_cut cut;
        if (fus_reshape_view(&view, &space, &source, &cut)) {
            restated++;
            assert_true(fus_shape_equal(&view.source, &source));
            for (int64_t i = 0; i < fus_elements(&space); i++)
                if (look_up(&old, &space, i) != OUTSIDE)
                    assert_int_equal(look_up(&view, &space, i), look_up(&old, &space, i));
            continue;
        }
        assert_true(fus_hash_equal(fus_view_hash(&view), fus_view_hash(&old)));
        if (cut.inner_extent > 0) {
            cuts++;
            assert_in_range(cut.inner_extent, 2, space.dims[cut.axis] / 2);
            assert_int_equal(space.dims[cut.axis] % cut.inner_extent, 0);
        }
    }
    assert_true(restated > TRIALS / 4 && cuts > TRIALS / 20);
}

/* Each view of a chain has a fill of its own, so a fill that leaks or is lost shows. */
static void a_chain_of_views_is_built_as_written(void **state)
{
    fus_graph *g = *state;
    dice luck = {4};
    for (int trial = 0; trial < TRIALS / 10; trial++) {
        restart_graph(g);
        fus_ref x = fus_iota(g, 72);
        const int64_t *values = fus_evaluate(g, x, NULL);
        for (int64_t fill = -1; fill >= -5; fill--) {
            fus_shape source = fus_at(g, x)->shape, space;
            if (one_in(&luck, 2))
                source = shape_with(&luck, fus_elements(&source));
            fus_view view = fus_identity_view(&source);
            space = source;
            if (!one_in(&luck, 4))
                view = random_view(&luck, &source, &space);
            x = fus_view_of(g, x, &space, &view, fus_int(g, FUS_I64, fill));

            int64_t *expected = FUS_NEW(g->arena, int64_t, fus_elements(&space));
            for (int64_t i = 0; i < fus_elements(&space); i++) {
                int64_t at = look_up(&view, &space, i);
                expected[i] = at == OUTSIDE ? fill : values[at];
            }
            values = expected;
        }
        assert_memory_equal(fus_evaluate(g, x, NULL), values, fus_node_bytes(fus_at(g, x)));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(queries_agree_with_every_point),
        cmocka_unit_test(composition_is_one_look_up_after_another),
        cmocka_unit_test(a_reshaped_view_finds_the_same_elements),
        test_with_graph(a_chain_of_views_is_built_as_written),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
