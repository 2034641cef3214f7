/* What one transfer or one vector instruction costs. */
#include "target/ascend/cost.h"

#include "base/integer.h"

/* Transfers */

/* Bytes a cycle tend to `floor` as cores are added. */
typedef struct {
    double floor, shared, head;
} channel;

static double over_channel(channel way, double bytes, int64_t cores)
{
    return bytes / (way.floor + way.shared / (double)cores) + way.head;
}

static double load_on_910b(const ascend_transfer *load, int64_t cores)
{
    enum { LARGE = 25000, PADDED_ROW = 512 };
    static const channel large = {9.9074, 15.8960, 27.01}, small = {7.9052, 7.3100, 27.01};
    const int64_t row_bytes = load->columns * load->element_bytes, bytes = load->rows * row_bytes;
    if (bytes < LARGE && row_bytes < ASCEND_BLOCK_BYTES)
        return over_channel(small, (double)(load->rows * PADDED_ROW), cores);
    return over_channel(bytes < LARGE ? small : large, (double)bytes, cores) +
           0.07 * (double)(load->rows * (load->gap % 256));
}

static double store_on_910b(const ascend_transfer *store, int64_t cores)
{
    enum { LONG_ROW = 512 };
    static const channel aligned = {9.96, 3.79, 12.09}, ragged = {9.96, 3.79, 256};
    const int64_t row_bytes = store->columns * store->element_bytes;
    const double rows = (double)store->rows, bytes = rows * (double)row_bytes, n = (double)cores;
    if (row_bytes % ASCEND_BLOCK_BYTES == 0)
        return over_channel(aligned, bytes, cores) + 0.02 * rows * (double)(store->gap % 256);
    if (store->columns > LONG_ROW)
        return over_channel(ragged, bytes - LONG_ROW, cores);
    if (row_bytes >= ASCEND_BLOCK_BYTES)
        return bytes / 2 + 1.3;
    return rows * ((-0.101 * n - 2.2) * (double)row_bytes + 8.89 * n + 96.24) + 12.09;
}

static double transfer_on_950(const ascend_transfer *transfer, int64_t cores)
{
    enum { LONG_ROW = 256, CACHE_LINE = 128, LONGEST_GAP = 4096 };
    static const channel long_load = {11.8292, 6.6155, 160}, short_load = {13.1355, 6.4088, 160},
                         store = {11.774, 10.265, 160};
    int64_t row_bytes = transfer->columns * transfer->element_bytes;
    if (transfer->gap && !transfer->is_store)
        row_bytes = fus_max(row_bytes, CACHE_LINE);
    const channel way = transfer->is_store             ? store
                        : transfer->columns > LONG_ROW ? long_load
                                                       : short_load;
    const int64_t gap_bytes = fus_min(transfer->gap * transfer->element_bytes, LONGEST_GAP);
    return over_channel(way, (double)(transfer->rows * row_bytes), cores) +
           (transfer->is_store ? 0.0385 : 0.005) * (double)(transfer->rows * gap_bytes);
}

double ascend_transfer_cycles(const ascend_chip *chip, const ascend_transfer *transfer,
                              int64_t cores)
{
    if (chip->is_950)
        return transfer_on_950(transfer, cores);
    return (transfer->is_store ? store_on_910b : load_on_910b)(transfer, cores);
}

/* Vector instructions. One whose rate is not published takes that of the most like it. */

static double vector_on_910b(ascend_op op, bool is_narrow, int64_t elements)
{
    typedef struct {
        double slope, intercept;
    } line;
    static const line add[] = {{0.0206, 23.2225}, {0.0103, 22.2173}},
                      mul[] = {{0.0206, 23.2291}, {0.0110, 23.1243}},
                      div[] = {{0.0454, 29.0892}, {0.0460, 29.1233}},
                      abs[] = {{0.0147, 20.0592}, {0.0077, 20.0153}},
                      exp[] = {{0.0307, 28.0376}, {0.0311, 28.0144}},
                      select[] = {{0.0229, 43.9906}, {0.0118, 45.9656}},
                      sum[] = {{0.1094, 32.0029}, {0.0547, 35.0021}};
    static const line *const lines[ASCEND_SET_FLAG] = {
        [ASCEND_MUL] = mul,          [ASCEND_DIV] = div,           [ASCEND_SQRT] = div,
        [ASCEND_ABS] = abs,          [ASCEND_MOVE] = abs,          [ASCEND_SPLAT] = abs,
        [ASCEND_ROW_EXPAND] = abs,   [ASCEND_COL_EXPAND] = abs,    [ASCEND_EXP] = exp,
        [ASCEND_LOG] = exp,          [ASCEND_HIGH_WORDS] = select, [ASCEND_SELECT] = select,
        [ASCEND_TRANSPOSE] = select, [ASCEND_ROW_SUM] = sum,       [ASCEND_ROW_MAX] = sum,
        [ASCEND_ROW_MIN] = sum};
    const line fit = (lines[op] ? lines[op] : add)[is_narrow];
    return fit.slope * (double)elements + fit.intercept;
}

typedef struct {
    int64_t latency, issue; /* The latter is cycles for each repeat. */
} timing;

static timing timing_on_950(ascend_op op, bool takes_scalar, fus_dtype from, fus_dtype to)
{
    const bool is_float = fus_is(from, FUS_FLOAT);
    switch (op) {
    case ASCEND_ADD:
    case ASCEND_SUB:
    case ASCEND_COL_SUM:
        return (timing){4, is_float && !takes_scalar ? 1 : 2};
    case ASCEND_MUL:
        return (timing){5, is_float ? 1 : 2};
    case ASCEND_ABS:
    case ASCEND_MOVE:
        return (timing){2, 1};
    case ASCEND_DIV:
    case ASCEND_SQRT:
        return (timing){14, 4};
    case ASCEND_EXP:
        return (timing){13, 4};
    case ASCEND_LOG:
        return (timing){15, 4};
    case ASCEND_CONVERT:
        return is_float && fus_is(to, FUS_FLOAT) ? (timing){4, 1} : (timing){5, 2};
    case ASCEND_ROW_SUM:
        return (timing){is_float ? 19 : 13, 1};
    case ASCEND_SPLAT:
    case ASCEND_ROW_EXPAND:
    case ASCEND_COL_EXPAND:
    case ASCEND_TRANSPOSE:
    case ASCEND_HIGH_WORDS:
        return (timing){8, 1};
    default:
        return (timing){3, 1};
    }
}

double ascend_vector_cycles(const ascend_chip *chip, ascend_op op, bool takes_scalar,
                            fus_dtype from, fus_dtype to, int64_t rows, int64_t columns)
{
    enum { HEAD = 20 };
    const int64_t width = fus_max((int64_t)fus_dtype_size(from), (int64_t)fus_dtype_size(to));
    if (!chip->is_950)
        return vector_on_910b(op, width <= 2, rows * columns);
    const timing each = timing_on_950(op, takes_scalar, from, to);
    const int64_t repeats = rows * fus_ceil_div(columns * width, ASCEND_REPEAT_BYTES);
    return (double)(HEAD + each.latency + each.issue * repeats);
}
