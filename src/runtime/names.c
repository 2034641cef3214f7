#include "runtime/names.h"

#include <string.h>

static void append_names(const fus_model *model, fus_error *error)
{
    size_t count = fus_model_input_count(model);
    fus_error so_far = *error;
    fus_describe(error, FUS_INVALID, "%s; the model takes%s", so_far.message,
                 count ? "" : " no inputs");
    for (size_t i = 0; i < count && strlen(error->message) + 1 < sizeof error->message; i++) {
        so_far = *error;
        fus_describe(error, FUS_INVALID, "%s%s '%s'", so_far.message, i ? "," : "",
                     fus_model_input(model, i)->name);
    }
}

static fus_status reject(const fus_model *model, const char *problem, const char *name,
                         fus_error *error)
{
    fus_describe(error, FUS_INVALID, "%s input '%s'", problem, name);
    if (error)
        append_names(model, error);
    return FUS_INVALID;
}

fus_status fus_find_input(const fus_model *model, const char *name, size_t *index, fus_error *error)
{
    for (size_t i = 0; i < fus_model_input_count(model); i++) {
        if (strcmp(fus_model_input(model, i)->name, name) == 0) {
            *index = i;
            return FUS_OK;
        }
    }
    return reject(model, "unknown", name, error);
}

fus_status fus_require_inputs(const fus_model *model, const fus_tensor *inputs, fus_error *error)
{
    for (size_t i = 0; i < fus_model_input_count(model); i++)
        if (inputs[i].dtype == FUS_NO_DTYPE && !fus_model_input(model, i)->is_optional)
            return reject(model, "missing", fus_model_input(model, i)->name, error);
    return FUS_OK;
}
