#include "target/cuda/runtime/libraries.h"

typedef struct fus_cached_call {
    fus_cuda_call call;
    fus_library_call prepared;
} entry;

static fus_status prepare(fus_library_call *call, fus_device *device, fus_error *error)
{
    FUS_TRY(fus_library_for(call->call)->describe(call, error));
    fus_acquire(&device->lock);
    const fus_status status = fus_library_for(call->call)->choose(call, device, error);
    fus_release(&device->lock);
    return status;
}

fus_status fus_find_call(fus_call_cache *cache, const fus_cuda_call *call, fus_device *device,
                         const char *cache_dir, const fus_library_call **found, fus_error *error)
{
    const fus_hash key = fus_hash_extend(fus_hash_bytes(call, sizeof *call), &device->ordinal,
                                         sizeof device->ordinal);
    if (fus_table_get(&cache->by_hash, key) == FUS_ABSENT) {
        entry *made = FUS_NEW(&cache->arena, entry, 1);
        *made = (entry){*call, .prepared = {.call = &made->call}};
        FUS_PUSH(&cache->arena, cache->entries, made);
        const fus_status status = prepare(&made->prepared, device, error);
        if (status == FUS_NO_MEMORY)
            return status;
        if (status != FUS_OK)
            FUS_TRY(fus_prepare_stand_in(&made->prepared, device, cache_dir, error));
        fus_table_set(&cache->arena, &cache->by_hash, key, cache->entries.count - 1);
    }
    *found = &cache->entries.items[fus_table_get(&cache->by_hash, key)]->prepared;
    return FUS_OK;
}

fus_status fus_launch_call(const fus_library_call *call, fus_device *device,
                           const fus_call_addresses *addresses, fus_error *error)
{
    if (call->stand_in)
        return fus_launch_stand_in(call, device, addresses, error);
    fus_acquire(&device->lock);
    const fus_status status = fus_library_for(call->call)->launch(call, device, addresses, error);
    fus_release(&device->lock);
    return status;
}

void fus_clear_calls(fus_call_cache *cache)
{
    for (uint32_t i = 0; i < cache->entries.count; i++)
        fus_library_for(&cache->entries.items[i]->call)
            ->release(&cache->entries.items[i]->prepared);
    fus_arena_release(&cache->arena);
    *cache = (fus_call_cache){0};
}
