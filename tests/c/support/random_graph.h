/* Seeded random graphs: every primitive, dtype and kind of view, in the shapes that fusion meets.
 */
#pragma once

#include "support/random_operands.h"

/* Grows one in an empty graph. The caller releases the generator's memory after the graph. */
generator grow_random_graph(fus_graph *graph, uint64_t seed);

/* Which NaN comes of two depends on the order of an instruction's operands, and so on the tile. */
bool have_same_bits(const fus_node *node, const void *first, const void *second);
