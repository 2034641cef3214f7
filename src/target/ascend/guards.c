/* From a kernel to vector launches. A transfer cannot skip elements, so guards have to go first. If
 * they only divide one axis, as a concat's do, each part becomes a launch. Otherwise loads read on
 * past them and a select drops what they read, and a buffer that this would overrun is first copied
 * to one with margins. */
#include "base/integer.h"
#include "target/ascend/parts.h"
#include "target/ascend/translate.h"
#include "target/ascend/vector.h"

enum { MOST_PARTS = 4, COUNTING_LENGTH = 4096 };

/* Parts */

/* The one parallel axis along which all undecided guards change, if there is such. */
static int dividing_axis(const fus_kernel *kernel)
{
    fus_axes axes = 0;
    for (uint32_t s = 1; s < kernel->body.count; s++) {
        const fus_statement *statement = &kernel->body.items[s];
        bool holds = false;
        if (statement->action == FUS_GUARD &&
            !ascend_is_decided(kernel, &statement->access, &holds))
            axes |= fus_strided_axes(&statement->access.at);
    }
    return __builtin_popcount(axes) == 1 && !(axes & kernel->roles.serial) ? fus_next_bit(axes, 0)
                                                                           : FUS_NO_AXIS;
}

/* The first index after `from` at which some guard changes, or else the extent. */
static int64_t next_cut(const fus_kernel *kernel, int axis, int64_t from)
{
    int64_t cut = kernel->space.dims[axis];
    for (uint32_t s = 1; s < kernel->body.count; s++) {
        const fus_access *access = &kernel->body.items[s].access;
        const int64_t stride = access->at.strides[axis];
        if (kernel->body.items[s].action != FUS_GUARD ||
            fus_strided_axes(&access->at) != fus_bit(axis))
            continue;
        for (int end = 0; end < 2; end++) {
            const int64_t distance = fus_minus(end ? access->limit : 0, access->at.origin);
            const int64_t change = stride > 0 ? fus_over_up(distance, stride)
                                              : fus_plus(fus_over(-distance, -stride), 1);
            cut = fus_below(from, change) ? fus_lesser(cut, change) : cut;
        }
    }
    return cut;
}

static fus_kernel part_of(fus_arena *arena, const fus_kernel *kernel, int axis, int64_t from,
                          int64_t to)
{
    fus_kernel part = ascend_copy_kernel(arena, kernel);
    part.space.dims[axis] = fus_minus(to, from);
    for (uint32_t s = 1; s < part.body.count; s++) {
        fus_affine *at = &part.body.items[s].access.at;
        at->origin = fus_advance(at->origin, from, at->strides[axis]);
    }
    fus_merge_axes(&part, FUS_FLATTEN_MODE_TIDY);
    return part;
}

/* Margins */

fus_status ascend_add_copy(ascend_module *module, uint32_t from, uint32_t to, int64_t offset,
                           const fus_kernel *whole, const char *role, fus_error *error)
{
    fus_kernel copy = {.space = {1, {module->buffers.items[from].elements}}};
    const uint32_t load = ascend_append_load(module, &copy, &(fus_access){from, {0, {1}}, 0, 0});
    ascend_append_store(module, &copy, &(fus_access){to, {offset, {1}}, 0, 0}, load);
    return ascend_add_part(module, &copy, fus_bit(0), whole, role, error);
}

/* A load of another width than the buffer's has no guard. */
static bool loads_from(const ascend_module *module, const ascend_body *body, const bool *is_live,
                       ascend_id id, uint32_t buffer)
{
    const ascend_value *value = ascend_at(body, id);
    return is_live[id] && value->kind == ASCEND_IS_LOADED && value->buffer == buffer &&
           fus_dtype_size(value->dtype) == fus_dtype_size(module->buffers.items[buffer].dtype);
}

static fus_status keep_loads_inside(ascend_module *module, ascend_body *body, const bool *is_live,
                                    uint32_t buffer, const fus_kernel *whole, fus_error *error)
{
    const int64_t elements = module->buffers.items[buffer].elements;
    fus_interval read = {0, elements};
    for (ascend_id id = 1; id < body->values.count; id++) {
        if (!loads_from(module, body, is_live, id, buffer))
            continue;
        const fus_interval own = fus_visited_positions(&body->space, &ascend_at(body, id)->at);
        read = (fus_interval){fus_lesser(read.first, own.first), fus_greater(read.end, own.end)};
    }
    if (read.first == 0 && read.end == elements)
        return FUS_OK;

    const uint32_t padded = ascend_add_buffer(module, module->buffers.items[buffer].dtype,
                                              fus_minus(read.end, read.first), NULL);
    FUS_TRY(ascend_add_copy(module, buffer, padded, -read.first, whole, "margins", error));
    for (ascend_id id = 1; id < body->values.count; id++) {
        if (loads_from(module, body, is_live, id, buffer)) {
            ascend_value *load = &body->values.items[id];
            load->buffer = padded;
            load->at.origin = fus_minus(load->at.origin, read.first);
        }
    }
    return FUS_OK;
}

