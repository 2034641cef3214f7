#include "tools/export.h"

#include "reference/reference.h"
#include "runtime/context.h"
#include "runtime/validate.h"
#include "tools/check.h"
#include "tools/cover.h"
#include "tools/npy.h"
#include "tools/sample_shapes.h"

#include <string.h>

static void add_sample(fus_folder *folder, const char *stem, uint32_t index,
                       const fus_descriptor *descriptor, const void *data)
{
    fus_tensor tensor = {.dtype = descriptor->dtype, .rank = descriptor->shape.rank};
    memcpy(tensor.shape, descriptor->shape.dims, sizeof tensor.shape);
    size_t head = 0, size = (size_t)descriptor->high;
    const char *header = fus_npy_header(folder->arena, &tensor, &head);
    char *bytes = memcpy(fus_alloc(folder->arena, head + size, 1), header, head);
    if (size)
        memcpy(bytes + head, data, size);
    fus_folder_bytes(folder, fus_format(folder->arena, "samples/%s%u.npy", stem, index), bytes,
                     head + size);
}

/* The inputs, and what the reference makes of them. */
static fus_status add_samples(const fus_plan *plan, const fus_tensor *inputs, fus_folder *folder,
                              fus_error *error)
{
    if (fus_check_work(&plan->graph, folder->arena, NULL) != FUS_OK) {
        fus_folder_text(folder, "samples/none.txt",
                        "The model is too large for the reference interpreter at these sizes.\n");
        return FUS_OK;
    }
    const void **addresses = FUS_NEW(folder->arena, const void *, plan->program->inputs.count);
    for (uint32_t i = 0; i < plan->program->inputs.count; i++) {
        addresses[i] = inputs[i].data;
        if (inputs[i].dtype != FUS_NO_DTYPE)
            add_sample(folder, "input", i, &plan->inputs[i], inputs[i].data);
    }
    void **outputs = fus_new_outputs(&plan->graph, folder->arena);
    FUS_TRY(fus_interpret(&plan->graph, addresses, outputs, error));
    for (uint32_t o = 0; o < plan->graph.outputs.count; o++)
        add_sample(folder, "expected", o, &plan->outputs[o], outputs[o]);
    return FUS_OK;
}

typedef struct {
    fus_context *context;
    const fus_export_request *request;
    fus_folder *folder;
    fus_cover cover;
    fus_plan *exact; /* Of the inputs, if the target needs it. */
    bool is_around;
} exporting;

static fus_status check_request(const exporting *e, fus_error *error)
{
    const fus_model *model = e->context->model;
    const fus_target *target = model->options.target;
    const fus_export_request *request = e->request;
    FUS_TRY(fus_validate_inputs(model, request->inputs, error));
    if (request->prefix && !target->exports_prefix)
        return fus_fail(error, FUS_INVALID, "the target '%s' takes no prefix", target->name);
    if (fus_has_ranges(request->sizes) && !target->exports_ranges)
        return fus_fail(error, FUS_INVALID, "the target '%s' takes no ranges", target->name);
    for (uint32_t i = 0; i < model->program->inputs.count; i++)
        if (request->inputs[i].dtype != FUS_NO_DTYPE &&
            !fus_describe_input(target, &request->inputs[i]).is_dense)
            return fus_fail(error, FUS_INVALID,
                            "input '%s': found strides; an export takes dense tensors",
                            model->program->inputs.items[i].name);
    /* No input is left to make up, so this only checks the names and the ranges. */
    return fus_sample_shapes(e->folder->arena, model, request->sizes, request->inputs, NULL, error);
}

/* An export is good only for the values that decided its shapes. */
static fus_status require_deciding_inputs(const fus_export_request *request, const fus_plan *plan,
                                          fus_error *error)
{
    for (uint32_t i = 0; i < plan->graph.pinned_inputs.count; i++) {
        const uint32_t input = plan->graph.pinned_inputs.items[i];
        if (plan->program->has_seed && input + 1 == plan->program->inputs.count)
            return fus_fail(
                error, FUS_UNSUPPORTED,
                "random numbers decide a shape or a branch, and an export has only one");
        if (request->is_made_up && request->is_made_up[input])
            return fus_fail(error, FUS_UNSUPPORTED,
                            "the values of input '%s' decide a shape or a branch, and an export "
                            "has only one; fix them with --input",
                            plan->program->inputs.items[input].name);
    }
    return FUS_OK;
}

