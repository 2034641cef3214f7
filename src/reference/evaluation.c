/* Graphs may be very deep, so the walks here keep their own stack, `pending`. */
#include "reference/evaluation.h"

#include "base/watch.h"
#include "reference/loops.h"
#include "reference/primitives.h"

#include <inttypes.h>
#include <stdlib.h>

static fus_cell *find_cell(const fus_evaluation *evaluation, fus_ref x)
{
    uint32_t at = fus_table_get(&evaluation->cell_by_hash, fus_at(evaluation->graph, x)->hash);
    return at == FUS_ABSENT ? NULL : evaluation->cells.items[at];
}

static fus_cell *add_cell(fus_evaluation *evaluation, fus_ref x)
{
    fus_cell *cell = FUS_NEW(&evaluation->arena, fus_cell, 1);
    cell->ref = x;
    fus_table_set(&evaluation->arena, &evaluation->cell_by_hash, fus_at(evaluation->graph, x)->hash,
                  evaluation->cells.count);
    FUS_PUSH(&evaluation->arena, evaluation->cells, cell);
    return cell;
}

void fus_give(fus_evaluation *evaluation, fus_ref x, const fus_array *array)
{
    add_cell(evaluation, x)->array = *array;
}

/* Counts a use of x, and leaves its cell pending if it is new. */
static void use(fus_evaluation *evaluation, fus_ref x)
{
    fus_cell *cell = find_cell(evaluation, x);
    if (!cell) {
        const fus_node *node = fus_at(evaluation->graph, x);
        cell = add_cell(evaluation, x);
        if (node->evaluated)
            cell->array = (fus_array){.node = node, .data = node->evaluated};
        else
            FUS_PUSH(&evaluation->arena, evaluation->pending, cell);
    }
    cell->uses++;
}

void fus_want(fus_evaluation *evaluation, fus_ref x)
{
    if (x.index)
        use(evaluation, x);
    while (evaluation->pending.count > 0) {
        fus_cell *cell = evaluation->pending.items[--evaluation->pending.count];
        const fus_node *node = fus_at(evaluation->graph, cell->ref);
        cell->operands = fus_is_loop_result(node)
                             ? fus_loop_operands(evaluation->graph, node, &evaluation->arena)
                             : (fus_refs){(fus_ref *)node->args, .count = node->arg_count};
        for (uint32_t a = 0; a < cell->operands.count; a++)
            use(evaluation, cell->operands.items[a]);
    }
}

static void drop_operands(fus_evaluation *evaluation, const fus_cell *cell)
{
    for (uint32_t a = 0; a < cell->operands.count; a++)
        fus_drop(evaluation, cell->operands.items[a]);
}

void fus_drop(fus_evaluation *evaluation, fus_ref x)
{
    fus_cell *cell = find_cell(evaluation, x);
    if (!cell || --cell->uses > 0)
        return;
    if (cell->array.source)
        drop_operands(evaluation, cell);
    free(cell->memory);
    cell->memory = NULL;
}

/* Gives the cell memory, and fills it. */
static fus_status compute(fus_evaluation *evaluation, fus_cell *cell, const fus_array **operands,
                          fus_error *error)
{
    const fus_node *node = fus_at(evaluation->graph, cell->ref);
    FUS_TRY(fus_consult_watch(error));
    size_t size = (size_t)fus_node_bytes(node);
    void *result = size <= FUS_SMALL_RESULT_BYTES ? fus_alloc(&evaluation->arena, size, 1)
                                                  : (cell->memory = malloc(size));
    if (!result)
        return fus_fail(error, FUS_NO_MEMORY, "%s: out of memory for %zu bytes",
                        fus_origin_text(&evaluation->arena, node->origin), size);
    if (fus_is_lazy(node)) {
        fus_array view = fus_lazy_array(node, operands, evaluation->inputs);
        fus_write_dense(&view, result);
    } else if (fus_is_loop_result(node)) {
        FUS_TRY(fus_compute_loop(evaluation, cell, operands, result, error));
    } else {
        fus_compute(node, operands, result, &evaluation->scratch);
    }
    fus_arena_release(&evaluation->scratch);
    cell->array = (fus_array){.node = node, .data = result};
    drop_operands(evaluation, cell);
    return FUS_OK;
}

/* The operands are ready. */
static fus_status make_ready(fus_evaluation *evaluation, fus_cell *cell, fus_error *error)
{
    const fus_node *node = fus_at(evaluation->graph, cell->ref);
    if (node->op == FUS_OP_INPUT && (!evaluation->inputs || !evaluation->inputs[node->input]))
        return fus_fail(error, FUS_INVALID,
                        "the values of input %" PRIu32
                        " are needed, but it has no data in host memory",
                        node->input);
    const fus_array **operands =
        FUS_NEW(&evaluation->arena, const fus_array *, cell->operands.count);
    for (uint32_t a = 0; a < cell->operands.count; a++)
        operands[a] = &find_cell(evaluation, cell->operands.items[a])->array;

    bool is_too_deep = node->op == FUS_OP_VIEW && operands[0]->depth == FUS_MOST_NESTED_VIEWS;
    if (!fus_is_lazy(node) || is_too_deep)
        return compute(evaluation, cell, operands, error);
    cell->array = fus_lazy_array(node, operands, evaluation->inputs);
    return FUS_OK;
}

fus_status fus_get(fus_evaluation *evaluation, fus_ref x, const fus_array **array, fus_error *error)
{
    fus_cell *wanted = find_cell(evaluation, x);
    FUS_PUSH(&evaluation->arena, evaluation->pending, wanted);
    while (evaluation->pending.count > 0) {
        uint32_t height = evaluation->pending.count;
        fus_cell *cell = evaluation->pending.items[height - 1];
        for (uint32_t a = cell->operands.count; !cell->array.node && a-- > 0;) {
            fus_cell *operand = find_cell(evaluation, cell->operands.items[a]);
            if (!operand->array.node)
                FUS_PUSH(&evaluation->arena, evaluation->pending, operand);
        }
        if (evaluation->pending.count > height)
            continue;
        evaluation->pending.count--;
        if (!cell->array.node)
            FUS_TRY(make_ready(evaluation, cell, error));
    }
    *array = &wanted->array;
    return FUS_OK;
}

fus_status fus_write_value(fus_evaluation *evaluation, fus_ref x, void *to, fus_error *error)
{
    if (!x.index)
        return FUS_OK;
    const fus_array *array;
    FUS_TRY(fus_get(evaluation, x, &array, error));
    fus_write_dense(array, to);
    return FUS_OK;
}

void fus_release_evaluation(fus_evaluation *evaluation)
{
    for (uint32_t i = 0; i < evaluation->cells.count; i++)
        free(evaluation->cells.items[i]->memory);
    fus_arena_release(&evaluation->scratch);
    fus_arena_release(&evaluation->arena);
}
