// The raw forms. The cube core's pipes, and barriers that the model lacks, are left undeclared.
#pragma once

enum pipe_t {
    PIPE_S = SQEKIT_PIPE_S,
    PIPE_V = SQEKIT_PIPE_V,
    PIPE_MTE2 = SQEKIT_PIPE_MTE2,
    PIPE_MTE3 = SQEKIT_PIPE_MTE3,
    PIPE_ALL = SQEKIT_PIPE_ALL
};
enum event_t : int { EVENT_ID0, EVENT_ID1, EVENT_ID2, EVENT_ID3, EVENT_ID4, EVENT_ID5, EVENT_ID6, EVENT_ID7 };
enum cache_line_t { SINGLE_CACHE_LINE, ENTIRE_DATA_CACHE };
enum dcci_dst_t { CACHELINE_ALL = 0, CACHELINE_OUT = 2 };
enum mem_dsb_t { DSB_ALL, DSB_DDR };

__aicore__ inline void set_flag(pipe_t source, pipe_t target, int64_t id) { sqekit_set_flag(source, target, id); }
__aicore__ inline void wait_flag(pipe_t source, pipe_t target, int64_t id) { sqekit_wait_flag(source, target, id); }
__aicore__ inline void pipe_barrier(pipe_t pipe) { sqekit_pipe_barrier(pipe); }

__aicore__ inline void dsb(mem_dsb_t scope)
{
    if (scope != DSB_ALL && scope != DSB_DDR)
        sqekit_fail("dsb(%d) is not modelled; DSB_ALL and DSB_DDR are", scope);
    sqekit_fence();
}

__aicore__ inline void dcci(const volatile __gm__ void *address, uint64_t lines, uint64_t target = CACHELINE_OUT)
{
    if (lines > ENTIRE_DATA_CACHE || (target != CACHELINE_OUT && target != CACHELINE_ALL))
        sqekit_fail("dcci(address, %d, %d) is not modelled", int(lines), int(target));
    if (lines == ENTIRE_DATA_CACHE)
        sqekit_dcci_all();
    else
        sqekit_dcci(sqekit::address_of(address));
}

__aicore__ inline int64_t get_block_idx() { return sqekit_here()->block; }
__aicore__ inline int64_t get_block_num() { return sqekit_here()->blocks; }

namespace sqekit {
template <int64_t (*get)()>
struct BuiltIn {
    __aicore__ operator int64_t() const { return get(); }
};
}  // namespace sqekit

constexpr sqekit::BuiltIn<get_block_idx> block_idx{};
constexpr sqekit::BuiltIn<get_block_num> block_num{};

__aicore__ inline int64_t get_subblockid() { return 0; }
__aicore__ inline int64_t get_subblockdim() { return 1; }
__aicore__ inline int64_t get_sys_cnt() { return sqekit_cycle(); }
__aicore__ inline uint64_t get_imm(uint64_t value) { return value; }
[[noreturn]] __aicore__ inline void trap() { sqekit_fail("the kernel traps"); }
