/* fusile._native.State: a fus_state, and the arrays of its runs. */
#pragma once

#include "module.h"

bool add_state_type(PyObject *module);
