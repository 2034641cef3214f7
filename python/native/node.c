#include "node.h"

#include "api/builder.h"
#include "arrays.h"
#include "model.h"
#include "program/operator.h"

enum { MOST_SLOTS = 32, MOST_INTS = 64 };

typedef struct {
    const char *op;
    PyObject *inputs, *outputs, *attributes; /* Tuples. */
    const char *input_names[MOST_SLOTS + 1], *output_names[MOST_SLOTS + 1];
    fus_dtype dtypes[MOST_SLOTS];
    PyObject *constants[MOST_SLOTS];
} description;

static bool fits(PyObject *tuple, const char *what, int most)
{
    Py_ssize_t count = PyTuple_Size(tuple);
    if (count <= most)
        return count >= 0;
    fus_error error;
    fus_describe(&error, FUS_INVALID, "%s: found %zd entries; the limit is %d", what, count, most);
    raise_error(&error);
    return false;
}

static bool read_ints(PyObject *tuple, const char *what, int64_t *values, int most)
{
    if (!fits(tuple, what, most))
        return false;
    for (Py_ssize_t i = 0; i < PyTuple_Size(tuple) && !PyErr_Occurred(); i++)
        values[i] = PyLong_AsLongLong(PyTuple_GetItem(tuple, i));
    return !PyErr_Occurred();
}

static bool read_node(PyObject *tuple, description *node)
{
    *node = (description){0};
    if (!PyArg_Parse(tuple, "(sOOO)", &node->op, &node->inputs, &node->outputs,
                     &node->attributes) ||
        !fits(node->inputs, "inputs", MOST_SLOTS) || !fits(node->outputs, "outputs", MOST_SLOTS))
        return false;
    for (Py_ssize_t i = 0; i < PyTuple_Size(node->inputs); i++) {
        int dtype = FUS_NO_DTYPE;
        if (!PyArg_Parse(PyTuple_GetItem(node->inputs, i), "(siO)", &node->input_names[i], &dtype,
                         &node->constants[i]))
            return false;
        node->dtypes[i] = (fus_dtype)dtype;
    }
    for (Py_ssize_t i = 0; i < PyTuple_Size(node->outputs); i++)
        if (!PyArg_Parse(PyTuple_GetItem(node->outputs, i), "s", &node->output_names[i]))
            return false;
    return true;
}

static bool add_attribute(fus_builder *builder, PyObject *pair)
{
    const char *name = NULL, *text = NULL;
    PyObject *value = NULL;
    int64_t ints[MOST_INTS];
    if (!PyArg_Parse(pair, "(sO)", &name, &value))
        return false;
    if (PyLong_Check(value))
        fus_builder_body(builder, PyLong_AsSize_t(value));
    else if (PyFloat_Check(value))
        fus_builder_floats(builder, name, &(float){(float)PyFloat_AsDouble(value)}, 1);
    else if (!PyTuple_Check(value) && PyArg_Parse(value, "s", &text))
        fus_builder_string(builder, name, text);
    else if (PyTuple_Check(value) && read_ints(value, name, ints, MOST_INTS))
        fus_builder_ints(builder, name, ints, (size_t)PyTuple_Size(value));
    return !PyErr_Occurred();
}

/* Frees a builder that a Python exception has interrupted. */
static void discard(fus_builder *builder)
{
    fus_model *model = NULL;
    (void)fus_builder_finish(builder, NULL, &model, NULL);
    fus_model_free(model);
}

static bool add_node(fus_builder *builder, PyObject *tuple, description *node)
{
    if (!read_node(tuple, node))
        return false;
    fus_builder_node(builder, node->op, node->input_names, node->output_names);
    for (Py_ssize_t i = 0; i < PyTuple_Size(node->attributes); i++)
        if (!add_attribute(builder, PyTuple_GetItem(node->attributes, i)))
            break;
    return !PyErr_Occurred();
}

static fus_builder *new_builder(void)
{
    fus_builder *builder = NULL;
    fus_error error;
    if (fus_builder_new(FUS_NEWEST_OPSET, &builder, &error) != FUS_OK)
        raise_error(&error);
    return builder;
}

static fus_builder *start_builder(PyObject *tuple, description *node)
{
    fus_builder *builder = new_builder();
    if (builder && add_node(builder, tuple, node))
        return builder;
    discard(builder);
    return NULL;
}

