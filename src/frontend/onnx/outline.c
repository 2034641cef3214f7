/* The parser wants a whole message in memory, and copies all that it finds there. Mapping the file
 * would avoid the first copy, but a mapped file that someone cuts short kills the process. So the
 * parser is given an outline: the model, with each large tensor replaced by its place in the file.
 * Those tensors are then parsed one by one, and their raw data is left in the file, for weights.h.
 */
#include "frontend/onnx/outline.h"

#include "base/arena.h"
#include "frontend/onnx/census.h"

#include <errno.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

enum { LARGE = 64 << 10, RAW_FIELD = 9 };

typedef Fus__Onnx__Tensor onnx_tensor;

typedef struct {
    uint64_t offset, size;
} span;

typedef struct {
    const fus_source *source;
    ProtobufCAllocator *allocator;
    fus_census census;
    Fus__Onnx__Model *model;

    uint64_t position; /* In the file. */
    uint8_t *outline;  /* Never longer than the file. Only the pages that it fills take memory. */
    size_t length;
    span raw; /* Of the tensor that is being outlined. */
    bool is_malformed;
} outliner;

static bool seek(outliner *o, uint64_t position)
{
    o->position = position;
    return fseeko(o->source->file, (off_t)position, SEEK_SET) == 0;
}

static void copy_bytes(outliner *o, uint64_t count)
{
    o->is_malformed |= fread_unlocked(o->outline + o->length, 1, count, o->source->file) != count;
    o->position += count;
    o->length += count;
}

static uint64_t copy_varint(outliner *o, uint64_t end)
{
    uint64_t value = 0;
    for (int shift = 0; o->position < end && shift < 64; shift += 7) {
        int byte = getc_unlocked(o->source->file);
        if (byte == EOF)
            break;
        o->position++;
        o->outline[o->length++] = (uint8_t)byte;
        value |= (uint64_t)(byte & 0x7f) << shift;
        if (byte < 0x80)
            return value;
    }
    o->is_malformed = true;
    return 0;
}

/* In just so many bytes: protobuf allows leading zeros. */
static void rewrite_varint(uint8_t *at, size_t bytes, uint64_t value)
{
    for (size_t i = 0; i < bytes; i++, value >>= 7)
        at[i] = (uint8_t)((value & 0x7f) | (i + 1 < bytes ? 0x80 : 0));
}

static void leave_out_tensor(outliner *o, uint64_t size)
{
    onnx_tensor place = FUS__ONNX__TENSOR__INIT;
    place.has_file_offset = place.has_file_size = true;
    place.file_offset = o->position;
    place.file_size = size;
    o->length += fus__onnx__tensor__pack(&place, o->outline + o->length);
    o->is_malformed |= !seek(o, o->position + size);
}

/* No message of the schema contains itself, so this goes only a few calls deep. */
static void outline_message(outliner *o, const ProtobufCMessageDescriptor *type, uint64_t end)
{
    while (o->position < end && !o->is_malformed) {
        const size_t field_start = o->length;
        const uint64_t tag = copy_varint(o, end), wire_type = tag & 7;
        const size_t length_start = o->length;
        const bool has_length = wire_type == PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED;
        uint64_t size = fus_fixed_wire_bytes(wire_type);
        const uint64_t number = size ? 0 : copy_varint(o, end);
        size = has_length ? number : size;
        if (tag < 8 || size > end - o->position) {
            o->is_malformed = true;
            return;
        }
        const ProtobufCFieldDescriptor *field =
            has_length ? protobuf_c_message_descriptor_get_field(type, (unsigned)(tag >> 3)) : NULL;
        if (field && type == &fus__onnx__tensor__descriptor && field->id == RAW_FIELD) {
            o->raw = (span){o->position, size};
            o->length = field_start;
            o->is_malformed |= !seek(o, o->position + size);
        } else if (field && field->type == PROTOBUF_C_TYPE_MESSAGE && size >= LARGE) {
            const size_t start = o->length;
            if (field->descriptor == &fus__onnx__tensor__descriptor)
                leave_out_tensor(o, size);
            else
                outline_message(o, field->descriptor, o->position + size);
            rewrite_varint(o->outline + length_start, start - length_start, o->length - start);
        } else {
            copy_bytes(o, size);
        }
    }
}

