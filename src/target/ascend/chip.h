/* The two chips, and what a compilation for one of them may be told.
 *
 * The facts in this folder come from Huawei's PTO and CANN, whose licence covers work for Huawei
 * processors only. Nothing outside the Ascend target may include it or learn from it.
 */
#pragma once

#include "fuse/modes.h"
#include "ir/graph.h"

/* A core's private buffers. */
typedef enum {
    ASCEND_UB,
    ASCEND_L1,
    ASCEND_L0A,
    ASCEND_L0B,
    ASCEND_L0C,
    ASCEND_BIAS_TABLE,
    ASCEND_SCALE_TABLE,
    ASCEND_MEMORY_COUNT
} ascend_memory;

/* A core's pipes run at once, and only flags order one after another. */
typedef enum {
    ASCEND_MTE2,      /* From global memory to UB. */
    ASCEND_V,         /* Vector arithmetic. */
    ASCEND_MTE3,      /* From UB to global memory. */
    ASCEND_CUBE_MTE2, /* From global memory to L1. This and the rest are the cube's. */
    ASCEND_MTE1,      /* From L1 to L0. */
    ASCEND_M,         /* The cube. */
    ASCEND_FIX,       /* From L0C to global memory. */
    ASCEND_PIPE_COUNT
} ascend_pipe;

enum {
    ASCEND_BLOCK_BYTES = 32,   /* Addresses and rows are multiples of this. */
    ASCEND_REPEAT_BYTES = 256, /* A vector register. */
    ASCEND_BOX_ROWS = 16,      /* Of the boxes that make up a cube's tile. */
    ASCEND_MOST_ROWS = 4095,
    ASCEND_LONGEST_CUBE_STRIDE = 65535,
    ASCEND_EVENTS = 8, /* Flags for each pair of pipes, and between a cube and its vector cores. */
    ASCEND_SUB_BLOCKS = 2, /* Vector cores for each cube. */
};

typedef struct {
    const char *name;
    bool is_950;
    int vector_cores;
    int64_t bytes[ASCEND_MEMORY_COUNT]; /* That a kernel may use. */
} ascend_chip;

extern const ascend_chip ascend_910b, ascend_950;
extern const char *const ascend_memory_names[], *const ascend_pipe_names[];

/* Whether an instruction of this pipe always sees the effects of the one before it. */
static inline bool ascend_orders_itself(const ascend_chip *chip, ascend_pipe pipe)
{
    return chip->is_950 && pipe == ASCEND_V;
}

/* What a graph does not say about a convolution of the model. */
typedef struct {
    const fus_origin *origin;
    uint32_t offset_w; /* The model's input in that slot, or FUS_ABSENT. */
} ascend_convolution;

typedef struct {
    const ascend_chip *chip;
    fus_fusion_modes modes;
    bool fast;            /* Short cuts that leave the numerical contract are taken. */
    bool strict;          /* Even an operator's own float bias stays off the cube. */
    bool uses_revision_a; /* Of the 950's cost of Where. */
    int blocks;           /* For every kernel; 0 leaves it to the solver. */

    /* From HFusion's hints: */
    int slots;     /* Copies of each buffer that a transfer uses; 1 to ASCEND_EVENTS. */
    int alignment; /* Of rows and addresses in UB, in bytes; a multiple of ASCEND_BLOCK_BYTES. */
    bool binds_sub_blocks;

    bool has_open_sizes; /* The code should also serve larger shapes. */
    FUS_LIST(ascend_convolution) convolutions;
} ascend_settings;

static inline ascend_settings ascend_default_settings(const ascend_chip *chip)
{
    return (ascend_settings){.chip = chip, .slots = 2, .alignment = ASCEND_BLOCK_BYTES};
}
