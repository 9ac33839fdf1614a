// Every way in which scalar code can reach memory, and every way in which it can go wrong.
#include <assert.h>
#include <stdlib.h>

#include <algorithm>
#include <array>

#include "common.h"

struct __attribute__((packed)) Fields {
    uint32_t low : 3, middle : 13, high : 8;
    uint8_t byte;
    uint64_t wide;
};

template <int words>
struct Record {
    uint32_t word[words];
};

template <int words>
__aicore__ inline Record<words> counted()
{
    Record<words> record;
    for (int index = 0; index < words; index++)
        record.word[index] = index + 1;
    return record;
}

template <int words>
__aicore__ inline uint32_t first_of(Record<words> record)
{
    return record.word[0];
}

template <typename T>
__aicore__ inline __gm__ T &at(GM_ADDR address)
{
    return *reinterpret_cast<__gm__ T *>(address);
}

KERNEL store(GM_ADDR to, GM_ADDR from, int form)
{
    switch (form) {
    case 0: at<uint8_t>(to) = 1; break;  // store 0
    case 1: at<double>(to + 1) = 1.5; break;  // store 1
    case 2: at<uint16_t>(to) += 0x101; break;  // store 2
    case 3: at<Fields>(to).middle = 0x1FFF; break;  // store 3
    case 4: at<Fields>(to).wide = 2; break;  // store 4
    case 5: at<Record<2>>(to) = counted<2>(); break;  // store 5
    case 6: at<Record<3>>(to) = counted<3>(); break;  // store 6
    case 7: at<Record<16>>(to) = counted<16>(); break;  // store 7
    case 8: at<Record<2>>(to) = at<Record<2>>(from); break;  // store 8
    case 9: at<Record<25>>(to) = at<Record<25>>(from); break;  // store 9
    case 10: at<Record<3000>>(to) = at<Record<3000>>(from); break;  // store 10
    case 11: at<Record<16>>(to) = {}; break;  // store 11
    case 12: memcpy(to + 3, from, 9000); break;  // store 12
    case 13: __builtin_memcpy(to, from, 8); break;  // store 13
    case 14: memset(to, 7, 5000); break;  // store 14
    case 15: memmove(to + 1, to, 9000); break;  // store 15
    case 16: gm<half>(to).SetValue(1, 1.5); break;  // store 16
    case 17: { auto make = [&] { return counted<3>(); }; at<Record<3>>(to) = make(); break; }  // store 17
    case 18: std::fill_n(to, 1, 9); break;  // store 18
    }
}

KERNEL load(GM_ADDR from, int form)
{
    uint64_t value = 0;
    Record<16> record;
    switch (form) {
    case 0: value = at<uint32_t>(from); break;  // load 0
    case 1: value = at<Fields>(from).high; break;  // load 1
    case 2: record = at<Record<16>>(from); break;  // load 2
    case 3: value = first_of(at<Record<2>>(from)); break;  // load 3
    case 4: value = first_of(at<Record<16>>(from)); break;  // load 4
    case 5: memcpy(&value, from, 4); break;  // load 5
    case 6: value = memcmp(from, "same", 4); break;  // load 6
    case 7: value = gm(from).GetValue(0); break;  // load 7
    case 8: at<uint32_t>(from) += 1; break;  // load 8
    case 9: { auto first = [](Record<2> two) -> uint32_t { return two.word[0]; }; first(at<Record<2>>(from)); break; }  // load 9
    case 10: value = std::min(at<uint32_t>(from), 5u); break;  // load 10
    }
}

KERNEL fresh_bit_fields(__gm__ Fields *fields)
{
    fields->low = 5, fields->middle = 1000, fields->high = 200;
}

constexpr int SECOND_WORD = 4;

KERNEL through_ub(__gm__ uint32_t *out, bool waits)
{
    *reinterpret_cast<__ubuf__ uint32_t *>(uint64_t(0)) = 1;
    ((__ubuf__ uint32_t *)::SECOND_WORD)[0] = 2;
    *(volatile __ubuf__ uint32_t *)get_imm(8) = 3;
    *(__ubuf__ uint32_t *)ub(0).GetPhyAddr(3) = 4;
    *(__ubuf__ uint32_t *)uint32_t(ub(16).GetPhyAddr()) = 5;
    int offset = 19;
    __ubuf__ uint8_t *bytes = (__ubuf__ uint8_t *volatile)++offset;
    *reinterpret_cast<__ubuf__ uint32_t *>(bytes) = sizeof(__ubuf__ uint8_t *) - 2;
    ub(0)(6) = 7;
    ub(0).SetValue(7, ub(0).GetValue(6) + 1);
    if (waits)
        sync<HardEvent::S_MTE3>();
    DataCopy(gm(out), ub(0), 8);
}

