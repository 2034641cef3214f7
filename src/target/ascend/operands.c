/* The cube reads plain matrices, and images whose channels are contiguous. A head makes such an
 * image of any other. What else is no matrix is packed: a constant here and now, and the rest by a
 * vector kernel. */
#include "reference/arithmetic.h"
#include "reference/array.h"
#include "target/ascend/contraction.h"
#include "target/ascend/parts.h"
#include "target/ascend/translate.h"

static const fus_statement *statement_at(const ascend_contraction *split, uint32_t index)
{
    return &split->kernel.body.items[index];
}

static uint32_t factor_in(const ascend_contraction *split, ascend_slot slot)
{
    return ascend_unwidened(&split->kernel, statement_at(split, split->contraction)->args[slot],
                            split->dtype);
}

bool ascend_view_as_matrix(const ascend_contraction *split, const fus_access *access,
                           fus_axes outer, fus_axes inner, int64_t longest, ascend_matrix *matrix)
{
    const fus_shape *space = &split->kernel.space;
    int64_t unit = 0;
    *matrix = (ascend_matrix){access->buffer, .start.origin = access->at.origin};
    if (!ascend_is_one_run(space, &access->at, inner, &unit) || (inner && unit != 1) ||
        !ascend_is_one_run(space, &access->at, outer, &matrix->stride))
        return false;
    matrix->stride = outer ? matrix->stride : fus_points(space, inner);
    FUS_EACH_BIT (a, split->product.batch)
        matrix->start.strides[a] = access->at.strides[a];
    return !fus_below(matrix->stride, fus_points(space, inner)) &&
           !fus_below(longest, matrix->stride);
}

/* What a statement is computed from. */
typedef struct {
    fus_axes varies, contiguous;
    bool has_guard;
} ancestry;

static ancestry ancestry_of(const ascend_contraction *split, uint32_t index)
{
    ancestry found = {0};
    const bool *is_needed = ascend_ancestors(split->module->arena, &split->kernel, index);
    for (uint32_t s = index; s > 0; s--) {
        const fus_statement *statement = statement_at(split, s);
        const fus_axes varies = is_needed[s] ? fus_strided_axes(&statement->access.at) : 0;
        found.has_guard |= is_needed[s] && statement->action == FUS_GUARD;
        found.varies |= varies;
        FUS_EACH_BIT (a, statement->action == FUS_LOAD ? varies : 0)
            found.contiguous |= statement->access.at.strides[a] == 1 ? fus_bit(a) : 0;
    }
    return found;
}

static bool is_plain_load(const fus_statement *load, fus_dtype dtype)
{
    return load->action == FUS_LOAD && !load->args[FUS_GUARD_ARG] && load->dtype == dtype;
}

/* Packing */

/* The copy of a constant to its packed form, where `bounds` hold. */
typedef struct {
    const fus_shape *space;
    const ascend_buffer *source, *table;
    const fus_access *load, *store, *bounds;
    void *data;
} tabulation;

/* Multipliers become the low halves of scale words. */
static void tabulate(const tabulation *t, fus_axes axes, int64_t from, int64_t to,
                     int64_t coordinate)
{
    const fus_dtype dtype = t->table->dtype;
    const int a = fus_next_bit(axes, 0);
    for (int64_t i = 0; axes && i < t->space->dims[a]; i++)
        tabulate(t, axes & (axes - 1), from + i * t->load->at.strides[a],
                 to + i * t->store->at.strides[a], coordinate + i * t->bounds->at.strides[a]);
    if (axes || coordinate >= t->bounds->limit)
        return;
    uint64_t bits = ascend_element(t->source->data, t->source->dtype, from);
    if (dtype != t->source->dtype && dtype != FUS_U64)
        bits = fus_apply(FUS_OP_CAST, t->source->dtype, dtype, (uint64_t[3]){bits});
    fus_set_element(t->data, dtype, to, bits);
}

