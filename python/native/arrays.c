/* The common layouts are read here. fusile/_arrays.py brings any other to one of them. */
#include "arrays.h"

#include "base/buffer.h"
#include "ir/dtype.h"

#include <dlpack/dlpack.h>

/* Type codes that older headers of DLPack lack. */
enum { DLPACK_BOOL = 6, DLPACK_E4M3FN = 10, DLPACK_E5M2 = 12, DLPACK_E8M0 = 14 };

/* DLPack 1's tensor, which those headers lack too. */
typedef struct {
    uint32_t major_version, minor_version;
    void *manager;
    void (*deleter)(void *);
    uint64_t flags;
    DLTensor tensor;
} versioned_tensor;

enum { DLPACK_READ_ONLY = 1, DLPACK_IS_COPY = 2 };

static PyObject *ndarray_type, *storage_type, *numpy_dtypes;
static PyObject *plain_value, *export_dlpack, *normalize;

/* Borrowing */

static bool is_dense(const fus_tensor *tensor, const int64_t *strides)
{
    uint64_t expected = 1;
    bool matches = true;
    for (int i = tensor->rank; i-- > 0;) {
        matches &= tensor->shape[i] == 1 || (uint64_t)strides[i] == expected;
        expected *= (uint64_t)tensor->shape[i];
    }
    return matches || expected == 0;
}

static bool is_aligned(const fus_tensor *tensor)
{
    return (uintptr_t)tensor->data % fus_dtype_size(tensor->dtype) == 0;
}

/* `format` is in the notation of Python's struct module. */
static fus_dtype buffer_dtype(const char *format, size_t bytes)
{
    if (!format)
        return FUS_U8;
    if (*format == '@' || *format == '=' || *format == (PY_LITTLE_ENDIAN ? '<' : '>'))
        format++;
    if (strcmp(format, "Zf") == 0 || strcmp(format, "Zd") == 0)
        return fus_dtype_of(FUS_COMPLEX, bytes);
    if (!format[0] || format[1])
        return FUS_NO_DTYPE;
    if (strchr("fde", *format))
        return fus_dtype_of(FUS_FLOAT, bytes);
    if (strchr("bhilqn", *format))
        return fus_dtype_of(FUS_SIGNED, bytes);
    if (strchr("BHILQN", *format))
        return fus_dtype_of(FUS_UNSIGNED, bytes);
    return *format == '?' ? FUS_BOOL : FUS_NO_DTYPE;
}

/* These two return false, with no exception, for a layout that the library cannot take. */

static bool read_buffer(fus_tensor *tensor, array_loan *loan)
{
    const Py_buffer *buffer = &loan->buffer;
    tensor->data = buffer->buf;
    tensor->dtype = buffer_dtype(buffer->format, (size_t)buffer->itemsize);
    tensor->rank = buffer->ndim;
    if (tensor->dtype == FUS_NO_DTYPE || tensor->rank > FUS_MAX_RANK || !is_aligned(tensor))
        return false;
    for (int i = 0; i < tensor->rank; i++) {
        Py_ssize_t stride = buffer->strides ? buffer->strides[i] : 0;
        if (stride % buffer->itemsize)
            return false;
        tensor->shape[i] = buffer->shape[i];
        loan->strides[i] = stride / buffer->itemsize;
    }
    tensor->strides = !buffer->strides || is_dense(tensor, loan->strides) ? NULL : loan->strides;
    return true;
}

static fus_dtype dlpack_dtype(DLDataType type)
{
    static const fus_kind kinds[UINT8_MAX + 1] = {[kDLInt] = FUS_SIGNED,
                                                  [kDLUInt] = FUS_UNSIGNED,
                                                  [kDLFloat] = FUS_FLOAT,
                                                  [kDLComplex] = FUS_COMPLEX,
                                                  [DLPACK_BOOL] = FUS_BOOLEAN};
    static const fus_dtype named[UINT8_MAX + 1] = {[kDLBfloat] = FUS_BF16,
                                                   [DLPACK_E4M3FN] = FUS_F8E4M3FN,
                                                   [DLPACK_E5M2] = FUS_F8E5M2,
                                                   [DLPACK_E8M0] = FUS_F8E8M0};
    if (type.lanes != 1 || type.bits % 8 || (type.code == kDLFloat && type.bits == 8))
        return FUS_NO_DTYPE;
    if (fus_dtype_size(named[type.code]) * 8 == type.bits)
        return named[type.code];
    return fus_dtype_of(kinds[type.code], type.bits / 8);
}

