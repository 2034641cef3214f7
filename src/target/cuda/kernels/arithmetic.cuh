/* fus_NAME for each primitive of ir/op.h but the casts. A template serves the integers and bool,
 * and the floats overload it. */

/* clang-format off */
#define FUS_ON_INTEGERS(name, formula) \
    template <class T> FUS_INLINE T fus_##name(T a, T b) { return (T)(formula); }
#define FUS_UNARY(name, T, formula) FUS_INLINE T fus_##name(T a) { return formula; }
#define FUS_BINARY(name, T, formula) FUS_INLINE T fus_##name(T a, T b) { return formula; }

/* What must wrap is done unsigned. */
#define FUS_RAW(x) ((fus_bits<T>)(x))
#define FUS_WIDTH (8 * sizeof(T))
#define FUS_IS_SIGNED ((T)-1 < (T)1)

FUS_ON_INTEGERS(add,  FUS_RAW(a) + FUS_RAW(b))
FUS_ON_INTEGERS(sub,  FUS_RAW(a) - FUS_RAW(b))
FUS_ON_INTEGERS(mul,  FUS_RAW(a) * FUS_RAW(b))
FUS_ON_INTEGERS(div,  b == 0 ? (T)-1 : FUS_IS_SIGNED && b == (T)-1 ? fus_sub((T)0, a) : a / b)
FUS_ON_INTEGERS(rem,  b == 0 ? (T)-1 : FUS_IS_SIGNED && b == (T)-1 ? (T)0 : a % b)
FUS_ON_INTEGERS(max,  a > b ? a : b)
FUS_ON_INTEGERS(min,  a < b ? a : b)
FUS_ON_INTEGERS(and,  a & b)
FUS_ON_INTEGERS(or,   a | b)
FUS_ON_INTEGERS(xor,  a ^ b)
FUS_ON_INTEGERS(shl,  FUS_RAW(b) < FUS_WIDTH ? FUS_RAW(a) << b : 0)
FUS_ON_INTEGERS(shr,  FUS_RAW(b) < FUS_WIDTH ? a >> b : a >> (FUS_WIDTH - 1) >> 1)
FUS_ON_INTEGERS(pair, FUS_RAW(a) << FUS_WIDTH / 2 >> FUS_WIDTH / 2 | FUS_RAW(b) << FUS_WIDTH / 2)

template <class T> FUS_INLINE T fus_neg(T a) { return fus_sub((T)0, a); }
template <class T> FUS_INLINE T fus_abs(T a) { return a < 0 ? fus_neg(a) : a; }
template <class T> FUS_INLINE T fus_not(T a) { return ~a; }
FUS_UNARY(not, bool, !a)

template <class T> FUS_INLINE bool fus_eq(T a, T b) { return a == b; }
template <class T> FUS_INLINE bool fus_lt(T a, T b) { return a < b; }
template <class T> FUS_INLINE bool fus_le(T a, T b) { return a <= b; }
template <class T> FUS_INLINE T fus_select(bool condition, T a, T b) { return condition ? a : b; }

/* The compiler never contracts these intrinsics, nor swaps them for approximations. */
#define FUS_EXACT(T, prefix, sign)                                                      \
    FUS_BINARY(add, T, prefix##add_rn(a, b))                                            \
    FUS_BINARY(sub, T, prefix##sub_rn(a, b))                                            \
    FUS_BINARY(mul, T, prefix##mul_rn(a, b))                                            \
    FUS_BINARY(div, T, prefix##div_rn(a, b))                                            \
    FUS_UNARY(sqrt, T, prefix##sqrt_rn(a))                                              \
    FUS_UNARY(neg,  T, fus_bitcast<T>(fus_bitcast<fus_bits<T>>(a) ^ (sign)))            \
    FUS_UNARY(abs,  T, fus_bitcast<T>(fus_bitcast<fus_bits<T>>(a) & ~(sign)))
FUS_EXACT(f32, __f, 1U << 31)
FUS_EXACT(f64, __d, 1ULL << 63)
FUS_INLINE f32 fus_fma(f32 a, f32 b, f32 c) { return __fmaf_rn(a, b, c); }
FUS_INLINE f64 fus_fma(f64 a, f64 b, f64 c) { return __fma_rn(a, b, c); }

/* Not fmax, which would swallow a NaN. */
#define FUS_EXTREMES(T)                                                                       \
    FUS_BINARY(max, T, a != a || a > b || (a == b && fus_bitcast<fus_bits<T>>(b)) ? a : b)    \
    FUS_BINARY(min, T, a != a || a < b || (a == b && fus_bitcast<fus_bits<T>>(a)) ? a : b)
FUS_EXTREMES(f64)
#if __CUDA_ARCH__ >= 800
FUS_INLINE f32 fus_max(f32 a, f32 b) { asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b)); return a; }
FUS_INLINE f32 fus_min(f32 a, f32 b) { asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b)); return a; }
#else
FUS_EXTREMES(f32)
#endif

#define FUS_COMMON(name) FUS_UNARY(name, f32, name##f(a)) FUS_UNARY(name, f64, name(a))
FUS_COMMON(floor) FUS_COMMON(ceil) FUS_COMMON(trunc) FUS_COMMON(rint)
FUS_COMMON(exp)   FUS_COMMON(log)  FUS_COMMON(tanh)  FUS_COMMON(erf)
/* clang-format on */

/* For a divisor from 1 to 2, one correction of the hardware's estimate is within a last place. */
template <class T> FUS_INLINE T fus_tame_quotient(T a, T b)
{
#ifdef __CUDA_ARCH__
    if constexpr (sizeof(T) == 4) {
        f32 reciprocal;
        asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(reciprocal) : "f"(b));
        const f32 guess = fus_mul(a, reciprocal);
        return fus_fma(fus_fma(-b, guess, a), reciprocal, guess);
    } else
#endif
        return fus_div(a, b);
}

