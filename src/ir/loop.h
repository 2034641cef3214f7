/* Loops. A body is built once, in the same graph, from leaves that change with each trip:
 *
 *     %3 = carried %1          %1 at first, and then what the trip before handed on
 *     %4 = slice %2            %2[trip]
 *     %5 = add %3, %4
 *     %6 = loop %3, %5         each carried value, and its next one; its shape is [trips]
 *     %7 = last %6, %3         the carried value after all trips
 *     %8 = stack %6, %5        %5 of each trip, along a new first axis
 *
 * A node is in the body if it depends on such a leaf. All else is outside, wherever it was built,
 * so invariant work needs no hoisting. Loops nest. A loop of rank 0 has no count: it goes on while
 * its first carried value is true, and has no slices or stacks.
 */
#pragma once

#include "ir/build.h"

#define FUS_WHILE INT64_C(-1) /* In place of a number of trips. */

typedef struct {
    fus_graph *graph;
    int64_t trips;
    uint32_t number, outer, first_requirement;
    fus_refs carried;
    fus_ref node;
} fus_loop_builder;

/* The number of trips may be open. With 0 or 1 of them, the body is built as plain nodes. */
fus_loop_builder fus_begin_loop(fus_graph *graph, int64_t trips);
fus_ref fus_carry(fus_loop_builder *loop, fus_ref initial);
/* The first axis of `sequence` counts the trips. */
fus_ref fus_trip_slice(fus_loop_builder *loop, fus_ref sequence);
/* `values` has the next value of each that is carried, in order and of the same type, and is given
 * the last. A requirement that was made in the body holds for every trip. */
void fus_end_loop(fus_loop_builder *loop, fus_ref *values);
/* After the end, of a value that was built before it. */
fus_ref fus_stack_trips(const fus_loop_builder *loop, fus_ref value);

/* For passes: */

static inline bool fus_is_loop_result(const fus_node *node)
{
    return node->op == FUS_OP_LAST || node->op == FUS_OP_STACK;
}

static inline int64_t fus_trips_of(const fus_node *loop)
{
    return loop->shape.rank ? loop->shape.dims[0] : FUS_WHILE;
}

/* The nodes that are in this loop and in none within it, in order. 0 stands for no loop. */
fus_refs fus_nodes_in_loop(const fus_graph *graph, uint32_t number, fus_arena *arena);
