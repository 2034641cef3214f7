#include "frontend/mlir/dialect.h"

#include "base/integer.h"
#include "program/operator.h"

#include <string.h>

/* Each ends with a definition that has no name. */
extern const mlir_definition mlir_func_ops[], mlir_arith_ops[], mlir_tensor_ops[],
    mlir_linalg_ops[], mlir_contraction_ops[], mlir_hfusion_ops[], mlir_control_ops[],
    mlir_memref_ops[], mlir_affine_ops[], mlir_tm_tensor_ops[];

const mlir_definition *mlir_find_definition(const char *name)
{
    static const mlir_definition *const tables[] = {
        mlir_tensor_ops, mlir_linalg_ops,      mlir_arith_ops,   mlir_hfusion_ops,
        mlir_func_ops,   mlir_contraction_ops, mlir_control_ops, mlir_memref_ops,
        mlir_affine_ops, mlir_tm_tensor_ops};
    for (int i = 0; i < FUS_COUNT(tables); i++)
        for (const mlir_definition *definition = tables[i]; definition->name; definition++)
            if (strcmp(definition->name, name) == 0)
                return definition;
    return NULL;
}

bool mlir_may_exist(const char *name)
{
    /* The dialects that are known in full, and those of their operators that are out of scope. */
    static const struct {
        const char *prefix, *refused;
    } dialects[] = {
        {"arith.", "scaling_extf scaling_truncf"},
        {"math.", "clampf sincos"},
        {"func.", "call_indirect constant"},
        {"tensor.", ""},
        {"hfusion.", "gather_load indirect_load indirect_store stride_load stride_store gatherT "
                     "embedding_gather scatterT index_put group_matmul symbolic_dim"},
        {"linalg.", "fill_rng_2d winograd_filter_transform winograd_input_transform contract "
                    "winograd_output_transform elementwise pack unpack conv_2d_nchw_fchw_q "
                    "conv_2d_nhwgc_gfhwc conv_2d_nhwgc_gfhwc_q"},
    };
    for (int i = 0; i < FUS_COUNT(dialects); i++) {
        size_t length = strlen(dialects[i].prefix);
        if (strncmp(name, dialects[i].prefix, length) == 0)
            return fus_word_position(dialects[i].refused, name + length) >= 0;
    }
    return strchr(name, '.');
}