/* Whether the load reads the same elements of a constant along these axes, whatever the sizes. */
static bool is_fixed_table(const ascend_module *module, const fus_kernel *kernel, uint32_t index,
                           fus_axes axes)
{
    const fus_statement *load = &kernel->body.items[index];
    bool varies = fus_varies(load->access.at.origin);
    FUS_EACH_BIT (a, axes)
        varies |= fus_varies(kernel->space.dims[a]) || fus_varies(load->access.at.strides[a]);
    return !varies && is_plain_load(load, load->dtype) &&
           module->buffers.items[load->access.buffer].data;
}

/* Writes a statement of `part`, which has no stores, to a new buffer. With `bounds`, it writes zero
 * where they fail. */
static fus_status pack(ascend_contraction *split, fus_kernel *part, uint32_t index,
                       const fus_access *store, const fus_access *bounds, fus_error *error)
{
    ascend_module *module = split->module;
    const fus_axes axes = fus_strided_axes(&store->at);
    const fus_statement value = part->body.items[index];
    ascend_buffer *table = &module->buffers.items[store->buffer];
    if (is_fixed_table(module, part, index, axes)) {
        const tabulation t = {&part->space,
                              &module->buffers.items[value.access.buffer],
                              table,
                              &value.access,
                              store,
                              bounds ? bounds : &(fus_access){.limit = 1},
                              fus_alloc(module->arena, (size_t)ascend_buffer_bytes(table), 1)};
        tabulate(&t, axes, value.access.at.origin, 0, 0);
        table->storage = FUS_IN_CONSTANT;
        table->data = t.data;
        return FUS_OK;
    }
    if (table->dtype == FUS_U64 && value.dtype == FUS_F32) {
        fus_fix(table->elements);
        return ascend_refuse(module, split->whole, FUS_OP_CONTRACT,
                             "scale words of an open size are not supported");
    }
    if (bounds) {
        const uint32_t zero = ascend_append_constant(module, part, value.dtype, 0);
        const uint32_t guard =
            fus_append(module->arena, &part->body,
                       (fus_statement){FUS_GUARD, .dtype = FUS_BOOL, .access = *bounds});
        index = fus_append(
            module->arena, &part->body,
            (fus_statement){FUS_CHOOSE, .dtype = value.dtype, .args = {index, zero, 0, guard}});
    }
    ascend_append_store(module, part, store, index);
    return ascend_add_part(module, part, axes, split->whole, "pack", error);
}

static fus_status pack_matrix(ascend_contraction *split, uint32_t index, fus_dtype dtype,
                              fus_axes outer, fus_axes inner, ascend_matrix *matrix,
                              fus_error *error)
{
    const fus_axes batch = split->product.batch & ancestry_of(split, index).varies;
    const fus_access access =
        ascend_dense_access(split->module, &split->kernel.space, dtype, batch, outer, inner);
    ascend_view_as_matrix(split, &access, outer, inner, INT64_MAX, matrix);
    fus_kernel part = ascend_copy_without_stores(split->module->arena, &split->kernel);
    return pack(split, &part, index, &access, NULL, error);
}

/* Matrices */

static bool take_in_place(ascend_contraction *split, ascend_slot slot)
{
    const fus_statement *load = statement_at(split, factor_in(split, slot));
    const fus_axes sides[] = {slot == ASCEND_X ? split->m : split->k,
                              slot == ASCEND_X ? split->k : split->n};
    ascend_matrix *matrix = &split->product.slots[slot];
    for (int down = 0; down < 2 && is_plain_load(load, split->dtype); down++) {
        if (ascend_view_as_matrix(split, &load->access, sides[down], sides[!down],
                                  ASCEND_LONGEST_CUBE_STRIDE, matrix)) {
            matrix->goes_down = down;
            return true;
        }
    }
    return false;
}

