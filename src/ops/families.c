/* The files that hold rows of the operator table. */
#include "program/operator.h"

/* clang-format off */
#define FAMILIES(X) /* file, title */ \
    X(arithmetic, "Arithmetic")              \
    X(logic,      "Comparison and logic")    \
    X(activation, "Activations")             \
    X(source,     "Constants and casts")     \
    X(shape,      "Shapes")                  \
    X(rearrange,  "Slicing, joining and padding") \
    X(index,      "Indexing")                \
    X(reduce,     "Reductions")              \
    X(order,      "Scans and ranking")       \
    X(normalize,  "Softmax and normalisation") \
    X(matmul,     "Matrix products")         \
    X(convolution, "Convolution")            \
    X(pooling,    "Pooling")                 \
    X(overlap_add, "Transposed convolution")  \
    X(resize,     "Resizing")                \
    X(sample,     "Sampling on a grid")      \
    X(attention,  "Attention")               \
    X(linear_attention, "Linear attention")  \
    X(recurrent,  "Recurrent layers")        \
    X(dynamic,    "Sizes and branches that depend on data") \
    X(quantize,   "Quantisation")            \
    X(tensor,      "MLIR's tensors")         \
    X(linalg,      "MLIR's loop nests")      \
    X(hfusion_reduce, "Domain `hfusion`: reductions") \
    X(einsum,     "Einstein summation")      \
    X(signal,     "Window functions")        \
    X(loss,       "Losses")                  \
    X(aten,       "Domain `aten`: windows, and Python's division")  \
    X(cann,       "Domain `cann`: sums, copies and scale words") \
    X(conv2d,     "Domain `cann`: convolutions") \
    X(hfusion_integer, "Domain `hfusion`: arithmetic, bits and comparison") \
    X(hfusion_float,   "Domain `hfusion`: functions of floats") \
    X(hfusion_enum,    "Domain `hfusion`: conversions, and functions chosen by an enum")
/* clang-format on */

#define AS_DECLARATION(file, title) extern const fus_operator fus_##file##_operators[];
#define AS_FAMILY(file, title) {title, fus_##file##_operators},
FAMILIES(AS_DECLARATION)
const fus_family fus_families[] = {FAMILIES(AS_FAMILY){0}};
