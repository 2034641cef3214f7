#include "tools/export.h"

#include "reference/reference.h"
#include "runtime/context.h"
#include "tools/check.h"
#include "tools/npy.h"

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
    FUS_TRY(fus_interpret(&plan->graph, addresses, outputs, &(uint64_t){0}, error));
    for (uint32_t o = 0; o < plan->graph.outputs.count; o++)
        add_sample(folder, "expected", o, &plan->outputs[o], outputs[o]);
    return FUS_OK;
}

fus_status fus_export_model(fus_context *context, const fus_tensor *inputs, const char *prefix,
                            const char *path, fus_folder *folder, fus_error *error)
{
    fus_plan *plan;
    FUS_TRY(fus_context_plan(context, inputs, &plan, error));
    const fus_program *program = plan->program;
    const fus_target *target = plan->options->target;
    if (prefix && !target->exports_prefix)
        return fus_fail(error, FUS_INVALID, "the target '%s' takes no prefix", target->name);
    for (uint32_t i = 0; i < program->inputs.count; i++)
        if (inputs[i].dtype != FUS_NO_DTYPE && !plan->inputs[i].is_dense)
            return fus_fail(error, FUS_INVALID,
                            "input '%s': found strides; an export takes dense tensors",
                            program->inputs.items[i].name);
    for (uint32_t i = 0; i < program->files.count; i++)
        FUS_PUSH(folder->arena, folder->read, program->files.items[i]);

    if (target->exports_built)
        FUS_TRY(fus_plan_build(plan, error));
    FUS_TRY(target->export(plan, inputs, prefix ? prefix : "model", folder, error));
    if (target->exports_samples)
        FUS_TRY(add_samples(plan, inputs, folder, error));
    return fus_write_folder(folder, path, error);
}
