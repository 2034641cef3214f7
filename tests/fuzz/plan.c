#include "fuzz.h"

#include "target/options.h"
#include "tools/sample.h"
#include "tools/sample_shapes.h"

#include <string.h>
#include <sys/mman.h>

enum { OPEN_EXTENT = 5, MOST_DRAWN_ELEMENTS = 4096 };

/* Planning reads few inputs, so the large ones all share one mapping of zeros. */
static fus_status blank_large_inputs(trial *self, const fus_sizes *sizes, fus_tensor *inputs,
                                     fus_error *error)
{
    static const size_t most_bytes = (size_t)1 << 42;
    static void *zeros;
    if (!zeros)
        zeros =
            mmap(NULL, most_bytes, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    size_t count = fus_model_input_count(self->model);
    fus_shape *shapes = FUS_NEW(&self->arena, fus_shape, count);
    FUS_TRY(fus_sample_shapes(&self->arena, self->model, sizes, inputs, shapes, error));
    for (size_t i = 0; i < count; i++) {
        const fus_port *port = fus_model_input(self->model, i);
        size_t elements = (size_t)fus_elements(&shapes[i]);
        if (elements <= MOST_DRAWN_ELEMENTS || elements * fus_dtype_size(port->dtype) > most_bytes)
            continue;
        inputs[i] = (fus_tensor){.data = zeros, .dtype = port->dtype, .rank = port->rank};
        memcpy(inputs[i].shape, shapes[i].dims, sizeof shapes[i].dims);
    }
    return FUS_OK;
}

fus_status plan_model(trial *self, fus_tensor *inputs, fus_error *error)
{
    const fus_sizes sizes = {.otherwise = OPEN_EXTENT, .needs_only_shapes = self->may_loop};
    FUS_TRY(fus_context_new(self->model, &self->context, error));
    FUS_TRY(blank_large_inputs(self, &sizes, inputs, error));
    FUS_TRY(fus_sample_inputs(&self->arena, self->context, &sizes, inputs, error));
    const unsigned flags = FUS_REPORT_SOURCE | (self->size % 2 ? 0 : FUS_REPORT_AS_JSON);
    return fus_explain(self->context, inputs, flags, &self->report, error);
}

static bool mentions(const trial *self, const char *word)
{
    return self->size > 0 && memmem(self->data, self->size, word, strlen(word));
}

fus_status load_and_plan(void *job, fus_error *error)
{
    trial *self = job;
    const bool is_kernel = mentions(self, "global_kernel");
    const fus_options on_a_grid = {.grid = {3, 1 + (int)(self->size % 2), 1}};
    self->may_loop = mentions(self, "scf.");
    FUS_TRY(fus_model_load_bytes(self->data, self->size, is_kernel ? &on_a_grid : NULL,
                                 &self->model, error));
    size_t count = fus_model_input_count(self->model);
    return plan_model(self, FUS_NEW(&self->arena, fus_tensor, count), error);
}
