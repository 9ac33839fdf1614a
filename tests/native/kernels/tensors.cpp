// The stand-in's copies, queues and vector operations.
#include "common.h"

constexpr uint32_t WINDOW = 4096;

struct Shape {
    uint32_t count, length, srcGap, dstGap, isPad, left, right;
};

// UB starts as `before`, and ends up in `after`. Between the two comes the copy under test.
KERNEL copy(GM_ADDR before, GM_ADDR memory, GM_ADDR after, int form, Shape shape)
{
    LocalTensor<uint16_t> local = ub<uint16_t>(0);
    GlobalTensor<uint16_t> global = gm<uint16_t>(memory);
    DataCopyParams params(shape.count, shape.length, shape.srcGap, shape.dstGap);
    DataCopyExtParams wide(shape.count, shape.length, shape.srcGap, shape.dstGap, 0);
    DataCopy(local, gm<uint16_t>(before), WINDOW / 2);
    DataCopy(local[WINDOW / 2], global, WINDOW / 2);
    PipeBarrier<PIPE_ALL>();
    switch (form) {
    case 0: DataCopy(local, global, params); break;
    case 1: DataCopy(global, local, params); break;
    case 2: DataCopy(local, local[WINDOW / 2], params); break;
    case 3: DataCopyPad(local, global, wide, DataCopyPadExtParams<uint16_t>(shape.isPad, shape.left, shape.right, 0x1234)); break;
    case 4: DataCopyPad(local, global, params, DataCopyPadParams(shape.isPad, shape.left, shape.right, 0x1234)); break;
    case 5: DataCopyPad(global, local, wide); break;
    case 6: DataCopyPad(global, local, params); break;
    case 7: DataCopy(local, global, shape.length); break;
    }
    PipeBarrier<PIPE_ALL>();
    DataCopy(gm<uint16_t>(after), local, WINDOW / 2);
}

namespace maths {

// out = max(min(3 * (x + y) - x * y + 1, y), x), a tile at a time, with two buffers in each queue.
template <typename T>
__global__ __aicore__ void formula(__gm__ T *out, __gm__ T *x, __gm__ T *y, int tiles, bool queues_the_result)
{
    KERNEL_TASK_TYPE_DEFAULT(KERNEL_TYPE_AIV_ONLY);
    constexpr int TILE = 32;
    TPipe pipe;
    TQue<TPosition::VECIN, 2> inputs;
    TQue<QuePosition::VECOUT, 2> results;
    TBuf<> temporary;
    pipe.InitBuffer(inputs, 2, 2 * TILE * sizeof(T));
    pipe.InitBuffer(results, 2, TILE * sizeof(T));
    pipe.InitBuffer(temporary, TILE * sizeof(T));
    for (int at = 0; at < tiles * TILE; at += TILE) {
        LocalTensor<T> in = inputs.AllocTensor<T>();
        DataCopy(in, gm<T>(x + at), TILE);
        DataCopy(in[TILE], gm<T>(y + at), TILE);
        inputs.EnQue(in);
        in = inputs.DeQue<T>();
        LocalTensor<T> result = results.AllocTensor<T>(), product = temporary.Get<T>();
        Add(result, in, in[TILE], TILE);
        Muls(result, result, 3, TILE);
        Mul(product, in, in[TILE], TILE);
        Sub(result, result, product, TILE);
        Adds(result, result, 1, TILE);
        Min(result, result, in[TILE], TILE);
        Max(result, result, in, TILE);
        inputs.FreeTensor(in);
        if (queues_the_result) {
            results.EnQue(result);
            result = results.DeQue<T>();
        }
        DataCopy(gm<T>(out + at), result, TILE);  // unqueued
        results.FreeTensor(result);
    }
}

}  // namespace maths

KERNEL relay(GM_ADDR out, GM_ADDR in, int tiles)
{
    TPipe pipe;
    TQueBind<TPosition::VECIN, TPosition::VECOUT, 1> queue;
    pipe.InitBuffer(queue, 2, 64);
    for (int at = 0; at < tiles * 64; at += 64) {
        LocalTensor<uint8_t> tile = queue.AllocTensor<uint8_t>();
        DataCopy(tile, gm<uint8_t>(in + at), 64);
        queue.EnQue(tile);
        DataCopy(gm<uint8_t>(out + at), queue.DeQue<uint8_t>(), 64);
        queue.FreeTensor(tile);
    }
}

