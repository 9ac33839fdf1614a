// sqekit's stand-in for SHMEM's device state: what an SDMA driver needs to find its PE, peers and channels.
// It has no transfers; those are the code under test.
#pragma once

#include "kernel_operator.h"

// With SHMEM's own headers on the include path, the state has the type that they declare.
#if __has_include("host_device/shmem_common_types.h")
#include "host_device/shmem_common_types.h"
#else
#define ACLSHMEM_DEVICE __aicore__ inline

struct aclshmem_device_host_state_t {
    int mype, npes;
    void *heap_base, **p2p_device_heap_base, **sdma_device_heap_base;
    size_t heap_size;
    uint64_t sdma_workspace_addr;
};
#endif

inline __gm__ aclshmem_device_host_state_t *aclshmemi_get_state()
{
    static aclshmem_device_host_state_t state;
    if (!state.npes) {
        const sqekit_seat *seat = sqekit_here();
        if (!seat->workspace)
            sqekit_fail("SHMEM's state is not set up: launch on a world from driver.open, not on a bare Machine");
        state.mype = seat->pe;
        state.npes = seat->pes;
        state.heap_base = seat->heap[seat->pe];
        state.heap_size = seat->heap_bytes;
        state.p2p_device_heap_base = state.sdma_device_heap_base = seat->heap;
        state.sdma_workspace_addr = seat->workspace;
    }
    return &state;
}

__aicore__ inline int aclshmem_my_pe() { return sqekit_here()->pe; }
__aicore__ inline int aclshmem_n_pes() { return sqekit_here()->pes; }

// The address on `pe` of what lies at `local` on this PE.
inline __gm__ void *aclshmem_ptr(const volatile __gm__ void *local, int pe)
{
    const sqekit_seat *seat = sqekit_here();
    if (pe < 0 || uint64_t(pe) >= seat->pes)
        sqekit_fail("PE %d does not exist; this world has PEs 0 to %d", pe, int(seat->pes) - 1);
    uint64_t address = sqekit::address_of(local), offset = address - sqekit::address_of(seat->heap[seat->pe]);
    if (address - sqekit::address_of(seat->heap[seat->pes]) < seat->heap_bytes)
        offset = address - sqekit::address_of(seat->heap[seat->pes]);
    if (offset >= seat->heap_bytes)
        sqekit_fail("aclshmem_ptr needs an address on this PE, not %#llx", (unsigned long long)address);
    return static_cast<char *>(seat->heap[pe]) + offset;
}

__aicore__ inline void dcci_cacheline(__gm__ uint8_t *address) { dcci(address, SINGLE_CACHE_LINE); }
__aicore__ inline void dcci_entire_cache() { dcci(nullptr, ENTIRE_DATA_CACHE); }

__aicore__ inline void dcci_cachelines(__gm__ uint8_t *address, uint64_t length)
{
    for (uint64_t done = 0; done < length; done += SQEKIT_LINE_BYTES - sqekit::address_of(address + done) % SQEKIT_LINE_BYTES)
        dcci_cacheline(address + done);
}
