/* The solver for vector kernels. For each pair of axes it starts from the widest tile that fits,
 * then the tallest, and walks downhill in long strides. The best pairs then take short ones.
 *
 * A point of the search is how many tiles each axis is cut into, since equal tiles are seldom worse
 * than large ones and a remainder. */
#include "target/ascend/vector.h"

#include "base/integer.h"

#include <math.h>

enum { WIDEST_TILE = 1 << 15, COLUMN_MULTIPLE = 8 };
#define STILL_IN_THE_RACE 1.15

typedef struct {
    ascend_tiling tiling;
    double cycles;
} candidate;

typedef struct {
    const ascend_module *module;
    const ascend_body *body;
    const ascend_tiling *tiling;
    fus_arena scratch;
    ascend_fit fit;
    double room; /* The share of its tiles that the UB holds. */
    double cycles;
} trial;

static fus_status build_and_price(void *job, fus_error *error)
{
    (void)error;
    trial *t = job;
    ascend_program program = ascend_new_program(&t->scratch);
    t->fit = ascend_build_vector(t->module, t->body, t->tiling, &program);
    t->room = (double)ascend_ub_budget(t->module->settings->chip, &program) /
              (double)ascend_bytes_used(&program, ASCEND_UB);
    int blocks = t->module->settings->blocks;
    if (t->fit == ASCEND_FITS)
        t->cycles = ascend_price(t->module->settings, &program, &blocks, &t->scratch).total;
    return FUS_OK;
}

/* A tiling that there is no memory even to try is of no use. */
static trial try_tiling(const ascend_module *module, const ascend_body *body,
                        const ascend_tiling *tiling)
{
    trial t = {module, body, tiling, .cycles = INFINITY};
    if (fus_guarded(build_and_price, &t, NULL) != FUS_OK)
        t.fit = ASCEND_IMPOSSIBLE;
    fus_arena_release(&t.scratch);
    return t;
}

double ascend_try_vector(const ascend_module *module, const ascend_body *body,
                         const ascend_tiling *tiling)
{
    return try_tiling(module, body, tiling).cycles;
}

static int64_t extent_of(const ascend_body *body, int axis)
{
    return axis == FUS_NO_AXIS ? 1 : body->space.dims[axis];
}

/* The size of equal tiles that are at most about `size`. */
static int64_t balanced(int64_t extent, int64_t size, int64_t multiple, int64_t most)
{
    size = fus_clamp(size / multiple * multiple, multiple, most);
    return ascend_evened(extent, size, multiple);
}

static ascend_tiling resized(const ascend_body *body, ascend_tiling tiling, int64_t rows,
                             int64_t columns)
{
    tiling.rows = balanced(extent_of(body, tiling.row_axis), rows, 1, ASCEND_MOST_ROWS);
    tiling.columns =
        balanced(extent_of(body, tiling.column_axis), columns, COLUMN_MULTIPLE, WIDEST_TILE);
    tiling.is_resident = ascend_holds_all_terms(body, &tiling);
    return tiling;
}

/* Shrinks a tile in proportion to its excess until it fits: its rows, unless they are to be kept or
 * there is only one, and else its columns. */
static candidate fitted(const ascend_module *module, const ascend_body *body, ascend_tiling tiling,
                        bool keeps_rows)
{
    for (;;) {
        const trial t = try_tiling(module, body, &tiling);
        bool is_narrowest = tiling.columns == COLUMN_MULTIPLE;
        if (t.fit != ASCEND_TOO_LARGE || (is_narrowest && tiling.rows == 1))
            return (candidate){tiling, t.cycles};
        const double share = fmin(t.room, 0.95);
        int64_t rows = tiling.rows, columns = tiling.columns;
        int64_t *shrunk = rows > 1 && (!keeps_rows || is_narrowest) ? &rows : &columns;
        *shrunk = (int64_t)((double)*shrunk * share);
        tiling = resized(body, tiling, rows, columns);
    }
}

/* The next size of equal tiles that is about `factor` times as large. */
static int64_t scaled(int64_t extent, int64_t size, double factor, int64_t multiple)
{
    if (factor <= 1)
        return (int64_t)((double)size * factor);
    int64_t count = fus_max((int64_t)((double)fus_ceil_div(extent, size) / factor), 1);
    return fus_round_up(fus_ceil_div(extent, count), multiple);
}

static candidate descend(const ascend_module *module, const ascend_body *body, candidate best,
                         double stride)
{
    const double factors[] = {1, 1 / stride, stride};
    for (bool has_moved = isfinite(best.cycles); has_moved;) {
        const ascend_tiling from = best.tiling;
        const int64_t height = extent_of(body, from.row_axis);
        const int64_t width = extent_of(body, from.column_axis);
        has_moved = false;
        for (int move = 1; move < FUS_COUNT(factors) * FUS_COUNT(factors); move++) {
            const double down = factors[move / FUS_COUNT(factors)];
            const double across = factors[move % FUS_COUNT(factors)];
            ascend_tiling next = resized(body, from, scaled(height, from.rows, down, 1),
                                         scaled(width, from.columns, across, COLUMN_MULTIPLE));
            if ((down != 1 && next.rows == from.rows) ||
                (across != 1 && next.columns == from.columns))
                continue;
            const candidate found = fitted(module, body, next, down > 1);
            has_moved |= found.cycles < best.cycles;
            best = found.cycles < best.cycles ? found : best;
        }
    }
    return best;
}

