/* What flows through a branch or around a loop: values, the parts of views, and the contents of the
 * buffers that are written on the way. Branches and loops are ONNX's If and Loop. */
#pragma once

#include "frontend/mlir/memory.h"

typedef FUS_LIST(fus_value_id) mlir_ids;
typedef FUS_LIST(mlir_known) mlir_knowns;

/* One side of a branch. */
typedef struct {
    mlir_scope scope;
    mlir_knowns values;
    const mlir_buffer *buffers; /* As it leaves them. */
} mlir_branch;

/* A copy of the buffers as they are now. */
mlir_buffer *mlir_save_buffers(mlir_converter *converter);
/* Drops all but the first `count`, to which the values must then refer. */
void mlir_drop_buffers(mlir_converter *converter, uint32_t count, mlir_knowns values);

/* Both were computed. Each instance, or each point of a nest, takes one by its own condition. */
mlir_knowns mlir_select(mlir_converter *converter, fus_value_id condition, mlir_knowns if_true,
                        mlir_knowns if_false);
/* Only one is computed. This merges the buffers too. */
mlir_knowns mlir_join(mlir_converter *converter, fus_value_id condition,
                      const mlir_branch sides[2]);

typedef struct {
    fus_value_id trip;   /* Its number. */
    mlir_knowns carried; /* As the body finds them. */

    mlir_scope outer;
    mlir_ids initial, arguments;
    uint32_t buffer_count;
    const mlir_buffer *before, *initial_buffers, *buffer_arguments;
} mlir_loop;

/* Nodes are in the body from the one call to the other. In a grid, all that is carried varies. */
mlir_loop mlir_open_loop(mlir_converter *converter, mlir_knowns initial);

typedef struct {
    fus_value_id most_trips, starts, goes_on; /* Each may be no value. None varies. */
} mlir_loop_control;

/* Returns the last of the values. */
mlir_knowns mlir_close_loop(mlir_converter *converter, mlir_loop *loop, mlir_knowns next,
                            mlir_loop_control control);
