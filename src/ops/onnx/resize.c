/* Resizing, one axis after another. Where each result is read from, and with what weights, depends
 * only on sizes and attributes. It is worked out in doubles: once if the sizes are fixed, and else
 * by small kernels of each run. */
#include "ops/conv/window.h"
#include "ops/shared/composite.h"
#include "program/lowering.h"
#include "reference/reference.h"

#include <inttypes.h>
#include <math.h>

typedef enum { NEAREST, LINEAR, CUBIC } filter;
typedef enum { HALF_DOWN, HALF_UP, DOWN, UP, DOWN_IF_GROWING } rounding;
typedef enum {
    HALF_PIXEL,
    HALF_PIXEL_SYMMETRIC,
    PYTORCH_HALF_PIXEL,
    ALIGN_CORNERS,
    ASYMMETRIC,
    TF_HALF_PIXEL,
    CROP,
} mapping;

typedef struct {
    filter filter;
    rounding rounding;
    mapping mapping;
    bool antialiases, excludes_outside;
    double cubic_coefficient, extrapolation;
} method;

typedef struct {
    int64_t extent, count; /* Before and after. */
    double scale;          /* If 0, it is count / extent. */
    bool has_float_scale;
    double start, end; /* Of the crop, as fractions. */
} stretch;

static fus_ref as_double(fus_graph *graph, int64_t size)
{
    return fus_cast(graph, fus_int(graph, FUS_I64, size), FUS_F64);
}

/* The scale is length / extent. Kept apart, they leave a coordinate that is whole exactly so. */
static fus_ref length_of(fus_graph *graph, const stretch *axis)
{
    const fus_ref count = as_double(graph, axis->count);
    if (axis->scale == 0)
        return count;
    const fus_ref length = fus_with(graph, as_double(graph, axis->extent), FUS_OP_MUL, axis->scale);
    return axis->has_float_scale ? fus_maximum(graph, length, count) : length;
}

/* Coordinates of the result, divided by the scale. A float stands for a scale such as 1/3 only
 * roughly, and so the quotient is rounded to one too, or it could just miss a whole number. */
static fus_ref unscale(fus_graph *graph, const method *how, const stretch *axis, fus_ref at)
{
    const fus_ref quotient =
        fus_div(graph, fus_mul(graph, at, as_double(graph, axis->extent)), length_of(graph, axis));
    if (how->filter != NEAREST || !axis->has_float_scale)
        return quotient;
    const fus_ref rough = fus_cast(graph, fus_cast(graph, quotient, FUS_F32), FUS_F64);
    return fus_select(graph, fus_with(graph, quotient, FUS_OP_LT, 0x1p22), rough, quotient);
}

/* For each result, its coordinate in the source. */
static fus_ref sources_of(fus_graph *graph, const method *how, const stretch *axis)
{
    const fus_ref at = fus_cast(graph, fus_iota(graph, axis->count), FUS_F64);
    const fus_ref extent = as_double(graph, axis->extent), count = as_double(graph, axis->count);
    const fus_ref last = fus_with(graph, extent, FUS_OP_SUB, 1);
    const fus_ref steps = fus_with(graph, count, FUS_OP_SUB, 1); /* Between the end results. */
    fus_ref centre = unscale(graph, how, axis, fus_with(graph, at, FUS_OP_ADD, 0.5));
    const mapping map = how->mapping;
    if (axis->count == 1 && (map == PYTORCH_HALF_PIXEL || map == ALIGN_CORNERS))
        return at;
    if (map == ASYMMETRIC || map == TF_HALF_PIXEL)
        return map == ASYMMETRIC ? unscale(graph, how, axis, at) : centre;
    if (map == CROP && axis->count == 1)
        return fus_add(graph, at, fus_with(graph, last, FUS_OP_MUL, (axis->start + axis->end) / 2));
    if (map == CROP || map == ALIGN_CORNERS) {
        const fus_ref way = fus_with(graph, at, FUS_OP_MUL, axis->end - axis->start);
        return fus_add(graph, fus_with(graph, last, FUS_OP_MUL, axis->start),
                       fus_div(graph, fus_mul(graph, way, last), steps));
    }
    if (map == HALF_PIXEL_SYMMETRIC) {
        const fus_ref cut =
            fus_sub(graph, fus_like(graph, at, 1), fus_div(graph, count, length_of(graph, axis)));
        centre =
            fus_add(graph, fus_mul(graph, fus_with(graph, extent, FUS_OP_DIV, 2), cut), centre);
    }
    return fus_with(graph, centre, FUS_OP_SUB, 0.5);
}

