#include "ir/range.h"

#include "base/integer.h"

#include <float.h>
#include <math.h>
#include <string.h>

enum { DEEPEST_LOOK = 8, SHORTEST_REMEMBERED = 4096 };

static const fus_range anything = {INT64_MIN, INT64_MAX};

static fus_range range_of_dtype(fus_dtype dtype)
{
    if (!fus_is(dtype, FUS_INTEGER) || fus_dtype_size(dtype) > sizeof(int32_t))
        return anything;
    int64_t levels = INT64_C(1) << 8 * fus_dtype_size(dtype);
    int64_t lowest = fus_is(dtype, FUS_SIGNED) ? -levels / 2 : 0;
    return (fus_range){lowest, lowest + levels - 1};
}

/* Flipping the top bit puts signed bytes in the order of unsigned ones. */
static inline fus_range widen_by_bytes(fus_range range, const uint8_t *bytes, int64_t count,
                                       uint8_t flip)
{
    uint8_t lowest = UINT8_MAX, highest = 0;
    for (int64_t i = 0; i < count; i++) {
        const uint8_t value = bytes[i] ^ flip;
        lowest = value < lowest ? value : lowest;
        highest = value > highest ? value : highest;
    }
    return (fus_range){fus_min(range.lowest, lowest - flip),
                       fus_max(range.highest, highest - flip)};
}

/* Quantised weights are many, and gcc vectorizes only a loop whose length it knows. */
static fus_range range_of_bytes(const uint8_t *bytes, int64_t count, uint8_t flip)
{
    enum { BLOCK = 1024 };
    fus_range range = {INT64_MAX, INT64_MIN};
    for (; count > BLOCK; count -= BLOCK, bytes += BLOCK)
        range = widen_by_bytes(range, bytes, BLOCK, flip);
    return widen_by_bytes(range, bytes, count, flip);
}

static fus_range range_of_words(const int32_t *words, int64_t count)
{
    fus_range range = {INT64_MAX, INT64_MIN};
    for (int64_t i = 0; i < count; i++)
        range = (fus_range){fus_min(range.lowest, words[i]), fus_max(range.highest, words[i])};
    return range;
}

static fus_status scan_for_range(void *job, void *result, fus_error *error)
{
    (void)error;
    const fus_node *node = job;
    const int64_t count = fus_elements(&node->shape);
    *(fus_range *)result =
        node->dtype == FUS_I32
            ? range_of_words(node->data, count)
            : range_of_bytes(node->data, count, node->dtype == FUS_I8 ? 0x80 : 0);
    return FUS_OK;
}

static fus_status scan_for_magnitudes(void *job, void *result, fus_error *error)
{
    (void)error;
    const fus_node *node = job;
    fus_magnitudes found = {INFINITY, 0};
    for (int64_t i = fus_elements(&node->shape); i-- > 0;) {
        const double size = fabs(node->dtype == FUS_F32 ? ((const float *)node->data)[i]
                                                        : ((const double *)node->data)[i]);
        if (size < found.least && size != 0)
            found.least = size;
        if (!(size <= found.greatest))
            found.greatest = isnan(size) ? INFINITY : size;
    }
    *(fus_magnitudes *)result = found;
    return FUS_OK;
}

/* Leaves `fact` as it is if there is no memory to remember it. */
static void learn(const fus_graph *graph, fus_node node, fus_store_filler *scan, void *fact,
                  size_t size)
{
    const void *found;
    if (fus_elements(&node.shape) < SHORTEST_REMEMBERED)
        (void)scan(&node, fact, NULL);
    else if (fus_lease(graph->leases, fus_hash_extend(node.hash, "scan", sizeof "scan"), size, scan,
                       &node, &found, graph->error) == FUS_OK)
        memcpy(fact, found, size);
}

static fus_range range_of_const(const fus_graph *graph, const fus_node *node)
{
    fus_range range = range_of_dtype(node->dtype);
    if (fus_elements(&node->shape) > 0 &&
        (node->dtype == FUS_I8 || node->dtype == FUS_U8 || node->dtype == FUS_I32))
        learn(graph, *node, scan_for_range, &range, sizeof range);
    return range;
}

