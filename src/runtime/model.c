#include "runtime/model.h"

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
