/* The loops around the steps: over tiles, passes, and the axes that a step leaves to us. */
#include "target/cpu/launch.h"

#include "base/integer.h"
#include "base/pool.h"

#include <stdatomic.h>

enum { LINE_BYTES = 64, PAGE_BYTES = 4096 };

typedef struct {
    const fus_launch *launch;
    const fus_memory *memory;
    int64_t tiles, tasks;
} job;

/* A thread's place in the kernel's space. */
typedef struct {
    const fus_launch *launch;
    fus_operand *operands;
    int64_t start[FUS_MAX_RANK], extent[FUS_MAX_RANK]; /* Of its tile. */
} cursor;

static size_t operand_bytes(const fus_launch *launch)
{
    return (size_t)fus_round_up((int64_t)(launch->operand_count * sizeof(fus_operand)), LINE_BYTES);
}

size_t fus_private_bytes(const fus_launch *launch)
{
    /* Without a gap, one core's prefetcher keeps taking lines that the next core is writing. */
    size_t gap = launch->tiling.schedule.threads > 1 ? PAGE_BYTES : 0;
    return operand_bytes(launch) + (size_t)launch->tiling.scratch_bytes + gap;
}

static void *address_of(const job *j, const fus_slot *slot, char *scratch)
{
    switch (slot->place) {
    case FUS_AT_BUFFER:
        return j->memory->buffers[slot->access.buffer];
    case FUS_AT_SCRATCH:
        return scratch + slot->scratch_offset;
    case FUS_AT_PANELS:
        return (void *)j->launch->panels;
    default:
        return NULL;
    }
}

static void bind_operands(const job *j, fus_operand *operand, char *scratch)
{
    const fus_tiling *tiling = &j->launch->tiling;
    for (uint32_t p = 0; p < tiling->passes.count; p++) {
        const fus_pass *pass = &tiling->passes.items[p];
        for (const fus_step *step = pass->steps.items; step < pass->steps.items + pass->steps.count;
             step++) {
            for (const fus_slot *slot = step->slots.items;
                 slot < step->slots.items + step->slots.count; slot++)
                *operand++ = (fus_operand){
                    address_of(j, slot, scratch), slot->access.at.origin, slot->row, slot->column,
                    slot->access.limit,           slot->access.stride};
        }
    }
}

static void move_to(cursor *c, int axis, int64_t start)
{
    const fus_tiling *tiling = &c->launch->tiling;
    c->start[axis] = start;
    c->extent[axis] =
        fus_min(tiling->schedule.tile[axis], tiling->kernel->space.dims[axis] - start);
}

/* Moves to the next tile along `axes`. After the last, moves back to the first and returns false.
 */
static bool advance(cursor *c, fus_axes axes)
{
    const fus_shape *space = &c->launch->tiling.kernel->space;
    for (int a = space->rank; a-- > 0;) {
        if (!fus_has_bit(axes, a))
            continue;
        int64_t next = c->start[a] + c->extent[a];
        move_to(c, a, next < space->dims[a] ? next : 0);
        if (next < space->dims[a])
            return true;
    }
    return false;
}

static int64_t extent_of(const cursor *c, fus_axes axes)
{
    int64_t extent = 1;
    for (; axes; axes &= axes - 1)
        extent *= c->extent[__builtin_ctz(axes)];
    return extent;
}

static void run_outer_loops(const cursor *c, const fus_step *step, fus_step_function *code,
                            const fus_tile *tile, fus_operand *operands, fus_axes outer)
{
    if (!outer) {
        code(tile);
        return;
    }
    int axis = __builtin_ctz(outer);
    for (int64_t left = c->extent[axis]; left-- > 0;) {
        run_outer_loops(c, step, code, tile, operands, outer & (outer - 1));
        int64_t distance = left > 0 ? 1 : 1 - c->extent[axis];
        for (uint32_t k = 0; k < step->slots.count; k++)
            operands[k].origin += distance * step->slots.items[k].access.at.strides[axis];
    }
}

static void run_step(const cursor *c, const fus_step *step, fus_step_function *code,
                     fus_operand *operands, bool is_first)
{
    int rank = c->launch->tiling.kernel->space.rank;
    for (uint32_t k = 0; k < step->slots.count; k++) {
        const fus_slot *slot = &step->slots.items[k];
        if (slot->place == FUS_AT_SCRATCH || slot->lanes == FUS_SCALAR)
            continue;
        int64_t origin = slot->access.at.origin;
        for (int a = 0; a < rank; a++)
            origin += c->start[a] * slot->access.at.strides[a];
        operands[k].origin = origin;
    }
    const fus_tile tile = {extent_of(c, step->rows),
                           extent_of(c, step->columns),
                           extent_of(c, step->depth),
                           is_first,
                           operands,
                           c->launch->math};
    run_outer_loops(c, step, code, &tile, operands, step->outer);
}

static void run_tile(cursor *c)
{
    const fus_tiling *tiling = &c->launch->tiling;
    const fus_function *const *functions = c->launch->functions;
    fus_operand *operands = c->operands;
    for (uint32_t p = 0; p < tiling->passes.count; p++) {
        const fus_pass *pass = &tiling->passes.items[p];
        fus_operand *first = operands;
        bool is_first = true;
        do {
            operands = first;
            for (uint32_t s = 0; s < pass->steps.count; s++) {
                run_step(c, &pass->steps.items[s], functions[s]->code, operands, is_first);
                operands += pass->steps.items[s].slots.count;
            }
            is_first = false;
        } while (pass->is_serial && advance(c, tiling->kernel->roles.serial));
        functions += pass->steps.count;
    }
}

static void run_task(void *context, int64_t task, int worker)
{
    const job *j = context;
    const fus_tiling *tiling = &j->launch->tiling;
    char *private = j->memory->private + (size_t)worker * j->memory->private_bytes;
    cursor c = {.launch = j->launch, .operands = (fus_operand *)private};
    bind_operands(j, c.operands, private + operand_bytes(j->launch));

    fus_axes parallel = fus_parallel_axes(tiling->kernel);
    int64_t share = j->tiles / j->tasks, spare = j->tiles % j->tasks;
    int64_t first = task * share + task * spare / j->tasks;
    int64_t count = share + (task + 1) * spare / j->tasks - task * spare / j->tasks;
    for (int a = tiling->kernel->space.rank; a-- > 0;) {
        int64_t tiles = fus_tile_count(tiling, parallel & fus_bit(a));
        move_to(&c, a, first % tiles * tiling->schedule.tile[a]);
        first /= tiles;
    }
    for (; count > 0; count--, advance(&c, parallel))
        run_tile(&c);
    if (tiling->schedule.streams)
        atomic_thread_fence(memory_order_seq_cst); /* Streamed stores are not otherwise ordered. */
}

void fus_run_launch(const fus_launch *launch, const fus_memory *memory)
{
    int threads = launch->tiling.schedule.threads;
    job j = {launch, memory,
             fus_tile_count(&launch->tiling, fus_parallel_axes(launch->tiling.kernel)), 1};
    if (threads == 1) {
        run_task(&j, 0, 0);
        return;
    }
    j.tasks = fus_min(j.tiles, (int64_t)threads * FUS_TASKS_PER_THREAD);
    fus_parallel(run_task, &j, j.tasks, threads);
}
