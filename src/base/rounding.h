/* The caller may round upward or flush subnormals; results must not depend on that. */
#pragma once

#include <fenv.h>

/* Returns the caller's mode, for fesetmode to restore. */
static inline femode_t fus_enter_default_rounding(void)
{
    femode_t callers;
    fegetmode(&callers);
    fesetmode(FE_DFL_MODE);
    return callers;
}
