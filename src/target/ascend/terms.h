/* What a tiling function is written in. Each family of shapes has a function that works out its
 * terms in turn, and gives up as soon as one leaves the range that its kernels were made for. */
#include <stdint.h>
#include <string.h>

#define TERM(index, value, lowest, highest)                      \
    if ((t[index] = (value)) < (lowest) || t[index] > (highest)) \
    return 0

/* Terms are at most 2^52. What has no value gives one outside every range. */
static int64_t product(int64_t a, int64_t b)
{
    const double rough = (double)a * (double)b;
    return rough < -0x1p60 || rough > 0x1p60 ? INT64_MAX : a * b;
}

#define SUM(a, b) ((int64_t)(a) + (b))
#define QUOTIENT(a, b) ((b) > 0 ? (a) / (b) - ((a) % (b) < 0) : INT64_MAX)
#define ROUNDED_UP(a, b) ((b) > 0 ? product((a) / (b) + ((a) % (b) > 0), b) : INT64_MAX)
#define MAXIMUM(a, b) ((a) > (b) ? (a) : (b))
#define MINIMUM(a, b) ((a) < (b) ? (a) : (b))

/* No block is left without a tile. */
#define BLOCKS(tiles, most, each) (uint32_t) MINIMUM(((tiles)-1) / (each) + 1, most)