static fus_ref clamp_to(fus_graph *graph, const stretch *axis, fus_ref coordinates)
{
    return fus_binary(graph, FUS_OP_MIN, fus_with(graph, coordinates, FUS_OP_MAX, 0),
                      as_double(graph, fus_minus(axis->extent, 1)));
}

static fus_ref nearest_to(fus_graph *graph, const method *how, const stretch *axis)
{
    rounding rule = how->rounding;
    if (rule == DOWN_IF_GROWING)
        rule = fus_below(axis->count, axis->extent) ? UP : DOWN;
    fus_ref at = sources_of(graph, how, axis);
    if (rule == HALF_DOWN || rule == HALF_UP)
        at = fus_with(graph, at, rule == HALF_UP ? FUS_OP_ADD : FUS_OP_SUB, 0.5);
    at = fus_unary(graph, rule == HALF_DOWN || rule == UP ? FUS_OP_CEIL : FUS_OP_FLOOR, at);
    return fus_cast(graph, clamp_to(graph, axis, at), FUS_I64);
}

/* How often each element is repeated, if that is all that happens to the axis; else 0. A short axis
 * shows it for all but a very long one, where floats could err. */
static int64_t count_repeats(fus_graph *graph, const method *how, const stretch *axis)
{
    enum { SHORT = 3, LONGEST = 1 << 18 };
    if (how->mapping == ALIGN_CORNERS || how->mapping == CROP ||
        axis->scale != floor(axis->scale) || !fus_below(axis->count, LONGEST) ||
        !fus_divides(axis->extent, axis->count))
        return 0;
    const int64_t times = fus_pin(fus_over(axis->count, axis->extent));
    stretch sample = *axis;
    sample.extent = SHORT;
    sample.count = SHORT * times;
    const int64_t *picks = fus_evaluate(graph, nearest_to(graph, how, &sample), NULL);
    for (int64_t i = 0; i < sample.count; i++)
        if (!picks || picks[i] != i / times)
            return 0;
    return times;
}

/* A gather would see through a view, and have what lies under it stored in the stated order. */
static fus_ref take_pixels(fus_graph *graph, fus_ref x, fus_ref picks, int a)
{
    const fus_node *node = fus_at(graph, x);
    if (node->op == FUS_OP_VIEW && fus_at(graph, node->args[0])->innermost)
        x = fus_stored_copy(graph, x);
    return fus_take(graph, x, picks, a);
}

static fus_ref pick_nearest(fus_graph *graph, fus_ref x, int a, const stretch *axis,
                            const method *how)
{
    const int64_t times = count_repeats(graph, how, axis);
    if (!times)
        return take_pixels(graph, x, nearest_to(graph, how, axis), a);
    x = fus_join_axes(graph, x, a + 1, a + 1);
    fus_shape repeated = fus_shape_of(graph, x);
    repeated.dims[a + 1] = times;
    return fus_join_axes(graph, fus_broadcast(graph, x, &repeated), a, a + 2);
}

/* Of the powers of x, from the third down. */
static fus_ref cubic(fus_graph *graph, fus_ref x, const double coefficients[4])
{
    fus_ref sum = fus_like(graph, x, coefficients[0]);
    for (int i = 1; i < 4; i++)
        sum = fus_with(graph, fus_mul(graph, sum, x), FUS_OP_ADD, coefficients[i]);
    return sum;
}

/* A triangle, or Keys's cubic. */
static fus_ref weights_at(fus_graph *graph, const method *how, fus_ref distance)
{
    if (how->filter == LINEAR)
        return fus_with(graph, fus_sub(graph, fus_like(graph, distance, 1), distance), FUS_OP_MAX,
                        0);
    const double a = how->cubic_coefficient;
    const fus_ref near = cubic(graph, distance, (const double[]){a + 2, -(a + 3), 0, 1});
    const fus_ref far =
        cubic(graph, fus_with(graph, distance, FUS_OP_MIN, 2), (const double[]){1, -5, 8, -4});
    return fus_select(graph, fus_with(graph, distance, FUS_OP_LE, 1), near,
                      fus_with(graph, far, FUS_OP_MUL, a));
}

/* Antialiasing widens the filter by as much as the axis shrinks. */
static double filter_width(fus_graph *graph, const method *how, const stretch *axis)
{
    if (!how->antialiases)
        return 1;
    const double extent = (double)fus_fixed(graph, axis->extent);
    fus_fixed(graph, axis->count);
    const double *length = fus_evaluate(graph, length_of(graph, axis), NULL);
    return length ? fmax(extent / *length, 1) : 1;
}

