#pragma once

#include "kernel_operator.h"
#include "shmem.h"

using namespace AscendC;

#define KERNEL extern "C" __global__ __aicore__ void

template <typename T = uint32_t>
__aicore__ inline GlobalTensor<T> gm(const volatile __gm__ void *address)
{
    GlobalTensor<T> tensor;
    tensor.SetGlobalBuffer((__gm__ T *)address);
    return tensor;
}

template <typename T = uint32_t>
__aicore__ inline LocalTensor<T> ub(uint32_t offset)
{
    return LocalTensor<T>(TPosition::VECCALC, offset, 256);
}

template <HardEvent event>
__aicore__ inline void sync()
{
    SetFlag<event>(EVENT_ID1);
    WaitFlag<event>(EVENT_ID1);
}

// A write past the cache, complete when this returns.
__aicore__ inline void send(const volatile __gm__ void *address, uint32_t value)
{
    ub(0).SetValue(0, value);
    sync<HardEvent::S_MTE3>();
    DataCopyPad(gm(address), ub(0), DataCopyExtParams{1, 4, 0, 0, 0});
    sync<HardEvent::MTE3_S>();
}

__aicore__ inline void flush(const volatile __gm__ void *address) { dcci(address, SINGLE_CACHE_LINE); }

__aicore__ inline void await(__gm__ uint32_t *flag)
{
    do {
        flush(flag);
    } while (!*flag);
}