static bool read_dlpack(const DLTensor *source, fus_tensor *tensor)
{
    tensor->data = source->data ? (char *)source->data + source->byte_offset : NULL;
    tensor->dtype = dlpack_dtype(source->dtype);
    tensor->rank = source->ndim;
    if (tensor->dtype == FUS_NO_DTYPE || tensor->rank > FUS_MAX_RANK)
        return false;
    for (int i = 0; i < tensor->rank; i++)
        tensor->shape[i] = source->shape[i];
    tensor->strides =
        !source->strides || is_dense(tensor, source->strides) ? NULL : source->strides;
    return true;
}

static bool borrow_normalized(PyObject *array, PyObject *name, fus_tensor *tensor, array_loan *loan)
{
    PyObject *pair = PyObject_CallFunction(normalize, "OOi", name, array, loan->is_output);
    PyObject *bits = NULL;
    int dtype = FUS_NO_DTYPE;
    bool is_lent = pair && PyArg_ParseTuple(pair, "Oi", &bits, &dtype) &&
                   PyObject_GetBuffer(bits, &loan->buffer, PyBUF_RECORDS_RO) == 0;
    Py_XDECREF(pair);
    if (!is_lent)
        return false;
    if (!read_buffer(tensor, loan)) {
        PyErr_Format(PyExc_SystemError, "input %R could not be normalized", name);
        return false;
    }
    tensor->dtype = (fus_dtype)dtype;
    return true;
}

static bool is_within_reach(const DLTensor *source, PyObject *name, const array_loan *loan)
{
    const DLDeviceType type = source->device.device_type;
    if (type == kDLCPU || type == kDLCUDAHost ||
        (loan->takes_device && (type == kDLCUDA || type == kDLCUDAManaged)))
        return true;
    PyObject *refuse = import_from("fusile._arrays", "refuse_device");
    Py_XDECREF(refuse ? PyObject_CallFunction(refuse, "Oi", name, loan->takes_device) : NULL);
    Py_XDECREF(refuse);
    return false;
}

static const DLTensor *open_capsule(PyObject *name, const array_loan *loan)
{
    if (!PyCapsule_IsValid(loan->capsule, "dltensor_versioned")) {
        const DLManagedTensor *managed = PyCapsule_GetPointer(loan->capsule, "dltensor");
        return managed ? &managed->dl_tensor : NULL;
    }
    const versioned_tensor *managed = PyCapsule_GetPointer(loan->capsule, "dltensor_versioned");
    if (managed->major_version != 1)
        PyErr_Format(error_class(FUS_UNSUPPORTED), "input %R has DLPack version %u; expected 1",
                     name, managed->major_version);
    else if (loan->is_output && managed->flags & (DLPACK_READ_ONLY | DLPACK_IS_COPY))
        PyErr_Format(error_class(FUS_INVALID), "output %R must be writable", name);
    else
        return &managed->tensor;
    return NULL;
}

/* The array's memory is its value. */
static bool borrow_plain(PyObject *array, PyObject *name, fus_tensor *tensor, array_loan *loan)
{
    if (PyObject_CheckBuffer(array)) {
        const int flags = loan->is_output ? PyBUF_RECORDS : PyBUF_RECORDS_RO;
        if (PyObject_GetBuffer(array, &loan->buffer, flags) != 0)
            PyErr_Clear(); /* NumPy has no buffer format for the types of ml_dtypes. */
        else if (read_buffer(tensor, loan))
            return true;
    } else {
        loan->capsule =
            PyCapsule_CheckExact(array)
                ? Py_NewRef(array)
                : PyObject_CallFunction(export_dlpack, "OOiN", name, array, loan->takes_device,
                                        PyLong_FromVoidPtr(loan->stream));
        const DLTensor *source = loan->capsule ? open_capsule(name, loan) : NULL;
        if (!source || !is_within_reach(source, name, loan))
            return false;
        /* A bare capsule cannot be copied, so the library judges its address. */
        if (read_dlpack(source, tensor) && (loan->capsule == array || is_aligned(tensor)))
            return true;
    }
    end_loan(loan);
    return borrow_normalized(array, name, tensor, loan);
}

