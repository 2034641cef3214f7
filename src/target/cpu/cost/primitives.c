#include "target/cpu/cost/primitives.h"

/* Simple instructions, or their time in a slower unit, for a vector of each carrier. A 64-bit
 * vector is two registers. A negative figure is for one lane of what has to be done lane by lane.
 */
/* clang-format off */
#define COSTS(X, op) /* id, f32, f64, 32-bit integer or bool, 64-bit integer */ \
    X(op, NEG,      1,    2,   1,   2) \
    X(op, ABS,      1,    2,   2,   8) \
    X(op, NOT,      0,    0,   1,   2) \
    X(op, SQRT,    15,   56,   0,   0) \
    X(op, FLOOR,    3,    6,   0,   0) \
    X(op, CEIL,     3,    6,   0,   0) \
    X(op, TRUNC,    3,    6,   0,   0) \
    X(op, RINT,     3,    6,   0,   0) \
    X(op, EXP,     25,   70,   0,   0) \
    X(op, LOG,     38,   90,   0,   0) \
    X(op, TANH,    27,  110,   0,   0) \
    X(op, ERF,     33,  180,   0,   0) \
    X(op, SIGMOID, 31,  100,   0,   0) \
    X(op, CAST,     1,    2,   1,   2) \
    X(op, BITCAST,  0,    0,   0,   0) \
    X(op, ADD,      1,    2,   1,   2) \
    X(op, SUB,      1,    2,   1,   2) \
    X(op, MUL,      1,    2,   2,  14) \
    X(op, DIV,      9,   28,  45, -25) \
    X(op, MAX,      4,    8,   1,  10) \
    X(op, MIN,      3,    6,   1,  10) \
    X(op, AND,      0,    0,   1,   2) \
    X(op, OR,       0,    0,   1,   2) \
    X(op, XOR,      0,    0,   1,   2) \
    X(op, SHL,      0,    0,   6,  12) \
    X(op, SHR,      0,    0,   7,  16) \
    X(op, EQ,       1,    6,   1,   6) \
    X(op, LT,       1,    6,   1,   6) \
    X(op, LE,       1,    6,   2,   8) \
    X(op, PAIR,     0,    0,   3,   6) \
    X(op, FMA,      1,    2,   0,   0) \
    X(op, SELECT,   2,    8,   2,   8)
/* clang-format on */

#define AS_MATCH(op, id, ...) || (op) == FUS_OP_##id
#define AS_CHECK(id, name, arity, kinds, traits)                          \
    _Static_assert(((traits)&FUS_RARE) != 0 COSTS(AS_MATCH, FUS_OP_##id), \
                   "the primitive " #name " has no cost");
FUS_SCALAR_OPS(AS_CHECK)

/* Rare primitives are priced as a class: units of library work for each lane. */
static double library_work(fus_op op, fus_dtype dtype)
{
    if (!fus_is(dtype, FUS_FLOAT))
        return 1.5;
    return fus_op_info(op)->arity * (dtype == FUS_F64 ? 1.5 : 0.5);
}

static bool is_wide(fus_dtype dtype)
{
    return fus_dtype_size(dtype) == sizeof(double);
}

/* In the units of the table, where a cast is more than its row says. */
static double conversion_cost(fus_dtype from, fus_dtype to)
{
    if (fus_is(from, FUS_FLOAT) != fus_is(to, FUS_FLOAT)) {
        bool is_vectorised = !is_wide(from) && !is_wide(to);
        if (fus_is(from, FUS_FLOAT))
            return is_vectorised ? 7 : -9;
        return is_vectorised ? 2 : -2;
    }
    if (fus_is(from, FUS_FLOAT) && (fus_dtype_size(from) == 1 || fus_dtype_size(to) == 1))
        return from == FUS_HIF8 || to == FUS_HIF8 ? 80 : 17;
    if (to == FUS_BF16 || to == FUS_F16 || from == FUS_F16)
        return 8;
    return is_wide(from) != is_wide(to) ? 5 : 0;
}

double fus_primitive_time(fus_op op, fus_dtype from, fus_dtype to, int lanes,
                          const fus_machine *machine)
{
#define AS_ROW(op, id, ...) [FUS_OP_##id] = {__VA_ARGS__},
    static const double costs[FUS_OP_COUNT][4] = {COSTS(AS_ROW, _)};
    if (fus_has_trait(op, FUS_RARE))
        return library_work(op, from) * lanes * machine->library_time;

    double cost = op == FUS_OP_CAST ? conversion_cost(from, to) : 0;
    if (cost == 0)
        cost = costs[op][2 * !fus_is(from, FUS_FLOAT) + is_wide(from)];
    return (cost < 0 ? -cost * lanes : cost) * machine->instruction_time;
}
