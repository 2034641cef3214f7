/* Resizing, one axis after another. Where each result is read from, and with what weights, depends
 * only on shapes and attributes, so it is tabulated here, in doubles. */
#include "ops/shared/composite.h"
#include "program/lowering.h"

#include <inttypes.h>
#include <math.h>

enum { LARGEST_TABLE = 1 << 26 };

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
    /* The scale is length / extent. Kept apart, they leave a coordinate that is whole exactly so.
     */
    double length;
    double start, end; /* Of the crop, as fractions. */
    bool has_float_scale;
    int64_t open_extent, open_count; /* Of which the first two are estimates. */
} stretch;

/* A coordinate of the result, divided by the scale. A float stands for a scale such as 1/3 only
 * roughly, and so the quotient is rounded to one too, or it could just miss a whole number. */
static double unscale(const method *how, const stretch *axis, double coordinate)
{
    const double quotient = coordinate * (double)axis->extent / axis->length;
    const bool is_rough = how->filter == NEAREST && axis->has_float_scale && quotient < 0x1p22;
    return is_rough ? (double)(float)quotient : quotient;
}

/* The coordinate in the source of result number `position`. */
static double source_of(const method *how, const stretch *axis, int64_t position)
{
    const double at = (double)position, extent = (double)axis->extent, last = extent - 1;
    const double steps = (double)axis->count - 1; /* From the first result to the last. */
    const double centre = unscale(how, axis, at + 0.5);
    switch (how->mapping) {
    case HALF_PIXEL_SYMMETRIC:
        return extent / 2 * (1 - (double)axis->count / axis->length) + centre - 0.5;
    case PYTORCH_HALF_PIXEL:
        return axis->count > 1 ? centre - 0.5 : 0;
    case ALIGN_CORNERS:
        return axis->count > 1 ? at * last / steps : 0;
    case ASYMMETRIC:
        return unscale(how, axis, at);
    case TF_HALF_PIXEL:
        return centre;
    case CROP:
        if (axis->count == 1)
            return (axis->start + axis->end) * last / 2;
        return axis->start * last + at * (axis->end - axis->start) * last / steps;
    default:
        return centre - 0.5;
    }
}

static int64_t clamp_to(const stretch *axis, double coordinate)
{
    return (int64_t)fmin(fmax(coordinate, 0), (double)(axis->extent - 1));
}

static double round_by(rounding rule, const stretch *axis, double coordinate)
{
    switch (rule) {
    case HALF_DOWN:
        return ceil(coordinate - 0.5);
    case HALF_UP:
        return floor(coordinate + 0.5);
    case DOWN:
        return floor(coordinate);
    case UP:
        return ceil(coordinate);
    default:
        return axis->count < axis->extent ? ceil(coordinate) : floor(coordinate);
    }
}

/* A table holds for one size. */
static void fix_sizes(fus_graph *graph, const stretch *axis)
{
    fus_fixed(graph, axis->open_extent);
    fus_fixed(graph, axis->open_count);
}

/* Whether an axis that only repeats its elements at one size does so at all. Floats could make a
 * very long one err. */
static bool is_periodic(const method *how, const stretch *axis)
{
    enum { LONGEST = 1 << 18 };
    return how->filter == NEAREST && how->mapping != ALIGN_CORNERS && how->mapping != CROP &&
           fus_surely_below(axis->open_count, LONGEST);
}

static fus_ref pick_nearest(fus_graph *graph, fus_ref x, int a, const stretch *axis,
                            const method *how)
{
    int64_t *picks = FUS_NEW(graph->arena, int64_t, axis->count);
    bool only_repeats = axis->count % axis->extent == 0;
    for (int64_t i = 0; i < axis->count; i++) {
        picks[i] = clamp_to(axis, round_by(how->rounding, axis, source_of(how, axis, i)));
        only_repeats = only_repeats && picks[i] == i / (axis->count / axis->extent);
    }
    if (!only_repeats) {
        fix_sizes(graph, axis);
        return fus_take(graph, x, fus_const(graph, FUS_I64, &(fus_shape){1, {axis->count}}, picks),
                        a);
    }
    x = fus_join_axes(graph, x, a + 1, a + 1);
    fus_shape repeated = fus_shape_of(graph, x);
    repeated.dims[a + 1] = axis->count / axis->extent;
    return fus_join_axes(graph, fus_broadcast(graph, x, &repeated), a, a + 2);
}

