#include "target/cpu/compile.h"

#include "base/integer.h"
#include "target/cpu/emit.h"
#include "target/cpu/routines/plain/plain.h"

typedef struct {
    fus_executable *executable;
    const fus_graph *graph;
    fus_table by_source; /* Into the generated functions. */
    fus_arena scratch;
} compiler;

static const fus_contraction *contraction_for(const fus_isa *isa, fus_op combiner, fus_dtype dtype)
{
    return isa->contraction(combiner == FUS_OP_PAIR ? FUS_I16 : dtype);
}

static const fus_contraction *contraction_of(const fus_isa *isa, const fus_kernel *kernel)
{
    for (uint32_t s = 1; s < kernel->body.count; s++)
        if (kernel->body.items[s].action == FUS_CONTRACT)
            return contraction_for(isa, kernel->body.items[s].op, kernel->body.items[s].dtype);
    return isa->contraction(FUS_F32);
}

fus_tile_target fus_cpu_target(const fus_executable *executable, const fus_kernel *kernel)
{
    const fus_isa *isa = executable->options.isa;
    const fus_contraction *contraction = contraction_of(isa, kernel);
    return (fus_tile_target){
        {isa->lanes, contraction->block_rows, contraction->panel, contraction->run},
        &executable->machine,
        executable->options.threads,
        executable->options.candidate};
}

static fus_step_function *routine_for(const fus_isa *isa, const fus_step *step)
{
    switch (step->kind) {
    case FUS_STEP_FILL:
        return fus_fill_step(fus_dtype_size(step->dtype));
    case FUS_STEP_TRANSPOSE:
        return isa->transpose(fus_dtype_size(step->dtype));
    case FUS_STEP_REDUCE_ROWS:
        return isa->reduce_rows(step->op, step->dtype);
    case FUS_STEP_MULTIPLY:
        return contraction_for(isa, step->op, step->dtype)->multiply;
    case FUS_STEP_SORT:
        return fus_argsort_step(step->dtype);
    case FUS_STEP_SCATTER:
        return fus_scatter_step(step->op, step->dtype);
    case FUS_STEP_MAP:
        break;
    }
    return NULL;
}

/* Steps with the same source share one function. */
static const fus_function *function_for(compiler *c, const fus_step *step)
{
    fus_executable *executable = c->executable;
    fus_arena *arena = c->graph->arena;
    fus_function routine = {.code = routine_for(executable->options.isa, step)};
    if (routine.code)
        return fus_copy(arena, &routine, 1, sizeof routine);

    fus_writer writer = {.arena = &c->scratch};
    fus_emit_step(step, &writer);
    fus_hash key = fus_hash_text(fus_text(&writer));
    uint32_t index = fus_table_get(&c->by_source, key);
    if (index == FUS_ABSENT) {
        index = executable->generated_count++;
        fus_table_set(arena, &c->by_source, key, index);
        executable->generated[index].source = fus_copy(arena, writer.text, writer.length + 1, 1);
    }
    fus_arena_release(&c->scratch);
    return &executable->generated[index];
}

typedef struct {
    const fus_contraction *contraction;
    const fus_packing *packing;
    const void *constant;
} packer;

static fus_status pack(void *job, void *panels, fus_error *error)
{
    (void)error;
    const packer *p = job;
    const fus_packing *from = p->packing;
    const fus_operand operands[] = {
        {(void *)p->constant, from->origin, from->depth_stride, .column = from->column_stride},
        {panels, 0, p->contraction->panel, .column = from->depth},
    };
    p->contraction->pack(&(fus_tile){from->depth, from->columns, .operands = operands});
    return FUS_OK;
}

/* The key names no size but the weight's own, so every plan of a model finds the same panels. */
static fus_status lease_panels(const compiler *c, fus_launch *launch, fus_error *error)
{
    const fus_tiling *tiling = &launch->tiling;
    const fus_packing *packing = &tiling->packing;
    const fus_node *node = fus_at(c->graph, tiling->fusion->buffers.items[packing->buffer].node);
    packer p = {contraction_of(c->executable->options.isa, tiling->kernel), packing, node->data};
    const int64_t layout[] = {packing->origin,  packing->depth,         packing->depth_stride,
                              packing->columns, packing->column_stride, p.contraction->panel};
    int64_t elements = packing->depth * fus_round_up(packing->columns, p.contraction->panel);
    return fus_lease(c->graph->leases, fus_hash_extend(node->hash, layout, sizeof layout),
                     (size_t)elements * fus_dtype_size(node->dtype), pack, &p, &launch->panels,
                     error);
}

static fus_status bind_launch(compiler *c, fus_launch *launch, fus_error *error)
{
    fus_executable *executable = c->executable;
    FUS_LIST(const fus_function *) functions = {0};
    for (uint32_t p = 0; p < launch->tiling.passes.count; p++) {
        const fus_pass *pass = &launch->tiling.passes.items[p];
        for (uint32_t s = 0; s < pass->steps.count; s++) {
            FUS_PUSH(c->graph->arena, functions, function_for(c, &pass->steps.items[s]));
            launch->operand_count += pass->steps.items[s].slots.count;
        }
    }
    launch->functions = functions.items;
    executable->threads = (int)fus_max(executable->threads, launch->tiling.schedule.threads);
    if (fus_private_bytes(launch) > executable->private_bytes)
        executable->private_bytes = fus_private_bytes(launch);
    return launch->tiling.packing.depth ? lease_panels(c, launch, error) : FUS_OK;
}

static fus_status compile(void *job, fus_error *error)
{
    compiler *c = job;
    fus_executable *executable = c->executable;
    fus_arena *arena = c->graph->arena;
    fus_fusion *fusion = &executable->fusion;
    FUS_TRY(fus_fuse(c->graph, c->executable->options.modes, arena, fusion, error));
    executable->placement = fus_place_buffers(fusion, arena);
    executable->launches = FUS_NEW(arena, fus_launch, fusion->kernels.count);
    size_t steps = 0;
    for (uint32_t k = 0; k < fusion->kernels.count; k++) {
        const fus_kernel *kernel = &fusion->kernels.items[k];
        fus_tile_target target = fus_cpu_target(executable, kernel);
        fus_candidate choice;
        FUS_TRY(fus_choose_tiling(fusion, kernel, &target, arena, &choice, error));
        executable->launches[k] =
            (fus_launch){choice.tiling, choice.cost, .math = executable->options.isa->math};
        for (uint32_t p = 0; p < choice.tiling.passes.count; p++)
            steps += choice.tiling.passes.items[p].steps.count;
    }
    executable->generated = FUS_NEW(arena, fus_function, steps);
    for (uint32_t k = 0; k < fusion->kernels.count; k++)
        FUS_TRY(bind_launch(c, &executable->launches[k], error));
    return FUS_OK;
}

fus_status fus_cpu_compile(const fus_graph *graph, const fus_cpu_options *options,
                           fus_executable **executable, fus_error *error)
{
    compiler c = {.executable = FUS_NEW(graph->arena, fus_executable, 1), .graph = graph};
    c.executable->options = *options;
    c.executable->machine = options->machine ? *options->machine : fus_default_machine();
    fus_status status = fus_guarded(compile, &c, error);
    fus_arena_release(&c.scratch);
    if (status == FUS_OK)
        *executable = c.executable;
    return status;
}

fus_function *fus_cpu_functions(fus_executable *executable, uint32_t *count)
{
    *count = executable->generated_count;
    return executable->generated;
}

uint32_t fus_cpu_kernel_count(const fus_executable *executable)
{
    return executable->fusion.kernels.count;
}
