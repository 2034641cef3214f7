#include "ir/dtype.h"

#include "base/integer.h"

#include <float.h>

typedef struct {
    const char *tag, *name;
    size_t bytes;
    fus_kind kind;
    fus_dtype carrier;
} dtype_row;

static const dtype_row *row_of(fus_dtype dtype)
{
#define AS_ROW(id, tag, name, kind, bytes, carrier) \
    [FUS_##id] = {#tag, name, bytes, kind, FUS_##carrier},
    static const dtype_row rows[] = {FUS_DTYPES(AS_ROW)};
#undef AS_ROW
    return &rows[(unsigned)dtype < (unsigned)FUS_COUNT(rows) ? dtype : FUS_NO_DTYPE];
}

const char *fus_dtype_name(fus_dtype dtype)
{
    return row_of(dtype)->name;
}

size_t fus_dtype_size(fus_dtype dtype)
{
    return row_of(dtype)->bytes;
}

const char *fus_dtype_tag(fus_dtype dtype)
{
    return row_of(dtype)->tag;
}

fus_kind fus_dtype_kind(fus_dtype dtype)
{
    return row_of(dtype)->kind;
}

fus_dtype fus_carrier(fus_dtype dtype)
{
    return row_of(dtype)->carrier;
}

int fus_dtype_bits(fus_dtype dtype)
{
    static const int few[] = {[FUS_I2] = 2,     [FUS_U2] = 2,     [FUS_I4] = 4,    [FUS_U4] = 4,
                              [FUS_F4E2M1] = 4, [FUS_F6E2M3] = 6, [FUS_F6E3M2] = 6};
    return (int)dtype < FUS_COUNT(few) && few[dtype] ? few[dtype] : 8 * (int)fus_dtype_size(dtype);
}

fus_dtype fus_dtype_of(fus_kind kind, size_t bytes)
{
#define AS_ID(id, ...) FUS_##id,
    static const fus_dtype dtypes[] = {FUS_DTYPES(AS_ID)};
#undef AS_ID
    for (int i = 0; i < FUS_COUNT(dtypes); i++)
        if (fus_dtype_kind(dtypes[i]) == kind && fus_dtype_size(dtypes[i]) == bytes)
            return dtypes[i];
    return FUS_NO_DTYPE;
}

const fus_float_format *fus_format_of(fus_dtype dtype)
{
    static const fus_float_format formats[] = {
        [FUS_F16] = {10, -14, 65504, true},        [FUS_BF16] = {7, -126, 0x1.fep127, true},
        [FUS_F32] = {23, -126, FLT_MAX, true},     [FUS_F64] = {52, -1022, DBL_MAX, true},
        [FUS_F8E4M3FN] = {3, -6, 448, false},      [FUS_F8E5M2] = {2, -14, 57344, true},
        [FUS_F8E8M0] = {0, -127, 0x1p127, false},  [FUS_HIF8] = {3, -22, 32768, true},
        [FUS_F4E2M1] = {1, 0, 6, false},           [FUS_F6E2M3] = {3, 0, 7.5, false},
        [FUS_F6E3M2] = {2, -2, 28, false},         [FUS_F8E4M3FNUZ] = {3, -7, 240, false},
        [FUS_F8E5M2FNUZ] = {2, -15, 57344, false},
    };
    return &formats[dtype];
}
