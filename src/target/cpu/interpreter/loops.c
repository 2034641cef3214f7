/* A loop over a strip for each function in kernels/. */
#include "target/cpu/interpreter/loops.h"

#include "target/cpu/interpreter/overloads.h"
#include "target/cpu/kernels/loop.h"

/* clang-format off */
/* A register holds a vector of any dtype just as memory holds one of its carrier. */
#define FOR_REGISTER(verb, T) _Generic((fus_##T##v){0}, \
    fus_i32v: fus_##verb##_i32, fus_u32v: fus_##verb##_u32, fus_f32v: fus_##verb##_f32, \
    fus_i64v: fus_##verb##_i64, fus_u64v: fus_##verb##_u64, fus_f64v: fus_##verb##_f64)
/* clang-format on */
#define READ(T, strip) FOR_REGISTER(load, T)((const void *)(strip).at, FUS_LANES)
#define WRITE(T, strip, vector) FOR_REGISTER(store, T)((void *)(strip).at, vector, FUS_LANES)

FUS_TEMPLATE void next_vector(fus_strip strips[4])
{
    FUS_UNROLLED
    for (int i = 0; i < 4; i++)
        strips[i].at = fus_past(strips[i].at, strips[i].step);
}

FUS_TEMPLATE void next_row(fus_strip strips[4], fus_index vectors)
{
    FUS_UNROLLED
    for (int i = 0; i < 4; i++)
        strips[i].at = fus_past(strips[i].at, strips[i].row - vectors * strips[i].step);
}

/* Runs the body at each vector of the strips, which it knows as RESULT, A, B and C. */
#define FOR_EACH_VECTOR(...)                                 \
    fus_strip strips[] = {*result, *first, *second, *third}; \
    const fus_index vectors = size->vectors;                 \
    for (fus_index rows = size->rows; rows > 0; rows--) {    \
        fus_index left = vectors;                            \
        do {                                                 \
            __VA_ARGS__;                                     \
            next_vector(strips);                             \
        } while (--left);                                    \
        next_row(strips, vectors);                           \
    }
#define RESULT strips[0]
#define A strips[1]
#define B strips[2]
#define C strips[3]
#define LOOP(name)                                                                             \
    static void name(const fus_strip *result, const fus_strip *first, const fus_strip *second, \
                     const fus_strip *third, const fus_strip_size *size)

/* Primitives */

/* clang-format off */
#define BOUNDED(X) /* As in overloads.h, with the kind of bound in place of the arguments. */ \
    X(MAX, max_with_bound_f32, FUS_PLAIN_BOUND) \
    X(MIN, min_with_bound_f32, FUS_PLAIN_BOUND) \
    X(MAX, max_with_zero_f32,  FUS_ZERO_BOUND)

/* Each argument that overloads.h names, as an expression. */
#define ARGUMENT_math(T)      &FUS_PER_ISA(fus_math)
#define ARGUMENT_condition(T) READ(i32, A)
#define ARGUMENT_a(T)         READ(T, A)
#define ARGUMENT_b(T)         READ(T, B)
#define ARGUMENT_c(T)         READ(T, C)
#define ARGUMENTS_1(T, x)       ARGUMENT_##x(T)
#define ARGUMENTS_2(T, x, y)    ARGUMENT_##x(T), ARGUMENT_##y(T)
#define ARGUMENTS_3(T, x, y, z) ARGUMENT_##x(T), ARGUMENT_##y(T), ARGUMENT_##z(T)
#define FOURTH(x, y, z, fourth, ...) fourth
#define ARGUMENTS(T, ...) FOURTH(__VA_ARGS__, ARGUMENTS_3, ARGUMENTS_2, ARGUMENTS_1, )(T, __VA_ARGS__)
/* clang-format on */

#undef bool /* From here on it is a dtype's tag. */
#define AS_NUMBER(id, tag, ...) DTYPE_##tag = FUS_##id,
enum { FUS_DTYPES(AS_NUMBER) };
typedef fus_u8v fus_e4m3v, fus_e5m2v, fus_e8m0v, fus_hif8v;

