/* The system's C compiler. Both functions run under a guard. */
#pragma once

#include "base/hash.h"
#include "target/options.h"

#include <sys/types.h>

typedef struct {
    const fus_options *options;
    const char *path;                 /* NULL if there is no such program. */
    FUS_LIST(const char *) arguments; /* From the program's name to the last flag. */
    fus_hash flags;                   /* Of the flags that Fusile adds. */
    fus_hash identity; /* Of the program's file and the user's flags. An upgrade changes it. */

    /* Copies, as the program may change its environment while a chore uses these. */
    FUS_LIST(const char *) environment;
    const char *temporary_directory;
} fus_compiler;

/* Runs nothing. The option `cc` is a program, or else a program and flags separated by blanks. */
fus_compiler fus_find_compiler(fus_arena *arena, const fus_options *options);

typedef struct {
    const char *source;
    const char *library; /* The path of the result. */
} fus_batch;

/* Compiles all the batches at once, in `directory`, and in that process group unless it is 0. No
 * process is left when it returns. */
fus_status fus_compile_batches(fus_arena *arena, const fus_compiler *compiler,
                               const char *directory, pid_t group, fus_batch *batches, int count,
                               fus_error *error);
