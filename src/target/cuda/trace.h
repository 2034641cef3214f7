/* Following an operand back through views and casts, to find how it lies in memory. */
#pragma once

#include "target/cuda/calls.h"

/* Where the elements of a tensor are within a node that it comes from. */
typedef struct {
    fus_ref source;
    fus_view view;
    fus_shape space;        /* The tensor's shape, with axes cut as the views on the way needed. */
    int dims[FUS_MAX_RANK]; /* For each axis, the dimension of the tensor that it is part of. */
    bool is_padded;         /* The view leaves the source, and zeros stand there. */
} fus_trace;

/* Starts at a node, read as if it had this shape. */
fus_trace fus_start_trace(fus_ref node, const fus_shape *shape);
/* Goes one view or widening cast back, if it can. Nothing goes back past padding. */
bool fus_follow_trace(const fus_graph *graph, fus_trace *trace);
/* The one stride of a dimension, or false if it has several. It is 0 where the extent is 1. */
bool fus_trace_stride(const fus_trace *trace, int dim, int64_t *stride);

/* The dtype that holds a node's elements exactly, as far as views and widening casts show. */
fus_dtype fus_trace_dtype(const fus_graph *graph, fus_ref x);

/* An operand, and the node and offset in bytes at which a library would find it. */
typedef struct {
    fus_ref source;
    int64_t offset;
    fus_cuda_matrix matrix;
} fus_traced_matrix;

/* Finds an operand [B, R, C] in a node of this dtype, as B matrices of C rows. It takes the node
 * furthest back, so that the least is copied. */
bool fus_trace_matrix(const fus_graph *graph, fus_ref operand, fus_dtype dtype,
                      fus_traced_matrix *found);

/* Whether a contraction may be a convolution that the next function finds. */
bool fus_has_windows(const fus_graph *graph, const fus_node *contract);
/* Whether one of plain sizes is a two-dimensional convolution. If so, it describes it in `call`,
 * and gives the image and the filter. */
bool fus_trace_convolution(const fus_graph *graph, const fus_node *contract, fus_cuda_call *call,
                           fus_ref operands[2]);
