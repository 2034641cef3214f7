/* The rare functions that a few instructions give within the bound, on one register.
 *
 * math.c includes this once for each float, having defined:
 *
 *   real, word     the register, as floats and as unsigned integers
 *   scalar         one of its floats
 *   OF(name)       a name for this float's form of a function, such as OF(log)
 *   PICK(a, b)     a for f32, and b for f64
 *
 * A formula gives up on a lane by returning an infinity there.
 */

#define SIGN PICK(0x80000000U, 0x8000000000000000U)
#define FRACTION_BITS PICK(23, 52)
#define ROUNDER PICK(0x1.8p23F, 0x1.8p52)
#define ALL(number) ((real){0} + (scalar)(number))
#define MAGNITUDE(x) ((real)((word)(x) & ~SIGN))
#define WITH_SIGN_OF(x, size) ((real)((word)(size) | ((word)(x)&SIGN)))
/* In lanes of this width, unlike FUS_BLEND, so that the compiler can keep the mask in a mask
 * register. */
#define MASK __typeof__(ALL(0) < 0)
#define WHERE(holds, a, b) ((real)(((holds) & (MASK)(a)) | (~(holds) & (MASK)(b))))
#define MULTIPLY_ADD PICK(fus_multiply_add_f32, fus_multiply_add_f64h)

/* The coefficients start with that of the highest power. */
FUS_INLINE real OF(polynomial)(real x, const scalar *coefficients, int count)
{
    real sum = ALL(coefficients[0]);
    FUS_UNROLLED
    for (int i = 1; i < count; i++)
        sum = MULTIPLY_ADD(sum, x, ALL(coefficients[i]));
    return sum;
}

/* It keeps a NaN. */
FUS_INLINE real OF(clamp)(real x, scalar lowest, scalar highest)
{
    return WHERE(x < lowest, ALL(lowest), WHERE(x > highest, ALL(highest), x));
}

/* exp(r) - 1, where x = n ln 2 + r. The low bits of *biased get n + bias. */
FUS_INLINE real OF(reduced_expm1)(real x, scalar bias, word *biased)
{
    /* clang-format off */
    static const scalar taylor[] = {
        1.0 / 6227020800, 1.0 / 479001600, 1.0 / 39916800, 1.0 / 3628800, 1.0 / 362880, 1.0 / 40320,
        1.0 / 5040, 1.0 / 720, 1.0 / 120, 1.0 / 24, 1.0 / 6, 1.0 / 2};
    /* clang-format on */
    const int terms = PICK(6, 12);
    const real sum = MULTIPLY_ADD(x, ALL(M_LOG2E), ALL(ROUNDER + bias)), n = sum - (ROUNDER + bias);
    /* The first part of ln 2 is short enough for its product to be exact. */
    real r = MULTIPLY_ADD(n, ALL(-PICK(0x1.62e4p-1, 0x1.62e42fefp-1)), x);
    r = MULTIPLY_ADD(n, ALL(-PICK(1.42860682e-6, 7.440617110012397e-11)), r);
    *biased = (word)sum;
    return MULTIPLY_ADD(OF(polynomial)(r, taylor + FUS_COUNT(taylor) - terms, terms), r * r, r);
}

FUS_INLINE real OF(expm1)(real x)
{
    const scalar highest = PICK(88, 709);
    word biased;
    const real rest = OF(reduced_expm1)(OF(clamp)(x, -40, highest), PICK(127, 1023), &biased);
    const real power = (real)(biased << FRACTION_BITS);
    return WHERE(x > highest, ALL(INFINITY), WITH_SIGN_OF(x, MULTIPLY_ADD(power, rest, power - 1)));
}

#if PICK(1, 0) /* Kernels inline these for f32. */

FUS_INLINE real OF(log)(real x)
{
    return fus_log_f32(NULL, x);
}

#else

/* No f64 spans all of 2^n, so it is two factors. */
FUS_INLINE real OF(exp)(real x)
{
    word biased;
    const real rest = OF(reduced_expm1)(OF(clamp)(x, -746, 710), 2 * 1023, &biased);
    const word lesser = biased >> 1 << FRACTION_BITS, greater = (biased << FRACTION_BITS) - lesser;
    return (rest + 1) * (real)greater * (real)lesser;
}

FUS_INLINE real OF(sigmoid)(real x)
{
    const real e = OF(exp)(-MAGNITUDE(x));
    return WHERE(x < 0, e, ALL(1)) / (e + 1);
}

FUS_INLINE real OF(tanh)(real x)
{
    const real e = OF(expm1)(2 * OF(clamp)(MAGNITUDE(x), 0, 20));
    return WITH_SIGN_OF(x, e / (e + 2));
}

/* Chebyshev fits: below 1, of erf(x) / x - 1 in x^2, and above it of erfc(x) exp(x^2) in
 * (x - 3) / (x + 3). */
FUS_INLINE real OF(erf)(real x)
{
    static const scalar near_fit[] = {
        -7.795898827002142e-10, 1.3720064546777686e-08, -1.6208483801871705e-07,
        1.6447424703317362e-06, -1.492473690741966e-05, 0.00012055294904839707,
        -0.0008548325975389692, 0.0052239776071164225,  -0.02686617064323777,
        0.11283791670945006,    -0.37612638903183543,   0.12837916709551256};
    static const scalar far_fit[] = {
        3.381355142042904e-09, 1.2755818949624478e-06,  2.0135111426447427e-06,
        -8.00978093907608e-06, -1.2845780030775907e-05, 6.406279226046039e-05,
        4.525434558991009e-05, -0.0005970624964924544,  0.0007077464666941425,
        0.004269136356961225,  -0.024392499318915004,   0.07166583719747308,
        -0.15011593650077898,  0.24560380171233487,     -0.3262335600430372,
        0.17900115118138996};
    const real size = OF(clamp)(MAGNITUDE(x), 0, 6), square = size * size;
    const real near = OF(polynomial)(square, near_fit, FUS_COUNT(near_fit));
    const real far = OF(polynomial)((size - 3) / (size + 3), far_fit, FUS_COUNT(far_fit));
    return WITH_SIGN_OF(x, WHERE(size < 1, MULTIPLY_ADD(near, size, size),
                                 MULTIPLY_ADD(-far, OF(exp)(-square), ALL(1))));
}

