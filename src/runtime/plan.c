#include "runtime/plan.h"

#include "base/integer.h"
#include "base/lock.h"
#include "base/quota.h"
#include "base/stack.h"
#include "reference/reference.h"
#include "runtime/buffer.h"
#include "runtime/functions.h"
#include "runtime/stats.h"

#include <stdlib.h>

static fus_status start_graph(void *job, fus_error *error)
{
    (void)error;
    fus_plan *plan = job;
    fus_graph_init(&plan->graph, &plan->arena, &plan->leases, &plan->graph_error);
    plan->graph.is_strict = plan->options->strict;
    if (plan->options->target == FUS_TARGET_CUDA)
        plan->graph.keeps_convolutions = true;
    else
        plan->graph.multiplier = fus_multiplier_of(plan->options->isa);
    return FUS_OK;
}

fus_status fus_plan_new(fus_store *store, const fus_options *options, fus_plan **plan,
                        fus_error *error)
{
    fus_plan *made = calloc(1, sizeof *made);
    if (!made)
        return fus_fail(error, FUS_NO_MEMORY, "out of memory");
    made->leases = (fus_leases){.store = store, .arena = &made->arena};
    made->options = options;
    fus_status status = fus_guarded(start_graph, made, error);
    if (status == FUS_OK)
        *plan = made;
    else
        fus_plan_free(made);
    return status;
}

static fus_status compile(void *job, fus_error *error)
{
    fus_plan *plan = job;
    const fus_options *options = plan->options;
    if (options->target == FUS_TARGET_CUDA) {
        FUS_TRY(fus_fold_constants(&plan->graph, error));
        return fus_cuda_executable_new(&plan->graph, options, &plan->cuda, error);
    }
    const fus_cpu_options cpu = {.isa = options->isa,
                                 .threads = options->threads,
                                 .candidate = options->candidate,
                                 .modes = options->modes,
                                 .may_chain = true,
                                 .machine = &options->machine};
    FUS_TRY(fus_fold_small_constants(&plan->graph, error));
    return fus_cpu_compile(&plan->graph, &cpu, &plan->executable, error);
}

fus_status fus_plan_compile(fus_plan *plan, fus_error *error)
{
    if (plan->graph_error.status != FUS_OK)
        return fus_fail(error, plan->graph_error.status, "%s", plan->graph_error.message);
    FUS_TRY(fus_guarded(compile, plan, error));
    fus_stat_add(FUS_STAT_PLANS_BUILT, 1);
    return FUS_OK;
}

static double run_bytes(const fus_plan *plan)
{
    double bytes = (double)fus_cpu_workspace_bytes(plan->executable);
    for (uint32_t i = 0; i < plan->graph.outputs.count; i++)
        bytes += (double)fus_node_bytes(fus_at(&plan->graph, plan->graph.outputs.items[i]));
    return bytes;
}

/* The interpreter stores every node, also those that a kernel would only pass through. */
static fus_status check_interpreter_fit(void *job, fus_error *error)
{
    const fus_graph *graph = job;
    const bool *is_live = fus_live_nodes(graph, graph->arena);
    int64_t largest = 0;
    for (uint32_t i = 0; i < graph->nodes.count; i++)
        if (is_live[i] && graph->nodes.items[i].op != FUS_OP_INPUT)
            largest = fus_max(largest, fus_node_bytes(&graph->nodes.items[i]));
    return fus_check_fit("the interpreter's largest tensor", (double)largest, error);
}

static fus_status prepare(void *executable, fus_error *error)
{
    return fus_cpu_prepare(executable, error);
}

static fus_status build_for_cpu(fus_plan *plan, fus_error *error)
{
    FUS_TRY(fus_check_fit("the outputs and working memory", run_bytes(plan), error));
    uint32_t count;
    fus_function *functions = fus_cpu_functions(plan->executable, &count);
    FUS_TRY(fus_find_functions(functions, count, plan->options, error));

    plan->is_interpreted = false;
    for (uint32_t i = 0; i < count; i++) {
        plan->is_interpreted |= !functions[i].code;
        plan->is_unsaved |= functions[i].is_unsaved;
    }
    if (plan->is_interpreted)
        FUS_TRY(fus_guarded(check_interpreter_fit, &plan->graph, error));
    else
        FUS_TRY(fus_guarded(prepare, plan->executable, error));
    return FUS_OK;
}

static fus_status build(void *job, fus_error *error)
{
    fus_plan *plan = job;
    return plan->cuda ? fus_cuda_build_kernels(plan->cuda, &plan->is_unsaved, error)
                      : build_for_cpu(plan, error);
}

fus_status fus_plan_build(fus_plan *plan, fus_error *error)
{
    if (plan->is_built)
        return FUS_OK;
    fus_acquire(&plan->building);
    fus_status status = plan->is_built ? FUS_OK : fus_guarded_deep(build, plan, error);
    plan->is_built = status == FUS_OK;
    fus_release(&plan->building);
    return status;
}

fus_status fus_workspace_reserve(fus_workspace *workspace, size_t size, fus_error *error)
{
    if (workspace->bytes && size <= workspace->size)
        return FUS_OK;
    fus_workspace_release(workspace);
    FUS_TRY(fus_buffer_new(size, &workspace->bytes, error));
    workspace->size = size;
    return FUS_OK;
}

fus_status fus_plan_run(const fus_plan *plan, const void *const *inputs, void *const *outputs,
                        fus_workspace *workspace, fus_error *error)
{
    if (plan->cuda)
        return fus_cuda_run(plan->cuda, inputs, outputs, &workspace->queue, error);
    if (plan->is_interpreted) {
        uint64_t op_count = 0;
        fus_status status = fus_interpret(&plan->graph, inputs, outputs, &op_count, error);
        fus_stat_add(FUS_STAT_INTERPRETED_OPS, op_count);
        return status;
    }
    FUS_TRY(fus_workspace_reserve(workspace, fus_cpu_workspace_bytes(plan->executable), error));
    fus_stat_add(FUS_STAT_KERNELS_RUN, fus_cpu_kernel_count(plan->executable));
    return fus_cpu_run(plan->executable, inputs, outputs, workspace->bytes, error);
}

void fus_plan_free(fus_plan *plan)
{
    if (!plan)
        return;
    fus_cuda_executable_free(plan->cuda);
    fus_return_leases(&plan->leases);
    fus_arena_release(&plan->arena);
    free(plan);
}

void fus_workspace_release(fus_workspace *workspace)
{
    fus_buffer_free(workspace->bytes);
    fus_cuda_queue_release(&workspace->queue);
    *workspace = (fus_workspace){0};
}
