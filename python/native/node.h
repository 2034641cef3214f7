/* One node, as fusile/ops.py describes it: (operator, inputs, outputs, attributes).
 *
 * An input is (name, dtype number, constant array or None), an output a name, and an attribute
 * (name, text or a tuple of integers). Names and texts are str; an empty slot's name is "". */
#pragma once

#include "module.h"

/* A builder that holds a whole model of the node, whose inputs take any shape. */
fus_builder *build_node(PyObject *node);

/* Adds dtype_number, infer_dtypes and infer_shapes. */
bool add_node_functions(PyObject *module);
