/* linalg's matrix products, convolutions and pools. Each is a loop nest, spelt as an equation.
 *
 * A small letter is a loop. D, H and W are the axes that windows slide along: H is h * stride +
 * y * dilation, and likewise D with d and z, and W with w and x. Empty terms are zero points.
 */
#include "frontend/mlir/nest.h"

#include <inttypes.h>
#include <string.h>

typedef struct {
    mlir_converter *converter;
    char loops[FUS_MAX_RANK + 1];
} equation;

static const mlir_affine *make(const equation *self, mlir_affine x)
{
    return MLIR_KEEP(self->converter->arena, mlir_affine, x);
}

static const mlir_affine *loop_named(const equation *self, char letter)
{
    return make(self, (mlir_affine){MLIR_VARIABLE, strchr(self->loops, letter) - self->loops});
}

/* A loop times its entry in an attribute that has one number, or one for each window. */
static const mlir_affine *scaled(const equation *self, char letter, const char *name, int window)
{
    mlir_converter *converter = self->converter;
    mlir_ints list = {{1}, 1};
    if (mlir_has_attribute(converter, name))
        list = mlir_integers(converter, name);
    if (list.count != 1 && list.count <= window)
        mlir_reject(converter, FUS_INVALID, "%s: expected a number for each spatial axis", name);
    const mlir_affine *scale =
        make(self, (mlir_affine){MLIR_CONSTANT, list.items[list.count == 1 ? 0 : window]});
    return make(self,
                (mlir_affine){MLIR_PRODUCT, .left = loop_named(self, letter), .right = scale});
}

static mlir_map term_map(const equation *self, const char *term)
{
    static const char sliding[] = "DHW", positions[] = "dhw", offsets[] = "zyx";
    mlir_map map = {.variable_count = (uint32_t)strlen(self->loops)};
    for (int window = 0; *term; term++) {
        const char *axis = strchr(sliding, *term);
        mlir_affine sum = {MLIR_SUM};
        if (axis) {
            sum.left = scaled(self, positions[axis - sliding], "strides", window);
            sum.right = scaled(self, offsets[axis - sliding], "dilations", window++);
        }
        FUS_PUSH(self->converter->arena, map.results,
                 axis ? make(self, sum) : loop_named(self, *term));
    }
    return map;
}

static const mlir_map *equation_maps(mlir_converter *converter, const char *text)
{
    equation self = {converter};
    for (const char *at = text; *at; at++)
        if (*at >= 'a' && *at <= 'z' && !strchr(self.loops, *at))
            self.loops[strlen(self.loops)] = *at;
    FUS_LIST(mlir_map) maps = {0};
    for (char *rest = fus_format(converter->arena, "%s", text); rest;)
        FUS_PUSH(converter->arena, maps, term_map(&self, strsep(&rest, ",>")));
    if (maps.count != mlir_operand_count(converter) || converter->frame.op->results.count != 1)
        mlir_reject(converter, FUS_INVALID, "expected %" PRIu32 " operands in ins and one in outs",
                    maps.count - 1);
    return mlir_has_attribute(converter, "indexing_maps") ? mlir_indexing_maps(converter)
                                                          : maps.items;
}

/* x in the output's type. */
static fus_value_id converted(mlir_converter *converter, const mlir_nest *nest, fus_value_id x)
{
    bool is_unsigned = strstr(converter->frame.op->name, "_unsigned");
    int fallback = is_unsigned ? FUS_TYPE_FN_CAST_UNSIGNED : FUS_TYPE_FN_CAST_SIGNED;
    return mlir_convert_to(converter, x, mlir_operand_type(converter, nest->input_count)->dtype,
                           (fus_type_fn)mlir_enumerator(converter, "cast", "type_fn", fallback));
}

static fus_value_id element(mlir_converter *converter, const mlir_nest *nest, uint32_t operand)
{
    return converted(converter, nest, mlir_read(converter, nest, operand).id);
}

static fus_value_id factor(mlir_converter *converter, const mlir_nest *nest, uint32_t operand)
{
    fus_value_id x = element(converter, nest, operand);
    if (nest->input_count == 2)
        return x;
    return MLIR_EMIT(converter, "hfusion.sub", x, element(converter, nest, operand + 2));
}

/* Gives the latest node one of the attributes that have a number for each window. */
static void with_windows(mlir_converter *converter, const char *name, const char *alias)
{
    if (!mlir_has_attribute(converter, name))
        return;
    const mlir_ints list = mlir_integers(converter, name);
    mlir_with_ints(converter, alias, list.items, list.count);
}

