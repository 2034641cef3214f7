/* One element of any carrier, for templates in which the dtype and the combiner are constants. */
#pragma once

#include "ir/op.h"
#include "target/cpu/routines/operand.h"

#include <math.h>
#include <string.h>

/* clang-format off */
#define FUS_ELEMENT_SIZES(X) X(1) X(2) X(4) X(8)
#define FUS_NUMERIC_CARRIERS(X) X(I32) X(U32) X(I64) X(U64) X(F32) X(F64)

#define FUS_ON_FLOATS(X, op) X(op, F32) X(op, F64)
#define FUS_ON_INTEGERS(X, op) X(op, I32) X(op, U32) X(op, I64) X(op, U64)
#define FUS_ON_NUMBERS(X, op) FUS_ON_INTEGERS(X, op) FUS_ON_FLOATS(X, op)
#define FUS_ON_BITS(X, op) FUS_ON_INTEGERS(X, op) X(op, BOOL)
/* Each FUS_REDUCES primitive, with each carrier that it takes. */
#define FUS_COMBINERS(X) \
    FUS_ON_NUMBERS(X, ADD) FUS_ON_NUMBERS(X, MUL) FUS_ON_NUMBERS(X, MAX) FUS_ON_NUMBERS(X, MIN) \
    FUS_ON_BITS(X, AND) FUS_ON_BITS(X, OR) FUS_ON_BITS(X, XOR)
/* clang-format on */

/* The bytes of an element, at the low end. */
typedef union {
    uint64_t u64;
    uint32_t u32;
    int64_t i64;
    int32_t i32;
    double f64;
    float f32;
} fus_scalar;

FUS_TEMPLATE size_t fus_carrier_bytes(fus_dtype carrier)
{
    if (carrier == FUS_BOOL)
        return 1;
    return carrier == FUS_I32 || carrier == FUS_U32 || carrier == FUS_F32 ? 4 : 8;
}

FUS_TEMPLATE fus_scalar fus_read_scalar(fus_dtype carrier, const void *element)
{
    fus_scalar value = {0};
    memcpy(&value, element, fus_carrier_bytes(carrier));
    return carrier == FUS_BOOL ? (fus_scalar){value.u64 != 0} : value;
}

FUS_TEMPLATE void fus_write_scalar(fus_dtype carrier, void *element, fus_scalar value)
{
    memcpy(element, &value, fus_carrier_bytes(carrier));
}

FUS_TEMPLATE bool fus_scalar_is_nan(fus_dtype carrier, fus_scalar a)
{
    return (carrier == FUS_F32 && isnan(a.f32)) || (carrier == FUS_F64 && isnan(a.f64));
}

FUS_TEMPLATE bool fus_scalar_is_less(fus_dtype carrier, fus_scalar a, fus_scalar b)
{
    switch (carrier) {
    case FUS_F32:
        return a.f32 < b.f32;
    case FUS_F64:
        return a.f64 < b.f64;
    case FUS_I32:
        return a.i32 < b.i32;
    case FUS_I64:
        return a.i64 < b.i64;
    case FUS_U32:
        return a.u32 < b.u32;
    default:
        return a.u64 < b.u64;
    }
}

FUS_TEMPLATE fus_scalar fus_scalar_extreme(fus_op op, fus_dtype carrier, fus_scalar a, fus_scalar b)
{
    bool is_max = op == FUS_OP_MAX;
    if (carrier != FUS_F32 && carrier != FUS_F64)
        return fus_scalar_is_less(carrier, a, b) == is_max ? b : a;
    if (fus_scalar_is_less(carrier, b, a))
        return is_max ? a : b;
    if (fus_scalar_is_less(carrier, a, b))
        return is_max ? b : a;
    if (fus_scalar_is_nan(carrier, a) || fus_scalar_is_nan(carrier, b))
        return fus_scalar_is_nan(carrier, a) ? a : b;
    /* Equal floats differ at most in the sign of zero. */
    return (fus_scalar){is_max ? a.u64 & b.u64 : a.u64 | b.u64};
}

FUS_TEMPLATE fus_scalar fus_combine(fus_op op, fus_dtype carrier, fus_scalar a, fus_scalar b)
{
    switch (op) {
    case FUS_OP_ADD:
    case FUS_OP_MUL:
        if (carrier == FUS_F32)
            a.f32 = op == FUS_OP_ADD ? a.f32 + b.f32 : a.f32 * b.f32;
        else if (carrier == FUS_F64)
            a.f64 = op == FUS_OP_ADD ? a.f64 + b.f64 : a.f64 * b.f64;
        else
            a.u64 = op == FUS_OP_ADD ? a.u64 + b.u64 : a.u64 * b.u64;
        return a;
    case FUS_OP_AND:
        return (fus_scalar){a.u64 & b.u64};
    case FUS_OP_OR:
        return (fus_scalar){a.u64 | b.u64};
    case FUS_OP_XOR:
        return (fus_scalar){a.u64 ^ b.u64};
    default:
        return fus_scalar_extreme(op, carrier, a, b);
    }
}

typedef struct {
    fus_op combiner;
    fus_dtype carrier;
    fus_step_function *step;
} fus_combiner_step;

/* The list ends with a row that has no step. */
static inline fus_step_function *fus_find_combiner_step(const fus_combiner_step *row,
                                                        fus_op combiner, fus_dtype carrier)
{
    while (row->step && (row->combiner != combiner || row->carrier != carrier))
        row++;
    return row->step;
}
