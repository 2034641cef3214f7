/* A stack of our own. Readers and passes recurse as deep as docs/reference/limits.md and the size
 * of a kernel allow, which is more than a caller's thread may have room for. What has no such
 * bound, as a walk of the graph has none, keeps its pending work in a list. */
#pragma once

#include "base/arena.h"

/* As fus_guarded, on a large stack. */
fus_status fus_guarded_deep(fus_status (*work)(void *job, fus_error *error), void *job,
                            fus_error *error);
