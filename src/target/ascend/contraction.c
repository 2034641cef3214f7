/* From a contraction kernel to launches. The cube reads and writes only plain matrices. So vector
 * kernels first pack any operand that is not one, such as a convolution's windows, and afterwards
 * do what is left of the epilogue. */
#include "base/integer.h"
#include "reference/arithmetic.h"
#include "reference/array.h"
#include "target/ascend/cube.h"
#include "target/ascend/outlet.h"

typedef struct {
    ascend_module *module;
    const fus_kernel *kernel;
    const ascend_convolution *convolution; /* Or NULL. */
    uint32_t contraction;                  /* The statement, whose factors are x and the filter. */
    fus_axes m, n, k;
    ascend_product product;
    uint32_t key;
} splitting;

static const fus_statement *statement_at(const splitting *split, uint32_t index)
{
    return &split->kernel->body.items[index];
}

/* Kernels that are parts of this one */

/* Keeps only what the stores need, and only the axes in `kept`. */
static fus_status add_part(splitting *split, fus_body body, fus_axes kept, const char *role,
                           fus_error *error)
{
    fus_arena *arena = split->module->arena;
    uint32_t *places = FUS_NEW(arena, uint32_t, body.count);
    for (uint32_t s = body.count; s-- > 1;) {
        places[s] |= body.items[s].action == FUS_STORE;
        for (int a = 0; places[s] && a < FUS_ARGS; a++)
            places[body.items[s].args[a]] = 1;
    }
    fus_kernel part = {.space = split->kernel->space};
    places[0] = 0;
    for (uint32_t s = 1; s < body.count; s++) {
        fus_statement statement = body.items[s];
        for (int a = 0; a < FUS_ARGS; a++)
            statement.args[a] = places[statement.args[a]];
        places[s] = places[s] ? fus_append(arena, &part.body, statement) : 0;
    }
    FUS_EACH_BIT (a, fus_all_axes(&part.space) & ~kept)
        part.space.dims[a] = 1;
    fus_merge_axes(&part, FUS_FLATTEN_MODE_TIDY);
    return part.body.count
               ? ascend_add_vector_kernel(split->module, &part, split->kernel, role, error)
               : FUS_OK;
}

static fus_body copy_of_body(const splitting *split)
{
    fus_body body = split->kernel->body;
    body.items = fus_copy(split->module->arena, body.items, body.count, sizeof *body.items);
    body.capacity = body.count;
    return body;
}

/* Matrices */

/* Whether the access steps through `axes` as through one, and if so how far at a time. */
static bool is_one_run(const fus_shape *space, const fus_affine *at, fus_axes axes, int64_t *stride)
{
    *stride = axes ? at->strides[fus_last_axis(axes)] : 0;
    fus_affine dense = {0};
    fus_count_densely(space, axes, *stride, &dense);
    FUS_EACH_BIT (a, axes)
        if (dense.strides[a] != at->strides[a])
            return false;
    return true;
}

/* Whether an access is a matrix with contiguous runs along `inner`, at most `longest` apart. */
static bool view_as_matrix(const splitting *split, const fus_access *access, fus_axes outer,
                           fus_axes inner, int64_t longest, ascend_matrix *matrix)
{
    const fus_shape *space = &split->kernel->space;
    int64_t unit = 0;
    *matrix = (ascend_matrix){access->buffer, .start.origin = access->at.origin};
    if (!is_one_run(space, &access->at, inner, &unit) || (inner && unit != 1) ||
        !is_one_run(space, &access->at, outer, &matrix->stride))
        return false;
    matrix->stride = outer ? matrix->stride : fus_points(space, inner);
    FUS_EACH_BIT (a, split->product.batch)
        matrix->start.strides[a] = access->at.strides[a];
    return !fus_below(matrix->stride, fus_points(space, inner)) &&
           !fus_below(longest, matrix->stride);
}

/* A new buffer, dense in the order of batch, outer and inner axes. */
static fus_access dense_access(splitting *split, fus_dtype dtype, fus_axes batch, fus_axes outer,
                               fus_axes inner)
{
    const fus_shape *space = &split->kernel->space;
    fus_access access = {.buffer = ascend_add_buffer(
                             split->module, dtype, fus_points(space, batch | outer | inner), NULL)};
    fus_count_densely(space, inner, 1, &access.at);
    fus_count_densely(space, outer, fus_points(space, inner), &access.at);
    fus_count_densely(space, batch, fus_points(space, outer | inner), &access.at);
    return access;
}

