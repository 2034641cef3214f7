#include "target/cpu/schedule/lanewise.h"

/* The innermost serial axes that an access walks as one. */
static fus_axes stretch_of(const fus_kernel *kernel, const fus_affine *at)
{
    fus_axes stretch = kernel->roles.serial;
    while (!fus_walks_as_one(&kernel->space, at, stretch))
        stretch &= stretch - 1;
    return stretch;
}

/* A register block would use one lane for each, so it even pays to transpose both factors. */
static bool has_only_dot_products(const fus_kernel *kernel)
{
    return !(kernel->roles.left | kernel->roles.right);
}

static int axis_for(const fus_kernel *kernel, const fus_statement *a, const fus_statement *b)
{
    const fus_roles *roles = &kernel->roles;
    const fus_affine *at = &a->access.at;
    if (has_only_dot_products(kernel))
        return fus_last_axis(fus_parallel_axes(kernel));
    if (a->dtype != FUS_F32 || !fus_is_plain_load(a) || !fus_is_plain_load(b) ||
        !fus_walks_as_one(&kernel->space, at, roles->serial & ~stretch_of(kernel, at)) ||
        !fus_walks_as_one(&kernel->space, &b->access.at, roles->serial))
        return FUS_NO_AXIS;
    FUS_EACH_BIT (axis, fus_parallel_axes(kernel) & ~(roles->left | roles->right))
        if (at->strides[axis] == 1 && b->access.at.strides[axis] == 1)
            return axis;
    return FUS_NO_AXIS;
}

int fus_lanewise_axis(const fus_kernel *kernel)
{
    const fus_statement *body = kernel->body.items;
    for (const fus_statement *s = body + 1; s < body + kernel->body.count; s++)
        if (s->action == FUS_CONTRACT && s->op == FUS_OP_NONE && fus_is(s->dtype, FUS_FLOAT))
            return axis_for(kernel, &body[s->args[0]], &body[s->args[1]]);
    return FUS_NO_AXIS;
}

static fus_slot factor_slot(fus_phaser *phaser, fus_phase *phase, uint32_t value, fus_axes lanes)
{
    const fus_kernel *kernel = phaser->tiling->kernel;
    const fus_statement *load = &phaser->body.items[value];
    fus_open_phase(phaser, phase, 1,
                   (fus_scratch_layout){fus_all_axes(&kernel->space), kernel->roles.serial, lanes});
    const bool is_in_place =
        !has_only_dot_products(kernel) ||
        (fus_is_contiguous_load(&kernel->space, load, lanes) &&
         fus_walks_as_one(&kernel->space, &load->access.at, kernel->roles.serial));
    return is_in_place ? fus_buffer_slot(load) : fus_spill_value(phaser, phase, value);
}

void fus_add_lanewise_product(fus_phaser *phaser, fus_phase factors[2], fus_drafts *drafts,
                              uint32_t statement, fus_slot sums, fus_scratch_layout layout)
{
    const fus_kernel *kernel = phaser->tiling->kernel;
    const uint32_t *args = phaser->body.items[statement].args;
    const fus_slot a = factor_slot(phaser, &factors[0], args[0], layout.inner);
    const fus_slot b = factor_slot(phaser, &factors[1], args[1], layout.inner);
    fus_step *step = fus_add_routine(phaser, drafts, FUS_STEP_MULTIPLY_LANES,
                                     fus_all_axes(&kernel->space), (fus_slot[]){a, b, sums, {0}});
    step->rows = layout.middle;
    step->columns = layout.inner;
    step->depth = kernel->roles.serial;

    const fus_axes stretch = stretch_of(kernel, &a.access.at);
    const fus_access stretches = {.limit = fus_points(&kernel->space, stretch),
                                  .stride = fus_stride_along(&a.access.at, step->depth & ~stretch)};
    FUS_PUSH(phaser->arena, step->slots, (fus_slot){FUS_AT_NO_PLACE, .access = stretches});
}
