// PTO's CPU simulator, and what the kernels need that it lacks.
#pragma once

// Its bfloat16 is a float16 unless the compiler has C++23's. Clang has one of its own.
#if defined(__clang__) && __clang_major__ >= 17 && !defined(__STDCPP_BFLOAT16_T__)
#define bfloat16_t bfloat16_placeholder
#include <pto/common/type.hpp>
#undef bfloat16_t
using bfloat16_t = __bf16;
#elif !defined(__STDCPP_BFLOAT16_T__)
#error "The simulator needs Clang 17 or GCC 13, and C++23."
#endif

#include <pto/pto-inst.hpp>

#include <semaphore>

// The 950 compares 64-bit integers, and the simulator does not.
namespace pto {

template <typename Mask, typename A, typename B>
    requires(sizeof(typename A::DType) == 8)
void TCMP_IMPL(Mask &mask, A &a, B &b, CmpMode mode)
{
    const bool if_less = mode == CmpMode::LT || mode == CmpMode::LE || mode == CmpMode::NE;
    const bool if_same = mode == CmpMode::EQ || mode == CmpMode::LE || mode == CmpMode::GE;
    const bool if_more = mode == CmpMode::GT || mode == CmpMode::GE || mode == CmpMode::NE;
    for (unsigned row = 0; row < a.GetValidRow(); row++) {
        for (unsigned column = 0; column < a.GetValidCol(); column++) {
            const auto x = a.data()[row * A::Cols + column], y = b.data()[row * B::Cols + column];
            auto &bits = mask.data()[row * Mask::Cols + column / 8];
            bits = (column % 8 ? bits : 0) | (x < y ? if_less : x == y ? if_same : if_more) << column % 8;
        }
    }
}

} // namespace pto

// Each core is a thread. The cube of a mixed kernel passes for a third sub-block.
#define ON_CUBE if (get_subblockid() == tiles::vector_cores)
#define ON_VECTOR_CORES else

namespace tiles {

constexpr uint32_t vector_cores = 2, most_blocks = 64, events = 8;

template <typename Kernel> void simulate(uint32_t blocks, uint32_t sub_blocks, bool is_mixed, Kernel kernel)
{
    pto::NPUMemoryModel::SetDefaultArch(pto::NPUArch::A5); // It has room for either chip's tiles.
    pto::cpu_sim::KernelLaunchOptions options;
    options.explicit_block_count = blocks;
    options.subblocks_per_block = is_mixed ? vector_cores + 1 : sub_blocks;
    pto::cpu_sim::LaunchKernelMultiCore(options, nullptr, kernel);
}

// Flags between cores. One launch at a time may use them.
struct Flag {
    std::counting_semaphore<> sets{0};
};
inline Flag flags[most_blocks][events][vector_cores];

template <typename Action> void with_peers(int64_t event, Action action)
{
    for (uint32_t core = 0; core < vector_cores; core++)
        if (get_subblockid() == core || get_subblockid() == vector_cores)
            action(flags[get_block_idx()][event][core].sets);
}

inline void connect(int64_t) {}

template <pipe_t> void signal_peers(int64_t event)
{
    with_peers(event, [](auto &sets) { sets.release(); });
}

template <pipe_t> void await_peers(int64_t event)
{
    with_peers(event, [](auto &sets) { sets.acquire(); });
}

} // namespace tiles
