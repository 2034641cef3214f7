#include "ir/dtype.h"

#include "base/integer.h"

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
