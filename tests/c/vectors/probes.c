/* Compiled once for each instruction set. */
#include "vectors/probes.h"

#include "target/cpu/interpreter/overloads.h"
#include "target/cpu/routines/routines.h"

#include <string.h>

#undef bool /* Here it is a dtype's tag. */

#define AS_NUMBER(id, tag, ...) DTYPE_##tag = FUS_##id,
enum { FUS_DTYPES(AS_NUMBER) };

static void from_lanes(void *vector, size_t bytes, const lanes *from)
{
    for (int i = 0; i < FUS_LANES; i++)
        memcpy((char *)vector + i * bytes / FUS_LANES, &from->lane[i], bytes / FUS_LANES);
}

static void to_lanes(lanes *to, const void *vector, size_t bytes)
{
    *to = (lanes){0};
    for (int i = 0; i < FUS_LANES; i++)
        memcpy(&to->lane[i], (const char *)vector + i * bytes / FUS_LANES, bytes / FUS_LANES);
}

/* clang-format off */
/* An 8-bit float is loaded and stored as a u8. */
#define MEMORY_PROBES(X) \
    X(BOOL, bool) X(I8, i8) X(I16, i16) X(I32, i32) X(I64, i64) X(U8, u8) X(U16, u16) X(U32, u32) \
    X(U64, u64) X(F16, f16) X(BF16, bf16) X(F32, f32) X(F64, f64)
/* clang-format on */

#define AS_OP_FUNCTION(op, function, Result, T, ...)                                   \
    static void function(const fus_math *math, const lanes operands[3], lanes *result) \
    {                                                                                  \
        fus_boolv condition;                                                           \
        fus_##T##v a, b, c;                                                            \
        (void)math;                                                                    \
        from_lanes(&condition, sizeof condition, &operands[0]);                        \
        from_lanes(&a, sizeof a, &operands[0]);                                        \
        from_lanes(&b, sizeof b, &operands[1]);                                        \
        from_lanes(&c, sizeof c, &operands[2]);                                        \
        fus_##Result##v value = fus_##function(__VA_ARGS__);                           \
        to_lanes(result, &value, sizeof value);                                        \
    }
#define AS_OP_ROW(op, function, Result, T, ...) \
    {FUS_OP_##op, (fus_dtype)DTYPE_##Result, (fus_dtype)DTYPE_##T, function},

#define AS_MEMORY_FUNCTION(id, T)                                                             \
    static void access_##T(access_kind kind, void *p, fus_index stride, int n, lanes *vector) \
    {                                                                                         \
        fus_##T##v v;                                                                         \
        from_lanes(&v, sizeof v, vector);                                                     \
        switch (kind) {                                                                       \
        case LOAD:                                                                            \
            v = fus_load_##T(p, n);                                                           \
            break;                                                                            \
        case LOAD_STRIDED:                                                                    \
            v = fus_load_strided_##T(p, stride, n);                                           \
            break;                                                                            \
        case GATHER:                                                                          \
            v = fus_gather_##T(p, fus_positions(0, stride), n);                               \
            break;                                                                            \
        case SPLAT:                                                                           \
            v = fus_splat_##T(*(fus_##T *)p);                                                 \
            break;                                                                            \
        case STORE:                                                                           \
            fus_store_##T(p, v, n);                                                           \
            break;                                                                            \
        case STORE_STRIDED:                                                                   \
            fus_store_strided_##T(p, stride, v, n);                                           \
            break;                                                                            \
        case STREAM:                                                                          \
            fus_stream_##T(p, v);                                                             \
            __atomic_thread_fence(__ATOMIC_SEQ_CST);                                          \
            break;                                                                            \
        }                                                                                     \
        to_lanes(vector, &v, sizeof v);                                                       \
    }
#define AS_MEMORY_ROW(id, T) {FUS_##id, access_##T},

FUS_OVERLOADS(AS_OP_FUNCTION)
MEMORY_PROBES(AS_MEMORY_FUNCTION)

static fus_index positions(fus_index origin, fus_index step, lanes *vector)
{
    fus_i64v v = fus_positions(origin, step);
    to_lanes(vector, &v, sizeof v);
    return fus_first_lane(v);
}

static const op_probe ops[] = {FUS_OVERLOADS(AS_OP_ROW){0}};
static const memory_probe memory[] = {MEMORY_PROBES(AS_MEMORY_ROW){0}};

const probes FUS_PER_ISA(probes) = {FUS_ISA_NAME, ops, memory, positions};
