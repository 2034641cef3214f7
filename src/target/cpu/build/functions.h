/* From the source of generated functions to their code. */
#pragma once

#include "target/cpu/compile.h"
#include "target/options.h"

/* Fills in the code of each function: from what this process has loaded, else from the disk cache,
 * else by running the C compiler. Where there is no compiler, what is not cached is left NULL.
 * Code stays loaded for good. Thread-safe, and needs no guard. */
fus_status fus_find_functions(fus_function *functions, uint32_t count, const fus_options *options,
                              fus_error *error);
