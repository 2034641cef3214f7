/* Names for nodes, by which one stage of a program finds what another has computed.
 *
 * A node's hash will not do. It follows from how the node was built, and that differs between the
 * plan of one shape and that of a family. A name follows from the program alone. So two nodes of
 * one name have the same elements in one run, whichever plans they are in.
 */
#pragma once

#include "ir/graph.h"

typedef struct fus_lowering fus_lowering;

/* Starts as {0}. Only nodes that read an input get names. One may have several. */
typedef struct {
    fus_table nodes;
    FUS_LIST(fus_hash) first; /* For each node; zero if it has none. */
    fus_refs intermediates;   /* Of the call at hand. */
} fus_names;

/* Names the results of the call that has just been lowered. */
void fus_name_results(fus_lowering *state);
/* Names something that the call at hand has built, and will need again after its next question. It
 * must name the same things, in the same order, whenever it is lowered. */
void fus_name_intermediate(fus_lowering *node, fus_ref x);
/* Names something that the call at hand asks for, after the values that it is computed from. */
fus_hash fus_name_question(fus_lowering *node, fus_ref x, bool is_size);

/* NULL if it has none. */
const fus_hash *fus_name_of(const fus_names *names, fus_ref x);
/* FUS_NO_REF if there is none. */
fus_ref fus_node_named(const fus_names *names, fus_hash name);