/* `picks` and `weights` are [taps, results]. A few taps are elementwise work, which can fuse. */
static fus_ref add_picks(fus_graph *graph, fus_ref x, int a, fus_ref picks, fus_ref weights)
{
    enum { FEW_TAPS = 4 };
    const int rank = fus_rank_of(graph, x);
    const int64_t taps = fus_extent_of(graph, picks, 0);
    if (taps > FEW_TAPS || !fus_is_for_cpu(graph)) {
        x = fus_mul(graph, take_pixels(graph, x, picks, a), fus_align(graph, weights, a, rank + 1));
        return fus_squeeze(graph, fus_sum(graph, x, fus_bit(a)), fus_bit(a));
    }
    fus_ref sum = FUS_NO_REF;
    for (int64_t tap = 0; tap < taps; tap++) {
        const fus_ref term =
            fus_mul(graph, take_pixels(graph, x, fus_entry(graph, picks, 0, tap), a),
                    fus_align(graph, fus_entry(graph, weights, 0, tap), a, rank));
        sum = tap ? fus_add(graph, sum, term) : term;
    }
    return sum;
}

static fus_ref interpolate(fus_graph *graph, fus_ref x, int a, const stretch *axis,
                           const method *how)
{
    const double width = filter_width(graph, how, axis);
    const double radius = ceil((how->filter == CUBIC ? 2 : 1) * width);
    const fus_ref sources = sources_of(graph, how, axis);
    const fus_ref taps = fus_cast(
        graph, fus_positions(graph, (int64_t)fmin(2 * radius, (double)FUS_MAX_ELEMENTS), 0, 2),
        FUS_F64);
    const fus_ref at = fus_add(graph, fus_unary(graph, FUS_OP_FLOOR, sources),
                               fus_with(graph, taps, FUS_OP_ADD, 1 - radius));
    const fus_ref picks = clamp_to(graph, axis, at), zero = fus_like(graph, at, 0);
    const fus_ref distance = fus_unary(graph, FUS_OP_ABS, fus_sub(graph, at, sources));
    fus_ref weights = weights_at(graph, how, fus_with(graph, distance, FUS_OP_DIV, width));
    if (how->excludes_outside)
        weights = fus_select(graph, fus_equal(graph, picks, at), weights, zero);
    const fus_ref total = fus_sum(graph, weights, fus_bit(0));
    weights =
        fus_select(graph, fus_equal(graph, total, zero), weights, fus_div(graph, weights, total));

    return add_picks(graph, x, a, fus_cast(graph, picks, FUS_I64),
                     fus_cast(graph, weights, fus_type_of(graph, x)));
}

static fus_ref extrapolate(fus_graph *graph, fus_ref y, int a, const stretch *axis,
                           const method *how)
{
    const fus_ref sources = sources_of(graph, how, axis);
    const fus_ref is_inside = fus_equal(graph, clamp_to(graph, axis, sources), sources);
    return fus_select(graph, fus_align(graph, is_inside, a, fus_rank_of(graph, y)), y,
                      fus_like(graph, y, how->extrapolation));
}

static bool is_changed(const stretch *axis)
{
    return (axis->scale == 0 ? !fus_matches(axis->count, axis->extent) : axis->scale != 1) ||
           axis->start != 0 || axis->end != 1;
}

/* A gather's result is laid out as its axes are. So if x has its channels last in memory, they are
 * its last axis meanwhile, and each pick is a whole pixel. */
static fus_ref resize_axis(fus_graph *graph, fus_ref x, int a, const stretch *axis,
                           const method *how)
{
    const fus_axes innermost = fus_at(graph, x)->innermost & ~fus_bit(a);
    const int last = fus_rank_of(graph, x) - 1,
              channels = innermost ? __builtin_ctz(innermost) : last;
    x = fus_move_axis(graph, x, channels, last);
    x = (how->filter == NEAREST ? pick_nearest : interpolate)(graph, x, a - (a > channels), axis,
                                                              how);
    return fus_move_axis(graph, x, last, channels);
}

