// sqekit's stand-in for Ascend C: data movement and synchronisation on a vector core, forwarded to the model.
// What is not modelled is not declared, so that using it is a compile error.
#pragma once

#include "sqekit/language.h"

#include "sqekit/tensors.h"

#include "sqekit/copies.h"
#include "sqekit/sync.h"
#include "sqekit/vector.h"

#include "sqekit/buffers.h"

extern "C" int printf(const char *format, ...);

namespace AscendC {

constexpr int32_t AIC = 1, AIV = 2;

__aicore__ inline int64_t GetBlockIdx() { return get_block_idx(); }
__aicore__ inline int64_t GetBlockNum() { return get_block_num(); }
__aicore__ inline int64_t GetSubBlockIdx() { return get_subblockid(); }
__aicore__ inline int64_t GetSubBlockNum() { return get_subblockdim(); }
__aicore__ inline int64_t GetTaskRation() { return get_subblockdim(); }
__aicore__ inline int64_t GetSystemCycle() { return get_sys_cnt(); }
[[noreturn]] __aicore__ inline void Trap() { trap(); }

// It resets the vector mask and the atomic mode, which nothing here can change.
__aicore__ inline void InitSocState() {}

// The unary plus makes a number of a half, or of block_idx.
template <typename... Values>
__aicore__ inline void printf(const char *format, Values... values)
{
    ::printf(format, +std::conditional_t<std::is_enum_v<Values>, int64_t, Values>(values)...);
}

template <typename... Values>
__aicore__ inline void PRINTF(const char *format, Values... values)
{
    AscendC::printf(format, values...);
}

template <typename A, typename B>
using IsSameType = std::is_same<A, B>;

}  // namespace AscendC

// Every core of the model is a vector core.
constexpr int32_t g_coreType = AscendC::AIV;
#define ASCEND_IS_AIV constexpr(g_coreType == AscendC::AIV)
#define ASCEND_IS_AIC constexpr(g_coreType == AscendC::AIC)
#define KERNEL_TASK_TYPE_DEFAULT(type) static_assert(sqekit::type, #type)

namespace sqekit {
constexpr bool KERNEL_TYPE_AIV_ONLY = true, KERNEL_TYPE_MIX_AIV_1_0 = true;
}

#define ASCENDC_ASSERT(condition, ...)                             \
    do {                                                           \
        if (!(condition))                                          \
            sqekit_fail("the assertion `%s` fails", #condition);   \
    } while (0)
#define ascendc_assert ASCENDC_ASSERT
#define ASSERT ASCENDC_ASSERT
#undef assert
#define assert ASCENDC_ASSERT

// The vendor's build generates these, so a header of the user's may have them already.
#ifndef GET_TILING_DATA
#define REGISTER_TILING_DEFAULT(Type) using sqekit_type_in_REGISTER_TILING_DEFAULT = Type
#define GET_TILING_DATA(name, address) GET_TILING_DATA_WITH_STRUCT(sqekit_type_in_REGISTER_TILING_DEFAULT, name, address)
#endif
#ifndef GET_TILING_DATA_WITH_STRUCT
#define GET_TILING_DATA_WITH_STRUCT(Type, name, address) \
    Type name;                                           \
    memcpy(&name, address, sizeof name)
#endif
#ifndef TILING_KEY_IS
#define TILING_KEY_IS(key) (TILING_KEY_VAR == (key))
#endif
