/* What code from MLIR's CPU runner calls, and Debian's mlir-19-tools does not ship. */
#include <stdint.h>
#include <string.h>

/* Its sizes are followed by its strides. */
typedef struct {
    char *allocated, *aligned;
    int64_t offset, sizes[];
} memref;

typedef struct {
    int64_t rank;
    const memref *ranked;
} unranked_memref;

void memrefCopy(int64_t size, const unranked_memref *from, const unranked_memref *to);
float __truncsfbf2(float value);

void memrefCopy(int64_t size, const unranked_memref *from, const unranked_memref *to)
{
    const memref *source = from->ranked, *target = to->ranked;
    int64_t rank = from->rank, count = 1;
    for (int64_t axis = 0; axis < rank; axis++)
        count *= source->sizes[axis];
    for (int64_t i = 0; i < count; i++) {
        int64_t read = source->offset, written = target->offset;
        for (int64_t axis = rank, rest = i; axis-- > 0; rest /= source->sizes[axis]) {
            read += rest % source->sizes[axis] * source->sizes[rank + axis];
            written += rest % source->sizes[axis] * target->sizes[rank + axis];
        }
        memcpy(target->aligned + written * size, source->aligned + read * size, (size_t)size);
    }
}

/* The bf16 comes back in the low bits of a float register. */
float __truncsfbf2(float value)
{
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    bits = value != value ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
    memcpy(&value, &bits, sizeof value);
    return value;
}