static fus_ref resize(fus_graph *graph, fus_ref x, const stretch *axes, const method *how)
{
    fus_dtype dtype = fus_type_of(graph, x);
    fus_shape shape = fus_shape_of(graph, x);
    for (int a = 0; a < shape.rank; a++) {
        if (axes[a].extent == 0 && axes[a].count > 0)
            fus_reject(graph, FUS_INVALID, "axis %d is empty, so it cannot grow", a);
        shape.dims[a] = axes[a].count;
    }
    shape = fus_shape_from(graph, shape.dims, shape.rank);
    if (fus_failed(graph) || fus_elements(&shape) == 0)
        return fus_filled(graph, dtype, &shape, 0);

    bool needs_rounding = how->filter != NEAREST && !fus_is(dtype, FUS_FLOAT);
    if (how->filter != NEAREST)
        x = needs_rounding ? fus_cast(graph, x, FUS_F64) : fus_widen(graph, x);
    for (int a = shape.rank; a-- > 0 && !fus_failed(graph);)
        if (is_changed(&axes[a]))
            x = resize_axis(graph, x, a, &axes[a], how);
    for (int a = 0; how->mapping == CROP && a < shape.rank; a++)
        if (is_changed(&axes[a]))
            x = extrapolate(graph, x, a, &axes[a], how);
    return needs_rounding ? fus_saturating_cast(graph, fus_unary(graph, FUS_OP_RINT, x), dtype) : x;
}

/* Reading the node */

typedef struct {
    stretch axes[FUS_MAX_RANK];
    int listed[FUS_MAX_RANK], count; /* The axes that the node's lists speak of. */
} geometry;

static geometry unchanged_geometry(fus_lowering *node)
{
    fus_shape shape = fus_shape_of(node->graph, fus_operand(node, 0));
    geometry all = {0};
    for (int a = 0; a < shape.rank; a++)
        all.axes[a] = (stretch){shape.dims[a], shape.dims[a], .end = 1};
    all.count = fus_axis_list(node, shape.rank, shape.rank, all.listed);
    return all;
}

/* A scale is a float, and so 0.7 of 10 is 7 only if their product is rounded to one. The extent may
 * stay open if the scale is a whole number, or is one over such and has not been rounded down. */
static int64_t scaled_count(fus_graph *graph, int64_t extent, double scale)
{
    const double parts = rint(1 / scale);
    if (scale == floor(scale) && scale < 0x1p23 &&
        fus_surely_below(extent, (int64_t)(0x1p23 / scale)))
        return fus_times((int64_t)scale, extent);
    if (scale == (float)(1 / parts) && scale * parts >= 1 && parts < 0x1p21 &&
        fus_surely_below(extent, 1 << 21))
        return fus_over(extent, (int64_t)parts);
    const double length = scale * (double)fus_fixed(graph, extent);
    return (int64_t)(length < 0x1p23 ? (double)(float)length : length);
}

/* `scales` is NULL after a failure. */
static void apply_scales(fus_graph *graph, geometry *all, const double *scales)
{
    for (int i = 0; scales && i < all->count; i++) {
        stretch *axis = &all->axes[all->listed[i]];
        if (!(scales[i] > 0 &&
              scales[i] * (double)fus_estimate(axis->extent) < (double)FUS_MAX_ELEMENTS)) {
            fus_reject(graph, FUS_INVALID,
                       "found scale %g, expected one above 0 that gives at most 2^56 elements",
                       scales[i]);
            return;
        }
        axis->has_float_scale = true;
        axis->scale = scales[i];
        axis->count = scaled_count(graph, axis->extent, scales[i]);
    }
}

static void apply_sizes(fus_lowering *node, geometry *all)
{
    enum { STRETCH, NOT_LARGER };
    int policy = fus_choice(node, "keep_aspect_ratio_policy", "stretch not_larger not_smaller");
    fus_ints sizes = (policy == STRETCH ? fus_known_sizes : fus_known_ints)(node, "sizes");
    if (!fus_expect_count(node, "sizes", sizes, all->count))
        return;
    fus_shape_from(node->graph, sizes.items, sizes.count);
    double scale = NAN;
    for (int i = 0; i < all->count; i++) {
        stretch *axis = &all->axes[all->listed[i]];
        axis->count = sizes.items[i];
        if (policy != STRETCH)
            scale = (policy == NOT_LARGER ? fmin : fmax)(
                scale, (double)axis->count / (double)fus_fixed(node->graph, axis->extent));
    }
    for (int i = 0; policy != STRETCH && !fus_failed(node->graph) && i < all->count; i++) {
        stretch *axis = &all->axes[all->listed[i]];
        axis->scale = scale;
        axis->count = (int64_t)fmin(scale * (double)axis->extent + 0.5, (double)FUS_MAX_ELEMENTS);
    }
}

