#include "program/signature.h"

#include "program/lowering.h"

#include <inttypes.h>
#include <string.h>

void fus_bind_operator(fus_program *program, fus_call *node)
{
    const char *dot = *node->domain ? "." : "";
    const fus_operator *row = fus_find_operator(node->domain, node->op, node->opset);
    if (!row || (strcmp(node->domain, FUS_MLIR_DOMAIN) == 0 && !node->source_op)) {
        fus_lacks(program, "operator %s%s%s", node->domain, dot, node->op);
        return;
    }
    if (node->opset < row->since) {
        fus_lacks(program, "operator %s%s%s at opset %" PRId64 " (it needs %d or later)",
                  node->domain, dot, node->op, node->opset, row->since);
        return;
    }
    if (!*node->domain && node->opset > FUS_NEWEST_OPSET)
        fus_lacks(program, "opset %" PRId64 " (the newest is %d)", node->opset, FUS_NEWEST_OPSET);

    node->row = row;
    for (uint32_t i = 0; i < node->attributes.count; i++) {
        const char *name = node->attributes.items[i].name;
        if (fus_word_position(row->required, name) < 0 &&
            fus_word_position(row->attributes, name) < 0) {
            fus_lacks(program, "attribute \"%s\" of %s", name, node->op);
            node->row = NULL;
        }
    }
}

static fus_status check_attributes(fus_arena *arena, const fus_call *node, fus_error *error)
{
    for (uint32_t i = 0; i < node->attributes.count; i++) {
        const fus_attribute *attribute = &node->attributes.items[i];
        if (fus_find_attribute(node, attribute->name) != attribute)
            return fus_fail(error, FUS_INVALID, "attribute \"%s\" is given twice", attribute->name);
    }
    if (!node->row->required)
        return FUS_OK;
    char *rest = fus_format(arena, "%s", node->row->required);
    while (rest) {
        const char *name = strsep(&rest, " ");
        if (!fus_find_attribute(node, name))
            return fus_fail(error, FUS_INVALID, "attribute \"%s\" is missing", name);
    }
    return FUS_OK;
}

static fus_status check_slots(const char *side, const fus_slot_rule *slots,
                              const fus_value_id *values, uint32_t count, fus_error *error)
{
    for (uint32_t i = 0; i < count || fus_slot_at(slots, i); i++) {
        const fus_slot_rule *slot = fus_slot_at(slots, i);
        if (!slot)
            return fus_fail(error, FUS_INVALID, "found %" PRIu32 " %ss, expected at most %" PRIu32,
                            count, side, i);
        if (i >= count && slot - slots < i)
            break; /* Past the end of a variadic slot. */
        if (!(slot->form & FUS_OPTIONAL) && (i >= count || !values[i].index))
            return fus_fail(error, FUS_INVALID, "%s %" PRIu32 " (%s) is missing", side, i,
                            slot->name);
    }
    return FUS_OK;
}

/* T and U, each as the first operand of that form that has a dtype. */
typedef struct {
    fus_value t, u;
} dtype_variables;

/* NULL for a slot that lists its own dtypes. */
static fus_value *variable_of(dtype_variables *variables, const fus_slot_rule *slot)
{
    return slot->form & FUS_T ? &variables->t : slot->form & FUS_U ? &variables->u : NULL;
}

/* A lowering must know of a dtype that the graph holds as another. */
static void note_if_unheld(fus_program *program, const fus_call *node, fus_dtype dtype,
                           fus_dtypes known)
{
    if (fus_held_dtype(dtype) != dtype && !(known >> dtype & 1))
        fus_lacks(program, "dtype %s in %s", fus_dtype_name(dtype), node->op);
}

static fus_status check_dtypes(fus_program *program, const fus_call *node,
                               dtype_variables *variables, fus_error *error)
{
    for (uint32_t i = 0; i < node->inputs.count; i++) {
        const fus_value *value = &program->values.items[node->inputs.items[i].index];
        const fus_slot_rule *slot = fus_slot_at(node->row->inputs, i);
        if (value->dtype == FUS_NO_DTYPE)
            continue;
        fus_value *first = variable_of(variables, slot);
        fus_dtypes allowed = first ? node->row->dtypes : slot->form & ~FUS_MARKS;
        if (!*node->domain) /* ONNX may well allow it. */
            note_if_unheld(program, node, value->dtype, allowed);
        if (!(allowed >> value->dtype & 1))
            return fus_fail(error, FUS_INVALID, "input %s (\"%s\"): found %s, expected %s",
                            slot->name, value->name, fus_dtype_name(value->dtype),
                            fus_dtypes_text(&program->arena, allowed));
        if (first && first->dtype == FUS_NO_DTYPE)
            *first = *value;
        if (first && value->dtype != first->dtype)
            return fus_fail(error, FUS_INVALID,
                            "input %s (\"%s\"): found %s, expected %s to match \"%s\"", slot->name,
                            value->name, fus_dtype_name(value->dtype), fus_dtype_name(first->dtype),
                            first->name);
    }
    if (variables->u.dtype == FUS_NO_DTYPE)
        variables->u = variables->t;
    return FUS_OK;
}

static fus_status infer_dtypes(fus_program *program, const fus_call *node,
                               dtype_variables *variables, fus_error *error)
{
    for (uint32_t i = 0; i < node->outputs.count; i++) {
        uint32_t index = node->outputs.items[i].index;
        if (!index)
            continue;
        const fus_slot_rule *slot = fus_slot_at(fus_output_slots(node->row), i);
        const fus_value *variable = variable_of(variables, slot);
        int64_t number = variable ? (int64_t)variable->dtype : __builtin_ctzll(slot->form);
        const fus_block *body = &node->body;
        if (body->results.count >= node->outputs.count) {
            const uint32_t result = body->results.count - node->outputs.count + i;
            number = program->values.items[body->results.items[result].index].dtype;
        }
        if (node->row->infer_dtype)
            number = node->row->infer_dtype(node, i, number);
        if (number <= 0)
            return fus_fail(error, FUS_INVALID, "its attributes give output %s no dtype",
                            slot->name);
        program->values.items[index].dtype = fus_dtype_numbered(program, number);
        note_if_unheld(program, node, program->values.items[index].dtype,
                       node->row->dtypes | slot->form);
    }
    return FUS_OK;
}

fus_status fus_check_slots(fus_program *program, const fus_call *node, fus_error *error)
{
    const fus_operator *row = node->row;
    FUS_TRY(check_attributes(&program->arena, node, error));
    FUS_TRY(check_slots("input", row->inputs, node->inputs.items, node->inputs.count, error));
    FUS_TRY(check_slots("output", fus_output_slots(row), node->outputs.items, node->outputs.count,
                        error));
    return node->outputs.count > 0 ? FUS_OK : fus_fail(error, FUS_INVALID, "it has no outputs");
}

fus_status fus_check_signature(fus_program *program, const fus_call *node, fus_error *error)
{
    FUS_TRY(fus_check_slots(program, node, error));
    dtype_variables variables = {0};
    FUS_TRY(check_dtypes(program, node, &variables, error));
    if (node->row->check && program->lacks.count == 0) {
        fus_inspection inspection;
        node->row->check(fus_inspect(&inspection, program, node));
        FUS_TRY(fus_verdict(&inspection, error));
    }
    return infer_dtypes(program, node, &variables, error);
}