/* What a statement is computed from. */
typedef struct {
    fus_axes varies, contiguous;
    bool has_guard;
} ancestry;

static ancestry ancestry_of(const splitting *split, uint32_t index)
{
    ancestry found = {0};
    bool *is_needed = FUS_NEW(split->module->arena, bool, index + 1);
    is_needed[index] = true;
    for (uint32_t s = index; s > 0; s--) {
        const fus_statement *statement = statement_at(split, s);
        if (!is_needed[s])
            continue;
        for (int a = 0; a < FUS_ARGS; a++)
            is_needed[statement->args[a]] = true;
        found.has_guard |= statement->action == FUS_GUARD;
        found.varies |= fus_strided_axes(&statement->access.at);
        FUS_EACH_BIT (a,
                      statement->action == FUS_LOAD ? fus_strided_axes(&statement->access.at) : 0)
            found.contiguous |= statement->access.at.strides[a] == 1 ? fus_bit(a) : 0;
    }
    return found;
}

static bool is_plain_load(const splitting *split, uint32_t index, fus_dtype dtype)
{
    const fus_statement *load = statement_at(split, index);
    return load->action == FUS_LOAD && !load->args[FUS_GUARD_ARG] && load->dtype == dtype;
}

/* A constant is packed here and now. Multipliers become the low halves of scale words. */
static void tabulate(splitting *split, const fus_statement *load, const fus_access *table)
{
    const fus_shape *space = &split->kernel->space;
    const void *source = split->module->buffers.items[load->access.buffer].data;
    ascend_buffer *packed = &split->module->buffers.items[table->buffer];
    void *data = fus_alloc(split->module->arena, (size_t)ascend_buffer_bytes(packed), 1);
    for (int64_t i = 0; i < packed->elements; i++) {
        int64_t position = load->access.at.origin;
        FUS_EACH_BIT (a, fus_strided_axes(&table->at))
            position += i / table->at.strides[a] % space->dims[a] * load->access.at.strides[a];
        uint64_t bits = ascend_element(source, load->dtype, position);
        if (packed->dtype != load->dtype && packed->dtype != FUS_U64)
            bits = fus_apply(FUS_OP_CAST, load->dtype, packed->dtype, (uint64_t[3]){bits});
        fus_set_element(data, packed->dtype, i, bits);
    }
    packed->storage = FUS_IN_CONSTANT;
    packed->data = data;
}

/* Whether the load reads the same elements of a constant along these axes, whatever the sizes. */
static bool is_fixed_table(const splitting *split, uint32_t index, fus_axes axes)
{
    const fus_statement *load = statement_at(split, index);
    bool varies = fus_varies(load->access.at.origin);
    FUS_EACH_BIT (a, axes)
        varies |=
            fus_varies(split->kernel->space.dims[a]) || fus_varies(load->access.at.strides[a]);
    return !varies && is_plain_load(split, index, load->dtype) &&
           split->module->buffers.items[load->access.buffer].data;
}

static fus_status pack(splitting *split, uint32_t index, fus_dtype dtype, fus_axes outer,
                       fus_axes inner, ascend_matrix *matrix, fus_error *error)
{
    fus_arena *arena = split->module->arena;
    const fus_axes batch = split->product.batch & ancestry_of(split, index).varies;
    const fus_access access = dense_access(split, dtype, batch, outer, inner);
    view_as_matrix(split, &access, outer, inner, INT64_MAX, matrix);
    const fus_statement *source = statement_at(split, index);
    if (is_fixed_table(split, index, batch | outer | inner)) {
        tabulate(split, source, &access);
        return FUS_OK;
    }
    if (dtype == FUS_U64 && source->dtype == FUS_F32) {
        fus_fix(fus_points(&split->kernel->space, batch | inner));
        return ascend_refuse(split->module, split->kernel, FUS_OP_CONTRACT,
                             "scale words of an open size are not supported", error);
    }

    fus_body body = copy_of_body(split);
    for (uint32_t s = 1; s < body.count; s++)
        if (body.items[s].action == FUS_STORE)
            body.items[s].action = FUS_NOTHING;
    if (body.items[index].dtype != dtype)
        index = fus_append(arena, &body,
                           (fus_statement){FUS_COMPUTE, FUS_OP_CAST, dtype, .args = {index}});
    fus_append(arena, &body,
               (fus_statement){FUS_STORE, .dtype = dtype, .args = {index}, .access = access});
    return add_part(split, body, batch | outer | inner, "pack", error);
}