/* Packing keeps the source's contiguous side if it can, and so transposes nothing. */
static fus_status pack_factor(ascend_contraction *split, ascend_slot slot, fus_error *error)
{
    const fus_shape *space = &split->kernel.space;
    const uint32_t index = factor_in(split, slot);
    const fus_axes sides[] = {slot == ASCEND_X ? split->m : split->k,
                              slot == ASCEND_X ? split->k : split->n};
    bool down = ancestry_of(split, index).contiguous & sides[0];
    down ^= fus_below(ASCEND_LONGEST_CUBE_STRIDE, fus_points(space, sides[!down]));
    if (fus_below(ASCEND_LONGEST_CUBE_STRIDE, fus_points(space, sides[!down])))
        return ascend_refuse(split->module, split->whole, FUS_OP_CONTRACT,
                             "no tiling fits a matrix with both sides above 65535");
    ascend_matrix *matrix = &split->product.slots[slot];
    FUS_TRY(pack_matrix(split, index, split->dtype, sides[down], sides[!down], matrix, error));
    matrix->goes_down = down;
    return FUS_OK;
}

/* Images */

/* Puts the filter's terms in the order of the windows': planes, cells, a plane's channels. */
static fus_status pack_in_planes(ascend_contraction *split, fus_error *error)
{
    const ascend_windows *windows = split->product.windows;
    const uint32_t index = factor_in(split, ASCEND_FILTER);
    fus_kernel part = ascend_copy_without_stores(split->module->arena, &split->kernel);
    const int planes = windows->channel_axis, lane = part.space.rank++;
    fus_access bounds = {.limit = windows->channels};
    part.space.dims[lane] = windows->plane_channels;
    bounds.at.strides[lane] = 1;
    if (planes != FUS_NO_AXIS) {
        part.space.dims[planes] = ascend_plane_count(windows);
        bounds.at.strides[planes] = windows->plane_channels;
        for (uint32_t s = 1; s < part.body.count; s++) {
            int64_t *strides = part.body.items[s].access.at.strides;
            strides[lane] = strides[planes];
            strides[planes] = fus_times(strides[lane], windows->plane_channels);
        }
    }

    const fus_axes order[] = {split->n,
                              fus_bit(lane),
                              fus_axis_set(windows->across.cell_axis),
                              fus_axis_set(windows->down.cell_axis),
                              fus_axis_set(planes),
                              split->product.batch & ancestry_of(split, index).varies};
    fus_access store = {0};
    int64_t elements = 1;
    for (int o = 0; o < FUS_COUNT(order); o++) {
        fus_count_densely(&part.space, order[o], elements, &store.at);
        elements = fus_times(elements, fus_points(&part.space, order[o]));
    }
    store.buffer = ascend_add_buffer(split->module, split->dtype, elements, NULL);
    ascend_matrix *matrix = &split->product.slots[ASCEND_FILTER];
    *matrix = (ascend_matrix){store.buffer, .stride = split->product.n};
    FUS_EACH_BIT (a, split->product.batch)
        matrix->start.strides[a] = store.at.strides[a];
    return pack(split, &part, index, &store,
                windows->channels % windows->plane_channels ? &bounds : NULL, error);
}

static bool take_image_in_place(ascend_contraction *split, ascend_windows *windows,
                                const fus_statement *load)
{
    const int down = ascend_image_axis(&windows->down),
              across = ascend_image_axis(&windows->across);
    ascend_matrix *matrix = &split->product.slots[ASCEND_X];
    if (!is_plain_load(load, split->dtype) ||
        !ascend_view_as_matrix(split, &load->access, fus_axis_set(across),
                               fus_axis_set(windows->channel_axis), ASCEND_LONGEST_CUBE_STRIDE,
                               matrix))
        return false;
    windows->row_pitch = down == FUS_NO_AXIS ? 0 : load->access.at.strides[down];
    return true;
}

