/* Reading a model into a finished program. These need no guard, and keep nothing of their input. */
#pragma once

#include "frontend/source.h"
#include "program/program.h"

/* A name ending in .mlir or .onnx decides the format, and else the first bytes do. `entry` may be
 * NULL. Messages start with the path. */
fus_status fus_read_file(const char *path, const fus_entry_point *entry, int threads,
                         fus_program **program, fus_error *error);
/* A model that keeps weights in other files can be read only by its path. */
fus_status fus_read_bytes(const void *bytes, size_t size, const fus_entry_point *entry,
                          fus_program **program, fus_error *error);
