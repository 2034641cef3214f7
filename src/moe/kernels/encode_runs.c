/* The quantisers of combine, INT8 and MX, whose small groups find their own scales.
 *
 * They read the token itself, a run at a time, so that waiting for memory overlaps with the
 * arithmetic. Blocks are dealt, which brings a group's elements into the same few lanes and lets
 * four vectors of codes be stored as one.
 */
#include "moe/kernels/block.h"

#include <math.h>
#include <string.h>

enum {
    RUN = FUS_ROW_PADDING,
    MX_GROUPS = RUN / FUS_MX_GROUP,
    NOT_FINITE = 0xff, /* An exponent of f32. */
    NAN_CODE = 0x7f,   /* Of either FP8. */
};

/* Asks for what a later block will read and write. */
FUS_INLINE void prefetch_block(const fus_u16 *values, const char *codes)
{
    UNROLLED
    for (int line = 0; line < 2 * BLOCK; line += 64)
        __builtin_prefetch((const char *)values + line + STREAM_DISTANCE);
    __builtin_prefetch(codes + STREAM_DISTANCE / 2, 1);
}

/* INT8 */

/* Of each lane of a dealt block, where a group is two lanes. */
FUS_INLINE fus_f32v int8_scales(block values)
{
    fus_i32v largest = magnitudes(values.vectors[0]);
    UNROLLED
    for (int j = 1; j < BLOCK_VECTORS; j++)
        largest = fus_max_i32(largest, magnitudes(values.vectors[j]));
    largest = fus_max_i32(largest, FUS_SHUFFLE(largest, largest, NEIGHBOURS));
    return FUS_BLEND(largest < FUS_F32_INFINITY, (fus_f32v)largest * (1.0F / INT8_MAX),
                     fus_splat_f32(NAN));
}

/* A group of zeros, whose scale is 0, and one whose scale is NaN, get codes of 0. */
FUS_INLINE void encode_int8(fus_dtype token, const fus_u16 *run, char *codes, char *scales)
{
    /* Two loops, or each division would wait for the long chain that finds its divisor. */
    block values[RUN / BLOCK];
    fus_f32v divisors[RUN / BLOCK];
    UNROLLED
    for (int i = 0; i < RUN / BLOCK; i++) {
        values[i] = load_dealt(token, run, i * BLOCK);
        divisors[i] = int8_scales(values[i]);
    }
    UNROLLED
    for (int i = 0; i < RUN / BLOCK; i++) {
        prefetch_block(run + i * BLOCK, codes + i * BLOCK);
        fus_u32v bytes = {0};
        UNROLLED
        for (int j = 0; j < BLOCK_VECTORS; j++) {
            fus_f32v quotients = round_to(FUS_F16, values[i].vectors[j] / divisors[i]);
            bytes |= move_byte((fus_u32v)(quotients + FUS_ROUNDER), 0, j);
        }
        fus_store_u32((fus_u32 *)(codes + i * BLOCK), bytes & (fus_u32v)(divisors[i] > 0),
                      FUS_LANES);
    }
    for (int i = 0; i < RUN / BLOCK; i += 2)
        store_floats(token, scales, i * BLOCK / FUS_INT8_GROUP,
                     FUS_SHUFFLE(divisors[i], divisors[i + 1], FUS_EVEN_LANES), FUS_LANES);
}

/* MX */

/* The codes of finite magnitudes, saturating, in the low byte of each lane. Added to a number whose
 * last place is that of its code, a magnitude rounds itself, and leaves its significand in the low
 * bits. That number's own low bits correct the bias of the exponent, which is added to them. */
FUS_INLINE fus_u32v float8_codes(fus_dtype element, fus_f32v sizes)
{
    const bool is_e4m3 = element == FUS_F8E4M3FN;
    const int fraction = is_e4m3 ? 3 : 2, cut = 23 - fraction, least_exponent = is_e4m3 ? 121 : 113;
    const int correction = -((least_exponent + cut) << fraction) & 0xff;
    sizes = fus_at_most(sizes, is_e4m3 ? 448 : 57344);
    fus_i32v power =
        fus_max_i32((fus_i32v)sizes & FUS_F32_INFINITY, fus_splat_i32(least_exponent << 23));
    fus_u32v sum = (fus_u32v)(sizes + (fus_f32v)(power + (cut << 23 | correction)));
    return sum + (sum >> cut);
}