static fus_status provide_head(ascend_contraction *split, ascend_windows *windows,
                               fus_kernel *image, uint32_t pixel, fus_error *error)
{
    ascend_module *module = split->module;
    int down = ascend_image_axis(&windows->down), across = ascend_image_axis(&windows->across);
    const fus_axes pixels = fus_axis_set(down) | fus_axis_set(across),
                   channels = fus_axis_set(windows->channel_axis);
    const fus_access slot =
        ascend_dense_access(module, &image->space, split->dtype, 0, pixels, channels);
    ascend_append_store(module, image, &slot, pixel);
    fus_kernel head =
        ascend_prune(module->arena, image,
                     (split->product.batch & ~split->kernel.roles.right) | pixels | channels);
    if (across == FUS_NO_AXIS || (down < across && ascend_common_run(&head, pixels) == pixels)) {
        ascend_collapse(&head, pixels);
        across = fus_last_axis(pixels);
        down = FUS_NO_AXIS;
    }
    ascend_body *body = FUS_NEW(module->arena, ascend_body, 1);
    FUS_TRY(ascend_prepare_body(module, &head, split->whole, body, error));
    body->name = "head_";
    split->product.head = (ascend_stage){body, down, across, windows->channel_axis};
    const int64_t pitch = fus_round_up(windows->channels, windows->plane_channels);
    split->product.slots[ASCEND_X] = (ascend_matrix){slot.buffer, .stride = pitch};
    windows->row_pitch = pitch * windows->across.extent;
    return FUS_OK;
}

/* Leaves the product without windows if x is none that the cube can form. */
static fus_status try_windows(ascend_contraction *split, fus_error *error)
{
    ascend_windows *windows = FUS_NEW(split->module->arena, ascend_windows, 1);
    fus_kernel image;
    uint32_t pixel = 0;
    if (split->kernel.space.rank == FUS_MAX_RANK ||
        fus_below(ASCEND_LONGEST_CUBE_STRIDE, split->product.n) ||
        !ascend_find_windows(split->module, &split->kernel, factor_in(split, ASCEND_X),
                             split->dtype, split->m, windows, &image, &pixel))
        return FUS_OK;
    const ascend_product before = split->product;
    split->product.windows = windows;
    split->product.k = ascend_plane_count(windows) * ascend_plane_terms(windows);
    if (!take_image_in_place(split, windows, &image.body.items[pixel]))
        FUS_TRY(provide_head(split, windows, &image, pixel, error));
    if (!ascend_may_fit(split->module, &split->product))
        split->product = before;
    return FUS_OK;
}

/* A few images at a time may be a matrix or have windows where all together do not. */
static fus_status provide_x(ascend_contraction *split, fus_error *error)
{
    enum { ENOUGH_ROWS = 64 };
    const fus_axes all = split->m;
    for (fus_axes rows = all;
         rows == all || fus_estimate(fus_points(&split->kernel.space, rows)) >= ENOUGH_ROWS;
         rows &= rows - 1) {
        ascend_set_sides(split, rows, split->n);
        split->reads_in_place = take_in_place(split, ASCEND_X);
        if (split->reads_in_place || !rows)
            break;
    }
    for (fus_axes rows = all; split->convolution && !split->reads_in_place; rows &= rows - 1) {
        ascend_set_sides(split, rows, split->n);
        FUS_TRY(try_windows(split, error));
        if (split->product.windows || !rows)
            break;
    }
    if (split->reads_in_place || split->product.windows)
        return FUS_OK;
    ascend_set_sides(split, all, split->n);
    return pack_factor(split, ASCEND_X, error);
}

fus_status ascend_provide_factors(ascend_contraction *split, fus_error *error)
{
    split->is_padded = ancestry_of(split, factor_in(split, ASCEND_X)).has_guard;
    FUS_TRY(provide_x(split, error));
    if (split->product.windows)
        return pack_in_planes(split, error);
    return take_in_place(split, ASCEND_FILTER) ? FUS_OK : pack_factor(split, ASCEND_FILTER, error);
}

fus_status ascend_provide_row(ascend_contraction *split, ascend_slot slot, uint32_t index,
                              fus_error *error)
{
    const fus_statement *statement = statement_at(split, index);
    ascend_matrix *matrix = &split->product.slots[slot];
    if (!index)
        return FUS_OK;
    const fus_dtype dtype =
        slot == ASCEND_SCALE0 && statement->dtype == FUS_F32 ? FUS_U64 : statement->dtype;
    if (is_plain_load(statement, dtype) &&
        ascend_view_as_matrix(split, &statement->access, 0, split->n, INT64_MAX, matrix))
        return FUS_OK;
    return pack_matrix(split, index, dtype, 0, split->n, matrix, error);
}
