/* Bytes by any signed bytes, exactly, on AVX2.
 *
 * vpmaddubsw adds two products in 16 bits, and saturates. That cannot happen if the two unsigned
 * bytes add up to less than 256, as nearly all do after a ReLU. So a tile is multiplied with that
 * instruction, and what it lost is then added for the few words that are high. A tile that has many
 * is widened to pairs instead.
 */
#include "target/cpu/kernels/loop.h"
#include "target/cpu/routines/block_set.h"

#ifdef FUS_ISA_AVX2

enum {
    WORD = sizeof(uint32_t),
    EVEN_BYTES = 0x00ff00ff,
    CARRIES = 0x01000100, /* Out of the sums of two bytes. */
    STRETCH = 64,         /* Words that are tested at once. */
    RARITY = 8,           /* With more than one high word in this many, pairs are quicker. */
    MOST_REPAIRS = 2048,
    BAND_ROWS = 8 * FUS_BLOCK_ROWS,
    BAND_DEPTH = 64,
};

typedef struct {
    int32_t row, term;
} place;

typedef struct {
    fus_index count;
    place items[MOST_REPAIRS + STRETCH];
} places;

static fus_u32v load_words(const uint32_t *words, fus_index stride, int lanes)
{
    return stride == 1 ? fus_load_u32(words, lanes) : fus_load_strided_u32(words, stride, lanes);
}

static fus_u32v pair_sums(fus_u32v bytes, fus_u32v weights)
{
    return FUS_X86_BINARY("vpmaddubsw", bytes, weights);
}

static bool is_high(uint32_t word)
{
    return ((word & EVEN_BYTES) + (word >> 8 & EVEN_BYTES)) & CARRIES;
}

static bool is_any_high(const uint32_t *words, fus_index stride, fus_index count)
{
    const fus_u32v ones = fus_splat_u32(0x01010101);
    fus_u32v sums = {0};
    fus_index k = 0;
    for (; stride == 1 && k + FUS_LANES <= count; k += FUS_LANES)
        sums |= pair_sums(fus_load_u32(words + k, FUS_LANES), ones);
    for (; k < count; k += FUS_LANES)
        sums |= pair_sums(load_words(words + k * stride, stride, fus_lanes_left(k, count)), ones);
    return fus_any((sums & CARRIES) != 0);
}

/* Gives up, and returns false, once they are too many. */
static bool find_high_words(const fus_tile *tile, places *high)
{
    const fus_operand *a = &tile->operands[0];
    /* Widening the weights takes as long as repairing one whole row. */
    const fus_index most = fus_min(tile->rows * tile->depth / RARITY + tile->depth, MOST_REPAIRS);
    fus_index count = 0;
    for (fus_index m = 0; m < tile->rows; m++) {
        const uint32_t *row = fus_element(a, m, 0, WORD);
        for (fus_index k = 0; k < tile->depth; k += STRETCH) {
            const fus_index end = fus_min(k + STRETCH, tile->depth);
            if (!is_any_high(row + k * a->column, a->column, end - k))
                continue;
            for (fus_index term = k; term < end; term++) {
                high->items[count] = (place){(int32_t)m, (int32_t)term};
                count += is_high(row[term * a->column]);
            }
            if (count > most)
                return false;
        }
    }
    high->count = count;
    return true;
}

static const uint32_t *weights_at(const fus_operand *b, fus_index term, fus_index column)
{
    const uint32_t *panel = fus_element(b, term, column - column % FUS_PANEL, WORD);
    return panel + column % FUS_PANEL;
}

/* What saturation cuts off fits 16 bits, so it does not matter that the true sum wraps. */
static void repair(const fus_tile *tile, place at)
{
    const fus_operand *operands = tile->operands;
    const fus_u32v word = fus_splat_u32(*(uint32_t *)fus_element(operands, at.row, at.term, WORD));
    const fus_u32v even = word & EVEN_BYTES, odd = word ^ even, ones = fus_splat_u32(0x00010001);
    uint32_t *sums = fus_element(&operands[2], at.row, 0, WORD);
    for (fus_index n = 0; n < tile->columns; n += FUS_LANES) {
        const fus_u32v weights = fus_load_u32(weights_at(&operands[1], at.term, n), FUS_LANES);
        fus_u32v first = pair_sums(even, weights), second = pair_sums(odd, weights);
        fus_u32v wrapped = FUS_X86_BINARY("vpaddw", first, second);
        fus_u32v saturated = FUS_X86_BINARY("vpaddsw", first, second);
        fus_u32v lost = FUS_X86_BINARY("vpsubw", wrapped, saturated);
        const fus_u32v sum = fus_load_u32(sums + n, FUS_LANES);
        fus_store_u32(sums + n, sum + FUS_X86_BINARY("vpmaddwd", lost, ones), FUS_LANES);
    }
}

