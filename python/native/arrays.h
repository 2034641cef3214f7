/* Arrays in and out of Python, without copies. */
#pragma once

#include "module.h"

/* What keeps a borrowed array's memory in place. Starts as {0}. */
typedef struct {
    Py_buffer buffer;
    PyObject *capsule; /* DLPack's, which releases the tensor when it dies. */
    int64_t strides[FUS_MAX_RANK];

    bool is_output; /* For the borrower to set: the array is written, so a copy will not do. */
    /* Likewise: the array may be in a device's memory, and is used on this stream. */
    bool takes_device;
    void *stream;
} array_loan;

bool start_arrays(void);

/* Describes the array given for input `name`. The tensor is good until the loan ends, which it
 * must even after a failure. */
bool borrow_array(PyObject *array, PyObject *name, fus_tensor *tensor, array_loan *loan);
void end_loan(array_loan *loan);

/* Wraps an output of fus_run as an ndarray. On taking over its data, sets that to NULL. */
PyObject *adopt_tensor(fus_tensor *tensor);
/* Wraps a dense tensor whose memory lasts as long as `keeper`, which the array keeps alive. */
PyObject *view_tensor(fus_tensor tensor, PyObject *keeper);
