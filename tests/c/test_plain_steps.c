#include "support/steps.h"
#include "target/cpu/routines/plain/plain.h"

#include <math.h>
#include <string.h>

static void check_fill(size_t bytes, int columns, int column)
{
    enum { ROWS = 3 };
    int row = columns * column + 1;
    size_t size = ((ROWS - 1) * row + (columns - 1) * column + 1) * bytes;
    char *target = fenced(0, size, false);
    scramble(target, size);
    char *expected = memcpy(fenced(1, size, true), target, size);
    fus_operand operand = {target, .row = row, .column = column, .limit = (int64_t)next_random()};
    for (int i = 0; i < ROWS * columns; i++)
        memcpy(expected + (i / columns * row + i % columns * column) * bytes, &operand.limit,
               bytes);
    fus_fill_step(bytes)(&(fus_tile){ROWS, columns, .operands = &operand});
    assert_memory_equal(target, expected, size);
}

static void fill_sets_its_elements_and_no_others(void **state)
{
    (void)state;
    for (size_t bytes = 1; bytes <= 8; bytes *= 2)
        for (int columns = 1; columns <= 130; columns++)
            for (int column = 1; column <= 2; column++)
                check_fill(bytes, columns, column);
}

static void check_combining_scatter(const void *state, fus_op combiner, fus_dtype carrier)
{
    const fus_isa *isa = state;
    enum { ROWS = 8, COLUMNS = 35, LIMIT = 4 };
    int64_t indices[ROWS] = {3, 0, -1, 3, LIMIT, INT64_MIN, 3, INT64_MAX};
    size_t bytes = fus_dtype_size(carrier);
    void *updates = fenced(0, bytes * ROWS * COLUMNS, false),
         *result = fenced(1, bytes * LIMIT * COLUMNS, false);
    long double expected[LIMIT * COLUMNS];
    for (int i = 0; i < LIMIT * COLUMNS; i++) {
        set_number(carrier, result, i, exact_operand(combiner, carrier));
        expected[i] = get_number(carrier, result, i);
    }
    for (int i = 0; i < ROWS * COLUMNS; i++) {
        set_number(carrier, updates, i, exact_operand(combiner, carrier));
        int64_t index = indices[i / COLUMNS];
        if (index >= 0 && index < LIMIT) {
            long double *target = &expected[index * COLUMNS + i % COLUMNS];
            *target = combine_numbers(combiner, carrier, *target, get_number(carrier, updates, i));
        }
    }
    fus_operand operands[] = {{indices, .row = 1},
                              {updates, .row = COLUMNS, .column = 1},
                              {result, .column = 1, .limit = LIMIT, .stride = COLUMNS}};
    isa->scatter(combiner, carrier)(&(fus_tile){ROWS, COLUMNS, .operands = operands});
    for (int i = 0; i < LIMIT * COLUMNS; i++)
        expect_number(get_number(carrier, result, i), expected[i]);
}

static void scatter_combines_and_skips_bad_indices(void **state)
{
    for_each_combiner(check_combining_scatter, *state);
}

static void the_last_replacement_wins(void **state)
{
    (void)state;
    static const fus_dtype dtypes[] = {FUS_I8, FUS_BF16, FUS_F32, FUS_U64};
    int64_t indices[2][3] = {{1, 0, 2}, {0, 7, -2}};
    for (int i = 0; i < FUS_COUNT(dtypes); i++) {
        size_t bytes = fus_dtype_size(dtypes[i]);
        char *updates = fenced(0, 6 * bytes, false), *result = fenced(1, 2 * bytes, false);
        scramble(updates, 6 * bytes);
        fus_operand operands[] = {{indices, .row = 3, .column = 1},
                                  {updates, .row = 3, .column = 1},
                                  {result, .limit = 2, .stride = 1}};
        fus_scatter_step(FUS_OP_NONE, dtypes[i])(&(fus_tile){2, 3, .operands = operands});
        assert_memory_equal(result, updates + 3 * bytes, bytes);
        assert_memory_equal(result + bytes, updates, bytes);
    }
}

