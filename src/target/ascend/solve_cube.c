/* The solver for cube kernels. It prices every tiling whose sides are powers of two, evened out
 * over their extents, with each operand streamed or kept. Then it tries all lengths of each side in
 * turn. The vector cores take their work on a tile in the fewest pieces that fit. */
#include "target/ascend/cube.h"

#include "base/integer.h"

#include <math.h>

enum { LONGEST_SIDE = 256, DEEPEST_STEP = 512, MOST_PIECES = 256 };

typedef struct {
    const ascend_module *module;
    const ascend_product *product;
    ascend_tiling tiling, best;
    double best_cycles;
    fus_arena scratch;
} search;

/* Infinite if it does not fit. */
static double price(search *s, const ascend_product *product)
{
    const ascend_settings *settings = s->module->settings;
    ascend_fit fit = ASCEND_TOO_LARGE;
    ascend_program program;
    for (int64_t pieces = ASCEND_SUB_BLOCKS; fit == ASCEND_TOO_LARGE && pieces <= MOST_PIECES;
         pieces *= 2) {
        s->tiling.pieces = pieces;
        program = ascend_new_program(&s->scratch);
        fit = ascend_build_cube(s->module, product, &s->tiling, &program);
    }
    int blocks = settings->blocks;
    return fit == ASCEND_FITS ? ascend_price(settings, &program, &blocks, &s->scratch).total
                              : INFINITY;
}

/* The cube alone is quicker to price, and bounds the whole from below. */
static fus_status build_and_price(void *job, fus_error *error)
{
    (void)error;
    search *s = job;
    ascend_product alone = *s->product;
    alone.head.body = alone.tail.body = NULL;
    double cycles = price(s, &alone);
    if (cycles < s->best_cycles && (s->product->head.body || s->product->tail.body))
        cycles = price(s, s->product);
    if (cycles < s->best_cycles) {
        s->best_cycles = cycles;
        s->best = s->tiling;
    }
    return FUS_OK;
}

static void try_tiling(search *s)
{
    (void)fus_guarded(build_and_price, s, NULL);
    fus_arena_release(&s->scratch);
}

/* An image's ring shares the events of L1's. */
static ascend_tiling streaming(const ascend_product *product, int64_t rows, int64_t columns,
                               int64_t depth, int64_t slots)
{
    return (ascend_tiling){rows, columns, .depth = depth,
                           .l1_slots = product->windows ? fus_min(slots, ASCEND_EVENTS - 2) : slots,
                           .l0_slots = fus_min(slots, 2)};
}

/* What is kept has to be the same for all batches and must not grow with the shapes. */
static bool may_keep(const search *s, ascend_slot slot, int64_t bytes)
{
    const ascend_settings *settings = s->module->settings;
    const ascend_matrix *matrix = &s->product->slots[slot];
    bool is_constant = s->module->buffers.items[matrix->buffer].storage == FUS_IN_CONSTANT;
    return !fus_strided_axes(&matrix->start) && !(slot == ASCEND_X && s->product->windows) &&
           (is_constant || !settings->has_open_sizes) && bytes <= settings->chip->bytes[ASCEND_L1];
}

static void try_size(search *s, int64_t rows, int64_t columns, int64_t depth, int64_t element_bytes)
{
    const ascend_product *product = s->product;
    const ascend_settings *settings = s->module->settings;
    const int64_t steps = fus_ceil_div(product->k, depth);
    const int64_t bands[] = {fus_ceil_div(product->m, rows), fus_ceil_div(product->n, columns)};
    const int64_t elements[] = {product->m * product->k, product->k * product->n};
    bool is_one_step = steps * bands[0] * bands[1] == 1 && !product->batch;
    int64_t slots = is_one_step && !settings->has_open_sizes ? 1 : settings->slots;

    for (unsigned kept = 0; kept < 4; kept++) {
        s->tiling = streaming(product, rows, columns, depth, slots);
        bool is_allowed = true;
        FUS_EACH_BIT (slot, kept) {
            s->tiling.kept_tiles[slot] = steps * bands[slot];
            is_allowed &= may_keep(s, slot, elements[slot] * element_bytes);
        }
        s->tiling.l1_slots = kept == 3 ? 1 : s->tiling.l1_slots;
        /* The next tile then reads the streamed operand again, while it is still in the cache. */
        s->tiling.goes_down_first = kept == fus_bit(ASCEND_X);
        if (is_allowed)
            try_tiling(s);
    }
}

static void vary_each_side(search *s, int64_t box, int64_t element_bytes)
{
    const int64_t limits[] = {fus_min(s->product->m, LONGEST_SIDE),
                              fus_min(s->product->n, LONGEST_SIDE),
                              fus_min(s->product->k, DEEPEST_STEP)};
    for (int side = 0; side < FUS_COUNT(limits); side++) {
        int64_t sides[] = {s->best.rows, s->best.columns, s->best.depth};
        for (sides[side] = box; sides[side] < limits[side] + box; sides[side] += box)
            try_size(s, sides[0], sides[1], sides[2], element_bytes);
    }
}

/* The walk that prices a program reads the estimates of the other sizes. */
static ascend_product example_of(const ascend_product *open)
{
    ascend_product example = *open;
    example.m = fus_estimate(open->m);
    example.n = fus_estimate(open->n);
    example.k = fus_estimate(open->k);
    return example;
}

static int64_t factor_bytes(const ascend_module *module, const ascend_product *product)
{
    return (int64_t)fus_dtype_size(module->buffers.items[product->slots[ASCEND_X].buffer].dtype);
}

static int64_t shortest_side(int64_t element_bytes)
{
    return fus_max(ASCEND_BOX_ROWS, ASCEND_BLOCK_BYTES / element_bytes);
}

bool ascend_may_fit(const ascend_module *module, const ascend_product *product)
{
    const int64_t box = shortest_side(factor_bytes(module, product));
    ascend_product example = example_of(product);
    search s = {module, &example, streaming(product, box, box, box, module->settings->slots),
                .best_cycles = INFINITY};
    try_tiling(&s);
    return isfinite(s.best_cycles);
}

bool ascend_solve_cube(const ascend_module *module, const ascend_product *open,
                       ascend_tiling *tiling)
{
    const ascend_product example = example_of(open), *product = &example;
    const int64_t bytes = factor_bytes(module, product), box = shortest_side(bytes);
    search s = {module, product, .best_cycles = INFINITY};
    for (int64_t m = LONGEST_SIDE; m >= box; m /= 2)
        for (int64_t n = LONGEST_SIDE; n >= box; n /= 2)
            for (int64_t k = DEEPEST_STEP; k >= box; k /= 2)
                if ((m == box || m / 2 < product->m) && (n == box || n / 2 < product->n) &&
                    (k == box || k / 2 < product->k))
                    try_size(&s, ascend_evened(product->m, m, box),
                             ascend_evened(product->n, n, box), ascend_evened(product->k, k, box),
                             bytes);
    if (s.best.rows && s.best.columns && s.best.depth)
        vary_each_side(&s, box, bytes);
    *tiling = s.best;
    return isfinite(s.best_cycles);
}