static candidate refine(const ascend_module *module, const ascend_body *body, candidate best)
{
    static const double strides[] = {3, 1.5, 1.2, 1.05};
    for (int s = 0; s < FUS_COUNT(strides); s++)
        best = descend(module, body, best, strides[s]);
    return best;
}

static ascend_body example_of(const ascend_body *open)
{
    ascend_body body = *open;
    body.space = fus_estimate_shape(&open->space);
    body.values.items =
        fus_copy(body.arena, body.values.items, body.values.count, sizeof(ascend_value));
    body.stores.items =
        fus_copy(body.arena, body.stores.items, body.stores.count, sizeof(ascend_store));
    for (ascend_id id = 1; id < body.values.count; id++) {
        ascend_value *value = &body.values.items[id];
        value->at = fus_estimate_affine(&value->at);
        value->stride = fus_estimate(value->stride);
    }
    for (uint32_t s = 0; s < body.stores.count; s++)
        body.stores.items[s].at = fus_estimate_affine(&open->stores.items[s].at);
    return body;
}

/* Rows that are shorter than a register waste lanes, and narrow ones whole blocks. */
static bool may_be_dense(const ascend_body *open, int row, int column)
{
    enum { LONGEST_DENSE_ROW = 64 };
    const int64_t length = extent_of(open, column);
    return row != FUS_NO_AXIS && !fus_varies(length) && length <= LONGEST_DENSE_ROW &&
           length % COLUMN_MULTIPLE == 0;
}

/* Whether repeats along the axis would share a whole tile of something. */
static bool shares_tiles(const ascend_body *body, const ascend_tiling *tiling, int axis)
{
    const fus_axes tiled = fus_axis_set(tiling->row_axis) | fus_axis_set(tiling->column_axis);
    const bool *is_live = ascend_live_values(body);
    for (ascend_id id = 1; id < body->values.count && !fus_has_bit(tiled | body->serial, axis);
         id++) {
        const ascend_value *value = ascend_at(body, id);
        if (is_live[id] && value->kind == ASCEND_IS_LOADED &&
            (value->varies & (tiled | fus_bit(axis))) == tiled)
            return true;
    }
    return false;
}

static candidate with_repeats(const ascend_module *module, const ascend_body *body, candidate plain)
{
    candidate best = plain;
    for (int axis = 0; axis < body->space.rank && plain.tiling.is_resident; axis++) {
        const int64_t extent = shares_tiles(body, &plain.tiling, axis) ? body->space.dims[axis] : 0;
        for (int64_t repeats = extent; repeats > 1; repeats = fus_ceil_div(repeats, 4)) {
            ascend_tiling start = plain.tiling;
            start.outer_axis = axis;
            start.repeats = repeats;
            const candidate found = descend(module, body, fitted(module, body, start, false), 2);
            best = found.cycles < best.cycles ? found : best;
        }
    }
    return best;
}

/* Room that is not filled costs nothing. So a tile that holds all the terms along an open axis is
 * made as long as fits, and serves longer rows than the example's. */
static ascend_tiling stretched(const ascend_module *module, const ascend_body *open,
                               const ascend_body *example, ascend_tiling tiling)
{
    for (bool has_grown = tiling.is_resident; has_grown;) {
        has_grown = false;
        FUS_EACH_BIT (a, open->serial) {
            ascend_tiling longer = tiling;
            *(a == tiling.row_axis ? &longer.rows : &longer.columns) *= 2;
            if (fus_varies(open->space.dims[a]) && longer.columns <= WIDEST_TILE &&
                try_tiling(module, example, &longer).fit == ASCEND_FITS) {
                tiling = longer;
                has_grown = true;
            }
        }
    }
    return tiling;
}

bool ascend_solve_vector(const ascend_module *module, const ascend_body *open,
                         ascend_tiling *tiling)
{
    const ascend_body example = example_of(open), *body = &example;
    const int rank = body->space.rank;
    candidate found[(FUS_MAX_RANK + 1) * (FUS_MAX_RANK + 1)];
    int count = 0;
    double least = INFINITY;
    /* Inner axes go first, and so win a tie. A tile has no columns only as a last resort. */
    for (int column = rank - 1; column >= 0 || (column == FUS_NO_AXIS && isinf(least)); column--) {
        for (int row = rank - 1; row >= FUS_NO_AXIS; row--) {
            if (row == column && row != FUS_NO_AXIS)
                continue;
            ascend_tiling start = {.row_axis = row, .column_axis = column};
            start = resized(body, start, ASCEND_MOST_ROWS, WIDEST_TILE);
            candidate best = descend(module, body, fitted(module, body, start, false), 2);
            start.is_dense = may_be_dense(open, row, column);
            const candidate dense =
                start.is_dense ? descend(module, body, fitted(module, body, start, false), 2)
                               : best;
            found[count] = with_repeats(module, body, dense.cycles < best.cycles ? dense : best);
            least = fmin(least, found[count++].cycles);
        }
    }
    candidate best = {.cycles = INFINITY};
    for (int c = 0; c < count; c++) {
        const candidate refined =
            found[c].cycles <= STILL_IN_THE_RACE * least ? refine(module, body, found[c]) : best;
        best = refined.cycles < best.cycles ? refined : best;
    }
    *tiling = stretched(module, open, body, best.tiling);
    return isfinite(best.cycles);
}