/* A triangle, or Keys's cubic. */
static double weight_at(const method *how, double distance)
{
    const double a = how->cubic_coefficient;
    if (how->filter == LINEAR)
        return fmax(1 - distance, 0);
    if (distance <= 1)
        return ((a + 2) * distance - (a + 3)) * distance * distance + 1;
    return distance < 2 ? a * (((distance - 5) * distance + 8) * distance - 4) : 0;
}

/* Antialiasing widens the filter by as much as the axis shrinks. */
static double filter_width(const method *how, const stretch *axis)
{
    return how->antialiases ? fmax((double)axis->extent / axis->length, 1) : 1;
}

/* The number of elements that go into one result. */
static double taps_of(const method *how, const stretch *axis)
{
    double radius = (how->filter == CUBIC ? 2 : 1) * filter_width(how, axis);
    return how->filter == NEAREST ? 1 : 2 * ceil(radius);
}

static fus_ref interpolate(fus_graph *graph, fus_ref x, int a, const stretch *axis,
                           const method *how)
{
    const int64_t taps = (int64_t)taps_of(how, axis), count = axis->count;
    int64_t *picks = FUS_NEW(graph->arena, int64_t, taps * count);
    double *weights = FUS_NEW(graph->arena, double, taps *count);
    for (int64_t i = 0; i < count; i++) {
        double source = source_of(how, axis, i), total = 0;
        for (int64_t tap = 0; tap < taps; tap++) {
            double at = floor(source) + 1 - (double)taps / 2 + (double)tap;
            int64_t pick = picks[tap * count + i] = clamp_to(axis, at);
            if (!how->excludes_outside || (double)pick == at)
                total += weights[tap * count + i] =
                    weight_at(how, fabs(at - source) / filter_width(how, axis));
        }
        for (int64_t tap = 0; total != 0 && tap < taps; tap++)
            weights[tap * count + i] /= total;
    }
    const fus_shape table = {2, {taps, count}};
    fus_ref picked = fus_take(graph, x, fus_const(graph, FUS_I64, &table, picks), a);
    fus_ref factors =
        fus_cast(graph, fus_const(graph, FUS_F64, &table, weights), fus_type_of(graph, x));
    factors = fus_align(graph, factors, a, fus_rank_of(graph, picked));
    return fus_squeeze(graph, fus_sum(graph, fus_mul(graph, picked, factors), fus_bit(a)),
                       fus_bit(a));
}

static fus_ref extrapolate(fus_graph *graph, fus_ref y, int a, const stretch *axis,
                           const method *how)
{
    bool *is_inside = FUS_NEW(graph->arena, bool, axis->count);
    for (int64_t i = 0; i < axis->count; i++) {
        double source = source_of(how, axis, i);
        is_inside[i] = source >= 0 && source <= (double)(axis->extent - 1);
    }
    fus_ref mask = fus_const(graph, FUS_BOOL, &(fus_shape){1, {axis->count}}, is_inside);
    return fus_select(graph, fus_align(graph, mask, a, fus_rank_of(graph, y)), y,
                      fus_like(graph, y, how->extrapolation));
}

static bool is_changed(const stretch *axis)
{
    return axis->length != (double)axis->extent || axis->start != 0 || axis->end != 1;
}