/* From exp(-|x|), which cannot overflow while the result is still above 0. */
template <class T> FUS_INLINE T fus_sigmoid(T x)
{
    const T e = fus_exp(fus_neg(fus_abs(x)));
    return fus_tame_quotient(x < 0 ? e : (T)1, fus_add(e, (T)1));
}

template <class T> FUS_OUTLINED T fus_ipow(T x, T exponent)
{
    T power = 1;
    for (; exponent; exponent /= 2, x *= x)
        power *= exponent % 2 ? x : 1;
    return power;
}

FUS_INLINE f64 fus_scale_by_power_of_two(f64 x, f64 y)
{
    if (y - y != 0 || x - x != 0) /* One is not finite. */
        return y - y != 0 ? x * exp2(y) : x;
    const f64 whole = trunc(y);
    int exponent;
    const f64 fraction = frexp(x, &exponent);
    exponent += (int)fmin(fmax(whole, -4096.0), 4096.0);
    return ldexp(whole == y ? fraction : fraction * exp2(y - whole), exponent);
}

/* The rare functions are calls, so that unrolling does not copy them. Several of the toolkit's f32
 * ones stand at the limit of 4 ULP or past it, so all but the plainest round an f64 result. */
/* clang-format off */
#define FUS_RARE_UNARY(name, single, twice)                       \
    FUS_OUTLINED f32 fus_##name(f32 a) { return (f32)(single); } \
    FUS_OUTLINED f64 fus_##name(f64 a) { return twice; }
#define FUS_RARE(name) FUS_RARE_UNARY(name, name##f(a), name(a))
#define FUS_RARE_BY_F64(name, function) FUS_RARE_UNARY(name, function((f64)a), function(a))
#define FUS_RARE_BINARY(name, function)                                                 \
    FUS_OUTLINED f32 fus_##name(f32 a, f32 b) { return (f32)function((f64)a, (f64)b); } \
    FUS_OUTLINED f64 fus_##name(f64 a, f64 b) { return function(a, b); }

FUS_RARE(sin) FUS_RARE(cos) FUS_RARE(exp2) FUS_RARE(expm1) FUS_RARE(log2) FUS_RARE(log1p)
FUS_RARE_BY_F64(tan,    tan)
FUS_RARE_BY_F64(asin,   asin)
FUS_RARE_BY_F64(acos,   acos)
FUS_RARE_BY_F64(atan,   atan)
FUS_RARE_BY_F64(sinh,   sinh)
FUS_RARE_BY_F64(cosh,   cosh)
FUS_RARE_BY_F64(asinh,  asinh)
FUS_RARE_BY_F64(acosh,  acosh)
FUS_RARE_BY_F64(atanh,  atanh)
FUS_RARE_BY_F64(log10,  log10)
FUS_RARE_BY_F64(cbrt,   cbrt)
FUS_RARE_BY_F64(erfc,   erfc)
FUS_RARE_BY_F64(erfinv, erfinv)
FUS_RARE_BY_F64(lgamma, lgamma)
FUS_RARE_BY_F64(i0,     cyl_bessel_i0)
FUS_RARE_BINARY(rem,    fmod)
FUS_RARE_BINARY(pow,    pow)
FUS_RARE_BINARY(atan2,  atan2)
FUS_RARE_BINARY(hypot,  hypot)
FUS_RARE_BINARY(ldexp,  fus_scale_by_power_of_two)
/* clang-format on */
