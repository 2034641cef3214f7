/* What plan.c says about the model, for model.c to carry out. runtime/target/cpu/run.h explains
 * the launches. Each list has `items` and a `count`. */
#pragma once

#include "ir/size_program.h"
#include "names.h"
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

/* The plan for those dimensions that pass its guards. Its sizes may be handles of its terms. */
typedef struct {
    fus_size_program sizes;
    const model_port *outputs; /* Their `bytes` are those of one element. */
    FUS_LIST(const plan_panels) panels;
    FUS_LIST(const plan_pin) pins;
    fus_launch_list list;
} plan_family;

extern const struct plan {
    uint64_t weight_bytes, checksum;
    FUS_LIST(plan_family) families; /* With no open dimension there is one, with no terms. */
    /* As a family's outputs, but the handles stand for dimensions. Their axes are the givens. */
    const model_port *inputs;
    const char *refusal; /* What the model says of some dimensions in range, or NULL. */
} plan;

extern const fus_isa fus_isa_exported;
extern const fus_math fus_math_exported;
