#include "target/ascend/where.h"

#include "base/integer.h"
#include "target/ascend/chip.h"

/* Every register instruction here issues once a cycle. Duplicate and MaskUnPack are the slow ones.
 */
enum { PLAIN_HEAD = 20, SLOW_LATENCY = 8, QUICK_LATENCY = 3 };

typedef struct {
    int64_t lanes, unpacks, head, row_overhead;
} width_facts;

static const width_facts widths[] = {
    [1] = {256, 0, 43, 0}, [2] = {128, 1, 45, 4}, [4] = {64, 2, 49, 3}, [8] = {64, 2, 57, 0}};

ascend_where ascend_record_where(const fus_shape *extents, const int64_t *strides,
                                 bool is_bcast_src0, bool is_bcast_src1)
{
    /* The axes that remain after merging, innermost first. */
    int64_t runs[FUS_MAX_RANK] = {1}, steps[FUS_MAX_RANK] = {1};
    int last = 0;
    for (int a = extents->rank; a-- > 0;) {
        if (extents->dims[a] > 1 && strides[a] == 0 &&
            last == 0) { /* It cannot be the call's rows. */
            runs[++last] = 1;
            steps[last] = runs[0];
        }
        if (extents->dims[a] == 1 || strides[a] == steps[last] * runs[last]) {
            runs[last] *= extents->dims[a];
        } else {
            runs[++last] = extents->dims[a];
            steps[last] = strides[a];
        }
    }
    ascend_where where = {.valid = true,
                          .is_bcast_src0 = is_bcast_src0,
                          .is_bcast_src1 = is_bcast_src1,
                          .outer_call_count = 1,
                          .rank = last ? 2 : 1};
    for (int i = 0; i < where.rank; i++) {
        int run = where.rank - 1 - i;
        where.output_dims[i] = runs[run];
        where.output_strides[i] = where.mask_strides[i] = where.input_strides[i] = steps[run];
    }
    for (int run = 2; run <= last; run++)
        where.outer_call_count *= runs[run];
    return where;
}

/* Each repeat updates a mask, compares, unpacks, selects and stores. */
static int64_t revision_a(const ascend_where *where, int64_t width, int64_t repeats)
{
    int64_t duplicates = where->is_bcast_src0 + where->is_bcast_src1;
    int64_t unpacks = widths[width].unpacks;
    int64_t latency = duplicates || unpacks ? SLOW_LATENCY : QUICK_LATENCY;
    return PLAIN_HEAD + latency + duplicates + (4 + unpacks) * repeats;
}

static int64_t revision_b(const ascend_where *where, int64_t width, int64_t rows, int64_t repeats)
{
    const width_facts *facts = &widths[width];
    bool has_rows = where->rank == 2;
    bool updates_and_compares = width == 8 || (width == 1 && has_rows);
    int64_t selects = width == 8 ? 2 : 1, stores = 1;
    int64_t issues = (2 * updates_and_compares + facts->unpacks + selects + stores) * repeats;
    if (has_rows && facts->row_overhead)
        return facts->head + issues + facts->row_overhead * rows;
    return facts->head + issues + (facts->unpacks ? SLOW_LATENCY : QUICK_LATENCY);
}

double ascend_where_cycles(const ascend_where *where, int64_t width, int64_t mask_length,
                           bool uses_revision_a)
{
    if (!where->valid) {
        enum { INPUTS = 3 }; /* A duplicate for each, then a compare and a select a repeat. */
        int64_t repeats = fus_ceil_div(mask_length, ASCEND_REPEAT_BYTES);
        return (double)(PLAIN_HEAD + SLOW_LATENCY + INPUTS + 2 * repeats);
    }
    int64_t rows = where->rank == 2 ? where->output_dims[0] : 1;
    int64_t repeats = rows * fus_ceil_div(where->output_dims[where->rank - 1], widths[width].lanes);
    int64_t call = uses_revision_a ? revision_a(where, width, repeats)
                                   : revision_b(where, width, rows, repeats);
    return (double)(call * where->outer_call_count);
}
