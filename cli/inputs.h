/* The inputs that --input gives: NumPy's .npy and .npz files, and ONNX's .pb. */
#pragma once

#include "command.h"

/* Fills in the call's inputs, and notes each file in call->read. */
fus_status read_inputs(invocation *call, fus_error *error);
