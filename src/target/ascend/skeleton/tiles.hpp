// Short names for the PTO types that the kernels use. Valid extents are always given at run time.
#pragma once

#include <stddef.h>
#include <stdint.h>

#ifdef __CPU_SIM
#include "simulator.hpp"
#else
#include <pto/pto-inst.hpp>
#endif

#include "kernels.h"

namespace tiles {

using namespace pto;

AICORE inline int64_t least(int64_t a, int64_t b)
{
    return a < b ? a : b;
}

AICORE inline int64_t greatest(int64_t a, int64_t b)
{
    return a > b ? a : b;
}

template <TileType Memory, typename T, int Rows, int Columns>
using Plain = Tile<Memory, T, Rows, Columns, BLayout::RowMajor, DYNAMIC, DYNAMIC>;

template <typename T, int Rows, int Columns> using Vec = Plain<TileType::Vec, T, Rows, Columns>;
template <typename T, int Rows, int Columns> using MatRow = Plain<TileType::Mat, T, Rows, Columns>;
template <typename T, int Rows, int Columns> using Bias = Plain<TileType::Bias, T, Rows, Columns>;
template <typename T, int Rows, int Columns>
using Scaling = Plain<TileType::Scaling, T, Rows, Columns>;

template <typename T, int Rows, int Columns>
using Mat = Tile<TileType::Mat, T, Rows, Columns, BLayout::ColMajor, DYNAMIC, DYNAMIC,
                 SLayout::RowMajor>;
template <typename T, int Rows, int Columns>
using MatDown = Tile<TileType::Mat, T, Rows, Columns, BLayout::RowMajor, DYNAMIC, DYNAMIC,
                     SLayout::ColMajor>;
template <typename T, int Rows, int Columns>
using Left = TileLeft<T, Rows, Columns, DYNAMIC, DYNAMIC>;
template <typename T, int Rows, int Columns>
using Right = TileRight<T, Rows, Columns, DYNAMIC, DYNAMIC>;
template <typename T, int Rows, int Columns>
using Acc = TileAcc<T, Rows, Columns, DYNAMIC, DYNAMIC>;

// A matrix in global memory whose rows are contiguous, and one whose columns are.
using Extents = Shape<1, 1, 1, DYNAMIC, DYNAMIC>;
using RowStride = Stride<1, 1, 1, DYNAMIC, 1>;
using ColumnStride = Stride<1, 1, 1, 1, DYNAMIC>;
template <typename T> using Global = GlobalTensor<T, Extents, RowStride>;
template <typename T> using GlobalDown = GlobalTensor<T, Extents, ColumnStride, Layout::DN>;

// Stores sums from L0C, each column times the multiplier of its scale word.
template <ReluPreMode Relu, typename Result, typename Sums, typename Words>
AICORE inline void store_scaled(Result &result, Sums &sums, Words &words)
{
#ifdef __CPU_SIM
    // The simulator's TSTORE_FP picks the word by row. Its TMOV_FP goes by column, as devices do.
    Vec<half, Sums::Rows, Sums::Cols> scaled(sums.GetValidRow(), sums.GetValidCol());
    TASSIGN(scaled, 8192); // Beyond the bias and scale tables, which it keeps in UB.
    TMOV_FP<decltype(scaled), Sums, Words, Relu>(scaled, sums, words);
    TSTORE(result, scaled);
#else
    TSTORE_FP<Sums, Result, Words, AtomicType::AtomicNone, Relu>(result, sums, words);
#endif
}

// No index, whatever it is, leads outside the table.
template <Coalesce Unit, typename Result, typename Indices, typename Table>
AICORE inline void gather(Result &result, Indices &indices, Table &table)
{
    MGATHER<Unit, GatherOOB::Clamp>(result, table, indices);
}

// The upper half of each 64-bit element. The instruction takes whole rows of the tiles.
template <typename Result, typename Source> AICORE inline void high_words(Result &result, Source &source)
{
    Vec<int32_t, Source::Rows, 2 * Source::Cols> words(source.GetValidRow(), 2 * Source::Cols);
    Vec<int32_t, Source::Rows, Source::Cols> high(source.GetValidRow(), Source::Cols);
    TASSIGN(words, (uintptr_t)source.data());
    TASSIGN(high, (uintptr_t)result.data());
    TGATHER<decltype(high), decltype(words), MaskPattern::P1010>(high, words);
}

struct Slide {
    int64_t extent, before, after, size, stride, dilation;
};

// Fills a tile of L0A with the windows of an image in L1, whose planes each hold 32 bytes of channels.
template <int Bytes, typename Result>
AICORE inline void windows(Result &result, int64_t address, int64_t planes, Slide down, Slide across,
                           int64_t first_row, int64_t first_term, uint32_t fill_bits)
{
    using T = typename Result::DType;
    constexpr int lanes = 32 / sizeof(T);
    using Image = ConvTile<TileType::Mat, T, Bytes, Layout::NC1HWC0, ConvTileShape<1, DYNAMIC, DYNAMIC, DYNAMIC, lanes>>;
    Image image(planes, down.extent, across.extent);
    TASSIGN(image, address);
    const uint8_t pads[] = {uint8_t(across.before), uint8_t(across.after), uint8_t(down.before), uint8_t(down.after)};
    T fill;
    __builtin_memcpy(&fill, &fill_bits, sizeof fill);
    image.SetFmapH(down.extent);
    image.SetFmapW(across.extent);
    image.SetChannelSize(planes * lanes);
    image.SetFilterH(down.size);
    image.SetFilterW(across.size);
    image.SetStrideH(down.stride);
    image.SetStrideW(across.stride);
    image.SetDilationH(down.dilation);
    image.SetDilationW(across.dilation);
    image.SetPadListArray(pads);
    image.SetPadValue(fill);
#ifndef PTO_NPU_ARCH_A2A3
    image.SetDstStride((result.GetValidRow() + 15) / 16);
#endif
    TIMG2COL<Result, Image, SetFmatrixMode::FMATRIX_A_AUTO>(result, image, first_row, first_term);
}

// A mixed kernel is compiled once for each kind of core. A cube's flag goes to both its vector cores,
// and its wait is for both of theirs.
#ifndef __CPU_SIM
#ifdef __DAV_CUBE__
constexpr bool is_cube = true;
#else
constexpr bool is_cube = false;
#endif
#define ON_CUBE if constexpr (is_cube)
#define ON_VECTOR_CORES else

AICORE inline void connect(int64_t switchboard)
{
    set_ffts_base_addr(switchboard);
}

#ifdef PTO_NPU_ARCH_A5
constexpr int second_core = 16; // What the cube adds to an event for its second vector core.

template <pipe_t Pipe> AICORE inline void signal_peers(int64_t event)
{
    set_intra_block(Pipe, event);
    if constexpr (is_cube)
        set_intra_block(Pipe, event + second_core);
}

template <pipe_t Pipe> AICORE inline void await_peers(int64_t event)
{
    wait_intra_block(Pipe, event);
    if constexpr (is_cube)
        wait_intra_block(Pipe, event + second_core);
}
#elif defined(PTO_NPU_ARCH_A2A3)
template <pipe_t Pipe> AICORE inline void signal_peers(int64_t event)
{
    constexpr uint16_t within_block = 2;
    ffts_cross_core_sync(Pipe, getFFTSMsg(within_block, event));
}

template <pipe_t> AICORE inline void await_peers(int64_t event)
{
    wait_flag_dev(event);
}
#else // The compiler's pass for the host.
template <pipe_t> AICORE void signal_peers(int64_t event);
template <pipe_t> AICORE void await_peers(int64_t event);
#endif
#endif

} // namespace tiles