/* The statement before it was widened from `dtype`, or else itself. */
static uint32_t unwidened(const splitting *split, uint32_t index, fus_dtype dtype)
{
    const fus_statement *statement = statement_at(split, index);
    bool widens = statement->action == FUS_COMPUTE && statement->op == FUS_OP_CAST &&
                  statement_at(split, statement->args[0])->dtype == dtype;
    return widens && statement->dtype == fus_carrier(dtype) ? statement->args[0] : index;
}

static fus_status provide_factor(splitting *split, ascend_slot slot, fus_dtype dtype,
                                 fus_error *error)
{
    const fus_shape *space = &split->kernel->space;
    const uint32_t index =
        unwidened(split, statement_at(split, split->contraction)->args[slot], dtype);
    const fus_axes sides[] = {slot == ASCEND_X ? split->m : split->k,
                              slot == ASCEND_X ? split->k : split->n};
    ascend_matrix *matrix = &split->product.slots[slot];
    for (int down = 0; down < 2 && is_plain_load(split, index, dtype); down++) {
        if (view_as_matrix(split, &statement_at(split, index)->access, sides[down], sides[!down],
                           ASCEND_LONGEST_CUBE_STRIDE, matrix)) {
            matrix->goes_down = down;
            split->key |= slot == ASCEND_X ? fus_bit(ASCEND_SMALL_KERNEL) : 0;
            return FUS_OK;
        }
    }

    /* Packing keeps the source's contiguous side if it can, and so transposes nothing. */
    bool down = ancestry_of(split, index).contiguous & sides[0];
    down ^= fus_below(ASCEND_LONGEST_CUBE_STRIDE, fus_points(space, sides[!down]));
    if (fus_below(ASCEND_LONGEST_CUBE_STRIDE, fus_points(space, sides[!down])))
        return ascend_refuse(split->module, split->kernel, FUS_OP_CONTRACT,
                             "no tiling fits a matrix with both sides above 65535", error);
    FUS_TRY(pack(split, index, dtype, sides[down], sides[!down], matrix, error));
    matrix->goes_down = down;
    return FUS_OK;
}

static fus_status provide_row(splitting *split, ascend_slot slot, uint32_t index, fus_error *error)
{
    const fus_statement *statement = statement_at(split, index);
    ascend_matrix *matrix = &split->product.slots[slot];
    if (!index)
        return FUS_OK;
    const fus_dtype dtype =
        slot == ASCEND_SCALE0 && statement->dtype == FUS_F32 ? FUS_U64 : statement->dtype;
    if (is_plain_load(split, index, dtype) &&
        view_as_matrix(split, &statement->access, 0, split->n, INT64_MAX, matrix))
        return FUS_OK;
    return pack(split, index, dtype, 0, split->n, matrix, error);
}

/* Returns the body of the tail, in which what the cube has done is a load. */
static fus_body provide_result(splitting *split, const ascend_outlet *outlet)
{
    ascend_matrix *result = &split->product.slots[ASCEND_Y];
    const fus_dtype dtype = statement_at(split, outlet->last)->dtype;
    fus_body tail = copy_of_body(split);
    if (outlet->store && view_as_matrix(split, &statement_at(split, outlet->store)->access,
                                        split->m, split->n, INT32_MAX, result)) {
        tail.items[outlet->store].action = FUS_NOTHING;
        ascend_note_write(split->module, result->buffer, ascend_range_of_dtype(dtype));
        return tail;
    }
    const fus_access access = dense_access(split, dtype, split->product.batch, split->m, split->n);
    view_as_matrix(split, &access, split->m, split->n, INT64_MAX, result);
    tail.items[outlet->last] = (fus_statement){FUS_LOAD, .dtype = dtype, .access = access};
    return tail;
}

/* The cube */

static bool turns_result(const splitting *split)
{
    for (uint32_t s = 1; s < split->kernel->body.count && split->n; s++) {
        const fus_statement *store = statement_at(split, s);
        if (store->action == FUS_STORE && store->access.at.strides[fus_last_axis(split->n)] != 1)
            return true;
    }
    return false;
}

