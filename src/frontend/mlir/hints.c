/* Hints say how an NPU should lay out or schedule work. They are kept for reports and targets.
 */
#include "frontend/mlir/convert.h"
#include "program/operator.h"

#include <string.h>

static bool is_hint(const mlir_entry *entry)
{
    static const char names[] =
        "multi_buffer stride_align_dims stride_align_value_in_byte bind_sub_block reduce_composed "
        "return_operand_num insert_slice_source_index cache_modifier eviction_policy "
        "padding_option";
    static const char prefix[] = "hfusion.";
    const char *spellings[] = {entry->name, entry->value->tag ? entry->value->tag : ""};
    for (int i = 0; i < FUS_COUNT(spellings); i++) {
        size_t skipped = strncmp(spellings[i], prefix, strlen(prefix)) == 0 ? strlen(prefix) : 0;
        if (fus_word_position(names, spellings[i] + skipped) >= 0)
            return true;
    }
    return false;
}

static const char *value_text(fus_arena *arena, const mlir_entry *entry)
{
    if (entry->value->kind == MLIR_TEXT)
        return fus_format(arena, "%s", entry->value->text);
    if (entry->value->kind == MLIR_INTEGER)
        return fus_format(arena, "%lld", (long long)entry->value->integer);
    return fus_format(arena, "%.*s", (int)(entry->end - entry->at), entry->at);
}

void mlir_keep_hints(mlir_converter *converter, const mlir_entries *attributes, const char *target)
{
    fus_program *program = converter->program;
    fus_arena *arena = &program->arena;
    for (uint32_t i = 0; i < attributes->count; i++) {
        const mlir_entry *entry = &attributes->items[i];
        fus_hash key = fus_hash_bytes((const void *)&entry, sizeof(void *));
        if (!is_hint(entry) || fus_table_get(&converter->hints_kept, key) != FUS_ABSENT)
            continue;
        fus_table_set(converter->arena, &converter->hints_kept, key, program->hints.count);
        FUS_PUSH(arena, program->hints,
                 (fus_hint){fus_format(arena, "%s", entry->name), value_text(arena, entry),
                            fus_format(arena, "%s", target), converter->frame.place});
    }
}
