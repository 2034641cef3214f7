#include "target/ascend/interpret.h"

#include "base/integer.h"
#include "reference/arithmetic.h"
#include "target/ascend/lanes.h"
#include "target/ascend/walk.h"

#include <math.h>
#include <string.h>

enum { RUBBISH = 0xFF }; /* In every byte of a float, it makes a NaN. */

typedef struct {
    const ascend_chip *chip;
    void *const *pointers;
    unsigned char *memories[ASCEND_SUB_BLOCKS][ASCEND_MEMORY_COUNT];
    uint64_t *factors; /* Room for all of L0B, widened. */
} core;

/* Elements in rows and columns, in a tile or in global memory. */
typedef struct {
    unsigned char *start;
    fus_dtype dtype;
    int64_t size, rows, columns;
    int64_t row_step, column_step; /* In bytes. */
} grid;

static uint64_t get(const grid *from, int64_t row, int64_t column)
{
    const unsigned char *place = from->start + row * from->row_step + column * from->column_step;
    uint64_t bits = 0;
    if (from->size == 4) /* By far the most common, and with a constant size no call. */
        memcpy(&bits, place, 4);
    else
        memcpy(&bits, place, (size_t)from->size);
    return bits;
}

static void set(const grid *to, int64_t row, int64_t column, uint64_t bits)
{
    unsigned char *place = to->start + row * to->row_step + column * to->column_step;
    if (to->size == 4)
        memcpy(place, &bits, 4);
    else
        memcpy(place, &bits, (size_t)to->size);
}

#define EACH_ELEMENT(row, column, of)              \
    for (int64_t row = 0; row < (of)->rows; row++) \
        for (int64_t column = 0; column < (of)->columns; column++)

static fus_status find_tile(const core *self, const ascend_walk *walk,
                            const ascend_operand *operand, grid *found, fus_error *error)
{
    *found = (grid){0};
    if (!operand->tile)
        return FUS_OK;
    const ascend_tile *tile = ascend_tile_of(walk->program, operand);
    const int64_t address = ascend_address_of(walk, operand);
    const int64_t size = (int64_t)fus_dtype_size(operand->dtype);
    const int64_t rows = ascend_value_of(walk, operand->rows);
    const int64_t columns = ascend_value_of(walk, operand->columns);
    const int64_t row_bytes = ascend_row_bytes(walk->program, operand);
    const int64_t skipped = ascend_value_of(walk, operand->first_row) * row_bytes;
    if (address < 0 || address + tile->bytes > self->chip->bytes[tile->memory] || rows < 1 ||
        rows > ascend_row_capacity(walk->program, operand) || skipped < 0 ||
        skipped + rows * row_bytes > tile->bytes || columns < 1 || columns * size > row_bytes)
        return fus_fail(error, FUS_INTERNAL, "tile %u leaves its place in the %s", operand->tile,
                        ascend_memory_names[tile->memory]);
    unsigned char *start = self->memories[walk->sub_block][tile->memory] + address + skipped;
    *found = (grid){start, operand->dtype, size, rows, columns, row_bytes, size};
    return FUS_OK;
}

static fus_status find_global(const core *self, const ascend_walk *walk,
                              const ascend_instruction *transfer, const grid *tile, grid *found,
                              fus_error *error)
{
    const ascend_argument *argument = &walk->program->arguments.items[transfer->global.argument];
    const ascend_layout layout =
        ascend_tile_of(walk->program, ascend_main_operand(transfer))->layout;
    const int64_t size = (int64_t)fus_dtype_size(argument->dtype);
    const int64_t first = ascend_value_of(walk, transfer->global.offset);
    const int64_t stride = ascend_value_of(walk, transfer->global.stride);
    const int64_t down = layout == ASCEND_BOXES_DOWN ? 1 : stride;
    const int64_t across = layout == ASCEND_BOXES_DOWN ? stride : 1;
    if (first < 0 || stride < 1 ||
        first + (tile->rows - 1) * down + (tile->columns - 1) * across >=
            ascend_size_at(walk, argument->elements))
        return fus_fail(error, FUS_INTERNAL, "a transfer leaves %s", argument->name);
    *found = (grid){(unsigned char *)self->pointers[transfer->global.argument] + first * size,
                    argument->dtype,
                    size,
                    tile->rows,
                    tile->columns,
                    down * size,
                    across * size};
    return FUS_OK;
}

static void copy(const grid *to, const grid *from)
{
    EACH_ELEMENT (r, c, to)
        set(to, r, c, get(from, r, c));
}

