/* How much of a contraction's epilogue the cube does on the way out. */
#pragma once

#include "target/ascend/module.h"

/* Statements of the kernel; 0 where there is none. */
typedef struct {
    uint32_t bias;   /* What the sums start from. */
    uint32_t scales; /* A load of scale words, or of constant floats that such words can hold. */
    bool has_relu;
    uint32_t last;  /* What leaves the cube. Nothing before it is needed elsewhere. */
    uint32_t store; /* The only use of that, if it is a store. */
} ascend_outlet;

/* A bias or a scale may vary only along the `allowed` axes. */
ascend_outlet ascend_find_outlet(const ascend_module *module, const fus_kernel *kernel,
                                 uint32_t contraction, fus_axes allowed);
