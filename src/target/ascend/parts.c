#include "target/ascend/parts.h"

#include "reference/array.h"

fus_kernel ascend_copy_kernel(fus_arena *arena, const fus_kernel *kernel)
{
    fus_kernel copy = *kernel;
    copy.body.items = fus_copy(arena, copy.body.items, copy.body.count, sizeof *copy.body.items);
    copy.body.capacity = copy.body.count;
    return copy;
}

fus_kernel ascend_copy_without_stores(fus_arena *arena, const fus_kernel *kernel)
{
    fus_kernel copy = ascend_copy_kernel(arena, kernel);
    for (uint32_t s = 1; s < copy.body.count; s++)
        if (copy.body.items[s].action == FUS_STORE)
            copy.body.items[s] = (fus_statement){.action = FUS_NOTHING};
    return copy;
}

static void mark_operands(const fus_body *body, uint32_t last, bool *is_needed)
{
    for (uint32_t s = last; s > 0; s--)
        for (int a = 0; is_needed[s] && a < FUS_ARGS; a++)
            is_needed[body->items[s].args[a]] = true;
}

bool *ascend_ancestors(fus_arena *arena, const fus_kernel *kernel, uint32_t index)
{
    bool *is_needed = FUS_NEW(arena, bool, kernel->body.count);
    is_needed[index] = true;
    mark_operands(&kernel->body, index, is_needed);
    return is_needed;
}

fus_kernel ascend_prune(fus_arena *arena, const fus_kernel *kernel, fus_axes kept)
{
    const fus_body *body = &kernel->body;
    bool *is_needed = FUS_NEW(arena, bool, body->count);
    for (uint32_t s = 1; s < body->count; s++)
        is_needed[s] = body->items[s].action == FUS_STORE;
    mark_operands(body, body->count - 1, is_needed);

    fus_kernel part = {.space = kernel->space};
    uint32_t *places = FUS_NEW(arena, uint32_t, body->count);
    for (uint32_t s = 1; s < body->count; s++) {
        fus_statement statement = body->items[s];
        for (int a = 0; a < FUS_ARGS; a++)
            statement.args[a] = places[statement.args[a]];
        places[s] = is_needed[s] ? fus_append(arena, &part.body, statement) : 0;
    }
    FUS_EACH_BIT (a, fus_all_axes(&part.space) & ~kept)
        part.space.dims[a] = 1;
    return part;
}

fus_status ascend_add_part(ascend_module *module, const fus_kernel *part, fus_axes kept,
                           const fus_kernel *whole, const char *role, fus_error *error)
{
    fus_kernel pruned = ascend_prune(module->arena, part, kept);
    fus_merge_axes(&pruned, FUS_FLATTEN_MODE_TIDY);
    return pruned.body.count ? ascend_add_vector_kernel(module, &pruned, whole, role, error)
                             : FUS_OK;
}

uint32_t ascend_unwidened(const fus_kernel *kernel, uint32_t index, fus_dtype dtype)
{
    const fus_statement *statement = &kernel->body.items[index];
    bool widens = statement->action == FUS_COMPUTE && statement->op == FUS_OP_CAST &&
                  kernel->body.items[statement->args[0]].dtype == dtype;
    return widens && statement->dtype == fus_carrier(dtype) ? statement->args[0] : index;
}

bool ascend_is_one_run(const fus_shape *space, const fus_affine *at, fus_axes axes, int64_t *stride)
{
    *stride = axes ? at->strides[fus_last_axis(axes)] : 0;
    fus_affine dense = {0};
    fus_count_densely(space, axes, *stride, &dense);
    FUS_EACH_BIT (a, axes)
        if (dense.strides[a] != at->strides[a])
            return false;
    return true;
}

fus_axes ascend_common_run(const fus_kernel *kernel, fus_axes axes)
{
    int64_t stride = 0;
    for (uint32_t s = 1; s < kernel->body.count; s++)
        while (!ascend_is_one_run(&kernel->space, &kernel->body.items[s].access.at, axes, &stride))
            axes &= axes - 1;
    return axes;
}

void ascend_collapse(fus_kernel *kernel, fus_axes run)
{
    const int64_t points = fus_points(&kernel->space, run);
    const int last = fus_last_axis(run);
    FUS_EACH_BIT (a, run) {
        kernel->space.dims[a] = a == last ? points : 1;
        for (uint32_t s = 1; a != last && s < kernel->body.count; s++)
            kernel->body.items[s].access.at.strides[a] = 0;
    }
}

fus_access ascend_dense_access(ascend_module *module, const fus_shape *space, fus_dtype dtype,
                               fus_axes batch, fus_axes outer, fus_axes inner)
{
    fus_access access = {
        .buffer = ascend_add_buffer(module, dtype, fus_points(space, batch | outer | inner), NULL)};
    fus_count_densely(space, inner, 1, &access.at);
    fus_count_densely(space, outer, fus_points(space, inner), &access.at);
    fus_count_densely(space, batch, fus_points(space, outer | inner), &access.at);
    return access;
}

uint32_t ascend_append_load(ascend_module *module, fus_kernel *kernel, const fus_access *access)
{
    const fus_dtype dtype = module->buffers.items[access->buffer].dtype;
    return fus_append(module->arena, &kernel->body,
                      (fus_statement){FUS_LOAD, .dtype = dtype, .access = *access});
}

uint32_t ascend_append_constant(ascend_module *module, fus_kernel *kernel, fus_dtype dtype,
                                uint64_t bits)
{
    void *data = FUS_NEW(module->arena, uint64_t, 1);
    fus_set_element(data, dtype, 0, bits);
    return ascend_append_load(module, kernel,
                              &(fus_access){.buffer = ascend_add_buffer(module, dtype, 1, data)});
}

void ascend_append_store(ascend_module *module, fus_kernel *kernel, const fus_access *access,
                         uint32_t value)
{
    const fus_dtype dtype = module->buffers.items[access->buffer].dtype;
    const fus_dtype steps[] = {fus_carrier(dtype), dtype};
    for (int i = 0; i < FUS_COUNT(steps) && kernel->body.items[value].dtype != dtype; i++)
        if (kernel->body.items[value].dtype != steps[i])
            value =
                fus_append(module->arena, &kernel->body,
                           (fus_statement){FUS_COMPUTE, FUS_OP_CAST, steps[i], .args = {value}});
    fus_append(module->arena, &kernel->body,
               (fus_statement){FUS_STORE, .dtype = dtype, .args = {value}, .access = *access});
}