static void add_constant(fus_builder *builder, const char *name, PyObject *array)
{
    array_loan loan = {0};
    fus_tensor tensor;
    PyObject *key = name_to_python(name);
    if (key && borrow_array(array, key, &tensor, &loan))
        fus_builder_constant(builder, name, &tensor);
    end_loan(&loan);
    Py_XDECREF(key);
}

static bool declare_inputs(fus_builder *builder, const description *node)
{
    for (int i = 0; node->input_names[i] && !PyErr_Occurred(); i++) {
        const fus_port port = {node->input_names[i], node->dtypes[i], .rank = FUS_UNKNOWN};
        if (node->constants[i] != Py_None)
            add_constant(builder, port.name, node->constants[i]);
        else if (port.dtype != FUS_NO_DTYPE)
            fus_builder_input(builder, &port);
    }
    return !PyErr_Occurred();
}

fus_builder *build_nodes(PyObject *nodes, PyObject *outputs)
{
    fus_builder *builder = new_builder();
    bool is_going = builder;
    for (Py_ssize_t i = 0; is_going && i < PyTuple_Size(nodes); i++) {
        description node;
        is_going =
            add_node(builder, PyTuple_GetItem(nodes, i), &node) && declare_inputs(builder, &node);
    }
    for (Py_ssize_t i = 0; is_going && i < PyTuple_Size(outputs); i++) {
        const char *name = NULL;
        is_going = PyArg_Parse(PyTuple_GetItem(outputs, i), "s", &name);
        if (is_going)
            fus_builder_output(builder, name);
    }
    if (is_going)
        return builder;
    discard(builder);
    return NULL;
}

static PyObject *dtype_number(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    PyObject *name = NULL, *array = NULL;
    array_loan loan = {0};
    fus_tensor tensor = {0};
    bool is_lent = PyArg_ParseTuple(arguments, "UO", &name, &array) &&
                   borrow_array(array, name, &tensor, &loan);
    end_loan(&loan);
    return is_lent ? PyLong_FromLong(tensor.dtype) : NULL;
}

/* Takes over `item`. On failure, drops the list. */
static void append(PyObject **list, PyObject *item)
{
    if (*list && (!item || PyList_Append(*list, item) != 0))
        Py_CLEAR(*list);
    Py_XDECREF(item);
}

static PyObject *infer_dtypes(PyObject *Py_UNUSED(module), PyObject *tuple)
{
    description node;
    fus_dtype outputs[MOST_SLOTS] = {0};
    fus_error error;
    fus_builder *builder = start_builder(tuple, &node);
    if (!builder)
        return NULL;
    if (fus_infer_dtypes(builder, node.dtypes, outputs, &error) != FUS_OK)
        return raise_error(&error);
    PyObject *names = PyList_New(0);
    for (int i = 0; names && node.output_names[i]; i++)
        append(&names, Py_BuildValue("z", fus_dtype_name(outputs[i])));
    return names;
}

/* A shape is a tuple, or None if its rank is unknown. */
static PyObject *infer_shapes(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    PyObject *tuple = NULL, *shapes = NULL;
    fus_port inputs[MOST_SLOTS] = {0}, outputs[MOST_SLOTS] = {0};
    if (!PyArg_ParseTuple(arguments, "OO", &tuple, &shapes) || !fits(shapes, "inputs", MOST_SLOTS))
        return NULL;
    for (Py_ssize_t i = 0; i < PyTuple_Size(shapes); i++) {
        PyObject *shape = PyTuple_GetItem(shapes, i);
        if (shape != Py_None && !read_ints(shape, "a shape", inputs[i].shape, FUS_MAX_RANK))
            return NULL;
        inputs[i].rank = shape == Py_None ? FUS_UNKNOWN : (int)PyTuple_Size(shape);
    }
    description node;
    fus_error error;
    fus_builder *builder = start_builder(tuple, &node);
    if (!builder)
        return NULL;
    if (fus_infer_shapes(builder, inputs, outputs, &error) != FUS_OK)
        return raise_error(&error);
    PyObject *results = PyList_New(0);
    for (int i = 0; results && node.output_names[i]; i++)
        append(&results, declared_shape(&outputs[i]));
    return results;
}

bool add_node_functions(PyObject *module)
{
    static PyMethodDef functions[] = {{"dtype_number", dtype_number, METH_VARARGS, NULL},
                                      {"infer_dtypes", infer_dtypes, METH_O, NULL},
                                      {"infer_shapes", infer_shapes, METH_VARARGS, NULL},
                                      {0}};
    return PyModule_AddFunctions(module, functions) == 0;
}