#define AS_LOOP(op, function, Result, T, ...)                                             \
    LOOP(function)                                                                        \
    {                                                                                     \
        FOR_EACH_VECTOR(WRITE(Result, RESULT, fus_##function(ARGUMENTS(T, __VA_ARGS__)))) \
    }
#define AS_BOUNDED_LOOP(op, function, bound) AS_LOOP(op, function, f32, f32, a, b)
FUS_OVERLOADS(AS_LOOP)
FUS_FLOAT8_OVERLOADS(AS_LOOP)
BOUNDED(AS_BOUNDED_LOOP)

#define KEY(op, bound, result, operand) \
    ((int)(op) << 24 | (int)(bound) << 16 | (int)(result) << 8 | (int)(operand))
#define AS_CASE(op, function, Result, T, ...)                       \
    case KEY(FUS_OP_##op, FUS_NO_BOUND, DTYPE_##Result, DTYPE_##T): \
        return function;
#define AS_BOUNDED_CASE(op, function, bound)        \
    case KEY(FUS_OP_##op, bound, FUS_F32, FUS_F32): \
        return function;

static fus_strip_loop *compute(fus_op op, fus_bound_kind bound, fus_overload types)
{
    switch (KEY(op, bound, types.result, types.operand)) {
        FUS_OVERLOADS(AS_CASE)
        FUS_FLOAT8_OVERLOADS(AS_CASE)
        BOUNDED(AS_BOUNDED_CASE)
    default:
        return NULL;
    }
}

/* Running totals */

/* Has the compiler make a copy of the loop for whole vectors, in which n is a constant. */
#define FOR_EACH_VECTOR_OF_N(...)    \
    if (size->lanes == FUS_LANES) {  \
        const int n = FUS_LANES;     \
        FOR_EACH_VECTOR(__VA_ARGS__) \
    } else {                         \
        const int n = size->lanes;   \
        FOR_EACH_VECTOR(__VA_ARGS__) \
    }

#define ACCUMULATE(function, T, term)                                                \
    const fus_##T##v total = fus_##function(fus_load_##T((fus_##T *)A.at, n), term); \
    fus_store_##T((fus_##T *)A.at, total, n);                                        \
    if (is_kept)                                                                     \
    WRITE(T, RESULT, total)

LOOP(accumulate_widened)
{
    const _Bool is_kept = result->at;
    FOR_EACH_VECTOR_OF_N(ACCUMULATE(add_f64, f64, fus_cast_f64_f32(READ(f32, B))))
}

#define AS_ACCUMULATION(op, function, Result, T, ...)        \
    LOOP(accumulate_##function)                              \
    {                                                        \
        const _Bool is_kept = result->at;                    \
        const int n = size->lanes;                           \
        FOR_EACH_VECTOR(ACCUMULATE(function, T, READ(T, B))) \
    }
#define AS_ACCUMULATION_CASE(op, function, ...) AS_CASE(op, accumulate_##function, __VA_ARGS__)
FUS_COMBINER_OVERLOADS(AS_ACCUMULATION)

static fus_strip_loop *accumulate(fus_op combiner, fus_dtype carrier)
{
    switch (KEY(combiner, FUS_NO_BOUND, carrier, carrier)) {
        FUS_COMBINER_OVERLOADS(AS_ACCUMULATION_CASE)
    default:
        return NULL;
    }
}

/* Memory */

#define STRIDE_OF(T, strip) ((strip)->step / (fus_index)(FUS_LANES * sizeof(fus_##T)))

/* clang-format off */
#define MEMORY_LOOPS(T) \
    LOOP(broadcast_##T) \
    { \
        FOR_EACH_VECTOR(WRITE(T, RESULT, fus_broadcast_##T(A.at))) \
    } \
    LOOP(load_##T) \
    { \
        FOR_EACH_VECTOR_OF_N(WRITE(T, RESULT, fus_load_##T((fus_##T *)A.at, n))) \
    } \
    LOOP(load_strided_##T) \
    { \
        const fus_index stride = STRIDE_OF(T, first); \
        FOR_EACH_VECTOR_OF_N(WRITE(T, RESULT, fus_load_strided_##T((fus_##T *)A.at, stride, n))) \
    } \
    LOOP(gather_##T) \
    { \
        const fus_operand source = *size->operand; \
        FOR_EACH_VECTOR_OF_N(const fus_i64v offsets = fus_gather_offsets(&source, READ(i64, B)); \
                             WRITE(T, RESULT, fus_gather_##T((fus_##T *)A.at, offsets, n))) \
    } \
    LOOP(store_##T) \
    { \
        FOR_EACH_VECTOR_OF_N(fus_store_##T((fus_##T *)RESULT.at, READ(T, A), n)) \
    } \
    LOOP(store_strided_##T) \
    { \
        const fus_index stride = STRIDE_OF(T, result); \
        FOR_EACH_VECTOR_OF_N(fus_store_strided_##T((fus_##T *)RESULT.at, stride, READ(T, A), n)) \
    } \
    LOOP(stream_##T) \
    { \
        if (size->lanes < FUS_LANES) { \
            store_##T(result, first, second, third, size); \
            return; \
        } \
        FOR_EACH_VECTOR(fus_stream_##T((fus_##T *)RESULT.at, READ(T, A))) \
    } \
    static const fus_memory_loops memory_##T = { \
        {[FUS_SCALAR] = broadcast_##T, [FUS_BROADCAST] = broadcast_##T, \
         [FUS_CONTIGUOUS] = load_##T, [FUS_STRIDED] = load_strided_##T}, \
        gather_##T, store_##T, store_strided_##T, stream_##T};
/* clang-format on */

MEMORY_LOOPS(bool)
MEMORY_LOOPS(i8)
MEMORY_LOOPS(i16)
MEMORY_LOOPS(u8)
MEMORY_LOOPS(u16)
MEMORY_LOOPS(u32)
MEMORY_LOOPS(u64)

/* Any other dtype moves as the unsigned one of its size does. */
static const fus_memory_loops *memory(fus_dtype dtype)
{
    static const fus_memory_loops *const by_size[] = {
        [1] = &memory_u8, [2] = &memory_u16, [4] = &memory_u32, [8] = &memory_u64};
    return dtype == FUS_BOOL  ? &memory_bool
           : dtype == FUS_I8  ? &memory_i8
           : dtype == FUS_I16 ? &memory_i16
                              : by_size[fus_dtype_size(dtype)];
}

const fus_interpreter FUS_PER_ISA(fus_interpreter) = {FUS_PER_ISA(fus_interpret_map), compute,
                                                      accumulate, accumulate_widened, memory};
