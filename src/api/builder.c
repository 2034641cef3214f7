/* The builder: a front end whose input is a series of calls. */
#include "api/builder.h"

#include "program/infer.h"
#include "runtime/model.h"

#include <stdlib.h>
#include <string.h>

struct fus_builder {
    fus_program *program;
    int opset;
    fus_error error; /* The first mistake. */
};

/* The arguments of one call. Each step reads those that it has. */
typedef struct request {
    fus_status (*step)(const struct request *call, fus_error *error);
    const char *function, *name;
    const void *value;
    size_t count;
    const char *const *inputs, *const *outputs;

    fus_program *program;
    int opset;
} request;

static fus_status take_step(void *job, fus_error *error)
{
    request *call = job;
    if (!call->name)
        return fus_fail(error, FUS_INVALID, "%s: the name is NULL", call->function);
    if (!call->value && call->count > 0)
        return fus_fail(error, FUS_INVALID, "%s(\"%s\"): the value is NULL", call->function,
                        call->name);
    call->name = fus_format(&call->program->arena, "%s", call->name);
    fus_status status = call->step(call, error);
    if (status != FUS_OK)
        fus_locate(error, "%s(\"%s\")", call->function, call->name);
    return status;
}

static void submit(fus_builder *builder, request call)
{
    if (!builder || builder->error.status != FUS_OK)
        return;
    call.program = builder->program;
    call.opset = builder->opset;
    (void)fus_guarded(take_step, &call, &builder->error);
}

static fus_status add_input(const request *call, fus_error *error)
{
    const fus_port *given = call->value;
    fus_port port = {.name = call->name, .dtype = given->dtype, .rank = given->rank};
    FUS_TRY(fus_check_dtype_number(port.dtype, error));
    FUS_TRY(fus_check_open_shape(given, error));
    for (int axis = 0; axis < port.rank; axis++) {
        port.shape[axis] = given->shape[axis];
        if (port.shape[axis] == FUS_UNKNOWN && given->dim_names[axis])
            port.dim_names[axis] = fus_format(&call->program->arena, "%s", given->dim_names[axis]);
    }
    return fus_add_input(call->program, &port, error);
}

static void copy_strided(char *to, const fus_tensor *from, int64_t count)
{
    int64_t width = (int64_t)fus_dtype_size(from->dtype);
    for (int64_t i = 0; i < count; i++) {
        int64_t offset = 0;
        int64_t rest = i;
        for (int axis = from->rank; axis-- > 0; rest /= from->shape[axis])
            offset += rest % from->shape[axis] * from->strides[axis];
        memcpy(to + i * width, (const char *)from->data + offset * width, (size_t)width);
    }
}

static fus_status copy_literal(const request *call, const fus_literal **result, fus_error *error)
{
    fus_arena *arena = &call->program->arena;
    const fus_tensor *tensor = call->value;
    fus_literal *literal = FUS_NEW(arena, fus_literal, 1);
    FUS_TRY(fus_check_dtype_number(tensor->dtype, error));
    if (tensor->rank < 0)
        return fus_fail(error, FUS_INVALID, "found rank %d, expected 0 or more", tensor->rank);
    FUS_TRY(fus_make_shape(arena, tensor->shape, (size_t)tensor->rank, &literal->shape, error));
    int64_t count = fus_elements(&literal->shape);
    if (count > 0 && !tensor->data)
        return fus_fail(error, FUS_INVALID, "the data is NULL");

    size_t size = (size_t)count * fus_dtype_size(tensor->dtype);
    char *data = fus_alloc_weights(arena, size);
    if (tensor->strides)
        copy_strided(data, tensor, count);
    else if (count > 0)
        memcpy(data, tensor->data, size);
    literal->dtype = tensor->dtype;
    literal->data = data;
    *result = literal;
    return FUS_OK;
}

static fus_status add_constant(const request *call, fus_error *error)
{
    const fus_literal *literal;
    FUS_TRY(copy_literal(call, &literal, error));
    return fus_add_constant(call->program, call->name, literal, error);
}

