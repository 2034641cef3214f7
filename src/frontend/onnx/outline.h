/* Parsing an ONNX file without holding its weights twice. */
#pragma once

#include "base/status.h"
#include "frontend/source.h"
#include "onnx/schema.pb-c.h"

/* Leaves *model NULL if the source is not valid protobuf. Runs under a guard.
 * A tensor whose raw data has a length but no address has it in the file, at its file_offset. */
fus_status fus_parse_onnx(const fus_source *source, ProtobufCAllocator *allocator,
                          Fus__Onnx__Model **model, fus_error *error);
