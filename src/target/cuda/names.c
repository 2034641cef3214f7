#include "base/integer.h"
#include "target/cuda/emit.h"

#include <inttypes.h>
#include <string.h>

/* Granlund and Montgomery's division by an invariant: the shift, and below it the multiplier. */
static uint64_t reciprocal_of(int64_t extent)
{
    if (extent > INT32_MAX)
        return 0; /* Positions then have 64 bits, and are divided. */
    uint64_t shift = 0;
    while (INT64_C(1) << shift < extent)
        shift++;
    const uint64_t excess = (UINT64_C(1) << shift) - (uint64_t)extent;
    return shift << 32 | ((excess << 32) / (uint64_t)extent + 1);
}

uint64_t fus_cuda_number_in(const int64_t *sizes, const fus_cuda_sized_number *number)
{
    const int64_t tiles =
        fus_ceil_div(fus_estimate(fus_size_in(sizes, number->size)), number->tile);
    return number->is_reciprocal ? reciprocal_of(tiles) : (uint64_t)tiles;
}

/* Gives the number its place in the launch, and returns whether it is new there. */
static bool find_number(fus_cuda_emitter *e, const char *role, fus_cuda_sized_number *number)
{
    const fus_hash key = fus_hash_extend(fus_hash_text(role), &number->size, sizeof number->size);
    number->place = fus_table_get(&e->numbers, key);
    if (number->place != FUS_ABSENT)
        return false;
    number->place = e->launch->numbers.count;
    fus_table_set(e->scratch, &e->numbers, key, number->place);
    FUS_PUSH(e->arena, e->launch->numbers, fus_cuda_number_in(NULL, number));
    if (fus_varies(number->size))
        FUS_PUSH(e->arena, e->launch->open_numbers, *number);
    return true;
}

static const char *name_number(fus_cuda_emitter *e, const char *role, fus_cuda_sized_number number)
{
    if (find_number(e, role, &number))
        fus_line(&e->declarations, "const index n%" PRIu32 " = a.numbers[%" PRIu32 "]; /* %s */",
                 number.place, number.place, role);
    return fus_format(e->scratch, "n%" PRIu32, number.place);
}

const char *fus_cuda_number(fus_cuda_emitter *e, const char *role, int64_t value)
{
    return name_number(e, role, (fus_cuda_sized_number){value, .tile = 1});
}

const char *fus_cuda_peel(fus_cuda_emitter *e, const char *variable, const char *role,
                          int64_t extent, int tile)
{
    const char *divisor = name_number(e, role, (fus_cuda_sized_number){extent, .tile = tile});
    fus_cuda_sized_number reciprocal = {extent, tile, .is_reciprocal = true};
    find_number(e, divisor, &reciprocal);
    return fus_format(e->scratch, "fus_peel(%s, %s, a.numbers[%" PRIu32 "])", variable, divisor,
                      reciprocal.place);
}

/* The type of an element in memory. */
static const char *stored_type(fus_dtype dtype)
{
    return fus_dtype_tag(dtype == FUS_BOOL ? FUS_U8 : dtype);
}

const char *fus_cuda_buffer(fus_cuda_emitter *e, uint32_t buffer, fus_dtype dtype, bool is_written)
{
    uint32_t k = 0;
    while (k < e->launch->buffers.count && e->launch->buffers.items[k] != buffer)
        k++;
    if (k == e->launch->buffers.count) {
        FUS_PUSH(e->arena, e->launch->buffers, buffer);
        const char *type =
            fus_format(e->scratch, "%s%s *", is_written ? "" : "const ", stored_type(dtype));
        fus_line(&e->declarations, "%sb%" PRIu32 " = (%s)a.buffers[%" PRIu32 "];", type, k, type,
                 k);
    }
    return fus_format(e->scratch, "b%" PRIu32, k);
}

const char *fus_cuda_literal(const fus_cuda_emitter *e, fus_dtype dtype, uint64_t bits)
{
    return fus_format(e->scratch, "fus_constant<%s>(0x%" PRIx64 ")", fus_dtype_tag(dtype), bits);
}

const char *fus_cuda_scalar(fus_cuda_emitter *e, const fus_statement *load)
{
    const fus_buffer *buffer = &e->fusion->buffers.items[load->access.buffer];
    const fus_node *node = fus_at(e->fusion->graph, buffer->node);
    if (buffer->storage != FUS_IN_CONSTANT || fus_elements(&node->shape) != 1)
        return NULL;
    uint64_t bits = 0;
    memcpy(&bits, node->data, fus_dtype_size(node->dtype));
    /* Each has a number of its own, so that the text does not depend on which are equal. */
    FUS_PUSH(e->arena, e->launch->numbers, node->dtype == FUS_BOOL ? bits != 0 : bits);
    return fus_format(e->scratch, "fus_constant<%s>(a.numbers[%" PRIu32 "])",
                      fus_dtype_tag(node->dtype), e->launch->numbers.count - 1);
}

const char *fus_cuda_coordinate(const fus_cuda_emitter *e, int axis)
{
    return fus_format(e->scratch, "i%d%s", axis, fus_has_bit(e->chunk_axes, axis) ? "[t]" : "");
}

void fus_cuda_declare_coordinates(fus_cuda_emitter *e, fus_axes axes)
{
    FUS_EACH_BIT (a, axes) {
        fus_write(&e->body, "%si%d", a == fus_next_bit(axes, 0) ? "index " : ", ", a);
        if (fus_has_bit(e->chunk_axes, a))
            fus_write(&e->body, "[%d]", e->schedule->chunks);
    }
    if (axes)
        fus_line(&e->body, ";");
}

void fus_cuda_set_coordinates(fus_cuda_emitter *e, fus_axes axes, const char *position)
{
    if (!axes)
        return;
    const int first = fus_next_bit(axes, 0);
    const char *rest = fus_cuda_coordinate(e, first);
    fus_line(&e->body, "%s = %s;", rest, position);
    for (int a = e->kernel->space.rank - 1; a > 0; a--) {
        if (a == first || !fus_has_bit(axes, a))
            continue;
        const char *role = fus_format(e->scratch, "extent of i%d", a);
        fus_line(&e->body, "%s = %s;", fus_cuda_coordinate(e, a),
                 fus_cuda_peel(e, rest, role, e->kernel->space.dims[a], 1));
    }
}

const char *fus_cuda_position(fus_cuda_emitter *e, const fus_statement *statement, bool by_lane)
{
    const fus_affine *at = &statement->access.at;
    fus_writer sum = {.arena = e->scratch};
    if (at->origin)
        fus_write(&sum, "%s", fus_cuda_number(e, "origin", at->origin));
    FUS_EACH_BIT (a, fus_strided_axes(at)) {
        fus_write(&sum, by_lane && a == e->geometry.lane_axis ? "%s(%s + e)" : "%s%s",
                  sum.length ? " + " : "", fus_cuda_coordinate(e, a));
        if (at->strides[a] != 1)
            fus_write(
                &sum, " * %s",
                fus_cuda_number(e, fus_format(e->scratch, "stride of i%d", a), at->strides[a]));
    }
    return sum.length ? fus_text(&sum) : "(index)0";
}
