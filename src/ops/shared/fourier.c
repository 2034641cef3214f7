/* A short transform is a product with the DFT matrix. A longer one of length a * b is, after Cooley
 * and Tukey, b transforms of length a, a multiplication by twiddle factors, and a transforms of
 * length b. A length with no small factor becomes a convolution, after Bluestein.
 *
 * Signals are held as [part, position, signal]: a real plane, then an imaginary one unless it is
 * all zeros. So each step is one wide matrix product, and the digit that it produces joins the
 * signals at their front, which leaves the result in order.
 */
#include "ops/shared/fourier.h"

#include "ops/shared/composite.h"

#include <inttypes.h>
#include <math.h>

enum { PART, POSITION, SIGNAL };
enum { LONGEST_MATRIX = 64, LARGEST_USUAL_RADIX = 32, LONGEST_TRANSFORM = 1 << 26 };

typedef struct {
    double real, imaginary;
} phasor;

/* Of `steps` in a turn of `period`. Quarter turns are exact. */
static phasor phasor_at(int64_t steps, int64_t period)
{
    const int64_t quarters = 4 * (steps % period + period);
    const double angle = M_PI_2 * (double)(quarters % period) / (double)period;
    phasor result = {cos(angle), sin(angle)};
    for (int64_t turns = quarters / period % 4; turns > 0; turns--)
        result = (phasor){-result.imaginary, result.real};
    return result;
}

/* The f64 planes [2, rows, columns] whose steps are sign * row * column. With no columns, they are
 * sign * row * row, in one column. */
static fus_ref phasors(fus_graph *graph, int64_t rows, int64_t columns, int sign, int64_t period)
{
    const int64_t width = fus_max(columns, 1), count = rows * width;
    double *planes = FUS_NEW(graph->arena, double, 2 * count);
    for (int64_t i = 0; i < count; i++) {
        const phasor value = phasor_at(sign * (i / width) * (columns ? i % width : i), period);
        planes[i] = value.real;
        planes[count + i] = value.imaginary;
    }
    return fus_const(graph, FUS_F64, &(fus_shape){3, {2, rows, width}}, planes);
}

static fus_ref plane(fus_graph *graph, fus_ref z, int part)
{
    return fus_slice(graph, z, PART, part, 1, 1);
}

static fus_ref times_i(fus_graph *graph, fus_ref z)
{
    const fus_ref planes[] = {fus_unary(graph, FUS_OP_NEG, plane(graph, z, 1)), plane(graph, z, 0)};
    return fus_concat(graph, planes, 2, PART);
}

/* The factors are constant, complex and f64. */
static fus_ref multiply(fus_graph *graph, fus_ref z, fus_ref factors)
{
    factors = fus_cast(graph, factors, fus_type_of(graph, z));
    fus_ref product = fus_mul(graph, plane(graph, z, 0), factors);
    if (fus_extent_of(graph, z, PART) == 1)
        return product;
    fus_ref turned = fus_settle(graph, times_i(graph, factors));
    return fus_add(graph, product, fus_mul(graph, plane(graph, z, 1), turned));
}

static fus_ref by_matrix(fus_graph *graph, fus_ref z, int sign)
{
    fus_shape shape = fus_shape_of(graph, z);
    const int64_t n = shape.dims[POSITION];
    fus_ref roots = fus_cast(graph, phasors(graph, n, n, sign, n), fus_type_of(graph, z));
    const fus_ref halves[] = {roots, times_i(graph, roots)};
    fus_ref matrix = fus_concat(graph, halves, (uint32_t)shape.dims[PART], 2);
    matrix = fus_settle(graph, fus_join_axes(graph, matrix, 0, 2));
    shape.dims[PART] = 2;
    return fus_reshape(graph, fus_matmul(graph, matrix, fus_join_axes(graph, z, PART, SIGNAL)),
                       &shape);
}

static fus_ref transform(fus_graph *graph, fus_ref z, int sign);