static bool are_steps(mlir_converter *converter, const char *name)
{
    const mlir_ints list =
        mlir_has_attribute(converter, name) ? mlir_integers(converter, name) : (mlir_ints){0};
    for (int i = 0; i < list.count; i++)
        if (list.items[i] < 1 || list.items[i] > INT32_MAX)
            return false;
    return true;
}

/* Whether the product can go to the one convolution, which has quicker ways than a loop nest. */
static bool is_plain_convolution(mlir_converter *converter, const mlir_nest *nest)
{
    const mlir_type *filter = mlir_operand_type(converter, 1);
    return strchr(converter->frame.op->definition->variant, 'W') && nest->input_count == 2 &&
           fus_is(mlir_operand_type(converter, 2)->dtype, FUS_FLOAT) && !mlir_is_dynamic(filter) &&
           fus_elements(&filter->shape) > 0 && fus_elements(&filter->shape) <= INT32_MAX &&
           !mlir_has_attribute(converter, "indexing_maps") && are_steps(converter, "strides") &&
           are_steps(converter, "dilations");
}

static void convert_convolution(mlir_converter *converter, const mlir_nest *nest)
{
    mlir_read(converter, nest, 0); /* It checks that the windows stay in the image. */
    const fus_value_id image = converted(converter, nest, mlir_operand(converter, 0));
    const fus_value_id filter = converted(converter, nest, mlir_operand(converter, 1));
    const fus_value_id result =
        MLIR_EMIT(converter, "mlir.named_convolution", image, filter, mlir_operand(converter, 2));
    mlir_with_text(converter, "equation", converter->frame.op->definition->variant);
    with_windows(converter, "strides", "stride");
    with_windows(converter, "dilations", "dilation");
    mlir_set_result(converter, 0, result);
}

static void convert_product(mlir_converter *converter)
{
    mlir_nest nest = mlir_open_nest(
        converter, equation_maps(converter, converter->frame.op->definition->variant));
    if (mlir_rejected(converter))
        return;
    if (is_plain_convolution(converter, &nest)) {
        convert_convolution(converter, &nest);
        return;
    }
    mlir_known start = mlir_read(converter, &nest, nest.input_count);
    mlir_folding fold = {"add", .start = start.is_empty ? MLIR_NO_VALUE : start.id};
    fold.terms = factor(converter, &nest, 0);
    fold.factor = factor(converter, &nest, 1);
    if (mlir_operand_type(converter, nest.input_count)->dtype == FUS_BOOL)
        fold = (mlir_folding){"or", MLIR_EMIT(converter, "hfusion.vand", fold.terms, fold.factor),
                              fold.start};
    mlir_write(converter, &nest, 0, mlir_fold(converter, &nest, 0, fold));
}

/* The variant is a combiner and an equation. The second input only gives the window its size. */
static void convert_pool(mlir_converter *converter)
{
    char *text = fus_format(converter->arena, "%s", converter->frame.op->definition->variant);
    mlir_folding fold = {strsep(&text, " ")};
    mlir_nest nest = mlir_open_nest(converter, equation_maps(converter, text));
    if (mlir_rejected(converter))
        return;
    fold.terms = element(converter, &nest, 0);
    fold.start = mlir_read(converter, &nest, nest.input_count).id;
    mlir_write(converter, &nest, 0, mlir_fold(converter, &nest, 0, fold));
}

