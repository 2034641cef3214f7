#include "target/ascend/isa.h"

#define REAL ASCEND_TYPE(F32)
#define INT ASCEND_TYPE(I32)
#define UINT ASCEND_TYPE(U32)
#define BYTE (ASCEND_TYPE(I8) | ASCEND_TYPE(U8))
#define SHORT (ASCEND_TYPE(I16) | ASCEND_TYPE(F16) | ASCEND_TYPE(BF16))
#define WORD (REAL | INT | UINT)
#define LONG (ASCEND_TYPE(I64) | ASCEND_TYPE(U64))
#define FLOAT8 ASCEND_FLOAT8
#define FACTOR (ASCEND_TYPE(I8) | ASCEND_TYPE(F16) | ASCEND_TYPE(BF16) | REAL)

#define AS_ROW(id, ...) [ASCEND_##id] = {__VA_ARGS__},
static const struct {
    const char *name;
    ascend_types types, more_types;
    unsigned traits;
} ops[] = {ASCEND_OPS(AS_ROW)};
#undef AS_ROW

const char *ascend_op_name(ascend_op op)
{
    return ops[op].name;
}

bool ascend_has_trait(ascend_op op, ascend_trait trait)
{
    return ops[op].traits & trait;
}

static bool is_among(fus_dtype dtype, ascend_types types)
{
    return types >> dtype & 1;
}

/* Those that both chips have. */
static ascend_types conversions_from(fus_dtype dtype)
{
    switch (dtype) {
    case FUS_F32:
        return SHORT | INT | ASCEND_TYPE(I64);
    case FUS_F16:
        return REAL | INT | ASCEND_TYPE(I16) | BYTE;
    case FUS_BF16:
    case FUS_I64:
        return REAL | INT;
    case FUS_I32:
        return REAL | ASCEND_TYPE(I16) | ASCEND_TYPE(I64);
    case FUS_I16:
        return REAL | ASCEND_TYPE(F16);
    case FUS_I8:
    case FUS_U8:
        return ASCEND_TYPE(F16);
    default:
        return 0;
    }
}

bool ascend_is_legal(const ascend_chip *chip, ascend_op op, ascend_mode mode, fus_dtype from,
                     fus_dtype to)
{
    if (!is_among(from, ops[op].types | (chip->is_950 ? ops[op].more_types : 0)))
        return false;
    switch (op) {
    case ASCEND_CONVERT:
        if (is_among(from, FLOAT8) || is_among(to, FLOAT8))
            return chip->is_950 && (from == FUS_F32 || to == FUS_F32);
        return is_among(to, conversions_from(from));
    case ASCEND_HIGH_WORDS:
        return to == FUS_I32;
    case ASCEND_COMPARE:
        /* The 910B would test integers for equality, whatever it was asked. */
        return to == FUS_BOOL && (chip->is_950 || from == FUS_F32 || mode == ASCEND_EQUAL);
    case ASCEND_MATMUL:
        return to == (from == FUS_I8 ? FUS_I32 : FUS_F32);
    case ASCEND_STORE:
        return to == from || (from == FUS_F32 && to == FUS_BF16) ||
               (is_among(from, REAL | INT) && to == FUS_F16);
    default:
        return to == from;
    }
}
