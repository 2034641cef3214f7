/* PyTorch's OpenMP runtime, which lends its threads to the runs between eager operators. */
#pragma once

#include "module.h"

/* Takes the path of a loaded library, among whose dependencies the runtime is. */
PyObject *find_openmp(PyObject *module, PyObject *path);

/* As fus_begin_loan, but false too if none has been found. */
bool borrow_openmp(void);
