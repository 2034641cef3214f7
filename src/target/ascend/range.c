#include "target/ascend/range.h"

#include "base/integer.h"
#include "reference/arithmetic.h"
#include "target/ascend/lanes.h"
#include "target/ascend/module.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#define HALVES (ASCEND_TYPE(F16) | ASCEND_TYPE(BF16))
#define NARROW (HALVES | ASCEND_FLOAT8)

uint64_t ascend_element(const void *data, fus_dtype dtype, int64_t index)
{
    uint64_t bits = 0;
    size_t size = fus_dtype_size(dtype);
    memcpy(&bits, (const char *)data + (size_t)index * size, size);
    return bits;
}

ascend_range ascend_range_of_dtype(fus_dtype dtype)
{
    if (fus_is(dtype, FUS_FLOAT))
        return (ascend_range){-INFINITY, INFINITY,
                              (NARROW & UINT64_C(1) << dtype) |
                                  (ASCEND_FLOAT8 >> dtype & 1 ? HALVES : 0)};
    double count = ldexp(1, 8 * (int)fus_dtype_size(dtype));
    double low = fus_is(dtype, FUS_SIGNED) ? -count / 2 : 0;
    return (ascend_range){low, low + count - 1, 0};
}

/* Of the candidates, those that hold a float32. Most numbers show it in their bits. */
static ascend_types holders_of(uint32_t bits, ascend_types candidates)
{
    const float value = ascend_float_of(bits);
    if (bits & 0xFFFF)
        candidates &= ~ASCEND_TYPE(BF16);
    ascend_types doubtful = candidates & ~ASCEND_TYPE(BF16);
    if (!(bits & 0x1FFF) && fabsf(value) >= 0x1p-14F && fabsf(value) < 0x1p15F)
        doubtful &= ~ASCEND_TYPE(F16);
    for (; doubtful; doubtful &= doubtful - 1) {
        const fus_dtype dtype = (fus_dtype)__builtin_ctzll(doubtful);
        if (fus_decode_float(dtype, fus_encode_float(dtype, value)) != value)
            candidates &= ~(UINT64_C(1) << dtype);
    }
    return candidates;
}

static ascend_range range_of_element(fus_dtype dtype, uint64_t bits)
{
    if (!fus_is(dtype, FUS_FLOAT)) {
        uint64_t wide = dtype == FUS_BOOL ? bits : fus_extend_integer(dtype, bits);
        double value = fus_is(dtype, FUS_SIGNED) ? (double)(int64_t)wide : (double)wide;
        return (ascend_range){value, value, 0};
    }
    double value = fus_decode_float(dtype, bits);
    if (isnan(value) || dtype == FUS_F64)
        return ascend_range_of_dtype(dtype);
    return (ascend_range){value, value, holders_of((uint32_t)ascend_bits_of((float)value), NARROW)};
}

ascend_types ascend_holders_of_table(const void *data, int64_t count)
{
    ascend_types holders = NARROW;
    for (int64_t i = 0; i < count && holders; i++)
        holders = holders_of(((const uint32_t *)data)[i], holders);
    return holders;
}

ascend_range ascend_range_of_data(fus_dtype dtype, const void *data, int64_t count)
{
    ascend_range range = ascend_range_of_dtype(dtype);
    if (count == 0 || (count > 1 && (fus_dtype_size(dtype) < 4 || fus_is(dtype, FUS_FLOAT))))
        return range;
    range = range_of_element(dtype, ascend_element(data, dtype, 0));
    for (int64_t i = 1; i < count; i++)
        range = ascend_join_ranges(range, range_of_element(dtype, ascend_element(data, dtype, i)));
    return range;
}

/* A bound on a size, from above or from below, for the whole family. That of an open size leaves
 * room for some arithmetic in 32 bits. */
static double bound_on(int64_t size, bool from_above)
{
    enum { USUAL_BOUND = 1 << 24 };
    if (!fus_varies(size))
        return (double)size;
    if (from_above != (size > 0))
        return 0;
    const int64_t bound = fus_max(fus_estimate(llabs(size)), USUAL_BOUND);
    fus_surely_below(llabs(size), bound + 1);
    return (double)(from_above ? bound : -bound);
}

