/* Lowering the body of a node: as a loop of the graph if that works out, or else for each trip.
 *
 * A lowering in the body may ask for a value that changes with the trips, or may fail in a branch
 * that no trip takes. The attempt at a loop is then given up, and leaves only dead nodes behind.
 */
#pragma once

#include "ir/loop.h"
#include "program/lowering.h"

/* Gives the body's results in the trip of this number. After a failure, they are FUS_NO_REF. */
const fus_ref *fus_lower_body(fus_lowering *node, fus_ref trip, const fus_ref *arguments);

/* As fus_begin_loop. */
fus_loop_builder fus_try_loop(fus_lowering *node, int64_t trips);
/* As fus_end_loop, if the caller finds the carried values steady and the body has not objected.
 * If not, it returns false, and the graph has failed only if unrolling would not help. */
bool fus_keep_loop(fus_lowering *node, fus_loop_builder *loop, bool is_steady, fus_ref *values);
/* Drops all but the first `count`, which were there before a loop that is not used after all. */
void fus_withdraw_requirements(fus_lowering *node, uint32_t count);

/* Around the trips of a loop that is unrolled. The one's result is for the other. */
uint32_t fus_begin_unrolling(fus_lowering *node);
void fus_end_unrolling(fus_lowering *node, uint32_t outer);