static fus_ref by_factors(fus_graph *graph, fus_ref z, int64_t radix, int sign)
{
    const fus_shape shape = fus_shape_of(graph, z);
    const int64_t n = shape.dims[POSITION], rest = n / radix, signals = shape.dims[SIGNAL];
    z = fus_reshape(graph, z, &(fus_shape){3, {shape.dims[PART], radix, fus_times(rest, signals)}});
    z = fus_reshape(graph, transform(graph, z, sign), &(fus_shape){4, {2, radix, rest, signals}});
    z = multiply(graph, z, fus_align(graph, phasors(graph, radix, rest, sign, n), 0, 4));
    z = fus_reshape(graph, fus_swap_axes(graph, z, 1, 2),
                    &(fus_shape){3, {2, rest, fus_times(radix, signals)}});
    return fus_reshape(graph, transform(graph, z, sign), &(fus_shape){3, {2, n, signals}});
}

static fus_ref lengthened(fus_graph *graph, fus_ref z, int64_t length)
{
    const int64_t after[] = {0, length - fus_extent_of(graph, z, POSITION), 0};
    return fus_pad(graph, z, (int64_t[3]){0}, after, fus_like(graph, z, 0));
}

/* As j k = (j^2 + k^2 - (k - j)^2) / 2, the transform is a convolution with a chirp, between two
 * multiplications by its conjugate. The convolution may have any length that is long enough. */
static fus_ref by_chirp(fus_graph *graph, fus_ref z, int sign)
{
    const int64_t n = fus_extent_of(graph, z, POSITION);
    int64_t length = 1;
    while (length < 2 * n - 1)
        length *= 2;
    fus_ref chirp = phasors(graph, n, 0, sign, 2 * n), ahead = phasors(graph, n, 0, -sign, 2 * n);
    const fus_ref halves[] = {lengthened(graph, ahead, length - n + 1),
                              fus_slice(graph, ahead, POSITION, n - 1, -1, n - 1)};
    fus_ref filter = transform(graph, fus_concat(graph, halves, 2, POSITION), -1);
    z = transform(graph, lengthened(graph, multiply(graph, z, chirp), length), -1);
    z = transform(graph, multiply(graph, z, fus_with(graph, filter, FUS_OP_DIV, (double)length)),
                  1);
    return multiply(graph, fus_slice(graph, z, POSITION, 0, 1, n), chirp);
}

/* The largest usual one up to the square root, or else the least that a matrix takes, or 0. */
static int64_t radix_for(int64_t n)
{
    int64_t best = 0;
    for (int64_t radix = 2; radix <= (best ? LARGEST_USUAL_RADIX : LONGEST_MATRIX); radix++)
        if (n % radix == 0 && radix * radix <= n)
            best = radix;
    return best;
}

static fus_ref transform(fus_graph *graph, fus_ref z, int sign)
{
    if (fus_failed(graph))
        return FUS_NO_REF;
    const int64_t n = fus_extent_of(graph, z, POSITION), radix = radix_for(n);
    if (n <= LONGEST_MATRIX)
        return by_matrix(graph, z, sign);
    return radix ? by_factors(graph, z, radix, sign) : by_chirp(graph, z, sign);
}

fus_ref fus_fourier(fus_graph *graph, fus_ref x, int axis, bool is_inverse)
{
    fus_shape shape = fus_shape_of(graph, x);
    const int64_t n = fus_fixed(graph, shape.dims[axis]);
    if (n > LONGEST_TRANSFORM)
        fus_reject(graph, FUS_UNSUPPORTED,
                   "found a transform of length %" PRId64 "; the limit is %d", n,
                   LONGEST_TRANSFORM);
    if (fus_failed(graph))
        return FUS_NO_REF;
    const int last = shape.rank - 1;
    const int64_t outer = fus_volume(&shape, fus_axis_range(0, axis));
    const int64_t inner = fus_volume(&shape, fus_axis_range(axis + 1, last));
    x = fus_reshape(graph, x,
                    &(fus_shape){4, {outer, n, inner, fus_fixed(graph, shape.dims[last])}});
    x = fus_join_axes(graph, fus_transpose(graph, x, (const int[]){3, 1, 0, 2}), SIGNAL, 4);
    x = fus_reshape(graph, transform(graph, x, is_inverse ? 1 : -1),
                    &(fus_shape){4, {2, n, outer, inner}});
    shape.dims[last] = 2;
    return fus_reshape(graph, fus_transpose(graph, x, (const int[]){2, 1, 3, 0}), &shape);
}
