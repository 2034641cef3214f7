/* From a contraction kernel to launches, which are mostly one. The cube does what it can of the
 * epilogue on the way out, and its vector cores do the rest tile by tile, as a tail. A tile is a
 * matrix, so an outer axis that the tail does not step through evenly joins the batch. Only where
 * that would leave too small a product is the tail a launch of its own. */
#include "target/ascend/contraction.h"

#include "target/ascend/outlet.h"
#include "target/ascend/parts.h"
#include "target/ascend/translate.h"

static const fus_statement *statement_at(const ascend_contraction *split, uint32_t index)
{
    return &split->kernel.body.items[index];
}

void ascend_set_sides(ascend_contraction *split, fus_axes m, fus_axes n)
{
    ascend_product *product = &split->product;
    const fus_shape *space = &split->kernel.space;
    split->m = m;
    split->n = n;
    product->batch = fus_all_axes(space) & ~(m | n | split->k);
    product->m = fus_points(space, m);
    product->n = fus_points(space, n);
}

/* The result */

/* The epilogue, in which what the cube has done is a load. */
static fus_kernel epilogue_of(const ascend_contraction *split, const ascend_outlet *outlet,
                              const fus_access *sums)
{
    fus_kernel tail = ascend_copy_kernel(split->module->arena, &split->kernel);
    tail.body.items[outlet->last] = (fus_statement){
        FUS_LOAD, .dtype = statement_at(split, outlet->last)->dtype, .access = *sums};
    return ascend_prune(split->module->arena, &tail, ~split->k);
}

/* Returns whether the tail can follow the tiles. */
static bool choose_sides(ascend_contraction *split, const ascend_outlet *outlet)
{
    enum { SHORTEST_SIDE = 32 };
    const fus_kernel tail = epilogue_of(split, outlet, &(fus_access){0});
    fus_axes sides[] = {split->kernel.roles.left, split->kernel.roles.right};
    ascend_set_sides(split, sides[0], sides[1]);
    for (int s = 0; s < FUS_COUNT(sides); s++) {
        const fus_axes run = ascend_common_run(&tail, sides[s]);
        if (run != sides[s] && !split->convolution &&
            fus_estimate(fus_points(&tail.space, run)) < SHORTEST_SIDE)
            return false;
        sides[s] = run;
    }
    ascend_set_sides(split, sides[0], sides[1]);
    return true;
}

static bool stores_directly(ascend_contraction *split, const ascend_outlet *outlet)
{
    for (uint32_t s = 1; s < split->kernel.body.count; s++)
        if (statement_at(split, s)->action == FUS_STORE && s != outlet->store)
            return false;
    const fus_statement *store = statement_at(split, outlet->store);
    if (!ascend_view_as_matrix(split, &store->access, split->m, split->n, INT32_MAX,
                               &split->product.slots[ASCEND_Y]))
        return false;
    ascend_note_write(split->module, store->access.buffer, ascend_range_of_dtype(store->dtype));
    return true;
}

/* Leaves the product without a tail if the vector cores cannot take this one. */
static fus_status try_tail(ascend_contraction *split, const fus_kernel *epilogue, fus_error *error)
{
    fus_kernel tail = ascend_copy_kernel(split->module->arena, epilogue);
    ascend_collapse(&tail, split->m);
    ascend_collapse(&tail, split->n);
    ascend_body *body = FUS_NEW(split->module->arena, ascend_body, 1);
    FUS_TRY(ascend_prepare_body(split->module, &tail, split->whole, body, error));
    body->name = "tail_";
    split->product.tail =
        (ascend_stage){body, FUS_NO_AXIS, fus_last_axis(split->m), fus_last_axis(split->n)};
    if (!ascend_may_fit(split->module, &split->product))
        split->product.tail.body = NULL;
    return FUS_OK;
}

/* The launch */

static bool turns_result(const ascend_contraction *split)
{
    for (uint32_t s = 1; s < split->kernel.body.count && split->n; s++) {
        const fus_statement *store = statement_at(split, s);
        if (store->action == FUS_STORE && store->access.at.strides[fus_last_axis(split->n)] != 1)
            return true;
    }
    return false;
}

