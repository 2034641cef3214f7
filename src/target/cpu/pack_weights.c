#include "target/cpu/pack_weights.h"

#include "base/integer.h"
#include "base/pages.h"
#include "program/operator.h"

#include <string.h>

enum { FEWEST_ELEMENTS = 1 << 16 };

/* How a weight is read. One that is read in more than one way is left alone. */
enum { AS_ROWS_OF_TERMS = 1, AS_COLUMNS_OF_TERMS = 2, OTHERWISE = 4 };

typedef struct {
    fus_program *program;
    const fus_contraction *contraction;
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

static fus_status pack_in_place(packer *p, fus_value *value, fus_panels panels, fus_error *error)
{
    fus_literal *packed = fus_copy(&p->program->arena, value->literal, 1, sizeof *packed);
    size_t bytes = (size_t)fus_elements(&packed->shape) * sizeof(float);
    if (bytes > p->spare_bytes) {
        fus_unmap_pages(p->spare, p->spare_bytes);
        p->spare = fus_map_pages(p->spare_bytes = bytes);
        if (!p->spare)
            return fus_fail(error, FUS_NO_MEMORY, "out of memory for %zu bytes of constants",
                            bytes);
    }
    memcpy(p->spare, packed->data, bytes);
    const fus_operand operands[] = {
        {p->spare, 0, panels.is_transposed ? 1 : panels.columns,
         .column = panels.is_transposed ? panels.depth : 1},
        {(void *)packed->data, 0, panels.width, .column = panels.depth},
    };
    p->contraction->pack(&(fus_tile){panels.depth, panels.columns, .operands = operands});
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
    packer p = {program, options->of.cpu.isa->contraction(FUS_F32), .spare = NULL};
    fus_status status = fus_guarded(pack_all, &p, error);
    fus_unmap_pages(p.spare, p.spare_bytes);
    fus_arena_release(&p.arena);
    return status;
}
