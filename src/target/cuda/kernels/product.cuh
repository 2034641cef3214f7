/* A matrix product with its prologues and epilogue, which generated code supplies as functions:
 * left(row, term, lanes) and right(column, term, lanes) read the factors, and finish(row, column,
 * sum) takes a result.
 *
 * A small product has too few results to fill a device, so its terms are shared out too: slice s
 * goes to share s % Shares. A share adds its terms in runs, and then its runs. The shares are
 * folded as a tree. None of that depends on the tile. */

enum { FUS_PRODUCT_THREADS = 256 };

/* How a factor is read: so many neighbours at a time, along its terms or else along its lines. */
template <int Lanes, bool AlongTerms> struct fus_feed {
    template <class T, int Lines, int Terms> using panel = fus_panel<T, Lines, Terms, AlongTerms>;
    template <class Panel> using delivery = fus_delivery<Panel, Lanes, FUS_PRODUCT_THREADS>;
};

/* A block takes Rows by Columns results, and Step terms between barriers. The warps of one share
 * stand in a grid, WarpsDown high. */
template <int Rows, int Columns, int Step, int Shares, int WarpsDown> struct fus_tile {
    static constexpr int rows = Rows, columns = Columns, step = Step, shares = Shares;
    static constexpr int across = FUS_PRODUCT_THREADS / FUS_WARP / Shares / WarpsDown;
    static constexpr int warp_rows = Rows / WarpsDown, warp_columns = Columns / across;
};

/* `height` and `width` are what remains of the product from this tile on. `run` counts slices, and
 * is a power of two. Results are finished along their rows, or else down their columns. */
template <class Factor, class T, T MultiplyAdd(T, T, T), class Tile, class LeftFeed,
          class RightFeed, bool AlongRows, class Index, class Left, class Right, class Finish>
FUS_INLINE void fus_multiply_tile(Index height, Index width, Index depth, Index run, Left left,
                                  Right right, Finish finish)
{
    typedef typename LeftFeed::template panel<Factor, Tile::rows, Tile::step> left_panel;
    typedef typename RightFeed::template panel<Factor, Tile::columns, Tile::step> right_panel;
    __shared__ union {
        struct {
            left_panel left;
            right_panel right;
        } panels;
        T parts[Tile::shares][Tile::rows][Tile::columns + 1];
    } shared;
    typename LeftFeed::template delivery<left_panel> lefts;
    typename RightFeed::template delivery<right_panel> rights;

    const u32 warp = threadIdx.x / FUS_WARP, share = warp % Tile::shares;
    const u32 row = warp / Tile::shares / Tile::across * Tile::warp_rows;
    const u32 column = warp / Tile::shares % Tile::across * Tile::warp_columns;
    constexpr int down = (Tile::warp_rows + 15) / 16, across = (Tile::warp_columns + 7) / 8;
    T sums[down][across][4] = {}, totals[down][across][4] = {};
    const auto end_run = [&] {
        FUS_EACH (i, down)
            FUS_EACH (j, across)
                FUS_EACH (cell, 4)
                    totals[i][j][cell] = fus_add(totals[i][j][cell], sums[i][j][cell]),
                    sums[i][j][cell] = T();
    };

    /* Each trip stores one step, fetches the next, and multiplies the first. */
    u32 slices = 0;
    for (Index next = 0; next < depth + Tile::step; next += Tile::step) {
        const Index terms = next ? depth - (next - Tile::step) : 0;
        if (terms) {
            lefts.store(shared.panels.left, terms);
            rights.store(shared.panels.right, terms);
            __syncthreads();
        }
        if (next < depth) {
            rights.fetch(width, next, depth, right);
            lefts.fetch(height, next, depth, left);
        }
        if (!terms)
            continue;
#pragma unroll 1
        for (u32 term = share * FUS_SLICE; term < fus_min(terms, (Index)Tile::step);
             term += Tile::shares * FUS_SLICE) {
            fus_multiply_slice<T, MultiplyAdd>(sums, shared.panels.left, row, shared.panels.right,
                                               column, term);
            if ((++slices & (run - 1)) == 0)
                end_run();
        }
        __syncthreads();
    }
    end_run();

    fus_each_sum(totals, [&](u32 r, u32 c, T total) {
        if ((Tile::warp_rows >= 16 || r < Tile::warp_rows) &&
            (Tile::warp_columns >= 8 || c < Tile::warp_columns))
            shared.parts[share][row + r][column + c] = total;
    });
    __syncthreads();
    constexpr int cells = Tile::rows * Tile::columns;
#pragma unroll 4
    for (u32 turn = 0; turn * FUS_PRODUCT_THREADS < cells; turn++) {
        const u32 cell = turn * FUS_PRODUCT_THREADS + threadIdx.x;
        const u32 r = AlongRows ? cell / Tile::columns : cell % Tile::rows;
        const u32 c = AlongRows ? cell % Tile::columns : cell / Tile::rows;
        if (cell < cells && r < height && c < width) {
            T parts[Tile::shares];
            FUS_EACH (s, Tile::shares)
                parts[s] = shared.parts[s][r][c];
            finish(r, c, fus_fold<T, fus_add>(parts));
        }
    }
}

/* One result for a thread to itself, where matrices are too small to share anything. */
template <class T, T MultiplyAdd(T, T, T), class Index, class Left, class Right, class Finish>
FUS_INLINE void fus_multiply_alone(Index depth, Index run, Left left, Right right, Finish finish)
{
    T total = T();
    for (Index first = 0; first < depth; first += run * FUS_SLICE) {
        T sum = T(), a[1], b[1];
        for (Index k = first; k < fus_min(first + run * FUS_SLICE, depth); k++) {
            left(0, k, a);
            right(0, k, b);
            sum = MultiplyAdd(a[0], b[0], sum);
        }
        total = fus_add(total, sum);
    }
    finish(0, 0, total);
}
