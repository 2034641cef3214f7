#include "target/cpu/export/skeleton/weights.h"

#include "target/cpu/export/parts.h"

/* Plans share large weights, but each has its own copy of the small ones. */
static uint32_t number_content(fus_weights *weights, const void *data, size_t size)
{
    const fus_hash content = fus_hash_bytes(data, size);
    const uint32_t known = fus_table_get(&weights->by_content, content);
    if (known != FUS_ABSENT)
        return known;
    fus_table_set(weights->arena, &weights->by_content, content, weights->parts.count);
    FUS_PUSH(weights->arena, weights->parts, (fus_weight){data, size, weights->bytes});
    weights->bytes += (size_t)fus_round_up((int64_t)size, WEIGHTS_ALIGNMENT);
    return weights->parts.count - 1;
}

size_t fus_place_weight(fus_weights *weights, const void *data, size_t size)
{
    const fus_hash extent =
        fus_hash_bytes((uintptr_t[]){(uintptr_t)data, size}, 2 * sizeof(uintptr_t));
    uint32_t index = fus_table_get(&weights->by_extent, extent);
    if (index == FUS_ABSENT) {
        index = number_content(weights, data, size);
        fus_table_set(weights->arena, &weights->by_extent, extent, index);
    }
    return weights->parts.items[index].at;
}

uint64_t fus_add_weights(fus_folder *export, const fus_weights *weights)
{
    const size_t size = sizeof(weights_header) + weights->bytes;
    weights_header *header = fus_alloc(export->arena, size, 1);
    char *body = (char *)(header + 1);
    for (uint32_t i = 0; i < weights->parts.count; i++) {
        const fus_weight *part = &weights->parts.items[i];
        if (part->size > 0)
            memcpy(body + part->at, part->data, part->size);
    }
    *header = (weights_header){WEIGHTS_MAGIC, WEIGHTS_VERSION, weights->bytes,
                               weights_checksum(body, weights->bytes)};
    fus_folder_bytes(export, "model.weights", header, size);
    return header->checksum;
}
