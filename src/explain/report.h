/* What there is to say of an executable, and the ways to say it. */
#pragma once

#include "base/json.h"
#include "ir/rewrite.h"
#include "ops/program.h"
#include "target/cpu/compile.h"
#include "target/cuda/program.h"

typedef struct fus_report fus_report;

enum { FUS_REJECTED_SHOWN = 3 }; /* Of a kernel's schedules, in text. */

/* What each target says in its own way, of kernel k or of the whole. */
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
    const fus_fusion *fusion;
    const fus_placement *placement;
    union { /* The target's own. */
        const fus_executable *executable;
        const fus_cuda_program *cuda;
    };

    const fus_port *inputs, *outputs; /* The model's, for their names. */
    const double *measured;           /* Nanoseconds for each kernel, or NULL. */
    bool with_source;
    const fus_program *program; /* For what an MLIR file says of itself; may be NULL. */
    const fus_report *earlier;  /* The stage that runs before this one, or NULL. */
    const fus_origin *asker;    /* What ends this stage, unless it is the last. */
};

/* These leave `inputs` and what follows it to the caller. */
fus_report fus_cpu_report(const fus_executable *executable);
fus_report fus_cuda_report(const fus_cuda_program *program);

void fus_report_as_text(const fus_report *report, fus_writer *writer);
void fus_report_as_json(const fus_report *report, fus_writer *writer);
/* There is no page for CUDA. */
void fus_report_as_html(const fus_report *report, fus_writer *writer);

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

/* For the CPU alone: */

/* Such as "rows, tiles of 4 x 1024, 2 threads". */
const char *fus_describe_tiling(const fus_tiling *tiling, fus_arena *arena);
/* The kernel's candidates, cheapest first: the first is the one that runs. In a chain, they are
 * those for one band. */
fus_candidates fus_candidates_of(const fus_report *report, uint32_t kernel, fus_arena *arena);