/* With `carries_on`, all rows have one total. */
static void check_scan(fus_op combiner, fus_dtype carrier, int rows, bool carries_on)
{
    enum { COLUMNS = 5, MOST_ROWS = 6 };
    const size_t bytes = fus_dtype_size(carrier);
    void *terms = fenced(0, bytes * rows * COLUMNS, false),
         *totals = fenced(1, bytes * rows, false);
    void *results = fenced(2, bytes * rows * COLUMNS, false);
    long double expected[MOST_ROWS];
    for (int r = 0; r < rows; r++) {
        set_number(carrier, totals, r, exact_operand(combiner, carrier));
        expected[r] = get_number(carrier, totals, r);
    }
    for (int i = 0; i < rows * COLUMNS; i++)
        set_number(carrier, terms, i, exact_operand(combiner, carrier));
    fus_operand operands[] = {{terms, .row = 1, .column = rows},
                              {totals, .row = !carries_on},
                              {results, COLUMNS - 1, .row = COLUMNS, .column = -1}};
    fus_scan_step(combiner, carrier, carrier,
                  carrier)(&(fus_tile){rows, COLUMNS, .operands = operands});
    for (int i = 0; i < rows * COLUMNS; i++) {
        const int r = i / COLUMNS, c = i % COLUMNS;
        long double *total = &expected[carries_on ? 0 : r];
        *total =
            combine_numbers(combiner, carrier, *total, get_number(carrier, terms, r + c * rows));
        expect_number(get_number(carrier, results, (r + 1) * COLUMNS - 1 - c), *total);
    }
    for (int r = 0; r < rows; r++)
        expect_number(get_number(carrier, totals, r), expected[r]);
}

static void check_scans(const void *state, fus_op combiner, fus_dtype carrier)
{
    (void)state;
    for (int rows = 1; rows <= 6; rows++) {
        check_scan(combiner, carrier, rows, false);
        check_scan(combiner, carrier, rows, true);
    }
}

static void scans_go_on_from_their_totals(void **state)
{
    for_each_combiner(check_scans, state);
}

static void argsort_puts_nans_last_and_ties_zeros(void **state)
{
    (void)state;
    float keys[] = {NAN, 0, INFINITY, -0.0F, -NAN, -1, 0, -INFINITY};
    const int64_t expected[] = {7, 5, 1, 3, 6, 2, 0, 4}; /* numpy.argsort(keys, kind="stable") */
    int64_t order[8], scratch[8];
    fus_operand operands[] = {{keys, .column = 1}, {order, .column = 1}, {scratch, .column = 1}};
    fus_argsort_step(FUS_F32)(&(fus_tile){1, 8, .operands = operands});
    assert_memory_equal(order, expected, sizeof expected);
}

/* Any key, or one of a cluster that the leading bits cannot tell apart, but for a far outlier. */
static long double key_to_sort(fus_dtype carrier, bool is_clustered)
{
    if (!is_clustered || next_random() % 64 == 0)
        return exact_operand(FUS_OP_AND, carrier) * (fus_is(carrier, FUS_FLOAT) ? 1e30L : 1);
    return 0x1p23L + (long double)(next_random() % 512);
}

static void check_argsort(fus_dtype carrier, int columns, bool is_clustered)
{
    enum { ROWS = 2 };
    void *keys = fenced(0, fus_dtype_size(carrier) * ROWS * columns, false);
    int64_t *order = fenced(1, sizeof *order * ROWS * columns, false);
    for (int i = 0; i < ROWS * columns; i++)
        set_number(carrier, keys, i,
                   i % 3 == 2 ? get_number(carrier, keys, i / 2)
                              : key_to_sort(carrier, is_clustered));
    fus_operand operands[] = {{keys, .row = columns, .column = 1},
                              {order, .row = columns, .column = 1},
                              {fenced(2, sizeof *order * columns, false), .column = 1}};
    fus_argsort_step(carrier)(&(fus_tile){ROWS, columns, .operands = operands});
    /* Pairs of key and position that rise strictly are a permutation, and the stable one. */
    for (int i = 0; i < ROWS * columns; i++) {
        assert_in_range(order[i], 0, columns - 1);
        if (i % columns == 0)
            continue;
        long double before = get_number(carrier, keys, i - i % columns + order[i - 1]);
        long double after = get_number(carrier, keys, i - i % columns + order[i]);
        assert_true(before < after || (before == after && order[i - 1] < order[i]));
    }
}

static void argsort_is_stable_on_every_carrier(void **state)
{
    (void)state;
    static const fus_dtype carriers[] = {FUS_BOOL, FUS_F32, FUS_F64, FUS_I32,
                                         FUS_U32,  FUS_I64, FUS_U64};
    for (int i = 0; i < FUS_COUNT(carriers); i++)
        for (int columns = 1; columns < 5000; columns += 1 + columns / 6)
            for (int is_clustered = 0; is_clustered <= 1; is_clustered++)
                check_argsort(carriers[i], columns, is_clustered);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(fill_sets_its_elements_and_no_others),
        cmocka_unit_test(scans_go_on_from_their_totals),
        cmocka_unit_test(the_last_replacement_wins),
        cmocka_unit_test(argsort_puts_nans_last_and_ties_zeros),
        cmocka_unit_test(argsort_is_stable_on_every_carrier),
    };
    struct CMUnitTest on_each_isa[] = {cmocka_unit_test(scatter_combines_and_skips_bad_indices)};
    return cmocka_run_group_tests(tests, NULL, NULL) +
           run_on_each_isa(on_each_isa, FUS_COUNT(on_each_isa));
}