static fus_value_id value_named(fus_program *program, const char *name)
{
    return fus_value_named(program, fus_format(&program->arena, "%s", name));
}

static fus_status add_node(const request *call, fus_error *error)
{
    if (!call->inputs || !call->outputs)
        return fus_fail(error, FUS_INVALID, "a list of names is NULL");
    fus_program *program = call->program;
    fus_call node = {.op = call->name, .domain = "", .opset = call->opset, .name = ""};
    const char *dot = strrchr(call->name, '.');
    if (dot) {
        node.domain = fus_format(&program->arena, "%.*s", (int)(dot - call->name), call->name);
        node.op = dot + 1;
    }
    for (const char *const *name = call->inputs; *name; name++)
        FUS_PUSH(&program->arena, node.inputs, value_named(program, *name));
    for (const char *const *name = call->outputs; *name; name++)
        FUS_PUSH(&program->arena, node.outputs, value_named(program, *name));
    fus_add_call(program, &node);
    return FUS_OK;
}

static fus_status attach(const request *call, fus_attribute attribute, fus_error *error)
{
    fus_program *program = call->program;
    if (program->nodes.count == 0)
        return fus_fail(error, FUS_INVALID, "there is no node yet to take the attribute");
    FUS_PUSH(&program->arena, program->nodes.items[program->nodes.count - 1].attributes, attribute);
    return FUS_OK;
}

static fus_status add_ints(const request *call, fus_error *error)
{
    fus_arena *arena = &call->program->arena;
    return attach(call, fus_ints_named(arena, call->name, call->value, call->count), error);
}

static fus_status add_floats(const request *call, fus_error *error)
{
    fus_arena *arena = &call->program->arena;
    return attach(call, fus_floats_named(arena, call->name, call->value, call->count), error);
}

static fus_status add_string(const request *call, fus_error *error)
{
    const char *text = fus_format(&call->program->arena, "%s", (const char *)call->value);
    return attach(call, (fus_attribute){call->name, FUS_HOLDS_TEXT, .text = text}, error);
}

static fus_status add_tensor(const request *call, fus_error *error)
{
    fus_attribute attribute = {.name = call->name, .kind = FUS_HOLDS_LITERAL};
    FUS_TRY(copy_literal(call, &attribute.literal, error));
    return attach(call, attribute, error);
}

static fus_status add_body(const request *call, fus_error *error)
{
    fus_program *program = call->program;
    FUS_TRY(attach(call, (fus_attribute){call->name, .kind = FUS_HOLDS_OTHER}, error));
    const size_t count = *(const size_t *)call->value, before = program->nodes.count - 1;
    fus_call *owner = &program->nodes.items[before];
    const uint32_t results = owner->outputs.count + (strcmp(owner->op, "Loop") == 0);
    if (count < results || count > before || before - count < owner->inputs.count)
        return fus_fail(error, FUS_INVALID, "found %zu nodes, which cannot be the body", count);

    owner->body.number = fus_new_value(program, call->name).index;
    fus_call *first = owner - count;
    for (fus_call *node = first; node < owner; node++)
        node->block = node->block ? node->block : owner->body.number;
    for (const fus_call *node = first - owner->inputs.count; node < first; node++)
        FUS_PUSH(&program->arena, owner->body.arguments, node->outputs.items[0]);
    for (const fus_call *node = owner - results; node < owner; node++)
        FUS_PUSH(&program->arena, owner->body.results, node->outputs.items[0]);
    return FUS_OK;
}

static fus_status add_output(const request *call, fus_error *error)
{
    fus_port port = {.name = call->name, .rank = FUS_UNKNOWN};
    return fus_add_output(call->program, &port, error);
}

fus_status fus_builder_new(int opset, fus_builder **builder, fus_error *error)
{
    if (opset < 1)
        return fus_fail(error, FUS_INVALID, "found opset %d, expected 1 or later", opset);
    fus_builder *made = calloc(1, sizeof *made);
    if (!made || fus_program_new(&made->program, error) != FUS_OK) {
        free(made);
        return fus_fail(error, FUS_NO_MEMORY, "out of memory");
    }
    made->opset = opset;
    *builder = made;
    return FUS_OK;
}

