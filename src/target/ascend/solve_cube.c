/* The solver for cube kernels. It prices every tiling whose sides are powers of two, evened out
 * over their extents, with each operand streamed or kept. Then it tries all lengths of each side in
 * turn. */
#include "target/ascend/cube.h"

#include "base/integer.h"

#include <math.h>

enum { LONGEST_SIDE = 256, DEEPEST_STEP = 512 };

typedef struct {
    const ascend_module *module;
    const ascend_product *product;
    ascend_tiling tiling, best;
    double best_cycles;
    fus_arena scratch;
} search;

static fus_status build_and_price(void *job, fus_error *error)
{
    (void)error;
    search *s = job;
    const ascend_settings *settings = s->module->settings;
    ascend_program program = ascend_new_program(&s->scratch);
    if (!ascend_build_cube(s->module, s->product, &s->tiling, &program))
        return FUS_OK;
    int blocks = settings->blocks;
    double cycles = ascend_price(settings, &program, &blocks, &s->scratch).total;
    if (cycles < s->best_cycles) {
        s->best_cycles = cycles;
        s->best = s->tiling;
    }
    return FUS_OK;
}

/* What is kept has to be the same for all batches and must not grow with the shapes. */
static bool may_keep(const search *s, ascend_slot slot, int64_t bytes)
{
    const ascend_settings *settings = s->module->settings;
    const ascend_matrix *matrix = &s->product->slots[slot];
    bool is_constant = s->module->buffers.items[matrix->buffer].storage == FUS_IN_CONSTANT;
    return !fus_strided_axes(&matrix->start) && (is_constant || !settings->has_open_sizes) &&
           bytes <= settings->chip->bytes[ASCEND_L1];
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
        s->tiling = (ascend_tiling){rows, columns, .depth = depth, .l1_slots = slots,
                                    .l0_slots = fus_min(slots, 2)};
        bool is_allowed = true;
        FUS_EACH_BIT (slot, kept) {
            s->tiling.kept_tiles[slot] = steps * bands[slot];
            is_allowed &= may_keep(s, slot, elements[slot] * element_bytes);
        }
        s->tiling.l1_slots = kept == 3 ? 1 : slots;
        /* The next tile then reads the streamed operand again, while it is still in the cache. */
        s->tiling.goes_down_first = kept == fus_bit(ASCEND_X);
        if (is_allowed)
            (void)fus_guarded(build_and_price, s, NULL);
        fus_arena_release(&s->scratch);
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

bool ascend_solve_cube(const ascend_module *module, const ascend_product *open,
                       ascend_tiling *tiling)
{
    /* The walk that prices a program reads the estimates of the other sizes. */
    ascend_product example = *open, *product = &example;
    example.m = fus_estimate(open->m);
    example.n = fus_estimate(open->n);
    example.k = fus_estimate(open->k);
    const fus_dtype dtype = module->buffers.items[product->slots[ASCEND_X].buffer].dtype;
    const int64_t bytes = (int64_t)fus_dtype_size(dtype);
    const int64_t box = fus_max(ASCEND_BOX_ROWS, ASCEND_BLOCK_BYTES / bytes);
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
