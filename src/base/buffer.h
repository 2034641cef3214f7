/* Memory for outputs and workspaces. It is aligned to 64, and may hold anything.
 *
 * The kernel's faulting in and zeroing of fresh pages can take longer than the run that fills
 * them. So a large buffer asks for huge pages, and a few freed ones are kept for the next run.
 * One that is very large is given back to the kernel by the first run that has no use for it,
 * unless that has proved a mistake before.
 */
#pragma once

#include "base/status.h"

#include <stdbool.h>

fus_status fus_buffer_new(size_t size, void **buffer, fus_error *error);
/* These accept NULL. The second is for a buffer whose like will soon be wanted again. */
void fus_buffer_free(void *buffer);
void fus_buffer_recycle(void *buffer);
/* Counts a run, and gives back the kept buffers that too many runs have had no use for. */
void fus_age_spare_buffers(void);
/* Frees the buffers that are kept. */
void fus_release_spare_buffers(void);

/* Starts as {0}, and is freed as its bytes. */
typedef struct {
    void *bytes;
    size_t size;
    bool is_midway;   /* The run has further stages, which may need more. */
    size_t most_used; /* By the run's earlier stages. */
} fus_elastic_buffer;

/* Makes it at least so large, and not vastly larger. It may lose what it holds. */
fus_status fus_fit_buffer(fus_elastic_buffer *buffer, size_t size, fus_error *error);