/* Launches */

static void provide_counting(ascend_module *module)
{
    if (module->counting != FUS_ABSENT)
        return;
    int32_t *numbers = FUS_NEW(module->arena, int32_t, COUNTING_LENGTH);
    for (int32_t i = 0; i < COUNTING_LENGTH; i++)
        numbers[i] = i;
    module->counting = ascend_add_buffer(module, FUS_I32, COUNTING_LENGTH, numbers);
}

static fus_status tile_and_add(ascend_module *module, const ascend_body *body, ascend_launch launch,
                               fus_error *error)
{
    const ascend_tiling *given = ascend_given_tiling(module);
    launch.tiling = given ? *given : launch.tiling;
    launch.program = ascend_new_program(module->arena);
    bool has_tiling = given ? !given->depth : ascend_solve_vector(module, body, &launch.tiling);
    if (!has_tiling ||
        ascend_build_vector(module, body, &launch.tiling, &launch.program) != ASCEND_FITS)
        return ascend_refuse(module, launch.kernel, FUS_OP_NONE,
                             fus_format(module->arena, "no tiling of a kernel over %s fits the UB",
                                        fus_shape_text(module->arena, &body->space)));
    launch.key = !body->serial               ? ASCEND_MAP
                 : launch.tiling.is_resident ? ASCEND_RESIDENT
                                             : ASCEND_PASSES;
    return ascend_add_launch(module, launch, error);
}

static bool lacks_anything(const ascend_body *body, const bool *is_live)
{
    for (ascend_id id = 1; id < body->values.count; id++)
        if (is_live[id] && ascend_at(body, id)->lack)
            return true;
    return false;
}

fus_status ascend_prepare_body(ascend_module *module, const fus_kernel *kernel,
                               const fus_kernel *whole, ascend_body *body, fus_error *error)
{
    const ascend_range *ranges = ascend_ranges_of(module, kernel);
    *body = ascend_translate(module, kernel, ranges);
    const bool *is_live = ascend_live_values(body);
    if (lacks_anything(body, is_live)) {
        for (uint32_t g = 0; g < body->gaps.count; g++)
            ascend_refuse(
                module, whole, body->gaps.items[g].primitive,
                fus_format(module->arena, "%s is not supported", body->gaps.items[g].label));
        return body->gaps.count
                   ? FUS_UNSUPPORTED
                   : ascend_refuse(module, whole, FUS_OP_NONE, "its kernel is not supported");
    }
    for (ascend_id id = 1; id < body->values.count; id++) {
        const ascend_value *value = ascend_at(body, id);
        if (is_live[id] && value->kind == ASCEND_IS_LOADED)
            FUS_TRY(keep_loads_inside(module, body, is_live, value->buffer, whole, error));
        if (is_live[id] && value->kind == ASCEND_IS_POSITION)
            provide_counting(module);
    }
    for (uint32_t s = 1; s < kernel->body.count; s++)
        if (kernel->body.items[s].action == FUS_STORE)
            ascend_note_write(module, kernel->body.items[s].access.buffer, ranges[s]);
    return FUS_OK;
}

static fus_status add_part(ascend_module *module, const fus_kernel *kernel, const fus_kernel *whole,
                           const char *role, fus_error *error)
{
    ascend_body body;
    FUS_TRY(ascend_prepare_body(module, kernel, whole, &body, error));
    return tile_and_add(module, &body, (ascend_launch){.role = role, .kernel = whole}, error);
}

fus_status ascend_add_vector_kernel(ascend_module *module, const fus_kernel *kernel,
                                    const fus_kernel *whole, const char *role, fus_error *error)
{
    const int axis = dividing_axis(kernel);
    if (axis == FUS_NO_AXIS)
        return add_part(module, kernel, whole, role, error);
    int64_t cuts[MOST_PARTS + 1] = {0};
    for (int p = 0; p < MOST_PARTS; p++)
        cuts[p + 1] = next_cut(kernel, axis, cuts[p]);
    if (fus_below(cuts[MOST_PARTS], kernel->space.dims[axis]))
        return add_part(module, kernel, whole, role, error);
    for (int p = 0; p < MOST_PARTS && fus_below(cuts[p], cuts[p + 1]); p++) {
        const fus_kernel part = part_of(module->arena, kernel, axis, cuts[p], cuts[p + 1]);
        FUS_TRY(add_part(module, &part, whole, role, error));
    }
    return FUS_OK;
}