static fus_status unpack(outliner *o, const ProtobufCMessageDescriptor *type, const void *bytes,
                         size_t size, ProtobufCMessage **message, fus_error *error)
{
    FUS_TRY(fus_check_census(&o->census, type, bytes, size, error));
    *message = protobuf_c_message_unpack(type, o->allocator, size, bytes);
    o->is_malformed |= !*message;
    return FUS_OK;
}

static fus_status parse_outline(outliner *o, const ProtobufCMessageDescriptor *type, span place,
                                ProtobufCMessage **message, fus_error *error)
{
    const uint64_t size = o->source->size;
    o->length = 0;
    o->raw = (span){0};
    o->is_malformed |=
        place.offset > size || place.size > size - place.offset || !seek(o, place.offset);
    outline_message(o, type, place.offset + place.size);
    return o->is_malformed ? FUS_OK : unpack(o, type, o->outline, o->length, message, error);
}

static fus_status fetch_tensor(outliner *o, onnx_tensor *tensor, fus_error *error)
{
    ProtobufCMessage *parsed = NULL;
    FUS_TRY(parse_outline(o, &fus__onnx__tensor__descriptor,
                          (span){tensor->file_offset, tensor->file_size}, &parsed, error));
    if (!parsed)
        return FUS_OK;
    *tensor = *(onnx_tensor *)parsed;
    tensor->raw = (ProtobufCBinaryData){o->raw.size, NULL};
    tensor->file_offset = o->raw.offset;
    return FUS_OK;
}

static fus_status fetch_tensors(outliner *o, ProtobufCMessage *message, fus_error *error)
{
    if (!message || o->is_malformed)
        return FUS_OK;
    const ProtobufCMessageDescriptor *type = message->descriptor;
    if (type == &fus__onnx__tensor__descriptor) {
        onnx_tensor *tensor = (onnx_tensor *)message;
        return tensor->has_file_size ? fetch_tensor(o, tensor, error) : FUS_OK;
    }
    for (const ProtobufCFieldDescriptor *field = type->fields;
         field < type->fields + type->n_fields; field++) {
        if (field->type != PROTOBUF_C_TYPE_MESSAGE)
            continue;
        void *member = (char *)message + field->offset;
        const bool is_list = field->label == PROTOBUF_C_LABEL_REPEATED;
        ProtobufCMessage **parts = is_list ? *(ProtobufCMessage ***)member : member;
        size_t count = is_list ? *(size_t *)((char *)message + field->quantifier_offset) : 1;
        for (size_t i = 0; i < count; i++)
            FUS_TRY(fetch_tensors(o, parts[i], error));
    }
    return FUS_OK;
}

static fus_status parse(void *job, fus_error *error)
{
    outliner *o = job;
    const fus_source *source = o->source;
    const ProtobufCMessageDescriptor *type = &fus__onnx__model__descriptor;
    ProtobufCMessage *model = NULL;
    if (source->file) {
        FUS_TRY(parse_outline(o, type, (span){0, source->size}, &model, error));
        FUS_TRY(fetch_tensors(o, model, error));
        if (ferror(source->file))
            return fus_fail(error, FUS_SYSTEM, "%s", strerror(errno));
    } else {
        FUS_TRY(unpack(o, type, source->bytes, source->size, &model, error));
    }
    o->model = o->is_malformed ? NULL : (Fus__Onnx__Model *)model;
    return FUS_OK;
}

fus_status fus_parse_onnx(const fus_source *source, ProtobufCAllocator *allocator,
                          Fus__Onnx__Model **model, fus_error *error)
{
    outliner o = {.source = source, .allocator = allocator};
    if (source->file && !(o.outline = malloc(source->size)))
        return fus_fail(error, FUS_NO_MEMORY, "out of memory");
    fus_status status = fus_guarded(parse, &o, error);
    free(o.outline);
    *model = o.model;
    return status;
}
