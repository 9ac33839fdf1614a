// Puts to the next PE with a quiet after each. Each put changes the bytes at its target.
#include "sdma.h"

extern "C" __global__ __aicore__ void puts_and_quiets(GM_ADDR dst, GM_ADDR src, uint32_t bytes, uint32_t slots,
                                                      uint64_t first, uint64_t count)
{
    Sdma sdma(AscendC::LocalTensor<uint32_t>(AscendC::TPosition::VECOUT, 0, 8));
    int peer = (aclshmem_my_pe() + 1) % aclshmem_n_pes();
    for (uint64_t number = first; number < first + count; number++) {
        sdma.Put(dst + bytes * (number % (slots - 1)), src + bytes * (number % slots), bytes, peer);
        sdma.Quiet();
    }
}
