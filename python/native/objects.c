/* Errors, text and imports, for each of the package's native modules. */
#include "module.h"

static PyObject *error_type, *unsupported_type;

bool start_errors(void)
{
    error_type = import_from("fusile._errors", "Error");
    unsupported_type = error_type ? import_from("fusile._errors", "UnsupportedError") : NULL;
    return unsupported_type;
}

PyObject *error_class(fus_status status)
{
    return status == FUS_UNSUPPORTED ? unsupported_type : error_type;
}

PyObject *raise_error(const fus_error *error)
{
    if (PyErr_CheckSignals() != 0) /* Ctrl-C reaches the C compiler too, and is the real cause. */
        return NULL;
    PyObject *message = text_to_python(error->message);
    if (message)
        PyErr_SetObject(error_class(error->status), message);
    Py_XDECREF(message);
    return NULL;
}

PyObject *name_to_python(const char *name)
{
    return PyUnicode_DecodeUTF8(name, (Py_ssize_t)strlen(name), "surrogateescape");
}

PyObject *text_to_python(const char *text)
{
    return PyUnicode_DecodeUTF8(text, (Py_ssize_t)strlen(text), "backslashreplace");
}

PyObject *import_from(const char *module, const char *name)
{
    PyObject *imported = PyImport_ImportModule(module);
    PyObject *attribute = imported ? PyObject_GetAttrString(imported, name) : NULL;
    Py_XDECREF(imported);
    return attribute;
}

PyObject *add_type(PyObject *module, const char *name, int size, newfunc create, destructor destroy,
                   PyMethodDef *methods)
{
    PyType_Slot slots[] = {{Py_tp_new, (void *)create},
                           {Py_tp_dealloc, (void *)destroy},
                           {Py_tp_methods, methods},
                           {0}};
    PyObject *type = PyType_FromSpec(&(PyType_Spec){
        name, size, .flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE, .slots = slots});
    if (type && PyModule_AddType(module, (PyTypeObject *)type) != 0)
        Py_CLEAR(type);
    return type;
}

void free_object(PyObject *object)
{
    PyTypeObject *type = Py_TYPE(object);
    ((freefunc)PyType_GetSlot(type, Py_tp_free))(object);
    Py_DECREF((PyObject *)type);
}
