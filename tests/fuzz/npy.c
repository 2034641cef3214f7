/* Each file that is read becomes the input of a model that reverses its axes. */
#include "fuzz.h"

#include "tools/npy.h"

static fus_status read_and_plan(void *job, fus_error *error)
{
    trial *self = job;
    fus_tensor input;
    fus_dtype wanted = self->size % 2 ? FUS_F8E4M3FN : FUS_F32;
    FUS_TRY(fus_parse_npy(&self->arena, self->data, self->size, wanted, &input, error));

    fus_builder *builder;
    FUS_TRY(fus_builder_new(21, &builder, error));
    fus_builder_input(builder, &(fus_port){.name = "x", .dtype = input.dtype, .rank = FUS_UNKNOWN});
    fus_builder_node(builder, "Transpose", (const char *[]){"x", NULL},
                     (const char *[]){"y", NULL});
    fus_builder_output(builder, "y");
    FUS_TRY(fus_builder_finish(builder, NULL, &self->model, error));
    return plan_model(self, &input, error);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    watch(read_and_plan, data, size);
    return 0;
}
