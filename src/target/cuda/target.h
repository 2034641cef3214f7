/* The functions of CUDA's row that have files of their own. */
#pragma once

#include "target/cuda/runtime/executable.h"
#include "target/report.h"

fus_report fus_cuda_report(const fus_plan *plan);
/* Adds model.cu, model.h and weights.bin, which nvcc builds with no library of NVIDIA's. */
fus_status fus_cuda_export(const fus_coverage *coverage, const char *prefix, fus_folder *export,
                           fus_error *error);