static method read_method(fus_lowering *node)
{
    method how = {.filter = fus_choice(node, "mode", "nearest linear cubic")};
    /* ONNX Runtime takes an empty rounding as that of opset 10. */
    const fus_attribute *named = fus_attribute_of(node, "nearest_mode", FUS_HOLDS_TEXT);
    how.rounding =
        named && !*named->text
            ? DOWN_IF_GROWING
            : fus_choice(node, "nearest_mode", "round_prefer_floor round_prefer_ceil floor ceil");
    how.mapping = fus_choice(node, "coordinate_transformation_mode",
                             "half_pixel half_pixel_symmetric pytorch_half_pixel align_corners "
                             "asymmetric tf_half_pixel_for_nn tf_crop_and_resize");
    how.antialiases = fus_flag(node, "antialias", false);
    how.excludes_outside = fus_flag(node, "exclude_outside", false);
    how.cubic_coefficient = fus_float_attribute(node, "cubic_coeff_a", -0.75);
    how.extrapolation = fus_float_attribute(node, "extrapolation_value", 0);
    return how;
}

static fus_ref lower_resize(fus_graph *graph, fus_lowering *node)
{
    enum { REGION = 1, SCALES, SIZES };
    method how = read_method(node);
    geometry all = unchanged_geometry(node);
    if (fus_has_elements(node, SCALES) == fus_has_elements(node, SIZES))
        fus_reject(graph, FUS_INVALID, "expected either scales or sizes");
    else if (fus_has_elements(node, SCALES))
        apply_scales(graph, &all, fus_known_floats(node, SCALES, all.count));
    else
        apply_sizes(node, &all);

    const double *region = how.mapping == CROP && fus_has_elements(node, REGION)
                               ? fus_known_floats(node, REGION, 2 * all.count)
                               : NULL;
    for (int i = 0; region && i < all.count; i++) {
        all.axes[all.listed[i]].start = region[i];
        all.axes[all.listed[i]].end = region[all.count + i];
    }
    return fus_failed(graph) ? FUS_NO_REF : resize(graph, fus_operand(node, 0), all.axes, &how);
}

/* Upsample, and the first Resize. */
static fus_ref lower_upsample(fus_graph *graph, fus_lowering *node)
{
    method how = {.rounding = DOWN_IF_GROWING, .mapping = ASYMMETRIC};
    how.filter = fus_choice(node, "mode", "nearest linear");
    geometry all = unchanged_geometry(node);
    const fus_attribute *scales = fus_attribute_of(node, "scales", FUS_HOLDS_FLOATS);
    if (fus_has_operand(node, 1))
        apply_scales(graph, &all, fus_known_floats(node, 1, all.count));
    else if (scales && scales->count == (size_t)all.count)
        apply_scales(graph, &all, scales->floats);
    else
        fus_reject(graph, FUS_INVALID, "attribute \"scales\": expected %d values", all.count);
    return fus_failed(graph) ? FUS_NO_REF : resize(graph, fus_operand(node, 0), all.axes, &how);
}

static fus_ref lower_first_upsample(fus_graph *graph, fus_lowering *node)
{
    method how = {.rounding = DOWN_IF_GROWING, .mapping = ASYMMETRIC};
    how.filter = fus_choice(node, "mode", "nearest bilinear");
    geometry all = unchanged_geometry(node);
    const double scales[] = {1, 1, fus_float_attribute(node, "height_scale", 1),
                             fus_float_attribute(node, "width_scale", 1)};
    if (fus_expect_rank(node, 0, 4, 4))
        apply_scales(graph, &all, scales);
    return fus_failed(graph) ? FUS_NO_REF : resize(graph, fus_operand(node, 0), all.axes, &how);
}

#define RESIZABLE (FUS_NUMBERS | FUS_ONLY(BOOL))
static const fus_slot_rule scaled[] = {{"X", FUS_T}, {"scales", FUS_ONLY(F32)}, {0}};

/* clang-format off */
const fus_operator fus_resize_operators[] = {
    {"Upsample", 1, RESIZABLE, fus_slots_x, .required = "height_scale width_scale",
     .attributes = "mode", .lower = lower_first_upsample},
    {"Upsample", 7, RESIZABLE, fus_slots_x, .required = "scales", .attributes = "mode",
     .lower = lower_upsample},
    {"Upsample", 9, RESIZABLE, scaled, .attributes = "mode", .lower = lower_upsample},
    {"Resize",  10, RESIZABLE, scaled, .attributes = "mode", .lower = lower_upsample},
    {"Resize",  11, RESIZABLE,
     FUS_SLOTS({"X", FUS_T}, {"roi", FUS_FLOATS | FUS_OPTIONAL},
               {"scales", FUS_ONLY(F32) | FUS_OPTIONAL}, {"sizes", FUS_ONLY(I64) | FUS_OPTIONAL}),
     .attributes = "antialias axes coordinate_transformation_mode cubic_coeff_a exclude_outside "
                   "extrapolation_value keep_aspect_ratio_policy mode nearest_mode",
     .may_be_empty = "nearest_mode", .lower = lower_resize},
    {0},
};
/* clang-format on */
