/* The two factors of a product in shared memory, and how a warp multiplies them.
 *
 * A warp's sums are blocks of 16 rows by 8 columns, held as tensor cores hold them: thread 4 g + t
 * has rows g and g + 8, and columns 2 t and 2 t + 1. Plain arithmetic keeps to the same places, so
 * all else is written once for both. */

enum { FUS_SLICE = 16 }; /* Terms that are multiplied at a time. */

/* Lines are the rows of a left factor, or the columns of a right one. A panel lies as its factor
 * does in memory, either along the terms or along the lines, so vectors go in as they came. */
template <class T, int Lines, int Terms, bool AlongTerms> struct alignas(16) fus_panel {
    typedef T element;
    static constexpr bool along_terms = AlongTerms;
    static constexpr int height = AlongTerms ? Lines : Terms, width = AlongTerms ? Terms : Lines;
    /* 16 more bytes put neighbouring rows in different banks. */
    T cells[height][width + 16 / sizeof(T)];

    /* The lines of a panel that is thinner than a block repeat. */
    __device__ __forceinline__ T &at(u32 line, u32 term)
    {
        line = Lines < 16 ? line % Lines : line;
        return AlongTerms ? cells[line][term] : cells[term][line];
    }
};

/* A panel on its way through registers, so that the next can load while this one is multiplied. */
template <class Panel, int Lanes, int Threads> struct fus_delivery {
    typedef typename Panel::element T;
    T lanes[(Panel::height * Panel::width / Lanes + Threads - 1) / Threads][Lanes];

    template <class Visit> static __device__ __forceinline__ void each_vector(Visit visit)
    {
        fus_sweep<Panel::height, Panel::width, Lanes, Threads>([&](int turn, u32 row, u32 column) {
            visit(turn, Panel::along_terms ? row : column, Panel::along_terms ? column : row);
        });
    }

    /* read(line, term, lanes) is asked only for what exists, and without a branch, so that all the
     * loads are in flight at once. */
    template <class Index, class Read>
    __device__ __forceinline__ void fetch(Index lines, Index first, Index depth, Read read)
    {
        each_vector([&](int turn, u32 line, u32 term) {
            read(line < lines ? line : 0, first + term < depth ? first + term : 0, lanes[turn]);
        });
    }

    /* Terms past the end are zeros. Lines past it reach only sums that nobody reads. */
    template <class Index> __device__ __forceinline__ void store(Panel &panel, Index terms)
    {
        const T zeros[Lanes] = {};
        each_vector([&](int turn, u32 line, u32 term) {
            if (term < terms)
                fus_store(&panel.at(line, term), lanes[turn]);
            else
                fus_store(&panel.at(line, term), zeros);
        });
    }
};

/* clang-format off */
template <class T> FUS_INLINE T fus_multiply_add(T a, T b, T c) { return fus_add(fus_mul(a, b), c); }
FUS_INLINE f32 fus_multiply_add(f32 a, f32 b, f32 c) { return fus_fma(a, b, c); }
FUS_INLINE f64 fus_multiply_add(f64 a, f64 b, f64 c) { return fus_fma(a, b, c); }

FUS_INLINE u32 fus_row_in_block(int cell)    { return threadIdx.x % FUS_WARP / 4 + cell / 2 * 8; }
FUS_INLINE u32 fus_column_in_block(int cell) { return threadIdx.x % 4 * 2 + cell % 2; }
/* clang-format on */

FUS_INLINE i32 fus_multiply_add_pairs(i32 a, i32 b, i32 c)
{
    return fus_add(fus_add((i16)a * (i16)b, (a >> 16) * (b >> 16)), c);
}

/* visit(row, column, sum) for each of this thread's sums. */
template <class T, int Down, int Across, class Visit>
FUS_INLINE void fus_each_sum(T (&sums)[Down][Across][4], Visit visit)
{
    FUS_EACH (i, Down)
        FUS_EACH (j, Across)
            FUS_EACH (cell, 4)
                visit(16 * i + fus_row_in_block(cell), 8 * j + fus_column_in_block(cell),
                      sums[i][j][cell]);
}

#if __CUDA_ARCH__ >= 800
/* Two squares of 8 lines by 8 terms, the second 8 terms on, as tensor cores take them. */
template <class Panel> FUS_INLINE void fus_load_squares(u32 (&to)[2], Panel &from, u32 line, u32 term)
{
    const u32 row = threadIdx.x % 8, later = threadIdx.x & 8;
    const u32 address = __cvta_generic_to_shared(Panel::along_terms
                                                     ? &from.at(line + row, term + later)
                                                     : &from.at(line, term + later + row));
#define FUS_LOAD_SQUARES(turned)                                                      \
    asm volatile("ldmatrix.sync.aligned.m8n8.x2" turned ".shared.b16 {%0, %1}, [%2];" \
                 : "=r"(to[0]), "=r"(to[1]) : "r"(address) : "memory")
    if constexpr (Panel::along_terms)
        FUS_LOAD_SQUARES("");
    else
        FUS_LOAD_SQUARES(".trans");
}

#define FUS_MULTIPLY_BLOCK(T)                                                                    \
    FUS_INLINE void fus_multiply_block(T, f32(&sums)[4], u32(&upper)[2], u32(&lower)[2],         \
                                       u32(&right)[2])                                           \
    {                                                                                            \
        asm("mma.sync.aligned.m16n8k16.row.col.f32." #T "." #T ".f32 "                           \
            "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"                    \
            : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])                         \
            : "r"(upper[0]), "r"(lower[0]), "r"(upper[1]), "r"(lower[1]), "r"(right[0]),         \
              "r"(right[1]));                                                                    \
    }
FUS_MULTIPLY_BLOCK(f16)
FUS_MULTIPLY_BLOCK(bf16)
#endif

/* Adds a slice of terms to the warp's sums, which start at this row and column of the panels.
 * Tensor cores take 16-bit floats. Anything else is added one term after another. */
template <class T, T MultiplyAdd(T, T, T), int Down, int Across, class Left, class Right>
FUS_INLINE void fus_multiply_slice(T (&sums)[Down][Across][4], Left &left, u32 row, Right &right,
                                   u32 column, u32 term)
{
#if __CUDA_ARCH__ >= 800
    if constexpr (sizeof(typename Left::element) == 2) {
        u32 rows[2 * Down][2], columns[2];
        FUS_EACH (i, 2 * Down)
            fus_load_squares(rows[i], left, row + 8 * i, term);
        FUS_EACH (j, Across) {
            fus_load_squares(columns, right, column + 8 * j, term);
            FUS_EACH (i, Down)
                fus_multiply_block(typename Left::element(), sums[i][j], rows[2 * i],
                                   rows[2 * i + 1], columns);
        }
    } else
#endif
        FUS_EACH (k, FUS_SLICE)
            fus_each_sum(sums, [&](u32 r, u32 c, T &sum) {
                sum = MultiplyAdd(fus_cast<T>(left.at(row + r, term + k)),
                                  fus_cast<T>(right.at(column + c, term + k)), sum);
            });
}
