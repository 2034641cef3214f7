/* Parsing turns two bytes of a file into hundreds. So a message is first counted, in no memory. */
#pragma once

#include "base/status.h"

#include <protobuf-c/protobuf-c.h>

/* Starts as {0}. */
typedef struct {
    int64_t nodes, fields;
} fus_census;

/* The size of a value of this wire type, or 0 if that varies. */
static inline uint64_t fus_fixed_wire_bytes(uint64_t wire_type)
{
    return wire_type == PROTOBUF_C_WIRE_TYPE_64BIT   ? sizeof(uint64_t)
           : wire_type == PROTOBUF_C_WIRE_TYPE_32BIT ? sizeof(uint32_t)
                                                     : 0;
}

/* Adds a message to the census, and refuses too many nodes or fields. What is malformed is left to
 * the parser. */
fus_status fus_check_census(fus_census *found, const ProtobufCMessageDescriptor *type,
                            const void *bytes, size_t size, fus_error *error);
