#include "ir/reduce.h"
#include "support/steps.h"

#include <math.h>
#include <string.h>

static void check_rows(const fus_isa *isa, fus_op combiner, fus_dtype carrier, int rows,
                       int columns)
{
    size_t bytes = fus_dtype_size(carrier);
    int stride = columns + rows % 2, count = (rows - 1) * stride + columns;
    void *source = fenced(0, count * bytes, next_random() % 4 == 0);
    void *target = fenced(1, (2 * rows - 1) * bytes, false);
    for (int i = 0; i < count; i++)
        set_number(carrier, source, i, exact_operand(combiner, carrier));
    memset(target, 0, (2 * rows - 1) * bytes);
    fus_operand operands[] = {{source, .row = stride, .column = 1}, {target, .row = 2}};
    isa->reduce_rows(combiner, carrier)(&(fus_tile){rows, columns, .operands = operands});
    for (int r = 0; r < rows; r++) {
        long double expected = get_number(carrier, source, r * stride);
        for (int c = 1; c < columns; c++)
            expected = combine_numbers(combiner, carrier, expected,
                                       get_number(carrier, source, r * stride + c));
        expect_number(get_number(carrier, target, 2 * r), expected);
        assert_true(r == 0 || get_number(carrier, target, 2 * r - 1) == 0);
        assert_true(carrier != FUS_BOOL || ((uint8_t *)target)[2 * r] <= 1);
    }
}

static void check_combiner(const void *isa, fus_op combiner, fus_dtype carrier)
{
    static const int long_rows[] = {255, 256, 257, 511, 512, 513, 1023, 1024, 1025, 2100};
    for (int columns = 1; columns <= (carrier == FUS_F32 ? 150 : 50); columns++)
        check_rows(isa, combiner, carrier, 1 + (int)(next_random() % 9), columns);
    for (int i = 0; i < FUS_COUNT(long_rows); i++)
        check_rows(isa, combiner, carrier, 1 + i % 5, long_rows[i]);
}

static void every_combiner_is_right_at_every_length(void **state)
{
    const fus_isa *isa = *state;
    for_each_combiner(check_combiner, isa);
    assert_null(isa->reduce_rows(FUS_OP_XOR, FUS_F32));
}

/* Row r holds `odd` in column r, and `rest` in the others. */
static void check_odd_one_out(const fus_isa *isa, fus_op combiner, fus_dtype carrier, int columns,
                              long double odd, long double rest)
{
    size_t bytes = fus_dtype_size(carrier);
    void *source = fenced(0, columns * columns * bytes, false),
         *target = fenced(1, columns * bytes, false);
    for (int i = 0; i < columns * columns; i++)
        set_number(carrier, source, i, i / columns == i % columns ? odd : rest);
    fus_operand operands[] = {{source, .row = columns, .column = 1}, {target, .row = 1}};
    isa->reduce_rows(combiner, carrier)(&(fus_tile){columns, columns, .operands = operands});
    for (int r = 0; r < columns; r++)
        expect_number(get_number(carrier, target, r),
                      combine_numbers(combiner, carrier, odd, rest));
}

static void extremes_see_special_values_wherever_they_stand(void **state)
{
    static const float values[] = {-NAN, -INFINITY, -2, -1e-40F,  -0.0F,
                                   0,    1e-40F,    2,  INFINITY, NAN};
    static const int lengths[] = {3, 16, 51};
    for (int i = 0; i < FUS_COUNT(values) * FUS_COUNT(values); i++) {
        float odd = values[i / FUS_COUNT(values)], rest = values[i % FUS_COUNT(values)];
        for (fus_op op = FUS_OP_MAX; op <= FUS_OP_MIN; op++) {
            for (int n = 0; n < FUS_COUNT(lengths); n++) {
                check_odd_one_out(*state, op, FUS_F32, lengths[n], odd, rest);
                check_odd_one_out(*state, op, FUS_F64, lengths[n], odd, rest);
            }
        }
    }
}

static float sum(const fus_isa *isa, const float *terms, int count)
{
    float total = NAN;
    fus_operand operands[] = {{(void *)terms, .column = 1}, {.data = &total}};
    isa->reduce_rows(FUS_OP_ADD, FUS_F32)(&(fus_tile){1, count, .operands = operands});
    return total;
}

static void a_sum_starts_from_positive_zero(void **state)
{
    float zeros[64];
    for (int i = 0; i < FUS_COUNT(zeros); i++)
        zeros[i] = -0.0F;
    expect_number(sum(*state, zeros, FUS_COUNT(zeros)), 0);
}

/* The hard cases are equal terms, and a first term that swallows each of the others. */
static void sums_stay_within_the_bound(void **state)
{
    static const float cases[][2] = {
        {0.1F, 0.1F}, {1.0000019F, 1.0000019F}, {1, 0x1p-24F}, {1, 0x1p-27F}, {1, 0x1p-33F}};
    float *terms = fenced(0, FUS_LONGEST_ROW * sizeof(float), true);
    for (int i = 0; i < FUS_COUNT(cases); i++) {
        for (int c = 0; c < FUS_LONGEST_ROW; c++)
            terms[c] = cases[i][c > 0];
        for (int count = FUS_LONGEST_ROW; count > 0; count -= 1 + count / 8) {
            double exact = cases[i][0] + (count - 1.0) * cases[i][1];
            double error = fabs(sum(*state, terms, count) - exact) / exact * 0x1p24;
            if (error > fmin(allowed_roundings(count), 24))
                fail_msg("%d terms of case %d are off by %g units", count, i, error);
        }
    }
}

static void a_row_has_the_same_sum_wherever_it_lies(void **state)
{
    enum { ROWS = 11, COLUMNS = 1237 };
    const fus_isa *isa = *state;
    float *terms = fenced(0, sizeof(float[ROWS][COLUMNS]), false), totals[ROWS];
    for (int i = 0; i < ROWS * COLUMNS; i++)
        terms[i] = i < COLUMNS ? (float)exact_operand(FUS_OP_ADD, FUS_F32) / 7 : terms[i - COLUMNS];
    fus_operand operands[] = {{terms, .row = COLUMNS, .column = 1}, {totals, .row = 1}};
    isa->reduce_rows(FUS_OP_ADD, FUS_F32)(&(fus_tile){ROWS, COLUMNS, .operands = operands});
    for (int r = 0; r < ROWS; r++)
        expect_number(totals[r], sum(isa, terms, COLUMNS));
}

int main(void)
{
    struct CMUnitTest tests[] = {
        cmocka_unit_test(every_combiner_is_right_at_every_length),
        cmocka_unit_test(extremes_see_special_values_wherever_they_stand),
        cmocka_unit_test(a_sum_starts_from_positive_zero),
        cmocka_unit_test(sums_stay_within_the_bound),
        cmocka_unit_test(a_row_has_the_same_sum_wherever_it_lies),
    };
    return run_on_each_isa(tests, FUS_COUNT(tests));
}
