/* Putting weights in the panels that matrix products read. */
#pragma once

#include "program/program.h"
#include "target/cpu/isa.h"
#include "target/options.h"

/* Calls a contraction's `pack` on a whole matrix, whose panels are shared among threads. */
void fus_pack_matrix(fus_step_function *pack, const fus_tile *matrix, int threads);

/* A weight that only matrix products read is packed where it lies, so it is not in memory twice.
 * Floats that lose nothing by it are halved to bf16, and a run then reads half as much.
 * For a finished program that has not been lowered yet. It needs no guard. A failure leaves the
 * program right, and partly packed. */
fus_status fus_pack_weights(fus_program *program, const fus_options *options, fus_error *error);
