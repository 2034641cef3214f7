/* What the builders of ir/build.h share. Private to ir/. */
#pragma once

#include "ir/build.h"

/* The one way into the graph. Returns the node equal to this one, adding it if it is new: its
 * operands and view are copied, and its hash, constancy and origin are set. A const brings the hash
 * of its data in `hash`. A node without elements becomes a const. */
fus_ref fus_add_node(fus_graph *graph, fus_node node);

/* A scalar const, from the low bytes of `bits`. */
fus_ref fus_scalar_bits(fus_graph *graph, fus_dtype dtype, uint64_t bits);

/* A scalar primitive that ir/op.h allows as it stands, on operands that are yet to be broadcast. */
fus_ref fus_add_scalar_op(fus_graph *graph, fus_op op, fus_dtype dtype, const fus_ref *args);

/* x with its axes aligned to the last of `shape`. An axis is repeated where its extent is 1, and
 * cut to its first element where that of `shape` is. */
fus_ref fus_stretch(fus_graph *graph, fus_ref x, const fus_shape *shape);

/* The primitive that does the work of `combiner` on this dtype, or FUS_OP_NONE after a failure. */
fus_op fus_combiner_for(fus_graph *graph, fus_op combiner, fus_dtype dtype);

/* These record a failure, in the name of `op`, unless their condition holds. They are false if the
 * graph has failed, now or before. */
bool fus_check_shape(fus_graph *graph, const fus_shape *shape);
bool fus_check_axis(fus_graph *graph, const char *op, fus_ref x, int axis);
bool fus_check_kind(fus_graph *graph, const char *op, fus_dtype dtype, unsigned kinds);
bool fus_check_dtype(fus_graph *graph, const char *op, fus_ref x, fus_dtype expected);
