/* A module: a graph as a sequence of Ascend kernels, and the buffers between them. Its
 * extents, strides and offsets may be open sizes. Its tiles never are. */
#pragma once

#include "fuse/fuse.h"
#include "target/ascend/cost.h"
#include "target/ascend/range.h"
#include "target/ascend/tiling.h"

typedef struct {
    fus_storage storage;
    uint32_t index; /* Among the model's inputs or outputs, or the regions of the workspace. */
    fus_dtype dtype;
    int64_t elements;
    int64_t offset;   /* In bytes: into the workspace, or from an input. */
    const void *data; /* Of a constant. */
    ascend_range range;
    bool is_written; /* By some kernel so far. */
} ascend_buffer;

/* How a convolution runs. Its tiling key has one bit for each, lowest first. */
/* clang-format off */
#define ASCEND_KEY_FIELDS(X) /* id, name */ \
    X(FMAP_TILING,   "FmapTiling")   /* The image stays whole in L1. */                     \
    X(WEIGHT_TILING, "WeightTiling") /* The filter does. */                                 \
    X(L1_PING_PONG,  "L1PingPong")                                                          \
    X(L0_PING_PONG,  "L0PingPong")                                                          \
    X(OUTPUT_ORDER,  "OutputOrder")  /* The vector cores turn the result to channels first. */ \
    X(ITER_ORDER,    "IterOrder")    /* Tiles go down the pixels first, not across the channels. */ \
    X(BATCH_ONE,     "BatchOne")     /* There is no loop over groups of filters. */         \
    X(NO_PAD,        "NoPad")        /* No window leaves the image. */                      \
    X(SMALL_WEIGHT,  "SmallWeight")  /* The filter is one tile. */                          \
    X(SMALL_KERNEL,  "SmallKernel")  /* The image is read in place, as a matrix. */
/* clang-format on */

#define ASCEND_AS_FIELD(id, name) ASCEND_##id,
typedef enum { ASCEND_KEY_FIELDS(ASCEND_AS_FIELD) ASCEND_FIELD_COUNT } ascend_key_field;
#undef ASCEND_AS_FIELD

/* The tiling key of a vector kernel. */
typedef enum {
    ASCEND_MAP = 1,  /* No reduction. */
    ASCEND_RESIDENT, /* A tile holds all the terms. */
    ASCEND_PASSES,   /* The terms are read again for each depth of reduction. */
} ascend_template;

typedef struct {
    const char *role;         /* "vector", "pack", "cube", "tail", ... */
    const fus_kernel *kernel; /* What it is part of. */
    bool is_convolution;
    bool has_head, has_tail; /* See stages.h. */
    ascend_tiling tiling;
    uint32_t key;
    ascend_program program;
    int blocks, sub_blocks;
    ascend_cycles cycles;
} ascend_launch;

/* The cores that share out its tiles. Those of a mixed program are whole blocks. */
static inline int ascend_cores_of(const ascend_launch *launch)
{
    return launch->blocks * launch->sub_blocks;
}

/* A kernel has no way to fail a run. So what the model requires of its data is left in buffers at
 * the start of the workspace, for the host to look at afterwards. */
typedef struct {
    const fus_requirement *requirement;
    uint32_t failed, culprit; /* The latter may be FUS_ABSENT. */
} ascend_verdict;

typedef struct {
    const char *text;
    const fus_origin *origin; /* The first operator that needs it. */
} ascend_refusal;

typedef struct ascend_module {
    fus_arena *arena;
    const ascend_settings *settings;
    const fus_graph *graph;
    FUS_LIST(ascend_buffer) buffers;
    FUS_LIST(ascend_launch) launches; /* In the order that they run. */
    uint32_t region_count;            /* Buffers whose lives do not meet share a region. */
    const int64_t *region_starts;     /* In bytes. One more follows the last. */
    int64_t workspace_bytes;
    FUS_LIST(ascend_verdict) verdicts;
    int64_t verdict_bytes;

    /* While it is built: */
    const struct ascend_module *pattern;
    FUS_LIST(ascend_refusal) refusals;
    FUS_LIST(const fus_origin *) biased; /* The operators that add to a product of their own. */
    uint32_t counting;                   /* A constant that holds 0, 1, 2, ..., or FUS_ABSENT. */
} ascend_module;

enum { ASCEND_BUFFER_ALIGNMENT = 512 };

/* Requires: the graph's constants are folded, and it was built for a matrix unit. The graph and the
 *           settings outlive the module. Runs under a guard.
 * Ensures:  every kernel has passed the checker. All that the chip lacks is one FUS_UNSUPPORTED.
 * With a `pattern`, as in tests of the solver, each kernel takes its tiling from there, and the
 * compilation fails if one does not fit. */
fus_status ascend_compile(const fus_graph *graph, const ascend_settings *settings,
                          const ascend_module *pattern, fus_arena *arena, ascend_module *module,
                          fus_error *error);

static inline int64_t ascend_buffer_bytes(const ascend_buffer *buffer)
{
    return fus_times(buffer->elements, (int64_t)fus_dtype_size(buffer->dtype));
}

/* For the passes that build one: */

/* A constant if there is data, and else in the workspace. */
uint32_t ascend_add_buffer(ascend_module *module, fus_dtype dtype, int64_t elements,
                           const void *data);
/* Some kernel puts values of this range in all or part of the buffer. */
void ascend_note_write(ascend_module *module, uint32_t buffer, ascend_range range);
/* Tiles `kernel`, which is all or part of `whole`, for the vector cores, and appends it. */
fus_status ascend_add_vector_kernel(ascend_module *module, const fus_kernel *kernel,
                                    const fus_kernel *whole, const char *role, fus_error *error);
/* The same for a scan, a scatter or a sort. */
fus_status ascend_add_ordered(ascend_module *module, const fus_kernel *kernel, fus_error *error);
/* The same for a contraction, as a cube kernel with vector work around it where it needs that. */
fus_status ascend_add_contraction(ascend_module *module, const fus_kernel *kernel,
                                  fus_error *error);
/* Copies all of one buffer into another, from `offset` on. */
fus_status ascend_add_copy(ascend_module *module, uint32_t from, uint32_t to, int64_t offset,
                           const fus_kernel *whole, const char *role, fus_error *error);
/* Checks a launch whose program is built, prices it and appends it. */
fus_status ascend_add_launch(ascend_module *module, ascend_launch launch, fus_error *error);
/* The tiling that the pattern has for the next launch, or NULL. */
const ascend_tiling *ascend_given_tiling(const ascend_module *module);
/* Notes what the chip lacks, with the operator that brought `op` into the kernel. Returns
 * FUS_UNSUPPORTED, for which ascend_compile writes the message. */
fus_status ascend_refuse(ascend_module *module, const fus_kernel *kernel, fus_op op,
                         const char *text);