KERNEL shares_out(__gm__ uint32_t *out)
{
    TPipe pipe;
    TBuf<> first, second;
    pipe.InitBuffer(first, 33);
    pipe.InitBuffer(second, 64);
    out[0] = first.Get<uint16_t>().GetSize();
    out[1] = second.GetWithOffset<uint8_t>(8, 32).GetPhyAddr() - first.Get<uint8_t>(1).GetPhyAddr();
    out[2] = GetTPipePtr()->FetchEventID(HardEvent::V_S);
    out[3] = pipe.AllocEventID<HardEvent::V_S>();
    out[4] = pipe.AllocEventID<HardEvent::V_S>();
    pipe.ReleaseEventID<HardEvent::V_S>(0);
    out[5] = pipe.FetchEventID<HardEvent::V_S>();
}

KERNEL misuse(int form)
{
    TPipe pipe;
    TBuf<> buffer;
    TQue<TPosition::VECIN, 1> queue;
    pipe.InitBuffer(queue, 1, 32);
    switch (form) {
    case 0: pipe.InitBuffer(buffer, 196608); break;
    case 1: buffer.Get<int>(); break;
    case 2: pipe.InitBuffer(buffer, 32), buffer.Get<int>(9); break;
    case 3: queue.DeQue<int>(); break;
    case 4: queue.AllocTensor<int>(), queue.AllocTensor<int>(); break;
    case 5: queue.FreeTensor(ub(0)); break;
    }
}

// The payload is flushed but not barriered, so only a fence makes it visible.
KERNEL raw_forms(__gm__ uint32_t *payload, __gm__ uint32_t *flag, int fence)
{
    if (get_block_idx() == 0) {
        *payload = 5;
        dcci(payload, ENTIRE_DATA_CACHE, CACHELINE_OUT);
        if (fence == 1)
            dsb(DSB_DDR);
        if (fence == 2)
            DataSyncBarrier<MemDsbT::ALL>();
        if (fence == 3)
            pipe_barrier(PIPE_ALL);
        set_flag(PIPE_S, PIPE_MTE3, EVENT_ID7);
        wait_flag(PIPE_S, PIPE_MTE3, EVENT_ID7);
        send(flag, 1);
    } else {
        await(flag);
        flag[16] = *payload;
    }
}

struct Tiling {
    uint32_t length;
    half step;
};

// The style of newer samples: no TPipe, and the tiling by macros.
extern "C" __global__ __vector__ void without_a_pipe(GM_ADDR out, GM_ADDR tilingAddress)
{
    REGISTER_TILING_DEFAULT(Tiling);
    GET_TILING_DATA(tiling, tilingAddress);
    InitSocState();
    ASSERT(tiling.length && "empty");
    assert(tiling.length % 16 == 0, "length %u", tiling.length);
    constexpr half START = 0.5;
    half value = START;
    value += tiling.step, value *= 6, value -= 1, value /= 2;
    LocalMemAllocator<Hardware::UB> allocator;
    LocalTensor<half> first = allocator.Alloc<half, 16>(), second = allocator.Alloc<half>(tiling.length);
    Duplicate(first, START, 16);
    Duplicate(second, value, tiling.length);
    sync<HardEvent::V_MTE3>();
    DataCopyParams params(2, 1, 0, 0);
    params.dstGap = 1;
    if (TILING_KEY_IS(2))
        DataCopy(gm<uint8_t>(out).ReinterpretCast<half>(), first, params);
    PRINTF("%d %.1f %u\n", block_idx, value, allocator.GetCurAddr());
}

// Each core publishes a word in each round, and reads its neighbour's.
KERNEL meets_in_software(__gm__ uint32_t *words, GM_ADDR workspace, bool meets)
{
    for (uint32_t round = 1; round < 4; round++) {
        send(words + 16 * GetBlockIdx(), round);
        if (meets)
            SyncAll(gm<int32_t>(workspace), ub<int32_t>(1024));
        __gm__ uint32_t *next = words + 16 * ((GetBlockIdx() + 1) % GetBlockNum());
        flush(next);
        ASSERT(*next == round || !meets);
        SyncAll(gm<int32_t>(workspace), ub<int32_t>(1024), GetBlockNum());
    }
}

KERNEL frees_its_events(bool frees)
{
    TPipe pipe;
    TQue<TPosition::VECIN, 1> queues[9];
    for (auto &queue : queues) {
        pipe.InitBuffer(queue, 1, 32);
        queue.FreeTensor(queue.AllocTensor<int>());
        if (frees)
            queue.FreeAllEvent();
    }
}
