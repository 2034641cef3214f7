/* A finished program as bytes, for another process of the same release. Making one reads no file,
 * and it holds nothing that depends on the processor. These need no guard. */
#pragma once

#include "program/program.h"

/* Sets *size, and writes that many `bytes` unless those are NULL. */
fus_status fus_write_snapshot(const fus_program *program, void *bytes, size_t *size,
                              fus_error *error);
fus_status fus_read_snapshot(const void *bytes, size_t size, fus_program **program,
                             fus_error *error);