ascend_range ascend_range_of_access(const fus_shape *space, const fus_affine *at)
{
    const fus_interval visited = fus_visited_positions(space, at);
    return (ascend_range){bound_on(visited.first, false), bound_on(visited.end, true) - 1, 0};
}

ascend_range ascend_join_ranges(ascend_range a, ascend_range b)
{
    return (ascend_range){fmin(a.low, b.low), fmax(a.high, b.high), a.exact & b.exact};
}

bool ascend_is_within(ascend_range range, fus_dtype dtype)
{
    /* Beyond 2^53 a double cannot tell which side of a limit it is on. */
    ascend_range limits = ascend_range_of_dtype(dtype);
    return range.low >= fmax(limits.low, -0x1p53) && range.high <= fmin(limits.high, 0x1p53);
}

/* Ignores wrapping. */
static ascend_range integer_result(fus_op op, ascend_range a, ascend_range b)
{
    switch (op) {
    case FUS_OP_ADD:
        return (ascend_range){a.low + b.low, a.high + b.high, 0};
    case FUS_OP_SUB:
        return (ascend_range){a.low - b.high, a.high - b.low, 0};
    case FUS_OP_MUL: {
        double most = fmax(-a.low, a.high) * fmax(-b.low, b.high);
        return (ascend_range){a.low < 0 || b.low < 0 ? -most : 0, most, 0};
    }
    default:
        return (ascend_range){-INFINITY, INFINITY, 0};
    }
}

static ascend_range range_of_primitive(const fus_body *body, const fus_statement *statement,
                                       const ascend_range *ranges)
{
    const ascend_range a = ranges[statement->args[0]], b = ranges[statement->args[1]];
    const ascend_range any = ascend_range_of_dtype(statement->dtype);
    const bool is_float = fus_is(statement->dtype, FUS_FLOAT);
    const fus_dtype from = body->items[statement->args[0]].dtype;
    switch (statement->op) {
    case FUS_OP_SELECT:
        return ascend_join_ranges(b, ranges[statement->args[2]]);
    case FUS_OP_MAX:
        return (ascend_range){fmax(a.low, b.low), fmax(a.high, b.high), a.exact & b.exact};
    case FUS_OP_MIN:
        return (ascend_range){fmin(a.low, b.low), fmin(a.high, b.high), a.exact & b.exact};
    case FUS_OP_RINT:
        return (ascend_range){floor(a.low), ceil(a.high), 0};
    case FUS_OP_CAST:
        if (is_float)
            return fus_is(from, FUS_FLOAT) && fus_carrier(from) == statement->dtype ? a : any;
        return !fus_is(from, FUS_FLOAT) && ascend_is_within(a, statement->dtype) ? a : any;
    default: {
        ascend_range result = integer_result(statement->op, a, b);
        return !is_float && ascend_is_within(result, statement->dtype) ? result : any;
    }
    }
}

ascend_range *ascend_ranges_of(const ascend_module *module, const fus_kernel *kernel)
{
    ascend_range *ranges = FUS_NEW(module->arena, ascend_range, kernel->body.count);
    for (uint32_t s = 1; s < kernel->body.count; s++) {
        const fus_statement *statement = &kernel->body.items[s];
        const uint32_t *args = statement->args;
        bool picks = statement->op == FUS_OP_MAX || statement->op == FUS_OP_MIN;
        if (fus_reads_memory(statement))
            ranges[s] = module->buffers.items[statement->access.buffer].range;
        else if (statement->action == FUS_POSITION)
            ranges[s] = ascend_range_of_access(&kernel->space, &statement->access.at);
        else if (statement->action == FUS_CHOOSE)
            ranges[s] = ascend_join_ranges(ranges[args[0]], ranges[args[1]]);
        else if (statement->action == FUS_COMPUTE)
            ranges[s] = range_of_primitive(&kernel->body, statement, ranges);
        else if (statement->action == FUS_STORE || (statement->action == FUS_REDUCE && picks))
            ranges[s] = ranges[args[0]];
        else
            ranges[s] = ascend_range_of_dtype(statement->dtype);
    }
    return ranges;
}
