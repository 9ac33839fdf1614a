// Events, barriers and the data cache.
#pragma once

namespace sqekit {

constexpr int PIPES = SQEKIT_PIPE_ALL;

constexpr int event(pipe_t source, pipe_t target) { return source * PIPES + target; }

}  // namespace sqekit

namespace AscendC {

enum class HardEvent : uint8_t {
    S_V = sqekit::event(PIPE_S, PIPE_V),
    S_MTE2 = sqekit::event(PIPE_S, PIPE_MTE2),
    S_MTE3 = sqekit::event(PIPE_S, PIPE_MTE3),
    V_S = sqekit::event(PIPE_V, PIPE_S),
    V_MTE2 = sqekit::event(PIPE_V, PIPE_MTE2),
    V_MTE3 = sqekit::event(PIPE_V, PIPE_MTE3),
    MTE2_S = sqekit::event(PIPE_MTE2, PIPE_S),
    MTE2_V = sqekit::event(PIPE_MTE2, PIPE_V),
    MTE2_MTE3 = sqekit::event(PIPE_MTE2, PIPE_MTE3),
    MTE3_S = sqekit::event(PIPE_MTE3, PIPE_S),
    MTE3_V = sqekit::event(PIPE_MTE3, PIPE_V),
    MTE3_MTE2 = sqekit::event(PIPE_MTE3, PIPE_MTE2),
};
using TEventID = int8_t;

enum class CacheLine : uint64_t { SINGLE_CACHE_LINE = ::SINGLE_CACHE_LINE, ENTIRE_DATA_CACHE = ::ENTIRE_DATA_CACHE };
enum class DcciDst : uint64_t { CACHELINE_ALL = ::CACHELINE_ALL, CACHELINE_OUT = ::CACHELINE_OUT };
enum class MemDsbT { ALL = DSB_ALL, DDR = DSB_DDR };

template <HardEvent event>
__aicore__ inline void SetFlag(int32_t id)
{
    sqekit_set_flag(int(event) / sqekit::PIPES, int(event) % sqekit::PIPES, id);
}

template <HardEvent event>
__aicore__ inline void WaitFlag(int32_t id)
{
    sqekit_wait_flag(int(event) / sqekit::PIPES, int(event) % sqekit::PIPES, id);
}

template <pipe_t pipe>
__aicore__ inline void PipeBarrier()
{
    pipe_barrier(pipe);
}

template <MemDsbT scope>
__aicore__ inline void DataSyncBarrier()
{
    dsb(mem_dsb_t(scope));
}

template <bool isAIVOnly = true>
__aicore__ inline void SyncAll()
{
    static_assert(isAIVOnly, "SyncAll<false> waits for cube cores, which are not modelled");
    sqekit_sync_all();
}

// The software form. Each core counts its arrivals in a block of the workspace, which must start as zeros.
template <bool isAIVOnly = true>
__aicore__ inline void SyncAll(const GlobalTensor<int32_t> &workspace, const LocalTensor<int32_t> &scratch,
                               int32_t usedCores = 0)
{
    static_assert(isAIVOnly, "SyncAll<false> waits for cube cores, which are not modelled");
    constexpr int32_t WORDS = ONE_BLK_SIZE / sizeof(int32_t);
    int32_t cores = usedCores ? usedCores : get_block_num(), own = get_block_idx() * WORDS;
    pipe_barrier(PIPE_ALL);
    DataCopy(scratch, workspace[own], WORDS);
    pipe_barrier(PIPE_ALL);
    int32_t round = ++scratch(0);
    pipe_barrier(PIPE_ALL);
    DataCopy(workspace[own], scratch, WORDS);
    for (int32_t core = 0; core < cores; core++) {
        do {
            pipe_barrier(PIPE_ALL);
            DataCopy(scratch[core * WORDS], workspace[core * WORDS], WORDS);
            pipe_barrier(PIPE_ALL);
        } while (scratch(core * WORDS) < round);
    }
}

template <typename T, CacheLine lines, DcciDst target = DcciDst::CACHELINE_OUT>
__aicore__ inline void DataCacheCleanAndInvalid(const GlobalTensor<T> &tensor)
{
    dcci(tensor.GetPhyAddr(), uint64_t(lines), uint64_t(target));
}

// The model's add gives no result, so code that uses the old value does not compile.
template <typename T>
__aicore__ inline void AtomicAdd(__gm__ T *address, std::common_type_t<T> value)
{
    static_assert(std::is_integral_v<T>, "AtomicAdd is modelled for integers only");
    sqekit_atomic_add(sqekit::address_of(address), value, sizeof(T));
}

}  // namespace AscendC