/* `table` has a row for each index. */
static void gather(const grid *result, const grid *table, const grid *indices, bool takes_rows)
{
    EACH_ELEMENT (r, c, result) {
        const uint64_t index = takes_rows ? get(indices, 0, r) : get(indices, r, c);
        set(result, r, c, get(table, fus_min((int64_t)index, table->rows - 1), takes_rows ? c : 0));
    }
}

/* Where a window's cell lies along one axis, or -1 in the padding. */
static int64_t cell_of(const ascend_walk *walk, const ascend_slide *slide, int64_t stop,
                       int64_t cell)
{
    const int64_t at =
        stop * slide->stride + cell * slide->dilation - ascend_value_of(walk, slide->before);
    return at >= 0 && at < ascend_value_of(walk, slide->extent) ? at : -1;
}

static void take_windows(const ascend_walk *walk, const ascend_patches *patches, const grid *result,
                         const grid *image)
{
    const ascend_slide *down = &patches->down, *across = &patches->across;
    const int64_t height = ascend_value_of(walk, down->extent),
                  width = ascend_value_of(walk, across->extent);
    const int64_t stops = ascend_stops(across, ascend_value_of(walk, across->before) + width +
                                                   ascend_value_of(walk, across->after));
    const int64_t channels = ASCEND_BLOCK_BYTES / result->size, cells = down->size * across->size;
    for (int64_t r = 0; r < result->rows; r++) {
        const int64_t place = ascend_value_of(walk, patches->first_row) + r;
        for (int64_t c = 0; c < result->columns; c += channels) {
            const int64_t block = (ascend_value_of(walk, patches->first_term) + c) / channels;
            const int64_t y = cell_of(walk, down, place / stops, block % cells / across->size);
            const int64_t x = cell_of(walk, across, place % stops, block % across->size);
            const int64_t pixel = (block / cells * height + y) * width + x;
            for (int64_t i = 0; i < channels; i++)
                set(result, r, c + i, y < 0 || x < 0 ? patches->fill : get(image, pixel, i));
        }
    }
}

/* Leaving L0C. The sign of the sum chooses between the word's multiplier and, under relu, zero. */
static uint64_t scaled(uint64_t sum, uint64_t word, bool has_relu)
{
    const float value = (float)(int32_t)sum, largest = (float)fus_largest_float(FUS_F16);
    const float multiplier = has_relu && value < 0 ? 0 : ascend_float_of(word >> 13 << 13);
    const float product = value * multiplier;
    return fus_encode_float(FUS_F16,
                            fabsf(product) > largest ? copysignf(largest, product) : product);
}

static void store(const grid *to, const grid *from, const grid *scales, bool has_relu)
{
    EACH_ELEMENT (r, c, from) {
        uint64_t x = get(from, r, c);
        bool is_positive = from->dtype == FUS_F32 ? ascend_float_of(x) > 0 : (int32_t)x > 0;
        if (scales->start)
            x = scaled(x, get(scales, 0, c), has_relu);
        else if (has_relu && !is_positive)
            x = 0;
        else if (to->dtype != from->dtype)
            x = ascend_convert_lane(from->dtype, to->dtype, ASCEND_TO_NEAREST, x);
        set(to, r, c, x);
    }
}

static uint64_t widened(const grid *from, int64_t row, int64_t column)
{
    uint64_t bits = get(from, row, column);
    if (from->dtype == FUS_I8)
        return fus_extend_integer(FUS_I8, bits);
    return from->dtype == FUS_F32 ? bits
                                  : ascend_bits_of((float)fus_decode_float(from->dtype, bits));
}

/* Terms are added in order, so the result does not depend on the depth of a step. */
static void multiply(const core *self, const grid *sums, const grid sources[ASCEND_SOURCES])
{
    const grid *left = &sources[0], *right = &sources[1], *start = &sources[2];
    EACH_ELEMENT (k, c, right)
        self->factors[k * right->columns + c] = widened(right, k, c);
    EACH_ELEMENT (r, c, sums)
        set(sums, r, c, start->start ? get(start, fus_min(r, start->rows - 1), c) : 0);
    EACH_ELEMENT (r, k, left) {
        const uint64_t a = widened(left, r, k), *b = &self->factors[k * right->columns];
        for (int64_t c = 0; c < sums->columns; c++) {
            uint64_t sum = get(sums, r, c);
            set(sums, r, c,
                sums->dtype == FUS_I32
                    ? sum + a * b[c]
                    : ascend_bits_of((float)((double)ascend_float_of(a) * ascend_float_of(b[c]) +
                                             ascend_float_of(sum))));
        }
    }
}