static uint32_t key_of(const splitting *split, const ascend_tiling *tiling)
{
    const ascend_product *product = &split->product;
    const bool fields[ASCEND_FIELD_COUNT] = {
        [ASCEND_FMAP_TILING] = tiling->kept_tiles[ASCEND_X],
        [ASCEND_WEIGHT_TILING] = tiling->kept_tiles[ASCEND_FILTER],
        [ASCEND_L1_PING_PONG] = tiling->l1_slots > 1,
        [ASCEND_L0_PING_PONG] = tiling->l0_slots > 1,
        [ASCEND_OUTPUT_ORDER] = turns_result(split),
        [ASCEND_ITER_ORDER] = tiling->goes_down_first,
        [ASCEND_BATCH_ONE] = !product->batch,
        [ASCEND_NO_PAD] =
            !ancestry_of(split, statement_at(split, split->contraction)->args[0]).has_guard,
        [ASCEND_SMALL_WEIGHT] = fus_estimate(product->k) <= tiling->depth &&
                                fus_estimate(product->n) <= tiling->columns};
    uint32_t key = split->key;
    for (int field = 0; field < ASCEND_FIELD_COUNT; field++)
        key |= fields[field] ? fus_bit(field) : 0;
    return key;
}

static fus_status add_cube(splitting *split, fus_error *error)
{
    ascend_module *module = split->module;
    const ascend_tiling *given = ascend_given_tiling(module);
    ascend_launch launch = {"cube", split->kernel, split->convolution,
                            .program = ascend_new_program(module->arena)};
    launch.tiling = given ? *given : launch.tiling;
    bool has_tiling =
        given ? given->depth : ascend_solve_cube(module, &split->product, &launch.tiling);
    if (!has_tiling || !ascend_build_cube(module, &split->product, &launch.tiling, &launch.program))
        return ascend_refuse(module, split->kernel, FUS_OP_CONTRACT,
                             "no tiling of this product fits the cube's buffers", error);
    launch.key = key_of(split, &launch.tiling);
    return ascend_add_launch(module, launch, error);
}

/* The narrowest type that the cube multiplies and that holds both factors, or FUS_NO_DTYPE. */
static fus_dtype factor_type(const splitting *split)
{
    const fus_statement *sum = statement_at(split, split->contraction);
    const ascend_range *ranges = ascend_ranges_of(split->module, split->kernel);
    const ascend_range both = ascend_join_ranges(ranges[sum->args[0]], ranges[sum->args[1]]);
    if (sum->op != FUS_OP_NONE || (sum->dtype != FUS_I32 && sum->dtype != FUS_F32))
        return FUS_NO_DTYPE;
    if (sum->dtype == FUS_I32)
        return ascend_is_within(both, FUS_I8) ? FUS_I8 : FUS_NO_DTYPE;
    return both.exact & ASCEND_TYPE(F16) ? FUS_F16 : both.exact ? FUS_BF16 : FUS_F32;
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

static void assign_roles(splitting *split)
{
    const fus_kernel *kernel = split->kernel;
    while (statement_at(split, split->contraction)->action != FUS_CONTRACT)
        split->contraction++;
    split->convolution = find_convolution(split->module->settings, kernel);
    split->m = kernel->roles.left;
    split->n = kernel->roles.right;
    split->k = kernel->roles.serial;
    const fus_shape *space = &kernel->space;
    split->product = (ascend_product){
        *space, fus_all_axes(space) & ~(split->m | split->n | split->k),
        fus_points(space, split->m), fus_points(space, split->n), .k = fus_points(space, split->k)};
    for (int slot = 0; slot < ASCEND_SLOT_COUNT; slot++)
        split->product.slots[slot].buffer = FUS_ABSENT;
}

/* No kernel reads it, but it keeps its slot. */
static void provide_offset_w(splitting *split)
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
    splitting split = {.module = module, .kernel = kernel};
    assign_roles(&split);
    const fus_dtype dtype = factor_type(&split);
    if (dtype == FUS_NO_DTYPE)
        return ascend_add_vector_kernel(module, kernel, kernel, "vector", error);

    const ascend_outlet outlet =
        ascend_find_outlet(module, kernel, split.contraction, split.n, split.product.batch);
    split.product.has_relu = outlet.has_relu;
    FUS_TRY(provide_factor(&split, ASCEND_X, dtype, error));
    FUS_TRY(provide_factor(&split, ASCEND_FILTER, dtype, error));
    FUS_TRY(provide_row(&split, ASCEND_BIAS, outlet.bias, error));
    FUS_TRY(provide_row(&split, ASCEND_SCALE0, outlet.scales, error));
    provide_offset_w(&split);
    const fus_body tail = provide_result(&split, &outlet);
    FUS_TRY(add_cube(&split, error));
    return add_part(&split, tail, ~split.k, "tail", error);
}