void fus_builder_input(fus_builder *builder, const fus_port *port)
{
    submit(builder, (request){add_input, __func__, port ? port->name : NULL, port, .count = 1});
}

void fus_builder_constant(fus_builder *builder, const char *name, const fus_tensor *value)
{
    submit(builder, (request){add_constant, __func__, name, value, .count = 1});
}

void fus_builder_node(fus_builder *builder, const char *op, const char *const *inputs,
                      const char *const *outputs)
{
    submit(builder, (request){add_node, __func__, op, .inputs = inputs, .outputs = outputs});
}

void fus_builder_ints(fus_builder *builder, const char *name, const int64_t *values, size_t count)
{
    submit(builder, (request){add_ints, __func__, name, values, .count = count});
}

void fus_builder_floats(fus_builder *builder, const char *name, const float *values, size_t count)
{
    submit(builder, (request){add_floats, __func__, name, values, .count = count});
}

void fus_builder_string(fus_builder *builder, const char *name, const char *value)
{
    submit(builder, (request){add_string, __func__, name, value, .count = 1});
}

void fus_builder_tensor(fus_builder *builder, const char *name, const fus_tensor *value)
{
    submit(builder, (request){add_tensor, __func__, name, value, .count = 1});
}

void fus_builder_body(fus_builder *builder, size_t count)
{
    submit(builder, (request){add_body, __func__, "body", &count, .count = 1});
}

void fus_builder_output(fus_builder *builder, const char *name)
{
    submit(builder, (request){add_output, __func__, .name = name});
}

/* Frees the builder, whose program `step` has been applied to unless there was a mistake. */
static fus_status conclude(fus_builder *builder, fus_status (*step)(void *, fus_error *), void *job,
                           fus_error *error)
{
    fus_status status = builder->error.status;
    if (status == FUS_OK)
        status = fus_guarded(step, job, error);
    else if (error)
        *error = builder->error;
    free(builder);
    return status;
}

static fus_status finish_program(void *program, fus_error *error)
{
    return fus_program_finish(program, error);
}

fus_status fus_builder_finish(fus_builder *builder, const fus_options *options, fus_model **model,
                              fus_error *error)
{
    if (!builder)
        return fus_fail(error, FUS_INVALID, "the builder is NULL");
    fus_program *program = builder->program;
    fus_status status = conclude(builder, finish_program, program, error);
    if (status == FUS_OK)
        return fus_model_adopt(program, options, model, error);
    fus_program_free(program);
    return status;
}

typedef struct {
    bool is_of_shapes;
    const void *inputs;
    void *outputs;
    fus_program *program;
} inference;

static fus_status infer_node(void *job, fus_error *error)
{
    const inference *call = job;
    if (!call->inputs || !call->outputs)
        return fus_fail(error, FUS_INVALID, "the array of inputs or of outputs is NULL");
    if (call->is_of_shapes)
        return fus_infer_node_shapes(call->program, call->inputs, call->outputs, error);
    return fus_infer_node_dtypes(call->program, call->inputs, call->outputs, error);
}

static fus_status infer(fus_builder *builder, inference call, fus_error *error)
{
    if (!builder)
        return fus_fail(error, FUS_INVALID, "the builder is NULL");
    call.program = builder->program;
    fus_status status = conclude(builder, infer_node, &call, error);
    fus_program_free(call.program);
    return status;
}

fus_status fus_infer_dtypes(fus_builder *builder, const fus_dtype *inputs, fus_dtype *outputs,
                            fus_error *error)
{
    return infer(builder, (inference){.inputs = inputs, .outputs = outputs}, error);
}

fus_status fus_infer_shapes(fus_builder *builder, const fus_port *inputs, fus_port *outputs,
                            fus_error *error)
{
    return infer(builder, (inference){.is_of_shapes = true, inputs, outputs}, error);
}
