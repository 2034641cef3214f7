/* A weight that only matrix products read is packed where it lies, so it is not in memory twice. */
#pragma once

#include "program/program.h"
#include "target/options.h"

/* For a finished program that has not been lowered yet. It needs no guard. A failure leaves the
 * program right, and partly packed. */
fus_status fus_pack_weights(fus_program *program, const fus_options *options, fus_error *error);
