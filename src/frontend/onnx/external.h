/* Weights in files beside the model. */
#pragma once

#include "base/stamp.h"
#include "onnx/schema.pb-c.h"

/* Where a tensor's elements are. */
typedef struct {
    const char *name; /* As the model gives it. */
    fus_stamp file;   /* With links resolved. */
    int64_t offset;
    size_t size;
} fus_extent;

/* Checks that the tensor names `size` bytes of a regular file in the model's folder. */
fus_status fus_find_external(fus_arena *arena, const Fus__Onnx__Tensor *tensor,
                             const char *model_path, size_t size, fus_extent *extent,
                             fus_error *error);
