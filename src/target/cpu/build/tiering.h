/* Tiered execution: a map starts on the interpreter, and moves to compiled code once it has run
 * long enough to repay a build. The plans of a process share what they have run and built. */
#pragma once

#include "target/cpu/launch.h"
#include "target/options.h"

/* The maps of one plan, on their way to compiled code. */
typedef struct fus_tiering fus_tiering;

/* These run under a guard. The maps get whatever code this process has for them already. */
fus_tiering *fus_new_tiering(const fus_options *options, fus_arena *arena);
fus_status fus_add_maps(fus_tiering *tiering, fus_function *maps, uint32_t count, fus_error *error);

/* Gets code for the rest from the disk cache or the C compiler, and waits for that. Fails if the
 * compiler does, but not if there is none. Sets *is_unsaved if the cache did not take the code. */
fus_status fus_await_maps(fus_tiering *tiering, bool *is_unsaved, fus_error *error);
/* The same, but fails if any map is left to the interpreter. */
fus_status fus_require_code(fus_tiering *tiering, bool *is_unsaved, fus_error *error);

/* These go around a run, on any number of threads at once, and cannot fail. The first swaps in the
 * code that is ready, and orders what has been earned. The second charges the run to the maps. */
int64_t fus_before_run(fus_tiering *tiering);
void fus_after_run(fus_tiering *tiering, int64_t start);
