#include "program/infer.h"

#include "program/lowering.h"
#include "program/signature.h"

#include <inttypes.h>
#include <string.h>

static fus_status bind_only_node(fus_program *program, fus_error *error)
{
    if (program->nodes.count != 1)
        return fus_fail(error, FUS_INVALID, "found %" PRIu32 " nodes, expected 1",
                        program->nodes.count);
    fus_bind_operator(program, program->nodes.items);
    return fus_report_lacks(program, error);
}

static fus_status infer_dtypes(fus_program *program, const fus_call *node, const fus_dtype *inputs,
                               fus_dtype *outputs, fus_error *error)
{
    FUS_TRY(fus_check_slots(program, node, error));
    fus_call apart = *node; /* Each slot gets a value of its own, even if two share a name. */
    apart.inputs.items = FUS_NEW(&program->arena, fus_value_id, node->inputs.count);
    for (uint32_t i = 0; i < node->inputs.count; i++) {
        if (!node->inputs.items[i].index)
            continue;
        const fus_value value = {fus_slot_at(node->row->inputs, i)->name, .dtype = inputs[i]};
        FUS_TRY(fus_check_dtype_number(value.dtype, error));
        apart.inputs.items[i].index = program->values.count;
        FUS_PUSH(&program->arena, program->values, value);
    }
    FUS_TRY(fus_check_signature(program, &apart, error));
    FUS_TRY(fus_report_lacks(program, error));
    for (uint32_t i = 0; i < node->outputs.count; i++)
        if (node->outputs.items[i].index)
            outputs[i] = program->values.items[node->outputs.items[i].index].dtype;
    return FUS_OK;
}

static fus_status infer_shapes(fus_program *program, const fus_call *node, const fus_port *inputs,
                               fus_port *outputs, fus_error *error)
{
    if (!node->row->infer_shape)
        return fus_fail(error, FUS_UNSUPPORTED, "the operator has no shape inference");
    FUS_TRY(fus_check_slots(program, node, error));
    fus_shape *shapes = FUS_NEW(&program->arena, fus_shape, node->inputs.count);
    for (uint32_t i = 0; i < node->inputs.count; i++) {
        if (!node->inputs.items[i].index)
            continue;
        if (fus_check_open_shape(&inputs[i], error) != FUS_OK) {
            fus_locate(error, "input %s", fus_slot_at(node->row->inputs, i)->name);
            return FUS_INVALID;
        }
        shapes[i].rank = inputs[i].rank;
        memcpy(shapes[i].dims, inputs[i].shape, sizeof shapes[i].dims);
    }

    fus_inspection inspection;
    fus_shape result = node->row->infer_shape(fus_inspect(&inspection, program, node), shapes);
    FUS_TRY(fus_verdict(&inspection, error));
    for (uint32_t i = 0; i < node->outputs.count; i++) {
        if (node->outputs.items[i].index) {
            outputs[i].rank = result.rank;
            memcpy(outputs[i].shape, result.dims, sizeof result.dims);
        }
    }
    return FUS_OK;
}

static fus_status located(fus_status status, const fus_program *program, fus_error *error)
{
    if (status != FUS_OK)
        fus_locate_call(error, program->nodes.items);
    return status;
}

fus_status fus_infer_node_dtypes(fus_program *program, const fus_dtype *inputs, fus_dtype *outputs,
                                 fus_error *error)
{
    FUS_TRY(bind_only_node(program, error));
    return located(infer_dtypes(program, program->nodes.items, inputs, outputs, error), program,
                   error);
}

fus_status fus_infer_node_shapes(fus_program *program, const fus_port *inputs, fus_port *outputs,
                                 fus_error *error)
{
    FUS_TRY(bind_only_node(program, error));
    return located(infer_shapes(program, program->nodes.items, inputs, outputs, error), program,
                   error);
}
