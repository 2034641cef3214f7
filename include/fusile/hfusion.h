/* The enums of the HFusion dialect of MLIR, with its numbers and names.
 *
 * Each is a list of X(constant, number, name, mnemonic). The name is the member's in the dialect's
 * definition, and the mnemonic is how program text spells it.
 */
#ifndef FUSILE_HFUSION_H
#define FUSILE_HFUSION_H

#include "fusile.h"

#ifdef __cplusplus
extern "C" {
#endif

#define FUS_AS_MEMBER(constant, number, name, mnemonic) constant = (number),

/* clang-format off */
#define FUS_UNARY_FN_MEMBERS(X) \
    X(FUS_UNARY_FN_RELU,      0,  "relu",      "relu") \
    X(FUS_UNARY_FN_SQRT,      1,  "sqrt",      "sqrt") \
    X(FUS_UNARY_FN_RSQRT,     2,  "rsqrt",     "rsqrt") \
    X(FUS_UNARY_FN_REC,       3,  "rec",       "rec") \
    X(FUS_UNARY_FN_VNOT,      4,  "vnot",      "vnot") \
    X(FUS_UNARY_FN_TANH,      5,  "tanh",      "tanh") \
    X(FUS_UNARY_FN_SIN,       6,  "sin",       "sin") \
    X(FUS_UNARY_FN_COS,       7,  "cos",       "cos") \
    X(FUS_UNARY_FN_ATAN,      8,  "atan",      "atan") \
    X(FUS_UNARY_FN_TAN,       9,  "tan",       "tan") \
    X(FUS_UNARY_FN_ABSI,      10, "absi",      "absi") \
    X(FUS_UNARY_FN_ERF,       11, "erf",       "erf") \
    X(FUS_UNARY_FN_LOG2,      12, "log2",      "log2") \
    X(FUS_UNARY_FN_LOG10,     13, "log10",     "log10") \
    X(FUS_UNARY_FN_LOG1P,     14, "log1p",     "log1p") \
    X(FUS_UNARY_FN_EXP2,      15, "exp2",      "exp2") \
    X(FUS_UNARY_FN_EXPM1,     16, "expm1",     "expm1") \
    X(FUS_UNARY_FN_ILOGB,     17, "ilogb",     "ilogb") \
    X(FUS_UNARY_FN_ASIN,      18, "asin",      "asin") \
    X(FUS_UNARY_FN_ACOS,      19, "acos",      "acos") \
    X(FUS_UNARY_FN_ASINH,     20, "asinh",     "asinh") \
    X(FUS_UNARY_FN_ACOSH,     21, "acosh",     "acosh") \
    X(FUS_UNARY_FN_ATANH,     22, "atanh",     "atanh") \
    X(FUS_UNARY_FN_SINH,      23, "sinh",      "sinh") \
    X(FUS_UNARY_FN_LGAMMA,    24, "lgamma",    "lgamma") \
    X(FUS_UNARY_FN_COSH,      25, "cosh",      "cosh") \
    X(FUS_UNARY_FN_NEARBYINT, 26, "nearbyint", "nearbyint")
typedef enum { FUS_UNARY_FN_MEMBERS(FUS_AS_MEMBER) } fus_unary_fn;

#define FUS_BINARY_FN_MEMBERS(X) \
    X(FUS_BINARY_FN_VOR,        0,  "vor",        "vor") \
    X(FUS_BINARY_FN_VAND,       1,  "vand",       "vand") \
    X(FUS_BINARY_FN_VXOR,       2,  "vxor",       "vxor") \
    X(FUS_BINARY_FN_MINF,       3,  "minf",       "minf") \
    X(FUS_BINARY_FN_MAXF,       4,  "maxf",       "maxf") \
    X(FUS_BINARY_FN_POWF,       5,  "powf",       "powf") \
    X(FUS_BINARY_FN_MOD,        6,  "mod",        "mod") \
    X(FUS_BINARY_FN_SHLI,       7,  "shli",       "shli") \
    X(FUS_BINARY_FN_SHRSI,      8,  "shrsi",      "shrsi") \
    X(FUS_BINARY_FN_SHRUI,      9,  "shrui",      "shrui") \
    X(FUS_BINARY_FN_LDEXP,      10, "ldexp",      "ldexp") \
    X(FUS_BINARY_FN_CEILDIVSI,  11, "ceildivsi",  "ceildivsi") \
    X(FUS_BINARY_FN_CEILDIVUI,  12, "ceildivui",  "ceildivui") \
    X(FUS_BINARY_FN_FLOORDIVSI, 13, "floordivsi", "floordivsi") \
    X(FUS_BINARY_FN_POWI,       14, "powi",       "powi") \
    X(FUS_BINARY_FN_MINNUMF,    15, "minnumf",    "minnumf") \
    X(FUS_BINARY_FN_MAXNUMF,    16, "maxnumf",    "maxnumf") \
    X(FUS_BINARY_FN_MODUI,      17, "modui",      "modui") \
    X(FUS_BINARY_FN_DIVFHP,     18, "divfhp",     "divfhp") \
    X(FUS_BINARY_FN_ATAN2,      19, "atan2",      "atan2") \
    X(FUS_BINARY_FN_COPYSIGN,   20, "copysign",   "copysign")
typedef enum { FUS_BINARY_FN_MEMBERS(FUS_AS_MEMBER) } fus_binary_fn;

#define FUS_COMPARE_FN_MEMBERS(X) \
    X(FUS_COMPARE_FN_VEQ,  0, "veq",  "veq") \
    X(FUS_COMPARE_FN_VNE,  1, "vne",  "vne") \
    X(FUS_COMPARE_FN_VLE,  2, "vle",  "vle") \
    X(FUS_COMPARE_FN_VLT,  3, "vlt",  "vlt") \
    X(FUS_COMPARE_FN_VGE,  4, "vge",  "vge") \
    X(FUS_COMPARE_FN_VGT,  5, "vgt",  "vgt") \
    X(FUS_COMPARE_FN_VULE, 6, "vule", "vule") \
    X(FUS_COMPARE_FN_VUGE, 7, "vuge", "vuge") \
    X(FUS_COMPARE_FN_VUGT, 8, "vugt", "vugt") \
    X(FUS_COMPARE_FN_VULT, 9, "vult", "vult")
typedef enum { FUS_COMPARE_FN_MEMBERS(FUS_AS_MEMBER) } fus_compare_fn;

#define FUS_TERNARY_FN_MEMBERS(X) \
    X(FUS_TERNARY_FN_SELECT, 0, "select", "select") \
    X(FUS_TERNARY_FN_FMA,    1, "fma",    "fma")
typedef enum { FUS_TERNARY_FN_MEMBERS(FUS_AS_MEMBER) } fus_ternary_fn;

#define FUS_TYPE_FN_MEMBERS(X) \
    X(FUS_TYPE_FN_CAST_SIGNED,   0, "cast_signed",   "cast_signed") \
    X(FUS_TYPE_FN_CAST_UNSIGNED, 1, "cast_unsigned", "cast_unsigned") \
    X(FUS_TYPE_FN_BITCAST,       2, "bitcast",       "bitcast")
typedef enum { FUS_TYPE_FN_MEMBERS(FUS_AS_MEMBER) } fus_type_fn;

#define FUS_ROUND_MODE_MEMBERS(X) \
    X(FUS_ROUND_MODE_RINT,              0, "RINT",              "rint") \
    X(FUS_ROUND_MODE_ROUND,             1, "ROUND",             "round") \
    X(FUS_ROUND_MODE_FLOOR,             2, "FLOOR",             "floor") \
    X(FUS_ROUND_MODE_CEIL,              3, "CEIL",              "ceil") \
    X(FUS_ROUND_MODE_TRUNC,             4, "TRUNC",             "trunc") \
    X(FUS_ROUND_MODE_ODD,               5, "ODD",               "odd") \
    X(FUS_ROUND_MODE_TRUNCWITHOVERFLOW, 6, "TRUNCWITHOVERFLOW", "truncwithoverflow")
typedef enum { FUS_ROUND_MODE_MEMBERS(FUS_AS_MEMBER) } fus_round_mode;

#define FUS_UNSIGNED_MODE_MEMBERS(X) \
    X(FUS_UNSIGNED_MODE_SI2SI, 0, "SI2SI", "si2si") \
    X(FUS_UNSIGNED_MODE_SI2UI, 1, "SI2UI", "si2ui") \
    X(FUS_UNSIGNED_MODE_UI2SI, 2, "UI2SI", "ui2si") \
    X(FUS_UNSIGNED_MODE_UI2UI, 3, "UI2UI", "ui2ui")
typedef enum { FUS_UNSIGNED_MODE_MEMBERS(FUS_AS_MEMBER) } fus_unsigned_mode;

#define FUS_ATOMIC_KIND_MEMBERS(X) \
    X(FUS_ATOMIC_KIND_NONE, 0,  "NONE", "none") \
    X(FUS_ATOMIC_KIND_ADD,  1,  "ADD",  "add") \
    X(FUS_ATOMIC_KIND_MAX,  2,  "MAX",  "max") \
    X(FUS_ATOMIC_KIND_MIN,  3,  "MIN",  "min") \
    X(FUS_ATOMIC_KIND_AND,  4,  "AND",  "and") \
    X(FUS_ATOMIC_KIND_OR,   5,  "OR",   "or") \
    X(FUS_ATOMIC_KIND_XOR,  6,  "XOR",  "xor") \
    X(FUS_ATOMIC_KIND_CAS,  7,  "CAS",  "cas") \
    X(FUS_ATOMIC_KIND_XCHG, 8,  "XCHG", "xchg") \
    X(FUS_ATOMIC_KIND_UMAX, 9,  "UMAX", "umax") \
    X(FUS_ATOMIC_KIND_UMIN, 10, "UMIN", "umin")
typedef enum { FUS_ATOMIC_KIND_MEMBERS(FUS_AS_MEMBER) } fus_atomic_kind;

#define FUS_REDUCE_WITH_INDEX_KIND_MEMBERS(X) \
    X(FUS_REDUCE_WITH_INDEX_KIND_MIN,   0, "MIN",   "min") \
    X(FUS_REDUCE_WITH_INDEX_KIND_MAX,   1, "MAX",   "max") \
    X(FUS_REDUCE_WITH_INDEX_KIND_MINUI, 2, "MINUI", "minui") \
    X(FUS_REDUCE_WITH_INDEX_KIND_MAXUI, 3, "MAXUI", "maxui")
typedef enum { FUS_REDUCE_WITH_INDEX_KIND_MEMBERS(FUS_AS_MEMBER) } fus_reduce_with_index_kind;

#define FUS_FUSION_KIND_MEMBERS(X) \
    X(FUS_FUSION_KIND_PURE_ELEMWISE, 1,  "PureElemwise", "PURE_ELEMWISE") \
    X(FUS_FUSION_KIND_ANY_PB,        2,  "AnyPB",        "ANY_PB") \
    X(FUS_FUSION_KIND_LAST_AXIS_PBR, 3,  "LastAxisPBR",  "LAST_AXIS_PBR") \
    X(FUS_FUSION_KIND_ANY_PBR,       4,  "AnyPBR",       "ANY_PBR") \
    X(FUS_FUSION_KIND_SINGLE_CUBE,   5,  "SingleCube",   "SINGLE_CUBE") \
    X(FUS_FUSION_KIND_SHALLOW_CV,    6,  "ShallowCV",    "SHALLOW_CV") \
    X(FUS_FUSION_KIND_SHALLOW_VV,    7,  "ShallowVV",    "SHALLOW_VV") \
    X(FUS_FUSION_KIND_MIX_CV,        8,  "MixCV",        "MIX_CV") \
    X(FUS_FUSION_KIND_MIX_C2,        9,  "MixC2",        "MIX_C2") \
    X(FUS_FUSION_KIND_UNKNOWN,       10, "Unknown",      "UNKNOWN")
typedef enum { FUS_FUSION_KIND_MEMBERS(FUS_AS_MEMBER) } fus_fusion_kind;

#define FUS_FLATTEN_MODE_MEMBERS(X) \
    X(FUS_FLATTEN_MODE_GREEDY, 1, "Greedy", "greedy") \
    X(FUS_FLATTEN_MODE_TIDY,   2, "Tidy",   "tidy")
typedef enum { FUS_FLATTEN_MODE_MEMBERS(FUS_AS_MEMBER) } fus_flatten_mode;

#define FUS_OUTPUT_MODE_MEMBERS(X) \
    X(FUS_OUTPUT_MODE_MULTIPLE,          1, "Multiple",         "multi") \
    X(FUS_OUTPUT_MODE_SINGLE,            2, "Single",           "single") \
    X(FUS_OUTPUT_MODE_SINGLE_AGGRESSIVE, 3, "SingleAggressive", "single-aggr")
typedef enum { FUS_OUTPUT_MODE_MEMBERS(FUS_AS_MEMBER) } fus_output_mode;

#define FUS_CAST_MODE_MEMBERS(X) \
    X(FUS_CAST_MODE_F32TOI8,  0, "F32TOI8",  "F32TOI8") \
    X(FUS_CAST_MODE_F32TOI16, 1, "F32TOI16", "F32TOI16") \
    X(FUS_CAST_MODE_F16TOI8,  2, "F16TOI8",  "F16TOI8") \
    X(FUS_CAST_MODE_I64TOI32, 3, "I64TOI32", "I64TOI32") \
    X(FUS_CAST_MODE_I64TOI16, 4, "I64TOI16", "I64TOI16") \
    X(FUS_CAST_MODE_I64TOI8,  5, "I64TOI8",  "I64TOI8") \
    X(FUS_CAST_MODE_I32TOI16, 6, "I32TOI16", "I32TOI16") \
    X(FUS_CAST_MODE_I32TOI8,  7, "I32TOI8",  "I32TOI8") \
    X(FUS_CAST_MODE_I16TOI8,  8, "I16TOI8",  "I16TOI8")
typedef enum { FUS_CAST_MODE_MEMBERS(FUS_AS_MEMBER) } fus_cast_mode;

/* Has no effect on a CPU. */
#define FUS_TAYLER_MODE_MEMBERS(X) \
    X(FUS_TAYLER_MODE_SIN,  0, "SIN",  "sin") \
    X(FUS_TAYLER_MODE_ATAN, 1, "ATAN", "atan")
typedef enum { FUS_TAYLER_MODE_MEMBERS(FUS_AS_MEMBER) } fus_tayler_mode;

/* Has no effect on a CPU. */
#define FUS_MM_MAP_MODE_MEMBERS(X) \
    X(FUS_MM_MAP_MODE_CORE_OP,     0, "CoreOp",     "core_op") \
    X(FUS_MM_MAP_MODE_MACRO_INSTR, 1, "MacroInstr", "macro_instr")
typedef enum { FUS_MM_MAP_MODE_MEMBERS(FUS_AS_MEMBER) } fus_mm_map_mode;

#define FUS_PADDING_OPTION_MEMBERS(X) \
    X(FUS_PADDING_OPTION_PAD_ZERO, 1, "PAD_ZERO", "zero") \
    X(FUS_PADDING_OPTION_PAD_NAN,  2, "PAD_NAN",  "nan")
typedef enum { FUS_PADDING_OPTION_MEMBERS(FUS_AS_MEMBER) } fus_padding_option;

#define FUS_CACHE_MODIFIER_MEMBERS(X) \
    X(FUS_CACHE_MODIFIER_NONE, 1, "NONE", "none") \
    X(FUS_CACHE_MODIFIER_CA,   2, "CA",   "ca") \
    X(FUS_CACHE_MODIFIER_CG,   3, "CG",   "cg") \
    X(FUS_CACHE_MODIFIER_WB,   4, "WB",   "wb") \
    X(FUS_CACHE_MODIFIER_CS,   5, "CS",   "cs") \
    X(FUS_CACHE_MODIFIER_WT,   6, "WT",   "wt") \
    X(FUS_CACHE_MODIFIER_CV,   7, "CV",   "cv")
typedef enum { FUS_CACHE_MODIFIER_MEMBERS(FUS_AS_MEMBER) } fus_cache_modifier;

#define FUS_EVICTION_POLICY_MEMBERS(X) \
    X(FUS_EVICTION_POLICY_NORMAL,      1, "NORMAL",      "EvictNormal") \
    X(FUS_EVICTION_POLICY_EVICT_FIRST, 2, "EVICT_FIRST", "EvictFirst") \
    X(FUS_EVICTION_POLICY_EVICT_LAST,  3, "EVICT_LAST",  "EvictLast")
typedef enum { FUS_EVICTION_POLICY_MEMBERS(FUS_AS_MEMBER) } fus_eviction_policy;

#define FUS_ENUMS(X) /* id, name */ \
    X(UNARY_FN,               "UnaryFn") \
    X(BINARY_FN,              "BinaryFn") \
    X(COMPARE_FN,             "CompareFn") \
    X(TERNARY_FN,             "TernaryFn") \
    X(TYPE_FN,                "TypeFn") \
    X(ROUND_MODE,             "RoundMode") \
    X(UNSIGNED_MODE,          "UnsignedMode") \
    X(ATOMIC_KIND,            "AtomicKind") \
    X(REDUCE_WITH_INDEX_KIND, "ReduceWithIndexKind") \
    X(FUSION_KIND,            "FusionKind") \
    X(FLATTEN_MODE,           "FlattenMode") \
    X(OUTPUT_MODE,            "OutputMode") \
    X(CAST_MODE,              "CastMode") \
    X(TAYLER_MODE,            "TaylerMode") \
    X(MM_MAP_MODE,            "MmMapMode") \
    X(PADDING_OPTION,         "PaddingOption") \
    X(CACHE_MODIFIER,         "CacheModifier") \
    X(EVICTION_POLICY,        "EvictionPolicy")
#define FUS_AS_ENUM(id, name) FUS_ENUM_##id,
/* One of the enums above, such as FUS_ENUM_ROUND_MODE. */
typedef enum { FUS_ENUMS(FUS_AS_ENUM) } fus_enum;
/* clang-format on */

#undef FUS_AS_MEMBER
#undef FUS_AS_ENUM

/* These two give NULL if no member has this number. */
FUS_API const char *fus_enum_name(fus_enum type, int value);
FUS_API const char *fus_enum_mnemonic(fus_enum type, int value);
/* The number of the member with this name or mnemonic, or -1. Case and underscores are ignored. */
FUS_API int fus_enum_value(fus_enum type, const char *word);

#ifdef __cplusplus
}
#endif

#endif
