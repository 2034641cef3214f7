#include "ir/size_program.h"

#include "base/integer.h"

bool fus_apply_term(fus_term_kind kind, int64_t a, int64_t b, int64_t *result)
{
    switch (kind) {
    case FUS_TERM_SUM:
        return !__builtin_add_overflow(a, b, result);
    case FUS_TERM_PRODUCT:
        return !__builtin_mul_overflow(a, b, result);
    case FUS_TERM_QUOTIENT:
        *result = b > 0 ? fus_floor_div(a, b) : 0;
        return b > 0;
    case FUS_TERM_ROUNDED_UP:
        return !__builtin_mul_overflow(b > 0 ? fus_ceil_div(a, b) : 0, b, result) && b > 0;
    case FUS_TERM_MAXIMUM:
        *result = fus_max(a, b);
        break;
    case FUS_TERM_GIVEN:
        break;
    }
    return true;
}

bool fus_run_size_program(fus_size_program program, int64_t *values)
{
    for (uint32_t t = 0; t < program.count; t++) {
        const fus_term *term = &program.terms[t];
        if (!fus_apply_term(term->kind, fus_size_in(values, term->a), fus_size_in(values, term->b),
                            &values[t]) ||
            values[t] < term->lowest || values[t] > term->highest)
            return false;
    }
    return true;
}
