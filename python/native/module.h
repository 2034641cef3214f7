/* fusile._native: the part of the Python package that every call of a model passes through.
 *
 * As everywhere in Python's C API, a function that fails sets an exception and returns NULL or
 * false. */
#pragma once

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include "base/status.h"

#include <stdbool.h>
#include <string.h>

bool start_errors(void);

/* fusile.Error or fusile.UnsupportedError, as a borrowed reference. */
PyObject *error_class(fus_status status);

/* Raises one of those, and returns NULL. */
PyObject *raise_error(const fus_error *error);

/* Names round-trip even if they are not UTF-8, as file names do. */
PyObject *name_to_python(const char *name);

/* For text that is only to be read. */
PyObject *text_to_python(const char *text);

/* A new reference to an attribute of a module. */
PyObject *import_from(const char *module, const char *name);

/* Makes a type an attribute of the module, and returns a reference that is never released. */
PyObject *add_type(PyObject *module, const char *name, int size, newfunc create, destructor destroy,
                   PyMethodDef *methods);
/* The end of such a type's destructor. */
void free_object(PyObject *object);
