/* Small codes in words. Each group of codes is the digits of a number, and those lie end to end. */
#include "ir/bits.h"
#include "ops/shared/composite.h"
#include "program/lowering.h"

#include <inttypes.h>

enum { MOST_DIGITS = 62 };

typedef struct {
    int64_t radix, digits;
    int width;      /* Of a group's number, in bits. */
    fus_ref places; /* The value of each digit's place, as u64. */
} code_layout;

static code_layout read_layout(fus_lowering *node)
{
    fus_graph *graph = node->graph;
    const int64_t bits = fus_bounded_int(node, "bits", 1, 1, 8);
    const bool has_bits = fus_find_attribute(node->call, "bits");
    if (has_bits != !fus_find_attribute(node->call, "radix") ||
        has_bits != !fus_find_attribute(node->call, "group_size"))
        fus_reject(graph, FUS_INVALID, "expected either \"bits\", or \"radix\" and \"group_size\"");
    code_layout layout = {fus_bounded_int(node, "radix", 1 << bits, 2, UINT8_MAX + 1),
                          fus_bounded_int(node, "group_size", 1, 1, MOST_DIGITS), .width = 1};
    int64_t places[MOST_DIGITS + 1] = {1};
    for (int i = 0; i < layout.digits; i++)
        if (__builtin_mul_overflow(places[i], layout.radix, &places[i + 1])) {
            fus_reject(graph, FUS_INVALID, "%" PRId64 " digits of radix %" PRId64 " exceed int64",
                       layout.digits, layout.radix);
            return layout;
        }
    layout.width = 64 - __builtin_clzll((uint64_t)places[layout.digits] - 1);
    layout.places = fus_const(graph, FUS_U64, &(fus_shape){1, {layout.digits}}, places);
    return layout;
}

static int64_t word_dtype(const fus_call *node, uint32_t slot, int64_t declared)
{
    (void)slot;
    return fus_peek_int(node, "output_type", declared);
}

static fus_ref lower_pack(fus_graph *graph, fus_lowering *node)
{
    const code_layout layout = read_layout(node);
    const fus_dtype word = fus_result_type(node);
    fus_ref x = fus_operand(node, 0);
    const int axis = fus_axis_attribute(node, x, -1), last = fus_rank_of(graph, x) - 1;
    if (word != FUS_U8 && word != FUS_U32)
        fus_reject(graph, FUS_INVALID,
                   "attribute \"output_type\": found %s, expected uint8 or uint32",
                   fus_dtype_name(word));
    if (fus_failed(graph))
        return FUS_NO_REF;
    fus_require_within(graph, "code", fus_cast(graph, x, FUS_I64), 0, layout.radix - 1);
    x = fus_swap_axes(graph, x, axis, last);
    if (layout.digits > 1) {
        x = fus_cast(graph, fus_in_groups(graph, x, layout.digits), FUS_U64);
        x = fus_sum(graph, fus_mul(graph, x, layout.places), fus_bit(last + 1));
        x = fus_squeeze(graph, x, fus_bit(last + 1));
    }
    return fus_swap_axes(graph, fus_pack_bits(graph, x, layout.width, word), axis, last);
}

static fus_ref lower_unpack(fus_graph *graph, fus_lowering *node)
{
    const code_layout layout = read_layout(node);
    fus_ref x = fus_operand(node, 0);
    const int axis = fus_axis_attribute(node, x, -1), last = fus_rank_of(graph, x) - 1;
    const int64_t count = fus_known_int(node, "count", 0);
    fus_shape_from(graph, &count, 1);
    if (fus_failed(graph))
        return FUS_NO_REF;
    const int64_t groups = fus_ceil_div(count, layout.digits);
    fus_shape words = fus_shape_of(graph, x);
    words.dims[axis] = fus_ceil_div(groups * layout.width, fus_dtype_bits(fus_type_of(graph, x)));
    if (!fus_expect_shape(node, 0, &words))
        return FUS_NO_REF;
    x = fus_unpack_bits(graph, fus_swap_axes(graph, x, axis, last), layout.width, groups);
    if (layout.digits > 1) {
        x = fus_div(graph, fus_align(graph, fus_cast(graph, x, FUS_U64), 0, last + 2),
                    layout.places);
        x = fus_ungrouped(graph, fus_with_int(graph, x, FUS_OP_REM, layout.radix), count);
    }
    return fus_swap_axes(graph, x, axis, last);
}

/* clang-format off */
const fus_operator fus_packing_operators[] = {
    {"Pack", 29, FUS_ONLY(U8), fus_slots_x, .attributes = "axis bits group_size output_type radix",
     .infer_dtype = word_dtype, .lower = lower_pack},
    {"Unpack", 29, FUS_ONLY(U8) | FUS_ONLY(U32), FUS_SLOTS({"X", FUS_T}, {"count", FUS_ONLY(I64)}),
     FUS_SLOTS({"Y", FUS_ONLY(U8)}), .attributes = "axis bits group_size radix",
     .lower = lower_unpack},
    {0},
};
/* clang-format on */
