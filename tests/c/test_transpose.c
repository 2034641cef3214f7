#include "support/steps.h"

#include <string.h>

/* `gap` elements lie between the columns of the source, and between the rows of the target. */
static void check(const fus_isa *isa, size_t bytes, int rows, int columns, int gap)
{
    size_t source_bytes = ((rows + gap) * columns - gap) * bytes;
    size_t target_bytes = ((columns + gap) * rows - gap) * bytes;
    bool at_start = next_random() % 4 == 0;
    char *source = fenced(0, source_bytes, at_start), *target = fenced(1, target_bytes, at_start);
    scramble(source, source_bytes);
    scramble(target, target_bytes);
    char *expected = memcpy(fenced(2, target_bytes, true), target, target_bytes);
    for (int r = 0; r < rows; r++)
        for (int c = 0; c < columns; c++)
            memcpy(expected + (r * (columns + gap) + c) * bytes,
                   source + (c * (rows + gap) + r) * bytes, bytes);
    fus_operand operands[] = {{source + bytes, -1, .row = 1, .column = rows + gap},
                              {target + bytes, -1, .row = columns + gap, .column = 1}};
    isa->transpose(bytes)(&(fus_tile){rows, columns, .operands = operands});
    if (memcmp(target, expected, target_bytes) != 0)
        fail_msg("%d x %d of %zu bytes, with gaps of %d", rows, columns, bytes, gap);
}

static void words_move_at_every_size(void **state)
{
    for (int rows = 1; rows <= 50; rows++)
        for (int columns = 1; columns <= 50; columns++)
            for (int gap = 0; gap <= 3; gap += 3)
                check(*state, 4, rows, columns, gap);
}

static void every_width_of_element_moves(void **state)
{
    static const int sizes[] = {1, 2, 7, 8, 15, 16, 17, 33, 64, 131};
    for (size_t bytes = 1; bytes <= 8; bytes *= 2)
        for (int r = 0; r < FUS_COUNT(sizes); r++)
            for (int c = 0; c < FUS_COUNT(sizes); c++)
                check(*state, bytes, sizes[r], sizes[c], (r + c) % 2);
}

int main(void)
{
    struct CMUnitTest tests[] = {
        cmocka_unit_test(words_move_at_every_size),
        cmocka_unit_test(every_width_of_element_moves),
    };
    return run_on_each_isa(tests, FUS_COUNT(tests));
}
