/* Reading a model into a finished program. These need no guard, and keep nothing of their input. */
#pragma once

#include "ops/program.h"

/* Messages start with the path. */
fus_status fus_read_file(const char *path, fus_program **program, fus_error *error);
/* A model that keeps weights in other files can be read only by its path. */
fus_status fus_read_bytes(const void *bytes, size_t size, fus_program **program, fus_error *error);
