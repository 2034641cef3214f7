#include "target/cpu/pack_weights.h"

#include "base/integer.h"
#include "base/pages.h"
#include "base/pool.h"
#include "program/operator.h"
#include "target/cpu/routines/operand.h"

#include <string.h>

enum { FEWEST_ELEMENTS = 1 << 16, TASK_ELEMENTS = 1 << 16, BAND_ELEMENTS = 1 << 18 };

typedef struct {
    fus_step_function *function;
    const fus_tile *whole;
    int64_t columns; /* Of each task. */
} split_tile;

static void run_columns(void *job, int64_t task, int worker)
{
    (void)worker;
    const split_tile *split = job;
    const fus_tile *whole = split->whole;
    const int64_t first = task * split->columns;
    const fus_operand operands[] = {fus_operand_from(&whole->operands[0], 0, first),
                                    fus_operand_from(&whole->operands[1], 0, first)};
    split->function(&(fus_tile){whole->rows, fus_min(split->columns, whole->columns - first),
                                .operands = operands});
}

void fus_pack_matrix(fus_step_function *pack, const fus_tile *matrix, int threads)
{
    const int64_t panel = matrix->operands[1].row;
    split_tile split = {pack, matrix, fus_round_up(1 + TASK_ELEMENTS / matrix->rows, panel)};
    fus_parallel(run_columns, &split, fus_ceil_div(matrix->columns, split.columns), threads);
}

/* How a weight is read. One that is read in more than one way is left alone. */
enum { AS_ROWS_OF_TERMS = 1, AS_COLUMNS_OF_TERMS = 2, OTHERWISE = 4 };

typedef struct {
    fus_program *program;
    const fus_contraction *contraction;
    int threads;
    fus_arena arena;
    fus_table uses; /* By the address of the data, which values may share. */
    void *spare;
    size_t spare_bytes;
} packer;

static uint32_t use_by(const fus_call *call, uint32_t slot, const fus_shape *shape)
{
    const bool is_matrix =
        shape->rank >= 2 && shape->dims[0] * shape->dims[1] == fus_elements(shape);
    const int axis = slot == 1 && is_matrix && call->row->terms_axis
                         ? call->row->terms_axis(call, shape->rank)
                         : FUS_NO_AXIS;
    return axis == 0 ? AS_COLUMNS_OF_TERMS : axis == 1 ? AS_ROWS_OF_TERMS : OTHERWISE;
}

static fus_hash key_of(const fus_literal *literal)
{
    return fus_hash_bytes(&literal->data, sizeof literal->data);
}

static uint32_t uses_of(const packer *p, const fus_literal *literal)
{
    uint32_t uses = fus_table_get(&p->uses, key_of(literal));
    return uses == FUS_ABSENT ? 0 : uses;
}

static bool is_large(const fus_literal *literal)
{
    return literal && literal->dtype == FUS_F32 && fus_elements(&literal->shape) >= FEWEST_ELEMENTS;
}

static void note_use(packer *p, const fus_literal *literal, uint32_t use)
{
    if (is_large(literal))
        fus_table_set(&p->arena, &p->uses, key_of(literal), uses_of(p, literal) | use);
}

static void survey(packer *p)
{
    const fus_program *program = p->program;
    const fus_value *values = program->values.items;
    for (const fus_value *value = values; value < values + program->values.count; value++) {
        if (!is_large(value->literal))
            continue;
        bool is_shared = fus_table_get(&p->uses, key_of(value->literal)) != FUS_ABSENT;
        note_use(p, value->literal, is_shared ? OTHERWISE : 0);
    }
    for (uint32_t n = 0; n < program->nodes.count; n++) {
        const fus_call *call = &program->nodes.items[n];
        for (uint32_t slot = 0; slot < call->inputs.count; slot++) {
            const fus_literal *literal = values[call->inputs.items[slot].index].literal;
            if (literal)
                note_use(p, literal, use_by(call, slot, &literal->shape));
        }
        for (uint32_t a = 0; a < call->attributes.count; a++)
            if (call->attributes.items[a].kind == FUS_HOLDS_LITERAL)
                note_use(p, call->attributes.items[a].literal, OTHERWISE);
    }
}

typedef struct {
    float *to;
    const float *from;
    int64_t count;
} copying;

static void copy_part(void *job, int64_t task, int worker)
{
    (void)worker;
    const copying *copy = job;
    const int64_t first = task * TASK_ELEMENTS, count = fus_min(TASK_ELEMENTS, copy->count - first);
    memcpy(copy->to + first, copy->from + first, (size_t)count * sizeof(float));
}

static void pack_through_spare(const packer *p, float *elements, fus_panels panels)
{
    copying copy = {p->spare, elements, panels.depth * panels.columns};
    fus_parallel(copy_part, &copy, fus_ceil_div(copy.count, TASK_ELEMENTS), p->threads);
    const fus_operand operands[] = {
        {p->spare, 0, panels.is_transposed ? 1 : panels.columns,
         .column = panels.is_transposed ? panels.depth : 1},
        {elements, 0, panels.width, .column = panels.depth},
    };
    fus_pack_matrix(p->contraction->pack,
                    &(fus_tile){panels.depth, panels.columns, .operands = operands}, p->threads);
}

/* The panels of a transposed weight each stay where they are, so it goes a band at a time. */
static fus_status pack_in_place(packer *p, fus_value *value, fus_panels panels, fus_error *error)
{
    fus_literal *packed = fus_copy(&p->program->arena, value->literal, 1, sizeof *packed);
    fus_panels band = panels;
    if (panels.is_transposed)
        band.columns = fus_min(
            panels.columns,
            fus_round_up(1 + (int64_t)p->threads * BAND_ELEMENTS / panels.depth, panels.width));
    const size_t bytes = (size_t)(band.depth * band.columns) * sizeof(float);
    if (bytes > p->spare_bytes) {
        fus_unmap_pages(p->spare, p->spare_bytes);
        p->spare = fus_map_pages(p->spare_bytes = bytes);
        if (!p->spare)
            return fus_fail(error, FUS_NO_MEMORY, "out of memory for %zu bytes of constants",
                            bytes);
    }
    for (int64_t first = 0; first < panels.columns; first += band.columns) {
        band.columns = fus_min(band.columns, panels.columns - first);
        pack_through_spare(p, (float *)packed->data + first * panels.depth, band);
    }
    packed->panels = panels;
    value->literal = packed;
    return FUS_OK;
}

static fus_status pack_all(void *job, fus_error *error)
{
    packer *p = job;
    survey(p);
    for (uint32_t v = 0; v < p->program->values.count; v++) {
        fus_value *value = &p->program->values.items[v];
        uint32_t uses = is_large(value->literal) ? uses_of(p, value->literal) : 0;
        if (uses != AS_ROWS_OF_TERMS && uses != AS_COLUMNS_OF_TERMS)
            continue;
        const bool is_transposed = uses == AS_ROWS_OF_TERMS;
        const int64_t *dims = value->literal->shape.dims;
        fus_panels panels = {dims[is_transposed], dims[!is_transposed], p->contraction->panel,
                             is_transposed};
        if (panels.columns % panels.width == 0)
            FUS_TRY(pack_in_place(p, value, panels, error));
    }
    return FUS_OK;
}

fus_status fus_pack_weights(fus_program *program, const fus_options *options, fus_error *error)
{
    packer p = {program, options->of.cpu.isa->contraction(FUS_F32), options->threads,
                .spare = NULL};
    fus_status status = fus_guarded(pack_all, &p, error);
    fus_unmap_pages(p.spare, p.spare_bytes);
    fus_arena_release(&p.arena);
    return status;
}