/* clang-format off */
#define SYNTAX "?( indexing_maps= )? " MLIR_DPS
#define PRODUCT(name, ...) {"linalg." #name, SYNTAX, convert_product, __VA_ARGS__}
#define POOL(name, variant) {"linalg.pooling_" #name, SYNTAX, convert_pool, variant}
#define CHANNELS_LAST(layout, equation) \
    POOL(layout##_sum, "add " equation), POOL(layout##_max, "max " equation), \
    POOL(layout##_min, "min " equation)

const mlir_definition mlir_contraction_ops[] = {
    PRODUCT(matmul,                   "mk,kn>mn", MLIR_MATMUL),
    PRODUCT(matmul_transpose_a,       "km,kn>mn", MLIR_MATMUL),
    PRODUCT(matmul_transpose_b,       "mk,nk>mn", MLIR_MATMUL),
    PRODUCT(batch_matmul,             "bmk,bkn>bmn"),
    PRODUCT(batch_matmul_transpose_a, "bkm,bkn>bmn"),
    PRODUCT(batch_matmul_transpose_b, "bmk,bnk>bmn"),
    PRODUCT(batch_reduce_matmul,      "bmk,bkn>mn"),
    PRODUCT(quantized_matmul,         "mk,kn,,>mn"),
    PRODUCT(quantized_batch_matmul,   "bmk,bkn,,>bmn"),
    PRODUCT(mmt4d,                    "mkil,nkjl>mnij"),
    PRODUCT(batch_mmt4d,              "bmkil,bnkjl>bmnij"),
    PRODUCT(matvec,                   "mk,k>m"),
    PRODUCT(vecmat,                   "k,kn>n"),
    PRODUCT(batch_matvec,             "bmk,bk>bm"),
    PRODUCT(batch_vecmat,             "bk,bkn>bn"),
    PRODUCT(dot,                      "k,k>"),
    PRODUCT(matmul_unsigned,          "mk,kn>mn"),

    PRODUCT(conv_1d,                      "W,x>w"),
    PRODUCT(conv_2d,                      "HW,yx>hw"),
    PRODUCT(conv_3d,                      "DHW,zyx>dhw"),
    PRODUCT(conv_1d_nwc_wcf,              "nWc,xcf>nwf"),
    PRODUCT(conv_1d_ncw_fcw,              "ncW,fcx>nfw"),
    PRODUCT(conv_2d_nhwc_hwcf,            "nHWc,yxcf>nhwf"),
    PRODUCT(conv_2d_nhwc_hwcf_q,          "nHWc,yxcf,,>nhwf"),
    PRODUCT(conv_2d_nhwc_fhwc,            "nHWc,fyxc>nhwf"),
    PRODUCT(conv_2d_nhwc_fhwc_q,          "nHWc,fyxc,,>nhwf"),
    PRODUCT(conv_2d_nchw_fchw,            "ncHW,fcyx>nfhw"),
    PRODUCT(conv_2d_ngchw_fgchw,          "ngcHW,fgcyx>ngfhw"),
    PRODUCT(conv_2d_ngchw_gfchw,          "ngcHW,gfcyx>ngfhw"),
    PRODUCT(conv_2d_ngchw_gfchw_q,        "ngcHW,gfcyx,,>ngfhw"),
    PRODUCT(conv_3d_ndhwc_dhwcf,          "nDHWc,zyxcf>ndhwf"),
    PRODUCT(conv_3d_ndhwc_dhwcf_q,        "nDHWc,zyxcf,,>ndhwf"),
    PRODUCT(conv_3d_ncdhw_fcdhw,          "ncDHW,fczyx>nfdhw"),
    PRODUCT(depthwise_conv_1d_nwc_wc,     "nWc,xc>nwc"),
    PRODUCT(depthwise_conv_1d_ncw_cw,     "ncW,cx>ncw"),
    PRODUCT(depthwise_conv_1d_nwc_wcm,    "nWc,xcm>nwcm"),
    PRODUCT(depthwise_conv_2d_nhwc_hwc,   "nHWc,yxc>nhwc"),
    PRODUCT(depthwise_conv_2d_nhwc_hwc_q, "nHWc,yxc,,>nhwc"),
    PRODUCT(depthwise_conv_2d_nchw_chw,   "ncHW,cyx>nchw"),
    PRODUCT(depthwise_conv_2d_nhwc_hwcm,  "nHWc,yxcm>nhwcm"),
    PRODUCT(depthwise_conv_2d_nhwc_hwcm_q, "nHWc,yxcm,,>nhwcm"),
    PRODUCT(depthwise_conv_3d_ndhwc_dhwc, "nDHWc,zyxc>ndhwc"),
    PRODUCT(depthwise_conv_3d_ncdhw_cdhw, "ncDHW,czyx>ncdhw"),
    PRODUCT(depthwise_conv_3d_ndhwc_dhwcm, "nDHWc,zyxcm>ndhwcm"),

    CHANNELS_LAST(nwc,   "nWc,x>nwc"),
    CHANNELS_LAST(nhwc,  "nHWc,yx>nhwc"),
    CHANNELS_LAST(ndhwc, "nDHWc,zyx>ndhwc"),
    POOL(nwc_max_unsigned,  "umax nWc,x>nwc"),
    POOL(nwc_min_unsigned,  "umin nWc,x>nwc"),
    POOL(nhwc_max_unsigned, "umax nHWc,yx>nhwc"),
    POOL(nhwc_min_unsigned, "umin nHWc,yx>nhwc"),
    POOL(ncw_sum,           "add ncW,x>ncw"),
    POOL(ncw_max,           "max ncW,x>ncw"),
    POOL(nchw_sum,          "add ncHW,yx>nchw"),
    POOL(nchw_max,          "max ncHW,yx>nchw"),
    {0},
};
/* clang-format on */
