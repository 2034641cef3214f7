/* fusile._native.Model, the base of fusile.Model. */
#pragma once

#include "module.h"

bool add_model_type(PyObject *module);
