/* Plans as C that needs no Fusile: the library's own launcher and routines, the generated
 * functions, tables of the calls, and the weights as the kernels read them. So it takes the very
 * steps that the library would. skeleton/ has the parts that are the same for every model. */
#pragma once

#include "target/coverage.h"

fus_status fus_cpu_export(const fus_coverage *coverage, const char *prefix, fus_folder *export,
                          fus_error *error);
