/* fusile._native.Model, the base of fusile.Model. */
#pragma once

#include "module.h"

/* A tuple in which None is an unknown dimension; None if the rank is unknown. */
PyObject *declared_shape(const fus_port *port);

bool add_model_type(PyObject *module);
PyTypeObject *model_type(void);