int initialised = 40 + GetBlockIdx();
__BLOCK_LOCAL__ __inline__ int counter;

KERNEL globals(__gm__ uint32_t *out)
{
    for (int round = 0; round < 3; round++) {
        counter++;
        SyncAll();
    }
    send(out + 16 * GetBlockIdx(), initialised + counter);
}

int recurse(int depth) { return recurse(depth + 1) + 1; }  // fault 9

void big_frame()  // fault 10
{
    volatile char frame[1 << 24];
    frame[0] = 1;
}

KERNEL fault(GM_ADDR buffer, int form, int zero)
{
    volatile int sink, local[2];
    switch (form) {
    case 0: at<int>((GM_ADDR)0xDEAD00000000) = 1; break;  // fault 0
    case 1: sink = at<int>((GM_ADDR)(uint64_t)zero); break;  // fault 1
    case 2: buffer[64] = 1; break;  // fault 2
    case 3: memset(buffer, 0, size_t(zero) - 1); break;  // fault 3
    case 4: for (;;) {}  // fault 4
    case 5: for (;;) ++buffer[0];  // fault 5
    case 6: sink = 7 / zero; break;  // fault 6
    case 7: assert(zero); break;  // fault 7
    case 8: Trap(); break;  // fault 8
    case 9: recurse(0); break;
    case 10: big_frame(); break;
    case 11: ((void (*)())(uint64_t)zero)(); break;
    case 12: const_cast<char *>("constant")[zero] = 1; break;  // fault 12
    case 13: exit(3); break;  // fault 13
    case 14: __builtin_trap(); break;  // fault 14
    case 15: for (int index = 0;; index++) local[index] = 0x41414141;
    case 16: aclshmem_ptr(buffer, 2); break;  // fault 16
    case 17: set_flag(PIPE_V, PIPE_S, 8); break;  // fault 17
    case 18: DataCopy(ub(4), gm(buffer), 8); break;  // fault 18
    case 19: DataCopy(ub(0), gm(buffer), DataCopyParams{4096, 1, 0, 0}); break;  // fault 19
    case 20: dcci((__ubuf__ int *)0, SINGLE_CACHE_LINE); break;  // fault 20
    case 21: Duplicate(ub(0), 0u, 1 << 20); break;  // fault 21
    case 22: ub(196608).SetValue(0, 1); break;  // fault 22
    case 23: DataCopy(ub(0), gm((GM_ADDR)&sink), 8); break;  // fault 23
    case 24: *(int *)malloc(4) = 1; break;  // fault 24
    case 25: sink = std::array<int, 2>().at(2); break;  // fault 25
    case 26: DataCopy(LocalTensor<uint32_t>()[8], gm(buffer), 8); break;  // fault 26
    case 27: printf("%s", (char *)8); break;  // fault 27
    case 28: abort(); break;  // fault 28
    case 29: __builtin_unreachable();  // fault 29
    }
}

struct Tiling {
    uint16_t rows;
    uint64_t stride;
};
enum class Mode : int8_t { BACK = -1 };

KERNEL arguments(GM_ADDR out, int8_t small, uint64_t address, float single, double wide, bool flag, Tiling tiling,
                 Mode mode, GM_ADDR optional)
{
    double values[] = {double(small), double(address == (uint64_t)out), single, wide, double(flag),
                       double(tiling.rows), double(tiling.stride), double(mode), double(!optional)};
    memcpy(out, values, sizeof values);
}

KERNEL seat(__gm__ int64_t *out)
{
    aclshmem_device_host_state_t *state = aclshmemi_get_state();
    int next = (state->mype + 1) % state->npes;
    uint64_t translated = (uint64_t)out - (uint64_t)state->heap_base + (uint64_t)state->p2p_device_heap_base[next];
    int64_t facts[] = {aclshmem_my_pe(), aclshmem_n_pes(), GetBlockIdx(), GetBlockNum() * GetSubBlockNum(),
                       (int64_t)state->sdma_workspace_addr, (int64_t)aclshmem_ptr(out, next), (int64_t)translated,
                       __NPU_ARCH__};
    if ASCEND_IS_AIV
        memcpy(out + 8 * GetBlockIdx(), facts, sizeof facts);
}

KERNEL halves(__gm__ float *values, __gm__ half *f16, __gm__ bfloat16_t *b16, __gm__ float *back, int count)
{
    for (int index = 0; index < count; index++) {
        f16[index] = values[index], b16[index] = values[index];
        back[2 * index] = f16[index], back[2 * index + 1] = b16[index];
    }
}
