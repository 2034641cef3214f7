/* Lowering part of a node as one of ONNX's own operators. The part is not checked against that
 * operator's row, and its result is not narrowed, so the whole still rounds once. */
#pragma once

#include "program/lowering.h"

/* Starts with the node's attributes, at the newest opset, and with no output but its first. */
typedef struct {
    const fus_lowering *whole;
    fus_lowering part;
    fus_call call;
} fus_delegate;

/* Stands for the two last arguments below. */
#define FUS_OPERANDS(...) \
    (const fus_ref[]){__VA_ARGS__}, FUS_COUNT(((const fus_ref[]){__VA_ARGS__}))

/* If `operands` is NULL, they are the first `count` of the node's own. */
fus_delegate *fus_delegate_to(const fus_lowering *node, const char *op, const fus_ref *operands,
                              uint32_t count);
/* Adds an attribute, or replaces the one of that name. */
void fus_pass_attribute(fus_delegate *delegate, fus_attribute attribute);
void fus_pass_int(fus_delegate *delegate, const char *name, int64_t value);
void fus_pass_float(fus_delegate *delegate, const char *name, double value);
/* Makes an output of the node, which may be absent, the operator's next one. */
void fus_pass_output(fus_delegate *delegate, uint32_t slot);
fus_ref fus_lower_delegate(fus_delegate *delegate);

/* All in one, where there is nothing more to pass. */
fus_ref fus_lower_as(const fus_lowering *node, const char *op, const fus_ref *operands,
                     uint32_t count);
