/* The fixed text that precedes every generated kernel starts here. It includes nothing, so NVRTC
 * needs no header, and it asks for no compiler flag: every rounding is spelt out. */

#ifdef __CUDACC__
#pragma nv_diag_suppress 177, 550 /* A kernel need not use every coordinate, or every function. */
#endif

#define FUS_INLINE static __device__ __forceinline__
#define FUS_OUTLINED static __device__ __noinline__
#define FUS_EACH(i, count) _Pragma("unroll") for (int i = 0; i < (count); i++)

/* Named by the tags of ir/dtype.h. A bool is a u8 in memory. */
typedef signed char i8;
typedef short i16;
typedef int i32;
typedef long long i64;
typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned u32;
typedef unsigned long long u64;
typedef float f32;
typedef double f64;

/* clang-format off */
struct f16  { u16 code; };
struct bf16 { u16 code; };
struct e4m3 { u8 code; };
struct e5m2 { u8 code; };
struct e8m0 { u8 code; };
struct hif8 { u8 code; };

/* The unsigned type of some width. */
template <int Bytes> struct fus_word;
template <> struct fus_word<1> { typedef u8 type; };
template <> struct fus_word<2> { typedef u16 type; };
template <> struct fus_word<4> { typedef u32 type; };
template <> struct fus_word<8> { typedef u64 type; };
/* clang-format on */
template <class T> using fus_bits = typename fus_word<sizeof(T)>::type;

/* A kernel's one parameter. Sizes, strides and scalar constants are numbers, not text. */
template <int Buffers, int Numbers> struct fus_arguments {
    void *buffers[Buffers];
    u64 numbers[Numbers];
};

template <class To, class From> FUS_INLINE To fus_bitcast(From x)
{
    To y;
    memcpy(&y, &x, sizeof y);
    return y;
}

template <class T> FUS_INLINE T fus_constant(u64 bits)
{
    return fus_bitcast<T>((fus_bits<T>)bits);
}

/* A kernel may have been started early, so it calls this before it touches memory. The next one may
 * then start in its turn. */
FUS_INLINE void fus_await_earlier_kernels()
{
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait; griddepcontrol.launch_dependents;" ::: "memory");
#endif
}
