/* CUDA's vocabulary on the host, so that generated source builds there as it stands. */

#define __global__
#define __device__
#define __forceinline__ inline
#define __noinline__
#define __launch_bounds__(threads)
#define __shared__ static /* Blocks run one at a time. */

/* As in threads.c, which fills it in. */
struct mock_block {
    struct {
        unsigned x;
    } thread, block;
    void (*barrier)();
    unsigned long long (*exchange)(unsigned long long word, int distance);
    double (*erfinv)(double), (*bessel_i0)(double);
    int *failed_assertions;
};

extern "C" {
const mock_block *mock_state;

void *memcpy(void *, const void *, decltype(sizeof 0)) noexcept;
#define MOCK_UNARY(name) double name(double) noexcept; float name##f(float) noexcept;
#define MOCK_BINARY(name) double name(double, double) noexcept;
MOCK_UNARY(floor) MOCK_UNARY(ceil) MOCK_UNARY(trunc) MOCK_UNARY(rint) MOCK_UNARY(cbrt)
MOCK_UNARY(exp) MOCK_UNARY(exp2) MOCK_UNARY(expm1) MOCK_UNARY(erf) MOCK_UNARY(erfc)
MOCK_UNARY(log) MOCK_UNARY(log2) MOCK_UNARY(log10) MOCK_UNARY(log1p) MOCK_UNARY(lgamma)
MOCK_UNARY(sin) MOCK_UNARY(cos) MOCK_UNARY(tan) MOCK_UNARY(asin) MOCK_UNARY(acos) MOCK_UNARY(atan)
MOCK_UNARY(sinh) MOCK_UNARY(cosh) MOCK_UNARY(tanh)
MOCK_UNARY(asinh) MOCK_UNARY(acosh) MOCK_UNARY(atanh)
MOCK_BINARY(fmod) MOCK_BINARY(pow) MOCK_BINARY(atan2) MOCK_BINARY(hypot)
MOCK_BINARY(fmin) MOCK_BINARY(fmax)
double frexp(double, int *) noexcept;
double ldexp(double, int) noexcept;
}

#define threadIdx (mock_state->thread)
#define blockIdx (mock_state->block)
#define __syncthreads() mock_state->barrier()
#define __threadfence_system()
#define assert(holds) ((holds) ? (void)0 : (void)++*mock_state->failed_assertions)
#define erfinv(x) (*mock_state->erfinv)(x)
#define cyl_bessel_i0(x) mock_state->bessel_i0(x)

template <class Word> static Word __shfl_xor_sync(unsigned mask, Word word, int distance)
{
    static_assert(sizeof word >= 4, "CUDA has no narrower shuffle");
    return (Word)mock_state->exchange(word, mask == ~0U ? distance : -1);
}

#define __umulhi(a, b) ((unsigned)((unsigned long long)(a) * (b) >> 32))
#define __fadd_rn(a, b) ((a) + (b))
#define __fsub_rn(a, b) ((a) - (b))
#define __fmul_rn(a, b) ((a) * (b))
#define __fdiv_rn(a, b) ((a) / (b))
#define __fsqrt_rn __builtin_sqrtf
#define __fmaf_rn __builtin_fmaf
#define __dadd_rn __fadd_rn
#define __dsub_rn __fsub_rn
#define __dmul_rn __fmul_rn
#define __ddiv_rn __fdiv_rn
#define __dsqrt_rn __builtin_sqrt
#define __fma_rn __builtin_fma

/* The mock's NVRTC adds this line for each kernel. */
template <class Parameter> Parameter mock_parameter_of(void (*kernel)(Parameter));
#define MOCK_ENTRY(name)                                                                 \
    extern "C" const unsigned long name##_bytes = sizeof(mock_parameter_of(name));       \
    extern "C" void name##_entry(void *parameter)                                        \
    {                                                                                    \
        name(*(decltype(mock_parameter_of(name)) *)parameter);                           \
    }