static uint32_t key_of(const ascend_contraction *split, const ascend_tiling *tiling)
{
    const ascend_product *product = &split->product;
    const bool fields[ASCEND_FIELD_COUNT] = {
        [ASCEND_FMAP_TILING] = tiling->kept_tiles[ASCEND_X],
        [ASCEND_WEIGHT_TILING] = tiling->kept_tiles[ASCEND_FILTER],
        [ASCEND_L1_PING_PONG] = tiling->l1_slots > 1,
        [ASCEND_L0_PING_PONG] = tiling->l0_slots > 1,
        [ASCEND_OUTPUT_ORDER] = turns_result(split),
        [ASCEND_ITER_ORDER] = tiling->goes_down_first,
        [ASCEND_BATCH_ONE] = !(product->batch & ~split->kernel.roles.left),
        [ASCEND_NO_PAD] = !split->is_padded,
        [ASCEND_SMALL_WEIGHT] = fus_estimate(product->k) <= tiling->depth &&
                                fus_estimate(product->n) <= tiling->columns,
        [ASCEND_SMALL_KERNEL] = split->reads_in_place};
    uint32_t key = 0;
    for (int field = 0; field < ASCEND_FIELD_COUNT; field++)
        key |= fields[field] ? fus_bit(field) : 0;
    return key;
}

static fus_status add_cube(ascend_contraction *split, fus_error *error)
{
    ascend_module *module = split->module;
    const ascend_tiling *given = ascend_given_tiling(module);
    ascend_launch launch = {"cube", split->whole, split->convolution,
                            .program = ascend_new_program(module->arena)};
    launch.tiling = given ? *given : launch.tiling;
    bool has_tiling =
        given ? given->depth : ascend_solve_cube(module, &split->product, &launch.tiling);
    if (!has_tiling ||
        ascend_build_cube(module, &split->product, &launch.tiling, &launch.program) != ASCEND_FITS)
        return ascend_refuse(module, split->whole, FUS_OP_CONTRACT,
                             "no tiling of this product fits the cube's buffers");
    for (ascend_slot slot = 0; slot < ASCEND_SLOT_COUNT; slot++) {
        const ascend_argument *relay = &launch.program.arguments.items[slot];
        if (relay->slot_elements) /* It needs only its slots. */
            module->buffers.items[relay->buffer].elements = relay->elements;
    }
    launch.key = key_of(split, &launch.tiling);
    launch.has_head = split->product.head.body;
    launch.has_tail = split->product.tail.body;
    return ascend_add_launch(module, launch, error);
}

/* Constant folding widens narrow weights. They are worth finding again if the other factor is
 * narrow.
 */
static ascend_range range_of_factors(const ascend_contraction *split, const fus_statement *sum)
{
    ascend_module *module = split->module;
    const ascend_range *ranges = ascend_ranges_of(module, &split->kernel);
    for (uint32_t s = 1;
         s < split->contraction && (ranges[sum->args[0]].exact | ranges[sum->args[1]].exact); s++) {
        ascend_buffer *table = &module->buffers.items[statement_at(split, s)->access.buffer];
        if (statement_at(split, s)->action == FUS_LOAD && table->data && table->dtype == FUS_F32)
            table->range.exact = ascend_holders_of_table(table->data, table->elements);
    }
    ranges = ascend_ranges_of(module, &split->kernel);
    return ascend_join_ranges(ranges[sum->args[0]], ranges[sum->args[1]]);
}

