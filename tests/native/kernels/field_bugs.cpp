// Bugs from public Ascend and GPU projects. With `fixed`, each is its own repaired twin.
#include "common.h"
#include "sqe.h"

struct Channel {
    __gm__ sqe_channel_info_t *info =
        (__gm__ sqe_channel_info_t *)(aclshmemi_get_state()->sdma_workspace_addr + 64) + GetBlockIdx();

    // Field by field, in place, as vendor libraries do it.
    __aicore__ uint32_t fill(uint32_t tail, __gm__ void *dst, __gm__ void *src, uint32_t length)
    {
        auto entry = (__gm__ sqe_sdma_v1_t *)info->sq_base + tail % info->sq_depth;
        entry->type = SQE_TYPE_V1_SDMA;
        entry->block_dim = 0;
        entry->rt_streamid = info->stream_id;
        entry->task_id = tail % info->sq_depth;
        entry->kernel_credit = 240;
        entry->ptr_mode = 0;
        entry->opcode = 0;
        entry->sssv = 1, entry->dssv = 1, entry->sns = 1, entry->dns = 1, entry->qos = 6, entry->partid = 0;
        entry->length = length;
        entry->src_addr_low = (uint64_t)src, entry->src_addr_high = (uint64_t)src >> 32;
        entry->dst_addr_low = (uint64_t)dst, entry->dst_addr_high = (uint64_t)dst >> 32;
        entry->link_type = 255;  // f05b
        flush(entry);
        PipeBarrier<PIPE_ALL>();
        return (tail + 1) % info->sq_depth;
    }

    __aicore__ void ring(uint32_t tail)
    {
        *(volatile __gm__ uint32_t *)(info->sq_reg_base + 8) = tail;  // f06, f06_full
    }
};

KERNEL f01(__gm__ uint32_t *staging, __gm__ uint32_t *records, bool fixed)
{
    Channel channel;
    __gm__ uint32_t *source = staging + 16 * GetBlockIdx() * fixed, *record = records + 16 * GetBlockIdx();
    Duplicate(ub(0), uint32_t(GetBlockIdx() + 1), 16);
    sync<HardEvent::V_MTE3>();
    DataCopy(gm(source), ub(0), 16);  // f01
    channel.ring(channel.fill(0, record, source, 64));
    await(record);
}

KERNEL f02(__gm__ uint32_t *src, __gm__ uint32_t *dst, bool fixed)
{
    Channel channel;
    for (int round = 0; round < 2; round++) {
        if (fixed)
            flush(channel.info);
        uint32_t slot = channel.info->sq_tail;  // f02
        uint32_t tail = channel.fill(slot, dst + 128 * round, src, 8);
        channel.ring(tail);
        send((GM_ADDR)channel.info + 4, tail);
        await(dst + 128 * round);
    }
}

KERNEL f05b(__gm__ uint32_t *src, __gm__ uint32_t *dst, bool fixed)
{
    Channel channel;
    uint32_t tail = channel.fill(0, dst, src, 8);
    send((GM_ADDR)channel.info + 4, tail);
    if (fixed)
        channel.ring(tail);
    await(dst);
}

KERNEL f06(__gm__ uint32_t *src, __gm__ uint32_t *dst, bool fixed)
{
    Channel channel;
    for (int count = 0; count < 9; count++) {
        if (fixed && count == 7)
            await(dst + 16 * 6);
        channel.ring(channel.fill(count, dst + 16 * count, src, 8));
    }
    await(dst + 16 * 8);
}

KERNEL f06_full(__gm__ uint32_t *src, __gm__ uint32_t *dst, bool fixed)
{
    Channel channel;
    uint32_t count = fixed ? 7 : 8, tail = 0;
    for (uint32_t slot = 0; slot < count; slot++)
        tail = channel.fill(slot, dst + 16 * slot, src, 8);
    channel.ring(tail);
    await(dst + 16 * (count - 1));
}

KERNEL f07(__gm__ uint32_t *counts, __gm__ uint32_t *done, bool fixed)
{
    if (GetBlockIdx() == 0) {
        counts[0] = 12;  // f07
        if (fixed)
            DataCacheCleanAndInvalid<uint32_t, CacheLine::SINGLE_CACHE_LINE, DcciDst::CACHELINE_OUT>(gm(counts));
        PipeBarrier<PIPE_ALL>();
        AtomicAdd(done, 1);
    } else {
        await(done);
        uint32_t rows = counts[0];  // f07
        ASCENDC_ASSERT(rows == 12, {});
    }
}

KERNEL f08(__gm__ uint32_t *, __gm__ uint32_t *words, bool fixed)
{
    GlobalTensor<uint32_t> word = gm(words)[GetBlockIdx() * (fixed ? 16 : 1)];
    word.SetValue(0, 1);  // f08
    DataCacheCleanAndInvalid<uint32_t, CacheLine::SINGLE_CACHE_LINE>(word);
}

KERNEL f13(__gm__ int32_t *src, __gm__ int32_t *dst, bool fixed)
{
    LocalTensor<int32_t> x = ub<int32_t>(0), alias = ub<uint8_t>(0).ReinterpretCast<int32_t>(), sum = ub<int32_t>(1024);
    Duplicate(sum, 0, 64);
    for (int round = 0; round < 3; round++) {
        if (round)
            WaitFlag<HardEvent::V_MTE2>(EVENT_ID0);
        DataCopy(x, gm<int32_t>(src + 64 * round), 64);  // f13
        sync<HardEvent::MTE2_V>();
        Add(sum, sum, x, 64);
        if (!fixed)
            SetFlag<HardEvent::V_MTE2>(EVENT_ID0);
        Add(sum, sum, alias, 64);  // f13
        if (fixed)
            SetFlag<HardEvent::V_MTE2>(EVENT_ID0);
    }
    WaitFlag<HardEvent::V_MTE2>(EVENT_ID0);
    sync<HardEvent::V_MTE3>();
    DataCopy(gm<int32_t>(dst), sum, 64);
}
