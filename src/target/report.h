/* What there is to say of an executable, and the ways to say it. */
#pragma once

#include "fuse/workspace.h"
#include "ir/rewrite.h"
#include "target/target.h"

enum { FUS_REJECTED_SHOWN = 3 }; /* Of a kernel's schedules, in text. */

/* What each target says in its own way, of kernel k or of the whole. One that does not launch the
 * kernels of a fusion has only the summaries, which then say all. */
typedef struct {
    const char *(*kernel_kind)(const fus_report *report, uint32_t k);
    const char *(*kernel_source)(const fus_report *report, uint32_t k, fus_arena *arena);
    void (*schedule_as_text)(const fus_report *report, uint32_t k, fus_writer *writer);
    void (*summary_as_text)(const fus_report *report, fus_writer *writer);
    void (*schedule_as_json)(const fus_report *report, uint32_t k, fus_json *json);
    void (*summary_as_json)(const fus_report *report, fus_json *json);
} fus_report_target;

struct fus_report {
    const fus_report_target *target;
    const fus_fusion *fusion; /* May be NULL. */
    const fus_placement *placement;
    const void *executable;

    /* The target leaves the rest to its caller. */
    const fus_port *inputs, *outputs; /* The model's, for their names. */
    const double *measured;           /* Nanoseconds for each kernel, or NULL. */
    bool with_source;
    const fus_program *program; /* For what an MLIR file says of itself; may be NULL. */
    const fus_report *earlier;  /* The stage that runs before this one, or NULL. */
    const fus_origin *asker;    /* What ends this stage, unless it is the last. */
};

void fus_report_as_text(const fus_report *report, fus_writer *writer);
void fus_report_as_json(const fus_report *report, fus_writer *writer);

/* Phrases that the formats share. They live in the arena. */

/* The name of an input or output, "constantN", or else "bN". */
const char *fus_buffer_name(const fus_report *report, uint32_t buffer, fus_arena *arena);

typedef FUS_LIST(uint32_t) fus_numbers;

/* The distinct buffers that a kernel writes, or else those that it reads, scalar constants aside.
 */
fus_numbers fus_buffers_used(const fus_fusion *fusion, const fus_kernel *kernel, bool written,
                             fus_arena *arena);
/* Those that were applied to the operators that the kernel computes. */
fus_rewrites fus_kernel_rewrites(const fus_fusion *fusion, const fus_kernel *kernel);
/* The first kernel of the chain that one is in, or that kernel itself. */
uint32_t fus_chain_start(const fus_fusion *fusion, uint32_t kernel);