/* A tree, as across the lanes of a register. It puts -0 below +0. */
static uint64_t fold(const grid *terms, int64_t row, ascend_op op, int64_t first, int64_t count)
{
    if (count == 1)
        return get(terms, row, first);
    const uint64_t a = fold(terms, row, op, first, count / 2);
    const uint64_t b = fold(terms, row, op, first + count / 2, count - count / 2);
    if (op != ASCEND_ADD && terms->dtype == FUS_F32 && ascend_float_of(a) == ascend_float_of(b))
        return op == ASCEND_MAX ? a & b : a | b;
    return ascend_on_lane(op, ASCEND_PLAIN, terms->dtype, a, b);
}

static grid turned(grid from)
{
    return (grid){from.start, from.dtype,       from.size,    from.columns,
                  from.rows,  from.column_step, from.row_step};
}

static void reduce(ascend_op op, grid result, grid terms)
{
    static const ascend_op combiners[] = {
        [ASCEND_ROW_SUM] = ASCEND_ADD, [ASCEND_ROW_MAX] = ASCEND_MAX,
        [ASCEND_ROW_MIN] = ASCEND_MIN, [ASCEND_COL_SUM] = ASCEND_ADD,
        [ASCEND_COL_MAX] = ASCEND_MAX, [ASCEND_COL_MIN] = ASCEND_MIN};
    if (op == ASCEND_COL_SUM || op == ASCEND_COL_MAX || op == ASCEND_COL_MIN) {
        result = turned(result);
        terms = turned(terms);
    }
    for (int64_t r = 0; r < terms.rows; r++)
        set(&result, r, 0, fold(&terms, r, combiners[op], 0, terms.columns));
}

static void map(const ascend_instruction *work, uint64_t scalar, const grid *result,
                const grid sources[ASCEND_SOURCES])
{
    const grid *a = &sources[0], *b = &sources[1];
    EACH_ELEMENT (r, c, work->op == ASCEND_COMPARE ? a : result) {
        uint64_t x = scalar;
        if (work->op == ASCEND_SELECT)
            x = get(get(a, r, c / 8) >> c % 8 & 1 ? b : &sources[2], r, c);
        else if (work->op == ASCEND_HIGH_WORDS)
            x = get(a, r, c) >> 32;
        else if (work->op == ASCEND_CONVERT)
            x = ascend_convert_lane(a->dtype, result->dtype, work->mode, get(a, r, c));
        else if (work->op != ASCEND_SPLAT)
            x = ascend_on_lane(work->op, work->mode, a->dtype, get(a, r, c),
                               b->start ? get(b, r, c) : scalar);
        if (work->op == ASCEND_COMPARE)
            set(result, r, c / 8, (c % 8 ? get(result, r, c / 8) : 0) | x << c % 8);
        else
            set(result, r, c, x);
    }
}

static void compute(const core *self, const ascend_instruction *work, uint64_t scalar,
                    const grid *result, grid sources[ASCEND_SOURCES])
{
    switch (work->op) {
    case ASCEND_ROW_EXPAND:
    case ASCEND_COL_EXPAND:
        *(work->op == ASCEND_ROW_EXPAND ? &sources[0].column_step : &sources[0].row_step) = 0;
        copy(result, &sources[0]);
        break;
    case ASCEND_TRANSPOSE:
        sources[0] = turned(sources[0]);
        copy(result, &sources[0]);
        break;
    case ASCEND_ROW_SUM:
    case ASCEND_ROW_MAX:
    case ASCEND_ROW_MIN:
    case ASCEND_COL_SUM:
    case ASCEND_COL_MAX:
    case ASCEND_COL_MIN:
        reduce(work->op, *result, sources[0]);
        break;
    case ASCEND_MATMUL:
        multiply(self, result, sources);
        break;
    default:
        map(work, scalar, result, sources);
    }
}

