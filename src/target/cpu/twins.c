#include "target/cpu/twins.h"

#include <string.h>

/* Records are hashed whole, less what is known not to matter. So a new field can only keep launches
 * apart. */
static fus_hash hash_step(fus_hash hash, const fus_step *original, const fus_function *function)
{
    fus_step step;
    memcpy(&step, original, sizeof step);
    step.slots.items = NULL;
    step.body.items = NULL;
    step.scopes = NULL;
    fus_step_function *const routine = function->map ? NULL : function->code;
    hash = fus_hash_extend(fus_hash_extend(hash, &step, sizeof step), &routine, sizeof routine);
    hash = fus_hash_extend(hash, &function->key, sizeof function->key);
    for (uint32_t s = 0; s < step.slots.count; s++) {
        fus_slot slot;
        memcpy(&slot, &original->slots.items[s], sizeof slot);
        slot.access.buffer = 0;
        hash = fus_hash_extend(hash, &slot, sizeof slot);
    }
    return hash;
}

/* Also lists the launch's buffers. */
static fus_hash hash_launch(const fus_launch *launch, uint32_t *buffers)
{
    const fus_tiling *tiling = &launch->tiling;
    const fus_kernel *kernel = tiling->kernel;
    fus_hash hash = fus_hash_bytes(&tiling->schedule, sizeof tiling->schedule);
    hash = fus_hash_extend(hash, &kernel->space, sizeof kernel->space);
    hash = fus_hash_extend(hash, &kernel->roles, sizeof kernel->roles);
    hash = fus_hash_extend(hash, &kernel->shared, sizeof kernel->shared);
    hash = fus_hash_extend(hash, &kernel->followers, sizeof kernel->followers);
    const fus_function *const *function = launch->functions;
    for (const fus_pass *pass = tiling->passes.items; pass < FUS_END(tiling->passes); pass++) {
        const uint32_t traits[] = {pass->steps.count, pass->is_serial, pass->is_conditional};
        hash = fus_hash_extend(hash, traits, sizeof traits);
        for (const fus_step *step = pass->steps.items; step < FUS_END(pass->steps); step++) {
            hash = hash_step(hash, step, *function++);
            for (uint32_t s = 0; s < step->slots.count; s++)
                *buffers++ = step->slots.items[s].access.buffer;
        }
    }
    return hash;
}

void fus_link_twins(fus_launch_list *list, fus_arena *arena, fus_arena *scratch)
{
    fus_launch *launches = list->launches.items;
    size_t operands = 0;
    for (uint32_t k = 0; k < list->launches.count; k++)
        operands += launches[k].operand_count;
    uint32_t *buffers = FUS_NEW(arena, uint32_t, operands);
    fus_table firsts = {0};
    for (uint32_t k = 0; k < list->launches.count; buffers += launches[k++].operand_count) {
        const fus_hash hash = hash_launch(&launches[k], buffers);
        const uint32_t first = fus_table_get(&firsts, hash);
        if (first == FUS_ABSENT) {
            fus_table_set(scratch, &firsts, hash, k);
        } else {
            launches[k].twin = &launches[first];
            launches[k].buffers = buffers;
        }
    }
}
