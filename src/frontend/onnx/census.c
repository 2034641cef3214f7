#include "frontend/onnx/census.h"

#include "onnx/schema.pb-c.h"
#include "program/program.h"

enum { MOST_FIELDS = 20 * FUS_MAX_PROGRAM_NODES };

typedef struct {
    const uint8_t *at, *end;
} span;

static uint64_t take_varint(span *rest)
{
    uint64_t value = 0;
    for (int shift = 0; rest->at < rest->end && shift < 64; shift += 7) {
        value |= (uint64_t)(*rest->at & 0x7f) << shift;
        if (*rest->at++ < 0x80)
            break;
    }
    return value;
}

/* Steps past a varint, and gives the length of any other value. */
static uint64_t take_length(span *rest, uint64_t wire_type)
{
    if (fus_fixed_wire_bytes(wire_type))
        return fus_fixed_wire_bytes(wire_type);
    uint64_t number = take_varint(rest);
    return wire_type == PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED ? number : 0;
}

/* No message of the schema contains itself, so this goes only a few calls deep. */
static void count(const ProtobufCMessageDescriptor *type, span rest, fus_census *found)
{
    found->nodes += type == &fus__onnx__node__descriptor;
    while (rest.at < rest.end && found->nodes <= FUS_MAX_PROGRAM_NODES &&
           found->fields <= MOST_FIELDS) {
        uint64_t tag = take_varint(&rest);
        uint64_t length = take_length(&rest, tag & 7);
        if (tag < 8 || length > (uint64_t)(rest.end - rest.at))
            return;
        const ProtobufCFieldDescriptor *field =
            protobuf_c_message_descriptor_get_field(type, (unsigned)(tag >> 3));
        if (field && field->type == PROTOBUF_C_TYPE_MESSAGE)
            count(field->descriptor, (span){rest.at, rest.at + length}, found);
        found->fields++;
        rest.at += length;
    }
}

fus_status fus_check_census(fus_census *found, const ProtobufCMessageDescriptor *type,
                            const void *bytes, size_t size, fus_error *error)
{
    if (size > 0)
        count(type, (span){bytes, (const uint8_t *)bytes + size}, found);
    if (found->nodes > FUS_MAX_PROGRAM_NODES)
        return fus_fail(error, FUS_UNSUPPORTED, "the model has more nodes than the limit of %d",
                        FUS_MAX_PROGRAM_NODES);
    if (found->fields > MOST_FIELDS)
        return fus_fail(error, FUS_UNSUPPORTED,
                        "the model has more protobuf fields than the limit of %d", MOST_FIELDS);
    return FUS_OK;
}