bool borrow_array(PyObject *array, PyObject *name, fus_tensor *tensor, array_loan *loan)
{
    if (Py_IS_TYPE(array, (PyTypeObject *)ndarray_type) || PyCapsule_CheckExact(array))
        return borrow_plain(array, name, tensor, loan);
    PyObject *plain = PyObject_CallFunctionObjArgs(plain_value, name, array,
                                                   loan->is_output ? Py_True : Py_False, NULL);
    bool is_lent = plain && borrow_plain(plain, name, tensor, loan);
    Py_XDECREF(plain);
    return is_lent;
}

void end_loan(array_loan *loan)
{
    PyBuffer_Release(&loan->buffer);
    Py_CLEAR(loan->capsule);
}

/* Adopting */

/* The base of an output array, which frees the library's memory unless that has a keeper. */
typedef struct {
    PyObject base;
    void *data;
    Py_ssize_t bytes;
    PyObject *keeper;
} storage;

static int lend_storage(PyObject *self, Py_buffer *buffer, int flags)
{
    return PyBuffer_FillInfo(buffer, self, ((storage *)self)->data, ((storage *)self)->bytes, 0,
                             flags);
}

static void free_storage(PyObject *self)
{
    storage *owner = (storage *)self;
    if (owner->keeper)
        Py_DECREF(owner->keeper);
    else
        fus_buffer_recycle(owner->data);
    PyObject_Free(self);
    Py_DECREF(storage_type);
}

static PyObject *shape_tuple(const fus_tensor *tensor)
{
    PyObject *shape = PyTuple_New(tensor->rank);
    for (int i = 0; shape && i < tensor->rank; i++) {
        PyObject *extent = PyLong_FromLongLong(tensor->shape[i]);
        if (!extent || PyTuple_SetItem(shape, i, extent) != 0)
            Py_CLEAR(shape);
    }
    return shape;
}

static PyObject *wrap_tensor(fus_tensor *tensor, PyObject *keeper)
{
    storage *owner = PyObject_New(storage, (PyTypeObject *)storage_type);
    if (!owner)
        return NULL;
    size_t bytes = fus_dtype_size(tensor->dtype);
    for (int i = 0; i < tensor->rank; i++)
        bytes *= (size_t)tensor->shape[i];
    owner->bytes = (Py_ssize_t)bytes;
    owner->data = tensor->data;
    owner->keeper = Py_XNewRef(keeper);
    tensor->data = NULL;

    PyObject *dtype = PyTuple_GetItem(numpy_dtypes, tensor->dtype);
    PyObject *shape = dtype ? shape_tuple(tensor) : NULL;
    PyObject *array =
        shape ? PyObject_CallFunctionObjArgs(ndarray_type, shape, dtype, owner, NULL) : NULL;
    Py_XDECREF(shape);
    Py_DECREF((PyObject *)owner);
    return array;
}

PyObject *adopt_tensor(fus_tensor *tensor)
{
    return wrap_tensor(tensor, NULL);
}

PyObject *view_tensor(fus_tensor tensor, PyObject *keeper)
{
    return wrap_tensor(&tensor, keeper);
}

/* A tuple of NumPy's dtypes, indexed by ours. */
static PyObject *register_dtypes(void)
{
#define AS_FORMAT(...) "is"
#define AS_ENTRY(id, tag, name, ...) , FUS_##id, name
    PyObject *function = import_from("fusile._arrays", "register");
    PyObject *dtypes =
        function ? PyObject_CallFunction(
                       function, "{" FUS_DTYPES(AS_FORMAT) "}i" FUS_DTYPES(AS_ENTRY), FUS_MAX_RANK)
                 : NULL;
#undef AS_FORMAT
#undef AS_ENTRY
    Py_XDECREF(function);
    return dtypes;
}

bool start_arrays(void)
{
    static PyType_Slot slots[] = {
        {Py_bf_getbuffer, (void *)lend_storage}, {Py_tp_dealloc, (void *)free_storage}, {0}};
    static PyType_Spec spec = {.name = "fusile._native.Storage",
                               .basicsize = sizeof(storage),
                               .flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION,
                               .slots = slots};
    return (storage_type = PyType_FromSpec(&spec)) &&
           (ndarray_type = import_from("numpy", "ndarray")) &&
           (plain_value = import_from("fusile._arrays", "plain_value")) &&
           (export_dlpack = import_from("fusile._arrays", "export_dlpack")) &&
           (normalize = import_from("fusile._arrays", "normalize")) &&
           (numpy_dtypes = register_dtypes());
}