/* Writes the scales of a run's groups, and the factors that bring their elements into range. */
FUS_INLINE void find_mx_scales(fus_dtype token, fus_dtype element, const fus_u16 *run,
                               fus_u8 *scales, float *factors)
{
    fus_i16 largest[MX_GROUPS];
    UNROLLED
    for (int group = 0; group < MX_GROUPS; group++) {
        fus_i16 most = 0;
        for (int i = 0; i < FUS_MX_GROUP; i++) { /* Compilers vectorise this. */
            fus_i16 size = (fus_i16)(run[group * FUS_MX_GROUP + i] & INT16_MAX);
            most = (fus_i16)(size > most ? size : most);
        }
        largest[group] = most;
    }
    for (int group = 0; group < MX_GROUPS; group += FUS_LANES) {
        int lanes = lanes_before(MX_GROUPS, group);
        fus_i32v exponent = (fus_i32v)load_floats(token, largest, group, lanes) >> 23;
        fus_i32v scale =
            fus_max_i32(exponent - (element == FUS_F8E4M3FN ? 8 : 15), fus_splat_i32(0));
        fus_store_u8(scales + group, (fus_u8v)(scale | (exponent == NOT_FINITE)), lanes);
        fus_store_f32(factors + group, (fus_f32v)((254 - scale) << 23 & (exponent > 0)), lanes);
    }
}

FUS_INLINE void encode_microscaled(fus_dtype token, fus_dtype element, const fus_u16 *run,
                                   char *codes, fus_u8 *scales)
{
    const fus_i32v lane = {FUS_LOW_LANES, FUS_HIGH_LANES};
    float factors[MX_GROUPS];
    find_mx_scales(token, element, run, scales, factors);
    UNROLLED
    for (int at = 0; at < RUN; at += BLOCK) {
        prefetch_block(run + at, codes + at);
        fus_f32v factor = fus_splat_f32(factors[at / FUS_MX_GROUP]);
        if (BLOCK / FUS_MX_GROUP == 2)
            factor = FUS_BLEND(lane < FUS_LANES / 2, factor,
                               fus_splat_f32(factors[(at + BLOCK - 1) / FUS_MX_GROUP]));
        block values = load_dealt(token, run, at);
        fus_u32v bytes = {0}, top_bytes = {0};
        UNROLLED
        for (int j = 0; j < BLOCK_VECTORS; j++) {
            bytes |=
                move_byte(float8_codes(element, fus_abs_f32(values.vectors[j]) * factor), 0, j);
            top_bytes |= move_byte((fus_u32v)values.vectors[j], 3, j);
        }
        fus_store_u32((fus_u32 *)(codes + at), bytes | (top_bytes & 0x80808080), FUS_LANES);
    }
    for (int group = 0; group < MX_GROUPS; group++)
        if (scales[group] == NOT_FINITE)
            memset(codes + group * FUS_MX_GROUP, NAN_CODE, FUS_MX_GROUP);
}

/* Rows */

FUS_INLINE void encode_run_of(fus_dtype token, fus_dtype element, const fus_u16 *run, char *codes,
                              char *scales)
{
    if (element == FUS_I8)
        encode_int8(token, run, codes, scales);
    else if (element == FUS_F8E4M3FN)
        encode_microscaled(token, FUS_F8E4M3FN, run, codes, (fus_u8 *)scales);
    else
        encode_microscaled(token, FUS_F8E5M2, run, codes, (fus_u8 *)scales);
}

static void encode_run(const fus_wire *wire, const fus_u16 *run, char *codes, char *scales)
{
    __builtin_prefetch(scales + STREAM_DISTANCE / 8, 1);
    if (wire->token == FUS_BF16)
        encode_run_of(FUS_BF16, wire->element, run, codes, scales);
    else
        encode_run_of(FUS_F16, wire->element, run, codes, scales);
}

void FUS_PER_ISA(fus_encode_runs)(const fus_wire *wire, const void *token, char *row)
{
    const fus_u16 *values = token;
    char *scales = row + wire->scales_at;
    int64_t at = 0, scale_bytes = RUN / wire->group * (int64_t)fus_dtype_size(wire->scale);
    for (; at + RUN <= wire->hidden; at += RUN, scales += scale_bytes)
        encode_run(wire, values + at, row + at, scales);
    if (at == wire->hidden)
        return;
    /* Zeros fill the last run, and become the wire's padding. */
    fus_u16 last[RUN] = {0};
    char last_codes[RUN], last_scales[RUN / FUS_INT8_GROUP * sizeof *last];
    memcpy(last, values + at, (size_t)(wire->hidden - at) * sizeof *last);
    encode_run(wire, last, last_codes, last_scales);
    memcpy(row + at, last_codes, (size_t)(wire->scales_at - at));
    memcpy(scales, last_scales, (size_t)(row + wire->bytes - scales));
}
