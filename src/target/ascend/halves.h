/* 64-bit integers as two int32s. The 910B has no arithmetic on 64 bits, and the 950 no logic. */
#pragma once

#include "target/ascend/values.h"

typedef struct {
    ascend_id low, high;
} ascend_halves;

ascend_halves ascend_constant_halves(ascend_body *body, uint64_t bits);
/* Of an int64, or of an int32 that stands for one. */
ascend_halves ascend_split(ascend_body *body, ascend_id x);
/* The int64, which the 910B lacks. */
ascend_id ascend_join(ascend_body *body, ascend_halves x);
/* The nearest int32. */
ascend_id ascend_saturate(ascend_body *body, ascend_halves x);

/* A primitive whose result has the operands' `dtype`. Its halves may be lacking. */
ascend_halves ascend_halved_primitive(ascend_body *body, fus_op op, fus_dtype dtype,
                                      ascend_halves a, ascend_halves b);
ascend_id ascend_compare_halves(ascend_body *body, fus_op op, fus_dtype dtype, ascend_halves a,
                                ascend_halves b);
ascend_halves ascend_choose_halves(ascend_body *body, ascend_id truth, ascend_halves a,
                                   ascend_halves b);
ascend_halves ascend_reduce_halves(ascend_body *body, fus_op combiner, fus_dtype dtype,
                                   ascend_halves x);
/* The whole product of two int32s that are read as unsigned. */
ascend_halves ascend_long_product(ascend_body *body, ascend_id a, ascend_id b);
