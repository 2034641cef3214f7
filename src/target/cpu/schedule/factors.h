/* How the two factors of a contraction reach its micro-kernel. `rows` and `columns` are the axes of
 * the register block. Each function opens `phase`, and puts into it whatever copying it needs. */
#pragma once

#include "target/cpu/schedule/phase.h"

/* The factor whose elements are broadcast. It is read in place, with any two strides, if it can be.
 */
fus_slot fus_row_factor(fus_phaser *phaser, fus_phase *phase, uint32_t value, fus_axes rows,
                        fus_axes columns);

/* The factor that fills the lanes. It is packed once if it is a constant, and else copied tile by
 * tile, unless too few rows would use the copy. One that is transposed is left to the routine,
 * which packs it as it goes, unless it has to copy `left`. */
fus_slot fus_column_factor(fus_phaser *phaser, fus_phase *phase, uint32_t value, fus_axes rows,
                           fus_axes columns, const fus_slot *left);

/* The routine reads its left factor in place only if the terms spread well over the cache. */
bool fus_is_copied_in_bands(int64_t term_stride);

/* Whether every tile has whole vectors along these axes, so that the routine may reach for them in
 * a buffer, which unlike scratch has no slack. */
bool fus_has_whole_vectors(const fus_tiling *tiling, fus_axes columns);

/* Whether rows that lie so far apart all fall into the same sets of L1. */
bool fus_rows_collide(int64_t row_stride, fus_dtype dtype);
/* Scratch has room between its rows. A copy of such a load pays if many columns use it. */
bool fus_is_worth_spacing_out(const fus_tiling *tiling, const fus_statement *load, fus_axes rows,
                              fus_axes columns);
