/* Outputs that take the memory of an input: see ir/home.h.
 *
 * That memory holds one version after another, each a buffer of its own: the input, any updates on
 * the way, and the output. Of a version that a scatter or a concat makes, the fuser stores only
 * what the one before does not hold already. So this costs one row, however many there are:
 *
 *     concat(slice(x, 0, i), row, slice(x, i + 1, n))
 *
 * It does so with no thought for who still reads the older version. A last pass finds the reads
 * that come too late, and gives them a snapshot.
 */
#pragma once

#include "fuse/fuse.h"

/* A region is where a tensor goes in a buffer: a normal view from its shape into the flat buffer.
 */
fus_view fus_whole_region(const fus_shape *shape);

/* What x is a reshape of, if that only adds and drops axes of extent 1; else x. The region follows.
 */
fus_ref fus_without_unit_axes(const fus_graph *graph, fus_ref x, fus_view *region);

/* The node that, stored from the start of the buffer, has x in this region; else FUS_NO_REF. */
fus_ref fus_found_in_region(const fus_graph *graph, fus_ref x, const fus_view *region);

/* Requires: the buffers of each output are listed from its last version to its first.
 * Ensures:  no kernel reads an element after it has been overwritten. Those that would have, read a
 * copy, which a new kernel makes just in time. */
void fus_snapshot_late_reads(fus_fusion *fusion, fus_arena *arena, fus_arena *scratch);

/* The input whose memory the buffer takes, or FUS_ABSENT. */
uint32_t fus_home_input(const fus_fusion *fusion, uint32_t buffer);

/* Whether the kernel reads or writes a version that a later one replaces. */
bool fus_touches_overwritten(const fus_fusion *fusion, const fus_kernel *kernel);

/* How many of the last kernels can wait until the run has checked its requirements, and whether no
 * other overwrites an input. They are whole chains and loops. */
uint32_t fus_count_guarded_kernels(const fus_fusion *fusion, bool *is_safe);
