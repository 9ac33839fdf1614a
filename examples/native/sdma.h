// A small SDMA driver for Atlas A2 and A3. A core fills its own channel's ring and rings the doorbell.
#pragma once

#include "kernel_operator.h"
#include "shmem.h"
#include "sqe.h"  // the output of `sqe header`

class Sdma {
public:
    // `scratch` is 32 bytes of UB, through which words go out to memory and registers.
    __aicore__ explicit Sdma(const AscendC::LocalTensor<uint32_t> &scratch) : scratch_(scratch)
    {
        GM_ADDR workspace = reinterpret_cast<GM_ADDR>(aclshmemi_get_state()->sdma_workspace_addr);
        int64_t channel = AscendC::GetBlockIdx();
        record_ = reinterpret_cast<__gm__ sqe_channel_info_t *>(workspace + sizeof(sqe_channel_flag_info_t)) + channel;
        send_flag_ = reinterpret_cast<__gm__ uint64_t *>(workspace + SEND_FLAGS_AT + LINE * channel + TOKEN_AT);
        done_flag_ = reinterpret_cast<__gm__ uint64_t *>(workspace + DONE_FLAGS_AT + LINE * channel + TOKEN_AT);
        dcci(record_, SINGLE_CACHE_LINE);  // an earlier user of the channel stored its tail past the cache
        info_ = *record_;
    }

    // Starts copying from this PE's `src` to `dst` on `pe`.
    __aicore__ void Put(GM_ADDR dst, GM_ADDR src, uint64_t bytes, int pe)
    {
        Copy(static_cast<GM_ADDR>(aclshmem_ptr(dst, pe)), src, bytes);
    }

    // Starts copying from `src` on `pe` to this PE's `dst`.
    __aicore__ void Get(GM_ADDR dst, GM_ADDR src, uint64_t bytes, int pe)
    {
        Copy(dst, static_cast<GM_ADDR>(aclshmem_ptr(src, pe)), bytes);
    }

    // Waits for all that was posted. A token is never used twice, so the flag needs no clearing.
    __aicore__ void Quiet()
    {
        uint64_t token = *send_flag_ + 1;
        *send_flag_ = token;
        dcci(send_flag_, SINGLE_CACHE_LINE);  // the engine reads memory; the post's barrier completes this too
        Post(const_cast<__gm__ uint64_t *>(done_flag_), send_flag_, sizeof token);
        do {
            dcci(done_flag_, SINGLE_CACHE_LINE);
        } while (*done_flag_ != token);
    }

private:
    // Where sqekit's own driver keeps its flags in the workspace, so that the two can share a channel.
    enum { LINE = 64, DONE_FLAGS_AT = 6272, SEND_FLAGS_AT = 9344, TOKEN_AT = 8 };
    enum { DOORBELL_AT = 0x8, HEAD_AT = 0x10, BYTES_PER_SQE = 1 << 20 };

    __aicore__ void Copy(GM_ADDR dst, GM_ADDR src, uint64_t bytes)
    {
        for (uint64_t at = 0; at < bytes; at += BYTES_PER_SQE)
            Post(dst + at, src + at, bytes - at < BYTES_PER_SQE ? bytes - at : BYTES_PER_SQE);
    }

    __aicore__ void Post(__gm__ void *dst, __gm__ void *src, uint32_t bytes)
    {
        // One slot always stays empty, or a full ring would look like an empty one.
        auto head = reinterpret_cast<volatile __gm__ uint32_t *>(info_.sq_reg_base + HEAD_AT);
        while (!room_)
            room_ = (*head + info_.sq_depth - info_.sq_tail - 1) % info_.sq_depth;
        room_--;

        auto slot = reinterpret_cast<__gm__ sqe_sdma_v1_t *>(info_.sq_base) + info_.sq_tail;
        *slot = Entry(reinterpret_cast<uint64_t>(dst), reinterpret_cast<uint64_t>(src), bytes);
#ifndef FORGET_THE_FLUSH  // the broken twin
        dcci(slot, SINGLE_CACHE_LINE);
#endif
        info_.sq_tail = (info_.sq_tail + 1) % info_.sq_depth;
        scratch_.SetValue(0, info_.sq_tail);
        AscendC::PipeBarrier<PIPE_ALL>();  // the entry is in memory, and the tail in UB, before the doorbell
        SendTail(info_.sq_reg_base + DOORBELL_AT);
        SendTail(reinterpret_cast<uint64_t>(record_) + offsetof(sqe_channel_info_t, sq_tail));
        AscendC::SetFlag<AscendC::HardEvent::MTE3_S>(EVENT_ID0);
        AscendC::WaitFlag<AscendC::HardEvent::MTE3_S>(EVENT_ID0);  // the next post stores to the same word of UB
    }

    // All 64 bytes, since a slot keeps whatever an earlier lap left there.
    __aicore__ sqe_sdma_v1_t Entry(uint64_t dst, uint64_t src, uint32_t bytes) const
    {
        sqe_sdma_v1_t entry = {};
        entry.type = SQE_TYPE_V1_SDMA;
        entry.rt_streamid = info_.stream_id;
        entry.task_id = info_.sq_tail - info_.sq_head;
        entry.kernel_credit = SQE_KERNEL_CREDIT_AIV_COPY_V1;
        entry.sssv = entry.dssv = entry.sns = entry.dns = 1;
        entry.qos = 6;
        entry.length = bytes;
        entry.src_addr_low = src;
        entry.src_addr_high = src >> 32;
        entry.dst_addr_low = dst;
        entry.dst_addr_high = dst >> 32;
        entry.link_type = 255;
        return entry;
    }

    __aicore__ void SendTail(uint64_t address)
    {
        AscendC::GlobalTensor<uint32_t> word;
        word.SetGlobalBuffer(reinterpret_cast<__gm__ uint32_t *>(address));
        AscendC::DataCopyPad(word, scratch_, AscendC::DataCopyExtParams{1, sizeof(uint32_t), 0, 0, 0});
    }

    AscendC::LocalTensor<uint32_t> scratch_;
    __gm__ sqe_channel_info_t *record_;
    __gm__ uint64_t *send_flag_;
    volatile __gm__ uint64_t *done_flag_;
    sqe_channel_info_t info_;
    uint32_t room_ = 0;
};
