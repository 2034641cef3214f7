/* From the source of generated functions to their code. */
#pragma once

#include "target/cpu/build/compiler.h"

typedef struct {
    /* Defines `fus_step_function FUS_STEP`, a macro for whatever name the builder likes, and needs
     * fus_kernel_prelude() before it. */
    const char *source;
    fus_step_function *code;
    bool is_unsaved; /* It had to be compiled, and could not be cached. */
} fus_code_request;

/* Fills in the code of each function: from what this process has loaded, else from the disk cache,
 * else by running the C compiler. Where there is no compiler, what is not cached is left NULL.
 * Code stays loaded for good. Thread-safe, and needs no guard. */
fus_status fus_find_functions(fus_code_request *functions, uint32_t count,
                              const fus_options *options, fus_error *error);
/* The same, for a chore. If it `builds` at all, it takes one core, and leaves nothing behind
 * however the process ends. */
fus_status fus_find_functions_aside(fus_code_request *functions, uint32_t count,
                                    const fus_compiler *compiler, bool builds, fus_error *error);
