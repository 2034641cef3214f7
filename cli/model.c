#include "command.h"

#include "base/clock.h"
#include "inputs.h"
#include "runtime/context.h"
#include "terminal.h"
#include "tools/sample_shapes.h"

#include <string.h>
#include <sys/mman.h>

static fus_status parse_range(invocation *call, const char *word, bool may_vary,
                              fus_dimension *range, fus_error *error)
{
    char *name = fus_format(&call->arena, "%s", word), *lowest = strrchr(name, '=');
    if (!lowest)
        return fus_fail(error, FUS_INVALID, "--dim: expected NAME=N, but found '%s'", word);
    *lowest++ = '\0';
    char *highest = strchr(lowest, ':');
    if (highest && !may_vary)
        return fus_fail(error, FUS_INVALID, "--dim: only export takes a range, as in '%s'", word);
    if (highest)
        *highest++ = '\0';
    range->name = name;
    FUS_TRY(parse_count(FLAG_DIM, lowest, 0, &range->lowest, error));
    return parse_count(FLAG_DIM, highest ? highest : lowest, 0, &range->highest, error);
}

static fus_status parse_sizes(invocation *call, bool may_vary, fus_error *error)
{
    fus_sizes *sizes = &call->sizes;
    const word_list *words = &call->arguments.values[FLAG_DIM];
    for (uint32_t i = 0; i < words->count; i++) {
        fus_named_size size = {.is_default = false};
        FUS_TRY(parse_range(call, words->items[i], may_vary, &size.range, error));
        FUS_PUSH(&call->arena, sizes->named, size);
    }
    const char *otherwise = flag_value(&call->arguments, FLAG_DEFAULT_DIM);
    sizes->otherwise = FUS_UNKNOWN;
    return otherwise ? parse_count(FLAG_DEFAULT_DIM, otherwise, 0, &sizes->otherwise, error)
                     : FUS_OK;
}

/* Gives each large input pages of zeros, which take no memory and last until the process ends. So a
 * model can be planned for inputs that would not fit. */
static fus_status blank_large_inputs(invocation *call, const fus_sizes *sizes, fus_error *error)
{
    enum { LARGE = 1 << 20 };
    size_t count = fus_model_input_count(call->model);
    fus_shape *shapes = FUS_NEW(&call->arena, fus_shape, count);
    FUS_TRY(fus_sample_shapes(&call->arena, call->model, sizes, call->inputs, shapes, error));
    for (size_t i = 0; i < count; i++) {
        const fus_port *port = fus_model_input(call->model, i);
        size_t bytes = (size_t)fus_elements(&shapes[i]) * fus_dtype_size(port->dtype);
        if (!fus_is_sampled(port, &call->inputs[i]) || bytes < LARGE)
            continue;
        void *zeros =
            mmap(NULL, bytes, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
        if (zeros == MAP_FAILED)
            return fus_fail(error, FUS_NO_MEMORY, "input '%s' does not fit in the address space",
                            port->name);
        call->inputs[i] = (fus_tensor){.data = zeros, .dtype = port->dtype, .rank = port->rank};
        memcpy(call->inputs[i].shape, shapes[i].dims, sizeof shapes[i].dims);
    }
    return FUS_OK;
}

/* Large inputs stand as zeros here. The first stage's plan does not depend on them, so a failure to
 * make it is final. Any other is left for the real inputs to repeat. */
static fus_status admit(invocation *call, const command *chosen, const fus_sizes *sizes,
                        fus_error *error)
{
    FUS_TRY(blank_large_inputs(call, sizes, error));
    fus_status sampling =
        fus_sample_inputs(&call->arena, call->context, sizes, call->inputs, error);
    const fus_stages *stages = NULL;
    fus_status status =
        fus_context_stages(call->context, call->inputs, true, &stages, sampling ? NULL : error);
    if (status != FUS_OK && !(stages && stages->count > 0))
        return sampling ? sampling : status;
    if (status != FUS_OK)
        return FUS_OK;
    for (int s = 0; s < stages->count; s++)
        FUS_TRY(chosen->admit(&stages->plans[s]->plan->graph, &call->arena, error));
    return FUS_OK;
}

fus_status open_model(invocation *call, const command *chosen, const char *path, fus_error *error)
{
    const bool exports = chosen == &export_command;
    fus_sizes *sizes = &call->sizes;
    FUS_TRY(parse_sizes(call, exports, error));

    show_progress("Loading the model...");
    double start = fus_seconds();
    FUS_TRY(fus_model_load(path, call->options, &call->model, error));
    FUS_TRY(fus_context_new(call->model, &call->context, error));
    call->load_seconds = fus_seconds() - start;
    const fus_stamps *files = &call->model->program->files;
    for (uint32_t i = 0; i < files->count; i++)
        FUS_PUSH(&call->arena, call->read, files->items[i]);
    call->inputs = FUS_NEW(&call->arena, fus_tensor, fus_model_input_count(call->model));
    call->is_given = FUS_NEW(&call->arena, bool, fus_model_input_count(call->model));
    call->outputs = FUS_NEW(&call->arena, fus_tensor, fus_model_output_count(call->model));

    show_progress("Preparing the inputs...");
    FUS_TRY(read_inputs(call, error));
    if (chosen->admit) {
        fus_tensor *read =
            fus_copy(&call->arena, call->inputs, fus_model_input_count(call->model), sizeof *read);
        FUS_TRY(admit(call, chosen, sizes, error));
        call->inputs = read;
    }
    const fus_target *target = call->options->target;
    if (exports && target->exports_ranges)
        fus_add_default_ranges(&call->arena, call->model, sizes, call->inputs);
    const bool writes_samples = exports && target->exports_samples;
    sizes->needs_only_shapes = !writes_samples && fus_has_ranges(sizes);
    if (!chosen->runs_model && !writes_samples && !flag_value(&call->arguments, FLAG_MEASURE))
        FUS_TRY(blank_large_inputs(call, sizes, error));
    return fus_sample_inputs(&call->arena, call->context, sizes, call->inputs, error);
}