/* Both factors become twice as deep: first the even bytes of `depth` words, then the odd ones. */

static void widen_bytes(const fus_operand *a, fus_index rows, fus_index depth,
                        uint32_t pairs[][2 * BAND_DEPTH])
{
    for (fus_index m = 0; m < rows; m++) {
        for (fus_index k = 0; k < depth; k += FUS_LANES) {
            const int lanes = fus_lanes_left(k, depth);
            const fus_u32v words = load_words(fus_element(a, m, k, WORD), a->column, lanes);
            fus_store_u32(&pairs[m][k], words & EVEN_BYTES, lanes);
            fus_store_u32(&pairs[m][depth + k], words >> 8 & EVEN_BYTES, lanes);
        }
    }
}

static void widen_weights(const fus_operand *panel, fus_index columns, fus_index depth,
                          uint32_t pairs[][FUS_PANEL])
{
    const fus_u32v even = fus_splat_u32(0x00010001), odd = even << 8;
    for (fus_index n = 0; n < columns; n += FUS_LANES) {
        for (fus_index k = 0; k < depth; k++) {
            const fus_u32v words = fus_load_u32(weights_at(panel, k, n), FUS_LANES);
            fus_store_u32(&pairs[k][n], pair_sums(even, words), FUS_LANES);
            fus_store_u32(&pairs[depth + k][n], pair_sums(odd, words), FUS_LANES);
        }
    }
}

/* This and the next are not inlined, so that their large frames do not add up. */
__attribute__((noinline)) static void multiply_as_pairs(const fus_tile *tile)
{
    _Alignas(64) uint32_t left[BAND_ROWS][2 * BAND_DEPTH], right[2 * BAND_DEPTH][FUS_PANEL];
    fus_step_function *multiply = FUS_PER_ISA(fus_dot_contraction)(FUS_OP_PAIR)->multiply;
    for (fus_index k = 0; k < tile->depth; k += BAND_DEPTH) {
        const fus_index depth = fus_min(BAND_DEPTH, tile->depth - k);
        for (fus_index m = 0; m < tile->rows; m += BAND_ROWS) {
            const fus_index rows = fus_min(BAND_ROWS, tile->rows - m);
            const fus_operand a = fus_operand_from(&tile->operands[0], m, k);
            widen_bytes(&a, rows, depth, left);
            for (fus_index n = 0; n < tile->columns; n += FUS_PANEL) {
                const fus_index columns = fus_min(FUS_PANEL, tile->columns - n);
                const fus_operand b = fus_operand_from(&tile->operands[1], k, n);
                widen_weights(&b, columns, depth, right);
                fus_operand operands[] = {{left, .row = FUS_COUNT(left[0]), .column = 1},
                                          {right, .row = FUS_PANEL, .column = 1},
                                          fus_operand_from(&tile->operands[2], m, 0)};
                operands[2].origin += n;
                multiply(&(fus_tile){rows, columns, 2 * depth, tile->is_first && k == 0, operands,
                                     .operand_count = 3});
            }
        }
    }
}

/* False, having done nothing, if there is too much to repair. */
__attribute__((noinline)) static bool multiply_and_repair(const fus_tile *tile)
{
    places high;
    if (!find_high_words(tile, &high))
        return false;
    FUS_PER_ISA(fus_dot_contraction)(FUS_OP_DOT_U8_I7)->multiply(tile);
    for (fus_index i = 0; i < high.count; i++)
        repair(tile, high.items[i]);
    return true;
}

static void multiply_low_quads(const fus_tile *tile)
{
    if (!multiply_and_repair(tile))
        multiply_as_pairs(tile);
}

const fus_contraction FUS_PER_ISA(fus_contraction_of_low_quads) = {
    multiply_low_quads, FUS_PER_ISA(fus_pack_words), FUS_BLOCK_ROWS, FUS_PANEL, .run = 1};

#endif
