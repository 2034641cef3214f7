/* An output's home is an input that the caller gives up: the two share their memory.
 *
 * The graph stays pure. An output that is made of its home by a scatter or a concat is cheap only
 * because fusion finds most of it in place already: see fuse/in_place.h.
 *
 * That memory is dense, but any one axis may be outermost in it. With the axis of tokens there, a
 * cache of [batch, heads, tokens, features] grows at its end, and no stride depends on its length.
 */
#pragma once

#include "ir/graph.h"

struct fus_home {
    uint32_t input; /* FUS_ABSENT for an output that has none. */
    int outermost;  /* The graph has both tensors with this axis moved to the front. */
};

/* The input whose memory an output takes, or FUS_ABSENT. */
static inline uint32_t fus_home_of(const fus_graph *graph, uint32_t output)
{
    return output < graph->home_count ? graph->homes[output].input : FUS_ABSENT;
}

/* The output that takes this input's memory, or FUS_ABSENT. */
uint32_t fus_output_over(const fus_graph *graph, uint32_t input);

/* Whether x is an input that is given up, or is made of one by views, scatters and appending. */
bool fus_is_given_up(const fus_graph *graph, fus_ref x);

/* An update is built in the order of its memory, and then transposed. If x is given up and is such
 * a transposition, this says for each of its axes where it is in memory. */
bool fus_find_memory_order(const fus_graph *graph, fus_ref x, int places[FUS_MAX_RANK]);