static fus_ref resize(fus_graph *graph, fus_ref x, const stretch *axes, const method *how)
{
    fus_dtype dtype = fus_type_of(graph, x);
    fus_shape shape = fus_shape_of(graph, x);
    for (int a = 0; a < shape.rank; a++) {
        if (axes[a].extent == 0 && axes[a].count > 0)
            fus_reject(graph, FUS_INVALID, "axis %d is empty, so it cannot grow", a);
        if (is_changed(&axes[a]) && (double)axes[a].count * taps_of(how, &axes[a]) > LARGEST_TABLE)
            fus_reject(graph, FUS_UNSUPPORTED, "axis %d needs more than %d weights, the limit", a,
                       LARGEST_TABLE);
        const int64_t times = axes[a].count / fus_max(axes[a].extent, 1);
        if (times == 0 || axes[a].open_count != fus_times(times, axes[a].open_extent) ||
            (is_changed(&axes[a]) && !is_periodic(how, &axes[a])))
            fix_sizes(graph, &axes[a]);
        shape.dims[a] = fus_varies(axes[a].open_count) ? axes[a].open_count : axes[a].count;
    }
    shape = fus_shape_from(graph, shape.dims, shape.rank);
    if (fus_failed(graph) || fus_elements(&shape) == 0)
        return fus_filled(graph, dtype, &shape, 0);

    bool needs_rounding = how->filter != NEAREST && !fus_is(dtype, FUS_FLOAT);
    if (how->filter != NEAREST)
        x = needs_rounding ? fus_cast(graph, x, FUS_F64) : fus_widen(graph, x);
    for (int a = shape.rank; a-- > 0 && !fus_failed(graph);)
        if (is_changed(&axes[a]))
            x = (how->filter == NEAREST ? pick_nearest : interpolate)(graph, x, a, &axes[a], how);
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
    for (int a = 0; a < shape.rank; a++) {
        const int64_t extent = fus_estimate(shape.dims[a]);
        all.axes[a] = (stretch){extent,
                                extent,
                                (double)extent,
                                .end = 1,
                                .open_extent = shape.dims[a],
                                .open_count = shape.dims[a]};
    }
    all.count = fus_axis_list(node, shape.rank, shape.rank, all.listed);
    return all;
}

/* `scales` is NULL after a failure. */
static void apply_scales(fus_graph *graph, geometry *all, const double *scales)
{
    for (int i = 0; scales && i < all->count; i++) {
        stretch *axis = &all->axes[all->listed[i]];
        axis->has_float_scale = true;
        axis->length = scales[i] * (double)axis->extent;
        if (!(scales[i] > 0 && axis->length < (double)FUS_MAX_ELEMENTS)) {
            fus_reject(graph, FUS_INVALID,
                       "found scale %g, expected one above 0 that gives at most 2^56 elements",
                       scales[i]);
            return;
        }
        /* A scale is a float, and so 0.7 of 10 is 7 only if their product is rounded to one. */
        axis->count = (int64_t)(axis->length < 0x1p23 ? (double)(float)axis->length : axis->length);
        axis->length = fmax(axis->length, (double)axis->count);
        const bool is_whole = scales[i] == floor(scales[i]) && fus_varies(axis->open_extent) &&
                              fus_surely_below(axis->open_extent, (int64_t)(0x1p23 / scales[i]));
        axis->open_count =
            is_whole ? fus_times((int64_t)scales[i], axis->open_extent) : axis->count;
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
        axis->open_count = sizes.items[i];
        axis->count = fus_estimate(sizes.items[i]);
        axis->length = (double)axis->count;
        scale = (policy == NOT_LARGER ? fmin : fmax)(scale, axis->length / (double)axis->extent);
    }
    for (int i = 0; policy != STRETCH && !fus_failed(node->graph) && i < all->count; i++) {
        stretch *axis = &all->axes[all->listed[i]];
        axis->length = scale * (double)axis->extent;
        axis->open_count = axis->count =
            (int64_t)fmin(axis->length + 0.5, (double)FUS_MAX_ELEMENTS);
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
