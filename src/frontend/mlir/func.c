/* The func dialect, and the marks that carry hints. */
#include "frontend/mlir/convert.h"
#include "frontend/mlir/function.h"

#include <inttypes.h>
#include <string.h>

mlir_value *const *mlir_inline(mlir_converter *converter, const mlir_function *function,
                               const mlir_known *arguments, uint32_t count, uint32_t *result_count)
{
    const mlir_region *body = function->op->region;
    const mlir_attribute *signature = mlir_find_entry(&function->op->attributes, "function_type");
    mlir_types declared = signature ? signature->results : (mlir_types){0};
    *result_count = declared.count;
    mlir_value *const *results = mlir_yielded(converter, body, declared.count);
    if (!results)
        return NULL;
    for (uint32_t i = 0; i < declared.count; i++)
        if (!mlir_same_type(&results[i]->type, &declared.items[i]))
            mlir_fail_at(converter->in, body->ops.items[body->ops.count - 1]->at, FUS_INVALID,
                         "result %" PRIu32 " of @%s: found %s, expected %s", i, function->name,
                         mlir_type_text(converter->arena, &results[i]->type),
                         mlir_type_text(converter->arena, &declared.items[i]));
    mlir_bind_arguments(converter, body, arguments, count);
    mlir_convert_region(converter, body, converter->loops);
    return mlir_rejected(converter) ? NULL : results;
}

const mlir_function *mlir_callee(const mlir_module *module, const mlir_op *call)
{
    const mlir_attribute *name = mlir_find_entry(&call->attributes, "callee");
    return name && name->kind == MLIR_TEXT ? mlir_find_function(module, name->text) : NULL;
}

static bool is_named_like(const mlir_function *function, const char *prefix)
{
    return strncmp(function->name, prefix, strlen(prefix)) == 0;
}

bool mlir_is_debugging_aid(const mlir_function *function)
{
    return !function->op->region &&
           (is_named_like(function, "triton_print") || is_named_like(function, "triton_assert"));
}

/* The reader has made sure that the callee is known, and does not lead back here. */
static void convert_call(mlir_converter *converter)
{
    const mlir_function *callee = mlir_callee(converter->module, converter->frame.op);
    if (mlir_is_debugging_aid(callee)) {
        if (is_named_like(callee, "triton_assert"))
            mlir_assert(converter, mlir_find_entry(&callee->op->attributes, "msg"));
        else
            mlir_convert_nothing(converter);
        return;
    }
    const mlir_values *parameters = &callee->op->region->arguments;
    mlir_known *arguments = FUS_NEW(converter->arena, mlir_known, parameters->count);
    for (uint32_t i = 0; i < parameters->count; i++) {
        arguments[i] = mlir_known_operand(converter, i);
        mlir_expect_type(converter, parameters->items[i]->name, mlir_operand_type(converter, i),
                         &parameters->items[i]->type);
    }
    if (!mlir_enter(converter->in))
        return;
    uint32_t count;
    mlir_value *const *results =
        mlir_inline(converter, callee, arguments, parameters->count, &count);
    mlir_leave(converter->in);
    for (uint32_t i = 0; results && i < count; i++) {
        mlir_expect_type(converter, "its result", mlir_result_type(converter, i),
                         &results[i]->type);
        mlir_set_known(converter, i, converter->known[results[i]->index]);
    }
}

void mlir_convert_nothing(mlir_converter *converter)
{
    converter->frame.operands_used = mlir_operand_count(converter);
}

const mlir_definition mlir_func_ops[] = {
    {"func.call", "$callee ( %* ) : @signature", convert_call, .memory = MLIR_BY_REFERENCE},
    {"func.return", MLIR_YIELD},
    {"annotation.mark", "% : @first_type", mlir_convert_nothing, .role = MLIR_COPIED,
     .memory = MLIR_BY_REFERENCE},
    {"gpu.barrier", "", mlir_convert_nothing},
    {0},
};
