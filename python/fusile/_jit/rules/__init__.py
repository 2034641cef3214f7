"""What each function of NumPy's writes into a program. To import a file registers its rules.

A rule may call NumPy on tracers, so most are short compositions. One that raises `Lacking` leaves
its call to NumPy, as does a call that does not fit its signature.
"""

from fusile._jit.rules import (  # noqa: F401
    calculus,
    creation,
    elementwise,
    fourier,
    order,
    statistics,
)
