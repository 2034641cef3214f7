/* Unsigned fields of a few bits, laid end to end along the last axis, lowest bit first. A field may
 * straddle two words. Three fields of 5 bits take two bytes: bbbaaaaa 0cccccbb. */
#pragma once

#include "ir/formula.h"

/* The first `count` fields of each row of unsigned words, in the narrowest unsigned dtype. */
fus_ref fus_unpack_bits(fus_graph *graph, fus_ref words, int width, int64_t count);
/* The elements of a matrix that is packed into a vector of bytes, in order but in any shape. Where
 * it can, it repacks them so that a word holds part of a column, and a row unpacks with one shift.
 */
fus_ref fus_unpack_rows(fus_graph *graph, fus_ref bytes, int width, int64_t rows, int64_t columns);
/* The words of an unsigned dtype that hold the fields. Bits past the last field are 0. */
fus_ref fus_pack_bits(fus_graph *graph, fus_ref fields, int width, fus_dtype word);
/* The last axis cut into groups of `size`, of which the last is filled up with zeros. */
fus_ref fus_in_groups(fus_graph *graph, fus_ref x, int64_t size);
/* The first `count` members of such groups. */
fus_ref fus_ungrouped(fus_graph *graph, fus_ref groups, int64_t count);
