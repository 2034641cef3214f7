/* Positions, and access to memory. A kernel's `index` is u32 where that holds every position, and
 * else u64. It is unsigned so that a position outside a guard wraps, and fails the guard. */

/* Takes the last coordinate off a row-major position. The host has worked out `reciprocal`, a
 * multiplier and a shift that divide any position below 2^31 by the extent. */
FUS_INLINE u32 fus_peel(u32 &position, u64 extent, u64 reciprocal)
{
    const u32 whole = position;
    position = (__umulhi(whole, (u32)reciprocal) + whole) >> (u32)(reciprocal >> 32);
    return whole - position * (u32)extent;
}

FUS_INLINE u64 fus_peel(u64 &position, u64 extent, u64)
{
    const u64 whole = position;
    position /= extent;
    return whole - position * extent;
}

template <class Index> FUS_INLINE Index fus_clamp(i64 coordinate, Index limit)
{
    return (Index)fus_max(fus_min(coordinate, (i64)limit - 1), (i64)0);
}

/* Aligned neighbours, which move in accesses of up to 128 bits. */
template <int Bytes> struct alignas(Bytes < 16 ? Bytes : 16) fus_vector {
    typename fus_word<Bytes < 4 ? Bytes : 4>::type words[(Bytes + 3) / 4];
};

template <class T, int Lanes> FUS_INLINE void fus_load(T (&lanes)[Lanes], const T *from)
{
    const fus_vector<sizeof lanes> vector = *(const fus_vector<sizeof lanes> *)from;
    memcpy(lanes, &vector, sizeof lanes);
}

template <int Lanes> FUS_INLINE void fus_load(bool (&lanes)[Lanes], const u8 *from)
{
    u8 bytes[Lanes];
    fus_load(bytes, from);
    FUS_EACH (e, Lanes)
        lanes[e] = bytes[e] != 0;
}

template <class T, class Stored, int Lanes>
FUS_INLINE void fus_store(Stored *to, const T (&lanes)[Lanes])
{
    fus_vector<sizeof lanes> vector;
    memcpy(&vector, lanes, sizeof lanes);
    *(fus_vector<sizeof lanes> *)to = vector;
}

/* Visits a block's tile with neighbouring threads along its rows, whatever way they compute on it:
 * visit(turn, row, column) for each run of Lanes cells. That is how a transposed operand moves between its memory and shared memory. */
template <int Rows, int Columns, int Lanes, int Threads, class Visit>
FUS_INLINE void fus_sweep(Visit visit)
{
    const int across = Columns / Lanes, vectors = Rows * across;
    FUS_EACH (turn, (vectors + Threads - 1) / Threads) {
        const u32 vector = turn * Threads + threadIdx.x;
        if (vectors % Threads == 0 || vector < vectors)
            visit(turn, vector / across, vector % across * Lanes);
    }
}

/* Between aligned neighbours in memory, and cells of shared memory that need not be aligned. */
template <int Lanes, class T, class Stored> FUS_INLINE void fus_fetch(T *cells, const Stored *from)
{
    T lanes[Lanes];
    fus_load(lanes, from);
    FUS_EACH (e, Lanes)
        cells[e] = lanes[e];
}

template <int Lanes, class T, class Stored> FUS_INLINE void fus_deliver(Stored *to, const T *cells)
{
    T lanes[Lanes];
    FUS_EACH (e, Lanes)
        lanes[e] = cells[e];
    fus_store(to, lanes);
}
