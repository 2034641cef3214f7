#include "runtime/model.h"

#include "program/unused.h"

#include <stdlib.h>

static fus_status configure(fus_model *model, fus_program *program, const fus_options *options,
                            fus_error *error)
{
    if (options)
        model->options = *options;
    FUS_TRY(fus_resolve_options(&model->options, error));
    if (model->options.target->prepare)
        FUS_TRY(model->options.target->prepare(program, &model->options, error));
    return fus_store_new(&model->store, error);
}

fus_status fus_model_adopt(fus_program *program, const fus_options *options, fus_model **model,
                           fus_error *error)
{
    fus_model *made = calloc(1, sizeof *made);
    fus_status status = made ? configure(made, program, options, error)
                             : fus_fail(error, FUS_NO_MEMORY, "out of memory");
    if (status != FUS_OK) {
        fus_program_free(program);
        free(made);
        return status;
    }
    made->program = program;
    *model = made;
    return FUS_OK;
}

typedef struct {
    const fus_program *whole;
    const size_t *outputs;
    size_t count;
    fus_program *part;
} selecting;

static fus_status copy_used_part(void *job, fus_error *error)
{
    (void)error;
    const selecting *s = job;
    fus_program *part = s->part;
    *part = *s->whole;
    part->arena = (fus_arena){0};
    part->outputs.count = part->outputs.capacity = 0;
    part->output_values.count = part->output_values.capacity = 0;
    for (size_t i = 0; i < s->count; i++) {
        FUS_PUSH(&part->arena, part->outputs, s->whole->outputs.items[s->outputs[i]]);
        FUS_PUSH(&part->arena, part->output_values, s->whole->output_values.items[s->outputs[i]]);
    }
    part->nodes.items =
        fus_copy(&part->arena, part->nodes.items, part->nodes.count, sizeof(fus_call));
    fus_drop_unused_nodes(part);
    return FUS_OK;
}

fus_status fus_select_outputs(fus_model *model, const size_t *outputs, size_t count,
                              fus_model **selection, fus_error *error)
{
    selecting job = {model->program, outputs, .count = count};
    FUS_TRY(fus_program_new(&job.part, error));
    fus_model *made = calloc(1, sizeof *made);
    const fus_status status = made ? fus_guarded(copy_used_part, &job, error)
                                   : fus_fail(error, FUS_NO_MEMORY, "out of memory");
    if (status != FUS_OK) {
        fus_program_free(job.part);
        free(made);
        return status;
    }
    *made = (fus_model){job.part, model->options, model->store, .whole = model};
    model->selections++;
    *selection = made;
    return FUS_OK;
}

void fus_release_model(fus_model *model)
{
    if (model->selections-- > 0)
        return;
    fus_model *whole = model->whole;
    fus_drop_all_plans(&model->plans);
    if (!whole)
        fus_store_free(model->store);
    fus_program_free(model->program);
    free(model);
    if (whole)
        fus_release_model(whole);
}