/* The narrowest type that the cube multiplies and that holds both factors, or FUS_NO_DTYPE. */
static fus_dtype factor_type(const ascend_contraction *split)
{
    static const fus_dtype narrow[] = {FUS_F8E4M3FN, FUS_F8E5M2, FUS_HIF8, FUS_F16, FUS_BF16};
    const fus_statement *sum = statement_at(split, split->contraction);
    const ascend_range both = range_of_factors(split, sum);
    if (sum->op != FUS_OP_NONE || (sum->dtype != FUS_I32 && sum->dtype != FUS_F32))
        return FUS_NO_DTYPE;
    if (sum->dtype == FUS_I32)
        return ascend_is_within(both, FUS_I8) ? FUS_I8 : FUS_NO_DTYPE;
    for (int i = 0; i < FUS_COUNT(narrow); i++)
        if (both.exact >> narrow[i] & 1 &&
            ascend_is_legal(split->module->settings->chip, ASCEND_MATMUL, ASCEND_PLAIN, narrow[i],
                            FUS_F32))
            return narrow[i];
    return FUS_F32;
}

static const ascend_convolution *find_convolution(const ascend_settings *settings,
                                                  const fus_kernel *kernel)
{
    for (uint32_t c = 0; c < settings->convolutions.count; c++)
        for (uint32_t o = 0; o < kernel->origins.count; o++)
            if (settings->convolutions.items[c].origin == kernel->origins.items[o])
                return &settings->convolutions.items[c];
    return NULL;
}

static ascend_contraction begin_split(ascend_module *module, const fus_kernel *kernel)
{
    ascend_contraction split = {module, kernel, ascend_copy_kernel(module->arena, kernel),
                                .convolution = find_convolution(module->settings, kernel)};
    while (statement_at(&split, split.contraction)->action != FUS_CONTRACT)
        split.contraction++;
    if (split.convolution)
        ascend_separate_channels(module->arena, &split.kernel,
                                 statement_at(&split, split.contraction)->args[0]);
    split.dtype = factor_type(&split);
    split.k = split.kernel.roles.serial;
    split.product =
        (ascend_product){split.kernel.space, .k = fus_points(&split.kernel.space, split.k)};
    for (int slot = 0; slot < ASCEND_SLOT_COUNT; slot++)
        split.product.slots[slot].buffer = FUS_ABSENT;
    return split;
}

/* No kernel reads it, but it keeps its slot. */
static void provide_offset_w(ascend_contraction *split)
{
    if (!split->convolution || split->convolution->offset_w == FUS_ABSENT)
        return;
    uint32_t buffer = ascend_add_buffer(split->module, FUS_I8, 0, NULL);
    split->module->buffers.items[buffer].storage = FUS_IN_INPUT;
    split->module->buffers.items[buffer].index = split->convolution->offset_w;
    split->product.slots[ASCEND_OFFSET_W].buffer = buffer;
}

fus_status ascend_add_contraction(ascend_module *module, const fus_kernel *kernel, fus_error *error)
{
    ascend_contraction split = begin_split(module, kernel);
    if (split.dtype == FUS_NO_DTYPE)
        return ascend_add_vector_kernel(module, kernel, kernel, "vector", error);

    const fus_roles *roles = &split.kernel.roles;
    const ascend_outlet outlet = ascend_find_outlet(
        module, &split.kernel, split.contraction, fus_parallel_axes(&split.kernel) & ~roles->left);
    split.product.has_relu = outlet.has_relu;
    const bool may_fuse = choose_sides(&split, &outlet);
    FUS_TRY(ascend_provide_factors(&split, error));
    FUS_TRY(ascend_provide_row(&split, ASCEND_BIAS, outlet.bias, error));
    FUS_TRY(ascend_provide_row(&split, ASCEND_SCALE0, outlet.scales, error));
    provide_offset_w(&split);
    if (stores_directly(&split, &outlet))
        return add_cube(&split, error);

    const fus_access sums =
        ascend_dense_access(module, &split.kernel.space, statement_at(&split, outlet.last)->dtype,
                            split.product.batch, split.m, split.n);
    ascend_view_as_matrix(&split, &sums, split.m, split.n, INT64_MAX,
                          &split.product.slots[ASCEND_Y]);
    const fus_kernel epilogue = epilogue_of(&split, &outlet, &sums);
    if (may_fuse)
        FUS_TRY(try_tail(&split, &epilogue, error));
    FUS_TRY(add_cube(&split, error));
    return split.product.tail.body
               ? FUS_OK
               : ascend_add_part(module, &epilogue, ~split.k, kernel, "tail", error);
}
