/* Nodes, as Python describes them: (operator, inputs, outputs, attributes).
 *
 * An input is (name, dtype number, constant array or None), an output a name, and an attribute
 * (name, text, float or tuple of integers). Names and texts are str. An input with neither a dtype
 * nor a constant is declared elsewhere, or is an empty slot, whose name is "". A lone integer is
 * the number of nodes in a body; see api/builder.h. */
#pragma once

#include "module.h"

/* A builder that holds a whole model, whose inputs take any shape. Both arguments are tuples. */
fus_builder *build_nodes(PyObject *nodes, PyObject *outputs);

/* Adds dtype_number, infer_dtypes and infer_shapes. */
bool add_node_functions(PyObject *module);