static fus_range look(const fus_graph *graph, fus_ref x, int depth)
{
    const fus_node *node = fus_at(graph, x);
    const fus_range whole = range_of_dtype(node->dtype);
    if (node->op == FUS_OP_CONST)
        return range_of_const(graph, node);
    bool is_followed = node->op == FUS_OP_ADD || node->op == FUS_OP_SUB ||
                       node->op == FUS_OP_VIEW || node->op == FUS_OP_CAST;
    if (whole.highest == anything.highest) /* A sum of such could overflow here. */
        is_followed =
            node->dtype == FUS_I64 && (node->op == FUS_OP_VIEW || node->op == FUS_OP_CAST);
    if (!is_followed || depth == DEEPEST_LOOK)
        return whole;

    fus_range range = look(graph, node->args[0], depth + 1);
    if (node->arg_count > 1) {
        const fus_range other = look(graph, node->args[1], depth + 1);
        if (node->op == FUS_OP_ADD)
            range = (fus_range){range.lowest + other.lowest, range.highest + other.highest};
        else if (node->op == FUS_OP_SUB)
            range = (fus_range){range.lowest - other.highest, range.highest - other.lowest};
        else
            range = (fus_range){fus_min(range.lowest, other.lowest),
                                fus_max(range.highest, other.highest)};
    }
    return fus_is_inside(range, whole.lowest, whole.highest) ? range : whole; /* Else it wraps. */
}

fus_range fus_range_of(const fus_graph *graph, fus_ref x)
{
    return look(graph, x, 0);
}

fus_magnitudes fus_magnitudes_of(const fus_graph *graph, fus_ref x)
{
    const fus_node *node = fus_at(graph, x);
    while (node->op == FUS_OP_VIEW && node->arg_count == 1)
        node = fus_at(graph, node->args[0]);
    fus_magnitudes magnitudes = {0, INFINITY};
    if (node->op == FUS_OP_CONST && (node->dtype == FUS_F32 || node->dtype == FUS_F64))
        learn(graph, *node, scan_for_magnitudes, &magnitudes, sizeof magnitudes);
    return magnitudes;
}

/* The magnitude of a constant that repeats one element, or else 0. */
static double scalar_magnitude(const fus_graph *graph, fus_ref x)
{
    const fus_node *node = fus_at(graph, x);
    const bool is_scalar =
        fus_elements(node->op == FUS_OP_VIEW ? &node->view->source : &node->shape) == 1;
    const double magnitude = is_scalar ? fus_magnitudes_of(graph, x).greatest : 0;
    return isfinite(magnitude) ? magnitude : 0;
}

/* No magnitude is greater, but for rounding. It is infinite unless that is far from overflowing. */
static double bound_on(const fus_graph *graph, fus_ref x, int *looks_left)
{
    const fus_node *node = fus_at(graph, x);
    const fus_op op = node->op;
    if (fus_is(node->dtype, FUS_INTEGER))
        return ldexp(1, 8 * (int)fus_dtype_size(node->dtype));
    const bool selects = op == FUS_OP_VIEW || op == FUS_OP_CONCAT || op == FUS_OP_CAST ||
                         op == FUS_OP_MAX || op == FUS_OP_MIN;
    if ((node->dtype != FUS_F32 && node->dtype != FUS_F64) || --*looks_left < 0)
        return INFINITY;
    double bound = op == FUS_OP_MUL;
    if (op == FUS_OP_DIV)
        bound = bound_on(graph, node->args[0], looks_left) / scalar_magnitude(graph, node->args[1]);
    else if (!selects && op != FUS_OP_ADD && op != FUS_OP_SUB && op != FUS_OP_MUL)
        bound = fus_magnitudes_of(graph, x).greatest;
    else
        for (uint32_t a = 0; a < node->arg_count && isfinite(bound); a++) {
            const double part = bound_on(graph, node->args[a], looks_left);
            bound = selects ? fmax(bound, part) : op == FUS_OP_MUL ? bound * part : bound + part;
        }
    /* Rounding may double a tiny value, so none counts as less than the least normal one. */
    return bound <= FLT_MAX / 2 ? fmax(bound, FLT_MIN) : INFINITY;
}

bool fus_is_finite(const fus_graph *graph, fus_ref x)
{
    enum { MOST_LOOKS = 256 };
    return isfinite(bound_on(graph, x, &(int){MOST_LOOKS}));
}

bool fus_has_normal_products(const fus_graph *graph, fus_ref a, fus_ref b)
{
    const fus_magnitudes left = fus_magnitudes_of(graph, a), right = fus_magnitudes_of(graph, b);
    return left.least * right.least >= FLT_MIN && left.greatest * right.greatest <= FLT_MAX;
}
