#include "module.h"

#include "arrays.h"
#include "base/packages.h"
#include "base/stats.h"
#include "model.h"
#include "node.h"
#include "openmp.h"
#include "program/operator.h"
#include "state.h"

#include <fusile/hfusion.h>

static PyObject *stats(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(arguments))
{
#define AS_FORMAT(...) "sK"
#define AS_ENTRY(id, name) , name, (unsigned long long)fus_stat_total(FUS_STAT_##id)
    return Py_BuildValue("{" FUS_STATS(AS_FORMAT) "}" FUS_STATS(AS_ENTRY));
#undef AS_FORMAT
#undef AS_ENTRY
}

/* {enum: {member: (number, mnemonic)}}, in the order of fus_enum. */
static PyObject *enums(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(arguments))
{
#define AS_FORMAT(...) "s(is)"
#define AS_ENTRY(constant, number, name, mnemonic) , name, constant, mnemonic
#define AS_ENUM_FORMAT(id, name) "s{" FUS_##id##_MEMBERS(AS_FORMAT) "}"
#define AS_ENUM_ENTRY(id, name) , name FUS_##id##_MEMBERS(AS_ENTRY)
    return Py_BuildValue("{" FUS_ENUMS(AS_ENUM_FORMAT) "}" FUS_ENUMS(AS_ENUM_ENTRY));
#undef AS_FORMAT
#undef AS_ENTRY
#undef AS_ENUM_FORMAT
#undef AS_ENUM_ENTRY
}

static PyObject *enum_value(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    int type = 0;
    const char *word = NULL;
    if (!PyArg_ParseTuple(arguments, "is", &type, &word))
        return NULL;
    return PyLong_FromLong(fus_enum_value((fus_enum)type, word));
}

static PyObject *set_package_folders(PyObject *Py_UNUSED(module), PyObject *bytes)
{
    const char *folders = PyBytes_AsString(bytes);
    if (folders)
        fus_set_package_folders(folders);
    return folders ? Py_NewRef(Py_None) : NULL;
}

static bool fill_module(PyObject *module)
{
    return start_errors() && start_arrays() && add_model_type(module) && add_state_type(module) &&
           add_node_functions(module) &&
           PyModule_AddIntConstant(module, "newest_opset", FUS_NEWEST_OPSET) == 0 &&
           PyModule_AddStringConstant(module, "version", fus_version()) == 0;
}

PyMODINIT_FUNC PyInit__native(void);

PyMODINIT_FUNC PyInit__native(void)
{
    static PyMethodDef functions[] = {{"stats", stats, METH_NOARGS, NULL},
                                      {"set_package_folders", set_package_folders, METH_O, NULL},
                                      {"find_openmp", find_openmp, METH_O, NULL},
                                      {"enums", enums, METH_NOARGS, NULL},
                                      {"enum_value", enum_value, METH_VARARGS, NULL},
                                      {0}};
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "fusile._native",
                                     .m_size = -1, .m_methods = functions};
    PyObject *module = PyModule_Create(&definition);
    if (module && !fill_module(module))
        Py_CLEAR(module);
    return module;
}
