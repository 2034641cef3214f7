#pragma once

#include "ir/op.h"

/* The value of a transcendental primitive, from MPFR. A unary one ignores b. */
long double exact_result(fus_op op, double a, double b);