/* n ln 2 + log(1 + f), with 1 + f between the roots of 1/2 and 2. That is 2 atanh s, for
 * s = f / (2 + f), and the first term of the series is f - s f. */
FUS_INLINE real OF(log)(real x)
{
    static const scalar series[] = {2.0 / 21, 2.0 / 19, 2.0 / 17, 2.0 / 15, 2.0 / 13,
                                    2.0 / 11, 2.0 / 9,  2.0 / 7,  2.0 / 5,  2.0 / 3};
    const word root = (word)ALL(M_SQRT1_2), offset = (word)x - root + (word)ALL(1);
    const real n = (real)((offset >> FRACTION_BITS) + (word)ALL(ROUNDER)) - (ROUNDER + 1023);
    const real f = (real)((offset << 12 >> 12) + root) - 1, s = f / (f + 2), square = s * s;
    const real excess = MULTIPLY_ADD(-square, OF(polynomial)(square, series, FUS_COUNT(series)), f);
    const real result = MULTIPLY_ADD(n, ALL(M_LN2), MULTIPLY_ADD(-s, excess, f));
    const real unusual = WHERE(x >= 0, ALL(INFINITY), ALL(NAN));
    return WHERE((x >= DBL_MIN) & (x < INFINITY), result, unusual);
}

#endif

/* The quotient makes up for what rounding took from 1 + x. */
FUS_INLINE real OF(log1p)(real x)
{
    const real sum = x + 1, rough = OF(log)(sum);
    return WHERE(MAGNITUDE(rough) < INFINITY, WITH_SIGN_OF(x, rough + (x - (sum - 1)) / sum),
                 rough);
}

FUS_INLINE real OF(atanh)(real x)
{
    const real size = MAGNITUDE(x), twice = size + size;
    const real result = OF(log1p)(MULTIPLY_ADD(twice, size / (1 - size), twice)) / 2;
    return WHERE(size <= 1, WITH_SIGN_OF(x, result), ALL(NAN));
}

/* erfinv(x) / x is smooth in w = -log(1 - x^2). This is its Chebyshev fit in w - 2, for w up to 5,
 * which leaves out three in a thousand of the numbers from 0 to 1. */
FUS_INLINE real OF(erfinv)(real x)
{
#if PICK(1, 0)
    static const scalar fit[] = {-8.931926e-09F, 6.352963e-08F,  2.9440014e-07F, -4.845308e-06F,
                                 7.643535e-06F,  0.00021587969F, -0.0016922248F, -0.0019681056F,
                                 0.2497681F,     1.3772153F};
#else
    static const scalar fit[] = {
        -6.890747263782666e-20,  9.280730079554523e-19,   -8.559661168094146e-19,
        -5.372812969587061e-17,  2.9166794132656313e-16,  1.4001198320738895e-15,
        -1.9681244553325805e-14, 1.6704336514054213e-14,  8.452822795949923e-13,
        -4.329948550665693e-12,  -2.1233878345849504e-11, 2.9391789599048926e-10,
        -2.563309654838167e-10,  -1.2896045042069492e-08, 6.906215190642288e-08,
        3.169428846575769e-07,   -4.8744707010194165e-06, 7.5815503758418335e-06,
        0.00021593778927983022,  -0.0016921483697711814,  -0.001968143541781431,
        0.24976806887075081,     1.3772152115148184};
#endif
    const real w = -OF(log)((1 - x) * (1 + x));
    return WHERE(MAGNITUDE(w) > 5, ALL(INFINITY), x * OF(polynomial)(w - 2, fit, FUS_COUNT(fit)));
}

/* The rounded quotient is at most one too large. While it is small enough to be a whole number, the
 * multiply-add is exact. */
FUS_INLINE real OF(rem)(real x, real y)
{
    const real a = MAGNITUDE(x), b = MAGNITUDE(y);
    const real quotient = PICK(fus_round_f32v, fus_round_f64h)(a / b, FUS_TOWARD_ZERO);
    const real rest = MULTIPLY_ADD(-quotient, b, a);
    return WHERE((quotient < (FUS_HAS_FMA ? ROUNDER : 0)) & (b < INFINITY),
                 WITH_SIGN_OF(x, WHERE(rest < 0, rest + b, rest)), ALL(INFINITY));
}

FUS_INLINE real OF(hypot)(real x, real y)
{
    const real square = MULTIPLY_ADD(x, x, y * y);
    return WHERE((square > PICK(0x1p-100F, 0x1p-960)) | ((x == 0) & (y == 0)),
                 PICK(fus_sqrt_f32v, fus_sqrt_f64h)(square), ALL(INFINITY));
}

#undef SIGN
#undef FRACTION_BITS
#undef ROUNDER
#undef ALL
#undef MAGNITUDE
#undef WITH_SIGN_OF
#undef MASK
#undef WHERE
#undef MULTIPLY_ADD
#undef real
#undef word
#undef scalar
#undef OF
#undef PICK
