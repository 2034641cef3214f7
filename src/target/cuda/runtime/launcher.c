#include "target/cuda/runtime/launcher.h"

#include <string.h>

enum { SHORTEST_REPLAY = 3, MOST_REPLAYS = 4096, FIRST_TO_OVERLAP = 90 };

typedef struct fus_replay {
    int ordinal;
    fus_cu_graph graph; /* Patching goes by its nodes, so it stays. */
    fus_cu_graph_node *nodes;
    fus_cu_runnable runnable;
    fus_kernel_launch *launches; /* As `runnable` has them. */
} replay;

static bool overlaps_kernels(const fus_device *device)
{
    return device->architecture >= FIRST_TO_OVERLAP;
}

fus_status fus_launch_kernel(const fus_device *device, fus_cu_stream stream,
                             const fus_kernel_launch *launch, fus_error *error)
{
    fus_cu_launch_attribute overlap = {FUS_CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION,
                                       .value = {1}};
    const fus_cu_launch launched = {{launch->blocks, 1, 1},
                                    {launch->threads, 1, 1},
                                    .stream = stream,
                                    .attributes = &overlap,
                                    .attribute_count = overlaps_kernels(device)};
    return FUS_DRIVER(error, cuLaunchKernelEx, &launched, launch->function,
                      (void *[]){launch->arguments}, NULL);
}

static fus_cu_kernel_node node_for(const fus_kernel_launch *launch)
{
    return (fus_cu_kernel_node){launch->function,
                                {launch->blocks, 1, 1},
                                {launch->threads, 1, 1},
                                .parameters = (void **)&launch->arguments};
}

static fus_status build(replay *r, const fus_device *device, uint32_t count, fus_error *error)
{
    const fus_cu_edge overlap = {FUS_CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC,
                                 .type = FUS_CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC};
    FUS_TRY(FUS_DRIVER(error, cuGraphCreate, &r->graph, 0));
    for (uint32_t k = 0; k < count; k++) {
        const fus_cu_kernel_node node = node_for(&r->launches[k]);
        FUS_TRY(FUS_DRIVER(error, cuGraphAddKernelNode, &r->nodes[k], r->graph, NULL, 0, &node));
        if (k > 0)
            FUS_TRY(FUS_DRIVER(error, cuGraphAddDependencies, r->graph, &r->nodes[k - 1],
                               &r->nodes[k], overlaps_kernels(device) ? &overlap : NULL, 1));
    }
    return FUS_DRIVER(error, cuGraphInstantiate, &r->runnable, r->graph, 0);
}

static void destroy(replay *r)
{
    if (r->runnable)
        fus_driver.cuGraphExecDestroy(r->runnable);
    if (r->graph)
        fus_driver.cuGraphDestroy(r->graph);
    r->runnable = NULL;
    r->graph = NULL;
}

static fus_status patch(replay *r, const fus_kernel_launch *launches, uint32_t count,
                        fus_error *error)
{
    for (uint32_t k = 0; k < count; k++) {
        fus_kernel_launch *held = &r->launches[k];
        const size_t bytes = held->argument_count * sizeof *held->arguments;
        if (held->blocks == launches[k].blocks &&
            memcmp(held->arguments, launches[k].arguments, bytes) == 0)
            continue;
        held->blocks = launches[k].blocks;
        memcpy(held->arguments, launches[k].arguments, bytes);
        const fus_cu_kernel_node node = node_for(held);
        if (r->runnable)
            FUS_TRY(
                FUS_DRIVER(error, cuGraphExecKernelNodeSetParams, r->runnable, r->nodes[k], &node));
    }
    return FUS_OK;
}

/* Functions are never unloaded, and each decides its threads and the number of its arguments. So an
 * entry is right for any stretch with the same key, even of a later plan. */
static replay *find_or_note(fus_replays *replays, const void *place, const fus_device *device,
                            const fus_kernel_launch *launches, uint32_t count)
{
    fus_hash key = fus_hash_bytes(&place, sizeof place);
    for (uint32_t k = 0; k < count; k++)
        key = fus_hash_extend(key, &launches[k].function, sizeof(fus_cu_function));
    const uint32_t index = fus_table_get(&replays->by_hash, key);
    if (index != FUS_ABSENT)
        return &replays->entries.items[index];

    if (replays->entries.count == MOST_REPLAYS)
        fus_clear_replays(replays);
    fus_arena *arena = &replays->arena;
    const replay noted = {device->ordinal, .nodes = FUS_NEW(arena, fus_cu_graph_node, count),
                          .launches = fus_copy(arena, launches, count, sizeof *launches)};
    for (fus_kernel_launch *l = noted.launches; l < noted.launches + count; l++)
        l->arguments = fus_copy(arena, l->arguments, l->argument_count, sizeof *l->arguments);
    FUS_PUSH(arena, replays->entries, noted);
    fus_table_set(arena, &replays->by_hash, key, replays->entries.count - 1);
    return NULL;
}

fus_status fus_replay_kernels(fus_replays *replays, const void *place, const fus_device *device,
                              fus_cu_stream stream, const fus_kernel_launch *launches,
                              uint32_t count, fus_error *error)
{
    replay *r = replays && count >= SHORTEST_REPLAY
                    ? find_or_note(replays, place, device, launches, count)
                    : NULL;
    if (!r) {
        for (uint32_t k = 0; k < count; k++)
            FUS_TRY(fus_launch_kernel(device, stream, &launches[k], error));
        return FUS_OK;
    }
    fus_status status = patch(r, launches, count, error);
    if (status == FUS_OK && !r->runnable)
        status = build(r, device, count, error);
    if (status == FUS_OK)
        return FUS_DRIVER(error, cuGraphLaunch, r->runnable, stream);
    destroy(r);
    return status;
}

void fus_clear_replays(fus_replays *replays)
{
    for (replay *r = replays->entries.items; r < FUS_END(replays->entries); r++) {
        fus_device *device;
        if (!r->graph || fus_enter_device(r->ordinal, &device, NULL) != FUS_OK)
            continue;
        destroy(r);
        fus_leave_device();
    }
    fus_arena_release(&replays->arena);
    *replays = (fus_replays){0};
}
