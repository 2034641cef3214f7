/* The float32 primitives that are no single instruction. */
#pragma once

#include "target/ascend/values.h"

/* Under `fast`, an angle that is not below this gives NaN. */
#define ASCEND_QUICK_ANGLES_END 100000.0

/* A primitive with a float32 result of float32 operands, or a value that is lacking. */
ascend_id ascend_float_primitive(ascend_body *body, fus_op op, ascend_id a, ascend_id b);
/* A max or min over the serial axes, which is NaN if any term is. */
ascend_id ascend_reduce_extreme(ascend_body *body, ascend_op extreme, ascend_id x);