static fus_status execute(void *job, const ascend_walk *walk, const ascend_instruction *instruction,
                          fus_error *error)
{
    const core *self = job;
    if (!ascend_touches_tiles(instruction->op))
        return FUS_OK;
    grid result, scratch, global, sources[ASCEND_SOURCES];
    FUS_TRY(find_tile(self, walk, &instruction->result, &result, error));
    FUS_TRY(find_tile(self, walk, &instruction->scratch, &scratch, error));
    for (int s = 0; s < ASCEND_SOURCES; s++)
        FUS_TRY(find_tile(self, walk, &instruction->sources[s], &sources[s], error));
    if (scratch.start)
        memset(scratch.start, RUBBISH,
               (size_t)ascend_tile_of(walk->program, &instruction->scratch)->bytes);

    if (instruction->op == ASCEND_LOAD) {
        FUS_TRY(find_global(self, walk, instruction, &result, &global, error));
        if (ascend_tile_of(walk->program, &instruction->result)->layout == ASCEND_PLANES)
            memset(result.start, 0, (size_t)(result.rows * result.row_step));
        copy(&result, &global);
    } else if (instruction->op == ASCEND_GATHER) {
        const bool takes_rows = instruction->mode == ASCEND_WHOLE_ROWS;
        const grid table = {.rows = ascend_value_of(walk, instruction->global.limit),
                            .columns = takes_rows ? result.columns : 1};
        FUS_TRY(find_global(self, walk, instruction, &table, &global, error));
        gather(&result, &global, &sources[0], takes_rows);
    } else if (instruction->op == ASCEND_WINDOWS) {
        take_windows(walk, instruction->patches, &result, &sources[0]);
    } else if (instruction->op == ASCEND_STORE) {
        FUS_TRY(find_global(self, walk, instruction, &sources[0], &global, error));
        store(&global, &sources[0], &sources[1], instruction->mode == ASCEND_RELU);
    } else {
        compute(self, instruction, (uint64_t)ascend_value_of(walk, instruction->value), &result,
                sources);
    }
    return FUS_OK;
}

static core new_core(const ascend_chip *chip, fus_arena *arena)
{
    core self = {.chip = chip, .factors = FUS_NEW(arena, uint64_t, chip->bytes[ASCEND_L0B])};
    for (int m = 0; m < ASCEND_MEMORY_COUNT; m++)
        self.memories[0][m] = fus_alloc(arena, (size_t)chip->bytes[m], 1);
    self.memories[1][ASCEND_UB] = fus_alloc(arena, (size_t)chip->bytes[ASCEND_UB], 1);
    return self;
}

static fus_status run_on(core *self, const ascend_launch *launch, const int64_t *sizes,
                         fus_arena *scratch, fus_error *error)
{
    const ascend_program *program = &launch->program;
    ascend_walk walk = {program, .cores = ascend_cores_of(launch), .visit = execute, self, sizes};
    for (; walk.core < walk.cores; walk.core++) {
        for (int m = 0; m < ASCEND_MEMORY_COUNT; m++) {
            const int64_t used = fus_clamp(ascend_bytes_used(program, m), 0, self->chip->bytes[m]);
            for (int s = 0; s <= (m == ASCEND_UB && program->is_mixed); s++)
                memset(self->memories[s][m], RUBBISH, (size_t)used);
        }
        FUS_TRY(ascend_run_walk(walk, scratch, error));
    }
    return FUS_OK;
}

static void *pointer_to(const ascend_buffer *buffer, const int64_t *sizes,
                        const void *const *inputs, void *const *outputs, char *workspace)
{
    switch (buffer->storage) {
    case FUS_IN_INPUT:
        return buffer->elements ? (char *)inputs[buffer->index] + fus_size_in(sizes, buffer->offset)
                                : NULL;
    case FUS_IN_OUTPUT:
        return outputs[buffer->index];
    case FUS_IN_CONSTANT:
        return (void *)buffer->data;
    default:
        return workspace + fus_size_in(sizes, buffer->offset);
    }
}

fus_status ascend_run(const ascend_module *module, const int64_t *sizes, const void *const *inputs,
                      void *const *outputs, fus_arena *scratch, fus_error *error)
{
    core self = new_core(module->settings->chip, scratch);
    const size_t bytes = (size_t)fus_size_in(sizes, module->workspace_bytes);
    char *workspace = memset(fus_alloc(scratch, bytes, 1), RUBBISH, bytes);
    for (uint32_t l = 0; l < module->launches.count; l++) {
        const ascend_program *program = &module->launches.items[l].program;
        void **pointers = FUS_NEW(scratch, void *, program->arguments.count);
        for (uint32_t a = 0; a < program->arguments.count; a++)
            if (program->arguments.items[a].buffer != FUS_ABSENT)
                pointers[a] = pointer_to(&module->buffers.items[program->arguments.items[a].buffer],
                                         sizes, inputs, outputs, workspace);
        self.pointers = pointers;
        FUS_TRY(run_on(&self, &module->launches.items[l], sizes, scratch, error));
    }
    for (uint32_t v = 0; v < module->verdicts.count; v++) {
        const ascend_verdict *verdict = &module->verdicts.items[v];
        const ascend_buffer *buffers = module->buffers.items;
        if (!workspace[buffers[verdict->failed].offset])
            continue;
        const uint64_t culprit =
            verdict->culprit == FUS_ABSENT
                ? 0
                : ascend_element(workspace + buffers[verdict->culprit].offset, FUS_I64, 0);
        return fus_fail_requirement(verdict->requirement, (int64_t)culprit, error);
    }
    return FUS_OK;
}
