// Every PE puts its `bytes` into its own place in every PE's `gathered`. The cores share out the bytes.
#include "sdma.h"

extern "C" __global__ __aicore__ void all_gather(GM_ADDR gathered, GM_ADDR mine, uint64_t bytes)
{
    AscendC::TPipe pipe;
    AscendC::TBuf<AscendC::TPosition::VECOUT> scratch;
    pipe.InitBuffer(scratch, 32);
    Sdma sdma(scratch.Get<uint32_t>());

    uint64_t start = bytes * AscendC::GetBlockIdx() / AscendC::GetBlockNum();
    uint64_t end = bytes * (AscendC::GetBlockIdx() + 1) / AscendC::GetBlockNum();
    for (int pe = 0; pe < aclshmem_n_pes(); pe++)
        sdma.Put(gathered + bytes * aclshmem_my_pe() + start, mine + start, end - start, pe);
    sdma.Quiet();
}
