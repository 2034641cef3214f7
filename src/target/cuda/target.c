/* CUDA's row of the table of targets. */
#include "target/cuda/target.h"

#include "base/disk_cache.h"
#include "reference/reference.h"

#include <stdlib.h>

static void set_up(fus_graph *graph, const fus_options *options)
{
    (void)options;
    graph->keeps_convolutions = graph->updates_in_place = true;
}

static fus_status compile(fus_plan *plan, fus_error *error)
{
    FUS_TRY(fus_fold_constants(&plan->graph, error));
    return fus_cuda_executable_new(&plan->graph, plan->options,
                                   (fus_cuda_executable **)&plan->executable, error);
}

static fus_status build(fus_plan *plan, fus_error *error)
{
    bool is_unsaved = false;
    FUS_TRY(fus_cuda_build_kernels(plan->executable, &is_unsaved, error));
    plan->warning = is_unsaved ? fus_unsaved_warning(&plan->arena, plan->options->cache_dir) : NULL;
    return FUS_OK;
}

static void free_queue(void *queue)
{
    fus_cuda_queue_release(queue);
    free(queue);
}

static fus_status open_queue(fus_workspace *workspace, fus_error *error)
{
    fus_cuda_queue *queue = workspace->queue ? workspace->queue : calloc(1, sizeof *queue);
    if (!queue)
        return fus_fail(error, FUS_NO_MEMORY, "out of memory");
    queue->stream = workspace->stream;
    queue->leaves_work = workspace->leaves_work;
    workspace->queue = queue;
    workspace->free_queue = free_queue;
    return FUS_OK;
}

static fus_status run(const fus_plan *plan, const void *const *inputs, void *const *outputs,
                      fus_workspace *workspace, fus_error *error)
{
    FUS_TRY(open_queue(workspace, error));
    return fus_cuda_run(plan->executable, plan->sizes, inputs, outputs, workspace->queue, error);
}

static fus_status synchronize(fus_workspace *workspace, fus_error *error)
{
    FUS_TRY(open_queue(workspace, error));
    return fus_cuda_wait(workspace->queue, error);
}

static void free_executable(fus_plan *plan)
{
    fus_cuda_executable_free(plan->executable);
}

const fus_target fus_cuda = {
    .name = "cuda",
    .takes_open_sizes = true,
    .set_up = set_up,
    .compile = compile,
    .build = build,
    .run = run,
    .free = free_executable,
    .is_on_device = fus_is_on_device,
    .synchronize = synchronize,
    .report = fus_cuda_report,
    .export = fus_cuda_export,
};
