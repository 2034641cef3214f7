/* What plan.c says about the model, for model.c to carry out. runtime/target/cpu/run.h explains
 * the launches. Each list has `items` and a `count`. */
#pragma once

#include "target/cpu/run.h"

/* A launch's packed weights. */
typedef struct {
    uint32_t launch;
    size_t at;
} plan_panels;

/* An input whose values decided a shape, and where the weights have those values. */
typedef struct {
    uint32_t input;
    size_t at;
} plan_pin;

extern struct plan {
    uint64_t weight_bytes, checksum;
    FUS_LIST(const plan_panels) panels;
    FUS_LIST(const plan_pin) pins;
    fus_launch_list list;
} plan;

extern const fus_isa fus_isa_exported;
extern const fus_math fus_math_exported;
