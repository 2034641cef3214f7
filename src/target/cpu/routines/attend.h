/* How the routine for ir/attend.h is called.
 *
 * A tile's rows are queries, and its columns are those of the result. All rows of all operands are
 * contiguous. The queries' `limit` is their length. Keys and values lie `stride` apart, and `limit`
 * says how many there are.
 */
#pragma once

enum { FUS_QUERIES, FUS_KEYS, FUS_VALUES, FUS_RANGES, FUS_ATTENDING_SCRATCH, FUS_ATTENDED };

enum {
    /* Tiles start at a multiple of this. Then the bits do not depend on them. */
    FUS_ATTENDING_ROWS = 48,
    /* Scratch has rows of that length: one for each column of a query and of the result, and these.
     */
    FUS_SPARE_ATTENDING_ROWS = 72,
};
