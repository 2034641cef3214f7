/* What the families of ONNX Runtime's domain share. Most of its operators are several of ONNX's in
 * one node, and are lowered as those. */
#pragma once

#include "ops/shared/composite.h"
#include "ops/shared/delegate.h"

#define FUS_MICROSOFT_ROW(name, ...)                    \
    {                                                   \
        name, 1, __VA_ARGS__, .domain = "com.microsoft" \
    }

#define FUS_MAYBE_T (FUS_T | FUS_OPTIONAL)
#define FUS_MAYBE(id) (FUS_ONLY(id) | FUS_OPTIONAL)
#define FUS_MAYBE_BYTES (FUS_BYTE_INTS | FUS_OPTIONAL)
#define FUS_NARROW_FLOATS (FUS_FLOATS & ~FUS_ONLY(F64))

/* For a row's check: refuses an input of this name, or an integer attribute that is not 0. */
void fus_refuse_use_of(fus_lowering *node, const char *name);
/* Fails if only one of two optional inputs is given. */
void fus_expect_together(fus_lowering *node, uint32_t first, uint32_t second);

/* x plus the vector in an optional slot, along its last axis. */
fus_ref fus_add_bias(fus_lowering *node, fus_ref x, uint32_t slot);

/* The terms_axis of a row whose second input is that of a Gemm. */
int fus_gemm_terms_axis(const fus_call *node, int rank);