static fus_status cover_once(exporting *e, fus_error *error)
{
    const fus_model *model = e->context->model;
    const fus_export_request *request = e->request;
    return e->is_around ? fus_cover_around(model, e->exact, request->inputs, request->sizes,
                                           &e->cover, error)
                        : fus_cover_sizes(model, request->inputs, request->sizes, &e->cover, error);
}

/* An export takes the seed as an input, unless it turns out to draw nothing. */
static fus_status cover_sizes(exporting *e, fus_error *error)
{
    const fus_model *model = e->context->model;
    FUS_TRY(cover_once(e, error));
    bool is_seed_idle = model->program->has_seed;
    for (uint32_t f = 0; f < e->cover.plans.count; f++)
        is_seed_idle &= e->cover.plans.items[f]->plan->graph.draws == 0;
    if (!is_seed_idle)
        return FUS_OK;
    e->context->seeded[fus_model_input_count(model)].dtype = FUS_NO_DTYPE;
    return cover_once(e, error);
}

/* An input whose values decide a shape keeps its own. The model need not take those given. */
static fus_status check_open_inputs(const exporting *e, fus_error *error)
{
    const fus_export_request *request = e->request;
    fus_plan *plan;
    if (!fus_has_ranges(request->sizes) ||
        fus_context_plan(e->context, request->inputs, &plan, &(fus_error){0}) != FUS_OK)
        return FUS_OK;
    FUS_TRY(require_deciding_inputs(request, plan, error));
    for (uint32_t i = 0; i < plan->graph.pinned_inputs.count; i++) {
        const fus_port *port = &plan->program->inputs.items[plan->graph.pinned_inputs.items[i]];
        for (int a = 0; a < port->rank; a++) {
            const fus_named_size *size =
                fus_size_of_axis(e->folder->arena, request->sizes, port, a);
            if (size && size->range.lowest < size->range.highest)
                return fus_fail(error, FUS_UNSUPPORTED,
                                "the values of input '%s' decide a shape or a branch, so its "
                                "dimension '%s' cannot be open",
                                port->name, size->range.name);
        }
    }
    return FUS_OK;
}

static fus_status export(void *job, fus_error *error)
{
    exporting *e = job;
    const fus_model *model = e->context->model;
    const fus_target *target = model->options.target;
    const fus_export_request *request = e->request;
    FUS_TRY(check_request(e, error));
    FUS_TRY(check_open_inputs(e, error));
    if (target->exports_samples || target->has_wide_families)
        FUS_TRY(fus_context_plan(e->context, request->inputs, &e->exact, error));
    e->is_around = target->has_wide_families && !fus_has_ranges(request->sizes);
    const fus_status status = cover_sizes(e, error);
    if (status != FUS_OK) {
        fus_note_disagreement(model, request->inputs, error);
        return status;
    }
    for (uint32_t f = 0; f < e->cover.plans.count; f++) {
        fus_plan *plan = e->cover.plans.items[f]->plan;
        FUS_TRY(require_deciding_inputs(request, plan, error));
        if (target->exports_built)
            FUS_TRY(fus_plan_build(plan, error));
    }
    FUS_TRY(target->export(&e->cover.coverage, request->prefix ? request->prefix : "model",
                           e->folder, error));
    if (target->exports_samples)
        FUS_TRY(add_samples(e->exact, request->inputs, e->folder, error));
    for (uint32_t i = 0; i < model->program->files.count; i++)
        FUS_PUSH(e->folder->arena, e->folder->read, model->program->files.items[i]);
    return fus_write_folder(e->folder, request->path, error);
}

fus_status fus_export_model(fus_context *context, const fus_export_request *request,
                            fus_folder *folder, fus_error *error)
{
    FUS_TRY(fus_check_context(context, request->inputs, error));
    fus_export_request seeded = *request;
    seeded.inputs = fus_with_seed(context, request->inputs);
    exporting e = {context, &seeded, folder, .cover.arena = folder->arena};
    const fus_status status = fus_guarded(export, &e, error);
    fus_release_cover(&e.cover);
    return status;
}
